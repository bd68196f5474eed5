"""Picks whole episodes by their first step: --where, --starts-in and --reward-delay.

A later step may depend on the actions, so picking by it would bias the estimate.
"""

from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.arrays import Bools
from ope_beam.config.selection import SelectionOptions, split_condition
from ope_beam.errors import InputError
from ope_beam.values import columns, spelling

_ORDERINGS = {"<": pc.less, "<=": pc.less_equal, ">": pc.greater, ">=": pc.greater_equal}


class Condition:
    """One --where, such as 'country=US', 'age>=18' or 'plan in a,b'. A null meets no condition."""

    def __init__(self, text: str) -> None:
        self.column, self.operator, written = split_condition(text)
        listed = written.strip("()[]").split(",") if self.operator in ("in", "not in") else [written]
        values = pa.array([value.strip().strip("'\"") for value in listed])

        self.kind: columns.Kind = "label"  # how the column is read
        if self.operator not in _ORDERINGS:
            self.values = spelling.plain(values)
            return
        try:
            self.values = columns.times(values)  # which leaves a number a number
        except pa.ArrowInvalid:
            raise InputError(f"--where {text!r} needs a number or an ISO time after {self.operator}.") from None
        self.kind = "time" if self.values.type == columns.TIMESTAMP else "number"

    def holds(self, column: columns.Column) -> Bools:
        return self._holds_for_labels(column) if self.kind == "label" else self._holds_in_order(column)

    def _holds_in_order(self, column: columns.Column) -> Bools:
        values = columns.times(column) if self.kind == "time" else columns.numbers(column)
        limit = self.values[0]
        if columns.value_type(column) == pa.float32():  # its 0.1 is a little above the double's
            limit = limit.cast(pa.float32(), safe=False)
        return _compared(values, self.operator, limit)

    def _holds_for_labels(self, column: columns.Column) -> Bools:
        labels = columns.labels(column)
        if set(self.values.to_pylist()) <= {"true", "false"}:
            labels = pa.DictionaryArray.from_arrays(labels.indices, spelling.as_flags(labels.dictionary), safe=False)
        is_listed = columns.look_up(labels, self.values) >= 0
        if self.operator in ("!=", "not in"):
            return ~is_listed & labels.is_valid().to_numpy(zero_copy_only=False)
        return is_listed

    def spellings(self, column: columns.Column) -> dict[str, str]:
        """How a column of text spells each of the condition's fractions, as in {"1.1": "1.10"}."""
        if self.kind != "label" or columns.holds_numbers(column):
            return {}
        fractions = self.values.filter(spelling.is_fraction(self.values))
        if not len(fractions):
            return {}
        spelled = columns.labels(column).dictionary.sort()
        taken_for = spelling.as_among(spelled, self.values)
        is_listed = pc.is_in(taken_for, fractions)
        return dict(zip(taken_for.filter(is_listed).to_pylist(), spelled.filter(is_listed).to_pylist()))


def chosen(settings: SelectionOptions, matches: Bools, starts: pa.Array | None) -> tuple[Bools, dict[str, int]]:
    """Which episodes count, given whether each meets --where and when it starts; and how many do not, by cause.

    An episode is counted under its first cause. One with no time is kept, so that it is reported as invalid.
    """
    causes = {}
    if settings.window:
        begin, end = settings.window
        causes["episodes_outside_window"] = _starts(starts, "<", begin) | _starts(starts, ">=", end)
    causes["episodes_filtered"] = ~matches
    if settings.latest_start:
        causes["episodes_immature"] = _starts(starts, ">", settings.latest_start)

    is_kept = np.ones(len(matches), bool)
    counts = {}
    for cause, applies in causes.items():
        counts[cause] = int(np.count_nonzero(is_kept & applies))
        is_kept &= ~applies
    return is_kept, counts


def _starts(starts: pa.Array, operator: str, moment: datetime) -> Bools:
    if starts.type not in (columns.TIMESTAMP, pa.null()):
        raise InputError("--starts-in and --reward-delay need timestamps, but the time column holds plain numbers.")
    return _compared(starts.cast(columns.TIMESTAMP), operator, pa.scalar(moment, columns.TIMESTAMP))


def _compared(values: pa.Array, operator: str, limit: pa.Scalar) -> Bools:
    """False for a null."""
    return _ORDERINGS[operator](values, limit).fill_null(False).to_numpy(zero_copy_only=False)
