"""Intervals are right by their construction, whatever rewards were drawn."""

import numpy as np
import pyarrow as pa
import pytest
from pytest import approx
from scipy import optimize, stats

from ope_beam import Config, evaluate, merge
from ope_beam.estimation.inference.estimate import Estimate
from ope_beam.estimation.inference.jumps import Reach, jumps_of
from ope_beam.estimation.sums.shape import Shape
from tests.estimation.logs import (
    BANDIT,
)
from tests.samples import changed, estimate, one


def shape_of(values):
    centred = values - values.mean()
    return Shape(values.mean(), *(np.mean(centred**power) for power in (2, 3, 4)))


def small_change(seed=0, rows=40_000, rate=0.02, heavy_rate=0.02):
    """For 5% of rows the target wants an action that the logger takes once in 200 times."""
    rng = np.random.default_rng(seed)
    wanted, explored = rng.random(rows) < 0.05, rng.random(rows) < 0.005
    return pa.table(
        {
            "reward": (rng.random(rows) < np.where(wanted & explored, heavy_rate, rate)) * 1.0,
            "behavior_prob": np.where(explored, 0.005, 0.995),
            "target_prob": np.where(wanted, explored, np.where(explored, 0.005, 0.995)),
        }
    )


@pytest.mark.parametrize("count", [0, 1, 5, 40])
def test_the_upper_end_for_rare_events_is_wilsons(count):
    rows = 10**7
    rate = count / rows
    own = Estimate(*map(np.atleast_1d, (rate, np.sqrt(rate / rows), rows)), jumps=Reach(0.0, 1 / rows))
    assert own.interval(0.95)[1][0] == approx(
        stats.binomtest(count, rows).proportion_ci(method="wilson").high, rel=1e-4
    )


@pytest.mark.parametrize("seed", range(5))
def test_paired_jumps_are_those_of_every_pairing(seed):
    rng = np.random.default_rng(seed)
    weights, rewards = rng.lognormal(0, 1, 50), -rng.pareto(3, 60)
    products = np.outer(weights - weights.mean(), rewards - rewards.mean()).ravel()
    paired, direct = jumps_of(shape_of(weights)).times(jumps_of(shape_of(rewards))), jumps_of(shape_of(products))
    assert (paired.down, paired.up) == approx((direct.down, direct.up))
    sums = np.array([[np.sum(rewards**power) for power in range(5)]])
    assert Shape.of_power_sums(sums).fourth == approx(shape_of(rewards).fourth)
    assert shape_of(rewards).about_zero().third == approx(np.mean(rewards**3))


def test_the_logged_interval_follows_its_definition():
    rewards = np.random.default_rng(0).lognormal(0, 1.5, 300)
    row = estimate(evaluate(changed(pa.table({"reward": rewards}), behavior_prob=1, target_prob=1), BANDIT), "logged")
    shape, t = shape_of(rewards), stats.t.ppf(0.975, 299)
    up = (
        (np.sqrt(shape.fourth / shape.second) + shape.third / shape.second)
        / 2
        * (1 + 4 * stats.kurtosis(rewards, fisher=False) / 300)
    )
    margin = optimize.brentq(lambda m: m**2 - t**2 * (stats.sem(rewards) ** 2 + up * m / 300), 0, 100)
    assert (row["std_error"], row["ci_high"]) == approx((stats.sem(rewards), rewards.mean() + margin))


