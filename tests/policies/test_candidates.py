"""Policies over each row's candidates give what a slow reference does, which works out each row by itself."""

import math
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import ope_beam
from ope_beam import Config, InputError, evaluate
from tests.log_files import episode_rows, write
from tests.samples import assert_same_results, assert_same_tables, changed, estimate, one

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROWS = 400


def softmax(scores, temperature=1.0):
    powers = [math.exp((score - max(scores)) / temperature) for score in scores]
    return [power / sum(powers) for power in powers]


def greedy(scores):
    return [(score == max(scores)) / scores.count(max(scores)) for score in scores]


def exploring(probs, epsilon):
    return [(1 - epsilon) * prob + epsilon / len(probs) for prob in probs]


def rows_of(seed=0, count=ROWS, items=5_000_000, lengths=(1, 12)):
    rng = np.random.default_rng(seed)
    rows = []
    for number in range(count):
        length = rng.integers(*lengths)
        candidates = (rng.choice(items, length, replace=False) if items else np.arange(length)).tolist()
        old = rng.normal(size=length).tolist()
        lists = {"candidates": candidates, "old": old, "new": rng.normal(old).round().tolist()}
        lists |= {"chances": rng.dirichlet(np.ones(length)).tolist(), "q_values": rng.normal(size=length).tolist()}
        place = rng.choice(length, p=softmax(old))
        reward = float(rng.normal(old[place]))
        rows.append(lists | {"action": candidates[place], "reward": reward, "event_id": seed * count + number})
    return rows


def from_function(batch):
    return [softmax(scores, 3) for scores in batch["new"].to_pylist()]


LOG = pa.Table.from_pylist(rows_of())
TARGETS = {
    "soft": ("softmax:new:0.5", lambda row: softmax(row["new"], 0.5)),
    "best": ("greedy:new", lambda row: greedy(row["new"])),
    "given": ("probs:chances", lambda row: row["chances"]),
    "mixed": ("epsilon:0.2:greedy:new", lambda row: exploring(greedy(row["new"]), 0.2)),
    "code": (("epsilon", 0.1, from_function), lambda row: exploring(softmax(row["new"], 3), 0.1)),
}
POLICIES = {"behavior": "softmax:old"} | {name: source for name, (source, _) in TARGETS.items()}
SETTINGS = {"bandit": True, "policies": POLICIES}
FIGURES = ["policy", "estimator", "value", "std_error", "lift", "lift_std_error"]


def flat(rows, targets=TARGETS):
    """The log with a number in place of each list."""
    flattened = []
    for row in rows:
        place = row["candidates"].index(row["action"])
        numbers = {"reward": row["reward"], "behavior_prob": softmax(row["old"])[place]}
        for name, (_, probs_of) in targets.items():
            probs = probs_of(row)
            numbers |= {f"target_prob_{name}": probs[place], f"q_{name}": row["q_values"][place]}
            numbers[f"v_{name}"] = sum(prob * q for prob, q in zip(probs, row["q_values"]))
        flattened.append(numbers)
    return flattened


def assert_same_figures(first, second):
    assert_same_tables(first.estimates.select(FIGURES), second.estimates.select(FIGURES))


def with_list(name, row, values):
    return changed(LOG, **{name: [values if index == row else own for index, own in enumerate(LOG[name].to_pylist())]})


@pytest.fixture(scope="module")
def result():
    return evaluate(LOG, SETTINGS)


def test_every_rule_equals_the_reference(result):
    assert "dr" in result.estimates["estimator"].to_pylist()
    assert_same_figures(result, evaluate(flat(LOG.to_pylist()), {"bandit": True}))
    assert result.overlap["unsupported_mass"].to_pylist() == [0] * len(TARGETS)


def test_without_candidates_a_list_is_for_the_actions_from_0():
    rows = rows_of(items=None)
    log = pa.Table.from_pylist(rows).drop_columns("candidates")
    assert_same_figures(evaluate(log, SETTINGS), evaluate(flat(rows), {"bandit": True}))


