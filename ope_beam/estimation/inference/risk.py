"""The distribution of a policy's return under self-normalized weights (Chandak et al. 2021), and its risk measures.

Each measure's error comes from its influence function: what an episode does to it, per unit of its share of weight.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ope_beam.arrays import Floats, starts_of
from ope_beam.estimation.sums.return_bins import Bins, ReturnBins


@dataclass
class Measure:
    value: float
    influence: Floats  # per bin
    low: float
    high: float


class Curve:
    """A distribution with each bin's mass at the bin's mean. Intervals allow for where in a bin it really lies."""

    def __init__(
        self, bins: Bins, weights: Floats, weighted_returns: Floats, square_weights: Floats, cross_weights: Floats
    ) -> None:
        self.lowest = bins.lowest
        self.highest = bins.highest
        self.points = np.clip(np.nan_to_num(weighted_returns / weights), self.lowest, self.highest)
        self.mass = weights / weights.sum()
        self.square_mass = square_weights / weights.sum() ** 2
        self.shared_mass = cross_weights / (weights.sum() * bins.episodes.sum())  # its own times the logger's
        self.cdf = np.cumsum(self.mass)

    def error(self, influence: Floats) -> float:
        return float(np.sqrt(self.square_mass @ influence**2))

    def lift_error(self, measure: Measure, logger: Curve, logged: Measure) -> float:
        """Of a measure minus the logger's."""
        covariance = self.shared_mass @ (measure.influence * logged.influence)
        variances = self.error(measure.influence) ** 2 + logger.error(logged.influence) ** 2
        if variances - 2 * covariance < 1e-13 * variances:
            return 0.0
        return float(np.sqrt(variances - 2 * covariance))

    def quantile(self, level: float, confidence: float) -> Measure:
        """Its interval is that of the CDF, read back through the CDF (Woodruff 1952)."""
        at = self._bin_at(level)
        bins = np.arange(len(self.cdf))
        on_cdf_after = (bins <= at) - self.cdf[at]
        on_cdf_before = (bins < at) - (self.cdf[at] - self.mass[at])
        margin = ndtri((1 + confidence) / 2) * max(self.error(on_cdf_after), self.error(on_cdf_before))
        low = self.lowest[self._bin_at(level - margin)]
        high = self.highest[self._bin_at(level + margin)]
        return_per_mass = (high - low) / (2 * margin) if margin else 0
        return Measure(self.points[at], -on_cdf_after * return_per_mass, low, high)

    def variance(self, confidence: float) -> Measure:
        squares = (self.points - self.mass @ self.points) ** 2
        value = float(self.mass @ squares)
        within_bins = self.mass @ (self.highest - self.lowest) ** 2 / 4  # at most
        return self._measure(value, squares - value, within_bins, confidence)

    def cvar(self, level: float, upper: bool, confidence: float) -> Measure:
        """The mean of the lowest `level` of returns, or of the highest (Rockafellar and Uryasev 2000)."""
        at = self._bin_at(1 - level if upper else level)
        offsets = self.points - self.points[at]
        in_tail = np.maximum(offsets, 0) if upper else np.minimum(offsets, 0)
        scores = self.points[at] + in_tail / level
        value = float(self.mass @ scores)
        within_edge_bin = min(self.mass[at] / level, 1) * (self.highest[at] - self.lowest[at])
        return self._measure(value, scores - value, within_edge_bin, confidence)

    def _bin_at(self, level: float) -> int:
        """The first with mass whose CDF reaches the level, up to rounding."""
        return min(int(np.searchsorted(self.cdf, max(level - 1e-12, 1e-300))), len(self.cdf) - 1)

    def _measure(self, value: float, influence: Floats, binning_error: float, confidence: float) -> Measure:
        margin = ndtri((1 + confidence) / 2) * self.error(influence) + binning_error
        return Measure(value, influence, value - margin, value + margin)


class Curves(NamedTuple):
    target: Curve
    logger: Curve


def curves_of(histograms: ReturnBins) -> Iterator[Curves]:
    """For each cell."""
    for start, count in zip(starts_of(histograms.counts), histograms.counts):
        bins = histograms.bins[start : start + count]
        yield Curves(
            target=Curve(bins, bins.weights, bins.weighted_returns, bins.square_weights, bins.cross_weights),
            logger=Curve(bins, bins.episodes, bins.returns, bins.square_episodes, bins.square_episodes),
        )
