"""From the paths that a user gives to the files of a log, each once.

A path is a file, a folder or a glob. A folder may be a *table* (Delta or Iceberg), lie within one, or hold some.
A table also keeps files whose rows were replaced. Only its *live* files count: those that its current version lists.
A *canonical* path is the one spelling of a file, with all links followed.
"""

import glob
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ope_beam import storage
from ope_beam.errors import InputError
from ope_beam.io import hive, warehouse
from ope_beam.io.formats import TEXT_FORMATS, format_name, minari
from ope_beam.io.formats.base import Piece
from ope_beam.io.patterns import PathPattern
from ope_beam.io.warehouse.partitions import PartitionFilter
from ope_beam.io.warehouse.snapshot import Snapshot, get_deletes


@dataclass
class LogFile:
    piece: Piece  # the whole file
    canonical_path: str
    name: str  # below the folder that was given
    dataset: str | None = None  # the table or Minari dataset that lists it


class FileFinder:
    """Finds the files of one log. Each table is opened once, so that all paths see one version of it."""

    def __init__(
        self, named_columns: Collection[str] | None, results: Collection[str] = (), require_live_files: bool = False
    ) -> None:
        """
        Args:
            named_columns: The columns that the settings name. A folder above the log, such as `v=2/`, fills a role
                only if it is among them. With None, as for a policy's table, those folders give no column at all.
            results: The canonical paths of a run's own outputs, which are no part of the log.
            require_live_files: Whether a table's partition whose rows were all deleted is refused, as a missing one is.
        """
        self.named_columns = named_columns
        self.results = results
        self.require_live_files = require_live_files
        self._kinds: dict[str, warehouse.TableKind | None] = {}  # by folder
        self._probe_errors: dict[str, InputError] = {}  # by directory whose table markers could not be listed
        self._snapshots: dict[str, Snapshot] = {}  # by the table's canonical path

    @property
    def table_versions(self) -> dict[str, dict[str, Any]]:
        return {folder: snapshot.version for folder, snapshot in self._snapshots.items()}

    def find(self, paths: Sequence[str]) -> list[LogFile]:
        """`paths` are absolute. The files come sorted."""
        files: list[LogFile] = []
        partition_keys = _keys_that_differ(paths)
        for path in paths:
            files += self._find_one(path, partition_keys)
        self._validate_unlisted_directories(files)
        datasets_in_use = {file.dataset for file in files}
        for table, snapshot in self._snapshots.items():
            if snapshot.files and table not in datasets_in_use:
                raise InputError(
                    f"The log names files within the table {table}, and none of them is live. Give the table's "
                    "folder. If the files are no part of the table, move them out of it."
                )
        return _each_once(_with_minari_episodes(files))

    def _find_one(self, path: str, partition_keys: set[str]) -> list[LogFile]:
        if warehouse.is_iceberg_metadata(path) and not glob.has_magic(os.path.basename(path)):
            root = storage.canonical(os.path.dirname(os.path.dirname(path)))  # the path is TABLE/metadata/FILE
            files = self._live_files(root, PathPattern(root, []), metadata_file=path)
            return self._with_folder_columns(files, root, partition_keys)
        pattern = PathPattern.of(path)
        size = None if pattern.segments else storage.file_size(path)
        if size is None:
            return self._with_folder_columns(self._folder_or_glob(path, pattern), pattern.root, partition_keys)
        return self._with_folder_columns(self._single_file(path, size), os.path.dirname(path) + "/", partition_keys)

    def _single_file(self, path: str, size: int) -> list[LogFile]:
        """Empty if it is a table's file, but not a live one."""
        canonical_path = storage.canonical(path)
        table = self._table_among(storage.parents(canonical_path), is_text_file=format_name(path) in TEXT_FORMATS)
        if table:
            return self._live_files(table, PathPattern(canonical_path, []))
        return self._without_results([_plain_file(path, size, os.path.basename(path))], path)

    def _folder_or_glob(self, path: str, pattern: PathPattern) -> list[LogFile]:
        root = storage.canonical(pattern.root)
        table = self._table_among([root, *storage.parents(root)], is_text_file=False)
        if not table:
            return self._search(path, pattern)
        files = self._live_files(table, PathPattern(root, pattern.segments))
        if not files and not any(map(pattern.selects, _entries(pattern))):
            raise InputError(f"No live file of the table {table} matches {path}.")
        if not files and self.require_live_files:
            raise InputError(
                f"The rows of {path} were deleted from the table {table}, so an episode in --starts-in could lack "
                "steps. Restore the partition, or omit it if no such episode has rows there."
            )
        return files

    def _search(self, path: str, pattern: PathPattern) -> list[LogFile]:
        """Below a folder that is in no table: the plain files, and the live files of any tables."""
        sizes = _entries(pattern)
        tables = tuple(sorted({table for table in map(warehouse.marked_folder, sizes) if table is not None}))
        files = [
            _plain_file(storage.join(pattern.root, name), size, name)
            for name, size in sizes.items()
            if not name.endswith("/") and not name.startswith(tables)
        ]
        files = self._without_results(files, path)
        self._refuse_links_into_tables(files, pattern.root)
        chosen_tables = [table for table in tables if _selects_any_of(pattern, table, sizes)]
        for table in chosen_tables:
            files += self._live_files(storage.join(pattern.root, table).rstrip("/"), pattern)
        if not files and not chosen_tables:
            raise InputError(f"No file matches {path}.")
        return files

    def _refuse_links_into_tables(self, files: list[LogFile], root: str) -> None:
        root = storage.canonical(root)
        for file in files:
            is_linked = file.canonical_path != storage.join(root, file.name)
            if not is_linked:
                continue
            is_text_file = format_name(file.canonical_path) in TEXT_FORMATS
            table = self._table_among(storage.parents(file.canonical_path), is_text_file)
            if table:
                raise InputError(
                    f"{file.piece.path} leads into the table {table}, whose files may hold replaced rows. "
                    "Give the table's folder, or the partition's, in place of the folder with the link."
                )

    def _without_results(self, files: list[LogFile], path: str) -> list[LogFile]:
        kept = [file for file in files if file.canonical_path not in self.results]
        if files and not kept:
            raise InputError(f"{path} is part of the result that this run would replace. Give another --output.")
        return kept

    def _table_among(self, folders: Iterable[str], is_text_file: bool) -> str | None:
        """The first of these folders around a path that is a table. Only a Spark stream's may own a text file."""
        for folder in folders:
            kind = self._kind_of(folder)
            if kind is warehouse.TableKind.SPARK_SINK or (kind and not is_text_file):
                return folder
        return None

    def _kind_of(self, folder: str) -> warehouse.TableKind | None:
        if folder not in self._kinds:
            self._kinds[folder] = None
            try:
                self._kinds[folder] = warehouse.kind_of(folder)
            except InputError as error:  # access to an object store may start only below this directory
                self._probe_errors[folder] = error
        return self._kinds[folder]

    def _validate_unlisted_directories(self, files: list[LogFile]) -> None:
        """Refuses plain files that may belong to a table which the credentials cannot see."""
        for directory, error in sorted(self._probe_errors.items()):  # outermost first
            prefix = storage.join(directory, "")
            for path in (file.canonical_path for file in files if not file.dataset):
                if path.startswith(prefix) and warehouse.may_be_data_file(path.removeprefix(prefix)):
                    raise InputError(
                        f"{path} is named like a file of a Delta or Iceberg table, which also keeps replaced rows, "
                        f"and it is unknown whether {directory} is such a table. {error} "
                        f"Grant access to list {prefix}, or export the live rows as plain Parquet files."
                    )

    def _live_files(self, folder: str, pattern: PathPattern, metadata_file: str | None = None) -> list[LogFile]:
        """Those of a table's live files that the pattern selects. Its root may lie above the table or within it."""
        table = storage.canonical(folder)
        table_prefix = storage.join(folder, "")
        root_prefix = storage.join(pattern.root, "")
        table_name = ""  # relative to the root
        selects_whole_table = False
        if table_prefix.startswith(root_prefix):
            table_name = table_prefix.removeprefix(root_prefix)
            selects_whole_table = pattern.selects(table_name or "/")
        files = []
        snapshot = self._snapshot(table, metadata_file)
        partitions = PartitionFilter(table, pattern.get_segments_below(folder))
        for piece in snapshot.files:
            path = piece.path
            if path.startswith(f"{table}/"):  # spell it as the user did, who may have come through a link
                path = table_prefix + path.removeprefix(f"{table}/")
            if selects_whole_table or pattern.selects_path(path) or partitions.matches(piece):
                if piece.path in snapshot.refusals:
                    raise InputError(snapshot.refusals[piece.path])
                # The table's inner folders, such as `time_day=...`, are no columns, so the name leaves them out.
                files.append(LogFile(piece, piece.path, table_name + os.path.basename(path), dataset=table))
        return files

    def _snapshot(self, table: str, metadata_file: str | None) -> Snapshot:
        if table not in self._snapshots:
            kind = warehouse.TableKind.ICEBERG if metadata_file else self._kind_of(table)
            if table in self._probe_errors and kind is None:
                raise self._probe_errors[table]
            if kind is None:
                raise InputError(f"{table} holds what is left of a table's log. Leave the folder out with a glob.")
            self._snapshots[table] = warehouse.open_table(table, kind, metadata_file)
        elif metadata_file and self._snapshots[table].version.get("metadata") != metadata_file:
            raise InputError(f"The log has two versions of the table {table}, so rows would count twice. Give one.")
        return self._snapshots[table]

    def _with_folder_columns(self, files: list[LogFile], root: str, partition_keys: set[str]) -> list[LogFile]:
        """`root` is the folder that was given, or the folder of a given file with a slash at its end."""
        above = self._columns_above(root, partition_keys)
        for file in files:
            below = hive.partition_values(os.path.dirname(file.name))
            file.piece = file.piece._replace(folders=above | below)
        return files

    def _columns_above(self, root: str, partition_keys: set[str]) -> hive.Values:
        if self.named_columns is None:
            return {}
        values = hive.partition_values(storage.canonical(root)) | hive.partition_values(root)
        values = hive.without_unasked_roles(values, self.named_columns)
        for key, value in hive.partition_values(os.path.basename(root)).items():
            if key in partition_keys:
                values[key] = value
        return values


