"""How many rounds fitted Q evaluation takes."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

from ope_beam import evaluate
from tests.samples import estimate


class CountingTree(DecisionTreeRegressor):
    fits = 0

    def fit(self, features, targets):
        CountingTree.fits += 1
        return super().fit(features, targets)


def fitted_value(log, discount):
    CountingTree.fits = 0
    policies = {"stay": {"action": [0, 1], "prob": [1, 0]}}
    settings = {"fit": ["q"], "features": ["x"], "q_model": CountingTree(), "folds": 2, "threads": 1}
    return estimate(evaluate(log, {"policies": policies, "discount": discount} | settings), "dm")["value"]


def test_it_goes_on_for_as_long_as_the_discount_needs():
    """Action 1 ends the episode, so the logger's are short. The target never takes it, and earns 1 for ever."""
    lengths = np.random.default_rng(0).geometric(0.5, 200)
    steps = np.concatenate([np.arange(length) for length in lengths])
    log = {"episode_id": np.repeat(np.arange(200), lengths), "step": steps, "action": np.roll(steps == 0, -1) * 1}
    log |= {"x": 0.0 * steps, "reward": 1.0 + 0 * steps, "behavior_prob": 0.5 + 0 * steps}
    assert fitted_value(log, 0.97) == pytest.approx(1 / 0.03, rel=0.03)


def test_it_stops_once_the_values_have_settled():
    rows = np.arange(600)
    log = {"episode_id": rows // 3, "step": rows % 3, "x": rows % 3 * 1.0, "action": rows // 7 % 2}
    log |= {"reward": 1.0 - log["action"], "behavior_prob": np.full(600, 0.5)}
    assert fitted_value(log, 0.999) == pytest.approx(1 + 0.999 + 0.999**2)
    assert CountingTree.fits <= 2 * 8
