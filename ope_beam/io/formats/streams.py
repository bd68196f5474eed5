"""A file's bytes for the readers of formats: unpacked, in UTF-8 if they are text, and in blocks of whole records.

A *record* is what ends in a separator: a line of text, or an Avro block with its sync marker. It belongs to the part
of the file in which it begins, so parts can be read without knowing of each other.
"""

import codecs
import lzma
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import pyarrow as pa

from ope_beam import storage
from ope_beam.errors import InputError
from ope_beam.io.formats.base import Piece, ReadSettings

CODECS = {"gz": "gzip", "gzip": "gzip", "bz2": "bz2", "zst": "zstd", "zstd": "zstd", "lz4": "lz4", "xz": "xz"}
_MB = 1 << 20
BLOCK_BYTES = 8 * _MB
HEAD_BYTES = _MB // 4
_SEARCH_BYTES = _MB // 16  # read at a time while looking for a separator
_LONGEST_RECORD_MB = 256
_GZIP_MAGIC = b"\x1f\x8b"


class Endings(NamedTuple):
    format: str
    codec: str | None


def endings(path: str) -> Endings:
    """The format and the codec that a name such as `log.csv.gz` states."""
    name = path.rpartition("/")[2]
    *others, last = name.lower().split(".")
    if others and last in CODECS:
        return Endings(others[-1], CODECS[last])
    return Endings(last, None)


def codec_of(path: str, settings: ReadSettings) -> str | None:
    return endings(settings.format or "").codec or endings(path).codec


def _decompressed(file: pa.NativeFile, codec: str | None) -> Any:
    if codec == "xz":  # which Arrow lacks
        return lzma.LZMAFile(file)
    return pa.input_stream(file, compression=codec)


@contextmanager
def seekable(path: str, settings: ReadSettings) -> Iterator[pa.NativeFile]:
    """For formats with a footer. A file that is compressed as a whole is unpacked to the temp folder."""
    codec = codec_of(path, settings)
    with storage.opened(path) as file:
        if not codec:
            yield file
            return
        with tempfile.TemporaryFile() as unpacked:
            shutil.copyfileobj(_decompressed(file, codec), unpacked, BLOCK_BYTES)
            unpacked.seek(0)
            yield pa.PythonFile(unpacked, mode="r")


@contextmanager
def stream(path: str, settings: ReadSettings) -> Iterator[Any]:
    """For reading from the start. It can seek only if the file is not compressed."""
    with storage.opened(path) as file:
        yield _decompressed(file, codec_of(path, settings))


def is_utf8(settings: ReadSettings) -> bool:
    """Only then may a text file be divided at any line feed."""
    return codecs.lookup(settings.encoding).name in ("utf-8", "utf-8-sig")


def wrong_encoding(path: str, settings: ReadSettings) -> InputError:
    return InputError(
        f"{path} is not {settings.encoding.upper()} text. Name its encoding with --encoding: Excel writes cp1252 for "
        "'CSV' and utf-16 for 'Unicode Text'. It holds for all text files of a run. If the file is compressed or in "
        "another format, say so, as in --format csv.gz."
    )


@contextmanager
def _text(path: str, settings: ReadSettings) -> Iterator[Any]:
    """The bytes of a text file, in UTF-8."""
    with stream(path, settings) as file:
        if is_utf8(settings):
            yield file
            return
        try:
            yield pa.transcoding_input_stream(pa.input_stream(file, compression=None), settings.encoding, "utf-8")
        except UnicodeError:
            raise wrong_encoding(path, settings) from None


def head(path: str, settings: ReadSettings) -> bytes:
    """The first whole lines of a text file."""
    with _text(path, settings) as file:
        data = next(_whole_records(file, b"\n", HEAD_BYTES, path), b"")
    is_binary = b"\0" in data[:1024] or data.startswith(_GZIP_MAGIC)  # UTF-16 has NULs too
    if is_binary:
        raise wrong_encoding(path, settings)
    return data


def estimated_lines(piece: Piece, settings: ReadSettings) -> int:
    with storage.opened(piece.path) as file:
        unpacked = _decompressed(file, codec_of(piece.path, settings))
        lines_read = unpacked.read(_MB).count(b"\n") + 1
        stored_bytes_read = max(1, file.tell())
        return lines_read * piece.size // stored_bytes_read


def lines(piece: Piece, settings: ReadSettings, start: int = 0) -> Iterator[bytes]:
    """As `blocks`, for a text file."""
    with _text(piece.path, settings) as file:
        yield from _blocks(file, piece, start, b"\n")


def blocks(piece: Piece, settings: ReadSettings, start: int, separator: bytes) -> Iterator[bytes]:
    """The records that begin within the piece, and at or after the offset `start`."""
    with stream(piece.path, settings) as file:
        yield from _blocks(file, piece, start, separator)


def _blocks(file: Any, piece: Piece, start: int, separator: bytes) -> Iterator[bytes]:
    if piece.parts == 1:
        file.read(start)
        yield from _whole_records(file, separator, BLOCK_BYTES, piece.path)
        return
    share = piece.share(piece.size)
    begin = max(start, _next_record(file, share.start, separator))
    end = max(start, _next_record(file, share.stop, separator))
    file.seek(begin)
    yield from _whole_records(file, separator, BLOCK_BYTES, piece.path, bytes_left=end - begin)


def _next_record(file: pa.NativeFile, offset: int, separator: bytes) -> int:
    """The offset of the first record that begins at or after this one; the file's end if there is none."""
    if offset < len(separator):
        return 0
    file.seek(offset - len(separator))
    seen = b""
    while separator not in seen:
        more = file.read(_SEARCH_BYTES)
        if not more:
            break
        seen = seen[-len(separator) :] + more  # a separator may span two reads
    _, _, read_past_it = seen.partition(separator)
    return file.tell() - len(read_past_it)


def _whole_records(file: Any, separator: bytes, size: int, path: str, bytes_left: int = sys.maxsize) -> Iterator[bytes]:
    """Blocks of about `size` bytes that end in a separator. The last may lack it."""
    unfinished = b""  # the start of a record whose end has not been read
    chunk = file.read(min(size, bytes_left))
    while chunk:
        bytes_left -= len(chunk)
        data = unfinished + chunk
        chunk = file.read(min(size, bytes_left))
        if not chunk:
            yield data
            return
        last_separator = data.rfind(separator)
        if last_separator >= 0:
            end = last_separator + len(separator)
            yield data[:end]
            unfinished = data[end:]
        else:
            unfinished = data
        if len(unfinished) > _LONGEST_RECORD_MB * _MB:
            raise InputError(f"{path} has a record of over {_LONGEST_RECORD_MB} MB. Check its format and line ends.")
