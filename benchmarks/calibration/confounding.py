"""Usage: python -m benchmarks.calibration.confounding [--runs N] [--only TEXT]

How often the bounds behind `confounding_limit` hold the true lift, at the strength of a confounder that is simulated.
It has that whole strength in every row. Where it also decides the reward, the truth is at the bounds' edge.
"""

import argparse
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from scipy.special import expit

from benchmarks.calibration.problem import by_column, clicks, noisy
from benchmarks.timing import print_table
from ope_beam import Config
from ope_beam.estimation.inference.confounding import Sensitivity
from ope_beam.estimation.inference.contenders import Contenders
from ope_beam.estimation.inference.decisions import decisions_of
from ope_beam.stages import Stages

CONTEXTS = 6
LEVELS = np.linspace(-1, 1, CONTEXTS)


@dataclass
class Confounded:
    """Two actions. The mean reward is `unit` (2 + level / 2 + effect action + push hidden)."""

    strength: float
    rows: int = 4000
    push: float = 1.0
    effect: float = 0.3
    unit: float = 1.0
    rewards: Callable = field(default_factory=lambda: noisy(0.01))
    slope: float = 1.0  # of the logger's log odds in the level
    treats: np.ndarray = field(default_factory=lambda: np.ones(CONTEXTS))  # the target's chance of the action 1
    baseline: np.ndarray | None = None
    users: int | None = None  # each has one context, and one value of the confounder
    keeps: float = 1.0  # the share of the rows of the action 0
    on_features: bool = False

    def __post_init__(self):
        log_odds = self.slope * LEVELS
        self.chances = expit(log_odds[:, None] + np.log(self.strength) * np.array([-1, 1]))  # by context and hidden
        self.hidden_share = (expit(log_odds) - self.chances[:, 0]) / (self.chances[:, 1] - self.chances[:, 0])
        reference = expit(log_odds) if self.baseline is None else self.baseline
        self.lift = self.unit * self.effect * (self.treats - reference).mean()

    def draw(self, rng):
        user = rng.integers(0, self.users, self.rows) if self.users else np.arange(self.rows)
        contexts = rng.integers(0, CONTEXTS, self.rows)
        context, hidden = contexts[user], clicks(rng, self.hidden_share[contexts]).astype(int)[user]
        action = clicks(rng, self.chances[context, hidden]).astype(int)
        means = self.unit * (2 + LEVELS[context] / 2 + self.effect * action + self.push * hidden)
        log = {"context": context, "action": action, "reward": self.rewards(rng, means), "user": user}
        log |= {"level": LEVELS[context]} if self.on_features else {"state": context}
        if self.keeps == 1:
            return pa.table(log)
        log["sample_weight"] = np.where(action, 1, 1 / self.keeps)
        return pa.table(log).filter(rng.random(self.rows) < 1 / log["sample_weight"])

    @property
    def config(self):
        chances = {"target": self.treats} | ({} if self.baseline is None else {"old": self.baseline})
        policies = {name: by_column(np.column_stack([1 - own, own]), "context") for name, own in chances.items()}
        return Config(
            bandit=True,
            fit=["q", "behavior"],
            policies=policies,
            baseline=None if self.baseline is None else "old",
            cluster="user" if self.users else None,
            features=["level"] if self.on_features else [],
        )


FAMILIES = {
    "1.2, at the edge": Confounded(1.2),
    "2, at the edge": Confounded(2),
    "5, at the lower edge": Confounded(5, push=-1),
    "2, at the edge, 300 rows": Confounded(2, rows=300),
    "2, at the edge, heavy weights": Confounded(2, slope=3),
    "2, noisy rewards": Confounded(2, rewards=noisy(1)),
    "2, 25 clicks": Confounded(2, push=6, unit=0.00125, rewards=clicks),
    "3, a mixed policy": Confounded(3, treats=np.linspace(0.9, 0.3, CONTEXTS)),
    "2, --baseline": Confounded(2, baseline=np.zeros(CONTEXTS)),
    "2, 150 users": Confounded(2, users=150),
    "2, sample weights": Confounded(2, keeps=0.25, treats=np.zeros(CONTEXTS)),
    "2, fitted on a feature": Confounded(2, rows=2000, on_features=True),
}


def sensitivity_of(log, config):
    """Of the target's headline; None if that is not reliable."""
    stages = Stages(config)
    batch = stages.assemble(stages.check([log]))
    sums = stages.sum(batch, stages.fit(stages.fit_sums(batch)))
    with np.errstate(all="ignore"):
        candidates = Contenders(decisions_of(sums, config, None, "reward"))
        return Sensitivity.of(candidates.decisions["target"].estimates, candidates.answers["target"])


def coverage(name, runs):
    """The share of reliable runs; and among those, how often the plain interval and the bounds hold the lift."""
    problem, rng, held = FAMILIES[name], np.random.default_rng(zlib.crc32(name.encode())), []
    for _ in range(runs):
        sensitivity = sensitivity_of(problem.draw(rng), problem.config)
        if sensitivity:
            bounds = (sensitivity.bounds(strength, 0.95) for strength in (1, problem.strength))
            held.append([low <= problem.lift <= high for low, high in bounds])
    return len(held) / runs, *np.mean(held, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--only", default="", help="the families whose name holds this")
    arguments = parser.parse_args()

    def rows():
        for name, problem in FAMILIES.items():
            if arguments.only in name:
                runs = arguments.runs // 5 if problem.on_features else arguments.runs
                yield name, runs, *(f"{share:.1%}" for share in coverage(name, runs))

    print_table(["strength, and log", "runs", "reliable", "the plain interval holds", "the bounds hold"], rows())


if __name__ == "__main__":
    main()
