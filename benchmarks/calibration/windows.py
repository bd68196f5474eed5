"""Processes that go on past the log: seen through a window, or cut off by a time limit."""

from dataclasses import replace

import numpy as np

from benchmarks.calibration.problem import Problem, by_column, greedy
from ope_beam.simulation import Process, target_columns

_ALMOST_ONE = 1 - 1e-9


def true_value(process, policy, discount):
    """With discount 1, the long-run reward per step."""
    if discount < 1:
        return process.value(policy, discount)
    return process.value(policy, _ALMOST_ONE) * (1 - _ALMOST_ONE)


def window_log(rng, process, behavior, users, days, staggered=False):
    """With `staggered`, each user's steps start anywhere, and the user leaves on any day."""
    log = process.log(rng, behavior, users, days)
    del log["done"]
    if staggered:
        stays = log["step"] < rng.integers(1, days + 1, users)[log["episode_id"]]
        log["step"] = log["step"] + rng.integers(10**6, size=users)[log["episode_id"]]
        log = {name: values[stays] for name, values in log.items()}
    return log


def window(name, process, behavior, target, users, days, discount, staggered=False, seen=None):
    def draw(rng):
        log = window_log(rng, process, behavior, users, days, staggered)
        return log | {"whole_state": log["state"], "state": log["state"] if seen is None else seen[log["state"]]}

    value, logged = (true_value(process, policy, discount) for policy in (target, behavior))
    settings = {"continuing": True, "discount": discount, "fit": ["q", "ratio"]}
    settings["policies"] = {"target": by_column(target, "whole_state")}
    what = "long run" if discount == 1 else f"discount {discount:g}"
    return Problem(f"{name}, {users:,} x {days:,} steps, {what}", draw, value, value - logged, settings)


def habit(levels=8, pace=1.0):
    """A message pays at once, and wears the habit down. New users start low."""
    moves, here = np.zeros((levels, 2, levels)), np.arange(levels)
    for action, (up, down) in enumerate(pace * np.array([(0.3, 0.1), (0.12, 0.22)])):
        for chance, change in ((up, 1), (down, -1), (1 - up - down, 0)):
            moves[here, action, np.clip(here + change, 0, levels - 1)] += chance
    start = 0.7**here / (0.7**here).sum()
    return Process(start, moves, 0.03 + 0.05 * here[:, None] + np.array([0, 0.1]), None)


def windows(rng):
    behavior, quiet = np.full((8, 2), 0.5), np.tile([0.75, 0.25], (8, 1))
    for discount in (0.97, 1):
        yield window("a habit", habit(), behavior, quiet, 2000, 10, discount)
        yield window("a habit", habit(), behavior, quiet, 500, 28, discount)
        yield window("a habit, users come and go", habit(), behavior, quiet, 1500, 28, discount, staggered=True)
        yield window("a habit", habit(), behavior, quiet, 100, 10, discount)
    process = Process.random(rng, 20, 3)
    policies = rng.dirichlet(np.full(3, 4.0), 20), greedy(process.rewards.argmax(axis=1), 3)
    for discount in (0.9, 1):
        yield window("20 random states", process, *policies, 1000, 10, discount)
    yield window("a slow habit", habit(pace=0.15), behavior, quiet, 2000, 28, 1)
    yield window("a habit seen as low or high", habit(), behavior, quiet, 2000, 28, 0.97, seen=np.arange(8) // 4)


def one_trajectory(rng):
    behavior, quiet = np.full((8, 2), 0.5), np.tile([0.75, 0.25], (8, 1))
    from_the_bottom = replace(habit(), start=np.eye(8)[0])
    for steps, discount in [(20_000, 1), (20_000, 0.95), (2000, 1)]:
        yield replace(window("one user", from_the_bottom, behavior, quiet, 1, steps, discount), is_slow=True)


def cut_log(rng, process, behavior, count, limit, at_random=False):
    """Episodes that end by themselves or are cut off: at the limit, or each at its own step up to it."""
    log = process.log(rng, behavior, count, limit)
    last_step = (rng.integers(limit, size=count) if at_random else np.full(count, limit - 1))[log["episode_id"]]
    log["truncated"] = (log["step"] == last_step) & ~log["done"]
    return {name: values[log["step"] <= last_step] for name, values in log.items()}


def time_limits(rng):
    process, behavior = Process.random(rng, 6, 2), np.full((6, 2), 0.5)
    process.moves = process.moves * rng.uniform(0.8, 0.97, (6, 2, 1))
    target = greedy(process.q(behavior)[0].argmax(axis=1), 2, 0.7)
    fitted = {"policies": {"target": by_column(target, "state")}}
    cases = [
        ("cut at 5 steps", 4000, 5, False, fitted | {"fit": ["q", "ratio"]}),
        ("cut anywhere", 3000, 20, True, fitted | {"fit": ["q", "ratio"], "discount": 0.95}),
        ("cut before a horizon", 3000, 20, True, fitted | {"fit": ["q", "ratio"], "horizon": 12}),
        ("cut at 25 steps, q alone", 1500, 25, False, fitted | {"fit": ["q"], "discount": 0.95}),
        ("cut at 25 steps, q 30% too high", 1500, 25, False, {"discount": 0.95, "baseline": "old"}),
    ]
    for name, count, limit, at_random, settings in cases:
        scope = settings.get("discount", 1), settings.get("horizon")

        def draw(rng, log_of=(count, limit, at_random), scope=scope, is_fitted="fit" in settings):
            log = cut_log(rng, process, behavior, *log_of)
            for suffix, policy in {} if is_fitted else {"": target, "_old": behavior}.items():
                log |= target_columns(log, policy, 1.3 * process.q(policy, *scope), suffix)
            return log

        value, logged = (process.value(policy, *scope) for policy in (target, behavior))
        yield Problem(name, draw, value, value - logged, settings)


FAMILIES = [windows, one_trajectory, time_limits]
