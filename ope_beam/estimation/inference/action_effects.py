"""Whether the actions of one category earn different rewards. `models/action_effects.py` derives the sums."""

from math import comb

import numpy as np
from scipy.special import chdtrc

from ope_beam.arrays import Floats
from ope_beam.estimation.sums.segments import ActionSurplus


def p_value(sums: ActionSurplus) -> float:
    """Of the sum of the actions' squared z-scores, as a chi-squared with the same mean and variance.

    An action's z^2 has mean 1. Its variance is 2 plus the excess kurtosis, which is large where it was seldom taken or
    seldom rewarded. Each counts by 1 over that variance, so that those cannot raise a false alarm.
    """
    has_rivals = sums.spread[:, 0] > 1e-6
    surplus, spread = sums.surplus[has_rivals], sums.spread[has_rivals]
    centre = spread[:, 1] / spread[:, 0]
    variance = _centred(spread, centre, 2)
    varies = variance > 1e-9 * spread[:, 2]
    if not varies.any():
        return 1.0
    squares = (_centred(surplus, centre, 1) ** 2 / variance)[varies]
    excess_kurtosis = np.fmax(_centred(spread, centre, 4) / variance**2, 0)[varies]
    weights = 1 / (2 + excess_kurtosis)
    # The weighted sum has the mean and the variance sum(weights). So twice it is a chi-squared of twice that.
    return float(chdtrc(2 * weights.sum(), 2 * weights @ squares))


def _centred(sums: Floats, centre: Floats, power: int) -> Floats:
    """From sums of the powers of r, those of (r - centre)^power."""
    return np.sum([comb(power, k) * sums[:, k] * (-centre) ** (power - k) for k in range(power + 1)], axis=0)
