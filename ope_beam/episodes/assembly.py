"""Turns one partition's `Steps` into an `EpisodeBatch` of ordered episodes, and sets the invalid ones aside.

A partition holds all rows of its episodes, in any order. An episode keeps only its first fault, so the order of the
steps here decides which of several is reported. For *rows*, *positions* and *markers*, see `partition_rows.py`.
"""

import numpy as np
import pyarrow as pa

from ope_beam.arrays import Array, Ints
from ope_beam.checking.selection import chosen
from ope_beam.checking.steps import Steps, columns_fact
from ope_beam.config.log import LogOptions
from ope_beam.config.selection import SelectionOptions
from ope_beam.episodes import checks, continuing, ordering
from ope_beam.episodes.batch import EpisodeBatch
from ope_beam.episodes.layout import Layout
from ope_beam.episodes.partition_rows import PartitionRows
from ope_beam.episodes.placing import Placement, place_rows
from ope_beam.episodes.rejects import count_faults, rejected_rows
from ope_beam.episodes.sessions import SessionBatch, Sessions
from ope_beam.moving import sorted_by
from ope_beam.tally import Tally
from ope_beam.tally.faults import Fault, FaultKind
from ope_beam.values import columns
from ope_beam.values.arrangement import Arrangement

_NO_ROWS = np.empty(0, np.intp)


def assemble(
    steps: Steps, log: LogOptions, selection: SelectionOptions, return_range: tuple[float, float] | None
) -> EpisodeBatch:
    if not steps.table.num_rows:
        return EpisodeBatch(steps.table, arrangement=None, layout=None, tally=steps.tally, rejects=None)
    tally = Tally.merged([steps.tally, Tally(facts=[columns_fact(steps.table)])])
    rows_stand_alone = log.bandit and not steps.may_repeat  # such rows were selected as they were checked
    if rows_stand_alone and not return_range and _has_only_sound_rows(steps):
        return _single_steps(steps.table, tally, log)

    partition = PartitionRows(steps.table, rows_stand_alone, log.horizon)
    sessions = Sessions(partition, selection.gap_nanoseconds) if selection.session_gap else None
    by_time = ordering.is_by_time(log)
    has_steps = not by_time or sessions is not None
    # Before any check, since episodes at the edge of what was read are incomplete, but not wanted.
    if not rows_stand_alone and (partition.has("matches") or selection.selects_by_time):
        _select(partition, selection, has_steps)
    rows_with_gaps = _NO_ROWS
    if log.continuing and len(partition.steps):
        rows_with_gaps = continuing.divide_into_blocks(partition, by_time)
        if not log.cluster:
            continuing.separate_blocks(partition)
    checks.flag_bad_rows(partition)
    partition.flag(rows_with_gaps, Fault(FaultKind.GAP))
    if sessions:
        sessions.flag_beside_untimed_rows()

    # Sound steps need no sort.
    placement = _place(partition) if has_steps and not partition.is_marker.any() else None
    repeats = _NO_ROWS
    if placement is None and len(partition.steps):
        repeats = ordering.put_in_order(partition, log)

    continuing.mark_cuts(partition, log)
    if not sessions:  # they were cut at their ends, and a silence is one too
        checks.check_ends(partition, log.horizon)
    late_rows = _cut_at_horizon(partition, log.horizon)
    if len(late_rows):
        placement = None
    if return_range:
        checks.check_returns(partition, log.summed_metrics[0], log.discount, return_range)
    checks.check_sample_weights(partition, log)
    checks.check_target_positions(partition, log)

    counts = partition.tally.counts
    rejects = None
    if partition.faults.faults:
        rejects = _reject(partition, log.first_step)
        placement = None  # it has the invalid episodes too
    placement = placement or _place(partition)
    layout, places = placement or (None, _NO_ROWS)

    counts["used"] = len(places)
    counts["episodes_used"] = layout.episodes if layout else 0
    continuing.count_cuts(partition)
    counts["duplicated"] = partition.count_valid(repeats)
    # With steps, the late rows are markers, and the checks of rows have counted what they stand for.
    counts["past_horizon"] = partition.count_valid(late_rows) if by_time else 0
    if sessions:
        partition.tally.session_edges = sessions.edges(log.horizon)
    tally = Tally.merged([tally, partition.tally])
    batch_type = SessionBatch if sessions else EpisodeBatch
    return batch_type(partition.table, Arrangement(places, partition.rows), layout, tally, rejects)


def _has_only_sound_rows(steps: Steps) -> bool:
    if "sample_weight" in steps.table.column_names:
        weights = steps.table["sample_weight"].chunks
        return not steps.has_faults and all(checks.are_sample_weights(chunk.to_numpy()).all() for chunk in weights)
    return not steps.has_faults


def _single_steps(table: pa.Table, tally: Tally, log: LogOptions) -> EpisodeBatch:
    """Each row is a valid episode. Any order will do, and that of the first segment saves rearranging every score."""
    arrangement = None
    if log.segments:
        segments = columns.flat(table[f"segment:{log.segments[0]}"])
        arrangement = Arrangement(sorted_by(columns.codes(segments), len(segments.dictionary) + 1).places)
    tally = Tally.merged([tally, Tally(counts={"used": len(table), "episodes_used": len(table)})])
    return EpisodeBatch(table, arrangement, Layout(np.array([len(table)])), tally, rejects=None)


def _select(partition: PartitionRows, selection: SelectionOptions, has_steps: bool) -> None:
    """Keeps the episodes whose first row meets --where, --starts-in and --reward-delay."""
    first_rows = _first_rows(partition, partition.steps if has_steps else partition.column("time"))
    matches = np.ones(partition.episode_count, bool)
    if partition.has("matches"):
        matches = partition.table["matches"].take(first_rows).fill_null(1).to_numpy() == 1
    starts = columns.take(partition.table["time"], first_rows) if selection.selects_by_time else None
    is_kept, counts = chosen(selection, matches, starts)
    partition.tally.counts |= counts
    partition.tally.counts["left_out"] = partition.drop_episodes(~is_kept)


def _first_rows(partition: PartitionRows, moments: Array) -> Ints:
    """For each episode, its row with the lowest of `moments`, which has a step or a time for each row."""
    episodes = partition.episode_of_row
    lowest = np.full(partition.episode_count, moments.max())
    np.minimum.at(lowest, episodes, moments)
    candidates = np.flatnonzero(moments == lowest[episodes])
    first_rows = np.empty(partition.episode_count, np.intp)
    first_rows[episodes[candidates]] = candidates
    return first_rows


def _place(partition: PartitionRows) -> Placement | None:
    return place_rows(partition.episodes, partition.steps, partition.episode_count)


def _cut_at_horizon(partition: PartitionRows, horizon: int | None) -> Ints:
    """Returns the rows that it takes out of play."""
    if not horizon:
        return _NO_ROWS
    is_late = partition.steps >= horizon
    late_rows = partition.rows_where(is_late)
    if len(late_rows):
        partition.keep(np.flatnonzero(~is_late))
    return late_rows


def _reject(partition: PartitionRows, first_step: int) -> pa.Table:
    """Takes the invalid episodes out of play, counts them, and returns their rows."""
    is_invalid = ~partition.faults.is_sound()
    partition.tally.counts["rejected"] = partition.drop_episodes(is_invalid)
    partition.tally.counts["episodes_rejected"] = int(np.count_nonzero(is_invalid))
    partition.tally.invalid = count_faults(partition, first_step)
    return rejected_rows(partition, first_step)
