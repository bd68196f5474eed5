"""The families of problems on which the intervals and the verdict rules were set."""

import itertools
import math

import numpy as np
from scipy.special import expit, ndtr, softmax

from benchmarks.calibration.problem import Problem, bandit, clicks, episodes, greedy, noisy, slates, with_features
from ope_beam.simulation import Process, toward


def recommender(rng):
    for rate, sharpness, rows in [(0.3, 1, 500), (0.05, 1, 5000), (0.02, 1.5, 30_000), (0.005, 1, 50_000)]:
        means = np.minimum(rate * rng.lognormal(-0.2, 0.6, (6, 20)), 1)
        behavior = softmax(0.5 * sharpness * rng.normal(size=(6, 20)), axis=1)
        target = softmax(sharpness * (0.5 * rng.normal(size=(6, 20)) + np.log(means)), axis=1)
        name = f"clicks at {rate:g}, {rows:,} rows"
        yield bandit(name, rows, behavior, target, means)
        yield bandit(f"{name}, with q", rows, behavior, target, means, q=means * rng.uniform(0.5, 1.3, means.shape))


def small_change(rng):
    """An epsilon-greedy logger, and a target that differs in one context of many."""
    for contexts, factor, rows in [(20, 1, 50_000), (20, 8, 50_000), (10, 4, 100_000), (1000, 20, 3000)]:
        means, wanted = np.full((contexts, 10), 0.02), np.arange(contexts) == 0
        means[0, 1] *= factor
        behavior = greedy(np.zeros(contexts, int), 10, 0.1)
        target = np.where(wanted[:, None], greedy(wanted * 1, 10), behavior)
        yield bandit(f"1 context of {contexts} changes, x{factor}", rows, behavior, target, means)


def revenue(rng):
    def orders(rng, means):
        return clicks(rng, means) * rng.lognormal(-(1.5**2) / 2, 1.5, len(means))

    for rows in (100, 400, 2000, 10_000):
        policies = np.array([[[0.5, 0.5]], [[0.1, 0.9]]])
        yield bandit(f"log-normal orders, {rows:,} rows", rows, *policies, np.array([[0.03, 0.07]]), orders)


def shifted(rng):
    """A continuous action whose mean the target shifts: weights are log-normal, and large where rewards are."""
    for shift, rows in [(0.3, 300), (1, 300), (1.5, 1000), (2, 3000), (2.5, 30_000)]:

        def draw(rng, shift=shift, rows=rows):
            action = rng.normal(size=rows)
            logs = {"behavior_logprob": -(action**2) / 2, "target_logprob": -((action - shift) ** 2) / 2}
            return {"reward": clicks(rng, ndtr(action - 1)), **logs}

        value, logged = (ndtr((mean - 1) / math.sqrt(2)) for mean in (shift, 0))
        yield Problem(f"log-normal weights, shift {shift:g}", draw, value, value - logged, {"bandit": True})


def sequential(rng):
    """`spread` is the log of the final weights' second moment."""
    cases = [(5, 0.3, 100, 1), (5, 2, 1000, 1), (10, 1.2, 20_000, 0.8), (20, 0.7, 500, 1), (20, 0.7, 15_000, 1)]
    for horizon, spread, count, discount in [*cases, (20, 3, 2000, 0.9), (50, 3, 1000, 1)]:
        process, behavior = Process.random(rng, 8, 3), np.full((8, 3), 1 / 3)
        process.noise = rng.choice([None, 0.3, 1.0])
        target = toward(behavior, process.rewards, math.sqrt(math.expm1(spread / horizon) / 2))
        q = process.q(target, discount, horizon) * rng.uniform(0.9, 1.1, target.shape) if count % 1000 == 0 else None
        name = f"{count:,} episodes of {horizon} steps, spread {spread:g}"
        yield episodes(name, count, process, behavior, target, q, horizon=horizon, discount=discount)


def open_ended(rng):
    """Episodes that end by chance. The longest have both the heaviest weights and the largest returns."""
    for length, share, count in [(10, 0.15, 2000), (10, 0.25, 2000), (20, 0.2, 5000), (20, 0.3, 10_000)]:
        process, behavior = Process.random(rng, 5, 3, 1 / length), np.full((5, 3), 1 / 3)
        process.noise = None
        target = toward(behavior, process.rewards, share)
        yield episodes(f"open-ended, mean length {length}, gap {share:g}", count, process, behavior, target)


def tabular(rng):
    """Transitions are sparse, so that a distant target reaches states that the logger seldom does."""
    for states, length, share, count in [
        (10, 30, 0.2, 300),
        (10, 30, 1, 1000),
        (60, 10, 1, 1000),
        (200, 10, 0.5, 3000),
    ]:
        process = Process.random(rng, states, 4, stop=1 / length)
        process.moves = rng.dirichlet(np.full(states, min(0.5, 3 / states)), (states, 4)) * (1 - 1 / length)
        behavior = rng.dirichlet(np.full(4, 2.0), states)
        target = toward(behavior, process.q(behavior)[0], share)
        yield episodes(
            f"tabular fit, {states} states, gap {share:g}", count, process, behavior, target, fit=["q", "ratio"]
        )


def fatigue(rng):
    """Sending pays now, and may tire the user for some ten steps. The log's state does not show it."""
    for loss, count in [(0.03, 3000), (0.08, 3000), (0.2, 1000)]:
        tires = np.array([[0, 0.1], [0.9, 1]])
        moves = 0.95 * np.stack([1 - tires, tires], axis=2)
        process = Process(np.array([1.0, 0]), moves, np.array([[0.3, 0.33], [0.3 - loss, 0.33 - loss]]), None)
        policies = np.tile([0.7, 0.3], (2, 1)), np.tile([0.5, 0.5], (2, 1))
        yield episodes(
            f"hidden fatigue of {loss:g}", count, process, *policies, seen=np.zeros(2, int), fit=["q", "ratio"]
        )


