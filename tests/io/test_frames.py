"""pandas, Polars, dicts and rows: labels keep their text, and a column that is not in use is never converted."""

import subprocess
import sys
from collections import namedtuple

import apache_beam as beam
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from apache_beam.utils.timestamp import Timestamp

from ope_beam import Config, EvaluatePolicies, InputError, WriteRun, evaluate, load
from tests.log_files import decisions
from tests.samples import assert_same_results, changed

LOG = decisions(4)
BANDIT = Config(bandit=True)
BY_SHOP = Config(bandit=True, segments=["shop"])
MONTHS = pd.PeriodIndex(["2026-03", "2026-03", "2026-04", None], freq="M")
ODD = [1, "a", object(), 2j]


def labels(log):
    rows = evaluate(log, BY_SHOP).estimates.to_pylist()
    return {row["segment_value"] for row in rows if row["segment"]}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (MONTHS, {"2026-03", "2026-04", None}),
        (pd.Categorical(MONTHS), {"2026-03", "2026-04", None}),
        (MONTHS.astype(object), {"2026-03", "2026-04", None}),
        (pd.qcut([1, 2, 3, np.nan], 2), {"(0.999, 2.0]", "(2.0, 3.0]", None}),
        (pd.IntervalIndex.from_tuples([(0, 1)] * 4), {"(0, 1]"}),
        ([7, "7", "a", np.nan], {"7", "a", None}),
    ],
)
def test_segments_are_labelled_as_pandas_prints_them(values, expected):
    frame = LOG.to_pandas().assign(shop=values)
    for log in (frame, dict(frame.items()), frame.to_dict("records"), frame.set_index("shop")):
        assert labels(log) == expected


def test_periods_keep_their_text_in_arrow_and_in_files(tmp_path):
    frame = LOG.to_pandas().assign(shop=MONTHS)
    frame.to_parquet(tmp_path / "log.parquet")
    frame.to_feather(tmp_path / "log.feather")
    for log in (pa.table(frame), tmp_path / "log.parquet", tmp_path / "log.feather"):
        assert labels(log) == {"2026-03", "2026-04", None}
    # In a new process, pandas has not told Arrow of the type.
    command = [sys.executable, "-m", "ope_beam", "check", tmp_path / "log.parquet", "--bandit", "--segment", "shop"]
    assert "such as 2026-03" in subprocess.check_output(command, text=True)


def with_unused():
    columns = LOG.to_pydict()
    rows = [row | {"odd": value} for row, value in zip(LOG.to_pylist(), ODD)]
    return {
        "pandas": LOG.to_pandas().assign(odd=ODD, waves=[2j] * 4),
        "odd names": pd.concat([LOG.to_pandas(), pd.DataFrame([ODD] * 4, columns=[0, "x", "x", 1])], axis=1),
        "polars": pl.DataFrame(columns).with_columns(pl.Series("odd", ODD, pl.Object), big=pl.lit(1, pl.Int128)),
        "dict": columns | {"odd": ODD, "version": 3, "pixels": np.zeros((4, 2, 2)), "nested": [{"a": x} for x in ODD]},
        "dicts": rows,
        "named tuples": [namedtuple("Row", row)(**row) for row in rows],
    }


@pytest.mark.parametrize("form", with_unused())
def test_unused_columns_may_hold_anything(form):
    assert_same_results(evaluate(with_unused()[form], BANDIT), evaluate(LOG, BANDIT))


def test_nested_fields_are_found_beside_odd_ones():
    expected = evaluate(changed(LOG, user=[{"shop": "a"}] * 3 + [None]), Config(bandit=True, segments=["user.shop"]))
    user = namedtuple("User", "shop odd")
    mixed = [{"shop": "a", "odd": value} for value in ODD[:3]] + [None]
    for log in (
        LOG.to_pandas().assign(user=mixed),
        LOG.to_pydict() | {"user": [each and user(**each) for each in mixed]},
        pl.DataFrame(LOG.to_pydict() | {"user": [{"shop": "a"}] * 3 + [None]}),
        changed(LOG, user=[{"shop": "a"}] * 3 + [None]).to_pandas(types_mapper=pd.ArrowDtype),
    ):
        assert_same_results(evaluate(log, Config(bandit=True, segments=["user.shop"])), expected)


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (LOG.to_pydict() | {"reward": [1]}, "differ in length"),
        (LOG.to_pydict() | {"target_prob": 0.5}, "'target_prob' is a single float"),
        (LOG.to_pydict() | {"reward": ODD}, "'reward' must hold numbers"),
        ([1, 2], "not all dicts"),
        (None, "Cannot make a table"),
    ],
)
def test_what_is_no_table_is_refused(log, message):
    with pytest.raises(InputError, match=message):
        evaluate(log, BANDIT)


@pytest.mark.parametrize("settings", [{}, {"starts_in": ["1970-01-01", "1970-01-02"]}], ids=["unused", "used"])
def test_beam_rows_may_hold_timestamps(tmp_path, settings):
    settings = {"bandit": True, **settings}
    with beam.Pipeline("FnApiRunner") as pipeline:
        rows = pipeline | beam.Create(LOG.to_pylist()) | beam.Map(_with_timestamp)
        outputs = rows | EvaluatePolicies(settings)
        {"sums": outputs.sums, "rejects": outputs.rejects} | WriteRun(str(tmp_path), settings)
    assert_same_results(load(tmp_path), evaluate(LOG, BANDIT))


def _with_timestamp(row):
    return beam.Row(**row, timestamp=Timestamp(60), context=beam.Row(seen=Timestamp(1)))
