"""Maps the columns of a data file to the table's current names, types and defaults.

A file keeps the schema that the table had when it was written. A *field id* stays with a field when it is renamed.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.errors import InputError
from ope_beam.values import columns, nesting
from ope_beam.values.columns import Kind

FIELD_ID = b"PARQUET:field_id"
EXPORT_REMEDY = "To evaluate its rows, export them as plain Parquet files to a directory outside the table."
VARIANT_REASON = "has the variant type"
_NULL = pa.scalar(None)


class TableField(NamedTuple):
    """How to find one field of the table's schema among its siblings in a file."""

    stored_names: Sequence[str]  # used if the file or the table has no id for the field
    field_id: int | None = None
    default: pa.Scalar | None = None  # in files that lack the field; for a struct, only whether it is None matters
    unsupported_reason: str | None = None  # completes "The column ..."


class TableColumn(NamedTuple):
    """An innermost field of the table's schema."""

    fields: Sequence[TableField]  # from the top-level column to the innermost field
    item_type: pa.DataType  # within any lists


def build_columns(schema: pa.Schema, describe_field: Callable[[pa.Field], TableField]) -> dict[str, TableColumn]:
    """Returns the columns by dotted name. Unsupported ones come last, since any row count is taken from the first."""

    def visit(fields: Iterable[pa.Field], prefix: str, parents: list[TableField]) -> Iterator[tuple[str, TableColumn]]:
        for field in fields:
            description = describe_field(field)
            item_type = nesting.item_type(field.type)
            if pa.types.is_struct(item_type) and not description.unsupported_reason:
                yield from visit(item_type, f"{prefix}{field.name}.", [*parents, description])
            else:
                yield prefix + field.name, TableColumn([*parents, description], item_type)

    return dict(sorted(visit(schema, "", []), key=lambda item: bool(item[1].fields[-1].unsupported_reason)))


class Projection:
    """Computes the requested columns of a table from the batches of one data file.

    Attributes:
        stored_kinds: The fields to read from the file, by their dotted names in it.
    """

    def __init__(
        self,
        table_columns: Mapping[str, TableColumn],
        kinds: Mapping[str, Kind],
        partition_values: Mapping[str, pa.Scalar],
        stored_schema: pa.Schema,
        path: str,
    ) -> None:
        self._path = path
        self._partition_values = partition_values
        self._columns = _select_supported(table_columns, kinds, path)
        index = _FieldIndex(stored_schema)
        self._stored_paths = {name: index.find_path(column.fields) for name, column in self._columns.items()}
        self._stored_names = {
            name: nesting.dotted(stored_path)
            for name, stored_path in self._stored_paths.items()
            if len(stored_path) == len(self._columns[name].fields)
        }
        self.stored_kinds = {stored_name: kinds[name] for name, stored_name in self._stored_names.items()}
        # An absent field takes its row count, list lengths and nulls from its parent, so one sibling must be read.
        for parent in {self._stored_paths[name] for name in self._columns.keys() - self._stored_names.keys()}:
            siblings = [nesting.dotted(leaf) for leaf in index.leaf_paths if leaf[: len(parent)] == parent]
            if self.stored_kinds.keys().isdisjoint(siblings):
                self.stored_kinds[siblings[0]] = "any"
        if mismatched := self.stored_kinds.keys() - set(map(nesting.dotted, index.leaf_paths)):
            raise InputError(f"{path} stores {min(mismatched)!r} as a struct, but the table does not. {EXPORT_REMEDY}")

    def apply(self, batch: pa.Table) -> pa.Table:
        """`batch` has the fields of `stored_kinds`, nested as in the file."""
        stored = nesting.select(batch, self._stored_names.values())
        arrays = {}
        for name, column in self._columns.items():
            array = stored[self._stored_names[name]] if name in self._stored_names else self._fill_absent(name, batch)
            current_type = _widen_type(array.type, column.item_type)
            if current_type is None:
                raise InputError(
                    f"{self._path} stores the column {name!r} as {array.type}, which cannot be widened to the "
                    f"table's type {column.item_type}. {EXPORT_REMEDY}"
                )
            if current_type != array.type:
                array = array.cast(options=pc.CastOptions(current_type, allow_time_truncate=True))
            arrays[name] = array
        return pa.table(arrays)

    def _fill_absent(self, name: str, batch: pa.Table) -> columns.Column:
        parent = self._stored_paths[name]
        defaults = [field.default for field in self._columns[name].fields[len(parent) :]]
        default = _NULL if any(value is None for value in defaults) else defaults[-1]
        value = self._partition_values.get(name, default)
        return _fill_structs(batch[parent[0]], parent[1:], value) if parent else pa.repeat(value, len(batch))


