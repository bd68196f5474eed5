"""One log of decisions, joined with tables of outcomes that have different metrics."""

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest

import ope_beam
from ope_beam import Config, InputError, InvalidEpisodes, evaluate
from ope_beam.runs.folder import RunFolder
from tests.log_files import write
from tests.samples import assert_same_results, assert_same_tables, changed, estimate, ragged_log

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

_RNG = np.random.default_rng(5)
_LOG = ragged_log(episodes=120)
_ROWS = len(_LOG)
DECISIONS = changed(_LOG, reward=None, event=np.arange(_ROWS), sample_weight=_RNG.uniform(1, 5, _ROWS))
CLICKS = pa.table({"event": _RNG.integers(_ROWS, size=_ROWS), "clicks": np.ones(_ROWS)})
PURCHASES = pa.table(
    {"event": _RNG.integers(_ROWS, size=90), "revenue": _RNG.exponential(20, 90), "orders": np.ones(90, int)}
)
METRICS = {"rewards": ["clicks"], "ratios": {"aov": "revenue/orders", "per_click": "revenue/clicks"}}
JOIN = {"join_on": ["event"], "no_outcome": "zero"}
CONFIG = Config(**METRICS, **JOIN, partitions=4)
FLAGS = ["--reward=clicks", "--ratio=aov=revenue/orders", "--ratio=per_click=revenue/clicks"]
FLAGS += ["--join-on=event", "--no-outcome=zero", "--partitions=3"]


@pytest.fixture(scope="module")
def expected():
    totals = {
        name: np.bincount(table["event"], table[name], _ROWS)
        for table, name in [(CLICKS, "clicks"), (PURCHASES, "revenue"), (PURCHASES, "orders")]
    }
    return evaluate(changed(DECISIONS, **totals), Config(**METRICS))


@pytest.mark.parametrize(
    "outcomes",
    [
        [CLICKS, PURCHASES],
        (PURCHASES[:40].to_pydict(), CLICKS.to_pylist(), PURCHASES[40:]),
        CLICKS.to_pylist() + PURCHASES.to_pylist(),
    ],
    ids=["tables", "several forms", "mixed rows"],
)
def test_the_tables_give_the_result_of_the_joined_log(outcomes, expected):
    result = evaluate(DECISIONS, CONFIG, outcomes)
    assert_same_results(result, expected)
    with_outcomes = np.union1d(CLICKS["event"], PURCHASES["event"])
    assert result.run["counts"]["decisions_without_outcome"] == _ROWS - len(with_outcomes)


def test_on_the_command_line(tmp_path, cli, expected):
    write(PURCHASES[:40], tmp_path / "purchases/1.csv")
    write(PURCHASES[40:], tmp_path / "purchases/2.parquet")
    arguments = [write(DECISIONS, tmp_path / "log.parquet"), *FLAGS, "--outcomes", tmp_path / "purchases"]
    arguments += ["--outcomes", write(CLICKS, tmp_path / "clicks.jsonl")]
    assert cli("check", *arguments)[0] == 0
    status, printed = cli("evaluate", *arguments, "--output", tmp_path / "out")
    assert status == 0, printed
    assert_same_tables(ope_beam.load(tmp_path / "out").estimates, expected.estimates)

    write(PURCHASES[:9].rename_columns(["event", "revenu", "orders"]), tmp_path / "purchases/3.csv")
    for command in (["check"], ["evaluate", "--output", tmp_path / "misspelt"]):
        status, printed = cli(*command, *arguments)
        assert status == 2
        assert "3.csv has no column 'revenue'" in printed


def _logs(pipeline, *tables):
    outcomes = [pipeline | f"Table{index}" >> beam.Create(rows, reshuffle=False) for index, rows in enumerate(tables)]
    return {"decisions": pipeline | beam.Create([DECISIONS], reshuffle=False), "outcomes": outcomes | beam.Flatten()}


def test_in_a_pipeline(tmp_path, expected):
    rows = PURCHASES[:40].to_pylist() + [beam.Row(**row) for row in CLICKS.to_pylist()]
    with beam.Pipeline(runner="FnApiRunner") as pipeline:
        outputs = _logs(pipeline, rows, [PURCHASES[40:]]) | ope_beam.EvaluatePolicies(CONFIG)
        {"sums": outputs.sums, "rejects": outputs.rejects} | ope_beam.WriteRun(RunFolder(tmp_path / "out"), CONFIG)
    assert_same_tables(ope_beam.load(tmp_path / "out").estimates, expected.estimates)