@pytest.mark.parametrize("form", ["parquet", "arrow", "orc", "avro", "jsonl", "pandas", "polars", "rows", "twice"])
def test_every_form_gives_the_same(form, result, tmp_path):
    in_memory = {
        "pandas": LOG.to_pandas,
        "polars": lambda: pytest.importorskip("polars").from_arrow(LOG),
        "rows": LOG.to_pylist,
        "twice": lambda: pa.concat_tables([LOG, LOG]),
    }
    log = in_memory[form]() if form in in_memory else write(LOG, tmp_path / f"log.{form}")
    assert_same_results(evaluate(log, SETTINGS), result)


@pytest.mark.parametrize("spell", [str, "item-{}".format, float])
def test_items_may_be_text_or_floats(spell, result):
    candidates = [list(map(spell, items)) for items in LOG["candidates"].to_pylist()]
    action = LOG["action"] if spell in (str, float) else list(map(spell, LOG["action"].to_pylist()))
    assert_same_figures(evaluate(changed(LOG, candidates=candidates, action=action), SETTINGS), result)


def test_small_slices_and_merged_runs_give_the_same(result, monkeypatch, tmp_path):
    monkeypatch.setattr("ope_beam.checking.rows._ENTRIES_AT_ONCE", 1000)
    evaluate(LOG[:150], SETTINGS | {"partitions": 3}).save(tmp_path)
    assert_same_results(ope_beam.merge([tmp_path, evaluate(LOG[150:], SETTINGS)]), result)


def test_lists_pass_through_a_join_in_a_pipeline(result, cli, tmp_path):
    decisions = write(LOG.drop_columns("reward"), tmp_path / "decisions.parquet")
    outcomes = write(LOG.select(["event_id", "reward"]), tmp_path / "outcomes.csv")
    sources = POLICIES | {"code": f"epsilon:0.1:{__name__}:from_function"}
    flags = [decisions, "--bandit", "--outcomes", outcomes, "--join-on=event_id", "--no-outcome=zero"]
    flags += [f"--policy={name}={source}" for name, source in sources.items()]
    status, text = cli("check", *flags)
    assert status == 0
    assert all(words in text for words in ("candidates", "q_values", "a list of", "unsupported (best)", "v (soft)"))
    assert cli("evaluate", *flags, "--output", tmp_path / "out", "--partitions=2")[0] == 0
    assert_same_results(ope_beam.load(tmp_path / "out"), result)


