"""Reads a piece of a file (the whole, or one of its parts) as Arrow batches.

A batch has the wanted columns, whether the file holds them or its folders' names do. It also carries its *source*:
the file's path, for messages.
"""

import lzma
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ope_beam import storage
from ope_beam.errors import InputError
from ope_beam.io import hive, numbering
from ope_beam.io.formats import format_of
from ope_beam.io.formats.base import Format, Piece, ReadSettings, Wanted
from ope_beam.values.columns import Kind
from ope_beam.values.names import column_named


class Width(NamedTuple):
    """How large a log's rows are once they are checked. The defaults are for a log that was not measured."""

    growth: float = 1  # their bytes over those that were read
    step_bytes: float = 100  # generous, so that the partitions of a large local run keep it under 2 GB


@dataclass
class Listing:
    """What there is to read. A task is the pieces that one worker reads in one go."""

    files: dict[str, int]  # bytes by canonical path
    rows: int  # estimated
    tasks: list[list[Piece]]
    table_versions: dict[str, dict[str, Any]] = field(default_factory=dict)  # of Delta and Iceberg tables, by folder
    width: Width = field(default_factory=Width)
    warnings: list[str] = field(default_factory=list)

    def record_in(self, run: dict[str, Any]) -> None:
        """Adds what was read to a result's `run`."""
        run["files"] |= self.files
        run["warnings"] += self.warnings
        if self.table_versions:
            run["table_versions"] = run.get("table_versions", {}) | self.table_versions


def add_revisions(files: Sequence[Piece]) -> list[Piece]:
    """For `unchanged`. The files of a Delta or Iceberg table, which have a reader of their own, never change."""
    revisions = storage.get_revisions([file.path for file in files if not file.reader])
    return [file._replace(revision=revisions.get(file.path)) for file in files]


@contextmanager
def unchanged(piece: Piece) -> Iterator[None]:
    """Refuses what was read within the block if the file is not the one that was listed.

    Parts of two versions would lose some rows and count others twice. A change also explains an error in reading.
    """
    try:
        yield
    except InputError:
        require_unchanged(piece)
        raise
    require_unchanged(piece)


def require_unchanged(piece: Piece) -> None:
    if piece.revision is not None and storage.get_version(piece.path) != (piece.size, piece.revision):
        raise InputError(
            f"{piece.path} was changed or removed while the log was being read. Run again once it is complete."
        ) from None


def read_piece(piece: Piece, settings: ReadSettings, wanted: Wanted) -> Generator[pa.Table]:
    added: list[str] = []  # the wanted columns that the file does not hold; known once its reader has asked

    def wanted_of_file(names: Sequence[str]) -> Mapping[str, Kind]:
        offered = [name for name in piece.folders if column_named(name, names, piece.path) is None]
        if numbering.lacks_ids([*names, *offered], settings, piece.path):
            offered.append(numbering.ID_COLUMN)
        kinds = wanted([name for name in (*names, *offered) if name not in piece.hidden])
        added[:] = [name for name in offered if name in kinds]
        return {name: kind for name, kind in kinds.items() if name not in offered}

    next_id = numbering.first_id(piece)
    with reading(piece.path):
        for table in reader_of(piece, settings).read(piece, settings, wanted_of_file):
            rows = table.num_rows
            for name in added:
                if name in piece.folders:
                    table = table.append_column(name, [hive.partition_column(piece.folders[name], rows)])
                else:
                    table = numbering.with_ids(table, next_id)
            next_id += rows
            yield with_source(table, piece.path)


def reader_of(piece: Piece, settings: ReadSettings) -> Format:
    return piece.reader or format_of(piece.path, settings)


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Names the file in what a decoder raises."""
    try:
        yield
    except (pa.ArrowException, OSError, EOFError, UnicodeError, lzma.LZMAError) as error:
        raise InputError(f"Cannot read {path}: {error}. If it is cut short or damaged, export it again.") from None


def with_source(table: pa.Table, source: str) -> pa.Table:
    return table.replace_schema_metadata({"source": source})


def source_of(table: pa.Table) -> str:
    metadata = table.schema.metadata or {}
    return metadata.get(b"source", b"the input").decode()


def sources_of(tables: Sequence[pa.Table]) -> pa.DictionaryArray:
    """The source of each row of these tables, one after another."""
    sources = pa.array([source_of(table) for table in tables]).dictionary_encode()
    table_of_row = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    return sources.take(table_of_row)
