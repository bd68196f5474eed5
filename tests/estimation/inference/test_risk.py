"""The distribution of returns, and its risk measures."""

import numpy as np
import pytest
from scipy import stats

from ope_beam import Config, evaluate
from tests import reference
from tests.samples import changed, log_of, one, ragged_log

approx = pytest.approx


def test_no_mass_below_four_equal_returns():
    result = evaluate(log_of([(2, 3)], [(0.5, 1), (1, 2)], [(1, 3)], [(3, 3)]), Config(risk=[0.25]))
    assert {(row["episode_return"], row["cdf"]) for row in result.distribution.to_pylist()} == {(3, 1)}
    assert {(row["measure"], row["value"]) for row in result.risk.to_pylist()} == {
        ("variance", 0),
        ("quantile", 3),
        ("cvar", 3),
    }


def test_risk_equals_its_definition_on_discrete_returns():
    log = ragged_log(3)
    log = changed(log, reward=log["reward"].to_numpy().round() + 1e6 * (log["step"].to_numpy() == 0))
    episodes = sorted(reference.episodes_of(log), key=lambda e: reference.returns(e, 1))
    returns, weights = np.array([(reference.returns(e, 1), reference.weight(e, len(e))) for e in episodes]).T
    weights /= weights.sum()
    risk = evaluate(log, Config(risk=[0.2], partitions=3)).risk
    within = np.diff(np.minimum(np.cumsum(weights), 0.2), prepend=0) / 0.2
    assert one(risk, policy="target", measure="cvar")["value"] == approx(within @ returns, abs=1e-7)
    assert one(risk, policy="target", measure="variance")["value"] == approx(
        weights @ (returns - weights @ returns) ** 2
    )
    assert one(risk, policy="target", measure="quantile", level=0.8)["value"] == approx(
        returns[np.searchsorted(np.cumsum(weights), 0.8)], abs=1e-7
    )


@pytest.mark.parametrize("cost", [False, True])
def test_risk_errors_match_the_spread_around_the_truth(cost):
    """The return is the action: normal with mean 0 under the logger, and 0.3 under the target."""
    action = np.random.default_rng(0).normal(size=200 * 2000)
    log = {
        "x": action,
        "behavior_logprob": -(action**2) / 2,
        "target_logprob": -((action - 0.3) ** 2) / 2,
        "run": np.arange(len(action)) % 200,
    }
    rows = evaluate(
        log, Config(bandit=True, rewards=["x:min" if cost else "x"], risk=[0.1], segments=["run"])
    ).risk.to_pylist()
    tail = stats.norm.pdf(stats.norm.ppf(0.1)) / 0.1
    truths = {
        ("variance", None): (1, 0),
        ("quantile", 0.9): (0.3 + stats.norm.ppf(0.9), 0.3),
        ("cvar", 0.1): (0.3 + (tail if cost else -tail), 0.3),
    }
    for key, (value, lift) in truths.items():
        own = [
            row
            for row in rows
            if (row["measure"], row["level"]) == key and row["policy"] == "target" and row["segment"]
        ]
        assert 0.91 <= np.mean([row["ci_low"] <= value <= row["ci_high"] for row in own]) <= 0.995
        assert np.mean([abs(row["lift"] - lift) <= 1.96 * row["lift_std_error"] for row in own]) >= 0.9
