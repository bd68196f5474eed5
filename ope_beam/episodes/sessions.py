"""For --session-gap: cuts each id's rows into sessions, which are then the episodes.

The exchange has brought all rows of an id into one partition. For *rows* and *positions*, see `partition_rows.py`.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.arrays import Array, Bools, Ints
from ope_beam.checking.roles import role_in, subject_in
from ope_beam.compiled import kernel
from ope_beam.episodes.batch import EpisodeBatch
from ope_beam.episodes.partition_rows import PartitionRows
from ope_beam.moving import placed
from ope_beam.tally.faults import Fault, FaultKind
from ope_beam.tally.session_edges import BINS, CLOSEST, Edge, SessionEdges, Sighting, bin_width, segment_name
from ope_beam.values import columns, hashing

_ENDING_ROLES = ("done", "truncated")
_FEW_ROWS = 48  # up to here, sorting by insertion is fastest


class _Cuts(NamedTuple):
    # For the rows in the order of their ids and times
    session: Ints
    step: Ints  # rows with one time share theirs
    pause: Ints  # the time since the step before; 0 for a first step or a repeat
    # By session
    start: Ints  # its first place in that order


class Sessions:
    """Makes the sessions the episodes of `partition`, in which all rows must still be in play."""

    def __init__(self, partition: PartitionRows, gap: int) -> None:
        """`gap` is in nanoseconds."""
        self.partition = partition
        self.gap = gap
        self.id_of_row = partition.episode_of_row
        times = partition.column("time")
        is_end = np.zeros(len(times), bool)
        for role in filter(partition.has, _ENDING_ROLES):
            is_end |= partition.column(role) == 1

        self.order, self.sorted_times, id_ends = _by_id_and_time(self.id_of_row, partition.episode_count, times)
        self.is_end = is_end[self.order]
        self.cuts = _Cuts(*_cut(id_ends, self.sorted_times, self.is_end, gap))
        partition.regroup(
            placed(self.cuts.session, self.order), len(self.cuts.start), placed(self.cuts.step, self.order)
        )

    def flag_beside_untimed_rows(self) -> None:
        """A row without a time may belong to any session of its id."""
        times = self.partition.table["time"]
        if not times.null_count:
            return
        ids = self.id_of_row[times.is_null().to_numpy()]
        rows = self.partition.rows_where(self.partition.steps == 0)
        self.partition.flag(rows[np.isin(self.id_of_row[rows], ids)], Fault(FaultKind.UNTIMED_ROW))

    def edges(self, horizon: int | None) -> list[SessionEdges]:
        """Once only the sessions in use are left in play."""
        span = pc.min_max(self.partition.table["time"].cast(pa.int64())).as_py()
        if span["min"] is None:
            return []
        cuts, times = self.cuts, self.sorted_times
        is_used = np.zeros(len(cuts.start), bool)
        is_used[self.partition.episodes] = True
        firsts = cuts.start[is_used]
        lasts = np.append(cuts.start[1:], len(times))[is_used] - 1
        is_silent = ~self.is_end[lasts]
        may_lack_steps = is_silent
        if horizon:
            may_lack_steps = is_silent & (cuts.step[lasts] + 1 < horizon)
        open_lasts = lasts[may_lack_steps]

        pauses = cuts.pause if is_used.all() else cuts.pause[is_used[cuts.session]]
        pause_counts = np.bincount(pauses // bin_width(self.gap), minlength=BINS)
        pause_counts[0] -= len(pauses) - np.count_nonzero(pauses)  # a first step or a repeat follows no pause
        edges = SessionEdges(
            self.gap,
            start=self._edge(span["min"], times[firsts], firsts),
            end=self._edge(-span["max"], -times[open_lasts], open_lasts),
            pauses=pause_counts.tolist(),
            ended_by_silence=int(np.count_nonzero(is_silent)),
            longest=int((times[lasts] - times[firsts]).max(initial=0)),
        )
        return [edges]

    def _edge(self, edge_time: int, times: Ints, places: Ints) -> Edge:
        """`places` has, in the sorted order, each session's row that is nearest to the edge. `times` are theirs."""
        width = bin_width(self.gap)
        is_near = times // width <= (edge_time + self.gap) // width
        times, places = times[is_near], places[is_near]
        bins, counts = np.unique(times // width, return_counts=True)
        owners = hashing.fingerprints(columns.take(self.partition.table["episode_id"], self.order[places]))
        closest = np.lexsort((owners, times))[:CLOSEST]
        segments = self._segments(self.cuts.session[places[closest]])
        sightings = list(map(Sighting, times[closest].tolist(), owners[closest].tolist(), segments))
        return Edge(edge_time, list(zip(bins.tolist(), counts.tolist())), sightings)

    def _segments(self, sessions: Ints) -> list[tuple[str, ...]]:
        table = self.partition.table
        first_rows = self.order[self.cuts.start[sessions]]
        names = [name for name in table.column_names if role_in(name) == "segment"]
        if not names:
            return [()] * len(sessions)
        by_row = table.select(names).take(first_rows).to_pylist()
        return [tuple(segment_name(subject_in(name), value) for name, value in row.items()) for row in by_row]


@kernel
def _by_id_and_time(ids: Ints, id_count: int, times: Ints) -> tuple[Ints, Ints, Ints]:
    """`np.lexsort((times, ids))`, the times in that order, and where each id's rows end in it.

    It is a counting sort by id, and then a short sort for each id.
    """
    ends = np.zeros(id_count + 1, np.intp)
    for id_ in ids:
        ends[id_ + 1] += 1
    ends = np.cumsum(ends)  # of the rows placed so far
    order = np.empty(len(ids), np.intp)
    grouped_times = np.empty(len(ids), np.int64)
    for row, id_ in enumerate(ids):
        order[ends[id_]] = row
        grouped_times[ends[id_]] = times[row]
        ends[id_] += 1
    start = 0
    for end in ends[:-1]:
        _sort_rows(order[start:end], grouped_times[start:end])
        start = end
    return order, grouped_times, ends[:-1]


@kernel
def _sort_rows(rows: Ints, times: Ints) -> None:
    """Both in place, by the times."""
    if len(rows) > _FEW_ROWS:
        order = np.argsort(times, kind="mergesort")
        rows[:], times[:] = rows[order], times[order]
        return
    for unsorted in range(1, len(rows)):
        row, time = rows[unsorted], times[unsorted]
        place = unsorted
        while place and times[place - 1] > time:
            rows[place], times[place] = rows[place - 1], times[place - 1]
            place -= 1
        rows[place], times[place] = row, time


@kernel
def _cut(id_ends: Ints, times: Ints, is_end: Bools, gap: int) -> tuple[Ints, Ints, Ints, Ints]:
    """Takes sorted rows, and gives the fields of `_Cuts`."""
    sessions = np.empty_like(times)
    steps = np.empty_like(times)
    pauses = np.zeros_like(times)
    starts = np.empty_like(times)
    session = -1
    step = 0
    has_ended = False  # a row of the latest step is marked as the session's last
    id_start = 0
    for id_end in id_ends:
        for place in range(id_start, id_end):
            is_first = place == id_start
            if not is_first and times[place] == times[place - 1]:  # the same step again
                has_ended |= is_end[place]
            elif is_first or has_ended or times[place] - gap >= times[place - 1]:  # a new session
                session += 1
                step = 0
                has_ended = is_end[place]
                starts[session] = place
            else:  # the session's next step
                step += 1
                has_ended = is_end[place]
                pauses[place] = times[place] - times[place - 1]
            sessions[place] = session
            steps[place] = step
        id_start = id_end
    return sessions, steps, pauses, starts[: session + 1]


class SessionBatch(EpisodeBatch):
    """A session is known by its id and the time of its first row, as in "ann@2026-03-01 08:00:00.000000000Z"."""

    @cached_property
    def ids(self) -> pa.Array:
        return _names(self.first("episode_id"), self.first("time"))

    @cached_property
    def hashes(self) -> Array:
        owners = hashing.mixed(hashing.fingerprints(self.first("episode_id")))
        return owners + self.first("time").cast(pa.int64()).to_numpy().view(np.uint64)

    def _ids_at(self, ranks: Ints) -> list[str | None]:
        rows = self._first_rows[ranks]
        return _names(columns.take(self.table["episode_id"], rows), columns.take(self.table["time"], rows)).to_pylist()


def _names(ids: pa.Array, starts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(columns.text(ids), columns.text(starts), "@")
