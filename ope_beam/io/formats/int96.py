"""Chooses the unit in which Parquet's INT96 timestamps are decoded.

INT96 holds any date with nanosecond precision, which no Arrow type does. Nanoseconds silently overflow outside the
years 1677 to 2262, and microseconds silently drop digits. One unit applies to all columns of a read.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ope_beam.arrays import Ints
from ope_beam.errors import InputError
from ope_beam.values.columns import Kind

_MAX_MICROSECONDS = 2**63 // 1000  # exclusive bound of the magnitudes that fit in int64 nanoseconds


class Int96Column(NamedTuple):
    name: str
    kind: Kind
    decode: Callable[[str], Iterator[pa.Table]]  # given a unit, yields batches with only this leaf


def choose_unit(columns: Sequence[Int96Column], path: str) -> str:
    """Returns "ns" if all values of `columns` fit in that unit, and otherwise "us".

    Raises:
        InputError: If microseconds would change a value that fits in nanoseconds.
    """
    overflowing = next((column for column in columns if _overflows_nanoseconds(column)), None)
    if overflowing is None:
        return "ns"
    for column in columns:
        # An id is compared as text, so another unit would separate it from the same id in other files.
        if column.kind == "id" or _needs_nanoseconds(column):
            raise InputError(
                f"{path}: the INT96 column {overflowing.name!r} has timestamps outside the years 1677 to 2262, which "
                f"nanoseconds cannot represent, but {column.name!r} must be read in nanoseconds. Replace those "
                "timestamps with null, or write the log's timestamps as INT64 microseconds."
            )
    return "us"


def _overflows_nanoseconds(column: Int96Column) -> bool:
    return any((np.abs(values) >= _MAX_MICROSECONDS).any() for values in _read_integers(column, "us"))


def _needs_nanoseconds(column: Int96Column) -> bool:
    return any(
        (nanoseconds[np.abs(microseconds) < _MAX_MICROSECONDS] % 1000).any()
        for microseconds, nanoseconds in zip(_read_integers(column, "us"), _read_integers(column, "ns"), strict=True)
    )


def _read_integers(column: Int96Column, unit: str) -> Iterator[Ints]:
    for table in column.decode(unit):
        for chunk in table.column(0).chunks:
            yield from _flatten_timestamps(chunk)


def _flatten_timestamps(array: pa.Array) -> Iterator[Ints]:
    """Yields the timestamps at any depth of `array`, without nulls."""
    if pa.types.is_timestamp(array.type):
        yield array.drop_null().cast(pa.int64()).to_numpy()
    elif pa.types.is_struct(array.type):
        for child in array.flatten():
            yield from _flatten_timestamps(child)
    elif array.type.num_fields:  # a list or a map
        yield from _flatten_timestamps(array.values)
