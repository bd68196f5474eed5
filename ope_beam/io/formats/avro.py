"""Avro container files, divided at their sync markers. fastavro makes a dict per row, so this is the slowest format.

A file is a header and then blocks of records. The header and each block end in the same 16 bytes, the *sync marker*.
So the header followed by any run of blocks is itself a valid file.
"""

import io
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import fastavro
import pyarrow as pa

from ope_beam.errors import InputError
from ope_beam.io.formats import records, streams
from ope_beam.io.formats.base import Format, Piece, ReadSettings, Wanted
from ope_beam.io.formats.fields import RecordFields

_MAGIC = b"Obj\x01"
_SYNC_BYTES = 16
_RECORDS_AT_ONCE = 1 << 15


class Avro(Format):
    def rows(self, piece: Piece, settings: ReadSettings) -> int:
        with streams.seekable(piece.path, settings) as file, _decoding(piece.path):
            _require_magic(file)
            block = next(fastavro.block_reader(file), None)
            return block.num_records * file.size() // block.size if block else 0

    def read(self, piece: Piece, settings: ReadSettings, wanted: Wanted) -> Iterator[pa.Table]:
        with streams.seekable(piece.path, settings) as file, _decoding(piece.path):
            _require_magic(file)
            reader = fastavro.reader(file)
            header_bytes = file.tell()
            sample: list[Any] = list(itertools.islice(reader, records.SAMPLE_SIZE))
            header = file.read_at(header_bytes, 0)
            if not all(isinstance(record, dict) for record in sample):
                raise ValueError("it does not hold records")
        if not sample:
            return
        fields = RecordFields(records.schema_of(sample), wanted, settings, piece.path)
        for block in streams.blocks(piece, settings, start=header_bytes, separator=header[-_SYNC_BYTES:]):
            for batch in _batches(header, block, piece.path):
                if fields.watches_nested:  # every record has all the top-level ones
                    fields.require_no_late_role(batch)
                yield records.table(batch, fields.paths)


def _require_magic(file: pa.NativeFile) -> None:
    if file.read(len(_MAGIC)) != _MAGIC:
        raise ValueError("it is not an Avro container file")
    file.seek(0)


def _batches(header: bytes, block: bytes, path: str) -> Iterator[list[Any]]:
    with _decoding(path):
        if not block.endswith(header[-_SYNC_BYTES:]):
            raise EOFError("it ends within a block")
        decoded = _records(header + block)
        while batch := list(itertools.islice(decoded, _RECORDS_AT_ONCE)):
            yield batch


def _records(file: bytes) -> Iterator[Any]:
    """No checksum covers a block's count of records. If it is too low, `fastavro.reader` skips the rest silently."""
    for block in fastavro.block_reader(io.BytesIO(file)):
        yield from block
        if block.bytes_.read(1):  # type: ignore[attr-defined]
            raise ValueError("a block holds more than the records that it counts")


@contextmanager
def _decoding(path: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the schema's parser and each codec's library raise their own errors
        raise InputError(
            f"Cannot read {path} as Avro: {error}. If it is cut short or damaged, export it again."
        ) from None
