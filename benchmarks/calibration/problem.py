"""Logs whose true value and lift are known exactly, and the parts that they are built from."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ope_beam.simulation import target_columns


@dataclass
class Problem:
    name: str
    draw: Callable  # a random generator to the log's columns
    value: float
    lift: float
    settings: dict = field(default_factory=dict)
    is_slow: bool = False  # it gets fewer runs


def clicks(rng, means):
    return (rng.random(len(means)) < means).astype(float)


def noisy(deviation):
    return lambda rng, means: rng.normal(means, deviation)


def cells_of(rng, policy, rows):
    """(context, action) pairs, with every context as likely as any other."""
    cells = rng.permutation(np.repeat(np.arange(policy.size), rng.multinomial(rows, policy.ravel() / len(policy))))
    return np.divmod(cells, policy.shape[1])


def value_of(policy, means):
    return float((policy * means).sum(axis=1).mean())


def bandit(name, rows, behavior, target, means, rewards=clicks, q=None, baseline=None, stored=None):
    """Arrays have the shape (contexts, actions). `stored` is what saving does to the logger's probabilities."""

    def draw(rng):
        cell = cells_of(rng, behavior, rows)
        log = {"reward": rewards(rng, means[cell]), "target_prob": target[cell]}
        log["behavior_prob"] = stored(behavior)[cell] if stored else behavior[cell]
        if q is not None:
            log |= {"q": q[cell], "v": (target * q).sum(axis=1)[cell[0]]}
        return log if baseline is None else log | {"target_prob_old": baseline[cell]}

    value = value_of(target, means)
    settings = {"bandit": True} if baseline is None else {"bandit": True, "baseline": "old"}
    return Problem(name, draw, value, value - value_of(behavior if baseline is None else baseline, means), settings)


def by_column(policy, column):
    """The policy as a function of the log."""

    def probabilities(batch):
        return policy[batch[column].to_numpy()]

    probabilities.columns = [column]
    return probabilities


def with_features(name, rows, features, behavior, target, means, rewards, **settings):
    """A bandit whose models are fitted on each context's features."""
    names = [f"x{index}" for index in range(features.shape[1])]

    def draw(rng):
        context, action = cell = cells_of(rng, behavior, rows)
        log = {"context": context, "action": action, "reward": rewards(rng, means[cell])}
        if "behavior" not in settings["fit"]:
            log["behavior_prob"] = behavior[cell]
        return log | dict(zip(names, features[context].T))

    value, policies = value_of(target, means), {"target": by_column(target, "context")}
    settings |= {"bandit": True, "features": names, "policies": policies}
    is_slow = "behavior" in settings["fit"] or "q_model" in settings
    return Problem(name, draw, value, value - value_of(behavior, means), settings, is_slow)


def episodes(name, count, process, behavior, target, q=None, seen=None, cut_at=None, stored=None, **settings):
    """Episodes of a `Process`. The log shows `seen[state]` as its state, and hides the time limit `cut_at`."""
    horizon, discount = cut_at or settings.get("horizon"), settings.get("discount", 1.0)

    def draw(rng):
        log = process.log(rng, behavior, count, horizon)
        if "fit" not in settings:
            log |= target_columns(log, target, q)
        if stored:
            log["behavior_prob"] = stored(log["behavior_prob"])
        if cut_at:
            del log["done"]
        return log | {"level": log["state"] * 1.0, "whole_state": log["state"], "state": visible[log["state"]]}

    visible = np.arange(len(behavior)) if seen is None else seen
    if "fit" in settings:
        settings["policies"] = {"target": by_column(target, "whole_state")}
    value, logged = (process.value(policy, discount, horizon) for policy in (target, behavior))
    return Problem(name, draw, value, value - logged, settings, "q_model" in settings)


def slates(name, count, positions, behavior, target, rates_of, **settings):
    """Both policies fill each position independently. `rates_of` gives click rates for an array of slates."""
    every = np.indices([len(behavior)] * positions).reshape(positions, -1).T
    value, logged = (policy[every].prod(axis=1) @ rates_of(every).sum(axis=1) for policy in (target, behavior))

    def draw(rng):
        items = rng.choice(len(behavior), (count, positions), p=behavior)
        slate, position = np.indices(items.shape).reshape(2, -1)
        probabilities = {"behavior_prob": behavior[items.ravel()], "target_prob": target[items.ravel()]}
        return {"episode_id": slate, "step": position, "reward": clicks(rng, rates_of(items).ravel()), **probabilities}

    return Problem(name, draw, value, value - logged, settings)


def greedy(actions, count, epsilon=0.0):
    return (1 - epsilon) * np.eye(count)[actions] + epsilon / count
