"""The smooth model: how often it is `reliable` and misses, and its time and memory on large logs.

Usage: python -m benchmarks.smooth coverage [--runs N] [--problem NAME]...
       python -m benchmarks.smooth size [--millions 1 10]

None of these problems was used to set the model's constants or a verdict's limits. The truth is a simulated mean.
"""

import argparse
import resource
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import special, stats

from benchmarks.timing import DATA, evaluate_command, measure, print_table
from ope_beam import evaluate

TRUTH_EPISODES = 400_000
FILE_EPISODES = 12_500


def vectors(batch):
    return batch["x"].combine_chunks().flatten().to_numpy().reshape(len(batch), -1)


@dataclass(frozen=True)
class Coin:
    """Takes action 1 with the probability expit(logit(x))."""

    logit: Callable
    columns = ("x",)

    def act(self, x, rng):
        chance = special.expit(self.logit(x))
        actions = rng.random(len(x)) < chance
        return actions.astype(int), np.where(actions, chance, 1 - chance)

    def __call__(self, batch):
        chance = special.expit(self.logit(vectors(batch)))
        return np.column_stack([1 - chance, chance])


@dataclass(frozen=True)
class Dial:
    """Takes a normal action around mean(x)."""

    mean: Callable
    scale: float
    columns = ("x",)

    def act(self, x, rng):
        noise = rng.normal(size=len(x))
        return self.mean(x) + self.scale * noise, np.exp(-(noise**2) / 2) / (self.scale * np.sqrt(2 * np.pi))

    def __call__(self, batch):
        return stats.norm(self.mean(vectors(batch)), self.scale)


@dataclass(frozen=True)
class VectorProblem:
    move: Callable  # of the states, the actions and a generator: the next states, the rewards, and whether each ends
    logger: Coin | Dial
    target: Coin | Dial
    size: int  # of a state
    episodes: int
    settings: dict = field(default_factory=dict)
    time_limit: int = 10_000
    hidden: int = 0  # the last numbers of the state are not logged

    def steps(self, policy, episodes, time_limit, rng):
        ids, x = np.arange(episodes), rng.normal(size=(episodes, self.size))
        for step in range(time_limit):
            seen = np.ascontiguousarray(x[:, : self.size - self.hidden])
            actions, probs = policy.act(seen, rng)
            following, rewards, ends = self.move(x, actions, rng)
            columns = {"episode_id": ids, "step": np.full(len(ids), step), "action": actions, "behavior_prob": probs}
            columns |= {"x": pa.FixedSizeListArray.from_arrays(seen.ravel(), seen.shape[1]), "reward": rewards}
            if self.time_limit < VectorProblem.time_limit:
                columns |= {"done": ends, "truncated": np.full(len(ids), step == time_limit - 1)}
            yield columns
            ids, x = ids[~ends], following[~ends]
            if not len(ids):
                return

    def log(self, rng, episodes=None):
        steps = self.steps(self.logger, episodes or self.episodes, self.settings.get("horizon", self.time_limit), rng)
        return pa.concat_tables(map(pa.table, steps))

    def value(self, policy, episodes=TRUTH_EPISODES):
        discount = self.settings.get("discount", 1)
        length = self.settings.get("horizon", 1000 if discount == 1 else int(np.log(1e-4) / np.log(discount)))
        steps = self.steps(policy, episodes, length, np.random.default_rng(0))
        return sum(discount**step * columns["reward"].sum() for step, columns in enumerate(steps)) / episodes

    def config(self, **settings):
        fit = {"fit": ["q", "ratio"], "q_model": "smooth", "features": ["x"]}
        kind = {"policies": {"new": self.target}, "densities": isinstance(self.target, Dial)}
        return fit | kind | self.settings | settings


def price(x, actions, rng):
    """One decision, with a sale that gets rarer as the price rises."""
    sells = rng.random(len(x)) < special.expit(-1 + np.sin(2 * x[:, 0]) + x[:, 1] - actions)
    return x, sells * (3 + actions), np.ones(len(x), bool)


def tank(x, actions, rng):
    """A level to be held at 0, against an inflow that wanders."""
    level, inflow = x.T
    following = np.column_stack([0.9 * level + 0.3 * inflow + 0.5 * np.tanh(actions), 0.8 * inflow])
    rewards = -np.abs(level) - 0.1 * actions**2
    return following + 0.3 * rng.normal(size=x.shape), rewards, np.zeros(len(x), bool)


def cliff(x, actions, rng):
    """Moving right pays, up to an edge. The other numbers do nothing."""
    following = 0.85 * x + 0.4 * rng.normal(size=x.shape)
    following[:, 0] += 0.6 * actions - 0.3
    falls = x[:, 0] > 1.5
    rewards = np.where(falls, -3, 1 + x[:, 0]) + rng.normal(size=len(x))
    return following, rewards, falls | (rng.random(len(x)) < 0.1)


def ripple(x, actions, rng):
    """The better action changes faster than a basis can follow."""
    rewards = 1 + (2 * actions - 1) * np.sin(9 * x[:, 0] + 7 * x[:, 1]) + 0.3 * rng.normal(size=len(x))
    return 0.7 * x + 0.7 * rng.normal(size=x.shape), rewards, rng.random(len(x)) < 0.3


