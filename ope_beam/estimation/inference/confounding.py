"""How strong an unlogged confounder must be to undo a decision, on a bandit log whose probabilities were fitted.

In the marginal sensitivity model (Tan 2006), a confounder of strength G changes the odds of the logged action by a
factor of at most G either way. Then the true weight of a row differs from its fitted weight W by

    (k - 1) b,        1 / G <= k <= G,        b = W (1 - p),

where p is the fitted probability. b is the row's *exposure*. Among rows with the same features and action, k averages 1
(Dorn and Guo 2023). So only the residual d = r - q counts, and the value is off by at most

    the largest mean of (k - 1) b d, among all k with mean of (k - 1) b = 0.

That linear program gives k = G to the largest residuals, up to 1 / (G + 1) of the exposure, and 1 / G to the others.
Against a baseline policy, W is the gap between two weights, and the rows of each sign have a program of their own.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ope_beam.arrays import Floats
from ope_beam.estimation.inference.answers import Answer, Quantity
from ope_beam.estimation.inference.policy_estimates import PolicyEstimates
from ope_beam.estimation.sums.blocks import Key, Topic
from ope_beam.estimation.sums.return_bins import ReturnBins
from ope_beam.estimation.sums.segments import ExposureSums

MAX_STRENGTH = 100.0
_HALVINGS = 30


class _Shift(NamedTuple):
    """How far a confounder could move the estimate."""

    size: float
    variance: float  # of the size, over logs


@dataclass
class _Residuals:
    """In bins, with the highest first. Sums are per episode of the log."""

    lowest: Floats
    highest: Floats
    exposure: Floats  # sum b
    weighted: Floats  # sum b d
    square_exposure: Floats  # sum b^2

    @classmethod
    def of(cls, residuals: ReturnBins, cell: int, episodes: float) -> Self:
        start = int(residuals.counts[:cell].sum())
        bins = residuals.bins[start : start + int(residuals.counts[cell])][::-1]
        unit = np.exp(residuals.scale[cell]) / episodes
        return cls(
            lowest=bins.lowest,
            highest=bins.highest,
            exposure=bins.weights * unit,
            weighted=bins.weighted_returns * unit,
            square_exposure=bins.square_weights * unit**2,
        )

    def negated(self) -> Self:
        return type(self)(
            lowest=-self.highest[::-1],
            highest=-self.lowest[::-1],
            exposure=self.exposure[::-1],
            weighted=-self.weighted[::-1],
            square_exposure=self.square_exposure[::-1],
        )

    def largest_shift(self, strength: float) -> _Shift:
        """The linear program's value.

        It is exact unless the bin at the threshold holds several values. That bin is then taken at its worst.
        """
        above = np.cumsum(self.exposure) - self.exposure
        raised = np.clip(self.exposure.sum() / (strength + 1) - above, 0, self.exposure)
        # The raised part of a bin is no higher than its highest, and leaves the rest no lower than its lowest.
        raised_sums = np.minimum(raised * self.highest, self.weighted - (self.exposure - raised) * self.lowest)
        shift = (strength - 1 / strength) * raised_sums.sum() - (1 - 1 / strength) * self.weighted.sum()

        threshold = self.lowest[np.flatnonzero(raised)[-1]] if raised.any() else 0.0
        scores = np.maximum((strength - 1) * (self.highest - threshold), (1 - 1 / strength) * (threshold - self.lowest))
        return _Shift(size=max(float(shift), 0.0), variance=float(self.square_exposure @ scores**2))


class Sensitivity:
    """Of one policy's overall lift, by one estimator."""

    def __init__(self, answer: Answer, sides: list[_Residuals]) -> None:
        self.answer = answer
        self._upward = sides
        self._downward = [side.negated() for side in sides]

    @classmethod
    def of(cls, estimates: PolicyEstimates, answer: Answer) -> Self | None:
        """None for what has no such sums: a segment, a ratio, episodes, or logged probabilities."""
        block = estimates.sums.blocks.get(Key(Topic.EXPOSURE, None, estimates.policy))
        if not block or estimates.statistics.block.column or estimates.is_ratio or not answer.findings.reliable[0]:
            return None
        episodes = estimates.statistics.moments.represented[0]
        sides = []
        for cell, name in enumerate(block.values):
            side = _Residuals.of(block.sums.metrics[estimates.metric], cell, episodes)
            sides.append(side.negated() if name == ExposureSums.LOWERED else side)
        return cls(answer, sides) if answer.lift else None

    def shifts(self, strength: float) -> tuple[float, float]:
        """How far down and how far up a confounder of this strength could move the estimate."""
        return _total_shift(self._downward, strength).size, _total_shift(self._upward, strength).size

    def bounds(self, strength: float, confidence: float) -> tuple[float, float]:
        """The lift's interval, if a confounder of at most this strength is at work."""
        lift = self.answer.lift
        assert lift
        interval = self.answer.interval(Quantity.LIFT, confidence)
        value = interval.value[0]
        plain_error = lift.terms.error_without_clusters(lift.difference)[0]

        def reach(sides: list[_Residuals], margin: float) -> float:
            # Two errors at worst add up. As a share of the lift's margin, the shift's allows for all that this does.
            shift = _total_shift(sides, strength)
            return shift.size + margin * (1 + np.sqrt(shift.variance) / plain_error)

        low = value - reach(self._downward, margin=value - interval.low[0])
        high = value + reach(self._upward, margin=interval.high[0] - value)
        return low, high

    def limit(self, confidence: float) -> float:
        """The least strength at which the bounds hold 0, up to `MAX_STRENGTH`. It is 1 if they hold it already."""

        def is_decided(strength: float) -> bool:
            low, high = self.bounds(strength, confidence)
            return low > 0 or high < 0

        if is_decided(MAX_STRENGTH):
            return MAX_STRENGTH
        withstood, undone = 1.0, MAX_STRENGTH
        for _ in range(_HALVINGS):
            middle = (withstood * undone) ** 0.5
            if is_decided(middle):
                withstood = middle
            else:
                undone = middle
        return withstood


def _total_shift(sides: list[_Residuals], strength: float) -> _Shift:
    shifts = [side.largest_shift(strength) for side in sides]
    return _Shift(size=sum(shift.size for shift in shifts), variance=sum(shift.variance for shift in shifts))
