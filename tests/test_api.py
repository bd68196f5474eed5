"""The public names: type checkers and `help()` see them, and each has an example that runs."""

import doctest
import importlib.metadata
import inspect
import pydoc
import re
import subprocess
import sys
from pathlib import Path

import pytest

import ope_beam

ROOT = Path(__file__).parents[1]
PUBLIC = {name: getattr(ope_beam, name) for name in ope_beam.__all__ if name != "__version__"}
PUBLIC |= {f"simulation.{name}": getattr(ope_beam.simulation, name) for name in ope_beam.simulation.__all__}
USER_PROGRAM = """
import ope_beam
from ope_beam import Config

result = ope_beam.evaluate("log.parquet", Config(horizon=20))
reveal_type(result)
reveal_type(ope_beam.merge([result, ope_beam.load("run")]))
reveal_type(result.summary)
reveal_type(result.overlap_by_step)
reveal_type(ope_beam.gate(result, "new", "reward>0")["confidence"])
reveal_type(Config().discount)
reveal_type(ope_beam.EvaluatePolicies(Config()))
reveal_type(ope_beam.__version__)
ope_beam.evalute
result.estimate
result.save("run", overwrite="yes")
Config(horizon="long")
"""
ARROW_STUB = "from typing import Any\nclass Table: ...\ndef __getattr__(name: str) -> Any: ...\n"
REVEALED = ["Result", "Result", "Table", "Table", "float", "float", "EvaluatePolicies", "str"]
ERROR_CODES = ["attr-defined", "attr-defined", "arg-type", "arg-type"]


@pytest.mark.parametrize("name", PUBLIC)
def test_each_public_name_has_an_example_that_runs(name, tmp_path, monkeypatch):
    """Examples import what they use, and run in an empty folder. Those of a class's methods run too."""
    monkeypatch.chdir(tmp_path)
    public = PUBLIC[name]
    assert ">>> " in (public.__doc__ or ""), f"{name} has no example."
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for docstring in doctest.DocTestFinder(recurse=inspect.isclass(public)).find(public, name, globs={}):
        failures = []
        runner.run(docstring, out=failures.append)
        assert not failures, "".join(failures)


def test_help_shows_every_public_name_with_its_defaults():
    text = pydoc.render_doc(ope_beam, renderer=pydoc.plaintext)
    for name in PUBLIC.keys() & ope_beam.__all__:
        assert re.search(rf"^    (class )?{name}\b", text, re.MULTILINE), name
    assert f"VERSION\n    {ope_beam.__version__}" in text
    assert "overwrite: bool = False" in text


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert [name for name in ope_beam.__all__ if not re.search(rf"`{name}[`(]", reference)] == []


def test_mypy_sees_real_types(tmp_path):
    pytest.importorskip("mypy", reason="needs the dev extra")
    # Other packages are left out, which is much quicker. Arrow ships no types, so a stub stands in for it.
    (tmp_path / "pyarrow.pyi").write_text(ARROW_STUB)
    every_name = "".join(f"reveal_type(ope_beam.{name})\n" for name in PUBLIC)
    (tmp_path / "program.py").write_text(USER_PROGRAM + every_name)
    (tmp_path / "mypy.ini").write_text(f"[mypy]\nmypy_path = {ROOT}\nfollow_imports = silent\nstrict = true\n")
    command = [sys.executable, "-m", "mypy", "--no-site-packages", "--ignore-missing-imports", "program.py"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    revealed = re.findall(r'Revealed type is "(.*)"', printed)
    assert [kind.rpartition(".")[2] for kind in revealed[: len(REVEALED)]] == REVEALED, printed
    assert len(revealed) == len(REVEALED) + len(PUBLIC)
    assert "Any" not in revealed
    assert re.findall(r"error: .*\[([a-z-]+)\]$", printed, re.MULTILINE) == ERROR_CODES, printed


def test_importing_the_package_loads_nothing_else_of_it():
    script = "import sys, ope_beam; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert [name for name in loaded if name.startswith(("ope_beam.", "numpy", "pyarrow", "apache_beam"))] == []


def test_the_package_its_metadata_and_the_command_have_one_version(cli):
    assert importlib.metadata.version("ope-beam") == ope_beam.__version__, "install the package again"
    assert cli("--version") == (0, f"ope-beam {ope_beam.__version__}\n")
