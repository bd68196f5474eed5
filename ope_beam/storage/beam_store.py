"""Cloud Storage, Azure, HDFS and every other scheme but S3, through Beam's file systems."""

import functools
import glob
import io
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from apache_beam.io.filesystems import FileSystems

from ope_beam.errors import InputError
from ope_beam.storage.remote import FileVersion, get_pipeline_options

_GCS = "gs://"
_GCS_PERMISSIONS = {
    "list": "storage.objects.list",
    "read": "storage.objects.get",
    "write": "storage.objects.create and storage.objects.delete",
    "copy": "storage.objects.get and storage.objects.create",
    "move": "storage.objects.get, storage.objects.create and storage.objects.delete",
    "delete": "storage.objects.list and storage.objects.delete",
}
_thread_state = threading.local()


class BeamStore:
    """An `ObjectStore` for any scheme that Beam knows."""

    def list_objects(self, prefix: str, limit: int | None = None) -> Iterator[tuple[str, FileVersion]]:
        with _use_filesystem("list", prefix) as filesystem:
            return iter(_match_pattern(filesystem, glob.escape(prefix) + "**", limit).items())

    def get_version(self, path: str) -> FileVersion | None:
        with _use_filesystem("read", path) as filesystem:
            return _match_pattern(filesystem, glob.escape(path)).get(path)

    def get_size(self, path: str) -> int | None:
        version = self.get_version(path)
        return version.size if version else None

    def open(self, path: str) -> _TranslatingReader:
        with _use_filesystem("read", path) as filesystem:
            file = filesystem.open(path, compression_type="uncompressed")
        # Beam reads 16 MB ahead after every seek, which would fetch the columns that we skip, and others several times.
        if isinstance(file, io.BufferedReader):
            file = file.detach()
        elif path.startswith(_GCS):
            file._chunk_size = 1  # Beam's option for this would hold for all of a pipeline's files
        return _TranslatingReader(file, path)

    def write(self, path: str, data: bytes) -> None:
        with (
            _use_filesystem("write", path) as filesystem,
            filesystem.create(path, compression_type="uncompressed") as file,
        ):
            file.write(data)

    def copy(self, sources: Sequence[str], destinations: Sequence[str]) -> None:
        for source, destination in zip(sources, destinations):
            with _use_filesystem("copy", source) as filesystem:
                for *_, error in filesystem.copy([source], [destination]) or ():  # Azure's returns its errors
                    if error:
                        raise error

    def move(self, sources: Sequence[str], destinations: Sequence[str]) -> None:
        with _use_filesystem("move", sources[0]) as filesystem:
            filesystem.rename(sources, destinations)

    def delete(self, paths: Sequence[str]) -> None:
        with _use_filesystem("delete", paths[0]) as filesystem:
            # Beam's Cloud Storage file system takes each path for a glob, and the others do not.
            filesystem.delete([glob.escape(path) if path.startswith(_GCS) else path for path in paths])


class _TranslatingReader:
    """A file of Beam's, whose failed requests raise `InputError`. A seek may request the object's size."""

    def __init__(self, file: Any, path: str) -> None:
        self.read = _translate_errors("read", path)(file.read)
        self.seek = _translate_errors("read", path)(file.seek)
        self.tell = file.tell
        self.close = file.close


def _match_pattern(filesystem: Any, pattern: str, limit: int | None = None) -> dict[str, FileVersion]:
    (result,) = filesystem.match([pattern], [limit])
    return {
        item.path: FileVersion(item.size_in_bytes, str(item.last_updated_in_seconds)) for item in result.metadata_list
    }


@contextmanager
def _use_filesystem(action: str, path: str) -> Iterator[Any]:
    """Beam's file system for `path`. Each thread keeps its own for as long as the pipeline options stay."""
    with _translate_errors(action, path):
        options = get_pipeline_options()
        if getattr(_thread_state, "options", None) is not options:
            _thread_state.options, _thread_state.filesystems = options, {}
        scheme = FileSystems.get_scheme(path)
        if scheme not in _thread_state.filesystems:
            filesystem = _thread_state.filesystems[scheme] = FileSystems.get_filesystem(path)
            if path.startswith(_GCS):  # or it builds a client, with a new connection, for every call
                filesystem._gcsIO = functools.cache(filesystem._gcsIO)
        yield _thread_state.filesystems[scheme]


@contextmanager
def _translate_errors(action: str, path: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each file system raises its own client's errors
        hint = "Check the path and the credentials."
        if path.lower().startswith(("s3", "file:")):
            raise InputError(
                f"Cannot {action} {path}. Write s3://bucket/key for S3, and no scheme for a local path."
            ) from None
        if path.startswith(_GCS):
            hint = (
                f"Check the path and the credentials: they need {_GCS_PERMISSIONS[action]}. gs:// needs ope-beam[gcp]."
            )
        raise InputError(f"Cannot {action} {path}: {error}. {hint}") from None
