"""A policy's probabilities over all actions, row by row.

A *context* is one distinct input of the policy, such as one key of its table. Rows in the same context share one row of
probabilities. A *cell* is any other integer code by which a caller groups the rows, such as their state. An *entry* is
one action with its probability, in one row or cell.

Rows times actions may be far more than memory holds, so all work on them goes a bounded slice at a time.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ope_beam.arrays import Array, Floats, Ints

type Matrix = Any  # a numpy array or a scipy.sparse.csr_array, with a column per action
_ENTRIES_AT_ONCE = 1 << 20
_ENTRIES_PER_PREDICTION = 1 << 18  # a model makes a row of inputs for each


def slices(rows: int, width: int, entries: int = _ENTRIES_AT_ONCE) -> Iterator[slice]:
    """Divides rows of `width` entries each, so that a slice has about `entries` in all."""
    size = max(1, entries // width)
    return (slice(start, start + size) for start in range(0, rows, size))


def most_entries_in_a_row(sparse_matrix: Matrix) -> int:
    return int(np.diff(sparse_matrix.indptr).max())


class Computed(ABC):
    """A dense matrix of probabilities that is never held whole. Indexing it computes the rows that are asked for."""

    shape: tuple[int, int]

    @abstractmethod
    def __getitem__(self, contexts: Ints) -> Floats: ...

    def pick(self, contexts: Ints, actions: Ints) -> Floats:
        """One entry from each of these rows. A row that is asked for several times in a run is computed once."""
        is_new = np.diff(contexts, prepend=-1) != 0
        run_of_entry = np.cumsum(is_new) - 1
        runs = contexts[is_new]
        picked = np.empty(len(contexts))
        for part in slices(len(runs), self.shape[1]):
            entries = slice(*np.searchsorted(run_of_entry, [part.start, part.stop]))
            picked[entries] = self[runs[part]][run_of_entry[entries] - part.start, actions[entries]]
        return picked


def pick(probs: Matrix | Computed, contexts: Ints, actions: Ints) -> Floats:
    """`probs[contexts[i], actions[i]]` for each i."""
    return probs.pick(contexts, actions) if isinstance(probs, Computed) else probs[contexts, actions]


class Pairs(NamedTuple):
    """The distinct pairs of a cell and a context. The rows of one pair need to be worked on only once."""

    of_row: Ints  # each row's pair
    cells: Ints  # each pair's cell
    contexts: Ints  # each pair's context


@dataclass
class Distribution:
    """Row i takes `actions[j]` with probability `probs[contexts[i], j]`."""

    actions: pa.Array
    probs: Matrix | Computed  # sparse for a table, which may list a few of many actions under each of many keys
    contexts: Ints

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.probs, np.ndarray | Computed)

    @cached_property
    def width(self) -> int:
        """The most entries that one row has."""
        return most_entries_in_a_row(self.probs) if self.is_sparse else self.probs.shape[1]

    def at(self, rows: Ints | slice) -> Matrix:
        """The probabilities of a few rows: see `slices`."""
        return self.probs[self.contexts[rows]]

    def of(self, actions: Ints) -> Floats:
        """The probability of one action per row, given as its index; -1 has probability 0."""
        if not len(actions):
            return np.zeros(0)
        picked = pick(self.probs, self.contexts, np.maximum(actions, 0))
        return np.where(actions >= 0, picked, 0.0)

    def pairs(self, cells: Ints) -> Pairs:
        """Given each row's cell."""
        context_count = self.probs.shape[0]
        encoded = pa.array(cells.astype(np.int64) * context_count + self.contexts).dictionary_encode()
        cell_of_pair, context_of_pair = np.divmod(encoded.dictionary.to_numpy(), context_count)
        return Pairs(encoded.indices.to_numpy(), cell_of_pair, context_of_pair)

    def within(self, cells: Ints) -> Entries:
        """Its entries for rows in these cells. There are never more of them than distinct cells times actions."""
        pairs = self.pairs(cells)
        encoded_cells = pa.array(pairs.cells).dictionary_encode()
        entries_by_cell = len(encoded_cells.dictionary) * len(self.actions)
        if self.is_sparse and len(pairs.cells) * self.width <= entries_by_cell:
            return _EntriesByPair(self.probs, pairs)
        return _EntriesByCell(self.probs, pairs, encoded_cells)

    def mean(self, value_at: Callable[[Ints, Ints], Floats]) -> Floats:
        """Each row's mean of `value_at(rows, actions)`, which is called on a bounded number of entries at a time."""
        means = np.empty(len(self.contexts))
        for part in slices(len(means), self.width, _ENTRIES_PER_PREDICTION):
            entries = as_sparse(self.at(part)).tocoo()
            values = value_at(part.start + entries.row, entries.col)
            means[part] = np.bincount(entries.row, entries.data * values)
        return means

    def drawn(self, uniform: Floats) -> Ints:
        """An action per row, given a number u in [0, 1) for each: the first whose cumulative probability exceeds u.

        The entries of a slice's rows are added up in one running sum, so one search serves them all: a row's u is
        shifted by the sum before its first entry.
        """
        drawn = np.empty(len(uniform), np.intp)
        for part in slices(len(drawn), self.width):
            probs = as_sparse(self.at(part))
            first_entries = probs.indptr[:-1]
            last_entries = probs.indptr[1:] - 1
            sum_before = np.concatenate([[0], np.cumsum(probs.data)])
            entries = np.searchsorted(sum_before, sum_before[first_entries] + uniform[part], "right") - 1
            entries = np.minimum(entries, last_entries)  # rounding may lead past the row's end
            drawn[part] = probs.indices[entries]
        return drawn


