"""An estimator's weights: whether they can carry an estimate, and how far off the probabilities behind them may be."""

from functools import cached_property

import numpy as np

from ope_beam.arrays import Bools, Floats
from ope_beam.config.log import LogOptions
from ope_beam.estimation.estimators.estimator import MEAN_WEIGHT
from ope_beam.estimation.inference.findings import Findings, Reason
from ope_beam.estimation.inference.jumps import Reach, jumps_of
from ope_beam.estimation.inference.statistics import Statistics
from ope_beam.estimation.sums.moments import POLICY_WEIGHT

MIN_ESS = 25
MEAN_WEIGHT_ERRORS = 3.0
VERIFIED_MEAN_WEIGHT_ERRORS = 6.0  # with the logger's table, only what chance cannot do is a fault
# Rounded probabilities move the mean weight a little at every step. So much widens the interval, and more voids it.
ROUNDING_EXCESS = 0.01
ROUNDING_EXCESS_PER_STEP = 0.001
MAX_ROUNDING_EXCESS = 0.05


class Weighting:
    """The weights that are summed under `label`: one per episode, with expectation 1."""

    def __init__(self, statistics: Statistics, label: str, is_verified: bool = False) -> None:
        self.statistics = statistics
        self.label = label
        self.is_verified = is_verified
        self.mean = statistics.mean(label)
        self.shape = statistics.moments.shape_as_factor(label).over(statistics.moments.value(label))

    @cached_property
    def ess(self) -> Floats:
        if self.label == MEAN_WEIGHT:  # these are also kept as logs, which never overflow
            return self.statistics.moments.ess(POLICY_WEIGHT)
        return np.nan_to_num(self.statistics.moments.effective_size / (1 + self.shape.second))

    @cached_property
    def jumps(self) -> Reach:
        """Of the weights themselves."""
        return jumps_of(self.shape.about_zero())

    @cached_property
    def excess(self) -> Floats:
        """The mean weight minus 1, where that is more than chance and the interval is to allow for it; elsewhere 0."""
        return np.where(self._is_off, 0, self._real_excess)

    @cached_property
    def _real_excess(self) -> Floats:
        return np.where(self.mean.differs(1, MEAN_WEIGHT_ERRORS), self.mean.value - 1, 0)

    def check(self, findings: Findings) -> None:
        statistics = self.statistics
        findings.flag(self.ess == 0, Reason.ZERO_WEIGHTS)
        check_sample(findings, self.ess, statistics.episodes, unit_of(statistics.config))
        findings.flag(np.isnan(self.mean.value), Reason.OVERFLOW)
        findings.flag(self._is_off, Reason.MEAN_WEIGHT, mean=self.mean.value, error=self.mean.error)

    @cached_property
    def _is_off(self) -> Bools:
        later_steps = self.statistics.mean_length - 1
        tolerated = np.minimum(ROUNDING_EXCESS + ROUNDING_EXCESS_PER_STEP * later_steps, MAX_ROUNDING_EXCESS)
        is_off = np.abs(self._real_excess) > tolerated
        if self.is_verified:
            is_off &= self.mean.differs(1, VERIFIED_MEAN_WEIGHT_ERRORS)
        return is_off


def check_sample(findings: Findings, ess: Floats, size: Floats, unit: str) -> None:
    count = rounded_down(np.nan_to_num(ess))
    findings.flag(count < MIN_ESS, Reason.SMALL_SAMPLE, ess=count, size=size, unit=unit, needed=MIN_ESS)


def rounded_down(count: Floats) -> Floats:
    """So that a count just short of a limit does not read as meeting it."""
    return np.floor(count + 1e-6)


def unit_of(config: LogOptions) -> str:
    return "rows" if config.bandit else "episodes"