def fatigue(x, actions, rng):
    """Acting pays now, and wears down a number that is not logged."""
    following = np.column_stack([0.7 * x[:, 0] + 0.7 * rng.normal(size=len(x)), 0.9 * x[:, 1] + 0.4 * actions])
    rewards = 2 + actions * np.cos(x[:, 0]) - 0.5 * x[:, 1] + 0.5 * rng.normal(size=len(x))
    return following, rewards, rng.random(len(x)) < 0.12


def wells(x, actions, rng):
    """Two basins, of which one pays. It never ends."""
    drift = 0.3 * (np.tanh(2 * x) - x) + 0.2 * (actions[:, None] - 0.5)
    rewards = (x[:, 0] > 0) * (rng.random(len(x)) < 0.6) * 1.0
    return x + drift + 0.35 * rng.normal(size=x.shape), rewards, np.zeros(len(x), bool)


def steady(logit):
    return Coin(lambda x: np.full(len(x), float(logit)))


_PRICES = Dial(lambda x: 0.2 * x[:, 1], 0.8), Dial(lambda x: 0.6 * x[:, 1] - 0.3, 0.4)
_VALVES = Dial(lambda x: -0.3 * x[:, 0], 1.0), Dial(lambda x: -0.6 * x[:, 0], 0.8)
_CLIFF = VectorProblem(cliff, steady(0), Coin(lambda x: 0.2 - 0.3 * x[:, 0]), 2, 400)
_WELLS = VectorProblem(wells, steady(0), steady(0.4), 2, 250, {"discount": 0.8}, time_limit=15)
PROBLEMS = {
    "price, a continuous bandit": VectorProblem(price, *_PRICES, 2, 3000, {"horizon": 1}),
    "tank, continuous with a horizon": VectorProblem(tank, *_VALVES, 2, 500, {"horizon": 6}),
    "cliff, near target": _CLIFF,
    "cliff, far target": replace(_CLIFF, target=Coin(lambda x: 1 - 1.5 * x[:, 0])),
    "cliff, 10 idle features": replace(_CLIFF, size=11),
    "ripple": VectorProblem(ripple, steady(0), Coin(lambda x: 0.5 * np.sin(9 * x[:, 0] + 7 * x[:, 1])), 2, 1000),
    "fatigue, a hidden state": VectorProblem(fatigue, steady(0), steady(0.4), 2, 400, hidden=1),
    "wells, cut late": _WELLS,
    "wells, cut early": replace(_WELLS, settings={"discount": 0.95}),
}


def coverage_rows(name, runs):
    problem, rng = PROBLEMS[name], np.random.default_rng(1)
    truth = problem.value(problem.target)
    lift = truth - problem.value(problem.logger)
    found = defaultdict(list)
    for _ in range(runs):
        for row in evaluate(problem.log(rng), problem.config()).estimates.to_pylist():
            if row["estimator"] in ("dr", "marginal_dr"):
                is_reliable = row["verdict"] == "reliable"
                misses = is_reliable and not row["ci_low"] <= truth <= row["ci_high"]
                misses_lift = is_reliable and not row["lift_ci_low"] <= lift <= row["lift_ci_high"]
                found[row["estimator"]].append((is_reliable, misses, misses_lift, (row["value"] / truth - 1) ** 2))
    for estimator, runs_found in found.items():
        *shares, mean_square = np.mean(runs_found, axis=0)
        yield name, estimator, *(f"{share:.1%}" for share in (*shares, np.sqrt(mean_square)))


LARGE = replace(_CLIFF, size=4)
LARGE_TARGET = LARGE.target


def size_row(millions):
    folder = DATA / f"smooth-{millions:g}M"
    if not folder.exists():
        folder.mkdir(parents=True)
        rng, rows, episodes = np.random.default_rng(0), 0, 0
        while rows < millions * 1e6:
            log = LARGE.log(rng, FILE_EPISODES)
            pq.write_table(
                log.set_column(0, "episode_id", [log["episode_id"].to_numpy() + episodes]), folder / f"{rows}.parquet"
            )
            rows, episodes = rows + len(log), episodes + FILE_EPISODES
    flags = "--fit=q --fit=ratio --q-model=smooth --feature=x --policy=new=benchmarks.smooth:LARGE_TARGET"
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    cost = measure(evaluate_command(folder, *flags.split()))
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return f"{millions:g}M", f"{cost.gigabytes:.2f} GB", f"{seconds:.0f} s", f"{seconds / millions:.1f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=("coverage", "size"))
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--problem", action="append", choices=PROBLEMS)
    parser.add_argument("--millions", type=float, nargs="+", default=(1, 10))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.study == "size":
        print_table(("steps", "peak memory", "CPU time", "per million"), map(size_row, arguments.millions))
    else:
        rows = (row for name in arguments.problem or PROBLEMS for row in coverage_rows(name, arguments.runs))
        print_table(("problem", "estimator", "reliable", "and missed the value", "and missed the lift", "RMSE"), rows)


if __name__ == "__main__":
    main()
