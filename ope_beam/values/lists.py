"""A column of lists as one flat array, with the place at which each row's list starts.

The lists [2, 5], [] and [7] are the *entries* 2, 5, 7 and the offsets 0, 2, 2, 3. A null list is empty.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.arrays import Array, Bools, Floats, Ints, ranges, starts_of
from ope_beam.values import columns, nesting

LIST_OF_NUMBERS = "a list of numbers for each step"  # for messages


@dataclass
class Lists:
    """How entries divide into rows: row i has those from `offsets[i]` up to `offsets[i + 1]`."""

    offsets: Ints

    @classmethod
    def of_lengths(cls, lengths: Ints) -> Self:
        return cls(np.append(0, np.cumsum(lengths)))

    @cached_property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    @cached_property
    def row_of_entry(self) -> Ints:
        return self.spread(np.arange(len(self.lengths)))

    @property
    def starts(self) -> Ints:
        return self.offsets[:-1]

    def spread(self, by_row: Array) -> Array:
        """Each entry gets its row's value."""
        return np.repeat(by_row, self.lengths)

    def total(self, entries: Array) -> Floats:
        return self._reduced(np.add, entries, if_empty=0.0)

    def highest(self, entries: Floats) -> Floats:
        """NaN for a row that has one."""
        return self._reduced(np.maximum, entries, if_empty=-np.inf)

    def rows_with(self, is_marked: Bools) -> Bools:
        """Whether each row has a marked entry."""
        return self.total(is_marked) > 0 if is_marked.any() else np.zeros(len(self.lengths), bool)

    def refitted(self, entries: Array, given: Lists, filler: float) -> Array:
        """Entries that are divided as `given` says, divided in this way. A row of another length is all `filler`."""
        fits = given.lengths == self.lengths
        if fits.all():
            return entries
        refitted = np.full(self.offsets[-1], filler, entries.dtype)
        refitted[self.spread(fits)] = entries[given.spread(fits)]
        return refitted

    def _reduced(self, ufunc: np.ufunc, entries: Array, if_empty: float) -> Floats:
        is_filled = self.lengths > 0
        by_row = np.full(len(is_filled), if_empty)
        by_row[is_filled] = ufunc.reduceat(entries, self.starts[is_filled], dtype=float)
        return by_row


def entries_of(column: columns.Column) -> tuple[Lists, columns.Column]:
    """Raises Arrow's `ArrowTypeError` unless each row is one list, or null."""
    if column.null_count == len(column):
        return Lists(np.zeros(len(column) + 1, np.int64)), pa.nulls(0)
    if not nesting.is_list(column.type) or nesting.is_list(column.type.value_type):
        raise pa.ArrowTypeError(f"Its type is {column.type}")
    return Lists.of_lengths(nesting.lengths(column)), pc.list_flatten(column)


def numbers_of(column: columns.Column) -> tuple[Lists, Floats]:
    """Null entries become NaN. Floats are joined and widened in one pass."""
    lists, entries = entries_of(column)
    if isinstance(entries, pa.ChunkedArray) and pa.types.is_floating(entries.type) and entries.num_chunks:
        chunks = [chunk.to_numpy(zero_copy_only=False) for chunk in entries.chunks]
        return lists, np.concatenate(chunks, dtype=float)
    return lists, columns.numbers(entries)


def places_in_lists(lengths: Ints) -> Ints:
    """Each entry's place in its list: 0, 1, 0, 1, 2 for lists of the lengths 2 and 3."""
    return ranges(np.zeros_like(lengths), lengths)


def largest_in_groups(groups: Ints, values: Floats, most: int) -> Ints:
    """The places of each group's `most` largest values, group by group and largest first. Ties keep their order."""
    counts = np.bincount(groups)
    order = np.lexsort((-values, groups))
    first_of_each_group = ranges(starts_of(counts), np.minimum(counts, most))
    return order[first_of_each_group]
