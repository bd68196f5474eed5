"""One partition's rows while they are being assembled: which are still in play, and which episodes are invalid.

The table keeps its rows. A *row* is an index into it, and a *position* an index into the rows that are in play,
which the steps of assembly narrow down and reorder. Episodes are numbered from 0.
A *marker* is a row that stands for an episode's rows past the horizon. It is no row of the log, so nothing counts it.
"""

import numpy as np
import pyarrow as pa

from ope_beam.arrays import Array, Bools, Floats, Ints, max_by, starts_of
from ope_beam.checking.first_faults import FirstFaults
from ope_beam.episodes.numbering import numbered_episodes
from ope_beam.tally import Tally
from ope_beam.tally.faults import Fault
from ope_beam.values import columns


class PartitionRows:
    def __init__(self, table: pa.Table, rows_stand_alone: bool, horizon: int | None) -> None:
        """`table` is that of `Steps`. If `rows_stand_alone`, each row is an episode, whatever its id."""
        self.table = pa.table({name: _joined_if_needed(name, table[name]) for name in table.column_names})
        self.tally = Tally()

        # By row
        if rows_stand_alone:
            self.episode_of_row, self.episode_count = np.arange(len(table)), len(table)
        else:
            self.episode_of_row, self.episode_count = numbered_episodes(columns.flat(self.table["episode_id"]))
        steps = self.column("step").astype(np.intp) if self.has("step") else np.zeros(len(table), np.intp)
        self.is_marker: Bools = steps == horizon if horizon else np.zeros(len(table), bool)

        # By position
        self.rows: Ints | None = None  # None while all are in play, in the table's order
        self.episodes = self.episode_of_row
        self.steps = steps

        # By episode
        self.faults = FirstFaults(self.episode_count)
        self.row_at_fault = np.zeros(self.episode_count, np.intp)  # of an invalid episode: a row that shows its fault

    def regroup(self, episode_of_row: Ints, episode_count: int, steps: Ints) -> None:
        """Gives the rows other episodes, and the positions other steps. This must come before any row is flagged."""
        self.episode_of_row = episode_of_row
        self.episodes = episode_of_row if self.rows is None else episode_of_row[self.rows]
        self.episode_count = episode_count
        self.steps = steps
        self.faults = FirstFaults(episode_count)
        self.row_at_fault = np.zeros(episode_count, np.intp)

    def has(self, name: str) -> bool:
        return name in self.table.column_names

    def column(self, name: str) -> Array:
        """By row. Times come as numbers, and nulls as 0."""
        array = columns.flat(self.table[name])
        if array.type in (columns.TIMESTAMP, pa.null()):
            array = array.cast(pa.int64())
        if array.null_count:
            array = array.fill_null(0)
        return array.to_numpy()

    def in_play(self, name: str) -> Array:
        """A column by position."""
        values = self.column(name)
        return values if self.rows is None else values[self.rows]

    def rows_at(self, positions: Ints) -> Ints:
        return positions if self.rows is None else self.rows[positions]

    def rows_where(self, condition: Bools) -> Ints:
        """`condition` goes by position."""
        return self.rows_at(np.flatnonzero(condition))

    def is_last(self) -> Bools:
        """By position, once steps count from 0 without a gap."""
        lengths = np.bincount(self.episodes, minlength=self.episode_count)
        return self.steps + 1 == lengths[self.episodes]

    def add_column(self, name: str, by_position: Array) -> None:
        """It replaces any of that name, and is 0 in the rows that are out of play."""
        by_row = np.zeros(len(self.table), by_position.dtype)
        by_row[self.rows_at(np.arange(len(by_position)))] = by_position
        self.table = pa.table({**dict(zip(self.table.column_names, self.table.columns)), name: by_row})

    def subdivide(self, parts: Ints) -> None:
        """Makes an episode of each part, which is numbered from 0 within its old one."""
        part_counts = max_by(self.episodes, parts, self.episode_count, 0).astype(np.intp) + 1
        first_parts = starts_of(part_counts)
        episode_of_row = first_parts[self.episode_of_row]
        episode_of_row[self.rows_at(np.arange(len(parts)))] += parts
        self.regroup(episode_of_row, int(part_counts.sum()), self.steps)

    def keep(self, positions: Ints) -> None:
        """Leaves only these in play, in this order."""
        self.rows = self.rows_at(positions)
        self.episodes = self.episodes[positions]
        self.steps = self.steps[positions]

    def drop_episodes(self, is_dropped: Bools) -> int:
        """Takes whole episodes out of play. Returns how many rows of the log they have."""
        self.keep(np.flatnonzero(~is_dropped[self.episodes]))
        return int(np.count_nonzero(is_dropped[self.episode_of_row] & ~self.is_marker))

    def flag(self, rows: Ints, fault: Fault, values: Floats | None = None) -> None:
        """Marks these rows' episodes as invalid. Of an episode's several rows, the last is shown as its example."""
        if not len(rows):
            return
        episodes = self.episode_of_row[rows]
        is_new = self.faults.is_sound()[episodes]
        self.row_at_fault[episodes[is_new]] = rows[is_new]
        self.faults.add(episodes, fault, values)

    def count_valid(self, rows: Ints) -> int:
        """How many of these rows belong to valid episodes."""
        return int(np.count_nonzero(self.faults.is_sound()[self.episode_of_row[rows]]))


def _joined_if_needed(name: str, column: pa.ChunkedArray) -> columns.Column:
    """Numbers are put in order straight from their chunks, and `source` is only read for rejects."""
    is_left = name == "source" or (columns.holds_numbers(column) and name != "episode_id")
    return column if is_left else columns.flat(column)
