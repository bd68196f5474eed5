"""An estimate for each cell, and its interval."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from ope_beam.arrays import Bools, Floats
from ope_beam.estimation.inference.jumps import Reach


@dataclass(frozen=True)
class Estimate:
    """NaN stands for undefined."""

    value: Floats
    error: Floats
    degrees_of_freedom: Floats
    progress: Floats | None = None  # for anytime-valid intervals: the episodes so far over those planned
    jumps: Reach = field(default_factory=Reach)  # how far one more large score would move the value
    bias: Reach = field(default_factory=Reach)  # how far the truth may lie from it, however large the log
    # For a quotient: at a signed distance m from the value, the variance is greater by tilt m + growth m^2.
    tilt: Floats | float = 0.0
    growth: Floats | float = 0.0

    def as_quotient(self, denominator: Estimate, covariance: Floats | float) -> Estimate:
        """Allows for the error of its denominator B, given their covariance (Fieller 1954).

        A value further by m would leave the residual -m B, whose error is the quotient's minus m times that of B.
        """
        return replace(
            self,
            tilt=self.tilt - 2 * covariance / denominator.value,
            growth=self.growth + (denominator.error / denominator.value) ** 2,
        )

    def quantile(self, confidence: float) -> Floats:
        """The number of standard errors in a margin."""
        level = (1 + confidence) / 2
        distinct, places = np.unique(self.degrees_of_freedom, return_inverse=True)
        quantile = stdtrit(distinct, level)[places]
        if self.progress is None:
            return quantile
        # The asymptotic confidence sequence of Waudby-Smith et al. (2024), in place of the normal quantile.
        log_term = -2 * np.log(1 - confidence)
        time = self.progress * (log_term + np.log1p(log_term))
        return quantile * np.sqrt((1 + 1 / time) * (np.log1p(time) + log_term)) / ndtri(level)

    def margin(self, confidence: float) -> Floats:
        """The plain margin, from the standard error alone."""
        return self.quantile(confidence) * self.error

    def margins(self, confidence: float) -> Reach:
        """Each solves m^2 = z^2 times the variance at m, and then allows for the bias.

        That variance is error^2 + jump m, and more for a quotient. If a denominator may be 0, no m solves it.
        """
        z = self.quantile(confidence)
        room = 1 - z**2 * self.growth
        z_squared = z**2 / np.where(room > 0, room, np.nan)

        def solved(slope: Floats | float) -> Floats:
            shift = z_squared * slope / 2
            return shift + np.hypot(shift, np.sqrt(z_squared) * self.error)

        return Reach(solved(self.jumps.down - self.tilt), solved(self.jumps.up + self.tilt)).plus(self.bias)

    def interval(self, confidence: float) -> tuple[Floats, Floats]:
        margins = self.margins(confidence)
        return self.value - margins.down, self.value + margins.up

    def differs(self, expected: float, errors: float) -> Bools:
        """Whether the value is as surprising as a normal one that is so many errors from `expected`.

        An undefined error shows nothing. A test is made once, so it is never widened for --anytime.
        """
        once = replace(self, progress=None)
        low, high = once.interval(2 * ndtr(errors) - 1)
        return (expected < low) | (expected > high)


@dataclass
class Interval:
    """An estimate at one level, as the tables show it."""

    value: Floats
    error: Floats
    low: Floats
    high: Floats

    @classmethod
    def of(cls, estimate: Estimate, confidence: float) -> Interval:
        return cls(estimate.value, estimate.error, *estimate.interval(confidence))

    def is_apart_from(self, other: Interval) -> Bools:
        return (self.low > other.high) | (other.low > self.high)

    def covering(self, other: Interval) -> Interval:
        return Interval(self.value, self.error, np.minimum(self.low, other.low), np.maximum(self.high, other.high))
