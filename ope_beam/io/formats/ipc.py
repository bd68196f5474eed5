"""Arrow IPC. A file (Feather) is divided at its batches; a stream has no index, so one task reads it."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from ope_beam.batching import gathered
from ope_beam.io.formats import periods, streams
from ope_beam.io.formats.base import Format, Piece, ReadSettings, Wanted, sliced
from ope_beam.values import nesting

_FILE_MAGIC = b"ARROW1"
# Writers often use batches of 1,000 rows, each of which would pay the fixed cost of a Beam element.
_GATHERED_BYTES = 1 << 24
_LEAST_BYTES_PER_ROW = 64  # so that narrow batches stop at a quarter of a million rows


class Ipc(Format):
    def rows(self, piece: Piece, settings: ReadSettings) -> int:
        """As if all batches were like the first."""
        with streams.seekable(piece.path, settings) as file:
            reader = _open(file, fields=[0])
            first = next(iter(_batches(reader, piece)), None)
            if first is None:
                return 0
            if isinstance(reader, pa.RecordBatchFileReader):
                return first.num_rows * reader.num_record_batches
            return first.num_rows * file.size() // file.tell()

    def read(self, piece: Piece, settings: ReadSettings, wanted: Wanted) -> Iterator[pa.Table]:
        with streams.seekable(piece.path, settings) as file:
            schema = _open(file).schema
            kinds = wanted(nesting.names(schema))
            fields = sorted(schema.get_field_index(name) for name in nesting.roots(schema, kinds))
            for batches in gathered(_batches(_open(file, fields), piece), _size_of, _GATHERED_BYTES):
                table = periods.as_text(pa.Table.from_batches(batches))
                yield from sliced(nesting.select(table, kinds))


def _open(file: pa.NativeFile, fields: list[int] | None = None) -> Any:
    """A reader of the file or the stream, for the top-level columns with these numbers."""
    is_file = file.read_at(len(_FILE_MAGIC), 0) == _FILE_MAGIC
    file.seek(0)
    options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
    if is_file:
        return pa.ipc.open_file(file, options=options)
    return pa.ipc.open_stream(file, options=options)


def _batches(reader: Any, piece: Piece) -> Iterable[pa.RecordBatch]:
    if isinstance(reader, pa.RecordBatchFileReader):
        return map(reader.get_batch, piece.share(reader.num_record_batches))
    return reader if piece.part == 0 else ()


def _size_of(batch: pa.RecordBatch) -> int:
    return max(batch.nbytes, batch.num_rows * _LEAST_BYTES_PER_ROW)
