"""The Cressie-Read interval."""

import numpy as np
import pytest
from scipy import optimize, stats

from ope_beam import Config, InputError, evaluate
from tests.samples import estimate

approx = pytest.approx


def test_cressie_read_equals_a_direct_optimization():
    rng = np.random.default_rng(0)
    w, r, n = rng.choice([0.1, 3.0], 30, p=[0.7, 0.3]), rng.random(30), 30
    config = Config(bandit=True, estimators=["cressie_read"], reward_range=(0, 1), max_weight=5)
    row = estimate(
        evaluate({"reward": r, "behavior_prob": np.full(n, 0.2), "target_prob": 0.2 * w}, config), "cressie_read"
    )

    def least(objective, weights, *more):
        sums = {"type": "eq", "fun": lambda x: [x.sum() - 1, x @ weights - 1]}
        return optimize.minimize(objective, np.full(n + 1, 1 / (n + 1)), constraints=[sums, *more], tol=1e-13).fun

    def distance(x):
        return (((n + 1) * x - 1) ** 2).sum()

    budget = least(distance, np.append(w, 5 if w.mean() < 1 else 0)) + stats.f.ppf(0.95, 1, n)
    near = {"type": "ineq", "fun": lambda x: budget - distance(x)}
    for end, sign, name in ((0, 1, "ci_low"), (1, -1, "ci_high")):
        found = [least((sign * np.append(w * r, extra * end)).dot, np.append(w, extra), near) for extra in (0, 5)]
        assert row[name] == approx(sign * min(found), abs=1e-5)
    assert row["value"] == approx(np.polyval(np.polyfit(w, w * r, 1), 1))


def test_cressie_read_covers_when_the_tail_is_seldom_drawn():
    rng = np.random.default_rng(0)
    rare = rng.random(400 * 200) < 0.005
    log = {"reward": rng.random(len(rare)) < np.where(rare, 0.9, 0.1), "behavior_prob": np.where(rare, 0.005, 0.995)}
    log |= {"target_prob": np.full(len(rare), 0.5), "run": np.arange(len(rare)) % 400}
    config = {"bandit": True, "estimators": ["cressie_read"], "reward_range": (0, 1), "segments": ["run"]}
    rows = evaluate(log, Config(**config, max_weight=100)).estimates.to_pylist()
    covered = {
        name: np.mean([r["ci_low"] <= 0.5 <= r["ci_high"] for r in rows if r["estimator"] == name])
        for name in ("is", "cressie_read")
    }
    assert covered["is"] < 0.8 < 0.93 < covered["cressie_read"]
    with pytest.raises(InputError, match="above `max_weight"):
        evaluate(log, Config(**config, max_weight=50))
