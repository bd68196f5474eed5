"""From a Delta Lake table's folder to its current snapshot: the live files and the columns. It uses `deltalake`."""

import functools
import uuid
from base64 import z85decode
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from ope_beam import storage
from ope_beam.errors import InputError, listing
from ope_beam.io.formats.base import Piece
from ope_beam.io.warehouse.deletes import RowDeletes
from ope_beam.io.warehouse.deletion_vectors import InlineVector, StoredVector
from ope_beam.io.warehouse.projection import VARIANT_REASON, TableField, build_columns
from ope_beam.io.warehouse.snapshot import EXPORT_REMEDY, Snapshot, TableFile
from ope_beam.values import columns, nesting

# With any other reader feature, a file's rows may not mean what they seem to.
_KNOWN_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    # These concern only variant columns, which are refused if they are used.
    "variantShredding",
    "variantShredding-preview",
    "variantType",
    "variantType-preview",
}
_VARIANT_TYPE = pa.struct([pa.field(name, pa.binary(), nullable=False) for name in ("metadata", "value")])
_Z85_UUID_LENGTH = 20
_TYPE_CHANGES = b"delta.typeChanges"
# With column mapping, files store a column under a name or an id that stays the same when it is renamed.
_PHYSICAL_NAME = b"delta.columnMapping.physicalName"
_FIELD_ID = b"delta.columnMapping.id"


def snapshot(folder: str) -> Snapshot:
    table = DeltaTable(folder, storage_options=_storage_options(folder))
    _require_readable(table, folder)
    mapping_mode = table.metadata().configuration.get("delta.columnMapping.mode", "none")
    schema = pa.schema(table.schema().to_arrow())
    live = _list_add_actions(table, folder)
    ambiguous_fields = [
        schema.field(name) for name in table.metadata().partition_columns if _is_ambiguous(schema.field(name), live)
    ]
    table_columns = build_columns(schema, functools.partial(_describe_field, mapping_mode, ambiguous_fields))
    actions = zip(
        live["path"].to_pylist(),
        live["size_bytes"].to_pylist(),
        _partition_values(live),
        _describe_vectors(live, table, folder),
    )
    files = [
        Piece(_located(uri, folder), size, reader=TableFile(table_columns, partition_values, deletes))
        for uri, size, partition_values, deletes in actions
    ]
    return Snapshot(files, {"format": "delta", "version": table.version()})


def _list_add_actions(table: DeltaTable, directory: str) -> pa.Table:
    """Returns a row per live file, with the descriptor of its deletion vector. No vector is loaded."""
    try:
        return pa.table(table.get_add_actions())
    except DeltaError as error:
        if "Failed to cast partition value" not in str(error):
            raise
        raise InputError(
            f"{directory} has a partition value that deltalake cannot convert to its column's current type, as after "
            f"widening a partition column to a timestamp or to more decimal places ({error}). {EXPORT_REMEDY}"
        ) from None


def _describe_vectors(live: pa.Table, table: DeltaTable, directory: str) -> list[RowDeletes | None]:
    supports_vectors = "deletionVectors" in (table.protocol().reader_features or ())
    if not live.num_rows or not (supports_vectors or "deletion_vector" in live.column_names):
        return [None] * live.num_rows
    return [
        descriptor and _describe_vector(descriptor, row_count, directory)
        for descriptor, row_count in zip(live["deletion_vector"].to_pylist(), live["num_records"].to_pylist())
    ]


def _describe_vector(descriptor: dict[str, Any], row_count: int | None, directory: str) -> RowDeletes:
    text = descriptor["pathOrInlineDv"]
    counts = {"row_count": row_count, "deleted_count": descriptor["cardinality"], "size": descriptor["sizeInBytes"]}
    match descriptor["storageType"]:
        case "i":
            return InlineVector(z85_text=text, **counts)
        case "p":
            path = _located(text, directory)
        case "u":
            prefix, encoded_uuid = text[:-_Z85_UUID_LENGTH], text[-_Z85_UUID_LENGTH:]
            name = f"deletion_vector_{uuid.UUID(bytes=z85decode(encoded_uuid))}.bin"
            path = storage.join(directory, prefix, name) if prefix else storage.join(directory, name)
        case other:
            raise ValueError(f"a deletion vector has the unknown storageType {other!r}")
    return StoredVector(path=path, offset=descriptor["offset"] or 1, **counts)  # byte 0 is the format's version


def _partition_values(live: pa.Table) -> list[dict[str, pa.Scalar]]:
    if "partition" not in live.column_names:
        return [{}] * live.num_rows
    return [dict(values.items()) for values in columns.flat(live["partition"])]


def _storage_options(folder: str) -> dict[str, str] | None:
    """The library has its own client, which must reach the same store with the same credentials."""
    if not folder.startswith("s3://"):
        return None
    from ope_beam.storage.s3 import get_s3_store

    return get_s3_store().get_object_store_options()


def _require_readable(table: DeltaTable, folder: str) -> None:
    features = set(table.protocol().reader_features or ())
    unknown = features - _KNOWN_FEATURES
    if unknown:
        raise InputError(
            f"{folder} uses the Delta feature {listing(sorted(unknown))}, which is not read. {EXPORT_REMEDY}"
        )


def _is_ambiguous(partition_field: pa.Field, live: pa.Table) -> bool:
    """Whether a partition value that was written as a float has two readings as a double.

    Spark parses the text 0.1 as 0.1. So does deltalake, except from a checkpoint, where it gives 0.10000000149.
    """
    if not live.num_rows or b'"float"' not in (partition_field.metadata or {}).get(_TYPE_CHANGES, b""):
        return False
    doubles = columns.flat(live["partition"]).field(partition_field.name).drop_null().unique().to_numpy()
    floats = doubles.astype(np.float32)
    return bool(((floats == doubles) & (floats.astype(str).astype(float) != doubles)).any())


def _describe_field(mapping_mode: str, ambiguous_fields: list[pa.Field], field: pa.Field) -> TableField:
    unsupported_reason = None
    if nesting.item_type(field.type) == _VARIANT_TYPE:
        unsupported_reason = VARIANT_REASON
    elif any(field.equals(other, check_metadata=True) for other in ambiguous_fields):
        unsupported_reason = "has inexact partition values that were widened from float to double"
    return TableField(
        stored_names=[field.name if mapping_mode == "none" else field.metadata[_PHYSICAL_NAME].decode()],
        field_id=int(field.metadata[_FIELD_ID]) if mapping_mode == "id" else None,
        unsupported_reason=unsupported_reason,
    )


def _located(uri: str, folder: str) -> str:
    """Most are relative to the table. Those of a shallow clone are absolute."""
    path = storage.from_uri(unquote(uri))
    return path if storage.is_remote(path) or path.startswith("/") else storage.join(folder, path)
