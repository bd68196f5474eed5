"""Tells apart tables of outcomes, such as clicks and purchases, and refuses those that would pass for zeros.

A table is known by the metrics that it has, and not by its path: several paths may be the days of one table. A file in
which a metric is misspelt then has no metric at all, or only some of those that the table's other files have.
"""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import Any

import numpy as np

from ope_beam.errors import InputError, listing
from ope_beam.io.python_values import is_named_tuple
from ope_beam.tally.outcome_tables import OutcomeTable
from ope_beam.values.names import plain_name


def require_columns(tables: Sequence[OutcomeTable], metrics: Sequence[str], outcome_id: str | None) -> None:
    """Takes the tables of all outcomes, and the `metrics` that they must supply."""
    if not tables:
        return
    for table, other in permutations(tables, 2):
        if set(table.metrics) < set(other.metrics):
            lacking = [metric for metric in other.metrics if metric not in table.metrics]
            raise InputError(
                f"{table.source} has no column {listing(lacking)}, which {other.source} has beside "
                f"{listing(table.metrics)}. If it is misspelt, rename it. If these earn none, add it with zeros."
            )
        if table.metrics == other.metrics and not table.has_ids:
            raise InputError(
                f"{table.source} has no column {outcome_id!r} (see --outcome-id), which {other.source} has beside the "
                "same metrics. Rename it or add it."
            )
    supplied = {metric for table in tables for metric in table.metrics}
    lacking = [metric for metric in metrics if metric not in supplied]
    if lacking:
        found = "; ".join(f"{table.source} has {listing(table.metrics)}" for table in tables)
        raise InputError(
            f"No outcome has the column {listing(lacking)}: {found}. Check its spelling, or add its table with "
            "--outcomes. If it is a column of the decisions, name each of the other metrics with --outcome-reward."
        )
    if outcome_id:
        _require_ids(tables, outcome_id)


def _require_ids(tables: Sequence[OutcomeTable], outcome_id: str) -> None:
    """A table without ids counts its repeats twice. Only an empty name in --outcome-id allows for one."""
    without_ids = [table for table in tables if not table.has_ids]
    if not without_ids:
        return
    lack = f"{without_ids[0].source} has no column {outcome_id!r}"
    if len(without_ids) == len(tables):
        raise InputError(f"{lack}, and no other file of outcomes does. Check --outcome-id.")
    allows_none = "" in outcome_id.split(",")
    if not allows_none:
        raise InputError(
            f"{lack}, so repeats of its outcomes with {listing(without_ids[0].metrics)} would count twice. If their "
            f"id has another name, give --outcome-id {outcome_id + ',NAME'!r}. If they have none, end the list with a "
            f"comma: --outcome-id {outcome_id + ','!r}."
        )


def separate_logs(outcomes: Any, metrics: Sequence[str]) -> list[Any]:
    """The argument `outcomes` of `evaluate()` as logs. Each is a list of paths, or has one set of metrics."""
    if not isinstance(outcomes, list | tuple):
        return [outcomes]
    are_paths = all(isinstance(item, str | os.PathLike) for item in outcomes)
    if are_paths or _is_row(outcomes[0]):
        return rows_by_table(outcomes, metrics)
    return list(outcomes)


def _is_row(item: Any) -> bool:
    """A row of outcomes has single values, so a dict of sequences is a table."""
    if isinstance(item, Mapping):
        return not all(isinstance(value, list) or np.ndim(value) for value in item.values())
    return is_named_tuple(item)


def rows_by_table(items: Sequence[Any], metrics: Sequence[str]) -> list[list[Any]]:
    """Divides dicts and named tuples by the metrics that they have. In one table, a metric they lack would be empty."""
    by_names = defaultdict(list)
    for item in items:
        by_names[_names_of(item)].append(item)
    columns_of_metrics = {plain_name(name) for metric in metrics for name in (metric, metric.partition(".")[0])}
    by_metrics: dict[frozenset[str], list[Any]] = defaultdict(list)
    for names, rows in by_names.items():
        plain_names = frozenset(plain_name(str(name)) for name in names)
        by_metrics[plain_names & columns_of_metrics] += rows
    return list(by_metrics.values())


def _names_of(item: Any) -> tuple[str, ...]:
    """Empty for what is not a row."""
    if isinstance(item, Mapping):
        return tuple(item)
    return tuple(item._asdict()) if hasattr(type(item), "_asdict") else ()
