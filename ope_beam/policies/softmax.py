"""The softmax of each of many lists. numpy's `repeat` and `reduceat` would hold the interpreter's lock."""

import numpy as np

from ope_beam.arrays import Floats, Ints
from ope_beam.compiled import kernel, summing_kernel


def softmax(offsets: Ints, scores: Floats, highest: Floats, temperature: float) -> Floats:
    """`highest` has each list's highest score, which is taken off so that no exponential overflows."""
    offsets = offsets.astype(np.int64, copy=False)
    probs = _shifted(offsets, scores, highest, float(temperature))
    np.exp(probs, out=probs)  # numpy's uses vector instructions, and numba's does not
    _normalize(offsets, probs)
    return probs


@kernel
def _shifted(offsets: Ints, scores: Floats, highest: Floats, temperature: float) -> Floats:
    shifted = np.empty(len(scores))
    for row in range(len(highest)):
        row_scores = scores[offsets[row] : offsets[row + 1]]
        out = shifted[offsets[row] : offsets[row + 1]]
        for entry in range(len(row_scores)):
            out[entry] = (row_scores[entry] - highest[row]) / temperature
    return shifted


@summing_kernel
def _normalize(offsets: Ints, values: Floats) -> None:
    for row in range(len(offsets) - 1):
        row_values = values[offsets[row] : offsets[row + 1]]
        total = 0.0
        for entry in range(len(row_values)):
            total += row_values[entry]
        for entry in range(len(row_values)):
            row_values[entry] *= 1 / total
