"""Finds the rows whose two probabilities differ only in how many decimals were stored."""

import numpy as np

from ope_beam.arrays import Bools, Floats
from ope_beam.compiled import as_input, inlined, kernel

_FEWEST_DECIMALS = 2  # with one, 0.5 is meant as it stands
_MOST_DECIMALS = 5  # past these, float32 is as coarse
_LARGEST_CHANGE = 0.15  # a policy of 0.014 is more likely a new one than a logger's 0.01 in full
_LARGEST_GAP = 0.5 * 10.0**-_FEWEST_DECIMALS
_FLOAT32_PRECISION = 1e-7


def differ_by_rounding(first: Floats, second: Floats) -> Bools:
    """Where the two are unequal, but one is the other after rounding: 0.033 and 1 / 30, but not 0.5 and 0.52.

    Rounding to d decimals moves a number by at most 10^-d / 2. So a gap g can come only from d <= -log10(2 g).
    A number with fewer decimals also has d of them, so it is enough to test the largest such d.
    """
    is_rounded = np.zeros(len(first), bool)
    _mark(as_input(first), as_input(second), is_rounded)
    return is_rounded


@kernel
def _mark(first: Floats, second: Floats, is_rounded: Bools) -> None:
    """It has no branch, so that it can use vector instructions."""
    for row in range(len(is_rounded)):
        gap = abs(first[row] - second[row])
        is_small = (gap > 0) & (gap < _LARGEST_GAP) & (gap < _LARGEST_CHANGE * min(first[row], second[row]))
        unit = 10.0**_FEWEST_DECIMALS  # becomes 10^d
        for _ in range(_MOST_DECIMALS - _FEWEST_DECIMALS):
            finer = unit * 10
            unit = finer if 2 * gap * finer <= 1 else unit
        is_rounded[row] = is_small & (_is_whole(first[row] * unit) | _is_whole(second[row] * unit))


@inlined
def _is_whole(value: float) -> bool:
    return bool(abs(value - np.rint(value)) < _FLOAT32_PRECISION * value)
