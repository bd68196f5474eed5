"""Decisions joined with a separate log of outcomes."""

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest

import ope_beam
from ope_beam import Config, InputError, InvalidEpisodes, evaluate
from ope_beam.runs.folder import RunFolder
from tests.log_files import write
from tests.samples import assert_same_results, assert_same_tables, changed, estimate, ragged_log

pytestmark = pytest.mark.filterwarnings("ignore:.*outcome")

_LOG = ragged_log(episodes=80)
_EVENTS = np.arange(len(_LOG))
LOG = changed(_LOG, reward=_LOG["reward"].to_numpy() * (_EVENTS % 3 > 0))
DECISIONS = changed(LOG, reward=None, event=_EVENTS)
# A third of the decisions have no outcome, the others have two halves, and two outcomes have no decision.
_PAID = np.tile(_EVENTS[_EVENTS % 3 > 0], 2)
OUTCOMES = pa.table({"ref": [*map(str, _PAID), "007", None], "reward": [*LOG["reward"].to_numpy()[_PAID] / 2, 9, 9]})
JOIN = {"join_on": ["event=ref"], "no_outcome": "zero"}
EXPECTED = evaluate(LOG, Config(segments=["country"]))


@pytest.mark.parametrize("partitions", [1, 5])
def test_the_join_gives_the_flat_result_and_counts_what_did_not_match(partitions):
    result = evaluate(DECISIONS, Config(segments=["country"], partitions=partitions, **JOIN), OUTCOMES)
    assert_same_results(result, EXPECTED)
    counts = result.run["counts"]
    assert (counts["outcomes_read"], counts["outcomes_unmatched"]) == (len(OUTCOMES), 2)
    assert counts["decisions_without_outcome"] == np.count_nonzero(_EVENTS % 3 == 0)
    assert result.sums.tally.unmatched_outcomes == ["007"]


@pytest.mark.parametrize("exchange", ["spill", "shuffle"])
def test_on_the_command_line(tmp_path, cli, exchange):
    write(DECISIONS[:100], tmp_path / "log/a.parquet")
    write(DECISIONS[100:], tmp_path / "log/b.csv")
    (tmp_path / "spill").mkdir()
    flags = ["--outcomes", write(OUTCOMES, tmp_path / "outcomes.jsonl.gz"), "--join-on=event=ref", "--no-outcome=zero"]
    flags += ["--segment=country", "--partitions=3", "--exchange", exchange, "--spill-dir", tmp_path / "spill"]
    status, printed = cli("evaluate", tmp_path / "log", "--output", tmp_path / "out", *flags)
    assert status == 0, printed
    result = ope_beam.load(tmp_path / "out")
    assert_same_tables(result.estimates, EXPECTED.estimates)
    assert result.run["counts"]["outcomes_unmatched"] == 2
    assert not list((tmp_path / "spill").iterdir())


def test_in_a_pipeline(tmp_path):
    config = Config(segments=["country"], partitions=3, **JOIN)
    with beam.Pipeline(runner="FnApiRunner") as pipeline:
        logs = {
            "decisions": pipeline | "Decisions" >> beam.Create([DECISIONS], reshuffle=False),
            "outcomes": pipeline | "Outcomes" >> beam.Create(OUTCOMES.to_pylist(), reshuffle=False),
        }
        outputs = logs | ope_beam.EvaluatePolicies(config)
        {"sums": outputs.sums, "rejects": outputs.rejects} | ope_beam.WriteRun(RunFolder(tmp_path / "out"), config)
    assert_same_tables(ope_beam.load(tmp_path / "out").estimates, EXPECTED.estimates)


TWO = {"id": [1, 2], "behavior_prob": [0.5, 0.5], "target_prob": [0.5, 0.5]}


def logged(decisions, outcomes, metric="reward", **settings):
    config = Config(**{"bandit": True, "join_on": ["id"], "no_outcome": "zero"} | settings)
    return estimate(evaluate(decisions, config, outcomes), "logged", metric=metric)["value"]