@pytest.mark.parametrize(
    "settings", [{}, {"anytime": 40_000}, {"baseline": "old"}, {"cluster": "user"}, {"clip": 1000}]
)
def test_heavy_rows_that_earned_nothing_do_not_make_a_policy_worse(settings):
    log = small_change(heavy_rate=0)
    log = changed(log, target_prob_old=log["behavior_prob"], user=np.arange(len(log)) // 3, q=0.02, v=0.02)
    log = changed(log, q_old=0.02, v_old=0.02, shop=np.arange(len(log)) % 2)
    rows = evaluate(log, Config(bandit=True, segments=["shop"], **settings)).estimates.to_pylist()
    rows = [row for row in rows if row["policy"] == "target" and row["estimator"] != "dm"]
    overall = [row for row in rows if row["segment"] is None]
    assert all(row["lift"] < -2 * row["lift_std_error"] for row in overall if row["estimator"] == "dr")
    assert {row["verdict"] for row in overall} == {"reliable"}
    assert all(row["lift_ci_high"] > 0 and row["relative_lift_ci_high"] > 0 and row["ci_high"] > 0.02 for row in rows)


@pytest.mark.parametrize("model", [{}, {"q": 1, "v": 1}])
@pytest.mark.parametrize("steps", [1, 10])
def test_on_a_large_log_the_interval_is_nearly_the_plain_one(steps, model):
    rng, rows = np.random.default_rng(0), 20_000 * steps
    action, context = rng.integers(2, size=rows), rng.normal(0, 50, rows) * bool(model)
    log = {"episode_id": np.arange(rows) // steps, "step": np.arange(rows) % steps, "behavior_prob": np.full(rows, 0.5)}
    log |= {"reward": rng.normal(100 + context + action), "target_prob": 0.4 + 0.2 * action}
    if model:
        to_come = 100.6 * (steps - 1 - log["step"])
        log |= {"q": 100 + context + action + to_come, "v": 100.6 + context + to_come}
    row = one(evaluate(log).estimates, headline=True)
    for prefix in ("", "lift_", "relative_lift_"):
        assert 1 < (row[f"{prefix}ci_high"] - row[f"{prefix}ci_low"]) / (3.92 * row[f"{prefix}std_error"]) < 1.06


@pytest.mark.parametrize("seed", range(3))
def test_the_relative_lift_excludes_zero_exactly_when_the_lift_does(seed):
    log = small_change(seed, 20_000, heavy_rate=1)

    def row_at(confidence):
        return estimate(evaluate(log, Config(bandit=True, confidence=confidence)), "snis")

    level = optimize.brentq(lambda confidence: row_at(confidence)["lift_ci_low"], 0.5, 1 - 1e-9)
    assert row_at(level)["relative_lift_ci_low"] == approx(0, abs=1e-6)


def test_heavy_rows_that_earned_nothing_do_not_lower_the_episodes_needed():
    """Detecting +10% takes about (1.96 + 0.84)^2 (10 * 0.02 + 200 * 0.002) / 0.002^2 rows."""
    row = estimate(evaluate(small_change(heavy_rate=0), BANDIT), "snis")
    assert row["episodes_needed"] == approx(1.18e6, rel=0.2)


def two_arms(rows, first, **columns):
    rng = np.random.default_rng(0)
    is_first = rng.random(rows) < first
    by_arm = {name: np.where(is_first, *both) for name, both in columns.items()}
    return {"reward": (rng.random(rows) < 0.1 + 0.5 * is_first) * 1.0, **by_arm}


@pytest.mark.parametrize("store", [np.float32, np.float16, *(lambda p, d=d: np.round(p, d) for d in (2, 3, 4, 6))])
@pytest.mark.parametrize("rounded", ["behavior_prob", "target_prob"])
def test_a_policy_that_equals_the_logger_up_to_rounding_gets_no_decision(store, rounded):
    exact = np.array([1 / 3, 2 / 3])
    log = two_arms(50_000, 1 / 3, **{"behavior_prob": exact, "target_prob": exact, rounded: store(exact).astype(float)})
    for row in evaluate(log, BANDIT).estimates.to_pylist():
        assert (row["verdict"], row["decision"]) == ("reliable", "inconclusive")
        assert row["lift_ci_low"] <= 0 <= row["lift_ci_high"]


def test_a_small_real_change_is_still_found():
    log = two_arms(50_000, 0.5, behavior_prob=(0.5, 0.5), target_prob=(0.506, 0.494))
    assert estimate(evaluate(log, BANDIT), "snis")["decision"] == "better"


def test_rounding_widens_a_large_log_and_does_not_void_it():
    log = two_arms(1_000_000, 1 / 30, behavior_prob=(0.034, 0.967), target_prob=(1 / 60, 59 / 60))
    result = evaluate(log, BANDIT)
    overlap, row = one(result.overlap), estimate(result, "snis")
    assert overlap["mean_weight"] < 1 - 4 * overlap["mean_weight_std_error"]
    assert (row["decision"], row["lift_ci_low"] < -0.5 / 60 < row["lift_ci_high"]) == ("worse", True)


def test_anytime_intervals_survive_daily_looks():
    rng, runs, days = np.random.default_rng(0), 300, 20
    missed = {None: np.zeros(runs, bool), 2000: np.zeros(runs, bool)}
    so_far = dict.fromkeys(missed, ())
    for _ in range(days):
        action = rng.integers(0, 2, runs * 200)
        log = {"reward": rng.normal(action), "behavior_prob": action * 0 + 0.5, "target_prob": 0.3 + 0.4 * action}
        for anytime in missed:
            day = evaluate(
                log | {"run": np.arange(len(action)) % runs}, Config(bandit=True, segments=["run"], anytime=anytime)
            )
            so_far[anytime] = (merge([*so_far[anytime], day]),)
            found = so_far[anytime][0].estimates
            found = found.filter(found["headline"]).slice(1)
            missed[anytime] |= (found["ci_low"].to_numpy() > 0.7) | (found["ci_high"].to_numpy() < 0.7)
    assert missed[2000].mean() <= 0.05 < 0.15 < missed[None].mean()
