"""`.estimates` and `.overlap` are rows that Beam's own sinks and schema transforms take."""

import apache_beam as beam
import pandas as pd
import pyarrow as pa
import pytest
from apache_beam.testing.util import assert_that, equal_to

from ope_beam import Config, EvaluatePolicies, evaluate
from ope_beam.runs.schemas import SCHEMAS
from tests.samples import assert_same_tables, ragged_log

LOG, CONFIG = ragged_log(episodes=60), Config(segments=["country"], partitions=1)
EXPECTED = evaluate(LOG, CONFIG)


def outputs_of(pipeline, is_windowed=False):
    log = pipeline | beam.Create([LOG]) | beam.Map(lambda table: beam.window.TimestampedValue(table, 3700))
    if is_windowed:
        log |= beam.WindowInto(beam.window.FixedWindows(3600))
    return log | EvaluatePolicies(CONFIG)


def in_order(table):
    keys = [name for name in ("policy", "segment_value", "estimator") if name in table.column_names]
    return table.sort_by([(name, "ascending") for name in keys])


def read_json(path):
    return pd.read_json(path, lines=True, convert_dates=False)


# Each takes a path and the table's schema, and comes with its reader.
SINKS = {
    "parquet with a schema": (beam.io.WriteToParquet, pd.read_parquet),
    "parquet": (lambda path, _: beam.io.WriteToParquet(path), pd.read_parquet),
    "csv": (lambda path, _: beam.io.WriteToCsv(path), pd.read_csv),
    "json": (lambda path, _: beam.io.WriteToJson(path, double_precision=15), read_json),
}


@pytest.mark.parametrize("name", ["estimates", "overlap"])
@pytest.mark.parametrize("is_windowed", [False, True])
@pytest.mark.parametrize("sink", SINKS)
def test_beams_sinks_write_the_table(tmp_path, name, is_windowed, sink):
    if sink in ("csv", "json") and not pd.__version__.startswith("2."):
        pytest.skip("these sinks of Beam's need pandas 2")
    schema, (write, read) = SCHEMAS[name], SINKS[sink]
    ends = pa.schema(dict.fromkeys(["window_start", "window_end"] if is_windowed else [], pa.string()))
    with beam.Pipeline("FnApiRunner") as pipeline:
        rows = getattr(outputs_of(pipeline, is_windowed), name)
        rows | beam.Reshuffle() | write(f"{tmp_path}/out", pa.unify_schemas([schema, ends]))
    frame = pd.concat([read(path) for path in tmp_path.glob("out-*")]).astype(object)
    written = pa.table({field.name: pa.array(frame[field.name], field.type, from_pandas=True) for field in schema})
    assert_same_tables(in_order(written), in_order(EXPECTED.tables[name]))
    if is_windowed:
        assert {*frame["window_start"], *frame["window_end"]} == {"1970-01-01T01:00:00Z", "1970-01-01T02:00:00Z"}


def test_schema_transforms_take_the_rows():
    headlines = [row for row in EXPECTED.estimates.to_pylist() if row["headline"]]
    with beam.Pipeline("FnApiRunner") as pipeline:
        rows = outputs_of(pipeline).estimates | beam.Filter(lambda row: row.headline)
        selected = rows | beam.Select("policy", "episodes") | beam.Map(tuple)
        assert_that(selected, equal_to([(row["policy"], row["episodes"]) for row in headlines]), label="Select")
        most = rows | beam.GroupBy("policy").aggregate_field("episodes", max, "most") | "Plain" >> beam.Map(tuple)
        assert_that(most, equal_to({(row["policy"], 60) for row in headlines}), label="GroupBy")
