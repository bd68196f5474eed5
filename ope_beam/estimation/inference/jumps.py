"""How large one more rare score could be.

A standard error sees only the scores that were drawn. If the few heavy rows happened to earn nothing, it is far too
small. Wilson (1927) mends this for a proportion, by taking the variance at each end of the interval and not at the
estimate. Here the same is done for any mean: if the truth lies `m` above the estimate because large scores are
missing, and each is worth `J`, then the variance there is `error^2 + J m`.

For scores that are `J` now and then and else about 0, m4 / m2 = J^2 and m3 / m2 = J. So sqrt(m4 / m2) is the size of
a typical large score, and m3 / m2 says how that size divides between up and down.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ope_beam.arrays import Floats
from ope_beam.estimation.sums.shape import Shape

UNSEEN_SKEW = 25  # so few sums show about half of their skew


@dataclass(frozen=True)
class Reach:
    """Two distances per cell, neither negative: downward and upward."""

    down: Floats | float = 0.0
    up: Floats | float = 0.0

    @classmethod
    def of(cls, size: Floats, skew: Floats) -> Self:
        """Divides a size between the two directions. What is undefined reaches nowhere."""
        return cls(np.fmax(size - skew, 0) / 2, np.fmax(size + skew, 0) / 2)

    @classmethod
    def toward(cls, distance: Floats) -> Self:
        """Upward where the distance is positive, and downward where it is negative."""
        return cls.of(np.abs(distance), distance)

    @classmethod
    def both_ways(cls, distance: Floats | float) -> Self:
        return cls(distance, distance)

    @property
    def size(self) -> Floats | float:
        return self.down + self.up

    def reversed(self) -> Self:
        return type(self)(self.up, self.down)

    def scaled(self, factor: Floats | float) -> Self:
        return type(self)(np.fmax(self.down * factor, 0), np.fmax(self.up * factor, 0))

    def plus(self, other: Self) -> Self:
        return type(self)(self.down + other.down, self.up + other.up)

    def or_further(self, other: Self) -> Self:
        return type(self)(np.fmax(self.down, other.down), np.fmax(self.up, other.up))

    def times(self, other: Self) -> Self:
        """The jumps of a product of two independent factors, whose moments multiply."""
        return type(self)(self.down * other.up + self.up * other.down, self.up * other.up + self.down * other.down)


def jumps_of(shape: Shape) -> Reach:
    """How large one more large value would be, going by those that were seen."""
    return Reach.of(np.sqrt(shape.fourth / shape.second), shape.third / shape.second)


def jumps_among(contributions: Floats, count: Floats) -> Reach:
    """The jumps among `count` centred sums per cell, such as those of groups of clusters.

    A sum of many small scores is normal and hides no jump, so cumulants stand in the place of moments.
    """
    second, third, fourth = ((contributions**power).sum(axis=1) for power in (2, 3, 4))
    fourth_cumulant = np.fmax(fourth - 3 * second**2 / count, 0)
    skew = third / second * (1 + UNSEEN_SKEW / count)
    return Reach.of(np.fmax(np.sqrt(fourth_cumulant / second), np.abs(skew)), skew)
