"""The Python objects that a column in memory may hold: missing values, named tuples, and Beam's rows and timestamps."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

# What Arrow raises for values that it cannot convert.
UNCONVERTIBLE = (pa.ArrowException, TypeError, ValueError, OverflowError)


def is_named_tuple(value: Any) -> bool:
    """Beam's rows count."""
    return hasattr(value, "_asdict")


def is_missing(value: Any) -> bool:
    is_nan = isinstance(value, float) and np.isnan(value)
    is_missing_in_pandas = type(value).__name__ in ("NAType", "NaTType")
    return value is None or is_nan or is_missing_in_pandas


def may_have_fields(value: Any) -> bool:
    """Whether a column that starts with this value may be nested."""
    return is_missing(value) or isinstance(value, Mapping | list | np.ndarray) or is_named_tuple(value)


def first_object(values: Any) -> Any:
    """The first Python object in a column or in its lists; None if the column's type says what it holds."""
    if isinstance(values, pa.Array | pa.ChunkedArray) or str(getattr(values, "dtype", "object")) != "object":
        return None
    for value in values:
        if isinstance(value, list | np.ndarray):
            value = first_object(value)
        if not is_missing(value):
            return value
    return None


def as_records(name: str, values: Iterable[Any]) -> list[dict[str, Any]]:
    """A column as if it had been decoded from JSON Lines: a dict for each row, with the one key `name`."""
    return [{name: _as_builtins(value)} for value in values]


def _as_builtins(value: Any) -> Any:
    """With missing values as None, named tuples as dicts, and Beam's timestamps as datetimes."""
    if is_named_tuple(value):
        value = value._asdict()
    elif isinstance(value, np.ndarray | np.number | np.bool_):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _as_builtins(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_builtins(item) for item in value]
    if hasattr(value, "to_utc_datetime"):
        return value.to_utc_datetime(has_tz=True)
    return None if is_missing(value) else value
