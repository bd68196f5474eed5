"""Lists, reads and writes files by their paths.

A *remote* path is a URL, such as s3://bucket/key, and goes to an `ObjectStore`. Beam is imported only then.
Any other path is local. An object store has no folders: there, a folder is a prefix that some objects share.
"""

import os
import re
import shutil
import stat
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa

from ope_beam.cores import in_parallel
from ope_beam.errors import InputError
from ope_beam.storage.reading_ahead import ReadingAhead
from ope_beam.storage.remote import REMOTE_CONCURRENCY, FileVersion, ObjectStore
from ope_beam.storage.remote import use_flags as use_flags


def _get_store(path: str) -> ObjectStore:
    """The store of a remote path."""
    if not path.startswith("s3://"):
        from ope_beam.storage.beam_store import BeamStore

        return BeamStore()
    try:
        from ope_beam.storage.s3 import get_s3_store
    except ImportError as error:
        raise InputError(f"Cannot use {path}: {error}. Install ope-beam[aws].") from None
    return get_s3_store()


# Paths


def is_remote(path: str) -> bool:
    return "://" in path


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])


def absolute(path: str) -> str:
    """The same from any current folder. Links stay as they are."""
    return path.rstrip("/") if is_remote(path) else os.path.abspath(path)


def from_uri(uri: str) -> str:
    """Our spelling of a path that Hadoop or a table's library wrote."""
    path = re.sub(r"^file:(//)?", "", uri)
    return re.sub(r"^s3[an]://", "s3://", path)


def parents(path: str) -> Iterator[str]:
    """The folders above an absolute path, nearest first, up to the bucket or the disk's root."""
    while not _is_bucket(path) and path != os.path.dirname(path):
        path = os.path.dirname(path)
        yield path


def _is_bucket(path: str) -> bool:
    return is_remote(path) and "/" not in path.partition("://")[2]


def canonical(path: str) -> str:
    """One spelling per file."""
    return path.rstrip("/") if is_remote(path) else os.path.realpath(path)


def _paths_in(folder: str, names: Iterable[str]) -> list[str]:
    return [join(folder, name) for name in names]


# Listing


def exists(path: str) -> bool:
    """For files: an object store has no folders."""
    return file_size(path) is not None if is_remote(path) else os.path.exists(path)


def file_size(path: str) -> int | None:
    """None unless the path itself is a file."""
    if not is_remote(path):
        is_file = os.path.lexists(path) and not os.path.isdir(path)
        return _local_size(path) if is_file else None
    return None if _is_bucket(path) else _get_store(path).get_size(path)


def has_folder(path: str) -> bool:
    if not is_remote(path):
        return os.path.isdir(path)
    return any(_get_store(path).list_objects(join(path, ""), limit=1))


def names_in(folder: str) -> list[str]:
    """Every file below one of our own folders, relative to it. Files may come and go meanwhile."""
    if is_remote(folder):
        return [name for name, _ in walk(folder) if not name.endswith("/")]
    return [Path(top, name).relative_to(folder).as_posix() for top, _, names in os.walk(folder) for name in names]


def existing(folder: str, names: Iterable[str]) -> list[str]:
    """Those of `names` that are taken in the folder. A remote folder takes one listing."""
    if is_remote(folder):
        taken = set(names_in(folder))
        return [name for name in names if name in taken]
    return [name for name in names if os.path.lexists(join(folder, name))]


def walk(folder: str, wants: Callable[[str], bool] = bool, start: str = "") -> Iterator[tuple[str, int]]:
    """The name and the size of everything below the folder whose name begins with `start` and is wanted.

    Names are relative to the folder, and a subfolder's ends with a slash. A local subfolder is searched only if it is
    wanted. An object store seldom lists any.
    """
    if is_remote(folder):
        for path, version in _get_store(folder).list_objects(join(folder, start)):
            name = path.removeprefix(join(folder, ""))
            if name and wants(name):
                yield name, version.size
    elif os.path.isdir(folder):
        yield from _walk_local(folder, "", lambda name: name.startswith(start) and wants(name), [canonical(folder)])


def _walk_local(folder: str, prefix: str, wants: Callable[[str], bool], trail: list[str]) -> Iterator[tuple[str, int]]:
    """`trail` holds the real paths of the folders on the way here, so that a link back to one ends the search."""
    try:
        entries = list(os.scandir(folder))
    except OSError as error:  # a folder that is skipped silently would be missing from the estimates
        raise InputError(f"Cannot list {folder}: {error.strerror}. Get access, or leave it out with a glob.") from None
    for entry in entries:
        name = prefix + entry.name
        name_as_folder = f"{name}/"
        if entry.is_symlink() and not os.path.exists(entry.path):
            if wants(name) or wants(name_as_folder):  # nothing shows which of the two it was
                raise _broken_link(entry.path)
        elif not entry.is_dir():
            if wants(name):
                yield name, _local_size(entry.path)
        elif wants(name_as_folder):
            real_path = canonical(entry.path)
            if real_path not in trail:
                yield name_as_folder, 0
                yield from _walk_local(entry.path, name_as_folder, wants, [*trail, real_path])


