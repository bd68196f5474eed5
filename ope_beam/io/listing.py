"""From a user's paths to tasks, and from a task's pieces to Arrow batches.

A *piece* is a file or a part of one, and a *task* is the pieces that one worker reads in one go.
The command, `check`, `evaluate()` and `ReadLog` all read through `LogReader`.
"""

import math
import os
from collections.abc import Callable, Collection, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from ope_beam import storage
from ope_beam.config import Config
from ope_beam.errors import InputError
from ope_beam.io import bigquery, copies
from ope_beam.io.files import Listing, add_revisions, read_piece, unchanged
from ope_beam.io.finding import FileFinder
from ope_beam.io.formats.base import BATCH_ROWS, Piece, ReadSettings, Wanted
from ope_beam.io.partial_policies import reconciled
from ope_beam.io.tasks import TaskPlanner

SAMPLE_BYTES = 1 << 20  # the `batch_bytes` of a caller that needs only the first rows

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def patterns_of(logs: Paths) -> list[str]:
    """The user's files, folders and globs as text. They are absolute, since workers may have another current folder."""
    given = [logs] if isinstance(logs, str | os.PathLike) else list(logs)
    if not given or not all(map(_is_path, given)):
        raise InputError("A log's path is empty or missing. Give files, folders or globs; the current folder is '.'.")
    patterns = [os.fspath(path) for path in given]
    return [pattern if bigquery.is_table(pattern) else storage.absolute(pattern) for pattern in patterns]


def is_seekable(path: str) -> bool:
    """Whether reading a pattern or piece can start at a row without fetching the rows before it."""
    return bigquery.is_table(path)


def _is_path(path: object) -> bool:
    return isinstance(path, str | os.PathLike) and bool(os.fspath(path))


@dataclass
class LogReader:
    """How a log is read, or its outcomes. `Config` goes no further: each step gets the few settings that it needs."""

    config: Config
    wanted_of: Callable[[str], Wanted]  # given a file's path, what picks the columns to read from it
    is_outcomes: bool = False

    @cached_property
    def settings(self) -> ReadSettings:
        config = self.config
        return ReadSettings(
            format=config.format,
            encoding=config.encoding,
            decimal=config.decimal,
            date_order=config.date_order,
            time_format=config.time_format,
            episode_rows=config.episode_rows,
            drop_last_step=config.drop_last_step,
            maps_episode_id=bool(config.columns.get("episode_id")),
            maps_wildcard=any("*" in role for role in config.columns),
        )

    def list(self, patterns: Sequence[str], results: Collection[str] = ()) -> Listing:
        """`patterns` come from `patterns_of`. `results` are a run's own outputs, which may lie among the files."""
        if any(map(bigquery.is_table, patterns)):
            return bigquery.list_tables(patterns, self.wanted_of(patterns[0]), self.config)
        episodes_span_partitions = bool(self.config.starts_in) and not self.config.bandit
        finder = FileFinder(self.config.named_columns, results, require_live_files=episodes_span_partitions)
        files = finder.find(patterns)
        if not self.config.keep_copies:
            copies.refuse_leftovers(files)
            if not self._drops_repeats:
                files = copies.without_copies(files, self.settings, self.wanted_of, self._id_columns)
        if not files:
            raise InputError("The log has no rows.")
        pieces = add_revisions([file.piece for file in files])
        warnings: list[str] = []
        if not self.is_outcomes:
            pieces, warnings = reconciled(pieces, self.config, self.settings)
        planner = TaskPlanner(pieces, self.settings)
        return Listing(
            files={file.canonical_path: file.piece.size for file in files},
            rows=planner.rows,
            tasks=planner.tasks(BATCH_ROWS, self.config.whole_files),
            table_versions=finder.table_versions,
            warnings=warnings,
        )

    def read(self, piece: Piece, batch_bytes: float = math.inf) -> Generator[pa.Table]:
        """The batches of one piece of a listed task. See `read_task` for `batch_bytes`."""
        if bigquery.is_table(piece.path):
            yield from bigquery.read_stream(piece, self.settings, batch_bytes=batch_bytes)
        else:
            with unchanged(piece):
                yield from read_piece(piece, self.settings, self.wanted_of(piece.path))

    def read_task(
        self, pieces: Sequence[Piece], start_row: int = 0, batch_bytes: float = math.inf
    ) -> Generator[pa.Table]:
        """The batches of a task's pieces, in order.

        Args:
            pieces: One task of a listing.
            start_row: The number of rows to skip. An earlier read of the task must have returned them.
            batch_bytes: The batch size for a source that bills by the byte, if the caller may stop before the end.
                File formats choose their own batch size.
        """
        if len(pieces) == 1 and is_seekable(pieces[0].path):
            yield from bigquery.read_stream(pieces[0], self.settings, start_row, batch_bytes)
            return
        rows_to_skip = start_row
        for piece in pieces:
            with closing(self.read(piece, batch_bytes)) as tables:
                for table in tables:
                    if not rows_to_skip:
                        yield table
                    elif rows_to_skip < len(table):
                        yield table.slice(rows_to_skip)
                    rows_to_skip = max(rows_to_skip - len(table), 0)

    @property
    def _drops_repeats(self) -> bool:
        """Whether every row has an id, by which its repeats are dropped and counted later."""
        if self.is_outcomes:
            return False  # some tables may lack --outcome-id
        if self.config.bandit:
            return bool(self.config.event_id)
        return not self.config.episode_rows

    @property
    def _id_columns(self) -> Sequence[str]:
        """Any of these identifies the rows of a file that has it."""
        if self.is_outcomes:
            return self.config.outcome_id_columns
        role = "event_id" if self.config.bandit else "episode_id"
        name = self.config.columns.get(role, role)
        return [name] if name else []
