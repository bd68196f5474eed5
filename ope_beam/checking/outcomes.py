"""Joins one partition's decisions with their outcomes. Every decision is kept, and every outcome is counted.

In come both sides, as `join_sides.py` prepared them. Out go the log's own columns, with the rewards added.
An event is one value of the key to join on. Here it is known by a code, and the last code stands for an empty key.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.arrays import Array, Bools, Floats, Ints, max_by
from ope_beam.checking.join_sides import (
    DECISION_PREFIX,
    KEY,
    OUTCOME_ID,
    OUTCOME_PREFIX,
    PLACE_PREFIX,
    JoinSides,
    is_decisions,
    metrics_of,
)
from ope_beam.checking.outcome_tables import require_columns
from ope_beam.checking.steps import Steps
from ope_beam.config import Config
from ope_beam.config.formats import FormatOptions
from ope_beam.errors import InputError, listing
from ope_beam.io.files import with_source
from ope_beam.tally import EXAMPLES, Tally
from ope_beam.tally.outcome_tables import OutcomeTable, merged_tables
from ope_beam.values import columns

_EMPTY_KEY = -1  # its place in an array by event


def join_partition(
    parts: Iterable[Steps], rewards: Sequence[str], joining: FormatOptions
) -> tuple[list[pa.Table], Tally]:
    """The decisions with their `rewards` columns, as a table per file; and what did not match."""
    parts = list(parts)
    seen = Tally.merged(part.tally for part in parts)
    tables = [part.table for part in parts if part.table.num_rows]
    decisions = _by_file(table for table in tables if is_decisions(table))
    outcomes = [table for table in tables if not is_decisions(table)]

    events, keys = columns.encoded_ids([table[KEY] for table in (*decisions, *outcomes)])
    decision_events, outcome_events = np.split(events, [sum(map(len, decisions))])
    _require_distinct(decisions, decision_events, keys)
    has_decision = _count_by_event(decision_events, keys) > 0

    by_table = _by_table(outcomes, outcome_events)
    reward_columns = {name: _reward_by_event(name, by_table, keys, joining)[decision_events] for name in rewards}

    kept_events = np.concatenate([np.empty(0, np.intp), *(table.events for table in by_table)])
    outcome_counts = _count_by_event(kept_events, keys)
    counts = {
        "outcomes_read": len(outcome_events),
        "outcomes_duplicated": len(outcome_events) - len(kept_events),
        "outcomes_unmatched": int(np.count_nonzero(~has_decision[kept_events])),
        "decisions_without_outcome": int(np.count_nonzero(outcome_counts[decision_events] == 0)),
    }
    is_unmatched = (outcome_counts > 0) & ~has_decision
    tally = Tally(
        counts=counts,
        facts=seen.facts,
        unmatched_outcomes=_first_in_sort_order(keys.filter(is_unmatched[:_EMPTY_KEY])),
        outcome_tables=merged_tables([*seen.outcome_tables, *(table.counted(has_decision) for table in by_table)]),
    )
    return _with_rewards(decisions, reward_columns), tally


def require_matches(tally: Tally, config: Config) -> None:
    """Refuses a run in which a metric has no outcome that matched, since its every reward would be 0."""
    counts = tally.counts
    if not config.join_on or not counts.get("read"):
        return
    require_columns(tally.outcome_tables, JoinSides(config, config).rewards, config.outcome_id)
    keys = listing(config.join_on)
    remedy = "Check --join-on, and that both logs cover the same period."
    if not any(table.matched for table in tally.outcome_tables):
        sentences = [f"None of the {counts['outcomes_read']:,} outcomes matches a decision on {keys}."]
        if tally.unmatched_outcomes:
            sentences.append(f"Their ids include {listing(tally.unmatched_outcomes[:3])}.")
        raise InputError(" ".join([*sentences, remedy]))
    for table in tally.outcome_tables:
        if not table.matched:
            raise InputError(
                f"None of the {table.read:,} outcomes with {listing(table.metrics)}, as in {table.source}, matches a "
                f"decision on {keys}. {remedy}"
            )


class _Outcomes(NamedTuple):
    """One partition's outcomes of one table, without repeats."""

    table: OutcomeTable
    events: Ints
    values: Floats  # (the table's metrics, outcomes)

    def counted(self, has_decision: Bools) -> OutcomeTable:
        return dataclasses.replace(self.table, matched=int(np.count_nonzero(has_decision[self.events])))


def _by_table(outcomes: list[pa.Table], events: Ints) -> list[_Outcomes]:
    """A click and a purchase that share an outcome id are not repeats, so each table drops its own."""
    groups = defaultdict(list)
    for part, part_events in zip(outcomes, _per_table(events, outcomes)):
        groups[metrics_of(part), OUTCOME_ID in part.column_names].append((part, part_events))
    by_table = []
    for (metrics, has_ids), group in groups.items():
        parts = [part for part, _ in group]
        table_events = np.concatenate([part_events for _, part_events in group])
        table = OutcomeTable(metrics, has_ids, source=None, read=len(table_events))
        values = np.array([_concatenated(parts, OUTCOME_PREFIX + name) for name in metrics])
        if has_ids:
            table_events, values = _without_repeats(table_events, values, [part[OUTCOME_ID] for part in parts])
        by_table.append(_Outcomes(table, table_events, values))
    return by_table


