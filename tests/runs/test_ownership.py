"""No command removes or replaces a file that an earlier run did not write."""

import json
import shutil
from pathlib import Path

import apache_beam as beam
import pytest

import ope_beam
from ope_beam import InputError
from ope_beam.runs.folder import RunFolder
from ope_beam.runs.ownership import attach
from ope_beam.stages import Stages
from tests.log_files import contents, decisions, write

VERSION_1 = Path(__file__).parents[1] / "stored" / "v1" / "run"
CLASHING = ["risk.parquet", "report.html", "run.json", "sums/manifest.json", "sums", "rejects", "estimates.parquet/0"]
HARMLESS = [
    "decision.json",
    ".decision.json",
    ".staging/x",
    ".earlier/run.json",
    "rejects/invalid-mine.parquet",
    "failed-rejects/notes.txt",
    "sums/mine.txt",
]


def plant(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text('{"mine": true}')


@pytest.fixture
def log(tmp_path):
    return write(decisions(), tmp_path / "log.parquet")


@pytest.fixture
def no_job(monkeypatch):
    monkeypatch.setattr(Stages, "check", lambda *_: pytest.fail("The job started."))


@pytest.fixture(params=["evaluate", "merge", "demo"])
def command(request, log):
    return {"evaluate": ["evaluate", log, "--bandit"], "merge": ["merge", VERSION_1], "demo": ["demo"]}[request.param]


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
@pytest.mark.parametrize("name", CLASHING)
def test_a_clash_is_refused_before_the_job(cli, tmp_path, no_job, command, name, flags):
    plant(tmp_path / "out", name)
    before = contents(tmp_path)
    status, printed = cli(*command, "--output", tmp_path / "out", *flags)
    assert (status, "never replaces" in printed) == (2, True)
    assert contents(tmp_path) == before


def test_other_files_outlive_every_run(cli, tmp_path, command):
    plant(tmp_path / "out", *HARMLESS)
    before = contents(tmp_path / "out")
    for _ in range(2):
        assert cli(*command, "--output", tmp_path / "out", "--overwrite")[0] == 0
    bad = write(decisions(behavior_prob=0.0), tmp_path / "bad.parquet")
    assert cli("evaluate", bad, "--bandit", "--output", tmp_path / "out", "--overwrite")[0] == 2
    assert before.items() <= contents(tmp_path / "out").items()


def test_the_log_may_not_be_replaced(cli, tmp_path):
    log = write(decisions(), tmp_path / "risk.parquet")
    before = contents(tmp_path)
    assert cli("evaluate", log, "--bandit", "--output", tmp_path, "--overwrite")[0] == 2
    assert contents(tmp_path) == before
    assert cli("evaluate", log, "--bandit", "--output", tmp_path / "out")[0] == 0
    status, printed = cli("evaluate", tmp_path / "out/overlap.parquet", "--output", tmp_path / "out", "--overwrite")
    assert (status, "part of the result" in printed) == (2, True)


def test_a_file_added_to_a_result_is_not_part_of_it(cli, tmp_path, log):
    command = ["evaluate", log, "--bandit", "--output", tmp_path / "out", "--overwrite"]
    assert cli(*command)[0] == 0
    plant(tmp_path / "out", "risk.parquet")
    assert cli(*command)[0] == 2
    (tmp_path / "out/risk.parquet").rename(tmp_path / "risk.parquet")
    assert cli(*command)[0] == 0


def test_a_record_cannot_claim_what_no_run_writes(cli, tmp_path, log):
    out = shutil.copytree(VERSION_1, tmp_path / "out")
    run = json.loads((out / "run.json").read_text())
    (out / "run.json").write_text(json.dumps(run | {"outputs": [*run["outputs"], "../log.parquet", "mine.txt"]}))
    plant(out, "mine.txt")
    assert cli("evaluate", log, "--bandit", "--output", out, "--overwrite")[0] == 0
    assert log.exists()
    assert (out / "mine.txt").exists()


@pytest.mark.parametrize("was_cut_short", [False, True])
def test_a_version_1_folder_is_overwritten_whole(cli, tmp_path, log, was_cut_short):
    out = tmp_path / "out"
    shutil.copytree(VERSION_1, out / ".earlier" if was_cut_short else out)
    status, printed = cli("evaluate", log, "--bandit", "--output", out)
    assert (status, "already holds a result" in printed) == (2, True)
    assert contents(out) == contents(VERSION_1)
    cli("gate", out, "--policy", "new", "--require", "reward>0")
    assert (out / "decision.json").exists()
    assert cli("evaluate", log, "--bandit", "--output", out, "--overwrite")[0] == 0
    assert set(contents(out)) == {"run.json", *ope_beam.load(out).run["outputs"]}


def test_the_demo_keeps_its_log_and_never_takes_another(cli, tmp_path):
    assert cli("demo", "--output", tmp_path)[0] == 0
    log = tmp_path / "demo-log.parquet"
    assert cli("evaluate", log, "--horizon", 20, "--output", tmp_path, "--overwrite")[0] == 0
    assert log.exists()
    before = write(decisions(), log).read_bytes()
    status, printed = cli("demo", "--output", tmp_path, "--overwrite")
    assert (status, "not this demo's log" in printed, log.read_bytes()) == (2, True, before)


def test_the_gate_replaces_only_its_own_decision(cli, tmp_path):
    run = shutil.copytree(VERSION_1, tmp_path / "run")
    plant(run, "decision.json", ".decision.json")
    before = contents(run)
    command = ["gate", run, "--policy", "new", "--require", "reward>0"]
    status, printed = cli(*command)
    assert (status, "Move it away" in printed, contents(run)) == (2, True, before)
    (run / "decision.json").unlink()
    assert all(cli(*command)[0] != 2 for _ in range(2))
    assert contents(run).keys() == before.keys()


def test_an_attachment_replaces_only_one_of_the_same_run(tmp_path):
    for outcome in ("failed", "passed"):
        attach(str(tmp_path), "decision.json", {"run": "a", "outcome": outcome})
    with pytest.raises(InputError, match="Move it away"):
        attach(str(tmp_path), "decision.json", {"run": "b"})
    assert [json.loads(data) for data in contents(tmp_path).values()] == [{"run": "a", "outcome": "passed"}]


@pytest.mark.parametrize("output", ["", " ", "dangling", "dangling/below", "loop", "log.parquet", "log.parquet/below"])
def test_an_output_that_cannot_be_a_folder_is_refused_at_once(cli, tmp_path, monkeypatch, no_job, command, output):
    monkeypatch.chdir(tmp_path)
    Path("dangling").symlink_to("absent")
    Path("loop").symlink_to("loop")
    status, printed = cli(*command, "--output", output)
    assert (status, "--output" in printed) == (2, True)
    assert list(contents(tmp_path)) == ["log.parquet"]


def test_a_pipeline_of_ones_own_is_refused_when_it_is_built(tmp_path):
    plant(tmp_path, "report.html")
    outputs = beam.Pipeline("FnApiRunner") | beam.Create([decisions()]) | ope_beam.EvaluatePolicies()
    with pytest.raises(InputError, match="never replaces"):
        {"sums": outputs.sums, "rejects": outputs.rejects} | ope_beam.WriteRun(RunFolder(tmp_path))
