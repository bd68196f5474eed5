"""Recommenders: each row has its own candidates, and the logger and the target come as lists of scores.

A problem has a fixed set of contexts, each with its candidates, so the true values are exact sums.
"""

import numpy as np
import pyarrow as pa
from scipy.special import expit, softmax

from benchmarks.calibration.problem import Problem, cells_of, clicks, value_of

ITEMS = 100_000
CONTEXTS = 200


def recommender(rng, name, rows, lengths, rule, target_of, with_model=False, kept=1.0, users=None):
    """`target_of` gives the probabilities that `rule` stands for. `kept` is the share of non-clicks in the log."""
    shortest, longest = lengths
    is_offered = np.arange(longest) < rng.integers(shortest, longest + 1, (CONTEXTS, 1))
    items = np.array([rng.choice(ITEMS, longest, replace=False) for _ in range(CONTEXTS)])
    appeal = rng.normal(size=items.shape)
    means = 0.5 * expit(-2.3 + 0.7 * appeal)
    old, new = (
        np.where(is_offered, share * appeal + 0.5 * rng.normal(size=items.shape), -np.inf) for share in (0.5, 1)
    )
    behavior, target = softmax(old, axis=1), target_of(new, is_offered)
    lists = {"candidates": items, "old": old, "new": new}
    if with_model:
        lists["q_values"] = expit(-2.7 + 0.4 * appeal + 0.3 * rng.normal(size=items.shape))
    offsets = np.append(0, is_offered.sum(axis=1).cumsum())
    by_context = {column: pa.ListArray.from_arrays(offsets, values[is_offered]) for column, values in lists.items()}

    def draw(rng):
        context, _ = cell = cells_of(rng, behavior, rows)
        log = {"action": items[cell]}
        eagerness = 1.0
        if users:
            log["user_id"] = rng.integers(users, size=rows)
            eagerness = rng.choice([0.2, 1.8], users)[log["user_id"]]
        log["reward"] = clicks(rng, eagerness * means[cell])
        chance = np.where(log["reward"] > 0, 1, kept)
        if kept < 1:
            log["sample_weight"] = 1 / chance
        is_kept = rng.random(rows) < chance
        log = {column: values[is_kept] for column, values in log.items()}
        return pa.table(log | {column: values.take(context[is_kept]) for column, values in by_context.items()})

    value = value_of(target, means)
    settings = {"bandit": True, "policies": {"behavior": "softmax:old", "target": rule}}
    return Problem(name, draw, value, value - value_of(behavior, means), settings)


def _soft(scores, is_offered):
    return softmax(scores / 1.5, axis=1)


def _nearly_greedy(scores, is_offered):
    return 0.9 * (scores == scores.max(axis=1, keepdims=True)) + 0.1 * is_offered / is_offered.sum(axis=1)[:, None]


def softmax_rankers(rng):
    rule = "softmax:new:1.5"
    yield recommender(rng, "softmax over 5 to 40 candidates", 5000, (5, 40), rule, _soft)
    yield recommender(rng, "softmax over 50 to 500, q_values", 2000, (50, 500), rule, _soft, with_model=True)
    yield recommender(rng, "softmax, 5% of non-clicks, users", 30_000, (5, 40), rule, _soft, kept=0.05, users=300)


def greedy_rankers(rng):
    rule = "epsilon:0.1:greedy:new"
    yield recommender(rng, "greedy over 5 to 40 candidates", 5000, (5, 40), rule, _nearly_greedy)
    yield recommender(rng, "greedy over 50 to 200, q_values", 5000, (50, 200), rule, _nearly_greedy, with_model=True)
    name = "greedy, q_values, 10% of non-clicks"
    yield recommender(rng, name, 30_000, (5, 40), rule, _nearly_greedy, with_model=True, kept=0.1)


FAMILIES = [softmax_rankers, greedy_rankers]
