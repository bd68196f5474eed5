"""Usage: python -m benchmarks.calibration.choosing [held-out | tuning] [--runs N] [--only TEXT]

How often `choose` names a policy that does not help, and how often what it says of 30 policies holds.
Each family is run twice: once where no action matters, and once with effects.
"""

import argparse
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import pyarrow as pa
from scipy.special import softmax

from benchmarks.calibration.problem import cells_of, clicks, greedy, noisy, value_of
from benchmarks.timing import print_table
from ope_beam import Config
from ope_beam.estimation.inference.contenders import Contenders
from ope_beam.estimation.inference.decisions import BETTER, decisions_of
from ope_beam.runs.choose import choice_among
from ope_beam.simulation import Process, target_columns
from ope_beam.stages import Stages

POLICIES = 30
CONTEXTS = 200


@dataclass
class Sweep:
    draw: Callable  # a random generator to the log's columns
    lifts: dict[str, float]  # the truth, by policy
    settings: dict = field(default_factory=dict)
    metric: str = "reward"


def named(policies):
    return {f"p{index:02}": policy for index, policy in enumerate(policies)}


def grid(rng, scores, behavior):
    """Six temperatures of a noisy model, by five shares of the traffic."""
    model = (scores - scores.mean(axis=1, keepdims=True)) / scores.std() + rng.normal(0, 1, scores.shape)
    sharpened = [softmax(model / temperature, axis=1) for temperature in np.geomspace(0.3, 3, 6)]
    return named(share * each + (1 - share) * behavior for each in sharpened for share in np.linspace(0.6, 1, 5))


def thresholds(rng, scores, behavior):
    """The action 1 wherever a noisy model's gain passes a threshold, and else the action 0."""
    gain = (scores[:, 1] - scores[:, 0]) / scores.std() + rng.normal(0, 1, len(scores))
    cuts = np.quantile(gain, np.linspace(0.1, 0.9, POLICIES))
    return named(greedy((gain > cut).astype(int), scores.shape[1]) for cut in cuts)


def unrelated(rng, scores, behavior):
    """Each has a model of its own, of a quality of its own."""
    models = (scores / scores.std() + rng.normal(0, noise, scores.shape) for noise in np.geomspace(1, 10, POLICIES))
    return named(greedy(model.argmax(axis=1), scores.shape[1], 0.1) for model in models)


def payments(rng, means):
    """One row in 20 pays, and the amounts are lognormal."""
    return clicks(rng, means / 20) * rng.lognormal(-0.5, 1, len(means)) * 20


def bandit(rows, policies, rate, effect, actions=4, skew=0.0, rewards=clicks, change=None):
    """`skew` spreads the logger's probabilities. `change` makes a variant of the finished problem."""

    def build(rng, has_effect):
        scores = rng.normal(size=(CONTEXTS, actions))
        means = rate * rng.uniform(0.5, 1.5, (CONTEXTS, 1)) * (1 + has_effect * effect * np.tanh(scores))
        behavior = softmax(skew * rng.normal(size=scores.shape), axis=1)
        targets = policies(rng, scores, behavior)

        def draw(rng):
            context, action = cell = cells_of(rng, behavior, rows)
            log = {"context": context, "action": action, "behavior_prob": behavior[cell]}
            log["reward"] = rewards(rng, means[cell])
            return log | {f"target_prob_{name}": policy[cell] for name, policy in targets.items()}

        lifts = {name: value_of(policy, means) - value_of(behavior, means) for name, policy in targets.items()}
        sweep = Sweep(draw, lifts, {"bandit": True})
        return change(sweep, targets, behavior, means) if change else sweep

    return build


def against_a_baseline(sweep, *_):
    lifts = {name: lift - sweep.lifts["p25"] for name, lift in sweep.lifts.items() if name != "p25"}
    return Sweep(sweep.draw, lifts, sweep.settings | {"baseline": "p25"})


def as_cost(sweep, *_):
    def draw(rng):
        log = sweep.draw(rng)
        return log | {"reward": 1 - log["reward"]}

    return Sweep(
        draw, {name: -lift for name, lift in sweep.lifts.items()}, sweep.settings | {"rewards": ["reward:min"]}
    )


def as_ratio(sweep, targets, behavior, means):
    """Clicks per view. A context's chance of a view is the same for every action."""
    views = np.linspace(0.2, 0.8, CONTEXTS)[:, None]

    def draw(rng):
        log = sweep.draw(rng)
        seen = clicks(rng, views[log["context"], 0])
        return log | {"views": seen, "clicks": log["reward"] * seen}

    logged = value_of(behavior, means * views)
    lifts = {name: (value_of(policy, means * views) - logged) / views.mean() for name, policy in targets.items()}
    return Sweep(draw, lifts, sweep.settings | {"ratios": {"rate": "clicks/views"}}, "rate")


def downsampled(sweep, *_):
    """One in five of the rows without a click is kept."""

    def draw(rng):
        log = sweep.draw(rng)
        log["sample_weight"] = np.where(log["reward"] > 0, 1.0, 5.0)
        kept = rng.random(len(log["reward"])) < 1 / log["sample_weight"]
        return {name: values[kept] for name, values in log.items()}

    return Sweep(draw, sweep.lifts, sweep.settings)