def _broken_link(path: str) -> InputError:
    return InputError(f"{path} is a link that leads nowhere. Bring back its target, or remove it.")


def _local_size(path: str) -> int:
    try:
        status = os.stat(path)
    except OSError as error:
        if os.path.islink(path):
            raise _broken_link(path) from None
        raise InputError(f"Cannot open {path}: {error.strerror}.") from None
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path} is a pipe or a device, and a log is read more than once. Save it as a file.")
    return status.st_size


def identity(canonical_path: str) -> object:
    """Equal for the hard links of a file. Inodes count only then, as some mounted stores give all files the same."""
    if is_remote(canonical_path):
        return canonical_path
    status = os.stat(canonical_path)
    return (status.st_dev, status.st_ino) if status.st_nlink > 1 else canonical_path


def get_version(path: str) -> FileVersion | None:
    """None if the file does not exist."""
    if is_remote(path):
        return _get_store(path).get_version(path)
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return FileVersion(status.st_size, str(status.st_mtime_ns))


def get_revisions(paths: Sequence[str]) -> dict[str, str]:
    """The `FileVersion.revision` of each path that exists. Remote files take one listing for each directory."""
    versions = {path: get_version(path) for path in paths if not is_remote(path)}
    by_directory = defaultdict(list)
    for path in filter(is_remote, paths):
        by_directory[os.path.dirname(path)].append(path)
    prefixes = [os.path.commonprefix(siblings) for siblings in by_directory.values()]  # noqa: RUF071 (of file names)
    for listed in in_parallel(
        lambda prefix: dict(_get_store(prefix).list_objects(prefix)), prefixes, REMOTE_CONCURRENCY
    ):
        versions |= listed
    return {path: version.revision for path, version in versions.items() if version}


# Reading


@contextmanager
def opened(path: str) -> Iterator[pa.NativeFile]:
    """A seekable file of raw bytes."""
    if is_remote(path):
        reader = ReadingAhead(_get_store(path).open(path))
        try:
            with pa.PythonFile(reader, mode="r") as file:
                yield file
        finally:
            if reader.error:  # a decoder may have reworded it as damage to the file, or dropped it
                raise reader.error from None
        return
    try:
        file = pa.OSFile(path)
    except OSError as error:
        raise InputError(f"Cannot open {path}: {error}") from None
    with file:
        yield file


def read(path: str) -> bytes:
    with opened(path) as file:
        return file.read()


def read_if_there(path: str) -> bytes | None:
    """None if there is no such file, or if it goes while it is being read."""
    try:
        return read(path) if exists(path) else None
    except InputError, OSError:  # it may have been replaced just then
        return read(path) if exists(path) else None


# Writing, moving and deleting


def write(path: str, data: bytes | pa.Buffer) -> None:
    """Not atomic: see `write_whole`."""
    if is_remote(path):
        _get_store(path).write(path, bytes(data))
        return
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def write_whole(path: str, data: bytes | pa.Buffer) -> None:
    """The file appears whole or not at all."""
    folder, name = os.path.split(path)
    temporary = f".{name}.{uuid.uuid4().hex}"
    try:
        write(os.path.join(folder, temporary), data)
        move(os.path.join(folder, temporary), path)
    except BaseException:
        with suppress(InputError, OSError):
            delete_all(folder, [temporary])
        raise


def move(source: str, destination: str) -> None:
    if is_remote(source):
        _get_store(source).move([source], [destination])
    else:
        Path(destination).parent.mkdir(parents=True, exist_ok=True)
        os.replace(source, destination)


def move_all(source: str, destination: str, names: Sequence[str]) -> None:
    """From one folder to another, in no particular order."""
    if not is_remote(source):
        for name in names:
            move(join(source, name), join(destination, name))
    elif names:
        _get_store(source).move(_paths_in(source, names), _paths_in(destination, names))


def copy_all(source: str, destination: str, names: Sequence[str]) -> None:
    """From one folder to another. Not atomic."""
    if not is_remote(source):
        for name in names:
            write(join(destination, name), read(join(source, name)))
    elif names:
        _get_store(source).copy(_paths_in(source, names), _paths_in(destination, names))


def delete_all(folder: str, names: Sequence[str]) -> None:
    """Files that are already gone are no error."""
    if not is_remote(folder):
        for name in names:
            Path(folder, name).unlink(missing_ok=True)
    elif names:
        _get_store(folder).delete(_paths_in(folder, names))


def delete_if_empty(folder: str) -> None:
    if not is_remote(folder):
        with suppress(OSError):
            os.rmdir(folder)


def delete_folder(folder: str) -> None:
    if not is_remote(folder):
        shutil.rmtree(folder, ignore_errors=True)
    else:
        delete_all(folder, names_in(folder))
