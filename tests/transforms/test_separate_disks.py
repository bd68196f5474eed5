"""Workers that share no disk with the driver. They run in a new process, from which the driver's files are hidden."""

import os

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from apache_beam.runners.runner import PipelineResult, PipelineRunner, PipelineState

import ope_beam
from ope_beam.cli.worker_errors import message_in
from ope_beam.transforms import shared
from tests.log_files import write
from tests.samples import assert_same_results, changed, ragged_log, write_files
from tests.transforms.worker_process import run_on_worker

EMBEDDED = beam.transforms.environments.EmbeddedPythonEnvironment()
POLICY = pa.table({"action": [0, 1], "prob": [0.3, 0.7]})
BEHAVIOR = pa.table({"action": [0, 1], "prob": [0.5, 0.5]})
CATEGORIES = pa.table({"action": [0, 1], "category": ["a", "b"]})


class SeparateDiskRunner(PipelineRunner):
    """Raises a worker's traceback as text, as a job server does."""

    def __init__(self, hidden_directory):
        self.hidden_directory = hidden_directory

    def run_pipeline(self, pipeline, options):
        graph = pipeline.to_runner_api(default_environment=EMBEDDED)
        moved_directory = self.hidden_directory.rename(self.hidden_directory.with_name("moved"))
        try:
            worker = run_on_worker(graph.SerializeToString(), moved_directory.parent)
            assert not self.hidden_directory.exists(), "the worker wrote to a disk of its own"
        finally:
            moved_directory.rename(self.hidden_directory)
        if worker.returncode:
            raise RuntimeError(worker.stderr.decode())
        return PipelineResult(PipelineState.DONE)


@pytest.fixture
def private(tmp_path):
    """A directory that only the driver sees."""
    (tmp_path / "private").mkdir()
    return tmp_path / "private"


@pytest.fixture
def log():
    rows = ragged_log()
    action = np.random.default_rng(0).integers(2, size=len(rows))
    return changed(rows, action=action, state=rows["device"], behavior_prob=0.5, q=None, v=None, u=None)


def run_pipeline(private, build):
    pipeline = beam.Pipeline(SeparateDiskRunner(private), argv=["--no_save_main_session"])
    build(pipeline)
    pipeline.run()


def test_local_tables_travel_with_the_job(private, log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = ope_beam.Config(
        bandit=True,
        policies={"new": f"epsilon:0.1:{write(POLICY, private / 'new.csv')}"},
        behavior_table=os.path.relpath(write(BEHAVIOR, private / "behavior.parquet")),
        action_categories=write(CATEGORIES, private / "categories.csv"),
    )
    files = write_files(log, tmp_path / "log")
    run_pipeline(private, lambda pipeline: pipeline | ope_beam.EvaluateLog(files, tmp_path / "out", config))
    assert_same_results(ope_beam.load(tmp_path / "out"), ope_beam.evaluate(files, config))
    assert not (tmp_path / "out/.ope-beam-staging").exists()


def test_local_tables_travel_with_each_transform(private, log, tmp_path):
    config = ope_beam.Config(policies={"new": write(POLICY, private / "new.csv")}, fit=["q"])
    files = write_files(log, tmp_path / "log")

    def build(pipeline):
        steps = pipeline | ope_beam.ReadLog(files, config) | ope_beam.CheckSteps(config)
        episodes = steps | ope_beam.GroupEpisodes(config)
        sums = episodes | ope_beam.SumEpisodes(config, episodes | ope_beam.FitModels(config))
        {"sums": sums, "rejects": pipeline | beam.Create([])} | ope_beam.WriteRun(tmp_path / "out", config)

    run_pipeline(private, build)
    assert_same_results(ope_beam.load(tmp_path / "out"), ope_beam.evaluate(files, config))


@pytest.mark.parametrize("role", ["log", "outcomes", "output", "spill", "large table"])
def test_other_local_paths_are_refused_before_the_log_is_read(private, log, tmp_path, monkeypatch, role):
    def locate(name):
        return (private if name == role else tmp_path) / name

    monkeypatch.setattr(shared, "_MAX_EMBEDDED_BYTES", 10)
    for name in ("log", "outcomes", "spill"):
        locate(name).mkdir()
    (locate("log") / "a.parquet").write_text("Reading this file would give another error.")
    config = ope_beam.Config(
        policies={"new": write(POLICY, locate("large table") / "new.csv")},
        outcomes=[locate("outcomes")],
        join_on=["episode_id", "step"],
        no_outcome="zero",
        exchange="spill",
        spill_dir=locate("spill"),
    )
    job = ope_beam.EvaluateLog(locate("log") / "*.parquet", locate("output"), config)
    with pytest.raises(RuntimeError) as failure:
        run_pipeline(private, lambda pipeline: pipeline | job)
    message = message_in(str(failure.value))
    assert "shares no disk" in message
    assert str(private / role) in message


def test_spill_files_in_a_pipeline_without_read_log_are_refused(private, log):
    config = ope_beam.Config(exchange="spill", spill_dir=private)
    with pytest.raises(RuntimeError, match=r"InputError: A worker lacks the spill directory"):
        run_pipeline(private, lambda pipeline: pipeline | beam.Create([log]) | ope_beam.EvaluatePolicies(config))


def test_a_restarted_job_reports_the_same_outcome(log, tmp_path):
    """Flink runs a job again after a failure, also one that follows the publishing step."""
    for name, rows in {"valid": log, "invalid": changed(log, behavior_prob=0.0)}.items():
        pipeline = beam.Pipeline(SeparateDiskRunner(None), argv=["--no_save_main_session"])
        pipeline | ope_beam.EvaluateLog(write_files(rows, tmp_path / name), tmp_path / f"{name}-out")
        graph = pipeline.to_runner_api(default_environment=EMBEDDED).SerializeToString()
        first, second = (message_in(run_on_worker(graph, tmp_path).stderr.decode()) for _ in range(2))
        assert first == second
        assert (first or "").startswith("300 of 300 episodes are invalid") == (name == "invalid")
        assert (tmp_path / f"{name}-out/run.json").exists() == (name == "valid")