@pytest.mark.parametrize(("how", "reward"), [("sum", -8), ("mean", -4), ("max", -2), ("min", -6)])
@pytest.mark.parametrize("partitions", [1, 16])
def test_several_outcomes_make_one_reward(how, reward, partitions):
    assert logged(TWO, {"id": [1, 1], "reward": [-2, -6]}, combine_outcomes=how, partitions=partitions) == reward / 2


def test_a_missing_outcome_needs_a_choice():
    with pytest.raises(InputError, match="no_outcome='zero'"):
        Config(join_on=["id"])
    with pytest.raises(InvalidEpisodes, match="1 of 2"):
        logged(TWO, {"id": [1], "reward": [1]}, no_outcome="invalid")


def test_an_empty_id_or_value_is_never_a_zero():
    with pytest.raises(InvalidEpisodes, match="1 of 2"):
        logged(TWO | {"id": [1, None]}, {"id": [1, None], "reward": [1, 1]})
    for how in ("sum", "max"):
        with pytest.raises(InvalidEpisodes, match="1 of 2"):
            logged(TWO, {"id": [1, 1], "reward": [1, None]}, combine_outcomes=how)


def test_ids_that_never_match_are_refused():
    with pytest.raises(InputError, match=r"None of the 2 outcomes matches.*'01'"):
        logged(TWO, {"id": ["01", "02"], "reward": [1, 1]})


def test_neither_side_may_be_left_out():
    with pytest.raises(InputError, match="needs the outcomes"):
        logged(TWO, None)
    with pytest.raises(InputError, match="needs `join_on`"):
        evaluate(LOG, Config(), OUTCOMES)


def test_decisions_that_share_an_id_are_refused_unless_they_are_repeats():
    twice, outcomes = TWO | {"id": [1, 1]}, {"id": [1], "reward": [3]}
    with pytest.raises(InputError, match="Several decisions have the id '1'"):
        logged(twice, outcomes)
    assert logged(twice, outcomes, event_id="id") == 3
    steps = twice | {"episode_id": [1, 1], "step": [0, 1]}
    with pytest.raises(InputError, match="Several decisions"):
        logged(steps, outcomes, bandit=False)
    assert logged(steps, outcomes | {"step": [1.0]}, bandit=False, join_on=["id", "step"], discount=0.5) == 1.5


def test_repeated_outcomes_are_dropped_by_their_id():
    outcomes = {"id": [1, 1, 1, 2, 2], "order": ["a", "a", "b", None, None], "reward": [1, 1, 2, 4, 4]}
    assert logged(TWO, outcomes, outcome_id="order") == 5.5
    with pytest.raises(InputError, match="'a' have different values"):
        logged(TWO, outcomes | {"reward": [1, 5, 2, 4, 4]}, outcome_id="order")


def test_some_metrics_may_stay_with_the_decisions():
    sides = TWO | {"cost": [1, 2]}, {"id": [2], "sales": [8]}
    settings = {"rewards": ["sales", "cost:min"], "outcome_rewards": ["sales"]}
    assert (logged(*sides, "sales", **settings), logged(*sides, "cost", **settings)) == (4, 1.5)


def test_an_episode_row_gets_its_outcome_at_the_last_step():
    episodes = {"id": [1, 2], "behavior_prob": [[1, 1], [1]], "target_prob": [[1, 1], [1]]}
    assert logged(episodes, {"id": [1], "reward": [8]}, bandit=False, episode_rows=True, discount=0.5) == 2


def test_polars_text_and_lists():
    polars = pytest.importorskip("polars")
    lists = {"behavior_prob": [[1, 1], [1]], "target_prob": [[1, 1], [1]], "obs": [["a", "b", "c"], ["a", "c"]]}
    episodes = polars.DataFrame({"id": ["x", "y"], "country": ["de", "fr"]} | lists)
    settings = {"bandit": False, "episode_rows": True, "segments": ["country", "obs"], "partitions": 4}
    assert logged(episodes, polars.DataFrame({"id": ["x"], "reward": [8]}), **settings) == 4
