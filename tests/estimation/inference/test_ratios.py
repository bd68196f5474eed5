"""Ratio metrics, against the definition."""

import numpy as np
import pytest

from ope_beam import Config, InputError, evaluate, gate, merge
from tests import reference
from tests.samples import assert_same_results, changed, estimate, ragged_log

RATIO = {"discount": 0.9, "ratios": {"margin": "reward/cost"}}


def quotient(log, name, policy="target_prob", bottom="cost"):
    """The ratio, and each episode's score."""
    parts = [reference.episodes_of(log, policy, metric) for metric in ("reward", bottom)]
    top, below = (reference.value(name, episodes, 0.9) for episodes in parts)
    of_top, of_bottom = (np.array(reference.influences(name, episodes, 0.9)) for episodes in parts)
    return top / below, (of_top - top / below * of_bottom) / below


@pytest.mark.parametrize("name", ["is", "pdis", "snis"])
@pytest.mark.parametrize("baseline", [None, "other"])
def test_values_lifts_and_errors(name, baseline):
    log = ragged_log()
    row = estimate(evaluate(log, Config(**RATIO, baseline=baseline, partitions=3)), name, policy="target")
    value, scores = quotient(log, name)
    base, base_scores = quotient(log, name, "target_prob_other") if baseline else quotient(log, "logged")
    expected = value, reference.error(scores.tolist()), value - base, reference.error((scores - base_scores).tolist())
    assert [row[each] for each in ("value", "std_error", "lift", "lift_std_error")] == pytest.approx(expected, rel=1e-9)


def test_steps_count_as_a_reward_of_one():
    log = changed(ragged_log(), one=1.0)
    per_step, by_column = (evaluate(log, Config(ratios={"rate": f"reward/{bottom}"})) for bottom in ("steps", "one"))
    assert_same_results(per_step, by_column)


def test_a_per_step_estimator_divides_its_own_parts():
    log = ragged_log()
    top, bottom = (reference.value("snpdis", reference.episodes_of(log, metric=m), 0.9) for m in ("reward", "cost"))
    row = estimate(evaluate(log, Config(**RATIO)), "snpdis", policy="target")
    assert row["value"] == pytest.approx(top / bottom, rel=1e-9)
    assert row["ci_low"] < row["value"] < row["ci_high"]


def test_ratios_merge_with_clusters_segments_and_weights():
    log, config = ragged_log(1), Config(**RATIO, rewards=["reward"], cluster="user", segments=["country"])
    log = changed(log, sample_weight=1.0 + log["episode_id"].to_numpy() % 3)
    halves = [log.filter(log["episode_id"].to_numpy() % 2 == half) for half in (0, 1)]
    assert_same_results(merge([evaluate(half, config) for half in halves]), evaluate(log, config), rel=1e-8)


def test_a_denominator_that_may_be_zero_is_not_reliable():
    log = ragged_log()
    log = changed(log, cost=log["cost"].to_numpy() - np.mean(log["cost"]))
    row = estimate(evaluate(log, Config(**RATIO)), "snpdis", policy="target")
    assert (row["verdict"], row["reason_code"], row["decision"]) == (
        "unreliable",
        "denominator_near_zero",
        "inconclusive",
    )


def test_a_cost_ratio_is_better_when_lower():
    arm = np.arange(4000) % 2
    log = {"spend": 2 - arm + np.random.default_rng(0).random(4000), "orders": np.arange(4000) // 2 % 3 * 1.0}
    log |= {"behavior_prob": np.full(4000, 0.5), "target_prob": arm * 1.0}
    result = evaluate(log, Config(bandit=True, ratios={"cpo": "spend/orders:min"}))
    assert estimate(result, "snis")["decision"] == "better"
    assert gate(result, "target", ["cpo < 0"])["outcome"] == "passed"


@pytest.mark.parametrize("text", ["reward", "reward/", "a/b/c", "reward/nothing"])
def test_a_bad_definition_is_refused(text):
    with pytest.raises(InputError, match="ratio"):
        evaluate(ragged_log(), Config(ratios={"r": text}))