def _select_supported(
    table_columns: Mapping[str, TableColumn], kinds: Mapping[str, Kind], path: str
) -> dict[str, TableColumn]:
    """Omits an unsupported column of the kind "any", since a policy's code requests every column with that kind."""
    selected = {}
    for name, kind in kinds.items():
        reason = table_columns[name].fields[-1].unsupported_reason
        if reason is None:
            selected[name] = table_columns[name]
        elif kind != "any":
            raise InputError(
                f"{path}: the column {name!r} {reason}, which is not supported. Copy the values that you need to a "
                "new column of a primitive type, and use that."
            )
    return selected


class _FieldIndex:
    """Looks up the fields of a file's schema. An exact name wins over one in another case."""

    def __init__(self, schema: pa.Schema) -> None:
        self.leaf_paths = list(nesting.paths(schema))
        self._names: dict[tuple[nesting.Path, int | str], str] = {}  # by the parent's path, and an id or a name
        self._paths_with_ids: set[nesting.Path] = set()
        self._add_fields(schema, ())

    def _add_fields(self, fields: Iterable[pa.Field], parent: nesting.Path) -> None:
        for field in fields:
            name, metadata = field.name, field.metadata
            self._names[parent, name] = name
            self._names.setdefault((parent, name.lower()), name)
            if metadata and FIELD_ID in metadata:
                self._names[parent, int(metadata[FIELD_ID])] = name
                self._paths_with_ids.add((*parent, name))
            if pa.types.is_struct(item_type := nesting.item_type(field.type)):
                self._add_fields(item_type, (*parent, name))

    def find_path(self, fields: Sequence[TableField]) -> nesting.Path:
        """Returns the file's names for `fields`, up to the first one that the file lacks."""
        path: nesting.Path = ()
        for field in fields:
            name = self._find_child(path, field)
            if name is None:
                break
            path = (*path, name)
        return path

    def _find_child(self, parent: nesting.Path, field: TableField) -> str | None:
        if field.field_id is not None and (parent, field.field_id) in self._names:
            return self._names[parent, field.field_id]
        for key in (*field.stored_names, *map(str.lower, field.stored_names)):
            name = self._names.get((parent, key))
            # With the same name and another id, it is a field that was dropped or renamed.
            if name is not None and (field.field_id is None or (*parent, name) not in self._paths_with_ids):
                return name
        return None


def _fill_structs(array: columns.Column, path: nesting.Path, value: pa.Scalar) -> columns.Column:
    """Returns `value` for each struct at `path` within `array`, and null for each null struct."""
    if nesting.is_list(array.type):
        return nesting.relisted(array, _fill_structs(pc.list_flatten(array), path, value))
    if path:
        return _fill_structs(pc.struct_field(array, [path[0]]), path[1:], value)
    return pa.repeat(value, 1).take(pc.if_else(array.is_valid(), 0, None))


def _widen_type(stored: pa.DataType, current: pa.DataType) -> pa.DataType | None:
    """Returns `stored` with the item type `current`, or None if no writer may make that change.

    Strings and bytes keep their stored representation, such as a dictionary, so they are never copied.
    """
    if stored == current or pa.types.is_null(stored):
        return stored
    if nesting.is_list(stored):
        item = _widen_type(stored.value_type, current)
        return None if item is None else stored if item == stored.value_type else pa.large_list(item)
    if pa.types.is_map(stored) and pa.types.is_map(current):
        key = _widen_type(stored.key_type, nesting.item_type(current.key_type))
        item = _widen_type(stored.item_type, nesting.item_type(current.item_type))
        return None if key is None or item is None else pa.map_(key, item)
    if pa.types.is_integer(stored):
        is_widening = _is_number(current)
    elif pa.types.is_floating(stored):
        is_widening = pa.types.is_floating(current) and current.bit_width > stored.bit_width
    elif pa.types.is_decimal(stored):
        is_widening = pa.types.is_decimal(current)
    elif pa.types.is_temporal(stored):
        is_widening = pa.types.is_time(current) if pa.types.is_time(stored) else pa.types.is_timestamp(current)
    else:
        return None if _is_number(current) or pa.types.is_temporal(current) else stored
    return current if is_widening else None


def _is_number(dtype: pa.DataType) -> bool:
    return pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_decimal(dtype)
