"""The graph that Flink gets, run on the local runner with a tiny limit: rows are cut by bytes, and models wait."""

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from apache_beam.metrics import MetricsFilter
from apache_beam.testing.util import assert_that, equal_to

import ope_beam
from ope_beam.io.formats.base import sliced
from ope_beam.transforms import bundle_limit, read, shares, sizes
from tests.samples import assert_same_results, assert_same_tables, changed, ragged_log, write_files

LIMIT = 20_000
LOG = ragged_log(episodes=500)
LOG = changed(LOG, state=LOG["step"], action=LOG["device"], q=None, v=None, u=None)
COIN = {"action": [0, 1], "prob": [0.5, 0.5]}
FIT = ope_beam.Config(policies={"coin": COIN}, fit=["q"], columns={"target_prob": "", "target_prob_other": ""})


@pytest.fixture(autouse=True)
def like_flink(monkeypatch):
    monkeypatch.setattr(bundle_limit, "_JAVA_RUNNERS", ("FnApiRunner",))
    monkeypatch.setattr(read, "is_local", lambda pipeline: False)
    monkeypatch.setattr(shares, "SHARE_BYTES", LIMIT)
    monkeypatch.setattr(sizes, "_PARTITION_BYTES", 2 * LIMIT)


@pytest.mark.parametrize("growth", [0.1, 1, 30])
def test_shares_hold_each_row_once_and_stay_near_the_limit(growth):
    table = pa.table({"row": np.arange(50_000)})
    outputs = list(shares.split_all([table[:0], table[:100], table[100:]], growth, LIMIT))
    first = pa.concat_tables(output for output in outputs if isinstance(output, pa.Table))
    ranges = [output for output in outputs if isinstance(output, shares.RowRange)]
    later = [pa.concat_tables(shares.take_rows(sliced(table[rows.start :], 333), rows.count, "log")) for rows in ranges]
    assert pa.concat_tables([first, *later]) == table
    assert max(share.nbytes for share in [first, *later]) * growth <= 1.3 * LIMIT
    assert len(later) <= table.nbytes * growth / LIMIT


@pytest.mark.parametrize(
    "config", [FIT, ope_beam.Config(policies={f"p{n}": COIN for n in range(10)})], ids=["fit", "wide"]
)
def test_one_compressed_file_is_cut_by_its_checked_bytes(tmp_path, monkeypatch, config):
    with pa.output_stream(tmp_path / "log.csv.gz") as file:
        pyarrow.csv.write_csv(LOG, file)
    row_counts, take_rows = [], shares.take_rows
    monkeypatch.setattr(
        shares, "take_rows", lambda tables, count, source: row_counts.append(count) or take_rows(tables, count, source)
    )
    with beam.Pipeline("FnApiRunner") as pipeline:
        job = ope_beam.EvaluateLog(tmp_path / "log.csv.gz", tmp_path / "run", config)
        pipeline | job
    assert_same_results(ope_beam.load(tmp_path / "run"), ope_beam.evaluate(LOG, config))
    step_bytes = job.stages.check([LOG]).table.nbytes / len(LOG)
    assert max(row_counts) * step_bytes <= 1.5 * LIMIT


def test_shares_that_span_several_files_of_one_task_hold_each_row_once(tmp_path):
    log = changed(LOG[:1500], episode_id=None, step=None, done=None)  # without ids, a repeated row would count twice
    config = ope_beam.Config(bandit=True)
    with beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | ope_beam.EvaluateLog(write_files(log, tmp_path / "log", 7), tmp_path / "run", config)
    result = ope_beam.load(tmp_path / "run")
    assert result.run["counts"]["read"] == len(log)
    assert_same_tables(result.estimates, ope_beam.evaluate(log, config).estimates)


def test_fits_in_a_pipeline_of_ones_own():
    with beam.Pipeline("FnApiRunner") as pipeline:
        episodes = pipeline | beam.Create([LOG]) | ope_beam.CheckSteps(FIT) | ope_beam.GroupEpisodes(FIT)
        results = episodes | ope_beam.SumEpisodes(FIT, episodes | ope_beam.FitModels(FIT)) | ope_beam.Summarize(FIT)
        values = results | beam.Map(lambda result: result.estimates["value"].to_numpy().round(8).tolist())
        assert_that(values, equal_to([ope_beam.evaluate(LOG, FIT).estimates["value"].to_numpy().round(8).tolist()]))


def test_counters_count_each_row_once_though_a_fit_reads_it_twice(tmp_path):
    bad = changed(LOG[:1], episode_id=10**9, behavior_prob=0.0)
    config = ope_beam.Config.from_dict(vars(FIT) | {"max_invalid_fraction": 0.1})
    pipeline = beam.Pipeline("FnApiRunner")
    files = write_files(pa.concat_tables([LOG, LOG[:7], bad]), tmp_path / "log", 2)
    pipeline | ope_beam.EvaluateLog(files, tmp_path / "run", config)
    counters = pipeline.run().metrics().query(MetricsFilter().with_namespace("ope_beam"))["counters"]
    assert {counter.key.metric.name: counter.committed for counter in counters} == {
        "rows_read": len(LOG) + 8,
        "rows_used": len(LOG),
        "rows_duplicated": 7,
        "rows_rejected": 1,
        "episodes_used": 500,
        "episodes_rejected": 1,
    }
