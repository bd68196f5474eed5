"""Compares a run's policies with each other, over the whole log.

The policies of a sweep err together, since they weigh the same episodes alike. The jackknife's groups show how closely.
That gives two things: a level at which all their intervals hold at once, lower than Bonferroni's, and a narrow interval
for the difference of any two. Every interval is still a score interval, so it allows for scores that were not drawn.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from ope_beam.arrays import Bools, Floats
from ope_beam.estimation.estimators.terms import plus
from ope_beam.estimation.inference.answers import Answer, Quantity
from ope_beam.estimation.inference.decisions import shared_confidence
from ope_beam.estimation.inference.estimate import Estimate
from ope_beam.estimation.inference.jumps import Reach
from ope_beam.estimation.inference.lifts import Lift

# A correlation is lowered as if each policy had so many more large scores, and so many more groups, all its own.
UNSEEN_SCORES = 2.0
UNSEEN_GROUPS = 2.0
_DRAWS_IN_TAIL = 1000  # the share of draws past the quantile is then right to about 3% of itself
_MOST_NUMBERS_DRAWN = 20_000_000


class Comparison:
    """Of some policies' overall answers for one metric. All are reliable, and have a lift over the same baseline."""

    def __init__(self, answers: Sequence[Answer]) -> None:
        self.answers = answers
        self.lifts: list[Lift] = [answer.lift for answer in answers if answer.lift]

    def joint_confidence(self, confidence: float, quantity: Quantity = Quantity.LIFT) -> float:
        """The level at which all the intervals hold at once, with probability `confidence`.

        It is that of the largest of correlated normal errors (Hothorn, Bretz and Westfall 2008), found by seeded draws.
        Where that cannot be had, and for intervals that must hold at any time, it is Bonferroni's.
        """
        count = len(self.lifts)
        bonferroni = shared_confidence(confidence, max(count, 1))
        draws = int(_DRAWS_IN_TAIL / (1 - confidence))
        if count < 2 or draws * count > _MOST_NUMBERS_DRAWN or self.lifts[0].terms.config.anytime:
            return bonferroni
        deviations = self._deviations(quantity)
        if deviations is None:
            return bonferroni

        seen = np.sqrt(self._seen_shares(deviations))
        correlations = _correlations(deviations) * np.outer(seen, seen)
        np.fill_diagonal(correlations, 1)
        errors = np.random.default_rng(0).standard_normal((draws, count)) @ np.linalg.cholesky(correlations).T
        largest = np.quantile(np.abs(errors).max(axis=1), confidence)
        return float(np.clip(2 * ndtr(largest) - 1, confidence, bonferroni))

    def exceeds(self, confidence: float) -> Bools:
        """Shape (policies, policies): whether the row's policy is shown to be better than the column's.

        With probability `confidence` at least, none is shown to beat the truly best, since only that one's comparisons
        can go wrong (Hsu 1984). Without paired errors, two intervals must not meet.
        """
        count = len(self.lifts)
        if count < 2:
            return np.zeros((count, count), bool)
        level = shared_confidence(confidence, count)
        intervals = [answer.interval(Quantity.LIFT, level) for answer in self.answers]
        low = np.concatenate([interval.low for interval in intervals])
        high = np.concatenate([interval.high for interval in intervals])
        deviations = self._deviations(Quantity.LIFT)
        if deviations is None:
            is_higher = low[:, None] > high
        else:
            lowest_differences, _ = self._differences(deviations, low, high, level).interval(level)
            is_higher = lowest_differences.reshape(count, count) > 0
        return is_higher.T if self.lifts[0].is_cost else is_higher

    @property
    def is_paired(self) -> bool:
        return self._deviations(Quantity.LIFT) is not None

    def _differences(self, deviations: Floats, low: Floats, high: Floats, level: float) -> Estimate:
        """Each lift minus each other, row by row. `low` and `high` are the lifts' own intervals at that level."""
        own = _stacked([lift.estimate for lift in self.lifts])
        z = own.quantile(level)

        def jump(margin: Floats) -> Floats:
            """The one that would give this margin, which covers all else that the interval allows for."""
            return np.fmax(margin / z**2 - own.error**2 / margin, 0)

        jumps_down = jump(own.value - low - own.bias.down)
        jumps_up = jump(high - own.value - own.bias.up)
        has_no_interval = np.isnan(low + high)
        error = np.where(has_no_interval, np.nan, own.error)
        apart = np.fmax(1 - _correlations(deviations), 0)
        variance = np.subtract.outer(error, error) ** 2 + 2 * apart * np.outer(error, error)
        degrees_of_freedom = self._degrees_of_freedom(deviations)
        return Estimate(
            value=np.subtract.outer(own.value, own.value).ravel(),
            error=np.sqrt(variance).ravel(),
            degrees_of_freedom=np.minimum.outer(degrees_of_freedom, degrees_of_freedom).ravel(),
            progress=self.lifts[0].estimate.progress,
            jumps=Reach(down=np.add.outer(jumps_down, jumps_up).ravel()),
            bias=Reach(down=np.add.outer(own.bias.down, own.bias.up).ravel()),
        )

    def _deviations(self, quantity: Quantity) -> Floats | None:
        """Shape (policies, groups); None if the sums lack the groups, as those of format version 1 may."""
        rows = []
        for lift in self.lifts:
            combination = lift.difference
            if quantity is Quantity.RELATIVE_LIFT:
                combination = plus(combination, lift.reference, -lift.estimate.value / lift.base.value)
            deviations = lift.terms.deviations(combination)
            if deviations is None:
                return None
            rows.append(deviations[0])
        if not rows:
            return None
        groups = min(map(len, rows))  # per-step terms of very long episodes are kept in fewer
        joined = np.array([row.reshape(-1, groups).sum(axis=0) for row in rows])
        return joined if np.isfinite(joined).all() else None

    def _degrees_of_freedom(self, deviations: Floats) -> Floats:
        groups = np.count_nonzero(deviations.any(axis=0))
        own = np.concatenate([lift.estimate.degrees_of_freedom for lift in self.lifts])
        return np.fmax(np.fmin(own, groups - 1), 1)

    def _seen_shares(self, deviations: Floats) -> Floats:
        """Of each lift's variance. The rest is taken to be unrelated to the other lifts.

        A few lucky episodes make unlike policies look alike, and so do a few groups.
        """
        own = _stacked([lift.estimate for lift in self.lifts])
        by_scores = np.nan_to_num(own.error**2 / (own.error**2 + UNSEEN_SCORES * own.jumps.size**2))
        degrees_of_freedom = self._degrees_of_freedom(deviations)
        return by_scores * degrees_of_freedom / (degrees_of_freedom + UNSEEN_GROUPS)


def _correlations(deviations: Floats) -> Floats:
    """A lift that does not vary goes with no other."""
    lengths = np.linalg.norm(deviations, axis=1, keepdims=True)
    directions = deviations / np.where(lengths > 0, lengths, 1)
    return directions @ directions.T


def _stacked(estimates: Sequence[Estimate]) -> Estimate:
    """Estimates of one cell each, as one with a cell for each. What makes one a quotient is left out."""

    def reach(reaches: list[Reach]) -> Reach:
        return Reach(np.hstack([each.down for each in reaches]), np.hstack([each.up for each in reaches]))

    return Estimate(
        value=np.hstack([each.value for each in estimates]),
        error=np.hstack([each.error for each in estimates]),
        degrees_of_freedom=np.hstack([each.degrees_of_freedom for each in estimates]),
        progress=estimates[0].progress,
        jumps=reach([each.jumps for each in estimates]),
        bias=reach([each.bias for each in estimates]),
    )
