"""Pieces of the output tables, and how they are joined into Arrow tables."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ope_beam.arrays import Ints
from ope_beam.config import Config
from ope_beam.config.models import BEHAVIOR
from ope_beam.estimation.inference.policy_estimates import PolicyEstimates
from ope_beam.runs.schemas import SCHEMAS

Columns = dict[str, Any]  # each an array, or one value for all rows
_ROWS_AT_A_TIME = 100_000  # as Python objects, rows take several times their memory in Arrow


class Rows(NamedTuple):
    """Columns that the table lacks are ignored."""

    table: str
    columns: Columns

    @property
    def length(self) -> int:
        given = (self.columns.get(name) for name in SCHEMAS[self.table].names)
        return next(len(values) for values in given if isinstance(values, np.ndarray))


def subject_of(estimates: PolicyEstimates, cells: Ints | slice = slice(None)) -> Columns:
    """The columns that say whose figures a row holds: one row for each of `cells`."""
    return {
        "policy": estimates.policy,
        "baseline": estimates.baseline.policy if estimates.baseline else BEHAVIOR,
        "metric": estimates.metric,
        "segment": estimates.statistics.block.column,
        "segment_value": estimates.segment_values[cells],
    }


def plain_errors_hold(config: Config) -> bool:
    """Errors that ignore clusters, or that the probabilities were fitted, would be too small."""
    return not config.cluster and "behavior" not in config.fit


def as_tables(pieces: Iterable[Rows]) -> dict[str, pa.Table]:
    """By name."""
    waiting: dict[str, list[Rows]] = defaultdict(list)
    waiting_rows: Counter[str] = Counter()
    chunks: dict[str, list[pa.Table]] = defaultdict(list)
    for piece in pieces:
        name = piece.table
        if waiting_rows[name] > _ROWS_AT_A_TIME:
            chunks[name].append(_joined(waiting.pop(name)))
            waiting_rows[name] = 0
        waiting[name].append(piece)
        waiting_rows[name] += piece.length
    return {name: pa.concat_tables([*chunks[name], _joined(rest)]) for name, rest in waiting.items()}


def _joined(pieces: Sequence[Rows]) -> pa.Table:
    schema = SCHEMAS[pieces[0].table]
    lengths = [piece.length for piece in pieces]
    columns = [_column(field.type, [piece.columns.get(field.name) for piece in pieces], lengths) for field in schema]
    return pa.table(columns, schema=schema)


def _column(kind: pa.DataType, by_piece: list[Any], lengths: list[int]) -> pa.Array:
    """What a piece lacks is null, and so is any number that the type cannot hold."""
    is_number = kind in (pa.float64(), pa.int64())
    if not is_number and not any(isinstance(values, np.ndarray) for values in by_piece):
        return pa.array(by_piece, kind).take(np.repeat(np.arange(len(lengths)), lengths))
    joined = np.empty(sum(lengths), float if is_number else object)
    start = 0
    for values, length in zip(by_piece, lengths):
        joined[start : start + length] = values
        start += length
    if not is_number:
        return pa.array(joined, kind)
    limit = 2.0**63 if kind == pa.int64() else np.inf
    return pa.array(joined, kind, mask=~(np.abs(joined) < limit))
