"""Error rates that span many decisions: segments, policies, clusters and bounds."""

import warnings

import numpy as np
import pyarrow.compute as pc

from benchmarks.timing import print_table
from ope_beam import Config, evaluate
from ope_beam.simulation import Process, target_columns, toward


def false_decisions_among_policies(runs, rate, rows=3000, policies=24):
    """The share of runs with a decision on any of many unrelated policies, none of which has an effect."""
    rng, wrong = np.random.default_rng(12), 0
    for _ in range(runs):
        log = {"reward": (rng.random(rows) < rate).astype(float), "behavior_prob": np.full(rows, 0.5)}
        log |= {f"target_prob_{index}": rng.choice([0.1, 0.9], rows) for index in range(policies)}
        found = evaluate(log, Config(bandit=True)).estimates
        wrong += found.filter(found["headline"])["decision"].unique().to_pylist() != ["inconclusive"]
    return wrong / runs


def false_decisions(runs, rate, rows=2500):
    """The share of runs with a decision in any of 20 segments, where the action does not affect the reward."""
    rng, wrong = np.random.default_rng(11), 0
    for _ in range(runs):
        shop = rng.integers(0, 20, 20 * rows)
        behavior = np.where(rng.random(len(shop)) < 0.3, 0.3, 0.7)
        reward = (rng.random(len(shop)) < rate * (1 + shop / 20)).astype(float)
        log = {"shop": shop, "reward": reward, "behavior_prob": behavior, "target_prob": np.full(len(shop), 0.5)}
        found = evaluate(log, Config(bandit=True, segments=["shop"])).estimates
        found = found.filter(pc.and_(found["headline"], found["segment"].is_valid()))
        wrong += found["decision"].unique().to_pylist() != ["inconclusive"]
    return wrong / runs


def clustered_coverage(runs, users, cluster):
    """(reliable share, value coverage, lift coverage), where users differ in their rewards and in what suits them."""
    rng, rows = np.random.default_rng(2), []
    for _ in range(runs):
        user = np.repeat(np.arange(users), rng.geometric(1 / 20, users))
        action = rng.integers(0, 2, len(user))
        reward = rng.normal(1, 1, users)[user] + action * rng.normal(0.5, 1, users)[user] + rng.normal(size=len(user))
        log = {
            "user": user,
            "reward": reward,
            "behavior_prob": np.full(len(user), 0.5),
            "target_prob": 0.2 + 0.6 * action,
        }
        found = evaluate(log, Config(bandit=True, cluster="user" if cluster else None)).estimates
        rows += [row for row in found.filter(found["headline"]).to_pylist() if row["verdict"] == "reliable"]
    value = np.mean([row["ci_low"] <= 1.4 <= row["ci_high"] for row in rows])
    return len(rows) / runs, value, np.mean([row["lift_ci_low"] <= 0.15 <= row["lift_ci_high"] for row in rows])


def bound_coverage(runs, horizon, episodes, missing):
    """How often (interval, bounds, guaranteed bounds) hold the truth, where an action that is never logged pays most.

    That action pays the top of the range, so the truth lies at the very edge of what the log allows.
    """
    rng = np.random.default_rng(3)
    process = Process.random(rng, 4, 3, stop=1.0 if horizon == 1 else 0.1)
    process.rewards[:, 2], process.noise = 1, None
    behavior = np.tile([0.5, 0.5, 0], (4, 1))
    target = toward(np.tile([0.4, 0.6, 0], (4, 1)), process.rewards, missing)
    truth, config = process.value(target, horizon=horizon), {"horizon": horizon, "bandit": horizon == 1}
    log = process.log(rng, behavior, runs * episodes, horizon)
    log |= target_columns(log, target) | {"run": log["episode_id"] // episodes}
    found = evaluate(log, Config(**config, clip=3, reward_range=(0, 1), segments=["run"])).estimates.to_pylist()
    rows = [row for row in found if row["estimator"] == "clipped_pdis" and row["segment"]]
    return [
        np.mean([r[f"{name}_low"] <= truth <= r[f"{name}_high"] for r in rows])
        for name in ("ci", "bound", "guaranteed")
    ]


def _percents(*values):
    return [f"{100 * value:.1f}%" for value in values]


def report(runs):
    warnings.simplefilter("ignore")
    rates = (0.005, 0.02, 0.3)
    rows = (
        (rate, *_percents(false_decisions(runs, rate), false_decisions_among_policies(runs, rate))) for rate in rates
    )
    print_table(("click rate", "a false decision in 20 segments", "on 24 policies"), rows)
    cases = [(users, cluster) for users in (100, 300, 3000) for cluster in (False, True)]
    rows = ((*case, *_percents(*clustered_coverage(runs, *case))) for case in cases)
    print_table(("users", "--cluster", "reliable", "value covered", "lift covered"), rows)
    cases = [(horizon, n, missing) for horizon in (1, 5) for n in (200, 5000) for missing in (0.02, 0.2)]
    rows = ((*case, *_percents(*bound_coverage(runs, *case))) for case in cases)
    print_table(("horizon", "episodes", "unsupported", "interval", "bounds", "guaranteed"), rows)
