"""Reads the data files and delete files of an Iceberg snapshot from its manifests.

pyiceberg's own scan omits the fields that locate deletion vectors, fails on equality deletes that apply to nothing, and
takes a truncated manifest for a short one. So only its Avro reader is used.
"""

import io
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from pyiceberg.avro.file import AvroFile
from pyiceberg.io import InputFile
from pyiceberg.manifest import (
    DATA_FILE_TYPE,
    MANIFEST_ENTRY_SCHEMAS,
    MANIFEST_LIST_FILE_SCHEMAS,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
)
from pyiceberg.schema import Schema
from pyiceberg.types import StructType

from ope_beam import storage
from ope_beam.cores import in_parallel

_PARTITION_FIELD_ID = 102  # of `partition` in a manifest entry
_PATH_FIELD_ID = 2147483546  # of `file_path` in a position delete file
_FILE_FIELD_NAMES = [field.name for field in DATA_FILE_TYPE[3].fields]
_MANIFEST_READERS = 8


class ContentFile(NamedTuple):
    """A live data file or delete file. Paths are as the manifest records them."""

    content: int  # a `DataFileContent`
    path: str
    format: str  # in lower case
    size: int
    row_count: int
    sequence_number: int
    spec_id: int
    partition: tuple[Any, ...]
    partition_type: StructType  # when the manifest was written
    referenced_path: str | None  # of the only data file that a delete file applies to
    content_offset: int | None  # of a deletion vector
    content_size: int | None


class _BufferedInput(InputFile):
    """A file for pyiceberg, read through Beam's file systems with their credentials."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.data = storage.read(path)

    def __len__(self) -> int:
        return len(self.data)

    def exists(self) -> bool:
        return True

    def open(self, seekable: bool = True) -> Any:
        return io.BytesIO(self.data)


def read_content_files(manifest_list: str, locate: Callable[[str], str]) -> list[ContentFile]:
    """`locate` maps a recorded path to where the file is now."""
    _, manifests = _read_avro(locate(manifest_list), MANIFEST_LIST_FILE_SCHEMAS[2], ManifestFile)

    def read_files(manifest: ManifestFile) -> list[ContentFile]:
        return list(_read_manifest(manifest, locate(manifest.manifest_path)))

    return [file for files in in_parallel(read_files, manifests, _MANIFEST_READERS) for file in files]


def _read_manifest(manifest: ManifestFile, path: str) -> Iterator[ContentFile]:
    schema, entries = _read_avro(path, MANIFEST_ENTRY_SCHEMAS[3], ManifestEntry)
    entries = [entry for entry in entries if entry.status != ManifestEntryStatus.DELETED]
    expected_count = (manifest.added_files_count or 0) + (manifest.existing_files_count or 0)
    if len(entries) < expected_count:
        raise ValueError(f"the manifest {path} has {len(entries):,} live entries, expected {expected_count:,}")
    partition_type: Any = schema.find_type(_PARTITION_FIELD_ID)
    for entry in entries:
        fields = dict(zip(_FILE_FIELD_NAMES, entry.data_file))
        if bool(fields["content"]) != bool(manifest.content):
            raise ValueError(f"the manifest {path} has another content type than its entry {fields['file_path']}")
        sequence_number = entry.sequence_number
        if sequence_number is None:
            if manifest.sequence_number and entry.status != ManifestEntryStatus.ADDED:
                raise ValueError(f"the manifest {path} has no sequence number for {fields['file_path']}")
            sequence_number = manifest.sequence_number
        yield ContentFile(
            content=fields["content"],
            path=fields["file_path"],
            format=fields["file_format"].lower(),
            size=fields["file_size_in_bytes"],
            row_count=fields["record_count"],
            sequence_number=sequence_number,
            spec_id=manifest.partition_spec_id,
            partition=tuple(fields["partition"]),
            partition_type=partition_type,
            referenced_path=_find_referenced_path(fields) if fields["content"] else None,
            content_offset=fields["content_offset"],
            content_size=fields["content_size_in_bytes"],
        )


def _find_referenced_path(fields: dict[str, Any]) -> str | None:
    """Writers that omit `referenced_data_file` record equal bounds for the paths in the delete file."""
    lower, upper = ((fields[name] or {}).get(_PATH_FIELD_ID) for name in ("lower_bounds", "upper_bounds"))
    return fields["referenced_data_file"] or (lower.decode() if lower and lower == upper else None)


def _read_avro(path: str, read_schema: Schema, record_type: type) -> tuple[Schema, list[Any]]:
    """Returns the file's own schema, and its records as `read_schema` orders their fields."""
    file = _BufferedInput(path)
    try:
        with AvroFile[Any](file, read_schema, read_types={-1: record_type}) as reader:
            if not file.data.endswith(reader.header.sync):
                raise EOFError("it is truncated")
            return reader.schema, list(reader)
    except Exception as error:  # the decoder and each codec raise their own errors
        raise ValueError(f"cannot decode {path}: {error}") from None
