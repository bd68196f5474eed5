"""Fitted probabilities of the logger."""

import numpy as np
import pyarrow as pa
import pytest

from ope_beam import Config, evaluate
from ope_beam.simulation import Process, policy_table, toward
from tests.samples import changed, estimate, one

RNG = np.random.default_rng(0)


PROCESS, BEHAVIOR = Process.random(RNG, 4, 3, stop=0.2), RNG.dirichlet([5, 5, 5], 4)


TARGET = toward(BEHAVIOR, PROCESS.rewards, 0.4)


POLICIES = {"new": policy_table(TARGET)}


INDICATORS = ["x1", "x2", "x3"]


def simulated(episodes, horizon=None, seed=1):
    log = PROCESS.log(np.random.default_rng(seed), BEHAVIOR, episodes, horizon)
    return log | {f"x{state}": 1.0 * (log["state"] == state) for state in range(4)} | {"tiny": 1e-9 * log["state"]}


def assert_near(row, truth):
    assert abs(row["value"] - truth) < 3.5 * row["std_error"]


@pytest.mark.parametrize("settings", [{}, {"features": INDICATORS, "q_model": "boosting", "folds": 2}])
def test_fitted_propensities_give_an_interval_only_to_the_doubly_robust_score(settings):
    log = changed(pa.table(simulated(5000, 1)), behavior_prob=None, episode_id=None)
    result = evaluate(log, Config(policies=POLICIES, fit=["q", "behavior"], bandit=True, **settings))
    assert_near(estimate(result, "dr"), PROCESS.value(TARGET, horizon=1))
    assert estimate(result, "dr")["verdict"] == "reliable"
    assert {estimate(result, name)["std_error"] for name in ("is", "snis", "dm")} == {None}
    assert abs(one(result.fits, measure="calibration_gap")["value"]) < 0.02
    assert any("confounder" in note for note in result.run["assumptions"])


def test_overfitted_propensities_are_flagged():
    log = {"state": RNG.integers(0, 3000, 20_000), "action": RNG.integers(0, 2, 20_000), "reward": RNG.random(20_000)}
    result = evaluate(log, Config(policies={"p": "uniform:2"}, fit=["q", "behavior"], bandit=True))
    assert one(result.fits, measure="calibration_gap")["value"] < -0.05
    assert estimate(result, "dr")["verdict"] == "unreliable"
