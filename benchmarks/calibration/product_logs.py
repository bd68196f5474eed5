"""Held-out families for downsampled logs, ratio metrics, rankings and a baseline that ignores the action."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from benchmarks.calibration.problem import Problem, bandit, cells_of, clicks, episodes, greedy, value_of
from ope_beam.simulation import Process


def downsampled(problem, kept_share):
    """Keeps every episode that earned something, and this share of the others."""

    def draw(rng):
        log = problem.draw(rng)
        episode = log.get("episode_id", np.arange(len(log["reward"])))
        chance = np.where(np.bincount(episode, log["reward"]) > 0, 1, kept_share)
        kept = (rng.random(len(chance)) < chance)[episode]
        return {name: values[kept] for name, values in (log | {"sample_weight": 1 / chance[episode]}).items()}

    return replace(problem, name=f"{problem.name}, {kept_share:.0%} of the rest kept", draw=draw)


def sampled_clicks(rng):
    means = rng.uniform(0.01, 0.08, (6, 5))
    behavior, target = greedy(rng.integers(5, size=6), 5, 0.4), softmax(40 * means, axis=1)
    for rows in (5000, 100_000):
        yield downsampled(bandit(f"all clicks of {rows:,} rows", rows, behavior, target, means), 0.05)
    yield downsampled(bandit("all clicks, with q", 30_000, behavior, target, means, q=0.7 * means), 0.05)
    process = Process.random(rng, 5, 2, 0.25)
    process.rewards, process.noise = 0.04 * process.rewards, None
    policies = np.full((5, 2), 0.5), greedy(process.rewards.argmax(axis=1), 2, 0.6)
    yield downsampled(episodes("all visits that bought", 12_000, process, *policies), 0.1)
    yield downsampled(episodes("all visits that bought, fitted", 12_000, process, *policies, fit=["q", "ratio"]), 0.1)


def order_values(rng):
    """Revenue per order, where orders are rare and their values log-normal; and clicks per step."""
    rates, values = rng.uniform(0.01, 0.05, (4, 4)), rng.uniform(20, 60, (4, 4))
    behavior = np.full((4, 4), 0.25)
    for rows, share in [(3000, 0.5), (60_000, 0.5), (20_000, 1.0)]:
        target = greedy(values.argmax(axis=1), 4, share)
        if share == 1:  # as good, but not the same
            target, values = greedy(rates.argmax(axis=1), 4, 0.3), np.full((4, 4), 40.0)

        def draw(rng, rows=rows, target=target, values=values):
            cell = cells_of(rng, behavior, rows)
            orders = clicks(rng, rates[cell])
            revenue = orders * values[cell] * rng.lognormal(-0.32, 0.8, rows)
            return {"orders": orders, "revenue": revenue, "behavior_prob": behavior[cell], "target_prob": target[cell]}

        value, logged = (value_of(policy, rates * values) / value_of(policy, rates) for policy in (target, behavior))
        settings = {"bandit": True, "ratios": {"aov": "revenue/orders"}}
        yield Problem(f"revenue per order, {rows:,} rows", draw, value, value - logged, settings)

    process = Process.random(rng, 4, 2)
    process.moves, process.noise = process.moves * np.array([0.6, 0.8])[:, None], None
    policies = np.full((4, 2), 0.5), greedy(process.rewards.argmax(axis=1), 2, 0.7)
    steps = replace(process, rewards=np.ones((4, 2)))
    logged, value = (process.value(policy) / steps.value(policy) for policy in policies)
    problem = episodes("clicks per step", 2000, process, *policies, ratios={"rate": "reward/steps"})
    yield replace(problem, value=value, lift=value - logged)


def rankings(rng):
    """A ranker that always shows the same order for a query, and a target that sorts the same items better."""
    bias = 1 / np.arange(1, 9)
    for lists, rate in [(400, 0.1), (20_000, 0.3)]:
        relevance = rate * rng.random((30, 8))
        positions = np.argsort(np.argsort(-relevance - 0.3 * rate * rng.normal(size=(30, 8))))

        def draw(rng, lists=lists, relevance=relevance, positions=positions):
            query = rng.integers(30, size=lists)
            ids, steps = np.indices((lists, 8)).reshape(2, -1)
            reward = clicks(rng, (relevance * bias)[query].ravel())
            return {"episode_id": ids, "step": steps, "reward": reward, "target_position": positions[query].ravel()}

        value, logged = ((relevance * bias[order]).sum(axis=1).mean() for order in (positions, np.arange(8)))
        yield Problem(f"pbm, {lists:,} lists", draw, value, value - logged, {"position_bias": bias.tolist()})


def split_tests(rng):
    """An A/B test whose outcome is mostly explained by what the user did before."""

    def draw(rng):
        before, arm = rng.lognormal(0, 1, 4000), rng.integers(2, size=4000)
        reward = before * rng.gamma(4, 0.25, 4000) + 0.15 * arm
        return {"before": before, "reward": reward, "behavior_prob": np.full(4000, 0.5), "target_prob": arm * 1.0}

    settings = {"bandit": True, "fit": ["q"], "features": ["before"]}
    yield Problem("an A/B test with a baseline", draw, np.exp(0.5) + 0.15, 0.075, settings)


FAMILIES = [sampled_clicks, order_values, rankings, split_tests]
