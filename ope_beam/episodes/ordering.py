"""Sorts a partition's rows by episode and step, drops repeated rows, and flags the episodes whose steps do not add up.

This is the slow way, for rows that are ordered by --time or that `placing.py` could not place.
For *rows*, *positions* and *markers*, see `partition_rows.py`.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.arrays import Bools, Ints, stable_order
from ope_beam.checking.steps import PIECE, role_columns
from ope_beam.config.log import MAX_STEPS, LogOptions
from ope_beam.episodes.partition_rows import PartitionRows
from ope_beam.errors import InputError, as_written
from ope_beam.tally.faults import Fault, FaultKind
from ope_beam.values import columns
from ope_beam.values.lists import places_in_lists


def is_by_time(log: LogOptions) -> bool:
    """Whether an episode's rows have no steps, and are put in order by their times."""
    return bool(log.time) and not log.bandit


def put_in_order(partition: PartitionRows, log: LogOptions) -> Ints:
    """Returns the rows that were dropped as repeats."""
    ties = _sort(partition, is_by_time(log))
    repeats = _drop_repeats(partition, ties, _kind_of_conflict(log))

    lengths = np.bincount(partition.episodes)
    expected_steps = places_in_lists(lengths)  # 0, 1, 2, ... for each episode
    if is_by_time(log):
        partition.steps = expected_steps
        if not log.horizon:
            _require_short(partition)
        return repeats

    is_off = partition.steps != expected_steps
    _flag_late_starts(partition, np.flatnonzero(is_off & (expected_steps == 0)), log)
    # Backwards, so that the first row after the gap is the example.
    partition.flag(partition.rows_where(is_off)[::-1], Fault(FaultKind.GAP))
    return repeats


def _sort(partition: PartitionRows, by_time: bool) -> Ints:
    """Returns the positions whose episode and step, or time, equal those of the position before."""
    if by_time:
        moments = partition.in_play("time")
        order = np.argsort(moments)
    else:
        moments = partition.steps
        order = stable_order(moments, MAX_STEPS + 1)
    order = order[stable_order(partition.episodes[order], partition.episode_count)]
    partition.keep(order)
    moments = moments[order]
    is_same_episode = partition.episodes[1:] == partition.episodes[:-1]
    return 1 + np.flatnonzero(is_same_episode & (moments[1:] == moments[:-1]))


def _kind_of_conflict(log: LogOptions) -> FaultKind:
    if log.bandit:
        return FaultKind.SAME_EVENT_ID
    return FaultKind.SAME_TIME if log.time else FaultKind.SAME_STEP


def _drop_repeats(partition: PartitionRows, ties: Ints, conflict: FaultKind) -> Ints:
    """A tied row must equal the one before it. Returns the rows that were dropped, other than markers."""
    if not len(ties):
        return ties
    table = partition.table
    rows = partition.rows_at(ties)
    rows_before = partition.rows_at(ties - 1)
    is_identical = np.ones(len(rows), bool)
    for name in role_columns(table) - {"episode_id"}:
        is_identical &= _equal(columns.take(table[name], rows), columns.take(table[name], rows_before))

    is_of_log = ~partition.is_marker[rows]
    if partition.has(PIECE):  # its steps were counted, so a tie is an episode that started again in another list
        is_piece = partition.column(PIECE)[rows] == 1
        partition.flag(rows[is_of_log & is_piece], Fault(FaultKind.SPREAD_OVER_ROWS))
    partition.flag(rows[is_of_log & ~is_identical], Fault(conflict))
    partition.keep(np.delete(np.arange(len(partition.steps)), ties))
    return rows[is_of_log]


def _equal(first: pa.Array, second: pa.Array) -> Bools:
    """For two selections from one column. Two nulls are equal."""
    if pa.types.is_struct(first.type):  # a policy's inputs, of any type; the ratios that they gave are compared
        return np.ones(len(first), bool)
    if pa.types.is_fixed_size_list(first.type):
        by_element = _equal(first.values, second.values).reshape(len(first), -1)
        return np.asarray(by_element.all(axis=1))
    if pa.types.is_dictionary(first.type):
        return _equal(first.indices, second.indices)
    both_null = pc.and_(first.is_null(), second.is_null())
    return pc.or_kleene(pc.equal(first, second), both_null).fill_null(False).to_numpy(zero_copy_only=False)


def _require_short(partition: PartitionRows) -> None:
    longest = partition.steps.max() + 1
    if longest <= MAX_STEPS:
        return
    row = int(partition.rows_where(partition.steps == longest - 1)[0])
    episode = as_written(columns.text(partition.table["episode_id"][row : row + 1])[0])
    raise InputError(
        f"{partition.table['source'][row]}: episode {episode} has {longest:,} steps, and the limit is {MAX_STEPS:,}. "
        "Set --horizon."
    )


def _flag_late_starts(partition: PartitionRows, first_positions: Ints, log: LogOptions) -> None:
    """Also notes the steps at which they start, from which the remedy can guess --first-step."""
    rows = partition.rows_at(first_positions)
    partition.flag(rows, Fault(FaultKind.STARTS_LATE, first_step=log.first_step))
    steps = partition.steps[first_positions] + log.first_step
    steps = steps[~partition.is_marker[rows]]  # a marker does not show its episode's first step
    if len(steps):
        partition.tally.late_first_steps = [int(steps.min()), int(steps.max())]
