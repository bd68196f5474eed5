"""Figures that say how well the logger covers a policy."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ope_beam.arrays import Floats, Ints, ranges, starts_of
from ope_beam.estimation.estimators.checks import mean_weight
from ope_beam.estimation.inference.statistics import Statistics
from ope_beam.estimation.sums.moments import POLICY_WEIGHT
from ope_beam.estimation.sums.segments import HeaviestWeights

_SHORTEST_TAIL = 20
_FITTED_AT_A_TIME = 500


@dataclass
class OverlapFigures:
    """Named as the columns of `overlap`. NaN stands for unknown."""

    episodes: Floats
    steps: Floats
    ess: Floats
    mean_weight: Floats
    mean_weight_std_error: Floats
    max_weight_share: Floats
    unsupported_mass: Floats
    marginal_ess: Floats  # of u, in steps

    @classmethod
    def of(cls, statistics: Statistics) -> Self:
        sums, mean = statistics.sums, statistics.of(mean_weight)
        total = statistics.moments.total(POLICY_WEIGHT)  # in units of the largest weight
        unknown = np.full(len(total), np.nan)
        return cls(
            episodes=statistics.episodes,
            steps=sums.steps,
            ess=statistics.moments.ess(POLICY_WEIGHT),
            mean_weight=mean.value,
            mean_weight_std_error=mean.error,
            max_weight_share=np.where(total > 0, 1 / total, np.nan),
            unsupported_mass=unknown if sums.unsupported is None else sums.unsupported / sums.represented_steps,
            marginal_ess=sums.visits.total**2 / sums.visits.squares if sums.visits else unknown,
        )


class WeightsByStep(NamedTuple):
    """A row for each step of each cell, in that order. Finished episodes keep their last weight."""

    cells: Ints
    steps: Ints
    ess: Floats
    mean_weight: Floats


def weights_by_step(statistics: Statistics) -> WeightsByStep:
    if statistics.config.bandit:
        cells = np.arange(len(statistics.episodes))
        ess = statistics.moments.ess(POLICY_WEIGHT)
        return WeightsByStep(cells, np.zeros_like(cells), ess, statistics.of(mean_weight).value)
    lengths = statistics.by_step.weights.lengths
    cells = np.repeat(np.arange(len(lengths)), lengths)
    weights = statistics.by_step.weights.with_finished(1)
    squares = statistics.by_step.squares.with_finished(1)
    ess = weights.sums**2 / squares.sums * np.exp(2 * weights.log_unit - squares.log_unit)
    mean = np.exp(np.log(weights.sums[:, 0] / statistics.moments.represented[cells]) + weights.log_unit[:, 0])
    return WeightsByStep(cells, ranges(np.zeros_like(lengths), lengths), np.where(weights.sums > 0, ess, 0)[:, 0], mean)


def thinned(by_step: WeightsByStep, most: int) -> WeightsByStep:
    """Up to about `most` evenly spaced steps of each cell, and its last."""
    lengths = np.bincount(by_step.cells)[by_step.cells]
    spacing = np.ceil(lengths / most).astype(int)
    kept = (by_step.steps % spacing == 0) | (by_step.steps == lengths - 1)
    return WeightsByStep(*(column[kept] for column in by_step))


def pareto_k(heaviest: HeaviestWeights, episodes: Floats) -> Floats:
    """The shape of a generalized Pareto fit to each cell's largest weights. NaN for short or tied tails.

    The tail's length follows Vehtari et al. (2024). The next weight after it is the threshold.
    """
    lengths = np.minimum(np.minimum(episodes / 5, 3 * np.sqrt(episodes)), heaviest.MOST - 1).astype(int)
    starts = starts_of(heaviest.counts)
    shapes = np.full(len(lengths), np.nan)
    for length in np.unique(lengths[lengths >= _SHORTEST_TAIL]):
        alike = np.flatnonzero(lengths == length)
        for cells in np.split(alike, range(_FITTED_AT_A_TIME, len(alike), _FITTED_AT_A_TIME)):
            logs = heaviest.key[starts[cells, None] + np.arange(length, -1, -1)]  # ascending
            weights = np.exp(logs - logs[:, -1:])
            excess = weights[:, 1:] - weights[:, :1]
            has_few_ties = (np.diff(logs, axis=1) > 1e-9).mean(axis=1) >= 0.9
            shapes[cells[has_few_ties]] = _pareto_shape(excess[has_few_ties])
    return shapes


def _pareto_shape(excess: Floats) -> Floats:
    """The estimate of Zhang and Stephens (2009), for each row of ascending excesses x.

    With theta = -shape / scale, the likeliest shape is mean log(1 - theta x). Theta is its posterior mean over a grid.
    """
    length = excess.shape[1]
    points = 20 + int(np.sqrt(length))
    spacing = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    first_quartile = excess[:, [int(length / 4 + 0.5) - 1]]
    thetas = 1 / excess[:, -1:] + spacing / (3 * first_quartile)

    shapes = np.log1p(-thetas[:, :, None] * excess[:, None, :]).mean(axis=2)
    log_likelihood = length * (np.log(-thetas / shapes) - shapes - 1)
    posterior = np.exp(log_likelihood - log_likelihood.max(axis=1, keepdims=True))
    theta = (thetas * posterior).sum(axis=1) / posterior.sum(axis=1)
    return np.log1p(-theta[:, None] * excess).mean(axis=1)
