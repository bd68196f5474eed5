"""Nested fields as columns with dotted names.

The field `revenue` of the struct `result` has the *path* ("result", "revenue") and the name "result.revenue".
A path passes through lists: a field of a list of structs is a list.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.arrays import Ints
from ope_beam.values import columns

Path = tuple[str, ...]
_IN_PLACE_OF_VIEW = {pa.string_view().id: pa.string(), pa.binary_view().id: pa.binary()}


def is_list(dtype: pa.DataType) -> bool:
    return isinstance(dtype, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not pa.types.is_map(dtype)


def item_type(dtype: pa.DataType) -> pa.DataType:
    """What lies within any number of lists."""
    while is_list(dtype):
        dtype = dtype.value_type
    return dtype


def paths(fields: Iterable[pa.Field]) -> Iterator[Path]:
    """Of the innermost fields of a schema or a struct."""
    for field in fields:
        dtype = item_type(field.type)
        if pa.types.is_struct(dtype):
            for rest in paths(dtype):
                yield (field.name, *rest)
        else:
            yield (field.name,)


def dotted(path: Path) -> str:
    return ".".join(path)


def names(schema: pa.Schema) -> list[str]:
    if _is_flat(schema):
        return schema.names
    return [dotted(path) for path in paths(schema)]


def located(schema: pa.Schema, wanted: Iterable[str]) -> list[Path]:
    """The paths of these names. Splitting at the dots would not do, as a field's own name may hold one."""
    by_name = {dotted(path): path for path in paths(schema)}
    return [by_name[name] for name in wanted]


def roots(schema: pa.Schema, wanted: Iterable[str]) -> list[str]:
    """The top-level columns that hold these fields."""
    return list(dict.fromkeys(path[0] for path in located(schema, wanted)))


def select(table: pa.Table, wanted: Iterable[str]) -> pa.Table:
    """A table with a column for each of these names. Columns that are not nested are not copied."""
    schema = table.schema
    if _is_flat(schema) and not any(dtype.id in _IN_PLACE_OF_VIEW for dtype in schema.types):
        return table.select(list(wanted))  # with many small files, the general way would take a tenth of the run
    selected = {dotted(path): _field(table[path[0]], path[1:]) for path in located(schema, wanted)}
    return pa.table(selected, metadata=schema.metadata)


def lengths(lists: columns.Column) -> Ints:
    """A null list is empty."""
    return pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)


def relisted(lists: columns.Column, values: columns.Column) -> pa.Array:
    """Lists of the same lengths, with other values."""
    offsets = np.append(0, np.cumsum(lengths(lists)))
    return pa.LargeListArray.from_arrays(offsets, columns.flat(values))


def _is_flat(schema: pa.Schema) -> bool:
    return not any(dtype.num_fields for dtype in schema.types)


def _field(column: columns.Column, path: Path) -> columns.Column:
    if not path:
        dtype = _without_views(column.type)
        return column if dtype == column.type else column.cast(dtype)
    if is_list(column.type):
        return relisted(column, _field(pc.list_flatten(column), path))
    return _field(pc.struct_field(column, [path[0]]), path[1:])


def _without_views(dtype: pa.DataType) -> pa.DataType:
    """Polars gives text as views, whose rows Arrow cannot gather."""
    if not is_list(dtype):
        return _IN_PLACE_OF_VIEW.get(dtype.id, dtype)
    inner = _without_views(dtype.value_type)
    return dtype if inner == dtype.value_type else pa.large_list(inner)