def test_a_metric_that_no_table_has_is_refused():
    with pytest.raises(InputError, match="No outcome has the column 'clicks'"):
        evaluate(DECISIONS, CONFIG, PURCHASES)
    with pytest.raises(Exception, match="No outcome has the column 'clicks'"), beam.Pipeline("FnApiRunner") as pipeline:
        logs = _logs(pipeline, [PURCHASES])
        daily = beam.window.FixedWindows(86_400)
        {name: log | name >> beam.WindowInto(daily) for name, log in logs.items()} | ope_beam.JoinOutcomes(CONFIG)


def test_a_file_without_any_metric_is_refused(tmp_path):
    paths = [write(CLICKS, tmp_path / "1.csv"), write(CLICKS.rename_columns(["event", "clics"]), tmp_path / "2.csv")]
    with pytest.raises(InputError, match=r"2.csv has no column 'clicks' or .* Did you mean clics"):
        evaluate(DECISIONS, CONFIG, [*paths, PURCHASES])


def test_a_table_that_never_matches_is_refused():
    purchases = changed(PURCHASES, event=[f"e{event}" for event in PURCHASES["event"].to_pylist()])
    with pytest.raises(InputError, match="None of the 90 outcomes with 'orders', 'revenue'"):
        evaluate(DECISIONS, CONFIG, [CLICKS, purchases])


def logged(outcomes, **settings):
    decisions = {"event": [1, 2], "behavior_prob": [0.5, 0.5], "target_prob": [0.5, 0.5]}
    config = Config(**{"bandit": True, "rewards": ["a", "b"]} | JOIN | settings)
    result = evaluate(decisions, config, outcomes)
    return [2 * estimate(result, "logged", metric=metric)["value"] for metric in config.metrics]


@pytest.mark.parametrize(("how", "totals"), [("mean", [3, -5]), ("min", [2, -5]), ("max", [4, -5])])
def test_a_metric_combines_only_the_outcomes_that_have_it(how, totals):
    assert logged([{"event": [1, 1], "a": [2, 4]}, {"event": [1], "b": [-5]}], combine_outcomes=how) == totals


def test_two_tables_may_share_a_metric():
    outcomes = [{"event": [1], "a": [2], "c": [1]}, {"event": [1], "b": [3], "c": [4]}]
    assert logged(outcomes, rewards=["a", "b", "c"]) == [2, 3, 5]


def test_a_decision_may_need_an_outcome_of_every_table():
    with pytest.raises(InvalidEpisodes, match="1 of 2"):
        logged([{"event": [1, 2], "a": [2, 4]}, {"event": [1], "b": [5]}], no_outcome="invalid")


def test_each_table_drops_its_own_repeats():
    a = {"event": [1, 1], "order": [7, 7], "a": [2, 2]}
    b = {"event": [1, 1], "b": [5, 5]}
    assert logged([a, b | {"order": [7, 7]}], outcome_id="order") == [2, 5]
    assert logged([a, b], outcome_id="order,") == [2, 10]
    with pytest.raises(InputError, match=r"has no column 'order'.* beside the same metrics"):
        logged([a, b, {"event": [1], "ordr": [7], "a": [2]}], outcome_id="order")
    with pytest.raises(InputError, match="no other file of outcomes does"):
        logged([a, b], outcome_id="id")


def test_copies_of_a_file_count_once_or_are_refused(tmp_path):
    for name in ("1.csv", "2.csv"):
        write(pa.table({"event": [1], "Order": [7], "a": [2]}), tmp_path / "a" / name)
        write(pa.table({"event": [1], "b": [5]}), tmp_path / "b" / name)
    assert logged([tmp_path / "a", tmp_path / "b/1.csv"], outcome_id="order,") == [2, 5]
    with pytest.raises(InputError, match=r"b/2\.csv"):
        logged([tmp_path / "a", tmp_path / "b"], outcome_id="order,")