class Entries(ABC):
    """The cells and actions on which a distribution may put probability. One such pair may be listed several times."""

    cells: Ints
    actions: Ints

    @abstractmethod
    def mean(self, values: Array) -> Floats:
        """Each row's mean of a value per entry."""

    @abstractmethod
    def masses(self, weights: Floats | None = None) -> Floats:
        """Each entry's probability, added up over its rows, each of which may have a weight."""


class _EntriesByPair(Entries):
    """The few actions that each pair's context lists."""

    def __init__(self, probs: Matrix, pairs: Pairs) -> None:
        listed = probs[pairs.contexts].tocoo()
        self.pairs = pairs
        self.pair_of_entry = listed.row
        self.probs = listed.data
        self.cells = pairs.cells[listed.row]
        self.actions = listed.col

    def mean(self, values: Array) -> Floats:
        mean_of_pair = np.bincount(self.pair_of_entry, self.probs * values)
        return mean_of_pair[self.pairs.of_row]

    def masses(self, weights: Floats | None = None) -> Floats:
        return self.probs * np.bincount(self.pairs.of_row, weights)[self.pair_of_entry]


class _EntriesByCell(Entries):
    """Every action in every cell."""

    def __init__(self, probs: Matrix | Computed, pairs: Pairs, encoded_cells: pa.DictionaryArray) -> None:
        self.probs = probs
        self.pairs = pairs
        self.cell_of_pair = encoded_cells.indices.to_numpy()  # numbered from 0 among the cells that occur
        self.cell_count = len(encoded_cells.dictionary)
        self.action_count = probs.shape[1]
        self.cells = np.repeat(encoded_cells.dictionary.to_numpy(), self.action_count)
        self.actions = np.tile(np.arange(self.action_count, dtype=np.int32), self.cell_count)

    def _slices_of_pairs(self) -> Iterator[tuple[slice, Floats]]:
        for part in slices(len(self.cell_of_pair), self.action_count):
            yield part, as_dense(self.probs[self.pairs.contexts[part]])

    def mean(self, values: Array) -> Floats:
        """For the pair p: the sum over the actions a of probs[context of p, a] * values[cell of p, a]."""
        by_cell = values.reshape(self.cell_count, self.action_count)
        mean_of_pair = np.empty(len(self.cell_of_pair))
        for part, probs in self._slices_of_pairs():
            mean_of_pair[part] = np.einsum("pa,pa->p", probs, by_cell[self.cell_of_pair[part]])
        return mean_of_pair[self.pairs.of_row]

    def masses(self, weights: Floats | None = None) -> Floats:
        """For the cell c and the action a: the sum over c's pairs p of rows(p) * probs[context of p, a]."""
        totals = np.zeros((self.cell_count, self.action_count))
        sizes = np.bincount(self.pairs.of_row, weights).astype(float)
        for part, probs in self._slices_of_pairs():
            cells, places = np.unique(self.cell_of_pair[part], return_inverse=True)
            rows_by_cell_and_pair = sparse((sizes[part], (places, np.arange(len(places)))))
            totals[cells] += rows_by_cell_and_pair @ probs
        return totals.ravel()


def as_dense(probs: Matrix) -> Floats:
    return probs if isinstance(probs, np.ndarray) else probs.toarray()


def as_sparse(probs: Matrix) -> Matrix:
    if not isinstance(probs, np.ndarray):
        return probs
    # Given the dense array itself, scipy would take ten times as long.
    rows, width = probs.shape
    column_of_entry = np.tile(np.arange(width), rows)
    row_starts = np.arange(rows + 1) * width
    matrix = sparse((probs.flatten(), column_of_entry, row_starts), shape=probs.shape)
    matrix.eliminate_zeros()
    return matrix


def sparse(*arguments: Any, **keywords: Any) -> Matrix:
    from scipy.sparse import csr_array  # takes 0.1 s, which runs without such policies need not pay

    return csr_array(*arguments, **keywords)
