"""What `storage` needs from an object store, and the Beam options that configure one."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

REMOTE_CONCURRENCY = 16  # requests at a time, from one call
# Beam keeps one set of options per process for its file systems. The command's flags stay here until the first remote
# path, so that `ope-beam check` need not import Beam for local files. In a host program this stays empty.
_COMMAND_FLAGS: list[str] = []


class FileVersion(NamedTuple):
    size: int
    revision: str  # opaque; it changes when the file does


class ObjectStore(Protocol):
    """Paths are URLs and never globs. Every failure raises an `InputError` that names the path."""

    def list_objects(self, prefix: str, limit: int | None = None) -> Iterator[tuple[str, FileVersion]]:
        """The path and version of each object whose path starts with `prefix`, up to `limit` objects."""

    def get_version(self, path: str) -> FileVersion | None:
        """As `list_objects` reports it. None if there is no such object."""

    def get_size(self, path: str) -> int | None:
        """None if there is no such object."""

    def open(self, path: str) -> Any:
        """An unbuffered binary file with `read`, `seek`, `tell` and `close`."""

    def write(self, path: str, data: bytes) -> None: ...

    def copy(self, sources: Sequence[str], destinations: Sequence[str]) -> None: ...

    def move(self, sources: Sequence[str], destinations: Sequence[str]) -> None:
        """Each destination appears atomically."""

    def delete(self, paths: Sequence[str]) -> None:
        """An object that does not exist is no error."""


def use_flags(flags: Sequence[str]) -> None:
    """For a command's entry point: its Beam options, such as --s3_endpoint_url. A pipeline later sets its own."""
    _COMMAND_FLAGS[:] = flags


def get_pipeline_options() -> Any:
    """The `PipelineOptions` of Beam's file systems: those of the latest pipeline, or else the command's flags."""
    from apache_beam.io.filesystems import FileSystems
    from apache_beam.options.pipeline_options import PipelineOptions

    if FileSystems._pipeline_options is None:
        FileSystems.set_options(PipelineOptions(list(_COMMAND_FLAGS)))
    options = FileSystems._pipeline_options
    return options if isinstance(options, PipelineOptions) else PipelineOptions([], **options)