def test_an_episode_in_one_row_has_lists_of_lists():
    steps = changed(LOG, event_id=None, episode_id=np.arange(ROWS) // 2, step=np.arange(ROWS) % 2)
    settings = {"policies": POLICIES}
    assert_same_results(evaluate(episode_rows(steps), settings | {"episode_rows": True}), evaluate(steps, settings))
    with pytest.raises(InputError, match="'old' must hold a list of numbers for each step"):
        evaluate(changed(episode_rows(steps), old=[[1, 2]] * (ROWS // 2)), settings | {"episode_rows": True})


def test_a_file_that_lies_past_the_horizon_changes_nothing(tmp_path):
    steps = changed(LOG, event_id=None, episode_id=np.arange(ROWS) % 200, step=np.arange(ROWS) // 200)
    files = [write(steps[200:], tmp_path / "a.jsonl"), write(steps[:200], tmp_path / "b.parquet")]
    settings = {"policies": POLICIES, "horizon": 1}
    assert_same_figures(evaluate(files, settings), evaluate(steps[:200], settings))


@pytest.mark.parametrize(
    "wrap",
    [pa.array, pd.Series, np.array, lambda rows: list(map(np.array, rows)), lambda rows: pa.chunked_array([rows])],
)
def test_a_function_may_return_any_column_of_lists(wrap):
    log = pa.Table.from_pylist(rows_of(lengths=(5, 6)))
    policies = {"behavior": "softmax:old", "p": lambda batch: wrap(from_function(batch))}
    expected = evaluate(log, {"bandit": True, "policies": policies | {"p": "softmax:new:3"}})
    assert_same_results(evaluate(log, {"bandit": True, "policies": policies}), expected)


def test_an_array_that_may_go_by_action_or_by_place_is_refused():
    log = pa.Table.from_pylist(rows_of(items=4, lengths=(4, 5)))
    with pytest.raises(InputError, match="may be the actions 0 to 3, or the places"):
        evaluate(log, {"bandit": True, "policies": POLICIES | {"code": lambda batch: np.array(from_function(batch))}})


def test_a_score_of_minus_infinity_rules_an_action_out_and_large_scores_do_not_overflow():
    log = {"action": [0, 1], "reward": [1, 3], "behavior_prob": [0.5, 0.5], "s": [[1e6, 1e6, -np.inf], [0, -np.inf]]}
    assert estimate(evaluate(log, {"bandit": True, "policies": {"p": "softmax:s"}}), "is")["value"] == 0.5


SMALL = rows_of(items=6, lengths=(2, 6))
WEIGHTS = np.random.default_rng(0).uniform(1, 5, ROWS)


def anywhere(batch):
    return np.full((len(batch), 40), 1 / 40)


def over_all(count):
    return lambda row: dict.fromkeys(range(count), 1 / count)


def over_candidates(probs_of):
    return lambda row: dict(zip(row["candidates"], probs_of(row)))


@pytest.mark.parametrize(
    ("logger", "loggers_probs", "target", "targets_probs"),
    [
        (
            "probs:some",
            over_candidates(lambda row: row["some"]),
            "softmax:new:0.5",
            over_candidates(TARGETS["soft"][1]),
        ),
        ("probs:some", over_candidates(lambda row: row["some"]), "uniform:7", over_all(7)),
        ("uniform:4", over_all(4), "greedy:new", over_candidates(TARGETS["best"][1])),
        ("uniform:4", over_all(4), "uniform:7", over_all(7)),
    ],
)
def test_support_is_checked_row_by_row_with_weights(logger, loggers_probs, target, targets_probs):
    rows = [
        row | {"some": greedy([item == row["action"] or item < 2 for item in row["candidates"]]), "sample_weight": s}
        for row, s in zip(SMALL, WEIGHTS)
        if row["action"] < 4
    ]
    masses = Counter()
    for row in rows:
        for item, prob in targets_probs(row).items():
            if prob and not loggers_probs(row).get(item):
                masses[str(item)] += prob * row["sample_weight"] / sum(row["sample_weight"] for row in rows)
    result = evaluate(rows, {"bandit": True, "policies": {"behavior": logger, "p": target}, "partitions": 3})
    assert one(result.overlap)["unsupported_mass"] == pytest.approx(sum(masses.values()), rel=1e-9)
    assert {row["action"]: row["mass"] for row in result.unsupported.to_pylist()} == pytest.approx(masses, rel=1e-9)
    assert estimate(result, "is")["verdict"] == "unidentified"


def test_unsupported_actions_past_the_limit_are_one_last_row(monkeypatch):
    monkeypatch.setattr("ope_beam.estimation.sums.leaders.UnsupportedActions.MOST", 20)
    log = changed(LOG, action=[row["candidates"][np.argmax(row["old"])] for row in LOG.to_pylist()])
    result = evaluate(log, {"bandit": True, "policies": {"behavior": "greedy:old", "p": "softmax:new"}})
    assert result.unsupported["action"].to_pylist()[20:] == ["(other actions)"]
    assert sum(result.unsupported["mass"].to_pylist()) == pytest.approx(one(result.overlap)["unsupported_mass"])


def test_q_values_serve_a_policy_with_its_own_list_of_actions():
    targets = {"p": (anywhere, lambda row: [1 / 40] * len(row["candidates"]))}
    found = evaluate(SMALL, {"bandit": True, "policies": {"behavior": "softmax:old", "p": anywhere}})
    assert_same_figures(found, evaluate(flat(SMALL, targets), {"bandit": True}))


def test_a_fit_uses_the_action_only_where_all_rows_have_the_same_actions():
    log = changed(pa.Table.from_pylist(rows_of(items=None, lengths=(3, 4))), state=0)
    policies = {"behavior": "softmax:old", "p": "epsilon:0.3:softmax:new:3"}
    settings = {"bandit": True, "fit": ["q"], "policies": policies}
    dense = policies | {"p": ("epsilon", 0.3, lambda batch: np.array(from_function(batch)))}
    numbered = evaluate(log.drop_columns("candidates"), settings)
    assert_same_figures(numbered, evaluate(log.drop_columns("candidates"), settings | {"policies": dense}))
    assert "ignores the action" not in str(numbered.run["assumptions"])
    assert "'p' is a baseline that ignores the action" in str(evaluate(log, settings).run["assumptions"])


LENGTH = len(LOG["candidates"][0])
FIRST = LOG["action"][0].as_py()


@pytest.mark.parametrize(
    ("name", "values", "code", "message"),
    [
        ("action", -1, "not_a_candidate", "'action' holds an action that is not in .* 'candidates'"),
        ("action", None, "empty", "'action' is empty"),
        ("candidates", None, "empty", "'candidates' is empty"),
        ("candidates", [FIRST] * LENGTH, "candidate_repeated", "'candidates' lists an action twice"),
        ("candidates", [FIRST, None, *range(LENGTH - 2)], "candidate_empty", "an empty element"),
        ("old", [0.0] * (LENGTH + 1), "lists_differ_in_length", "'old' and column 'candidates'"),
        ("old", None, "list_empty", "'old' is empty"),
        ("old", [np.nan] + [0.0] * (LENGTH - 1), "list_not_finite", "'old' has an element"),
        ("old", [-np.inf] * LENGTH, "list_not_finite", "'old' has an element"),
        ("q_values", [0.0], "lists_differ_in_length", "'q_values' and column 'candidates'"),
        ("q_values", [None] + [0.0] * (LENGTH - 1), "list_not_finite", "'q_values' has an element"),
        ("chances", [0.5] * LENGTH, "list_not_probabilities", "'chances' .* does not sum to 1"),
        ("chances", [2.0, -1.0] + [0.0] * (LENGTH - 2), "list_not_probabilities", "'chances' .* is negative"),
    ],
)
def test_a_bad_row_is_refused_or_set_aside_and_spoils_no_other(name, values, code, message):
    log = with_list(name, 0, values)
    with pytest.raises(InputError, match=message):
        evaluate(log, SETTINGS)
    tolerant = evaluate(log, SETTINGS | {"max_invalid_fraction": 0.01})
    assert tolerant.rejects["reason_code"].to_pylist() == [code]
    assert_same_results(tolerant, evaluate(LOG[1:], SETTINGS))


@pytest.mark.parametrize(
    ("log", "settings", "message"),
    [
        (changed(LOG, candidates=None), {}, "no.? a place, from 0.*candidates"),
        (changed(LOG, candidates=3), {}, "'candidates' must hold a list of actions"),
        (changed(LOG, behavior_prob=0.5), {}, "'behavior' .* disagrees with"),
        (LOG, {"policies": {"behavior": "softmax:old:0", "p": "greedy:new"}}, "temperature above 0"),
        (LOG, {"policies": {"behavior": "softmax:old", "p": "greedy:"}}, "incomplete"),
        (LOG, {"policies": {"behavior": "softmax:old", "p": lambda batch: [[1.0]]}}, "1 lists for 400 rows"),
        (LOG, {"policies": {"behavior": "softmax:old", "p": lambda batch: batch["new"]}}, "output of the policy 'p'"),
        (LOG, {"action_categories": {"action": [1], "kind": [1]}}, "one set of actions"),
        (LOG, {"behavior_table": "uniform:3"}, "Give the logger once"),
    ],
)
def test_what_cannot_be_meant_is_refused(log, settings, message):
    with pytest.raises(InputError, match=message):
        evaluate(log, SETTINGS | settings)


def test_the_behavior_table_is_short_for_the_policy_behavior():
    assert Config(policies={"behavior": "uniform:3"}) == Config(behavior_table="uniform:3")
