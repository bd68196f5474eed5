"""Actions that the logger can take, but too seldom for the log to hold them."""

import numpy as np
import pytest

from ope_beam import Config, evaluate
from tests.samples import estimate

LOGGER = [0.5, 0.5 - 1e-9, 1e-9]


@pytest.mark.filterwarnings("ignore:.*actions that the log never shows")
@pytest.mark.parametrize("as_lists", [False, True])
@pytest.mark.parametrize(("mass", "code"), [(0.04, "undrawn_actions"), (1e-4, "passed")])
def test_they_count_as_missing_support_would(as_lists, mass, code):
    rng, target = np.random.default_rng(0), [0.3, 0.7 - mass, mass]
    log = {"action": rng.integers(2, size=500), "reward": rng.random(500), "old": [LOGGER] * 500, "new": [target] * 500}
    policies = {"behavior": {"action": [0, 1, 2], "prob": LOGGER}, "new": {"action": [0, 1, 2], "prob": target}}
    if as_lists:
        log["candidates"], policies = [[0, 1, 2]] * 500, {"behavior": "probs:old", "new": "probs:new"}
    assert estimate(evaluate(log, Config(bandit=True, policies=policies)), "snis")["reason_code"] == code
