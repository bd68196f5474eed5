"""Parses an Iceberg metadata file, and derives the table's columns from it."""

import gzip
import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyiceberg.conversions import from_json
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.table.metadata import TableMetadataUtil

from ope_beam import storage
from ope_beam.io.warehouse.projection import FIELD_ID, VARIANT_REASON, TableColumn, TableField, build_columns
from ope_beam.values import nesting

_GZIP_MAGIC = b"\x1f\x8b"
_VARIANT_PLACEHOLDER = pa.binary(0)


class MetadataFile:
    """pyiceberg rejects a whole table for one variant or one default of certain types, so it is given neither.

    Attributes:
        table: pyiceberg's model of the file, with only the current schema.
    """

    def __init__(self, path: str) -> None:
        data = storage.read(path)
        document = json.loads(gzip.decompress(data) if data.startswith(_GZIP_MAGIC) else data)
        self._defaults: dict[int, Any] = {}  # in JSON, by field id
        if "schemas" in document:
            current_id = document["current-schema-id"]
            document["schemas"] = [schema for schema in document["schemas"] if schema["schema-id"] == current_id]
        self._simplify_types([document.get("schema"), document.get("schemas")])
        self.table = TableMetadataUtil.parse_obj(document)

    def _simplify_types(self, node: Any) -> None:
        if isinstance(node, dict):
            node.pop("write-default", None)
            if (default := node.pop("initial-default", None)) is not None:
                self._defaults[node["id"]] = default
            for key in ("type", "element", "key", "value"):
                if node.get(key) == "variant":
                    node[key] = f"fixed[{_VARIANT_PLACEHOLDER.byte_width}]"
            node = list(node.values())
        if isinstance(node, list):
            for child in node:
                self._simplify_types(child)

    def build_columns(self) -> dict[str, TableColumn]:
        """Files that were added from outside have no field ids. The table's name mapping gives their names."""
        mapped_names = dict(_flatten_name_mapping(self.table.name_mapping() or []))

        def describe_field(field: pa.Field) -> TableField:
            field_id = int(field.metadata[FIELD_ID])
            description = TableField(mapped_names.get(field_id, []) if mapped_names else [field.name], field_id)
            if nesting.item_type(field.type) == _VARIANT_PLACEHOLDER:
                return description._replace(unsupported_reason=VARIANT_REASON)
            if field_id not in self._defaults:
                return description
            try:
                return description._replace(default=self._parse_default(field_id, field.type))
            except TypeError, ValueError, NotImplementedError:
                return description._replace(unsupported_reason=f"has the initial-default {self._defaults[field_id]}")

        return build_columns(schema_to_pyarrow(self.table.schema()), describe_field)

    def _parse_default(self, field_id: int, dtype: pa.DataType) -> pa.Scalar:
        default = self._defaults[field_id]
        if pa.types.is_struct(dtype) and default == {}:  # not null, and its fields have their own defaults
            return pa.scalar({}, pa.struct([]))
        if pa.types.is_timestamp(dtype):
            return pa.scalar(default, pa.string()).cast(dtype)
        field_type: Any = self.table.schema().find_type(field_id)  # `from_json` rejects those that are not primitive
        return pa.scalar(from_json(field_type, default), dtype)


def _flatten_name_mapping(fields: Any) -> Iterator[tuple[int, list[str]]]:
    for field in fields:
        yield field.field_id, field.names
        yield from _flatten_name_mapping(field.fields)
