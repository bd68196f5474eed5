"""Probabilities that differ by rounding alone."""

import numpy as np

from ope_beam.checking.rounding import differ_by_rounding


def test_which_probabilities_differ_by_rounding():
    stored = np.array([0.033, 0.33, np.float32(0.0167), 0.5, 0.5, 0.5, 0.25, 0.1234567])
    exact = np.array([1 / 30, 1 / 3, 1 / 60, 0.5, 0.52, 0.506, 0.2456, 0.1235567])
    expected = [True, True, True, False, False, False, True, False]
    assert differ_by_rounding(stored, exact).tolist() == differ_by_rounding(exact, stored).tolist() == expected