def clustered(users):
    def change(sweep, _, behavior, means):
        """Each user likes some actions more than others do."""

        def draw(rng):
            log = sweep.draw(rng)
            user = rng.integers(0, users, len(log["reward"]))
            tastes = rng.normal(0, 0.5, (users, CONTEXTS // 20, behavior.shape[1]))
            return log | {"user": user, "reward": log["reward"] + tastes[user, log["context"] // 20, log["action"]]}

        return Sweep(draw, sweep.lifts, sweep.settings | {"cluster": "user"})

    return change


def at_any_time(sweep, *_):
    return Sweep(sweep.draw, sweep.lifts, sweep.settings | {"anytime": 5000})


def episodes(count, horizon):
    def build(rng, has_effect):
        process = Process.random(rng, 10, 3, stop=0.1)
        scores = process.rewards.copy()
        if not has_effect:
            process.rewards[:] = process.rewards[:, :1]
            process.moves[:] = process.moves[:, :1]
        behavior = np.full(scores.shape, 1 / 3)
        targets = {name: 0.3 * each + 0.7 * behavior for name, each in grid(rng, scores, behavior).items()}

        def draw(rng):
            log = process.log(rng, behavior, count, horizon)
            for name, policy in targets.items():
                log |= target_columns(log, policy, name=f"_{name}")
            return log

        logged = process.value(behavior, horizon=horizon)
        lifts = {name: process.value(policy, horizon=horizon) - logged for name, policy in targets.items()}
        return Sweep(draw, lifts, {"horizon": horizon})

    return build


TUNING = {
    "grid, clicks": bandit(4000, grid, 0.2, 0.3),
    "unrelated, clicks": bandit(4000, unrelated, 0.2, 0.4),
    "grid, 15 clicks": bandit(3000, grid, 0.005, 0.95),
    "grid, 15 users": bandit(3000, grid, 1.0, 0.4, rewards=noisy(1), change=clustered(15)),
}
HELD_OUT = {
    "unrelated, normal rewards": bandit(5000, unrelated, 1.0, 0.2, actions=3, rewards=noisy(1)),
    "grid, normal rewards": bandit(5000, grid, 1.0, 0.1, actions=6, rewards=noisy(1)),
    "thresholds, clicks": bandit(6000, thresholds, 0.1, 0.5, actions=2),
    "unrelated, 30 clicks": bandit(6000, unrelated, 0.005, 0.95, actions=5),
    "thresholds, 8 clicks": bandit(2000, thresholds, 0.004, 0.95, actions=2),
    "grid, 60 clicks, heavy weights": bandit(6000, grid, 0.01, 0.95, actions=8, skew=1.0),
    "grid, lognormal payments": bandit(8000, grid, 1.0, 0.8, rewards=payments),
    "grid, 150 rows": bandit(150, grid, 0.3, 0.9, actions=2),
    "unrelated, rare losses (:min)": bandit(3000, unrelated, 0.02, 0.95, change=as_cost),
    "grid, --baseline": bandit(5000, grid, 0.2, 0.5, change=against_a_baseline),
    "thresholds, a ratio": bandit(5000, thresholds, 0.2, 0.5, actions=2, change=as_ratio),
    "grid, sample weights": bandit(20_000, grid, 0.03, 0.4, change=downsampled),
    "thresholds, 10 users": bandit(3000, thresholds, 1.0, 0.5, 2, rewards=noisy(1), change=clustered(10)),
    "unrelated, 200 users": bandit(4000, unrelated, 1.0, 0.3, rewards=noisy(1), change=clustered(200)),
    "grid, --anytime": bandit(5000, grid, 0.2, 0.45, change=at_any_time),
    "grid, episodes of 8 steps": episodes(800, 8),
}
HALVES = {"held-out": HELD_OUT, "tuning": TUNING}


@dataclass
class Outcomes:
    """Shares of the runs, but for `tied`."""

    named: float
    named_by_bonferroni: float
    best_is_tied: float
    missed: float  # a policy is named, and its interval misses its lift
    tied: float  # the mean size of the set


def outcomes(name, build, has_effect, runs):
    return Outcomes(*np.mean(list(islice(trials(name, build, has_effect), runs)), axis=0))


def trials(name, build, has_effect):
    """The fields of `Outcomes`, for one log after another. The output tables are not made, which saves time."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    sweep = build(rng, has_effect)
    config = Config(**sweep.settings)
    stages = Stages(config)
    best = (min if config.is_cost(sweep.metric) else max)(sweep.lifts, key=sweep.lifts.get)
    while True:
        sums = stages.sum(stages.assemble(stages.check([pa.table(sweep.draw(rng))])))
        with np.errstate(all="ignore"):
            candidates = Contenders(decisions_of(sums, config, None, sweep.metric))
            choice = choice_among({sweep.metric: candidates}, sweep.metric, [], "")
            by_bonferroni = _any_is_better(candidates)
        policy = choice["policy"]
        missed = policy is not None and not choice["lift_ci_low"] <= sweep.lifts[policy] <= choice["lift_ci_high"]
        yield policy is not None, by_bonferroni, best in choice["tied"], missed, len(choice["tied"])


def _any_is_better(candidates):
    """By the `decision` of `estimates`."""
    return any(candidates.decisions[policy].by(answer)[0] == BETTER for policy, answer in candidates.answers.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("half", nargs="?", default="held-out", choices=HALVES)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--only", default="", help="the families whose name holds this")
    arguments = parser.parse_args()

    def rows():
        for name, build in HALVES[arguments.half].items():
            if arguments.only in name:
                null, real = (outcomes(name, build, has_effect, arguments.runs) for has_effect in (False, True))
                shares = null.named, null.best_is_tied, real.named, real.named_by_bonferroni, real.best_is_tied
                held = f"{1 - real.missed / real.named:.1%}" if real.named else "-"
                yield name, *(f"{share:.1%}" for share in (*shares, real.missed)), held, f"{real.tied:.1f}"

    header = ["family", "no effect: named", "a given one is tied", "effects: named", "by Bonferroni", "best is tied"]
    print_table([*header, "named and missed", "held if named", "size of tied"], rows())


if __name__ == "__main__":
    main()
