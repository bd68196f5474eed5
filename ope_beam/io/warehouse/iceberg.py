"""From an Iceberg table's folder to a snapshot: the live files and the columns. It uses `pyiceberg`, but no catalog.

Each commit to a table writes a numbered *metadata file*, which describes that version.
"""

import functools
import re
from collections.abc import Mapping

import pyarrow as pa
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFileContent
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.transforms import IdentityTransform, VoidTransform

from ope_beam import storage
from ope_beam.errors import InputError
from ope_beam.io.formats.base import Piece
from ope_beam.io.warehouse.iceberg_deletes import DeleteIndex
from ope_beam.io.warehouse.iceberg_manifests import ContentFile, read_content_files
from ope_beam.io.warehouse.iceberg_schema import MetadataFile
from ope_beam.io.warehouse.snapshot import EXPORT_REMEDY, Snapshot, TableFile

# v3.metadata.json, or 00003-UUID.metadata.json
_NUMBERED = re.compile(r"v?(?P<number>\d+)(-[^/]+)?(\.gz)?\.metadata\.json(\.gz)?")


def snapshot(folder: str, metadata_file: str | None) -> Snapshot:
    metadata_file = metadata_file or _newest_metadata(folder)
    metadata = MetadataFile(metadata_file)
    table = metadata.table
    table_columns = metadata.build_columns()
    locate = functools.partial(_relocate_path, table.location, folder)
    current = table.current_snapshot()
    if current is None and table.current_snapshot_id is not None:
        raise ValueError(f"{metadata_file} lacks its current snapshot {table.current_snapshot_id}")
    content_files = read_content_files(current.manifest_list, locate) if current else []
    unpartitioned_spec_ids = {
        spec.spec_id
        for spec in table.partition_specs
        if all(isinstance(field.transform, VoidTransform) for field in spec.fields)
    }
    delete_files = [file for file in content_files if file.content != DataFileContent.DATA]
    deletes = DeleteIndex(delete_files, unpartitioned_spec_ids, locate)
    identity_columns = _find_identity_columns(table)
    pieces, refusals = [], {}
    for file in content_files:
        if file.content != DataFileContent.DATA:
            continue
        path = locate(file.path)
        if file.format != "parquet":
            refusals[path] = f"{folder} has data files that are not Parquet, such as {path}. {EXPORT_REMEDY}"
        elif equality_deletes := deletes.find_equality_deletes(file):
            refusals[path] = (
                f"The equality deletes in {locate(equality_deletes.path)} apply to {path}, and equality deletes are "
                "not supported. Compact the table with Spark's procedure rewrite_data_files and "
                f"options => map('rewrite-all', 'true'). {EXPORT_REMEDY}"
            )
        partition_values = _convert_partition_values(file, identity_columns[file.spec_id])
        reader = TableFile(table_columns, partition_values, deletes.find_row_deletes(file))
        pieces.append(Piece(path, file.size, reader=reader))
    version = {"format": "iceberg", "version": table.current_snapshot_id, "metadata": metadata_file}
    return Snapshot(pieces, version, refusals)


def _newest_metadata(folder: str) -> str:
    """Only the catalog knows for certain which file is current. Where the folder leaves a doubt, it is refused."""
    home = storage.join(folder, "metadata")
    numbers = {}  # by path
    for name in sorted(storage.names_in(home)):
        match = _NUMBERED.fullmatch(name)
        if match:
            numbers[storage.join(home, name)] = int(match["number"])
    paths = sorted(numbers, key=lambda path: numbers[path])
    remedy = f"Give the metadata file that the catalog names, in {home}, as the log."
    if not paths:
        raise InputError(f"{folder} is an Iceberg table with no numbered metadata file. {remedy}")
    newest = paths[-1]
    # A commit that lost a race leaves its file behind.
    if list(numbers.values()).count(numbers[newest]) > 1:
        raise InputError(f"{folder} has several metadata files of version {numbers[newest]}. {remedy}")
    # A table that was dropped and made again counts from 0 once more.
    if len({MetadataFile(path).table.table_uuid for path in [*paths[:2], newest]}) > 1:
        raise InputError(f"{folder} holds the metadata of more than one Iceberg table. {remedy}")
    return newest


def _relocate_path(recorded_location: str, directory: str, uri: str) -> str:
    """A table that was copied from `recorded_location` is read in `directory`."""
    prefix = storage.join(storage.from_uri(recorded_location), "")
    path = storage.from_uri(uri)
    return storage.join(directory, path.removeprefix(prefix)) if path.startswith(prefix) else path


def _find_identity_columns(table: TableMetadata) -> dict[int, dict[str, int]]:
    """For each spec id, the columns that partition by their own values, with their indices in the partition tuple."""
    return {
        spec.spec_id: {
            name: index
            for index, field in enumerate(spec.fields)
            if isinstance(field.transform, IdentityTransform)
            and (name := table.schema().find_column_name(field.source_id))
        }
        for spec in table.partition_specs
    }


def _convert_partition_values(file: ContentFile, indices: Mapping[str, int]) -> dict[str, pa.Scalar]:
    """In the types that the manifest has. The data file need not hold these columns."""
    return {
        name: pa.scalar(file.partition[index], _convert_type(file.partition_type.fields[index].field_type))
        for name, index in indices.items()
    }


_convert_type = functools.cache(schema_to_pyarrow)
