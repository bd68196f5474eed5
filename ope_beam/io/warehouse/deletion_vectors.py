"""Deletion vectors, which Delta and Iceberg serialize alike.

A vector is a magic number and a 64-bit Roaring bitmap of positions. In a file, it is *framed*: its size precedes it and
its CRC-32 follows it, each in 4 big-endian bytes.
"""

import zlib
from base64 import z85decode
from dataclasses import dataclass

from pyroaring import BitMap64

from ope_beam import storage
from ope_beam.io.warehouse.deletes import RowDeletes, wrap_delete_errors

FRAME_BYTES = 8
_MAGIC = (1681511377).to_bytes(4, "little")


@dataclass(frozen=True, kw_only=True)
class StoredVector(RowDeletes):
    path: str
    offset: int  # of the frame
    size: int  # in bytes, without the frame

    def load_positions(self, data_path: str) -> BitMap64:
        with wrap_delete_errors(self.path, data_path):
            with storage.opened(self.path) as file:
                if self.offset + self.size + FRAME_BYTES > file.size():
                    raise ValueError(f"the file ends before the vector of {self.size} bytes at offset {self.offset}")
                frame = file.read_at(self.size + FRAME_BYTES, self.offset)
            size, vector, checksum = int.from_bytes(frame[:4]), frame[4:-4], int.from_bytes(frame[-4:])
            if size != self.size:
                raise ValueError(f"the vector at offset {self.offset} has {size} bytes, expected {self.size}")
            if zlib.crc32(vector) != checksum:
                raise ValueError(f"the vector at offset {self.offset} does not match its checksum")
            return _deserialize_vector(vector, self.deleted_count)


@dataclass(frozen=True, kw_only=True)
class InlineVector(RowDeletes):
    """A small vector within Delta's transaction log. It has no checksum."""

    z85_text: str  # padded to a multiple of 4 bytes before encoding
    size: int  # in bytes, without the padding

    def load_positions(self, data_path: str) -> BitMap64:
        with wrap_delete_errors("the inline vector in _delta_log", data_path):
            padded = z85decode(self.z85_text)
            if not 0 <= len(padded) - self.size < 4:
                raise ValueError(f"the vector has {len(padded)} bytes, expected {self.size}")
            return _deserialize_vector(padded[: self.size], self.deleted_count)


def _deserialize_vector(vector: bytes, cardinality: int) -> BitMap64:
    if not vector.startswith(_MAGIC):
        raise ValueError(f"the vector has the magic number {vector[:4].hex()}, expected {_MAGIC.hex()}")
    positions = BitMap64.deserialize(vector[len(_MAGIC) :])
    if len(positions) != cardinality:
        raise ValueError(f"the vector has {len(positions):,} positions, expected {cardinality:,}")
    return positions
