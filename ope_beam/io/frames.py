"""One view, a `Frame`, of pandas and Polars tables, dicts of arrays, and lists of rows.

A frame can tell its columns' names and nested fields without converting their values. Neither library is imported
unless the data is its own.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from ope_beam.errors import InputError
from ope_beam.io.formats import records
from ope_beam.io.python_values import UNCONVERTIBLE, as_records, first_object, is_named_tuple, may_have_fields
from ope_beam.values import nesting


class Frame(ABC):
    """Named columns, which are only looked at when asked for."""

    names: Sequence[str]

    @abstractmethod
    def values(self, name: str) -> Any:
        """An Arrow array, or a sequence that may become one."""

    def glimpse(self, name: str) -> Any:
        """Enough of the column to show its fields, with no conversion of its values."""
        return self.values(name)

    def paths(self, name: str) -> Iterable[nesting.Path]:
        """Of the column's innermost fields; just its name if it is not nested."""
        values = self.glimpse(name)
        if isinstance(values, pa.Array | pa.ChunkedArray):
            return nesting.paths([pa.field(name, values.type)])
        example = first_object(values)
        if not isinstance(example, Mapping) and not is_named_tuple(example):
            return [(name,)]
        if isinstance(example, Mapping):
            with suppress(*UNCONVERTIBLE):  # Arrow's inference is faster, but refuses a field of mixed types
                dtype = pa.infer_type(list(values), from_pandas=True)
                return list(nesting.paths([pa.field(name, dtype)]))
        return nesting.paths(records.schema_of(as_records(name, values)))


class _FrameOfRows(Frame):
    def __init__(self, rows: Sequence[Any]) -> None:
        self.rows = rows
        if set(map(type, rows)) != {dict}:
            self.rows = [row._asdict() if is_named_tuple(row) else row for row in rows]
            if not all(isinstance(row, Mapping) for row in self.rows):
                raise TypeError("its items are not all dicts or named tuples")
        self.names = [name for name in dict.fromkeys(chain.from_iterable(self.rows)) if isinstance(name, str)]

    def values(self, name: str) -> Any:
        return [row.get(name) for row in self.rows]

    def glimpse(self, name: str) -> Any:
        first = self.rows[0].get(name)
        return self.values(name) if may_have_fields(first) else []


class _FrameOfColumns(Frame):
    """A dict of arrays, or the columns of a pandas or Polars table."""

    def __init__(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        self.names: list[str] = []  # one may repeat, which is refused only if it is in use
        self.columns: list[Any] = []
        for name, values in pairs:
            self.names.append(str(name))
            self.columns.append(list(values) if isinstance(values, Iterator) else values)

    def glimpse(self, name: str) -> Any:
        values = self.columns[self.names.index(name)]
        if _library_of(values) == "polars":
            return values.head(0).to_arrow() if values.dtype.is_nested() else []
        if hasattr(getattr(values, "dtype", None), "pyarrow_dtype"):
            return pa.array([], values.dtype.pyarrow_dtype)
        return values if _is_sequence(values) else []

    def values(self, name: str) -> Any:
        if self.names.count(name) > 1:
            raise InputError(f"The input has several columns named {name!r}. Rename them.")
        values = self.columns[self.names.index(name)]
        if not _is_sequence(values):
            raise InputError(f"The input's column {name!r} is a single {type(values).__name__}. Give one for each row.")
        if _library_of(values) == "polars":
            return values.to_list() if values.dtype.is_object() else values.to_arrow()
        if _library_of(values) == "pandas":
            return _with_ranges_as_text(values)
        return list(values) if isinstance(values, np.ndarray) and values.ndim > 1 else values


def _with_ranges_as_text(values: Any) -> Any:
    """Arrow would store a Period as a number, and the intervals of `cut` and `qcut` as pairs of numbers."""
    import pandas as pd

    is_categorical = isinstance(values.dtype, pd.CategoricalDtype)
    dtype = values.dtype.categories.dtype if is_categorical else values.dtype
    if not isinstance(dtype, pd.PeriodDtype | pd.IntervalDtype):
        return values
    return pd.Categorical(values).rename_categories(str)


def frame_of(data: Any) -> Frame | None:
    """None for what speaks Arrow itself."""
    if isinstance(data, list | tuple):
        return _FrameOfRows(data)
    if isinstance(data, Mapping):
        return _FrameOfColumns(data.items())
    if _library_of(data) == "polars" and hasattr(data, "get_columns"):
        return _FrameOfColumns((series.name, series) for series in data.get_columns())
    if _library_of(data) == "pandas" and hasattr(data, "columns"):
        levels = [name for name in data.index.names if name is not None and name not in data.columns]
        index_columns = [(name, data.index.get_level_values(name)) for name in levels]
        return _FrameOfColumns([*data.items(), *index_columns])
    return None


def _library_of(value: Any) -> str | None:
    """Without importing it. Subclasses count."""
    packages = {base.__module__.partition(".")[0] for base in type(value).__mro__}
    return next((name for name in ("pandas", "polars") if name in packages), None)


def _is_sequence(values: Any) -> bool:
    is_sized = hasattr(values, "__len__") and getattr(values, "ndim", 1) > 0
    return is_sized and not isinstance(values, str | bytes | Mapping | set)
