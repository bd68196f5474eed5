"""A new order for a table's rows, which is applied column by column.

It is kept as each row's new place. Moving values to their places costs half as much as Arrow's `take`.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.arrays import Array, Ints
from ope_beam.moving import inverse, placed
from ope_beam.values import columns

_INT8_VALUES = 128
_MOST_BINARY_BYTES = 2**31 - 1  # an Arrow binary array has 32-bit offsets


@dataclass
class Arrangement:
    """Row i goes to `places[i]`. If some rows are left out, row `rows[i]` does."""

    places: Ints
    rows: Ints | None = None

    @cached_property
    def order(self) -> Ints:
        """The row at each place."""
        return inverse(self.places) if self.rows is None else placed(self.rows, self.places)

    def first_rows(self, count: int) -> Ints:
        """`order[:count]`, without working out the rest."""
        early = np.flatnonzero(self.places < count)
        early_rows = early if self.rows is None else self.rows[early]
        return placed(early_rows, self.places[early])

    def apply(self, column: columns.Column) -> pa.Array:
        """Equals `column.take(self.order)`. The other branches are only faster."""
        if pa.types.is_dictionary(column.type):
            return self._apply_to_dictionary(columns.flat(column))
        if self.rows is None and not column.null_count:
            chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
            if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
                return pa.array(self._placed([chunk.to_numpy() for chunk in chunks]))
            width = _common_width(column)
            if width:
                return self._apply_to_fixed_width(chunks, width)
        return columns.take(column, self.order)

    def _apply_to_dictionary(self, array: pa.DictionaryArray) -> pa.DictionaryArray:
        indices = array.indices
        if len(array.dictionary) < _INT8_VALUES:
            indices = indices.cast(pa.int8(), safe=False)
        is_constant = len(array.dictionary) <= 1 and not indices.null_count
        indices = indices[: len(self.places)] if is_constant else self.apply(indices)
        return pa.DictionaryArray.from_arrays(indices, array.dictionary, safe=False)

    def _apply_to_fixed_width(self, chunks: list[pa.Array], width: int) -> pa.Array:
        """Binary values of one length, as UUIDs are, move as numpy's opaque items of that many bytes."""
        items = []
        for chunk in chunks:
            start = columns.byte_offsets(chunk)[0]
            items.append(np.frombuffer(columns.byte_data(chunk), f"V{width}", count=len(chunk), offset=start))
        data = self._placed(items)
        offsets = np.arange(0, width * len(data) + 1, width, dtype=np.int32)
        return pa.Array.from_buffers(pa.binary(), len(data), [None, pa.py_buffer(offsets), pa.py_buffer(data)])

    def _placed(self, chunks: list[Array]) -> Array:
        result = np.empty(len(self.places), chunks[0].dtype)
        start = 0
        for chunk in chunks:
            placed(chunk, self.places[start : start + len(chunk)], result)
            start += len(chunk)
        return result


def _common_width(column: columns.Column) -> int | None:
    """The length of every value, if the column is binary and they all have the same."""
    if column.type != pa.binary() or not len(column):
        return None
    lengths = pc.min_max(pc.binary_length(column)).as_py()
    width = lengths["max"]
    if lengths["min"] != width or width * len(column) > _MOST_BINARY_BYTES:
        return None
    return width
