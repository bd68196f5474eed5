"""Episodes that go on past the log: those marked `truncated`, and under --continuing all of them.

Under --continuing a long trajectory is divided into *blocks* of time. Each then counts as an episode that was cut off,
so folds and errors rest on many units even where the log has one trajectory.
For *rows* and *positions*, see `partition_rows.py`.
"""

import numpy as np

from ope_beam.arrays import Bools, Ints, max_by
from ope_beam.config.log import MAX_STEPS, LogOptions
from ope_beam.episodes.partition_rows import PartitionRows
from ope_beam.tally.faults import Fault, FaultKind
from ope_beam.values import hashing

CUT = "truncated"  # after assembly: 1 on the last row of an episode that would have gone on
BLOCK = "block"  # a block's number within its trajectory
_SHORTEST_BLOCK = 100


def divide_into_blocks(partition: PartitionRows, by_time: bool) -> Ints:
    """Counts steps from each block's first. Returns the rows of the trajectories that lack a step."""
    trajectories = partition.episodes
    count = partition.episode_count
    steps = _ranks_in_time(partition) if by_time else partition.steps
    first_steps = -max_by(trajectories, -steps, count, -float(steps.max())).astype(np.intp)
    steps = steps - first_steps[trajectories]
    lengths = max_by(trajectories, steps, count, 0).astype(np.intp) + 1
    row_counts = np.bincount(trajectories, minlength=count)
    has_gap = (lengths > row_counts)[trajectories]
    steps[has_gap] = 0

    blocks, partition.steps = np.divmod(steps, _block_lengths(lengths)[trajectories])
    partition.add_column(BLOCK, blocks)
    partition.subdivide(blocks)
    return partition.rows_where(has_gap)


def _block_lengths(lengths: Ints) -> Ints:
    """A trajectory of n steps gets about sqrt(n) blocks, so that both their number and their length grow with it."""
    most_blocks = np.maximum(lengths // _SHORTEST_BLOCK, 1)
    block_counts = np.clip(np.sqrt(lengths).astype(int), 1, most_blocks)
    block_lengths = np.ceil(lengths / block_counts).astype(np.intp)
    return np.minimum(block_lengths, MAX_STEPS)


def separate_blocks(partition: PartitionRows) -> None:
    """Makes each of a user's blocks a cluster of its own, as it is in a log without users."""
    if partition.has("cluster"):
        offsets = hashing.mixed(partition.in_play(BLOCK).astype(np.uint64)).astype(np.uint32)  # 0 for the first block
        partition.add_column("cluster", partition.in_play("cluster") ^ offsets)


def _ranks_in_time(partition: PartitionRows) -> Ints:
    """Numbers that rise by 1 with each later time of an episode."""
    times = partition.in_play("time")
    order = np.lexsort((times, partition.episodes))
    ranks = np.empty(len(order), np.intp)
    ranks[order] = np.cumsum(np.diff(times[order], prepend=0) != 0)
    return ranks


def mark_cuts(partition: PartitionRows, log: LogOptions) -> None:
    """Sets the column `CUT`. An episode that also ends there, or that reaches the horizon, lacks nothing."""
    if not log.continuing and not partition.has(CUT):
        return
    is_last = partition.is_last()
    is_cut: Bools = is_last
    if partition.has(CUT):
        is_marked = partition.in_play(CUT) == 1
        partition.flag(partition.rows_where(is_marked & ~is_last), Fault(FaultKind.ROWS_AFTER_TRUNCATED))
        if not log.continuing:
            is_cut = is_marked
    if partition.has("done"):
        is_done = partition.in_play("done") == 1
        if log.continuing:
            fault = Fault(FaultKind.ENDS_THOUGH_CONTINUING, log.columns.get("done", "done"))
            partition.flag(partition.rows_where(is_done), fault)
        is_cut = is_cut & ~is_done
    if log.horizon:
        is_cut = is_cut & (partition.steps + 1 < log.horizon)
    partition.add_column(CUT, is_cut.view(np.int8))


def count_cuts(partition: PartitionRows) -> None:
    """Of the episodes that are still in play."""
    if partition.has(CUT):
        partition.tally.counts["episodes_cut_off"] = int(np.count_nonzero(partition.in_play(CUT)))
