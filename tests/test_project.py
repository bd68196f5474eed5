"""The project's own rules: imports point one way, classes have names of their own, and generated files are current."""

import ast
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from schemas import generate

ROOT = Path(__file__).parents[1]
# A module may import from its own layer and from earlier ones.
LAYERS = [
    {"setting_names", "errors", "cores", "version", "arrays", "batching", "compiled", "addresses", "moving"},
    {"storage", "tally"},
    {"config"},
    {"values"},
    {"io"},
    {"policies"},
    {"checking"},
    {"exchange"},
    {"episodes", "simulation"},
    {"estimation"},
    {"models"},
    {"report"},
    {"runs"},
    {"stages"},
    {"in_memory"},
    {"transforms"},
    {"cli", "__init__", "__main__"},
]
LAYER_OF = {name: index for index, names in enumerate(LAYERS) for name in names}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_one_way():
    for path in (ROOT / "ope_beam").rglob("*.py"):
        part = path.relative_to(ROOT / "ope_beam").parts[0].removesuffix(".py")
        for name in imports(path):
            assert name[0] != "ope_beam" or LAYER_OF[name[1]] <= LAYER_OF[part], (path, name)
            assert name[0] != "apache_beam" or part in ("transforms", "cli", "storage"), path
            assert name[0] != "pyarrow" or part != "estimation", path


def test_no_two_classes_share_a_name():
    """A leading underscore does not make a name another."""
    homes = defaultdict(list)
    for path in (ROOT / "ope_beam").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].append(path.relative_to(ROOT).as_posix())
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        (
            "ope_beam.evaluate([dict(reward=1, behavior_prob=1, target_prob=1)], ope_beam.Config(bandit=True))",
            "apache_beam plotly jinja2",
        ),
        ("import ope_beam.cli.main as cli; cli.parser()", "apache_beam numpy pyarrow"),
    ],
)
def test_heavy_imports_wait(code, absent):
    script = f"import sys, ope_beam; {code}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not set(absent.split()) & set(loaded)


def test_generated_files_are_current():
    expected = dict(generate.files())
    assert {path: path.read_text(encoding="utf-8") for path in expected} == expected, "run python -m schemas.generate"
    assert set((ROOT / "schemas").glob("*.json")) <= set(expected)


@pytest.mark.parametrize("command", [["gate", "--policy=new", "--require=reward>-99"], ["merge", "--output=week"]])
def test_commands_on_stored_runs_work_in_a_process_that_has_evaluated_nothing(tmp_path, command):
    shutil.copytree(ROOT / "tests" / "stored" / "v1-bandit-events-risk" / "run", tmp_path / "run")
    ended = subprocess.run([sys.executable, "-m", "ope_beam", *command, "run"], cwd=tmp_path, capture_output=True)
    assert ended.returncode == 0, ended.stderr


def test_no_arrow_call_needs_pandas_in_passing():
    """Before pyarrow 26, this one imports pandas, which a plain install lacks."""
    sources = (Path(__file__).parents[1] / "ope_beam").rglob("*.py")
    assert [path.name for path in sources if "to_pandas_dtype" in path.read_text(encoding="utf-8")] == []
