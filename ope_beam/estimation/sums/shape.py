"""The first four moments of some values."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ope_beam.arrays import Floats


@dataclass(frozen=True)
class Shape:
    """The mean of some values per cell, and their second to fourth moments about it."""

    mean: Floats
    second: Floats
    third: Floats
    fourth: Floats

    @classmethod
    def of_power_sums(cls, sums: Floats) -> Self:
        """From each cell's sums of the powers 0 to 4."""
        mean, second, third, fourth = (sums[:, 1:] / sums[:, :1]).T
        return cls(
            mean,
            second - mean**2,
            third - 3 * mean * second + 2 * mean**3,
            fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4,
        )

    @property
    def deviation(self) -> Floats:
        return np.sqrt(self.second)

    @property
    def kurtosis(self) -> Floats:
        return self.fourth / self.second**2

    def over(self, unit: Floats) -> Self:
        """Of the values divided by `unit`."""
        return type(self)(self.mean / unit, self.second / unit**2, self.third / unit**3, self.fourth / unit**4)

    def about_zero(self) -> Self:
        """The moments of the values themselves, by the binomial theorem."""
        mean = self.mean
        return type(self)(
            mean,
            self.second + mean**2,
            self.third + 3 * mean * self.second + mean**3,
            self.fourth + 4 * mean * self.third + 6 * mean**2 * self.second + mean**4,
        )
