"""The Cressie-Read interval, for bounded weights and returns (Karampatziakis, Langford and Mineiro 2020).

It is the range of mean W G over reweightings of the sample that have mean weight 1 and stay within a chi-squared
distance. One episode is added at the edge of what is possible, to stand for the tail that was never drawn: its weight
is 0 or the largest, and its return is the end of the range that is being sought.

With e = W (G - end), which is 0 for that episode, the answer is a regression of e on W. Making the mean weight 1 moves
the estimate along the slope, and uses up (1 - mean W)^2 / var W of the distance. The rest of the distance moves it by
its square root times the residual standard deviation.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import fdtri

from ope_beam.arrays import Floats
from ope_beam.errors import InputError
from ope_beam.estimation.estimators.estimator import MEAN_WEIGHT
from ope_beam.estimation.estimators.importance import importance_sampling
from ope_beam.estimation.inference.statistics import Statistics

_UNBOUNDED = 1e15


class _Extended(NamedTuple):
    """The weights, with that of one more episode."""

    mean: Floats
    variance: Floats

    @property
    def distance(self) -> Floats:
        """At which their mean becomes 1."""
        return (1 - self.mean) ** 2 / self.variance


class _WeightsAndScores:
    """The means of W and W G, and the sums of their centred products."""

    def __init__(self, statistics: Statistics) -> None:
        moments, score = statistics.moments, importance_sampling.name
        self.n = n = moments.effective_size
        self.mean_weight = moments.value(MEAN_WEIGHT)
        self.mean_score = moments.value(score)
        self.weight_squares = moments.covariance(MEAN_WEIGHT, MEAN_WEIGHT) * n * (n - 1)
        self.score_squares = moments.covariance(score, score) * n * (n - 1)
        self.products = moments.covariance(score, MEAN_WEIGHT) * n * (n - 1)

    def extended(self, weight: Floats | float) -> _Extended:
        n = self.n
        squares = self.weight_squares + n * (weight - self.mean_weight) ** 2 / (n + 1)
        return _Extended((n * self.mean_weight + weight) / (n + 1), squares / (n + 1))

    def reach(self, end: float, weight: float, distance: Floats) -> tuple[Floats, Floats]:
        """The centre and the margin of what the reweightings give, for an extra episode of this return and weight."""
        n, weights = self.n, self.extended(weight)
        mean_e = self.mean_score - end * self.mean_weight
        e_squares = self.score_squares - 2 * end * self.products + end**2 * self.weight_squares
        e_times_weight = self.products - end * self.weight_squares
        variance_e = (e_squares + n * mean_e**2 / (n + 1)) / (n + 1)
        covariance = (e_times_weight - n * (weight - self.mean_weight) * mean_e / (n + 1)) / (n + 1)

        centre = end + n * mean_e / (n + 1) + (1 - weights.mean) * covariance / weights.variance
        residual_variance = np.maximum(variance_e - covariance**2 / weights.variance, 0)
        return centre, np.sqrt((distance - weights.distance) * residual_variance)


def interval(statistics: Statistics) -> dict[str, Floats]:
    """The columns `ci_low` and `ci_high`."""
    config = statistics.config
    ends = config.return_range or config.reward_range
    assert ends, "Config refuses cressie_read without a range"
    seen = np.exp(statistics.sums.heaviest.key.max())
    if config.max_weight and seen > config.max_weight * (1 + 1e-6):
        raise InputError(f"The log has a weight of {seen:.6g}, above --max-weight {config.max_weight:g}.")

    sample = _WeightsAndScores(statistics)
    heaviest = config.max_weight or _UNBOUNDED
    least_distance = sample.extended(np.where(sample.mean_weight < 1, heaviest, 0)).distance
    distance = least_distance + fdtri(1, sample.n, config.confidence) / (sample.n + 1)
    lowest, highest = ends
    lows = [np.subtract(*sample.reach(lowest, weight, distance)) for weight in (0, heaviest)]
    highs = [np.add(*sample.reach(highest, weight, distance)) for weight in (0, heaviest)]
    return {"ci_low": np.clip(np.fmin(*lows), *ends), "ci_high": np.clip(np.fmax(*highs), *ends)}
