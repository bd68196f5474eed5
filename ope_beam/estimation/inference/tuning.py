"""Chooses among an estimator's settings after the pass, from their values and errors.

Each rule takes the candidates from the least biased to the most, or for MAGIC the other way round. It gives each one's
share, with shape (cells, candidates).
"""

import math
from collections.abc import Sequence

import numpy as np

from ope_beam.arrays import Floats
from ope_beam.estimation.estimators.terms import Combination
from ope_beam.estimation.inference.combinations import Combinations

_LEVEL = 0.9  # one-sided 95%


def slope(terms: Combinations, candidates: Sequence[Combination]) -> Floats:
    """The most biased setting that still agrees with all less biased ones (SLOPE; Su, Srinath and Krishnamurthy 2020).

    Setting i agrees with a less biased j if they lie within w_i + (sqrt(6) - 1) w_j, for the margins w (Tucker and Lee
    2021).
    """
    estimates = [terms.estimate(candidate) for candidate in candidates]
    values = np.array([estimate.value for estimate in estimates])
    margins = np.array([estimate.margin(_LEVEL) for estimate in estimates])
    # These have the shape (i, j, cells).
    are_apart = np.abs(values[:, None] - values) > margins[:, None] + (math.sqrt(6) - 1) * margins
    is_less_biased = np.tri(len(values), k=-1, dtype=bool)[:, :, None]
    agrees = ~(are_apart & is_less_biased).any(axis=1)
    last_to_agree = np.cumprod(agrees, axis=0).sum(axis=0) - 1
    return np.eye(len(values))[last_to_agree]


def magic(terms: Combinations, candidates: Sequence[Combination]) -> Floats:
    """The shares that minimize variance plus squared bias (Thomas and Brunskill 2016).

    A setting's bias is its distance from the interval of the last, which is `sndr`.
    """
    values = np.stack([terms.estimate(candidate).value for candidate in candidates], axis=1)
    low, high = terms.estimate(candidates[-1]).interval(_LEVEL)
    bias = values - np.clip(values, low[:, None], high[:, None])
    squared_errors = terms.covariances(candidates) + bias[:, :, None] * bias[:, None, :]
    shares = np.zeros(values.shape)
    shares[:, -1] = 1
    is_solvable = np.isfinite(squared_errors).all(axis=(1, 2)) & squared_errors.any(axis=(1, 2))
    for cell in np.flatnonzero(is_solvable):
        shares[cell] = _least_on_simplex(squared_errors[cell])
    return shares


def _least_on_simplex(matrix: Floats) -> Floats:
    """The x >= 0 with sum 1 that minimizes x' M x.

    With M = R' R, it is a multiple of the x >= 0 that minimizes |R x|^2 + (sum x - 1)^2.
    """
    from scipy.optimize import nnls  # slow to import

    sizes, directions = np.linalg.eigh(matrix / matrix.max())
    root = np.sqrt(sizes.clip(0))[:, None] * directions.T
    system = np.vstack([root, np.ones(len(sizes))])
    solution, _ = nnls(system, np.append(np.zeros(len(sizes)), 1))
    return solution / solution.sum()