def days(rng):
    for count in (10, 30):

        def draw(rng, count=count):
            day, action = np.arange(count * 300) // 300, rng.integers(2, size=count * 300)
            rates = rng.uniform(0.15, 0.25, (count, 2)) + np.array([0, 0.06])
            probabilities = {"behavior_prob": np.full(len(day), 0.5), "target_prob": 0.2 + 0.6 * action}
            return {"day": day + rng.integers(1 << 30), "reward": clicks(rng, rates[day, action]), **probabilities}

        yield Problem(f"{count} days as clusters", draw, 0.248, 0.018, {"bandit": True, "cluster": "day"})


def observational(rng):
    """No logged probabilities. The logger follows a risk score, in which the reward is U-shaped."""
    features = rng.normal(size=(20_000, 8))
    risk = features.sum(axis=1) / np.sqrt(8)
    for floor, effect, rows in [(0, 0.05, 4000), (0.05, 0, 4000), (0.1, 0, 20_000)]:
        treated = floor + (1 - 2 * floor) * expit(risk * (1 + 10 * floor))
        means = expit(risk**2 - 2)[:, None] + np.array([0, effect])
        policies = np.column_stack([1 - treated, treated]), np.tile([0.0, 1], (len(risk), 1))
        name = f"fitted logistic logger, floor {floor:g}"
        yield with_features(name, rows, features, *policies, means, noisy(0.4), fit=["q", "behavior"])


def rival_items(rng):
    for loss in (0, 0.02, 0.06):

        def rates_of(strong, loss=loss):
            return 0.1 + 0.05 * strong - loss * np.pad(strong[:, :-1], ((0, 0), (1, 0)))

        policies = np.array([[0.5, 0.5], [0.1, 0.9]])
        yield slates(
            f"slates that lose {loss:g} to the item above", 5000, 3, *policies, rates_of, primary="slate_independent"
        )


def funnel(rng):
    """A purchase can come only at the last of five pages. The target changes it to what is seldom logged."""
    for rate, count in [(0.03, 5000), (0.15, 5000), (0.06, 40_000)]:
        moves = np.zeros((5, 2, 5))
        moves[np.arange(4), :, np.arange(1, 5)] = 0.8
        rewards = np.zeros((5, 2))
        rewards[4] = 0.03, rate
        behavior = np.tile([0.97, 0.03], (5, 1))
        target = np.vstack([behavior[:4], [0, 1]])
        name = f"a funnel that converts at {rate:g}, {count:,} visits"
        yield episodes(name, count, Process(np.eye(5)[0], moves, rewards, None), behavior, target)


def retention(rng):
    """Each day earns 1, and the policy keeps users longer: most of its value lies where the log has few episodes."""
    cases = [((0.3, 0.02), 0.5, 0.8, 300), ((0.3, 0.02), 0.5, 0.8, 5000), ((0.6, 0.1), 0.7, 1, 1000)]
    for leaves, logged, wanted, count in [*cases, ((0.25, 0.15), 0.5, 0.6, 2000)]:
        process = Process(np.ones(1), 1 - np.reshape(leaves, (1, 2, 1)), np.ones((1, 2)), 0.0)
        policies = np.array([[[1 - logged, logged]], [[1 - wanted, wanted]]])
        yield episodes(f"retention, {logged:g} to {wanted:g}, {count:,} users", count, process, *policies)


def skewed_clusters(rng):
    """Each market has an effect of its own, from a log-normal with mean 0."""
    for count, spread in [(10, 1), (15, 1.2), (30, 1)]:

        def draw(rng, count=count, spread=spread):
            market, action = np.arange(count * 200) // 200, rng.integers(2, size=count * 200)
            effects = rng.lognormal(0, spread, count) - np.exp(spread**2 / 2)
            probabilities = {"behavior_prob": np.full(len(market), 0.5), "target_prob": action * 1.0}
            return {"market": market, "reward": rng.normal(5 + action * effects[market]), **probabilities}

        yield Problem(f"{count} markets with skewed effects", draw, 5, 0, {"bandit": True, "cluster": "market"})


def permutations(rng):
    """Four of five items, never one twice. The probabilities are those of each position alone."""
    every = np.array(list(itertools.permutations(range(5), 4)))
    scores = np.array([3, 2.3, 1.7, 1.2, 1])[every]
    wanted = (scores / (9.2 - scores.cumsum(axis=1) + scores)).prod(axis=1)
    marginals = np.array([np.bincount(items, wanted) for items in every.T])
    rates = np.array([0.4, 0.3, 0.2, 0.1, 0.05])[every] / np.arange(1, 5)

    def draw(rng, count=5000):
        shown, (slate, position) = rng.integers(len(every), size=count), np.indices((count, 4)).reshape(2, -1)
        log = {"episode_id": slate, "step": position, "reward": clicks(rng, rates[shown].ravel())}
        return log | {
            "behavior_prob": np.full(4 * count, 0.2),
            "target_prob": marginals[position, every[shown].ravel()],
        }

    value = wanted @ rates.sum(axis=1)
    lift = value - rates.sum(axis=1).mean()
    yield Problem("slates that never repeat an item", draw, value, lift, {"primary": "slate_independent"})


FAMILIES = [
    recommender,
    small_change,
    revenue,
    shifted,
    sequential,
    open_ended,
    tabular,
    fatigue,
    days,
    observational,
    rival_items,
    funnel,
    retention,
    skewed_clusters,
    permutations,
]