def _by_file(decisions: Iterable[pa.Table]) -> list[pa.Table]:
    groups: dict[tuple[str, pa.Schema], list[pa.Table]] = defaultdict(list)
    for table in decisions:
        groups[table["source"][0].as_py(), table.schema].append(table)
    return [pa.concat_tables(tables) for tables in groups.values()]


def _concatenated(tables: list[pa.Table], name: str) -> Floats:
    return np.concatenate([np.empty(0), *(table[name].to_numpy() for table in tables)])


def _per_table(values: Array, tables: list[pa.Table]) -> list[Array]:
    """Divides values that run over the rows of all the tables."""
    ends = np.cumsum([len(table) for table in tables], dtype=np.intp)
    return np.split(values, ends)[:-1]


def _count_by_event(events: Ints, keys: pa.Array) -> Ints:
    counts = np.bincount(events, minlength=len(keys) + 1)
    counts[_EMPTY_KEY] = 0  # it matches nothing
    return counts


def _reward_by_event(metric: str, by_table: list[_Outcomes], keys: pa.Array, joining: FormatOptions) -> Floats:
    """Combines each event's outcomes that have the metric. An empty value gives NaN, which the checks reject."""
    having = [outcomes for outcomes in by_table if metric in outcomes.table.metrics]
    events = np.concatenate([np.empty(0, np.intp), *(outcomes.events for outcomes in having)])
    values = np.concatenate([[], *(outcomes.values[outcomes.table.metrics.index(metric)] for outcomes in having)])
    counts = _count_by_event(events, keys)
    rewards: Floats
    with np.errstate(invalid="ignore"):
        if joining.combine_outcomes == "max":
            rewards = max_by(events, values, len(counts), -np.inf)
        elif joining.combine_outcomes == "min":
            rewards = -max_by(events, -values, len(counts), -np.inf)
        else:
            rewards = np.bincount(events, values, len(counts)).astype(float, copy=False)
            if joining.combine_outcomes == "mean":
                rewards /= np.maximum(counts, 1)
    rewards[counts == 0] = 0 if joining.no_outcome == "zero" else np.nan
    rewards[_EMPTY_KEY] = np.nan
    return rewards


def _with_rewards(decisions: list[pa.Table], rewards: dict[str, Floats]) -> list[pa.Table]:
    rewards_per_table = {name: _per_table(values, decisions) for name, values in rewards.items()}
    joined = []
    for index, table in enumerate(decisions):
        names = [name for name in table.column_names if name.startswith(DECISION_PREFIX)]
        log_columns = {name.removeprefix(DECISION_PREFIX): table[name] for name in names}
        log_columns |= {name: parts[index] for name, parts in rewards_per_table.items()}
        joined.append(with_source(pa.table(log_columns), table["source"][0].as_py()))
    return joined


def _first_in_sort_order(keys: pa.Array) -> list[str]:
    if not len(keys):
        return []
    texts = columns.text(keys)
    return texts.take(pc.bottom_k_unstable(texts, EXAMPLES)).to_pylist()


def _require_distinct(decisions: list[pa.Table], events: Ints, keys: pa.Array) -> None:
    """Two decisions with one key would each get its outcomes. Repeats of one row may pass, as assembly drops them."""
    shares_key = _count_by_event(events, keys)[events] > 1
    if not shares_key.any():
        return
    places = []
    for table, is_shared in zip(decisions, _per_table(shares_key, decisions)):
        names = [name for name in table.column_names if name.startswith(PLACE_PREFIX)]
        if names and is_shared.any():
            labels = [columns.labels(table[name].filter(is_shared)) for name in names]
            places.append(pa.chunked_array([columns.text(columns.crossed(labels))]))
    events = events[shares_key]
    if places:
        place_codes, _ = columns.encoded_ids(places)
    else:
        place_codes = np.arange(len(events))  # nothing shows a repeat, so each row is a decision of its own
    highest_place = max_by(events, place_codes.astype(float), len(keys))
    differs = place_codes != highest_place[events]
    if differs.any():
        raise InputError(
            f"Several decisions have the id {_first_as_text(keys, events[differs])!r}, and each would get "
            "its outcomes. Give --join-on once for each column that it takes to tell decisions apart. Under "
            "--bandit, --event-id COLUMN drops repeated rows."
        )


def _without_repeats(events: Ints, values: Floats, id_parts: list[pa.ChunkedArray]) -> tuple[Ints, Floats]:
    """Keeps one outcome for each pair of an event and an outcome id. One without an id repeats nothing."""
    id_codes, ids = columns.encoded_ids(id_parts)
    has_id = id_codes < len(ids)
    unique_negatives = -1 - np.arange(len(id_codes))
    pairs = np.where(has_id, events * len(ids) + id_codes, unique_negatives)
    _, kept, pair_of_outcome = np.unique(pairs, return_index=True, return_inverse=True)
    kept_values = values[:, kept[pair_of_outcome]]
    both_empty = np.isnan(values) & np.isnan(kept_values)
    differs = ((values != kept_values) & ~both_empty).any(axis=0)
    if differs.any():
        raise InputError(
            f"Two outcomes with the id {_first_as_text(ids, id_codes[differs])!r} have different values. "
            "Keep one, or give an --outcome-id that tells them apart."
        )
    return events[kept], values[:, kept]


def _first_as_text(ids: pa.Array, codes: Ints) -> str:
    return columns.text(ids.take(codes[:1]))[0].as_py()
