"""Array types, and sums of rows by an integer code."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# These tell the reader what an array holds. numpy's own annotations are too coarse to check it.
Floats = NDArray[Any]
Ints = NDArray[Any]
Bools = NDArray[Any]

# The scale of weights that are all zero. It is finite so that differences of scales are never NaN.
NO_SCALE = -1e300
SAFE_LOG = 100  # weights within exp of this either way can be squared and summed as they are


def stable_order(codes: Ints, size: int) -> Ints:
    """Sorts codes below `size`. numpy uses a radix sort for 16 bits or fewer, so wider codes take two rounds."""
    if size <= 1 << 16:
        return np.argsort(codes.astype(np.uint8 if size <= 1 << 8 else np.uint16, copy=False), kind="stable")
    low = np.argsort(codes.astype(np.uint16), kind="stable")
    return low[stable_order(codes[low] >> 16, (size >> 16) + 1)]


def starts_of(lengths: Ints) -> Ints:
    """Along the first axis."""
    return np.cumsum(lengths, axis=0) - lengths


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """Concatenates `arange(start, start + length)` over the pairs."""
    return np.repeat(starts - starts_of(lengths), lengths) + np.arange(lengths.sum())


def _reduce_into(ufunc: np.ufunc, totals: Floats, codes: Ints, values: Floats) -> Floats:
    """`ufunc.at` is only fast on flat arrays."""
    width = math.prod(values.shape[1:])
    places = codes if width == 1 else (codes[:, None] * width + np.arange(width)).ravel()
    ufunc.at(totals.reshape(-1), places, values.astype(float, copy=False).ravel())
    return totals


def add_by(totals: Floats, codes: Ints, values: Floats) -> None:
    """Adds each row of `values` to the row of `totals` that its code names."""
    _reduce_into(np.add, totals, codes, values)


def sum_by(codes: Ints, values: Floats, size: int) -> Floats:
    return _reduce_into(np.add, np.zeros((size, *values.shape[1:])), codes, values)


def max_by(codes: Ints, values: Floats, size: int, floor: float = NO_SCALE) -> Floats:
    return _reduce_into(np.maximum, np.full((size, *values.shape[1:]), floor, float), codes, values)


@dataclass
class Labels:
    """Text values as codes: row i has `values[codes[i]]`, and every value is used."""

    codes: Ints
    values: list[str | None]
