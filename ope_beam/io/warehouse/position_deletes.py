"""Iceberg's position delete files, whose rows each hold the path of a data file and a deleted position in it.

One delete file may serve all data files of a partition. Only the row groups whose statistics admit a data file's path
are decoded. They are cached as bitmaps, so that a process decodes each once and not once per data file.
"""

import array
import sys
import threading
import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from cachetools import LRUCache, cached
from pyroaring import BitMap64

from ope_beam import storage
from ope_beam.io.formats import format_of
from ope_beam.io.formats.base import Piece, ReadSettings
from ope_beam.io.formats.parquet import RowGroupReader
from ope_beam.io.warehouse.deletes import RowDeletes, wrap_delete_errors
from ope_beam.values import columns
from ope_beam.values.columns import Kind

_COLUMN_KINDS: dict[str, Kind] = {"file_path": "label", "pos": "number"}
_BITMAP_CACHE_BYTES = 256 << 20  # a position takes about 2 bytes at most
_CACHED_ROW_GROUPS = 100_000


@dataclass(frozen=True, eq=False)
class PositionDeleteFile:
    path: str
    format: str
    row_count: int
    sequence_number: int
    # Survives pickling, so that the tasks of one listing share cache entries, and other listings do not.
    cache_key: bytes = field(default_factory=lambda: uuid.uuid4().bytes)


@dataclass(frozen=True, kw_only=True)
class PositionDeletes(RowDeletes):
    recorded_path: str  # of the data file, exactly as the manifest and the delete files have it
    sequence_number: int  # of the data file
    own_files: Sequence[PositionDeleteFile]
    partition_files: Sequence[PositionDeleteFile]  # one list for all data files of the partition

    def load_positions(self, data_path: str) -> BitMap64:
        positions = BitMap64()
        encoded_path = self.recorded_path.encode()
        for file in (*self.own_files, *self.partition_files):
            if file.sequence_number < self.sequence_number:
                continue
            with wrap_delete_errors(file.path, data_path):
                for group in _list_row_groups(file):
                    if group.bounds is None or group.bounds[0] <= encoded_path <= group.bounds[1]:
                        serialized = _load_bitmaps(file, group).get(self.recorded_path)
                        if serialized:
                            positions |= BitMap64.deserialize(serialized)
        return positions


class _RowGroup(NamedTuple):
    """An ORC or Avro file counts as one row group."""

    piece: Piece
    row_count: int
    bounds: tuple[bytes, bytes] | None = None  # of the paths in it


def _measure_bitmaps(bitmaps: dict[str, bytes]) -> int:
    """Capped, so that the cache admits a row group of any size."""
    return min(_BITMAP_CACHE_BYTES, sum(map(sys.getsizeof, [bitmaps, *bitmaps, *bitmaps.values()])))


@cached(LRUCache(_CACHED_ROW_GROUPS, len), key=lambda file: file.cache_key, condition=threading.Condition())
def _list_row_groups(file: PositionDeleteFile) -> list[_RowGroup]:
    piece = Piece(file.path, size=0)
    if file.format != "parquet":
        return [_RowGroup(piece, file.row_count)]
    with storage.opened(file.path) as opened:
        metadata = RowGroupReader(opened, piece).metadata
    groups = []
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        column = group.column(0)
        has_bounds = column.path_in_schema == "file_path" and column.is_stats_set and column.statistics.has_min_max
        bounds = (column.statistics.min_raw, column.statistics.max_raw) if has_bounds else None
        groups.append(_RowGroup(piece._replace(part=index, parts=metadata.num_row_groups), group.num_rows, bounds))
    _require_row_count(sum(group.row_count for group in groups), file.row_count)
    return groups


@cached(
    LRUCache(_BITMAP_CACHE_BYTES, _measure_bitmaps),
    key=lambda file, group: (file.cache_key, group.piece.part),
    condition=threading.Condition(),
)
def _load_bitmaps(file: PositionDeleteFile, group: _RowGroup) -> dict[str, bytes]:
    """Returns the serialized positions by the path of their data file."""
    bitmaps: dict[str, Any] = defaultdict(BitMap64)
    row_count = 0
    for batch in _read_batches(file, group.piece):
        if any(name not in batch.column_names or batch[name].null_count for name in _COLUMN_KINDS):
            raise ValueError("a row lacks file_path or pos")
        row_count += len(batch)
        paths = columns.flat(batch["file_path"]).dictionary_encode()
        codes = columns.codes(paths)
        positions = batch["pos"].cast(pa.uint64()).to_numpy()
        run_starts = np.flatnonzero(np.diff(codes, prepend=-1))  # rows are sorted by path, so there are few runs
        for start, run in zip(run_starts, np.split(positions, run_starts[1:])):
            bitmaps[paths.dictionary[codes[start]].as_py()].update(array.array("Q", run.tobytes()))
    _require_row_count(row_count, group.row_count)
    return {path: bitmap.serialize() for path, bitmap in bitmaps.items()}


def _read_batches(file: PositionDeleteFile, piece: Piece) -> Iterable[pa.Table]:
    if file.format == "parquet":
        with storage.opened(file.path) as opened:
            yield from RowGroupReader(opened, piece).read_batches(_COLUMN_KINDS, verify_checksums=True)
    else:
        settings = ReadSettings(format=file.format)
        yield from format_of(file.path, settings).read(piece, settings, lambda _: _COLUMN_KINDS)


def _require_row_count(actual: int, expected: int) -> None:
    if actual != expected:
        raise ValueError(f"it has {actual:,} rows, expected {expected:,}")
