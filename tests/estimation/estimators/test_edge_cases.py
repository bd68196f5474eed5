"""Small inputs that off-policy evaluation tools are known to get wrong."""

import pytest

from ope_beam import Config, evaluate
from tests.estimation.logs import BANDIT, bandit_log
from tests.samples import changed, estimate, log_of, one, ragged_log

approx = pytest.approx


def test_finished_episodes_stay_in_per_step_denominators():
    result = evaluate(log_of([(1.5, 0), (1, 1)], [(0.5, 0)], q=0.0, v=0.0))
    assert estimate(result, "snpdis")["value"] == approx(0.75)
    assert estimate(result, "sndr")["value"] == approx(0.75)


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_one_episode_in_either_order(order):
    row = estimate(evaluate(log_of([(2, 1), (0.5, 0)], q=0.0, v=0.0).take(order)), "dr")
    assert (row["value"], row["std_error"]) == (approx(2), None)


@pytest.mark.parametrize("reward", [1, 0.3])
def test_self_normalized_constant_reward_has_no_error(reward):
    row = estimate(evaluate(bandit_log([reward] * 500), BANDIT), "snis")
    assert (row["value"], row["std_error"]) == (approx(reward), 0)
    assert row["ci_low"] == row["ci_high"] == row["value"]
    assert "constant" in row["reason"]


@pytest.mark.parametrize("ratio", [10, 0.1])
def test_extreme_weights_over_long_episodes(ratio):
    result = evaluate(log_of(*[[(ratio, 1)] * 400] * 5), Config(partitions=3))
    assert estimate(result, "snis")["value"] == approx(400)
    assert estimate(result, "snpdis")["value"] == approx(400)
    assert estimate(result, "logged")["value"] == 400
    assert one(result.overlap)["ess"] == approx(5)
    if ratio > 1:
        assert estimate(result, "is")["value"] is None
        assert "overflow" in estimate(result, "is")["reason"]


def test_target_equal_to_the_logger():
    log = ragged_log(episodes=2000)
    result = evaluate(changed(log, target_prob=log["behavior_prob"], target_prob_other=None), Config(partitions=3))
    for name in ("is", "pdis", "snis", "snpdis"):
        row = estimate(result, name)
        assert row["value"] == approx(estimate(result, "logged")["value"], rel=1e-12)
        assert (row["lift"], row["lift_std_error"], row["verdict"], row["decision"]) == (
            0,
            0,
            "reliable",
            "inconclusive",
        )
    assert one(result.overlap)["ess"] == approx(2000)


def test_target_that_takes_no_logged_action():
    result = evaluate(changed(ragged_log(), target_prob=0.0, target_prob_other=None, u=None), Config(partitions=2))
    assert estimate(result, "is")["value"] == 0
    assert estimate(result, "snis")["value"] is None
    assert estimate(result, "dr")["value"] == approx(estimate(result, "dm")["value"])
    assert one(result.overlap)["ess"] == 0
    assert {row["verdict"] for row in result.estimates.to_pylist() if row["policy"] == "target"} == {"unreliable"}


def test_a_zero_ratio_spoils_no_other_episode():
    result = evaluate(log_of([(2, 1), (1, 1)], [(0, 5), (3, 5)], [(1, 1), (0.5, 2)]))
    assert estimate(result, "pdis")["value"] == approx((4 + 0 + 2) / 3)
    assert estimate(result, "snis")["value"] == approx((2 * 2 + 0.5 * 3) / 2.5)


def test_a_large_offset_leaves_errors_alone():
    log = ragged_log(episodes=1000, longest=1)
    plain, shifted = (
        evaluate(changed(log, reward=log["reward"].to_numpy() + offset), Config(partitions=5)) for offset in (0, 1e8)
    )
    for name, policy in (("logged", "behavior"), ("snis", "target"), ("snpdis", "target")):
        errors = [estimate(result, name, policy=policy)["std_error"] for result in (plain, shifted)]
        assert errors[1] == approx(errors[0], rel=1e-4 if name == "snpdis" else 1e-6)


def test_marginal_estimators_discount_once():
    values = [1.75, 1.5, 1.0]
    result = evaluate(log_of([(1, 1)] * 3, q=values, v=values, u=[1, 0.5, 0.25]), Config(discount=0.5))
    assert [estimate(result, name)["value"] for name in ("dr", "marginal_dr", "mis")] == approx([1.75] * 3)
