"""The transforms give what `evaluate()` gives, however the runner divides and repeats the work."""

import pickle
import uuid

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

import ope_beam
from ope_beam import Config, evaluate
from ope_beam.simulation import Process, policy_table, toward
from tests import reference
from tests.samples import assert_same_results, assert_same_tables, changed, ragged_log, write_files

LOG = ragged_log(episodes=200)
SETTINGS = {"discount": 0.9, "rewards": ["reward", "cost:min"], "segments": ["country", "device"], "clip": 1.1}


@pytest.fixture
def collect(tmp_path):
    """Runs the pipeline that `build` makes, and returns the elements of the collection that it gives."""

    def run(build, runner=None):
        folder = tmp_path / uuid.uuid4().hex
        folder.mkdir()
        with beam.Pipeline(runner or FnApiRunner(), PipelineOptions([])) as pipeline:
            build(pipeline) | beam.Map(lambda item: (folder / uuid.uuid4().hex).write_bytes(pickle.dumps(item)))
        return [pickle.loads(path.read_bytes()) for path in folder.iterdir()]

    return run


@pytest.mark.parametrize(
    ("files", "flags"),
    [
        (1, []),
        (5, ["--partitions", 9, "--exchange", "spill", "--direct_runner_bundle_repeat=1"]),
        (3, ["--partitions", 4, "--exchange", "shuffle", "--direct_runner_bundle_repeat=1"]),
        (2, ["--runner=DirectRunner", "--prism_location=/nonexistent"]),
    ],
)
@pytest.mark.filterwarnings("ignore:1 invalid")
def test_the_command_equals_evaluate(cli, tmp_path, monkeypatch, files, flags):
    monkeypatch.setattr("ope_beam.exchange.spill_files._CACHED_BYTES", -1 if files > 1 else 1 << 30)
    log = pa.concat_tables([LOG, LOG[:9], changed(LOG[:1], episode_id=10**9, step=4)])
    folder, spill = write_files(log, tmp_path / "log", files), tmp_path / "spill"
    spill.mkdir()
    settings = ["--discount=0.9", "--reward=reward", "--reward=cost:min", "--segment=country", "--segment=device"]
    more = ["--clip", 1.1, "--max-invalid-fraction", 0.01, "--spill-dir", spill]
    status, text = cli("evaluate", folder, "--output", tmp_path / "out", *settings, *more, *flags)
    assert status == 0, text
    stored, expected = ope_beam.load(tmp_path / "out"), evaluate(log, Config(**SETTINGS, max_invalid_fraction=0.01))
    assert_same_results(stored, expected)
    assert stored.run["counts"] == expected.run["counts"]
    assert len(stored.run["files"]) == files
    assert len(list((tmp_path / "out" / "rejects").iterdir())) == len(stored.rejects) == 1
    assert not list(spill.iterdir())


@pytest.mark.parametrize("form", ["tables", "batches", "dicts", "rows"])
def test_evaluate_policies_takes_batches_and_rows(collect, form):
    elements = {
        "tables": [LOG[:300], LOG[300:]],
        "batches": LOG.to_batches(100),
        "dicts": LOG.to_pylist(),
        "rows": [beam.Row(**row) for row in LOG.to_pylist()],
    }[form]
    config = Config(**SETTINGS, partitions=3, exchange="shuffle")
    runner = FnApiRunner(use_state_iterables=True)
    (result,) = collect(lambda p: (p | beam.Create(elements) | ope_beam.EvaluatePolicies(config)).results, runner)
    assert_same_results(result, evaluate(LOG, config))


def test_stages_compose(collect, tmp_path):
    config, folder = Config(**SETTINGS, partitions=3), write_files(LOG, tmp_path / "log", 2)

    def episodes(p):
        return p | ope_beam.ReadLog(folder, config) | ope_beam.CheckSteps(config) | ope_beam.GroupEpisodes(config)

    (table,) = collect(
        lambda p: episodes(p) | ope_beam.SumEpisodes(config) | ope_beam.Summarize(config) | ope_beam.Overlap()
    )
    assert_same_tables(table, evaluate(LOG, config).overlap)

    steps = pa.concat_tables(collect(lambda p: episodes(p) | ope_beam.WeighSteps(config))).to_pylist()
    expected = {
        (e[0]["episode_id"], t): (e[t]["rho"], reference.weight(e, t))
        for e in reference.episodes_of(LOG)
        for t in range(len(e))
    }
    assert len(steps) == len(expected)
    for row in steps:
        assert (row["ratio_target"], row["weight_target"]) == pytest.approx(expected[row["episode_id"], row["step"]])


def test_bandit_logs_are_not_shuffled():
    def labels(config):
        pipeline = beam.Pipeline("FnApiRunner")
        pipeline | beam.Create([LOG]) | ope_beam.EvaluatePolicies(config)
        return [label for label in pipeline.applied_labels if label.endswith("GroupEpisodes/GroupByKey")]

    assert labels(Config(exchange="shuffle"))
    assert not labels(Config(bandit=True, event_id=""))


def test_bandit_rows_without_event_ids_pass_the_exchange_by(collect, monkeypatch):
    monkeypatch.setattr("ope_beam.exchange.spill_writer.SpillWriter.send", None)
    (sums,) = collect(lambda p: (p | beam.Create([LOG]) | ope_beam.EvaluatePolicies(Config(bandit=True))).sums)
    assert sums.tally.counts["used"] == len(LOG)


@pytest.mark.parametrize("config", [None, {"fit": ["q"], "policies": {"p": "uniform:2"}}])
def test_an_empty_collection_is_an_error(collect, config):
    with pytest.raises(Exception, match="no rows"):
        collect(lambda p: (p | beam.Create([]) | ope_beam.EvaluatePolicies(config)).estimates)


@pytest.fixture(scope="module")
def fitted():
    rng = np.random.default_rng(0)
    process, behavior = Process.random(rng, 4, 2, stop=0.3), np.full((4, 2), 0.5)
    log = pa.table(process.log(rng, behavior, 400))
    policy = policy_table(toward(behavior, process.rewards, 0.4))
    settings = {"policies": {"new": policy}, "behavior_table": policy_table(behavior), "state_values": True}
    return log, Config(**settings, fit=["q", "ratio"], partitions=3)


def test_fitted_models_on_beam(collect, fitted):
    log, config = fitted
    (result,) = collect(lambda p: (p | beam.Create(log.to_batches(200)) | ope_beam.EvaluatePolicies(config)).results)
    assert_same_results(result, evaluate(log, config))


def test_a_result_per_window(collect, fitted):
    log, config = fitted
    days = [log.filter(log["episode_id"].to_numpy() % 2 == day) for day in (0, 1)]

    def build(p):
        timed = (
            p
            | beam.Create(list(enumerate(days)))
            | beam.MapTuple(lambda day, t: beam.window.TimestampedValue(t, day * 86400))
        )
        outputs = timed | beam.WindowInto(beam.window.FixedWindows(86400)) | ope_beam.EvaluatePolicies(config)
        return outputs.results | ope_beam.Estimates()

    tables = sorted(collect(build), key=lambda table: table["window_start"][0].as_py())
    for day, (table, expected) in enumerate(zip(tables, days, strict=True)):
        assert table["window_start"][0].as_py().timestamp() == day * 86400
        assert_same_tables(table.drop_columns(["window_start", "window_end"]), evaluate(expected, config).estimates)
