"""Keeps the few episodes of each cell that have the largest keys."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np

from ope_beam.arrays import Floats, Ints, starts_of
from ope_beam.compiled import Index, as_input, inlined, kernel
from ope_beam.estimation.sums.cells import Cells


@dataclass
class Largest:
    """Each cell's `MOST` episodes, cell by cell and largest first. A subclass adds a field for each thing it keeps."""

    MOST: ClassVar[int]

    counts: Ints  # (cells,) how many it holds of each
    key: Floats

    @classmethod
    def merged(cls, parts: Sequence[Self], cells: Ints, size: int) -> Self:
        codes = np.repeat(cells, np.concatenate([part.counts for part in parts]))
        keys = np.concatenate([part.key for part in parts])
        kept, counts = _largest_by_cell(codes, np.bincount(codes, minlength=size), keys, cls.MOST)
        names = [field.name for field in fields(cls) if field.name != "counts"]
        return cls(counts, **{name: _kept(parts, name, kept) for name in names})


def _kept(parts: Sequence[Largest], name: str, kept: Ints) -> Any:
    columns = [getattr(part, name) for part in parts]
    if isinstance(columns[0], np.ndarray):
        return np.concatenate(columns)[kept]
    if not any(columns):
        return []
    # A list of ids, which is empty for a log without any.
    ids = [value for part, column in zip(parts, columns) for value in column or [None] * len(part.key)]
    return [ids[row] for row in kept.tolist()]


def largest_rows(cells: Cells, keys: Floats, most: int) -> tuple[Ints, Ints]:
    """The rows with each cell's `most` largest keys, cell by cell and largest first; and how many each cell has."""
    return _largest_by_cell(cells.codes, cells.counts, keys, most)


def _largest_by_cell(codes: Ints, counts: Ints, keys: Floats, most: int) -> tuple[Ints, Ints]:
    """`counts` are those of the codes."""
    assert keys.shape == codes.shape
    kept = np.minimum(counts, most)
    rows = np.empty(kept.sum(), np.intp)
    unfilled = kept.copy()
    _select(as_input(codes, np.intp), as_input(keys), starts_of(kept), kept, unfilled, np.empty(len(rows)), rows)
    return rows, kept


@kernel
def _select(codes: Ints, keys: Floats, starts: Ints, sizes: Ints, unfilled: Ints, heap: Floats, rows: Ints) -> None:
    """Keeps a binary heap for each cell, with its smallest key on top, so that most rows cost one comparison."""
    for row in range(len(keys)):
        cell = np.uintp(codes[row])
        if unfilled[cell]:  # from the bottom up, so that all below each new key is a heap already
            unfilled[cell] -= 1
            _sink(heap, rows, starts[cell], sizes[cell], unfilled[cell], keys[row], row)
        elif keys[row] > heap[np.uintp(starts[cell])]:
            _sink(heap, rows, starts[cell], sizes[cell], np.intp(0), keys[row], row)

    for start, full_size in zip(starts, sizes):  # heapsort
        for size in range(full_size - 1, 0, -1):
            key, row = heap[start + size], rows[start + size]
            rows[start + size] = rows[start]
            _sink(heap, rows, start, size, np.intp(0), key, row)


@inlined
def _sink(heap: Floats, rows: Ints, start: Index, size: Index, node: Index, key: float, row: Index) -> None:
    """Puts a key and its row in the place of `node`, and moves them down until no child's key is smaller."""
    while 2 * node + 1 < size:
        child = 2 * node + 1
        if child + 1 < size:
            child += heap[np.uintp(start + child + 1)] < heap[np.uintp(start + child)]
        below, here = np.uintp(start + child), np.uintp(start + node)
        if not heap[below] < key:
            break
        heap[here], rows[here] = heap[below], rows[below]
        node = child
    heap[start + node], rows[start + node] = key, row
