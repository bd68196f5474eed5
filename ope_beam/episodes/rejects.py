"""Invalid episodes: the rows that are kept of them, their counts, and the error that they cause."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.arrays import Ints
from ope_beam.checking.roles import role_in
from ope_beam.checking.steps import FAULT_VALUE
from ope_beam.config.log import LogOptions
from ope_beam.episodes.partition_rows import PartitionRows
from ope_beam.episodes.remedies import remedies
from ope_beam.errors import InputError, as_written
from ope_beam.tally import EXAMPLES, FaultCount, Tally
from ope_beam.tally.faults import FaultKind
from ope_beam.values import columns

_KEPT_NUMBERS = ("reward", "log_ratio", "q", "v", "u")  # the kinds of checked column that rejects show
_EXAMPLES_IN_MESSAGE = 3


class InvalidEpisodes(InputError):
    """More episodes are invalid than `max_invalid_fraction` allows.

    Attributes:
        rejects: From `evaluate()`, an Arrow table with a row for each row of an invalid episode. Its `reason` is in
            words, and its `reason_code` is stable for programs.

    Example:
        >>> import ope_beam
        >>> log = {"reward": [1.0, None], "behavior_prob": [0.5, 0.5], "target_prob": [0.9, 0.1]}
        >>> try:
        ...     ope_beam.evaluate(log, ope_beam.Config(bandit=True))
        ... except ope_beam.InvalidEpisodes as error:
        ...     print(error.rejects["reason_code"].to_pylist())
        ['not_finite']
    """

    rejects: pa.Table | None = None


def rejected_rows(partition: PartitionRows, first_step: int) -> pa.Table:
    """The `rejects` table: every row of the invalid episodes, with its episode's fault."""
    table = partition.table
    faults = partition.faults
    rows = np.flatnonzero(~faults.is_sound()[partition.episode_of_row])
    codes = faults.codes[partition.episode_of_row[rows]]
    rejects = _identified(table, rows, first_step)
    rejects = rejects.append_column("reason", pa.array([str(fault) for fault in faults.faults]).take(codes))
    rejects = rejects.append_column("reason_code", pa.array([fault.kind.value for fault in faults.faults]).take(codes))
    for name in sorted(table.column_names):
        if role_in(name) in _KEPT_NUMBERS:
            rejects = rejects.append_column(name.replace(":", "_", 1), table[name].take(rows))
    return rejects


def count_faults(partition: PartitionRows, first_step: int) -> list[FaultCount]:
    faults = partition.faults
    counts = []
    for code, fault in enumerate(faults.faults):
        episodes = np.flatnonzero(faults.codes == code)
        if not len(episodes):  # all had an earlier fault
            continue
        shown = episodes[:EXAMPLES]
        rows = _identified(partition.table, partition.row_at_fault[shown], first_step).to_pylist()
        examples = [_example(row, value, fault.kind) for row, value in zip(rows, faults.values[shown])]
        counts.append(FaultCount(fault, len(episodes), examples))
    return counts


def _identified(table: pa.Table, rows: Ints, first_step: int) -> pa.Table:
    """The columns by which a user finds these rows in the log."""

    def column(name: str, kind: pa.DataType) -> pa.Array:
        if name not in table.column_names:
            return pa.nulls(len(rows), kind)
        values = columns.take(table[name], rows)
        return columns.text(values) if kind == pa.string() else values.cast(kind)

    return pa.table(
        {
            "file": column("source", pa.string()),
            "episode_id": column("episode_id", pa.string()),
            "step": pc.add(column("step", pa.int64()), first_step),
            "time": column("time", pa.string()),
            "bad_value": column(FAULT_VALUE, pa.float64()),
        }
    )


def _example(row: dict[str, Any], value: float, kind: FaultKind) -> str:
    """Such as "log.csv, episode 7, step 3, value -1". A `value` of NaN means none, unless NaN is the very fault."""
    parts = [as_written(row["file"])]
    for name, word in (("episode_id", "episode"), ("step", "step"), ("time", "time")):
        if row[name] is not None:
            parts.append(f"{word} {as_written(row[name])}")
    if not np.isnan(value):
        parts.append(f"value {value:g}")
    elif kind is FaultKind.NOT_FINITE:
        parts.append("value NaN")
    return ", ".join(parts)


def require_valid(tally: Tally, log: LogOptions, keep: Callable[[], str] | None = None) -> None:
    """Refuses to publish estimates from no episodes, or too few valid ones.

    `keep` is called if it refuses for invalid episodes. It stores their rows, and returns where.
    """
    used = tally.counts.get("episodes_used", 0)
    invalid = tally.counts.get("episodes_rejected", 0)
    if invalid and (not used or invalid / (used + invalid) > log.max_invalid_fraction):
        lines = [f"{invalid:,} of {used + invalid:,} episodes are invalid, so no estimates were published."]
        for count in sorted(tally.invalid, key=lambda count: count.episodes, reverse=True):
            lines.append(f"  {count.episodes:,}: {count.fault}")
            lines += [f"      {example}" for example in count.examples[:_EXAMPLES_IN_MESSAGE]]
        if keep:
            lines.append(f"Their rows are in {keep()}.")
        lines += map(str, remedies(tally, log))
        raise InvalidEpisodes("\n".join(lines))
    if not tally.counts.get("read"):
        raise InputError("The log has no rows.")
    if not used:
        raise InputError("No episode is left after --where, --starts-in and --reward-delay. Check their values.")
