"""A policy's lift over its baseline: in the metric's units, in percent, and the episodes that it takes to see one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from ope_beam.arrays import Floats
from ope_beam.estimation.estimators.terms import Combination, plus
from ope_beam.estimation.inference.combinations import Combinations
from ope_beam.estimation.inference.estimate import Estimate, Interval

POWER = 0.8


@dataclass
class Lift:
    """By one estimator, paired with the *base*: the baseline's value by the same estimator, or the logged mean."""

    estimate: Estimate
    base: Estimate
    terms: Combinations
    difference: Combination  # of those terms, with the lift's error
    reference: Combination  # with the base's error
    is_cost: bool
    variance_at_random: Callable[[], Floats | float]  # per episode, if weights and outcomes were paired at random

    def relative(self, confidence: float) -> Interval:
        """lift / |base|, which needs a base that is clearly not 0."""
        is_clear = np.abs(self.base.value) > self.estimate.quantile(confidence) * self.base.error
        interval = Interval.of(self._relative, confidence)
        error, low, high = (np.where(is_clear, each, np.nan) for each in (interval.error, interval.low, interval.high))
        return Interval(interval.value, error, low, high)

    @cached_property
    def _relative(self) -> Estimate:
        lift, base = self.estimate, self.base
        linearized = plus(self.difference, self.reference, -lift.value / base.value)
        covariance = self.terms.covariances([linearized, self.reference])[:, 0, 1]
        size = np.where(base.value == 0, np.nan, np.abs(base.value))
        return replace(
            lift,
            value=lift.value / size,
            error=self.terms.estimate(linearized).error / size,
            jumps=lift.jumps.scaled(1 / size),
            bias=lift.bias.scaled(1 / size),
        ).as_quotient(base, covariance / size)

    def episodes_needed(self) -> Floats:
        """How many make the interval exclude 0, with 80% power, if the policy is better by `detect_lift`."""
        config, episodes, lift = self.terms.config, self.terms.episodes, self.estimate
        wanted = config.detect_lift * np.abs(self.base.value)
        jumps = (lift.jumps.reversed() if self.is_cost else lift.jumps).scaled(episodes)
        gain = -lift.value if self.is_cost else lift.value

        # Each large score that a greater lift brings adds to the variance, as it does along the interval.
        variance = lift.error**2 * episodes
        variance = variance + np.fmax(jumps.up - jumps.down, 0) * np.fmax(wanted - gain, 0)
        variance = np.fmax(variance, self._variance_if_unlucky())
        spread = ndtri((1 + config.confidence) / 2) * np.sqrt(variance + jumps.down * wanted)
        needed = ((spread + ndtri(POWER) * np.sqrt(variance)) / wanted) ** 2
        return np.where(lift.error > 0, np.ceil(needed), np.nan)

    def _variance_if_unlucky(self) -> Floats:
        """Per episode: that of weights and outcomes paired at random, as far as the log cannot rule it out."""
        lift, confidence = self.estimate, self.terms.config.confidence
        margins = lift.margins(confidence)
        widest = np.fmax(margins.down - lift.bias.down, margins.up - lift.bias.up)
        plausible = (widest / lift.quantile(confidence)) ** 2
        return np.fmin(self.variance_at_random(), plausible * self.terms.episodes)
