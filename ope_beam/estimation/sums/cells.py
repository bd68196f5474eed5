"""Episodes divided among cells, such as a column's segments, and sums within each."""

from functools import cached_property
from typing import Self

import numpy as np

from ope_beam.arrays import NO_SCALE, Array, Floats, Ints
from ope_beam.compiled import as_input, comparing_kernel, kernel, summing_kernel
from ope_beam.moving import placed, sorted_by


class Cells:
    """Row i is in the cell `codes[i]`, and no cell is empty. Rows are *arranged* once they lie cell by cell."""

    def __init__(self, codes: Ints, size: int, sample_weights: Floats | None = None) -> None:
        self.codes = as_input(codes, np.intp)
        self.size = size
        self.rows = len(codes)
        self.sample_weights = sample_weights
        self._places: Ints | None = None  # None if the rows are arranged already
        if size == 1 or (codes[1:] >= codes[:-1]).all():
            self.counts = np.diff(np.searchsorted(codes, np.arange(size + 1)))
        else:
            self._places, self.counts = sorted_by(codes, size)

    @classmethod
    def whole(cls, rows: int, sample_weights: Floats | None = None) -> Self:
        """All rows in one cell."""
        return cls(np.zeros(rows, np.intp), 1, sample_weights)

    @cached_property
    def log_sample_weights(self) -> Floats:
        assert self.sample_weights is not None
        return np.log(self.sample_weights)

    def weighed(self, values: Floats) -> Floats:
        """Times each row's sample weight."""
        return values if self.sample_weights is None else values * self.sample_weights

    def weighed_logs(self, logs: Floats) -> Floats:
        """The same, for logarithms."""
        return logs if self.sample_weights is None else logs + self.log_sample_weights

    def arrange(self, values: Array) -> Floats:
        assert values.shape == (self.rows,)
        return as_input(values if self._places is None else placed(values, self._places))

    def extremes(self, values: Floats) -> tuple[Floats, Floats]:
        """Each cell's lowest value, and its highest."""
        return self._extremes_of(self.arrange(values))

    def _extremes_of(self, arranged: Floats) -> tuple[Floats, Floats]:
        lowest, highest = np.empty(self.size), np.empty(self.size)
        _find_extremes(arranged, self.counts, lowest, highest)
        return lowest, highest

    def scaled_weights(self, log_weights: Floats) -> tuple[Floats, Floats]:
        """Each cell's largest log weight, and the arranged weights in units of that. Both have the sample weights."""
        logs = self.arrange(self.weighed_logs(log_weights))
        _, highest = self._extremes_of(logs)
        scale = np.maximum(highest, NO_SCALE)
        weights = np.empty(self.rows)
        _subtract(logs, self.counts, scale, weights)
        return scale, np.exp(weights, out=weights)

    def total(self, values: Floats) -> Floats:
        """Per cell, of values in the rows' own order."""
        totals = np.zeros(self.size)
        _add_up(self.arrange(values), self.counts, totals)
        return totals


@comparing_kernel
def _find_extremes(arranged: Floats, counts: Ints, lowest: Floats, highest: Floats) -> None:
    start = 0
    for cell in range(len(counts)):
        low, high = np.inf, -np.inf
        for row in range(start, start + counts[cell]):
            value = arranged[np.uintp(row)]
            low = value if value < low else low
            high = value if value > high else high
        lowest[cell], highest[cell] = low, high
        start += counts[cell]


@kernel
def _subtract(arranged: Floats, counts: Ints, by_cell: Floats, result: Floats) -> None:
    start = 0
    for cell in range(len(counts)):
        value = by_cell[cell]
        for row in range(start, start + counts[cell]):
            result[np.uintp(row)] = arranged[np.uintp(row)] - value
        start += counts[cell]


@summing_kernel
def _add_up(arranged: Floats, counts: Ints, totals: Floats) -> None:
    start = 0
    for cell in range(len(counts)):
        total = 0.0
        for row in range(start, start + counts[cell]):
            total += arranged[np.uintp(row)]
        totals[cell] = total
        start += counts[cell]
