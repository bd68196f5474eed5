"""Choosing among settings: SLOPE and MAGIC."""

import math

import numpy as np
import pytest
from scipy import optimize, stats

from ope_beam import Config, evaluate
from ope_beam.simulation import Process, target_columns, toward
from tests import reference
from tests.estimation.logs import (
    G,
    residual,
)
from tests.samples import estimate, ragged_log

approx = pytest.approx


@pytest.fixture(scope="module")
def process_log():
    rng = np.random.default_rng(0)
    process, behavior = Process.random(rng, 4, 3), np.full((4, 3), 1 / 3)
    target, log = toward(behavior, process.rewards, 0.4), process.log(rng, behavior, 20_000, 5)
    return log, target, process.q(target, horizon=5), process.value(target, horizon=5)


TUNED = {"switch": "auto", "shrink": "auto", "clip": "auto", "estimators": ["magic"], "horizon": 5}


def test_tuning_trusts_a_right_model_and_not_a_wrong_one(process_log):
    log, target, q, truth = process_log
    right, wrong = (evaluate(log | target_columns(log, target, model), Config(**TUNED)) for model in (q, 2 * q))
    for name in ("switch_dr", "shrunk_dr", "magic"):
        assert estimate(right, name)["std_error"] < 0.8 * estimate(right, "dr")["std_error"]
        assert estimate(right, name)["value"] == approx(truth, rel=0.02)
        assert estimate(wrong, name)["value"] == approx(truth, rel=0.07)  # while dm is off by 100%
    assert estimate(wrong, "clipped_pdis")["value"] == approx(truth, rel=0.05)


def test_slope_equals_its_definition(process_log):
    log, target, q, _ = process_log
    log, kept = log | target_columns(log, target, 2 * q), []
    for threshold in (1e300, 1000, 300, 100, 30, 10, 5, 2, 1):
        row = estimate(evaluate(log, Config(switch=threshold, confidence=0.9, horizon=5)), "switch_dr")
        width = row["ci_high"] - row["value"]
        if any(abs(row["value"] - value) > width + (6**0.5 - 1) * other for _, value, other in kept):
            break
        kept.append((threshold, row["value"], width))
    chosen = estimate(evaluate(log, Config(switch="auto", horizon=5)), "switch_dr")
    assert 1 < chosen["setting"] == kept[-1][0]
    assert chosen["value"] == approx(kept[-1][1])


def test_magic_equals_a_direct_minimization():
    log = ragged_log(2, episodes=80, longest=4)
    episodes = reference.episodes_of(log)
    groups = reference.groups_of(episodes, "episode_id")

    def partial_returns(some):
        steps = [
            G**t
            * sum(reference.weight(e, t) * residual(e, t) for e in some if t < len(e))
            / sum(reference.weight(e, t) for e in some)
            for t in range(4)
        ]
        return np.array([reference.value("dm", some, G) + sum(steps[:count]) for count in (0, 1, 2, 4)])

    left_out = np.array(
        [partial_returns([e for e, own in zip(episodes, groups) if own != group]) for group in set(groups)]
    )
    values, covariance = partial_returns(episodes), np.cov(left_out.T, bias=True) * (len(left_out) - 1)
    margin = stats.t.ppf(0.95, len(left_out) - 1) * math.sqrt(covariance[-1, -1])
    bias = values - np.clip(values, values[-1] - margin, values[-1] + margin)
    best = optimize.minimize(
        lambda x: x @ covariance @ x + (x @ bias) ** 2,
        np.full(4, 0.25),
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda x: x.sum() - 1},
        tol=1e-14,
    )
    result = evaluate(log, Config(discount=G, estimators=["magic"]))
    assert estimate(result, "magic")["value"] == approx(best.x @ values, rel=1e-6)
