"""A --feature column, however it was stored, in one of the three forms that models take.

    numbers      float64; a missing one is null
    categories   labels, for text in which some value is no number
    vectors      lists of float64, all of one length; a missing vector has only null elements

A column without any value does not show its form. It gets Arrow's null type, which joins a column of any other.
"""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.arrays import Bools
from ope_beam.values import columns, nesting
from ope_beam.values.lists import Lists, numbers_of


class UnequalVectors(Exception):
    """Its arguments are the shortest length and the longest."""


def feature(column: columns.Column) -> pa.Array:
    array = _vectors(column) if nesting.is_list(column.type) else _numbers_or_categories(column)
    return pa.nulls(len(array)) if array.null_count == len(array) else array


def form_of(array: pa.Array) -> str | None:
    """Of what `feature` gave, in words; None if it has no value."""
    if pa.types.is_null(array.type):
        return None
    if pa.types.is_fixed_size_list(array.type):
        return f"vectors of {array.type.list_size} numbers"
    return "text" if pa.types.is_dictionary(array.type) else "numbers"


def filled(array: pa.Array) -> pa.Array:
    """For a column that was joined from several batches: the rows of those without any value get its form."""
    if pa.types.is_null(array.type):
        return array.cast(pa.float64())
    if pa.types.is_fixed_size_list(array.type) and array.null_count:
        return _vectors(array, array.type.list_size)
    return array


def _numbers_or_categories(column: columns.Column) -> pa.Array:
    array = columns.decoded(column)
    if columns.is_text(array.type):
        array = columns.empty_as_null(array)
    with contextlib.suppress(pa.ArrowInvalid):
        columns.numbers(array[: columns.TRIAL_ROWS])
        return pa.array(columns.numbers(array), from_pandas=True)
    return columns.labels(array)


def _vectors(column: columns.Column, width: int = 0) -> pa.Array:
    """An empty list is a missing vector, as BigQuery has no other way to write one."""
    lists, elements = numbers_of(column)
    lengths = lists.lengths[lists.lengths > 0]
    width = int(lengths.max(initial=width))
    if not width:
        return pa.nulls(len(column))
    if (lengths != width).any():
        raise UnequalVectors(int(lengths.min()), width)
    elements = Lists.of_lengths(np.full(len(column), width)).refitted(elements, lists, np.nan)
    return pa.FixedSizeListArray.from_arrays(pa.array(elements, from_pandas=True), width)


def has_infinity(array: pa.Array) -> Bools:
    """For each row of what `feature` gave."""
    if pa.types.is_fixed_size_list(array.type):
        return np.asarray(has_infinity(array.values).reshape(len(array), -1).any(axis=1))
    if pa.types.is_floating(array.type):
        return pc.is_inf(array).fill_null(False).to_numpy(zero_copy_only=False)
    return np.zeros(len(array), bool)