def _selects_any_of(pattern: PathPattern, folder: str, names: Iterable[str]) -> bool:
    """Whether it selects the folder, or one of these names within it."""
    return pattern.selects(folder) or any(name.startswith(folder) and pattern.selects(name) for name in names)


def _entries(pattern: PathPattern) -> dict[str, int]:
    """Bytes by name, of the files that the pattern selects and of whatever marks a table among them."""

    def wants(name: str) -> bool:
        table = warehouse.marked_folder(name)
        if table is not None:
            return pattern.may_select_in(table)
        if name.endswith("/"):
            return pattern.may_select_in(name) or os.path.basename(name[:-1]) in warehouse.MARKERS
        return pattern.selects(name)

    return dict(storage.walk(pattern.root, wants, pattern.start))


def _plain_file(path: str, size: int, name: str) -> LogFile:
    """A link goes by its own path, unless only its target's name tells the format."""
    canonical_path = storage.canonical(path)
    if path != canonical_path and not format_name(path) and format_name(canonical_path):
        path = canonical_path
    return LogFile(Piece(path, size), canonical_path, name)


def _keys_that_differ(paths: Sequence[str]) -> set[str]:
    """Given as `logs/step=0 logs/step=1`, the folders are partitions of one log, as they are below `logs`."""
    values: dict[str, set[str | None]] = {}
    for path in paths:
        for key, value in hive.partition_values(os.path.basename(path)).items():
            values.setdefault(key, set()).add(value)
    return {key for key, seen in values.items() if len(seen) > 1}


