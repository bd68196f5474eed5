"""Logs and settings that several tests of estimation use."""

import numpy as np
import pyarrow as pa

from ope_beam import Config
from ope_beam.estimation.estimators.catalog import ESTIMATORS
from ope_beam.estimation.sums.cells import Cells
from tests import reference
from tests.samples import changed, ragged_log

BANDIT = Config(bandit=True)
G = 0.9


def full_log(seed=0, episodes=300):
    """Has what every estimator needs."""
    log, rng = (
        changed(ragged_log(seed, episodes), target_prob=None, target_prob_other=None),
        np.random.default_rng(seed),
    )
    action, logger = rng.choice(4, len(log), p=LOGGER), np.array(LOGGER)
    return changed(
        log, action=action, behavior_prob=logger[action], second=logger[::-1][action], aim=np.array(TARGET)[action]
    )


LOGGER, TARGET, CATEGORY = [0.1, 0.2, 0.3, 0.4], [0.2, 0.2, 0.35, 0.25], ["x", "y", "y", "x"]


EVERYTHING = {
    "discount": G,
    "policies": {"target": {"action": range(4), "prob": TARGET}},
    "behavior_table": {"action": range(4), "prob": LOGGER},
    "action_categories": {"action": range(4), "kind": CATEGORY},
    "loggers": {"behavior_prob": 3, "second": 1},
    "estimators": [name for name, each in ESTIMATORS.items() if each.on_request],
    "return_range": (-20, 30),
    "risk": [0.1],
    "segments": ["country"],
}


def residual(e, t):
    return e[t]["r"] + G * reference.at(e, t + 1, "v") - e[t]["q"]


def bandit_log(rewards, seed=0):
    behavior = np.random.default_rng(seed).choice([0.2, 0.8], len(rewards), p=[0.2, 0.8])
    return pa.table(
        {"reward": np.asarray(rewards, float), "behavior_prob": behavior, "target_prob": behavior * 0 + 0.5}
    )


def shop_log(rows=20_000, seed=0):
    """The target takes action 1 more often, which earns 10% more revenue, and as many complaints."""
    rng = np.random.default_rng(seed)
    action = rng.integers(0, 2, rows)
    log = {
        "revenue": rng.normal(10 + 2.6 * action, 5),
        "complaints": rng.normal(1, 0.3, rows),
        "shop": rng.integers(0, 20, rows),
    }
    return pa.table(log | {"behavior_prob": np.full(rows, 0.5), "target_prob": 0.1 + 0.8 * action})


def uneven_cells(rng, counts):
    return Cells(rng.permutation(np.repeat(np.arange(len(counts)), counts)), len(counts))
