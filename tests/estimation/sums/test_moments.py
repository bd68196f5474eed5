"""Moments of ratios, against their definition."""

import math

import numpy as np
import pytest

from ope_beam.estimation.sums.moments import POLICY_WEIGHT, Ratio, RatioMoments
from tests.estimation.logs import uneven_cells


def test_moments_of_large_and_small_cells_equal_their_definition():
    """The moments are about the stored pivot. It need not be the rounded mean: `value` adds the mean residual."""
    rng = np.random.default_rng(0)
    cells = uneven_cells(rng, [3, 150_001, 2, 5000, 8192, 9000, 7])
    x, logs = rng.normal(1e6, 1, cells.rows), rng.normal(size=cells.rows)
    moments = RatioMoments.of(cells, {"plain": Ratio(x), "weighted": Ratio(x, POLICY_WEIGHT)}, [logs])
    for cell in range(cells.size):
        own, w = x[cells.codes == cell], np.exp(logs[cells.codes == cell] - moments.scale[cell, 1])
        for label, weights, pivot in zip(moments.labels, (w**0, w), moments.pivot[cell]):
            exact_mean = 1e6 + math.fsum(weights * (own - 1e6)) / math.fsum(weights)
            assert moments.value(label)[cell] == pytest.approx(exact_mean, rel=0, abs=np.spacing(1e6))
            assert pivot == pytest.approx(exact_mean, rel=1e-12)
        e = [own - moments.pivot[cell, 0], w * (own - moments.pivot[cell, 1])]
        variables = np.array([*e, w**0, w])
        np.testing.assert_allclose(moments.gram[cell], variables @ variables.T, 1e-11, 1e-10)
        fourth = [[(each ** (4 - j) * d**j).sum() for j in range(5)] for each, d in zip(e, (w**0, w))]
        np.testing.assert_allclose(moments.fourth[cell], fourth, 1e-11, 1e-10)
