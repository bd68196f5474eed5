"""Arrow schemas and tables from records: Python dicts, as JSON and Avro decode them, which may be nested."""

from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from ope_beam.values.nesting import Path, dotted

SAMPLE_SIZE = 1000  # this many records show which fields a file has
_DEEPEST = 32  # what is nested deeper has no name of its own
# By the Python types that a field's values have. With any others, it is text.
_TYPES: dict[frozenset[type], pa.DataType] = {
    frozenset(): pa.null(),
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
}


def schema_of(records: Sequence[dict[str, Any]]) -> pa.Schema:
    """Unlike Arrow's inference, this accepts a field of mixed types, which may well be one that is never read."""
    return pa.schema(_type_of(records) if records else [])


def _type_of(values: Iterable[Any], depth: int = 0) -> pa.DataType:
    if depth > _DEEPEST:
        return pa.string()
    present = [value for value in values if value is not None]
    structs = [value for value in present if isinstance(value, dict) and value]
    if structs:
        keys = dict.fromkeys(key for struct in structs for key in struct)
        return pa.struct({key: _type_of((struct.get(key) for struct in structs), depth + 1) for key in keys})
    lists = [value for value in present if isinstance(value, list)]
    if lists:
        return pa.list_(_type_of((item for items in lists for item in items), depth + 1))
    return _TYPES.get(frozenset(map(type, present)), pa.string())


def table(records: Sequence[dict[str, Any]], paths: Iterable[Path]) -> pa.Table:
    """A column for each of these fields, under its dotted name."""
    return pa.table({dotted(path): _column(records, path) for path in paths})


def _column(records: Sequence[dict[str, Any]], path: Path) -> pa.Array:
    """Values of mixed types become text, so that 7 and "7" are one id, and 0.5 and "0.5" one number."""
    values = [record.get(path[0]) for record in records]
    for key in path[1:]:
        values = [_field(value, key) for value in values]
    try:
        return pa.array(values)
    except pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError:
        return pa.array([_text(value) for value in values])


def _field(value: Any, key: str) -> Any:
    if isinstance(value, list):
        return [_field(item, key) for item in value]
    return value.get(key) if isinstance(value, dict) else None


def _text(value: Any) -> Any:
    if isinstance(value, list):
        return [_text(item) for item in value]
    if value is None:
        return None
    return str(value).lower() if isinstance(value, bool) else str(value)
