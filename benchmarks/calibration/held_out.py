"""Families of problems that no rule was set on. If one is ever used to change a rule, it moves to `tuning`."""

import numpy as np
from scipy.special import expit, softmax

from benchmarks.calibration.problem import (
    Problem,
    bandit,
    cells_of,
    clicks,
    episodes,
    greedy,
    noisy,
    slates,
    value_of,
    with_features,
)
from ope_beam.simulation import Process


def bids(rng):
    """A logger that has all but settled on one arm, and Pareto payments with a finite variance."""

    def payments(rng, means):
        return clicks(rng, means) * rng.pareto(3, len(means)) * 2

    for rows in (3000, 30_000):
        means = rng.uniform(0.02, 0.15, (4, 6))
        behavior = 0.94 * rng.dirichlet(np.full(6, 0.3), 4) + 0.01
        yield bandit(f"Pareto payments, {rows:,} rows", rows, behavior, softmax(40 * means, axis=1), means, payments)


def refunds(rng):
    """A steady margin of about 20, and now and then a refund of 300."""

    def margins(rng, means):
        return rng.normal(20, 2, len(means)) - 300 * clicks(rng, (20 - means) / 300)

    for rows, factor in [(2000, 1), (2000, 6), (40_000, 2)]:
        means = 20 - 300 * np.array([[0.004, 0.004, 0.004 * factor]])
        policies = np.array([[[0.8, 0.15, 0.05]], [[0.3, 0.2, 0.5]]])
        yield bandit(f"rare refunds x{factor}, {rows:,} rows", rows, *policies, means, margins)


def ratings(rng):
    """Nearly all give five stars, so the surprises are downward."""

    def stars(rng, means):
        return 5.0 - rng.binomial(4, 0.6, len(means)) * clicks(rng, (5 - means) / 2.4)

    for rows in (600, 6000):
        means = 5 - rng.uniform(0.02, 0.5, (10, 8))
        yield bandit(
            f"star ratings, {rows:,} rows", rows, np.full((10, 8), 1 / 8), greedy(means.argmax(1), 8), means, stars
        )


def against_a_baseline(rng):
    """Two rankers that are both far from the logger, and differ from each other in few contexts."""
    for changed, rows in [(2, 20_000), (20, 20_000)]:
        means = rng.uniform(0.01, 0.06, (50, 10))
        means[:changed, 9] = 0.2
        old = rng.integers(9, size=50)
        new = np.where(np.arange(50) < changed, 9, old)
        behavior, name = np.full((50, 10), 0.1), f"a baseline that differs in {changed} of 50 contexts"
        yield bandit(name, rows, behavior, greedy(new, 10, 0.05), means, baseline=greedy(old, 10, 0.05))


def _queue(size, stop):
    """Serving fast costs more, and waiting costs for each in line."""
    levels, moves = np.arange(size), np.zeros((size, 2, size))
    for action, leaves in enumerate((0.25, 0.6)):
        for chance, change in ((0.35, 1), (leaves, -1), (0.65 - leaves, 0)):
            moves[levels, action, np.clip(levels + change, 0, size - 1)] += chance
    rewards = -0.3 * levels[:, None] - np.array([0, 0.4])
    return Process(np.eye(size)[1], moves * (1 - stop), rewards, 0.5)


def queues(rng):
    process, behavior = _queue(8, 0.04), np.full((8, 2), 0.5)
    bold, mild = greedy((np.arange(8) > 1) * 1, 2), np.tile([0.42, 0.58], (8, 1))
    yield episodes("a queue, tabular fit", 500, process, behavior, bold, fit=["q", "ratio"])
    yield episodes("a queue with a time limit", 500, process, behavior, bold, fit=["q", "ratio"], horizon=12)
    yield episodes(
        "a queue with an unmentioned time limit", 1500, process, behavior, mild, cut_at=30, fit=["q", "ratio"]
    )
    yield episodes(
        "a queue seen as short or long", 1500, process, behavior, mild, seen=np.arange(8) // 4, fit=["q", "ratio"]
    )
    fitted = {"horizon": 8, "features": ["level"]}
    yield episodes("a queue, linear fit", 1000, process, behavior, mild, fit=["q", "ratio"], **fitted)
    yield episodes("a queue, boosted q", 600, process, behavior, mild, fit=["q"], q_model="boosting", **fitted)
    thirds = np.tile([1 / 3, 2 / 3], (8, 1))
    rounded = {"horizon": 20, "stored": lambda probabilities: probabilities.round(3)}
    yield episodes("a queue, A/A in 3 decimals", 2000, process, thirds, thirds, **rounded)


