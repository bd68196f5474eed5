"""The manual's links lead somewhere, and its examples run. Those for clusters and clouds are only parsed."""

import ast
import datetime
import glob
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from ope_beam import load
from ope_beam.cli.arguments import config_of, parser
from tests.samples import changed, estimate, log_of, write_files

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def commands(code):
    lines = (line.strip().removeprefix("$ ") for line in code.replace("\\\n", " ").splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("ope-beam ")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_examples_parse(page):
    for target in re.findall(r"\]\(([^):#]+)[#)]", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target
    for language, code in blocks(page):
        if language == "python":
            ast.parse(code)
        for command in commands(code) if language in ("sh", "bash", "console") else ():
            arguments, others = parser().parse_known_args(command)
            assert all(re.match(r"--\w+(_\w+)*(=|$)|[^-]", word) for word in others), command  # Beam's own options
            if "logs" in arguments and not arguments.config and "$" not in "".join(command):
                config_of(arguments)


def run_examples(cli, *pages):
    """Gives what the commands printed."""
    names, printed = {}, []
    exec("import ope_beam", names)
    for language, code in (block for page in pages for block in blocks(page)):
        if language == "python":
            exec(code, names)
        elif language == "yaml":
            Path(code.split()[1]).write_text(code)  # its first line is a comment with its name
        for command in commands(code) if language == "sh" else ():
            if not any("://" in word for word in command):
                status, text = cli(*(path for word in command for path in sorted(glob.glob(word)) or [word]))
                assert status == 0, (command, text)
                printed.append(text)
    return printed


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_examples_on_the_demo_log_print_what_the_pages_show(cli, folder):
    status, text = cli("demo", "--output", "out/demo")
    assert status == 0
    assert re.search(r"cautious +dr +3\.724 +3\.7\d+ .* reliable", text)
    pages = [PAGES[0], *(DOCS / name for name in ("getting-started.md", "estimators.md", "trust.md"))]
    printed = "\n".join(run_examples(cli, *pages))
    shown = [line for page in pages for line in re.findall(r"^    (\w+ on reward: .*)", page.read_text(), re.MULTILINE)]
    assert len(shown) == 3
    assert all(line.removesuffix("...") in printed for line in shown)


def decisions(rows=2000, first=0):
    """One step each. The policy 'new' favours the action that earns more and draws fewer complaints."""
    rng = np.random.default_rng(first)
    good = rng.random(rows) < 0.5
    earned = {"revenue": rng.normal(1 + good), "complaints": rng.normal(3 - good)}
    ids = {"episode_id": first + np.arange(rows), "step": np.zeros(rows, int)}
    return pa.table(ids | earned | {"behavior_prob": [0.5] * rows, "target_prob_new": np.where(good, 0.75, 0.25)})


def test_the_examples_on_input_run(cli, folder):
    log = decisions(200)
    write_files(changed(log, behavior_prob=None, propensity=0.5, country="de"), folder / "logs")
    write_files(changed(log, revenue=None, event_id=log["episode_id"]), folder / "decisions")
    write_files(pa.table({"decision_id": log["episode_id"][:50], "revenue": log["revenue"][:50]}), folder / "purchases")
    nested = {"behavior_prob": 0.5, "result": {"revenue": 2}, "logprobs": {"a": -1}, "user": {"country": "de"}}
    (folder / "events.jsonl").write_text(f"{json.dumps(nested)}\n" * 3)
    event = {"_label_cost": -1, "_label_probability": 0.5, "_label_Action": 1, "a": [1, 2], "p": [0.5, 0.5]}
    (folder / "log.json").write_text("".join(json.dumps(event | {"EventId": name}) + "\n" for name in "abc"))
    checked, nested, personalizer, joined = run_examples(cli, DOCS / "input.md")
    assert "Nothing looks wrong" in checked
    assert "user.country=de" in nested
    assert "uniform on reward" in personalizer
    assert "150 decisions without an outcome" in joined


def test_the_nightly_example_runs(cli, folder):
    for index in range(3):
        day = datetime.datetime(2026, 2, 28, 12) + datetime.timedelta(index)
        write_files(changed(decisions(first=2000 * index), timestamp=[day] * 2000), folder / f"logs/day={day:%F}")
    (folder / "ope.yaml").write_text("rewards: [revenue, 'complaints:min']\n")
    _, merged, gated = run_examples(cli, DOCS / "production.md")
    assert "2,000 episodes used" in merged
    assert gated.startswith("new: passed")


def test_the_contributors_estimator_works_as_written(cli_of_a_copy, tmp_path):
    ((_, formula),) = blocks(DOCS / "contributing.md")
    folder = tmp_path / "ope_beam" / "estimation" / "estimators"
    (folder / "biased.py").write_text((folder / "biased.py").read_text() + formula)
    catalog = (folder / "catalog.py").read_text()
    (folder / "catalog.py").write_text(catalog.replace(")\n_UNREPORTED", "biased.first_step,)\n_UNREPORTED"))
    log = write_files(log_of([(2, 1), (3, 1)], [(0.5, 4)]), tmp_path / "log")
    cli_of_a_copy("evaluate", log, "--estimator", "first_step_is", "--output", "out")
    assert estimate(load(tmp_path / "out"), "first_step_is")["value"] == pytest.approx((2 * 2 + 0.5 * 4) / 2)


@pytest.fixture
def cli_of_a_copy(tmp_path):
    shutil.copytree(ROOT / "ope_beam", tmp_path / "ope_beam", ignore=shutil.ignore_patterns("__pycache__"))
    return lambda *arguments: subprocess.run([sys.executable, "-m", "ope_beam", *arguments], cwd=tmp_path, check=True)