def _with_minari_episodes(files: list[LogFile]) -> list[LogFile]:
    """Gives the episodes of Minari datasets their reader, and leaves out the files that describe them."""
    one_path_of = {minari.candidate_dataset(file.piece.path): file.piece.path for file in files}
    datasets = {dataset for dataset, path in one_path_of.items() if dataset and minari.is_episode(path)}
    if not datasets:
        return files
    for file in files:
        dataset = minari.candidate_dataset(file.piece.path)
        if dataset in datasets:
            file.piece = file.piece._replace(reader=minari.MinariEpisode())
            file.dataset = dataset
    return [file for file in files if not minari.is_metadata(file.piece.path, datasets)]


def _each_once(files: list[LogFile]) -> list[LogFile]:
    """One path to each file, the one with the most columns. Links in partitions that disagree all stay."""
    paths_to: dict[object, list[LogFile]] = {}
    for file in sorted(files, key=lambda file: (-len(file.piece.folders), file.piece.path)):
        identity = file.canonical_path if file.dataset else storage.identity(file.canonical_path)
        others = paths_to.setdefault(identity, [])
        for other in others:
            require_same_deletes(other, file)
        if all(differing_keys(file, other) for other in others):
            others.append(file)
    kept = [file for paths in paths_to.values() for file in paths]
    return sorted(kept, key=lambda file: file.piece.path)


def require_same_deletes(original: LogFile, copy: LogFile) -> None:
    """For files with the same content, as in a table and its clone. Keeping either would choose between versions."""
    if get_deletes(original.piece) != get_deletes(copy.piece):
        first, second = (file.dataset or file.piece.path for file in (original, copy))
        raise InputError(
            f"{first} and {second} both hold the rows of {original.piece.path}, but with different deletes. "
            "Give only one of them."
        )


def differing_keys(first: LogFile, second: LogFile) -> set[str]:
    """The folder columns that both files have, with different values."""
    shared = first.piece.folders.keys() & second.piece.folders.keys()
    return {key for key in shared if first.piece.folders[key] != second.piece.folders[key]}
