"""The numbers in docs/concepts.md are what its arithmetic and the library give."""

import re
from pathlib import Path

import apache_beam as beam
import pyarrow as pa
import pytest
from apache_beam.testing.util import assert_that, equal_to

from ope_beam import CheckSteps, GroupEpisodes, WeighSteps, evaluate
from tests.samples import estimate, one

PAGE = (Path(__file__).parents[1] / "docs" / "concepts.md").read_text(encoding="utf-8")


def table(first_title):
    """The rows of the page's table whose first column has this title."""
    (text,) = re.findall(rf"^\| {re.escape(first_title)} \|.*?\n\n", PAGE, re.MULTILINE | re.DOTALL)
    lines = text.replace("`", "").strip().splitlines()
    titles, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    return [dict(zip(titles, row, strict=True)) for row in rows]


@pytest.fixture(scope="module")
def example():
    """The names that the page's code defines."""
    (code,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    names = {}
    exec(code, names)
    return names


def assert_shows(row, value):
    by_hand = eval(row["arithmetic"].replace("\N{MULTIPLICATION SIGN}", "*").replace("²", "**2"))
    assert row["value"] == f"{by_hand:.2f}" == f"{value:.2f}", row


def test_ratios_and_weights(example):
    columns = ["episode_id", "step", "reward", "ratio_target", "weight_target"]

    def rows(steps):
        for episode, *numbers in zip(*steps.select(columns).to_pydict().values()):
            yield [episode, *(f"{number:g}" for number in numbers)]

    with beam.Pipeline("FnApiRunner") as pipeline:
        weighted = pipeline | beam.Create([pa.table(example["log"])]) | CheckSteps() | GroupEpisodes() | WeighSteps()
        assert_that(weighted | beam.FlatMap(rows), equal_to([list(row.values()) for row in table("episode")]))


def test_values(example):
    shown = table("estimator")
    assert len(shown) == 5
    for row in shown:
        assert_shows(row, estimate(example["result"], row["estimator"])["value"])


@pytest.mark.parametrize("name", ["summary", "overlap"])
def test_lift_and_overlap(example, name):
    computed = one(getattr(example["result"], name))
    for row in table(f"column of `{name}`"):
        assert_shows(row, computed[row[f"column of {name}"]])


def test_the_verdict_and_the_decision(example):
    headline = one(example["result"].summary)
    assert (headline["estimator"], headline["verdict"]) == ("snpdis", "unreliable")
    assert headline["lift_ci_low"] < 0 < headline["lift_ci_high"]
    assert f"\n    {repr(example['result']).splitlines()[0]}\n" in PAGE


def test_a_gift_that_the_logger_never_sends_is_unidentified(example):
    log = {name: values for name, values in example["log"].items() if name != "target_prob"}
    target = {"action": ["coupon", "none", "gift"], "prob": [0.75, 0.15, 0.1]}
    coin = {"action": ["coupon", "none"], "prob": [0.5, 0.5]}
    with pytest.warns(UserWarning, match="gift"):
        result = evaluate(log, {"policies": {"target": target}, "behavior_table": coin})
    assert one(result.summary)["verdict"] == "unidentified"


def test_segments(example):
    for row in table("`country`"):
        computed = one(example["result"].estimates, segment="country", segment_value=row["country"], headline=True)
        assert int(row["episodes"]) == computed["episodes"]
        assert (float(row["value"]), float(row["lift"])) == pytest.approx((computed["value"], computed["lift"]))


def test_clusters_change_errors_and_no_value(example):
    plain = one(example["result"].summary)
    clustered = one(evaluate(example["log"], {"cluster": "customer"}).summary)
    assert clustered["value"] == pytest.approx(plain["value"])
    assert clustered["std_error"] != pytest.approx(plain["std_error"])
