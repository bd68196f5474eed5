"""Reads a log in which only some files have a policy's column, as on the days when a policy comes or goes.

If the files without it hold no episode that --starts-in keeps, the policy is evaluated as usual. Otherwise it is left
out, with a warning. A policy that the settings ask for by name is never left out: its absence stays an error.
"""

from collections.abc import Container, Mapping, Sequence
from contextlib import closing
from datetime import datetime
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.config import Config
from ope_beam.cores import in_parallel
from ope_beam.io.files import read_piece
from ope_beam.io.formats.base import Piece, ReadSettings
from ope_beam.io.tasks import evenly_spaced
from ope_beam.values import columns
from ope_beam.values.names import column_named, plain_name, spaced
from ope_beam.values.roles import split_policy_role

_DEFINING_ROLES = ("target_prob", "target_logprob", "target_position")  # a column of these makes a policy
_SAMPLED_FILES = 16


class Reconciled(NamedTuple):
    files: list[Piece]
    warnings: list[str]


class _FileColumns(NamedTuple):
    """One file's columns."""

    file: Piece
    names: Sequence[str]
    defining: dict[str, list[str]]  # by policy: the columns that make it one
    of_policy: dict[str, list[str]]  # by policy: those, and its q, v and u


class _NamesSeen(Exception):
    """Stops a reader once it has shown a file's column names."""


def reconciled(files: list[Piece], config: Config, settings: ReadSettings) -> Reconciled:
    """The files, set up so that all have the same policies. Only if a sample of them differ are all opened."""
    unchanged = Reconciled(files, [])
    if len(files) == 1:
        return unchanged
    sample = _headers([*evenly_spaced(files[:-1], _SAMPLED_FILES), files[-1]], config, settings)
    if len({frozenset(header.defining) for header in sample}) <= 1:
        return unchanged

    headers = _headers(files, config, settings)
    example_of = {policy: header for header in headers for policy in header.defining}
    null_columns: dict[str, dict[str, None]] = {file.path: {} for file in files}  # by path: those to add
    left_out: dict[str, str] = {}  # by policy: a file that lacks it
    for policy, example in sorted(example_of.items()):
        lacking = [header for header in headers if policy not in header.defining]
        in_use = next((header for header in lacking if _has_rows_in_use(header, config, settings)), None)
        if in_use is None:
            for header in lacking:  # an empty cell would make its episode invalid, if that did count
                null_columns[header.file.path] |= dict.fromkeys(example.of_policy[policy])
        elif not _is_asked_for(policy, example, config):
            left_out[policy] = in_use.file.path
    if not _has_policy_besides(left_out, example_of, config):
        return unchanged

    hidden: set[str] = set()
    warnings = []
    for policy, path in left_out.items():
        for header in headers:
            hidden.update(header.defining.get(policy, []))
        warnings.append(f"The policy {policy!r} was left out, as only some files have its column: {path} lacks it.")
    hidden_columns = frozenset(hidden)
    pieces = [
        file._replace(hidden=hidden_columns, folders={**null_columns[file.path], **file.folders}) for file in files
    ]
    return Reconciled(pieces, warnings)


def _headers(files: Sequence[Piece], config: Config, settings: ReadSettings) -> list[_FileColumns]:
    """Of the files that are not empty."""
    headers = in_parallel(lambda file: _header(file, settings), files, config.threads)
    return [header for header in headers if header]


def _header(file: Piece, settings: ReadSettings) -> _FileColumns | None:
    names = _column_names(file, settings)
    if names is None:
        return None
    header = _FileColumns(file, names, defining={}, of_policy={})
    for name in names:
        key = split_policy_role(spaced(name))
        if key is None:
            continue
        header.of_policy.setdefault(key.policy, []).append(name)
        if key.role in _DEFINING_ROLES:
            header.defining.setdefault(key.policy, []).append(name)
    return header


def _column_names(file: Piece, settings: ReadSettings) -> Sequence[str] | None:
    """None for a file that is empty."""

    def stop(names: Sequence[str]) -> Mapping[str, columns.Kind]:
        raise _NamesSeen(names)

    try:
        next(read_piece(file, settings, stop), None)
    except _NamesSeen as seen:
        return seen.args[0]
    return None


def _has_policy_besides(left_out: Container[str], example_of: Mapping[str, _FileColumns], config: Config) -> bool:
    """Whether one is left to evaluate: from --policy, or with a column that --column does not ignore."""
    if config.policies:
        return True
    for policy, example in example_of.items():
        is_ignored = all(config.columns.get(spaced(name)) == "" for name in example.defining[policy])
        if policy not in left_out and not is_ignored:
            return True
    return False


def _is_asked_for(policy: str, header: _FileColumns, config: Config) -> bool:
    """Also true of one that --column ignores or replaces, which needs no warning."""
    named = {plain_name(name) for name in (*config.named_columns, *config.columns)}
    is_named = any(plain_name(name) in named for name in header.defining[policy])
    return is_named or policy == config.baseline


def _has_rows_in_use(header: _FileColumns, config: Config, settings: ReadSettings) -> bool:
    """Whether a row of the file may be of an episode that --starts-in keeps."""
    file = header.file
    time = column_named(config.time or config.columns.get("timestamp") or "timestamp", header.names, file.path)
    if not time or not config.window or config.episode_rows:
        with closing(read_piece(file, settings, lambda names: {header.names[0]: "any"})) as tables:
            return any(table.num_rows for table in tables)
    with closing(read_piece(file, settings, lambda names: {time: "time"})) as tables:
        return any(_may_be_kept(table[time], config.window, config.bandit) for table in tables if table.num_rows)


def _may_be_kept(column: pa.ChunkedArray, window: tuple[datetime, datetime], bandit: bool) -> bool:
    """Whether any of these times may be of an episode that starts in the window. A later one may, unless a bandit's."""
    try:
        times = columns.times(column)
    except pa.ArrowInvalid:  # the checks will say what is wrong with it
        return True
    if times.type != columns.TIMESTAMP:
        return True
    start, end = (pa.scalar(moment, columns.TIMESTAMP) for moment in window)
    is_outside = pc.less(times, start)
    if bandit:
        is_outside = pc.or_(is_outside, pc.greater_equal(times, end))
    return not pc.all(is_outside.fill_null(False)).as_py()