def private_signal(rng):
    """The logger acts on a signal that the state lacks. Its logged probabilities are exact."""
    for strength in (0.1, 0.35):
        signal = np.arange(6) % 2
        process = Process.random(rng, 6, 2, 0.15)
        process.moves = np.repeat(rng.dirichlet(np.ones(3), (3, 2)), 2, axis=0).repeat(2, axis=2) * 0.85 / 2
        process.rewards, process.noise = 0.3 + 0.3 * signal[:, None] + np.array([0, 0.05]), None
        acts = 0.5 + strength * (2 * signal - 1)
        policies = np.column_stack([1 - acts, acts]), np.tile([0.3, 0.7], (6, 1))
        name = f"a logger with a private signal of {strength:g}"
        yield episodes(name, 3000, process, *policies, seen=np.arange(6) // 2, fit=["q", "ratio"])


def regressions(rng):
    """Logged probabilities, and a q that is fitted on features in which the reward is not linear."""
    features = rng.uniform(-2, 2, (5000, 4))
    means = 0.2 * expit(np.sin(2 * features[:, :3]) * 2 + features[:, 3:] ** 2 - 2)
    behavior, target = 0.85 * softmax(features[:, :3], axis=1) + 0.05, softmax(30 * means, axis=1)
    for rows in (500, 5000):
        yield with_features(f"linear q, {rows:,} rows", rows, features, behavior, target, means, clicks, fit=["q"])
    yield with_features("boosted q", 3000, features, behavior, target, means, clicks, fit=["q"], q_model="boosting")


def clinicians(rng):
    """No logged probabilities, three treatments, and a logger that follows a guideline's thresholds or a softmax."""
    features = rng.normal(size=(20_000, 5))
    severe, frail = features[:, 0] > 0.5, features[:, 1] + features[:, 2] > 1
    means = (1 - severe - 0.5 * frail + 0.3 * np.abs(features[:, 3]))[:, None] + np.array([0, 0.15, 0.3])
    target = np.tile([0.1, 0.2, 0.7], (len(means), 1))
    loggers = {"thresholds": greedy(severe * 1 + frail, 3, 0.4), "a softmax": softmax(0.7 * features[:, :3], axis=1)}
    for name, behavior in loggers.items():
        yield with_features(
            f"fitted logger that follows {name}",
            4000,
            features,
            behavior,
            target,
            means,
            noisy(1),
            fit=["q", "behavior"],
        )


def subscribers(rng):
    """Each user gets one arm for good, has a taste of their own, and is seen a heavy-tailed number of times."""
    for users, share in [(300, 0.5), (3000, 0.1)]:

        def draw(rng, users=users, share=share):
            user = np.repeat(np.arange(users), np.ceil(rng.lognormal(1.5, 1, users)).astype(int))
            arm, taste = (rng.random(users) < share)[user], rng.beta(0.3, 5.7, users)[user]
            probabilities = {"behavior_prob": np.where(arm, share, 1 - share), "target_prob": arm * 1.0}
            return {"user": user, "reward": taste + 0.04 * arm + rng.normal(0, 0.05, len(user)), **probabilities}

        yield Problem(
            f"{users:,} users, one arm each", draw, 0.09, 0.04 * (1 - share), {"bandit": True, "cluster": "user"}
        )


def carousels(rng):
    """Five positions. An item that repeats the one before it may bore."""
    behavior, target = np.full(4, 0.25), np.array([0.1, 0.1, 0.2, 0.6])
    for primary in ("slate_independent", "slate_pseudo_inverse"):
        for boredom in (0, 0.7):

            def rates_of(items, boredom=boredom):
                repeats = np.diff(items, prepend=-1) == 0
                return (0.05 + 0.04 * items) / np.sqrt(np.arange(1, 6)) * (1 - boredom * repeats)

            yield slates(f"{primary}, boredom {boredom:g}", 6000, 5, behavior, target, rates_of, primary=primary)


def catalogue(rng):
    """Forty items in four categories. The target likes some within each, which may also be the better ones."""
    kinds, liked = np.arange(40) // 10, np.arange(40) % 10 < 3
    behavior, target = np.full((1, 40), 1 / 40), softmax(0.5 * kinds + 2.0 * liked)[None]
    tables = {"behavior_table": {"action": np.arange(40), "prob": behavior[0]}, "primary": "mips", "bandit": True}
    tables |= {"action_categories": {"action": np.arange(40), "kind": kinds}}
    tables["policies"] = {"target": {"action": np.arange(40), "prob": target[0]}}
    for gain in (0, 0.06):
        means = (0.1 + 0.04 * kinds + gain * liked)[None]

        def draw(rng, means=means):
            cell = cells_of(rng, behavior, 10_000)
            return {"action": cell[1], "reward": clicks(rng, means[cell])}

        value = value_of(target, means)
        yield Problem(f"mips, liked items gain {gain:g}", draw, value, value - value_of(behavior, means), tables)


def large_logs(rng):
    """Thousands of episodes carry each lift, so the intervals should be hardly wider than the plain ones."""
    means = rng.uniform(0.2, 0.5, (12, 4))
    behavior, target = np.full((12, 4), 0.25), greedy(means.argmax(axis=1), 4, 0.2)
    yield bandit("30,000 rows of clicks", 30_000, behavior, target, means)
    yield bandit("30,000 rows with q", 30_000, behavior, target, means, noisy(0.1), q=0.9 * means)
    yield bandit("40,000 rows and a baseline", 40_000, behavior, target, means, baseline=softmax(-3 * means, axis=1))
    process, even, mild = _queue(8, 0), np.full((8, 2), 0.5), np.tile([0.45, 0.55], (8, 1))
    yield episodes("12,000 queues of 6 steps", 12_000, process, even, mild, horizon=6)
    yield episodes("8,000 queues, tabular fit", 8000, process, even, mild, horizon=6, fit=["q", "ratio"])


FAMILIES = [
    bids,
    refunds,
    ratings,
    against_a_baseline,
    queues,
    private_signal,
    regressions,
    clinicians,
    subscribers,
    carousels,
    catalogue,
    large_logs,
]
