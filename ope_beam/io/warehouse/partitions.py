"""Selects a table's files by their partition values, where a path names a partition as `day=2026-03-01`.

A partition's files need not lie in its directory. Column mapping and Iceberg's object storage layout put later files
elsewhere, and so does a change of the partitioning.
"""

import os
from fnmatch import fnmatchcase
from urllib.parse import unquote, unquote_plus

import pyarrow as pa

from ope_beam.errors import InputError
from ope_beam.io.formats.base import Piece
from ope_beam.io.warehouse.snapshot import TableFile

_NULL_TEXTS = ("__HIVE_DEFAULT_PARTITION__", "null")  # as Delta and Iceberg name the directory


class PartitionFilter:
    def __init__(self, table: str, segments: list[str]) -> None:
        """`segments` are those of a path or glob below the directory `table`."""
        self.table = table
        self.pattern = "/".join([table, *segments])
        self._globs = dict(segment.split("=", 1) for segment in segments if "=" in segment)  # by partition key
        self._file_glob = "*" if not segments or "=" in segments[-1] else segments[-1]

    def matches(self, piece: Piece) -> bool:
        """False if the pattern names no partition. Raises `InputError` if the file's partition is unknown."""
        directory, name = os.path.split(piece.path.removeprefix(f"{self.table}/"))
        if not self._globs or not fnmatchcase(name, self._file_glob):
            return False
        in_path = dict(segment.split("=", 1) for segment in directory.split("/") if "=" in segment)
        recorded = piece.reader.partition_values if isinstance(piece.reader, TableFile) else {}
        unknown_keys = []
        for key, glob in self._globs.items():
            if key in in_path:
                is_match = fnmatchcase(in_path[key], glob)
            elif key in recorded and (texts := _format_value(recorded[key])):
                is_match = any(fnmatchcase(text, decode(glob)) for text in texts for decode in (unquote, unquote_plus))
            else:
                unknown_keys.append(key)
                continue
            if not is_match:
                return False
        if unknown_keys:
            raise InputError(
                f"{self.pattern} names a partition, but the table's file {piece.path} may hold rows of it too: that "
                f"file has no directory for {unknown_keys[0]!r}. Give {self.table} and select the rows with --where or "
                "--starts-in."
            )
        return True


def _format_value(value: pa.Scalar) -> tuple[str, ...]:
    """The texts that may name its directory. Empty for a type that writers format differently, such as a timestamp."""
    if not value.is_valid:
        return _NULL_TEXTS
    if pa.types.is_floating(value.type) or pa.types.is_timestamp(value.type) or pa.types.is_decimal(value.type):
        return ()
    return (value.cast(pa.string()).as_py(),)
