"""Checks the columns that place a row in its episode: its id, its step, its time, and whether it is the last."""

import numpy as np
import pyarrow as pa

from ope_beam.arrays import Array
from ope_beam.checking.row_batch import RowBatch
from ope_beam.checking.steps import MAY_REPEAT, PIECE
from ope_beam.config.log import MAX_STEPS
from ope_beam.errors import InputError
from ope_beam.tally.facts import FactTopic
from ope_beam.tally.faults import FaultKind
from ope_beam.values import columns, hashing

_ROWS_IN_SALT = 20
_MOST_EXACT = 2**53


def check_ids(batch: RowBatch, are_required: bool, needs_folds: bool) -> None:
    """Adds `episode_id`. A log without ids gets stand-ins, as `row`, if its episodes must be dealt into folds."""
    if batch.has("episode_id"):
        batch.checked["episode_id"] = read_ids(batch, "episode_id", FactTopic.ID_TYPE, are_required)
    elif needs_folds:
        batch.checked["row"] = stand_in_ids(batch.table)
    if batch.roles.may_repeat:
        batch.checked[MAY_REPEAT] = np.ones(batch.table.num_rows, np.int8)


def read_ids(batch: RowBatch, key: str, topic: FactTopic, are_required: bool) -> pa.Array:
    """Also notes how the ids are stored, since a UUID as bytes would never equal the same one as text."""
    if batch.table.num_rows:
        batch.note_fact(topic, columns.kind_of_ids(batch.table[batch.roles.columns[key]]))
    return batch.present(key, columns.ids) if are_required else batch.read(key, columns.ids)


def stand_in_ids(table: pa.Table) -> pa.Array:
    """Hashes of each row's place and of the batch's first rows. Rows that are alike must not share a fold."""
    start = repr((table.num_rows, table.slice(0, _ROWS_IN_SALT).to_pydict())).encode()
    salt = int(hashing.fingerprints(pa.array([start]))[0])
    places = np.arange(table.num_rows, dtype=np.uint64)
    return pa.array(hashing.mixed(places, salt).view(np.int64))


def check_steps(batch: RowBatch, first_step: int, may_be_pieces: bool, are_bounded: bool) -> None:
    """Adds `step`, counted from 0, in a narrow integer type."""
    if not batch.has("step"):
        return
    steps = _whole_steps(batch, first_step)
    last = int(steps.max()) - first_step if len(steps) else 0
    if last >= (MAX_STEPS if are_bounded else _MOST_EXACT):
        name = batch.roles.columns["step"]
        raise InputError(
            f"{batch.source}: column {name!r} holds {steps.max()}, but an episode may have at most {MAX_STEPS:,} "
            "steps. If episodes are that long, set --horizon. If the column only gives the order of the rows, give "
            f"--time {name!r}."
        )
    if first_step:
        steps = steps.astype(np.int64) - first_step
    narrow_type = next(kind for kind in (np.int8, np.int32, np.int64) if last <= np.iinfo(kind).max)
    batch.checked["step"] = pa.array(steps.astype(narrow_type, copy=False))
    if may_be_pieces:
        batch.checked[PIECE] = np.ones(batch.table.num_rows, np.int8)


def _whole_steps(batch: RowBatch, first_step: int) -> Array:
    """A bad step is flagged, and `first_step` takes its place."""
    stored = batch.read("step", columns.decoded)
    if pa.types.is_integer(stored.type) and not stored.null_count:
        steps = stored.to_numpy()
        if not len(steps) or steps.min() >= first_step:
            return steps
    steps = batch.read("step", columns.numbers)
    is_not_whole = ~np.isfinite(steps) | (steps != np.floor(steps))
    is_too_low = steps < first_step
    batch.flag("step", np.isnan(steps), FaultKind.NOT_FINITE, steps)
    batch.flag("step", is_not_whole, FaultKind.STEP_NOT_WHOLE, steps)
    batch.flag("step", is_too_low, FaultKind.STEP_BELOW_FIRST, steps, first_step=first_step)
    return np.where(is_not_whole | is_too_low, first_step, steps)


def check_times(batch: RowBatch) -> None:
    if batch.has("time"):
        batch.checked["time"] = batch.present("time", columns.times)


def check_ends(batch: RowBatch) -> None:
    for role in filter(batch.has, ("done", "truncated")):
        flags = batch.read(role, columns.flags)
        batch.flag(role, (flags != 0) & (flags != 1), FaultKind.NOT_A_FLAG, flags)
        batch.checked[role] = (flags == 1).view(np.int8)
