"""All that one estimator says of a policy: its intervals at any level, and the verdict on them."""

from enum import Enum, auto
from typing import Self

from ope_beam.arrays import Bools
from ope_beam.estimation.estimators.estimator import Estimator
from ope_beam.estimation.estimators.importance import logged
from ope_beam.estimation.inference.estimate import Interval
from ope_beam.estimation.inference.lifts import Lift
from ope_beam.estimation.inference.verdicts import Verdicts


class Quantity(Enum):
    VALUE = auto()
    LIFT = auto()
    RELATIVE_LIFT = auto()


class Answer:
    """`unbiased` is the answer that this one must agree with, if it may be biased. Its intervals cover that one's."""

    def __init__(
        self, estimator: Estimator, verdicts: Verdicts, of_baseline: Verdicts | None, unbiased: Self | None
    ) -> None:
        self.estimator = estimator
        self.estimate = verdicts.estimates.value(estimator)
        self.findings = verdicts.of(estimator).copy()
        self.unbiased = unbiased
        self.lift: Lift | None = None  # where the baseline lacks this estimator
        is_extended = verdicts.estimates.extension.is_made  # then the logged mean is no match for it
        has_base = of_baseline.estimates.has(estimator) if of_baseline else not is_extended
        if has_base:
            self.lift = verdicts.estimates.lift(estimator)
        if of_baseline and self.lift:
            self.findings.adopt(of_baseline.of(estimator), "for the baseline, ")
        self._intervals: dict[tuple[Quantity, float], Interval] = {}
        # A lift over the logger divides by the logger's bottom too.
        if verdicts.estimates.is_ratio and self.lift and not of_baseline:
            self.findings.adopt(verdicts.of(logged), "for the logger, ")

    def interval(self, quantity: Quantity, confidence: float) -> Interval:
        if (quantity, confidence) not in self._intervals:
            interval = self._own_interval(quantity, confidence)
            if self.unbiased and (quantity is Quantity.VALUE or self.unbiased.lift):
                interval = interval.covering(self.unbiased.interval(quantity, confidence))
            self._intervals[quantity, confidence] = interval
        return self._intervals[quantity, confidence]

    def _own_interval(self, quantity: Quantity, confidence: float) -> Interval:
        if quantity is Quantity.VALUE:
            return Interval.of(self.estimate, confidence)
        assert self.lift
        if quantity is Quantity.LIFT:
            return Interval.of(self.lift.estimate, confidence)
        return self.lift.relative(confidence)

    def is_apart_from(self, other: Self, confidence: float) -> Bools:
        """Where their intervals for the value, or for the lift, do not meet."""
        apart = self.interval(Quantity.VALUE, confidence).is_apart_from(other.interval(Quantity.VALUE, confidence))
        if self.lift and other.lift:
            apart |= self.interval(Quantity.LIFT, confidence).is_apart_from(other.interval(Quantity.LIFT, confidence))
        return apart
