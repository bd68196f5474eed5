"""How much of a batch's memory is in its lists, which its number of rows does not show."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ope_beam.values import nesting

_BYTES_PER_ENTRY = 8


def list_entries(element: Any) -> int:
    """Roughly, for a table of any kind, a dict or a named tuple."""
    if isinstance(element, pa.Table | pa.RecordBatch):
        in_lists = sum(column.nbytes for column in element.columns if nesting.is_list(column.type))
        return in_lists // _BYTES_PER_ENTRY
    if hasattr(element, "columns"):  # a data frame, whose rows are taken to be like its first
        return len(element) * _entries_in(_first_row(element)) if len(element) else 0
    return _entries_in(element.values() if isinstance(element, Mapping) else element)


def _first_row(frame: Any) -> Any:
    return frame.iloc[0] if hasattr(frame, "iloc") else frame.row(0)


def _entries_in(values: Any) -> int:
    return sum(len(value) for value in values if isinstance(value, list | np.ndarray))
