"""Bounds on the value, and on the bias of clipping."""

import numpy as np
import pytest

from benchmarks.calibration import shared_errors as calibration
from ope_beam import Config, evaluate
from tests import reference
from tests.estimation.logs import shop_log
from tests.samples import changed, estimate, log_of, ragged_log


@pytest.mark.parametrize("horizon", [1, 5])
def test_bounds_hold_where_support_fails(horizon):
    interval, bounds, guaranteed = calibration.bound_coverage(200, horizon, 500, 0.2)
    assert (interval < 0.1, bounds >= 0.95, guaranteed) == (True, True, 1)


@pytest.mark.parametrize(("discount", "horizon"), [(0.9, None), (1, 10), (1, None)])
def test_the_bias_bound_follows_its_definition(discount, horizon):
    log = ragged_log()
    row = estimate(evaluate(log, Config(clip=1.1, discount=discount, horizon=horizon)), "clipped_pdis", policy="target")
    if discount == 1 and not horizon:
        assert row["bias_bound"] is None
        return
    episodes = reference.episodes_of(log)
    masses = [
        sum(discount**t * (1 - min(reference.weight(e, t), 1.1)) for t in range(horizon or 400)) for e in episodes
    ]
    largest = np.abs(log["reward"].to_numpy()).max()
    assert row["bias_bound"] == pytest.approx(largest * (np.mean(masses) + 1.968 * reference.error(masses)), rel=1e-3)
    assert row["bound_low"] is None


def test_bounds_never_cross():
    log = shop_log()
    ratios = log["target_prob"].to_numpy() / log["behavior_prob"].to_numpy()
    excess = 3 * ratios.std() / np.sqrt(len(ratios))  # a mean weight that chance can give
    log = changed(log, target_prob=log["target_prob"].to_numpy() * (1 + excess) / ratios.mean())
    row = estimate(
        evaluate(log, Config(bandit=True, rewards=["revenue"], clip=5, reward_range=(-30, 50))), "clipped_pdis"
    )
    assert row["bound_low"] < row["value"] < row["bound_high"]


@pytest.mark.parametrize("reward", [0.2, 0.9])
@pytest.mark.parametrize("declared", [{"return_range": (0, 1)}, {"reward_range": (0, 1), "horizon": 1}])
def test_weights_that_average_far_above_one_bound_nothing(reward, declared):
    log = log_of(*([(1 + index % 3, reward + index % 50 / 1000)] for index in range(600)))
    row = estimate(evaluate(log, Config(clip=5, **declared)), "clipped_pdis")
    assert row["value"] > 2 * reward
    assert [row[f"{name}_{end}"] for name in ("bound", "guaranteed") for end in ("low", "high")] == [None] * 4
