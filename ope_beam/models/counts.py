"""Mergeable counts for tabular models. Each is kept under a key of three parts: a number and two labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.arrays import Floats, Ints
from ope_beam.errors import InputError
from ope_beam.estimation.sums.blocks import check_size

MAX_ROWS = 30_000_000
COUNT = "count"
ROWS = "rows"  # the count without weights, where there are any
_BITS = 18  # for a label's code, which is below `blocks.MAX_CELLS`; the number gets the 27 bits that are left
_MASK = (1 << _BITS) - 1


class Coded(NamedTuple):
    """Row i has `labels[codes[i]]`. The labels are sorted."""

    codes: Ints
    labels: pa.Array

    @classmethod
    def of(cls, array: pa.DictionaryArray) -> Self:
        labels = array.dictionary.sort()
        new_codes = pc.index_in(array.dictionary, labels).to_numpy().astype(np.int64)
        return cls(new_codes[array.indices.to_numpy()], labels)

    def at(self, rows: Ints | slice) -> Coded:
        return Coded(self.codes[rows], self.labels)


class KeyParts(NamedTuple):
    number: Ints
    first: Ints  # a code into `Counts.first_labels`
    second: Ints

    def packed(self) -> Ints:
        return (self.number << 2 * _BITS) | (self.first << _BITS) | self.second


@dataclass
class Counts:
    """Keys are packed into one sorted integer, so that merging is a merge of sorted runs."""

    keys: Ints
    first_labels: pa.Array
    second_labels: pa.Array
    sums: dict[str, Floats]  # per key: `COUNT`, and the sum of each value that was given

    @classmethod
    def of(
        cls,
        number: Ints,
        first: Coded,
        second: Coded | None = None,
        values: Mapping[str, Floats] | None = None,
        weights: Floats | None = None,
    ) -> Self:
        """Counts the rows of each key, and adds up their `values`. With `weights`, a row counts so many times."""
        second = second or Coded(np.zeros(1, np.int64), pa.array([""]))
        _check_labels(first.labels, second.labels)
        row_keys = KeyParts(number, first.codes, second.codes).packed()
        if not values and weights is None:
            keys, counts = np.unique(row_keys, return_counts=True)
            return cls(keys, first.labels, second.labels, {COUNT: _narrowed(counts)})
        encoded = pa.array(row_keys).dictionary_encode()  # by hashing, so that only the distinct keys are sorted
        keys = encoded.dictionary.to_numpy()
        key_of_row = encoded.indices.to_numpy().astype(np.intp)
        order = np.argsort(keys)
        sums = {COUNT: np.bincount(key_of_row, weights)[order]}
        if weights is not None:
            sums[ROWS] = np.bincount(key_of_row)[order]
        for name, addends in (values or {}).items():
            sums[name] = np.bincount(key_of_row, addends if weights is None else addends * weights)[order]
        return cls(keys[order], first.labels, second.labels, sums)

    @classmethod
    def merged(cls, items: Sequence[Self]) -> Self:
        if len(items) == 1:
            return items[0]
        first_labels = pa.concat_arrays([item.first_labels for item in items]).unique().sort()
        second_labels = pa.concat_arrays([item.second_labels for item in items]).unique().sort()
        _check_labels(first_labels, second_labels)

        keys = np.concatenate([item._keys_among(first_labels, second_labels) for item in items])
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        is_new = np.ones(len(keys), bool)
        is_new[1:] = keys[1:] != keys[:-1]
        starts = np.flatnonzero(is_new)
        if len(starts) > MAX_ROWS:
            raise InputError(
                f"A tabular fit would count more than {MAX_ROWS:,} kinds of transition. "
                "Use a coarser state, or fit on numeric columns with --feature."
            )
        keys = keys[starts]

        sums = {}
        for name in items[0].sums:
            sums[name] = np.add.reduceat(np.concatenate([item.sums[name] for item in items])[order], starts)
        sums[COUNT] = _narrowed(sums[COUNT])
        return cls(keys, first_labels, second_labels, sums)

    def _keys_among(self, first_labels: pa.Array, second_labels: pa.Array) -> Ints:
        if self.first_labels.equals(first_labels) and self.second_labels.equals(second_labels):
            return self.keys
        parts = self.key_parts()
        first = pc.index_in(self.first_labels, first_labels).to_numpy().astype(np.int64)[parts.first]
        second = pc.index_in(self.second_labels, second_labels).to_numpy()[parts.second]
        return KeyParts(parts.number, first, second).packed()

    def key_parts(self) -> KeyParts:
        return KeyParts(self.keys >> 2 * _BITS, (self.keys >> _BITS) & _MASK, self.keys & _MASK)

    def between(self, low: int, high: int) -> Self:
        """The keys whose number is at least `low` and below `high`."""
        some = slice(*np.searchsorted(self.keys, [low << 2 * _BITS, high << 2 * _BITS]))
        sums = {name: values[some] for name, values in self.sums.items()}
        return type(self)(self.keys[some], self.first_labels, self.second_labels, sums)

    @property
    def mean_weight(self) -> float:
        return self.sums[COUNT].sum() / self.sums[ROWS].sum() if ROWS in self.sums else 1.0

    @property
    def size(self) -> int:
        return sum(values.nbytes for values in (self.keys, *self.sums.values()))


def _check_labels(first: pa.Array, second: pa.Array) -> None:
    check_size("state or action", max(len(first), len(second)))


def _narrowed(counts: Ints) -> Ints:
    """Most counts of transitions are small. numpy adds narrow integers up in 64 bits."""
    if counts.dtype == float:  # they are weighted
        return counts
    return counts.astype(np.min_scalar_type(counts.max(initial=0)))
