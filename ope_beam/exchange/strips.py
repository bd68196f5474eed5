"""Turns a table's simple columns into *strips*, which are plain arrays, and back.

A strip can be dealt straight into a file's buffer and read back with one copy. An Arrow stream for each partition would
cost two more copies, and a fixed time that small partitions cannot afford.

    numbers and times   one strip of the values
    labels              one strip of codes, with -1 for a null
    binary ids          a strip of lengths, and one of bytes
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ope_beam import moving
from ope_beam.arrays import Array, Ints
from ope_beam.exchange import blobs
from ope_beam.values import columns

_MOST_LABELS = 1 << 18  # of one column. Each partition reads them all
_NULL = -1


class Strip(NamedTuple):
    values: Array
    lengths: Ints | None = None  # if `values` are bytes: how many each row has

    def sizes(self, piles: Ints, counts: Ints) -> Ints:
        """Its bytes in each pile. `piles` has each row's, and `counts` their numbers of rows."""
        if self.lengths is None:
            return counts * self.values.itemsize
        if self.lengths.min() == self.lengths.max():
            return counts * int(self.lengths[0])
        return np.bincount(piles, self.lengths, len(counts)).astype(np.intp)

    def deal(self, piles: Ints, ends: Ints, out: Array) -> None:
        """See `moving.deal`."""
        if self.lengths is None:
            moving.deal(self.values, piles, ends, out)
        else:
            moving.deal_bytes(self.values, self.lengths, piles, ends, out)


class Codebook:
    """The labels that one writer has seen, by column. They only grow, so a code keeps its meaning."""

    def __init__(self) -> None:
        self.labels: dict[str, pa.Array] = {}

    def simple_columns(self, table: pa.Table) -> dict[str, pa.Array]:
        """Those that strips can hold. Labels come with this book's codes."""
        simple = {}
        for name, column in zip(table.column_names, table.columns):
            if pa.types.is_dictionary(column.type):
                recoded = self._recoded(name, columns.flat(column))
                if recoded is not None:
                    simple[name] = recoded
            elif not column.null_count and (_is_fixed(column.type) or column.type == pa.binary()):
                simple[name] = columns.flat(column)
        return simple

    def _recoded(self, name: str, array: pa.DictionaryArray) -> pa.DictionaryArray | None:
        """None if its values are not plain text, or too many."""
        own = array.dictionary
        if own.type != pa.string() or own.null_count or len(own) > _MOST_LABELS:
            return None
        known = self.labels.get(name, own[:0])
        codes = pc.index_in(own, known)
        if codes.null_count:
            known = pa.concat_arrays([known, own.filter(codes.is_null()).unique()])
            codes = pc.index_in(own, known)
        if len(known) > _MOST_LABELS:
            return None
        self.labels[name] = known
        codes = codes.cast(pa.int8() if len(known) <= np.iinfo(np.int8).max else pa.int32())
        if len(own) == 1 and not array.null_count:  # as a batch's file is
            indices = pa.array(np.full(len(array), codes.to_numpy()[0]))
        else:
            indices = pc.take(codes, array.indices, boundscheck=False)
        return pa.DictionaryArray.from_arrays(indices, known, safe=False)


def _is_fixed(dtype: pa.DataType) -> bool:
    return pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_timestamp(dtype)


def strips_of(simple: pa.Array) -> list[Strip]:
    if pa.types.is_dictionary(simple.type):
        codes = simple.indices.fill_null(_NULL) if simple.null_count else simple.indices
        return [Strip(codes.to_numpy())]
    if simple.type == pa.binary():
        offsets = columns.byte_offsets(simple)
        lengths = np.diff(offsets)
        return [Strip(lengths), Strip(columns.byte_data(simple)[offsets[0] : offsets[-1]], lengths)]
    return [Strip(simple.to_numpy().view(f"u{simple.type.byte_width}"))]


def column_of(example: pa.Array, strips: Iterator[Array]) -> pa.Array:
    """From the bytes of as many strips as it has. `example` gives the type and the labels."""
    data = next(strips)
    if pa.types.is_dictionary(example.type):
        codes = data.view(f"i{example.type.index_type.byte_width}")
        indices = pa.array(codes, mask=codes == _NULL if codes.min() == _NULL else None)
        return blobs.trimmed(pa.DictionaryArray.from_arrays(indices, example.dictionary, safe=False))
    if example.type == pa.binary():
        lengths = data.view(np.int32)
        offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())  # which refuses an overflow
        return pa.Array.from_buffers(
            pa.binary(), len(lengths), [None, offsets.buffers()[1], pa.py_buffer(next(strips))]
        )
    return pa.Array.from_buffers(example.type, len(data) // example.type.byte_width, [None, pa.py_buffer(data)])
