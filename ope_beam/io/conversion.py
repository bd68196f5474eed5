"""Tables and rows in memory as Arrow tables. Only the columns in use are converted, whatever the others hold."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from ope_beam.errors import InputError
from ope_beam.io.formats import periods, records
from ope_beam.io.formats.base import Wanted
from ope_beam.io.frames import Frame, frame_of
from ope_beam.io.python_values import UNCONVERTIBLE, as_records, first_object, is_named_tuple
from ope_beam.values import nesting


def as_table(data: Any, wanted: Wanted | None = None) -> pa.Table:
    """From Arrow, pandas, Polars, a dict of arrays, or a list of dicts or named tuples.

    `wanted` picks among the columns' names, in which nested fields are dotted. Unless the data is Arrow's already, the
    table has just those columns.
    """
    try:
        frame = frame_of(data)
        if frame is None:
            return periods.as_text(data if isinstance(data, pa.Table) else pa.table(data))
        return _converted(frame, _wanted_paths(frame, wanted))
    except InputError:
        raise
    except (*UNCONVERTIBLE, RecursionError) as error:
        raise InputError(
            f"Cannot make a table of this {type(data).__name__}: {error}. Give an Arrow, pandas or Polars table, a "
            "dict of arrays or a list of dicts."
        ) from None


def _wanted_paths(frame: Frame, wanted: Wanted | None) -> list[nesting.Path]:
    paths = [path for name in frame.names for path in frame.paths(name)]
    if wanted is None:
        return paths
    chosen = wanted([nesting.dotted(path) for path in paths])
    return [path for path in paths if nesting.dotted(path) in chosen]


def _converted(frame: Frame, paths: Sequence[nesting.Path]) -> pa.Table:
    paths_by_column: dict[str, list[nesting.Path]] = {}
    for path in paths:
        paths_by_column.setdefault(path[0], []).append(path)
    fields: dict[str, pa.ChunkedArray] = {}
    for name, column_paths in paths_by_column.items():
        table = _fields(name, frame.values(name), column_paths)
        fields.update(zip(table.column_names, table.columns))
    lengths = {name: len(field) for name, field in fields.items()}
    if len(set(lengths.values())) > 1:
        raise InputError(f"The input's columns differ in length: {lengths}. Give each a value for every row.")
    return pa.table(fields)


def _fields(name: str, values: Any, paths: list[nesting.Path]) -> pa.Table:
    """The wanted fields of one column."""
    if not is_named_tuple(first_object(values)):  # Arrow would take a named tuple for a list
        with suppress(*UNCONVERTIBLE):
            array = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
            table = periods.as_text(pa.table({name: array}))
            return nesting.select(table, [nesting.dotted(path) for path in paths])
    # As in JSON Lines, values of mixed types become text.
    return records.table(as_records(name, values), paths)
