"""Backups and copies among a log's files, whose rows would count twice.

A *leftover* is named like a backup or an unfinished file. *Twins* are files with the same content.
"""

import hashlib
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pyarrow as pa

from ope_beam import storage
from ope_beam.errors import InputError
from ope_beam.io.files import read_piece, reading, source_of
from ope_beam.io.finding import LogFile, differing_keys, require_same_deletes
from ope_beam.io.formats import format_name, streams
from ope_beam.io.formats.base import ReadSettings, Wanted
from ope_beam.io.numbering import is_numbered
from ope_beam.values.names import column_named

_LEFTOVER_ENDINGS = r"bak\d*|backup|copy|old|orig|save|swp|te?mp|partial|part|crdownload|inprogress|_copying_"
_LEFTOVER = re.compile(
    rf"(~|\.({_LEFTOVER_ENDINGS}))(/|$)"  # a.csv~, a.csv.bak, day=1.tmp/a.csv
    r"|\.(bak|backup|te?mp)\."  # a.bak.csv
    r"|(^|/)beam-temp-",
    re.IGNORECASE,
)
_TAIL_BYTES = 1 << 12
_REMOTE_READERS = 16


def refuse_leftovers(files: Sequence[LogFile]) -> None:
    """A backup may hold older rows and an unfinished file only some, so their contents prove nothing."""
    paths = {file.piece.path for file in files}
    suspects = [file for file in files if not file.dataset and _is_leftover(file, paths)]
    if 0 < len(suspects) < len(files):
        raise InputError(
            f"{suspects[0].piece.path} is named like a backup or an unfinished file, so its rows may count twice. "
            f"Move it away, or pick the log's files with a glob. If it is part of the log, give --keep-copies."
        )


def _is_leftover(file: LogFile, paths: set[str]) -> bool:
    """So is `log.csv.mine` beside `log.csv`. But `log.csv.1` is a rotated log, and `log.csv.gz` may be a twin."""
    if _LEFTOVER.search(file.name):
        return True
    original, _, ending = file.piece.path.rpartition(".")
    if original not in paths or format_name(original) is None:
        return False
    return ending[:1].isalpha() and ending.lower() not in streams.CODECS


def without_copies(
    files: Sequence[LogFile], settings: ReadSettings, wanted_of: Callable[[str], Wanted], id_columns: Sequence[str]
) -> list[LogFile]:
    """Files with the same content hold the same rows if those have ids, in `id_columns`. The copies are left out.

    Without ids they may also be events that are alike, as in small files of clicks. Only the user can tell.
    """
    copies = set()
    for twins in _twins(files, settings):
        first_rows = (_first_rows(twin, settings, wanted_of(twin.piece.path)) for twin in twins)
        rows = next((table for table in first_rows if table is not None), None)  # a table may delete all of a twin
        if rows is None:
            continue
        for original, copy in _repeats(twins, set(rows.column_names)):
            require_same_deletes(original, copy)
            if not _has_ids(rows, id_columns):
                raise InputError(
                    f"{original.piece.path} and {copy.piece.path} have the same content, and their rows have no ids, "
                    f"so they would count twice. Move one away. If they are different events, give --keep-copies."
                )
            copies.add(copy.piece.path)
    return [file for file in files if file.piece.path not in copies]


def _repeats(twins: list[LogFile], columns_in_use: set[str]) -> Iterator[tuple[LogFile, LogFile]]:
    """Pairs of an original and its copy."""
    originals: list[LogFile] = []
    for file in twins:
        original = next((other for other in originals if _has_same_rows(file, other, columns_in_use)), None)
        if original:
            yield original, file
        else:
            originals.append(file)


def _has_same_rows(file: LogFile, twin: LogFile, columns_in_use: set[str]) -> bool:
    """Not if one table lists both, or if a folder's column that is in use sets them apart."""
    if file.dataset and file.dataset == twin.dataset:
        return False
    return not differing_keys(file, twin) & columns_in_use


def _first_rows(file: LogFile, settings: ReadSettings, wanted: Wanted) -> pa.Table | None:
    with closing(read_piece(file.piece, settings, wanted)) as tables:
        return next((table for table in tables if table.num_rows), None)


def _has_ids(rows: pa.Table, id_columns: Sequence[str]) -> bool:
    if is_numbered(rows):
        return False
    return any(column_named(name, rows.column_names, source_of(rows)) for name in id_columns)


def _twins(files: Sequence[LogFile], settings: ReadSettings) -> list[list[LogFile]]:
    """Groups with the same content. Few files agree in their size and last bytes, and only those are read whole."""

    def content_digest(file: LogFile) -> bytes:
        digest = hashlib.sha256()
        with reading(file.piece.path), streams.stream(file.piece.path, settings) as stream:
            while block := stream.read(streams.BLOCK_BYTES):
                digest.update(block)
        return digest.digest()

    same_size = _groups(files, [file.piece.size for file in files])
    same_tail = _subdivided(same_size, _tail_digest)
    packed_and_unpacked = _groups(files, [_unpacked_path(file.piece.path) for file in files])
    return _subdivided([*same_tail, *packed_and_unpacked], content_digest)


def _unpacked_path(path: str) -> str:
    if streams.endings(path).codec:
        return path.rpartition(".")[0]
    return path


def _tail_digest(file: LogFile) -> bytes:
    length = min(file.piece.size, _TAIL_BYTES)
    with reading(file.piece.path), storage.opened(file.piece.path) as opened:
        return hashlib.sha256(opened.read_at(length, file.piece.size - length)).digest()


def _subdivided(groups: list[list[LogFile]], digest_of: Callable[[LogFile], bytes]) -> list[list[LogFile]]:
    """The files of each group that also agree in this digest."""
    files = [file for group in groups for file in group]
    group_numbers = [number for number, group in enumerate(groups) for _ in group]
    if any(storage.is_remote(file.piece.path) for file in files):
        with ThreadPoolExecutor(_REMOTE_READERS) as pool:
            digests = list(pool.map(digest_of, files))
    else:
        digests = list(map(digest_of, files))
    return _groups(files, zip(group_numbers, digests))


def _groups(files: Iterable[LogFile], keys: Iterable[Hashable]) -> list[list[LogFile]]:
    """The files that share their key with another, unless one table lists them all."""
    groups: dict[Hashable, list[LogFile]] = {}
    for file, key in zip(files, keys):
        groups.setdefault(key, []).append(file)
    return [group for group in groups.values() if len(group) > 1 and not _in_one_dataset(group)]


def _in_one_dataset(files: list[LogFile]) -> bool:
    dataset = files[0].dataset
    return dataset is not None and all(file.dataset == dataset for file in files)
