"""Moves each row to the window in which its episode starts, and each outcome to the window of its decision.

In come one partition's batches, each with the window in which it arrived. A window is any number that orders it among
the others. An id that starts again in a later window is another episode.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ope_beam.arrays import Bools, Ints
from ope_beam.checking.join_sides import is_decisions
from ope_beam.checking.steps import Steps
from ope_beam.tally import Tally
from ope_beam.values import columns

Arrived = Sequence[tuple[int, Steps]]  # batches, each with its window


class MovedRows(NamedTuple):
    """Rows that came in the window `arrival`, and count in the window `start`."""

    arrival: int
    start: int
    steps: Steps


def episodes_by_start(arrived: Arrived, horizon: int | None) -> Iterator[MovedRows]:
    """The count of rows read moves with the rows."""
    is_first = [_has_step(steps.table, 0) for _, steps in arrived]
    for (window, steps), starts in zip(arrived, _start_windows(arrived, is_first, may_precede=False)):
        yield MovedRows(window, window, Steps(steps.table.filter(starts == window), steps.tally))
        for start in np.unique(starts[starts != window]).tolist():
            moved = steps.table.filter(starts == start)
            markers = int(_has_step(moved, horizon).sum())  # they stand for rows past the horizon, and were not read
            read = len(moved) - markers
            yield MovedRows(window, start, Steps(moved, Tally(counts={"read": read})))
            yield MovedRows(window, window, Steps(moved[:0], Tally(counts={"read": -read})))


def outcomes_by_decision(arrived: Arrived) -> Iterator[MovedRows]:
    """For the two sides of a join, which are only counted after it."""
    is_decision = [np.full(len(steps.table), is_decisions(steps.table)) for _, steps in arrived]
    for (window, steps), starts in zip(arrived, _start_windows(arrived, is_decision, may_precede=True)):
        for start in np.unique(starts).tolist():
            yield MovedRows(window, start, Steps(steps.table.filter(starts == start), steps.tally))


def by_start(parts: Sequence[MovedRows]) -> dict[int, list[Steps]]:
    groups = defaultdict(list)
    for part in parts:
        groups[part.start].append(part.steps)
    return groups


def _has_step(table: pa.Table, step: int | None) -> Bools:
    if step is None or "step" not in table.column_names:
        return np.zeros(len(table), bool)
    return table["step"].to_numpy() == step


def _start_windows(arrived: Arrived, is_first: list[Bools], may_precede: bool) -> list[Ints]:
    """For each row of each batch, the latest window up to its own that has a first row of its id.

    Without one, it is the earliest window of that id; or, if rows `may_precede` their first, the next that has one.

    A pair of an id and a window is coded as id * windows + window, so that sorted pairs go by id and then by window.
    A row's start is then the last starting pair that is not above its own, which one binary search finds.
    """
    sizes = [len(steps.table) for _, steps in arrived]
    windows, window_of_batch = np.unique([window for window, _ in arrived], return_inverse=True)
    window_count = len(windows)
    window_of_row = np.repeat(window_of_batch, sizes)
    id_of_row, ids = columns.encoded_ids([steps.table["episode_id"] for _, steps in arrived if len(steps.table)])
    pair_of_row = id_of_row * window_count + window_of_row

    first_pairs = np.unique(pair_of_row[np.concatenate(is_first)])
    all_pairs = np.unique(pair_of_row)
    is_new_id = np.diff(all_pairs // window_count, prepend=-1) > 0
    earliest_pairs = all_pairs[is_new_id]
    if may_precede:
        has_first = np.isin(earliest_pairs // window_count, first_pairs // window_count)
        earliest_pairs = earliest_pairs[~has_first]
    starting_pairs = np.union1d(first_pairs, earliest_pairs)

    latest = np.maximum(np.searchsorted(starting_pairs, pair_of_row, "right") - 1, 0)
    precedes_its_first = starting_pairs[latest] // window_count < id_of_row  # the search ran into the id before
    latest[precedes_its_first] += 1
    has_id = id_of_row < len(ids)
    start_of_row = np.where(has_id, starting_pairs[latest] % window_count, window_of_row)
    return np.split(windows[start_of_row], np.cumsum(sizes)[:-1])
