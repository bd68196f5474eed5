"""Drops the rows of a batch that cannot count, before any work is spent on checking them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ope_beam.arrays import Bools
from ope_beam.checking import selection
from ope_beam.checking.row_batch import RowBatch
from ope_beam.config.selection import SelectionOptions
from ope_beam.tally.facts import FactTopic
from ope_beam.values import columns


def drop_unselected(batch: RowBatch, settings: SelectionOptions) -> None:
    """Applies --where, --starts-in and --reward-delay to a batch in which each row is a whole episode."""
    starts = batch.read("time", columns.times) if settings.selects_by_time else None
    is_kept, counts = selection.chosen(settings, _matches(batch, settings.where), starts)
    batch.tally.counts |= counts
    batch.tally.counts["left_out"] = sum(counts.values())
    batch.keep(is_kept)


def mark_matches(batch: RowBatch, where: Sequence[str]) -> None:
    """For longer episodes, only assembly knows the first row. So each row says whether it meets --where."""
    batch.checked["matches"] = _matches(batch, where).view(np.int8)


def drop_past_horizon(batch: RowBatch, horizon: int, first_step: int, where: Sequence[str]) -> pa.Table | None:
    """Drops the rows past the horizon, and gives a marker for each of their episodes, or None if there are none.

    A marker is a row of `Steps` whose step is `horizon`. Without it, a gap just before the horizon would not show.
    """
    steps = batch.read("step", columns.numbers) - first_step
    is_late = np.isfinite(steps) & (steps >= horizon)
    if not is_late.any():
        return None
    batch.tally.counts["past_horizon"] = int(is_late.sum())

    ids = batch.read("episode_id", columns.ids)
    carried = {"source": batch.sources.indices}
    # An episode that has no earlier row is selected by these.
    if batch.has("time"):
        carried["time"] = batch.read("time", columns.times)
    if where:
        carried["matches"] = _matches(batch, where).view(np.int8)
    late_rows = pa.table({"episode_id": ids, **carried}).filter(is_late)
    lowest = late_rows.group_by("episode_id", use_threads=False).aggregate([(name, "min") for name in carried])
    lowest = lowest.filter(lowest["episode_id"].is_valid())
    batch.keep(~is_late)

    markers = {name.removesuffix("_min"): lowest[name] for name in lowest.column_names}
    markers["source"] = pa.DictionaryArray.from_arrays(columns.flat(markers["source"]), batch.sources.dictionary)
    markers["step"] = np.full(len(lowest), horizon, np.int32)
    return pa.table(markers)


def _matches(batch: RowBatch, where: Sequence[str]) -> Bools:
    matches = np.ones(batch.table.num_rows, bool)
    for condition in map(selection.Condition, where):
        key = f"where:{condition.column}"
        matches &= batch.read(key, condition.holds)
        # A batch that only has 1.10 takes it for 1.1. If another has 1.1 itself, they may be versions after all.
        for number, spelled in batch.read(key, condition.spellings).items():
            batch.note_fact(FactTopic.SPELLING, spelled, number, condition.column)
    return matches
