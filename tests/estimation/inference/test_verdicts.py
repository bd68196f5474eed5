"""What makes an estimate unreliable, and which estimator then is the headline."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from benchmarks.calibration import held_out, tuning
from benchmarks.calibration.scoring import problems_of
from ope_beam import Config, evaluate, load, merge
from ope_beam.estimation.inference.findings import Reason
from ope_beam.simulation import Process, target_columns, toward
from tests.estimation.logs import BANDIT, bandit_log, shop_log
from tests.samples import changed, estimate, one, ragged_log

PROBLEMS = {problem.name: problem for half in (tuning, held_out) for problem in problems_of(half.FAMILIES)}


STORED = Path(__file__).parents[2] / "stored" / "wrongly-reliable"


def run(name):
    problem = PROBLEMS[name]
    return evaluate(problem.draw(np.random.default_rng(0)), Config(**problem.settings))


def coin_flips(rows, heads=0.5):
    action = (np.arange(rows) < heads * rows) * 1
    reward = np.random.default_rng(0).normal(action)
    return {"action": action, "reward": reward, "behavior_prob": np.full(rows, 0.5)}


@pytest.mark.parametrize(
    ("problem", "estimator", "code", "stand_in"),
    [
        ("hidden fatigue of 0.2", "marginal_dr", "hidden_state", "dr"),
        ("a queue with an unmentioned time limit", "marginal_dr", "step_matters", "dr"),
        ("a logger with a private signal of 0.35", "marginal_dr", "hidden_from_state", "dr"),
        ("slates that lose 0.06 to the item above", "slate_independent", "positions_interact", "snis"),
        ("slate_pseudo_inverse, boredom 0.7", "slate_pseudo_inverse", "positions_interact", "snis"),
        ("mips, liked items gain 0.06", "mips", "action_matters", "snis"),
    ],
)
def test_a_broken_assumption_is_named_and_the_headline_falls_back(problem, estimator, code, stand_in):
    result = run(problem)
    failed, headline = estimate(result, estimator), one(result.estimates, headline=True)
    assert (failed["verdict"], failed["reason_code"], headline["estimator"]) == ("unreliable", code, stand_in)
    assert failed["reason"].startswith("it assumes")
    assert f"it stands in for {estimator}: {failed['reason']}" in headline["reason"]


@pytest.mark.parametrize(
    "problem",
    [
        "a queue, tabular fit",
        "slate_independent, boredom 0",
        "mips, liked items gain 0",
        "fitted logistic logger, floor 0",
    ],
)
def test_an_assumption_that_holds_is_still_named(problem):
    result = run(problem)
    headline = one(result.estimates, headline=True)
    assert (headline["verdict"], headline["reason_code"]) == ("reliable", "assumes")
    assert headline["reason"] in repr(result)
    assert headline["lift_ci_low"] < PROBLEMS[problem].lift < headline["lift_ci_high"]


def test_the_overlap_verdict_is_that_of_the_headlines_weights():
    result = run("tabular fit, 10 states, gap 1")
    assert estimate(result, "dr")["verdict"] == "unreliable"
    assert one(result.estimates, headline=True)["estimator"] == "marginal_dr"
    assert one(result.overlap)["verdict"] == "reliable"


def test_slates_that_never_repeat_an_item_pass_the_test_of_independence():
    rng, count = np.random.default_rng(0), 30_000
    items = np.argsort(rng.random((count, 5)), axis=1)[:, :3]
    slate, position = np.indices(items.shape).reshape(2, -1)
    log = {"episode_id": slate, "step": position, "target_prob": (items.ravel() == position) * 1.0}
    log |= {
        "behavior_prob": np.full(3 * count, 0.2),
        "reward": rng.random(3 * count) < 0.4 / (1 + items.ravel() + position),
    }
    row = estimate(evaluate(log, Config(primary="slate_independent")), "slate_independent")
    assert (row["headline"], row["verdict"]) == (True, "reliable")


def test_fitted_probabilities_that_leave_the_features_unbalanced_are_flagged(monkeypatch):
    monkeypatch.setattr("ope_beam.models.propensity._best_shares", lambda *_: np.array([0.0, 0.0]))
    problem = PROBLEMS["fitted logger that follows thresholds"]
    log = problem.draw(np.random.default_rng(0))
    log["action"] = np.where(np.abs(log["x4"]) > 0.97, 2, log["x3"] > 0)  # a third each, so the mean weight is 1
    log["reward"] = log["reward"] + 3 * (np.abs(log["x4"]) > 0.5) * np.abs(log["x4"])
    log["action"] = np.where(np.arange(4000) % 2, np.arange(4000) % 3, log["action"])
    assert estimate(evaluate(log, Config(**problem.settings)), "dr")["reason_code"] == "poor_balance"


def test_two_estimates_that_contradict_each_other_do_not_both_stand():
    """A reward that depends on a later action, which no per-step estimator allows for."""
    action = np.random.default_rng(0).integers(2, size=20_000)
    log = {"episode_id": np.arange(20_000) // 2, "step": np.arange(20_000) % 2, "target_prob": 0.2 + 0.6 * action}
    log |= {"behavior_prob": np.full(20_000, 0.5), "reward": np.roll(action, -1) * (1 - log["step"])}
    rows = [row for row in evaluate(log).estimates.to_pylist() if row["policy"] == "target"]
    assert "contradicted" in {row["reason_code"] for row in rows}
    reliable = [row for row in rows if row["verdict"] == "reliable"]
    assert all(first["ci_low"] <= second["ci_high"] for first in reliable for second in reliable)
    assert one(evaluate(log).estimates, headline=True)["verdict"] == "unreliable"


@pytest.mark.parametrize(("heads", "verdicts"), [(0.52, ["unreliable", "reliable"]), (0.6, ["unreliable"] * 2)])
def test_the_loggers_table_excuses_an_imbalance_that_chance_can_give(heads, verdicts):
    log, table = coin_flips(10_000, heads), {"action": [0, 1], "prob": [0.5, 0.5]}
    settings = {"bandit": True, "policies": {"new": {"action": [0, 1], "prob": [0.1, 0.9]}}}
    results = (evaluate(log, Config(**settings, behavior_table=each)) for each in (None, table))
    assert [estimate(result, "snis")["verdict"] for result in results] == verdicts


@pytest.mark.parametrize("first_day", range(0, 400, 10))
def test_ten_clusters_of_one_size_are_enough(first_day):
    log = coin_flips(1000)
    log |= {"target_prob": 0.2 + 0.6 * log["action"], "day": first_day + np.arange(1000) % 10}
    assert estimate(evaluate(log, Config(bandit=True, cluster="day")), "snis")["verdict"] == "reliable"


def test_many_clusters_are_too_few_if_one_holds_most_rows():
    log = coin_flips(1000)
    log |= {"target_prob": 0.2 + 0.6 * log["action"], "day": np.arange(1000) * (np.arange(1000) % 2)}
    assert estimate(evaluate(log, Config(bandit=True, cluster="day")), "snis")["reason_code"] == "few_clusters"


def test_a_horizon_that_no_episode_reaches_needs_a_done_column():
    log = changed(ragged_log(longest=1), target_prob_other=None)
    assert set(evaluate(log, Config(horizon=5)).estimates["reason_code"].to_pylist()) == {
        "horizon_not_reached",
        "model_only",
    }
    for result in (evaluate(log, Config(horizon=1)), evaluate(changed(log, done=True), Config(horizon=5))):
        assert estimate(result, "snpdis")["verdict"] == "reliable"


@pytest.mark.parametrize(("name", "test"), [("rare-complaints", "complaints<0"), ("hidden-state", "reward>0")])
def test_gate_and_merge_judge_a_stored_run_by_todays_rule(cli, tmp_path, name, test):
    """The policies raise complaints by 10%, and lower the reward. Format version 1 called both `better`."""
    folder = shutil.copytree(STORED / name, tmp_path / name)
    assert one(load(folder).estimates, headline=True)["decision"] == "better"
    assert cli("gate", folder, "--policy", "target", "--require", test)[0] in (3, 4)
    assert one(merge([folder]).estimates, headline=True)["decision"] != "better"


def test_the_manual_lists_every_reason_code():
    page = (Path(__file__).parents[3] / "docs" / "trust.md").read_text()
    assert [reason.code for reason in Reason if f"`{reason.code}`" not in page] == []


def test_the_note_on_support_stays_for_a_policy_that_is_a_column():
    log, table = coin_flips(1000), {"action": [0, 1], "prob": [0.5, 0.5]}
    config = Config(bandit=True, behavior_table=table, policies={"checked": table})
    assert not [note for note in evaluate(log, config).run["assumptions"] if "Support" in note]
    notes = evaluate(log | {"target_prob": np.full(1000, 0.495)}, config).run["assumptions"]
    assert [note for note in notes if note.startswith("Support was not checked for 'target':")]


@pytest.mark.parametrize("spread", [0, 0.1])
def test_mips_is_tested_where_the_target_is_too_narrow_for_its_own_rows_to_tell(spread):
    """The target always takes the best of 500 actions, and the log has about 40 of its rows."""
    rng, actions, codes = np.random.default_rng(0), np.arange(500), []
    rates = 0.1 + 0.05 * (actions % 5) + rng.uniform(-spread, spread, 500)
    settings = {"bandit": True, "behavior_table": {"action": actions, "prob": np.full(500, 1 / 500)}}
    settings |= {"action_categories": {"action": actions, "kind": actions % 5}}
    config = Config(**settings, policies={"best": {"action": actions, "prob": actions == rates.argmax()}})
    for _ in range(20):
        action = rng.integers(500, size=20_000)
        result = evaluate({"action": action, "reward": rng.random(20_000) < rates[action]}, config)
        codes.append(estimate(result, "mips")["reason_code"])
    assert codes.count("action_matters" if spread else "assumes") >= 18


approx = pytest.approx


def test_a_segment_without_clicks_gets_no_decision():
    shop = np.arange(20_000) % 2
    log = changed(bandit_log((np.random.default_rng(1).random(20_000) < 0.2) * shop), shop=shop)
    rows = evaluate(log, Config(bandit=True, segments=["shop"])).estimates.to_pylist()
    assert {(row["verdict"], row["decision"]) for row in rows if row["segment_value"] == "0"} == {
        ("unreliable", "inconclusive")
    }


def test_language_model_log_probabilities():
    rng = np.random.default_rng(0)
    log_ratio = np.where(rng.random(20_000) < 0.2, np.log(0.02), -rng.uniform(20, 165, 20_000))
    log = {"reward": rng.random(20_000), "behavior_logprob": np.full(20_000, -900.0), "target_logprob": log_ratio - 900}
    result = evaluate(log, BANDIT)
    row = estimate(result, "snis")
    assert one(result.overlap)["mean_weight"] == approx(0.004, rel=0.05)
    assert row["ci_high"] - row["ci_low"] < 0.03
    assert (row["verdict"], row["decision"]) == ("unreliable", "inconclusive")
    assert "mean weight" in row["reason"]


def test_a_v_from_another_policy_is_flagged():
    rng = np.random.default_rng(0)
    process, behavior = Process.random(rng, 4, 3, stop=0.4), np.full((4, 3), 1 / 3)
    target, log = toward(behavior, process.rewards, 0.3), process.log(rng, behavior, 20_000)
    right = log | target_columns(log, target, process.q(target))
    assert estimate(evaluate(right), "dr")["verdict"] == "reliable"
    wrong = right | {"v": target_columns(log, behavior, process.q(target))["v"]}
    assert "v does not match q" in estimate(evaluate(wrong), "dr")["reason"]


def test_an_impossible_estimate_is_flagged_and_not_clamped():
    log = shop_log(seed=1)
    log = changed(log, revenue=np.random.default_rng(0).uniform(0.9999, 1, len(log)))
    row = estimate(evaluate(log, Config(bandit=True, rewards=["revenue"], reward_range=(0.9999, 1))), "is")
    assert not 0.9999 <= row["value"] <= 1
    assert "outside the feasible range" in row["reason"]


def test_few_clusters_are_flagged():
    log = changed(shop_log(), shop=np.arange(20_000) % 5)
    assert (
        estimate(evaluate(log, Config(bandit=True, rewards=["revenue"], cluster="shop")), "snis")["verdict"]
        == "unreliable"
    )


def test_an_estimate_without_an_interval_is_not_reliable():
    rng = np.random.default_rng(0)
    action = rng.integers(0, 2, 3000)
    log = {"reward": np.r_[1e80, rng.normal(1 + action)[1:]], "target_prob": np.where(action, 0.6, 0.4)}
    row = estimate(evaluate(log | {"behavior_prob": np.full(3000, 0.5)}, Config(bandit=True)), "snis")
    assert (row["ci_low"], row["verdict"], row["reason_code"]) == (None, "unreliable", "undefined")
