"""`Steps`: checked rows under fixed column names. It is the element that travels from the checks to assembly.

A run stores the names of its columns, and `merge` compares them, so they never change.
A batch has those of these columns that its log and settings call for:

    episode_id, step, time, done    where a row stands in its episode; steps count from 0
    truncated                       1 where the episode was cut off
    row                             a stand-in for `episode_id`, where a log without ids is fitted
    source                          the row's file
    cluster                         a hash of the row's cluster
    state, action, segment:NAME     labels
    reward:METRIC                   numbers
    feature:COLUMN                  numbers, labels or vectors: see `values/features.py`
    sample_weight                   1 over the chance that the episode was kept
    target_position:POLICY          with --position-bias: where it would show the item, from 0; or NOT_SHOWN
    q:POLICY, v:POLICY, u:POLICY    a model's values, from the log
    log_ratio:POLICY                log target(action) - log behavior(action)
    logger:COLUMN                   the same for each of several loggers
    category                        the logged action's category, and its category_log_ratio:POLICY
    choice:POLICY, action:POLICY    a policy's whole distribution, and the logged action's place in it;
                                    for continuous actions, actions drawn from it, and the logged action itself
    unsupported:POLICY              with lists: its probability on actions that the logger cannot take in this row
    unsupported_actions:POLICY      the likeliest few of those actions
    audit:probs, audit:band, audit:action    for a logger that comes as lists: see `policies/classes.py`
    matches                         whether the row meets --where
    may_repeat                      only under --bandit, where rows that share an id are repeats

Batches of one log may differ in the rest:

    piece                           only where steps were counted along a list of ids, so that no row repeats another
    fault, fault_value              only in batches with a bad row
    rounded:POLICY                  only in batches with a row in which two probabilities differ by rounding alone
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from ope_beam.errors import InputError
from ope_beam.tally import Tally
from ope_beam.tally.facts import Fact, FactTopic, merged_facts
from ope_beam.values.columns import of_one_type

FAULT = "fault"
FAULT_VALUE = "fault_value"
MAY_REPEAT = "may_repeat"
PIECE = "piece"
CLASS_PROBS = "audit:probs"
AUDITED_BAND = "audit:band"
AUDITED_ACTION = "audit:action"
NOT_SHOWN = -1


@dataclass
class Steps:
    table: pa.Table
    tally: Tally

    @property
    def may_repeat(self) -> bool:
        return MAY_REPEAT in self.table.column_names

    @property
    def has_faults(self) -> bool:
        return FAULT in self.table.column_names

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """All rows in one batch. Refuses parts that do not fill the same roles."""
        tally = Tally.merged(part.tally for part in parts)
        tables = [part.table for part in parts if part.table.num_rows] or [parts[0].table]
        if any(table.schema != tables[0].schema for table in tables):
            merged_facts(map(columns_fact, tables))
            tables = _with_ids_of_one_type(tables)
        try:
            return cls(pa.concat_tables(tables, promote_options="permissive"), tally)
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise InputError(f"The log's files hold different types in one column: {error}") from None


def role_columns(table: pa.Table) -> set[str]:
    """The columns that every batch of a log has, and in which a row equals its repeats."""
    names = set(table.column_names) - {"source", PIECE, FAULT, FAULT_VALUE}
    return {name for name in names if not name.startswith("rounded:")}


def columns_fact(table: pa.Table) -> Fact:
    """The roles that a table with rows fills. All of a log's files must fill the same."""
    names = [name.replace("log_ratio:", "policy:", 1) for name in role_columns(table)]
    return Fact(FactTopic.COLUMNS, tuple(sorted(names)), table["source"][0].as_py())


def _with_ids_of_one_type(tables: list[pa.Table]) -> list[pa.Table]:
    if "episode_id" not in tables[0].column_names:
        return tables
    id_columns = of_one_type([table["episode_id"] for table in tables])
    return [
        table.set_column(table.schema.get_field_index("episode_id"), "episode_id", ids)
        for table, ids in zip(tables, id_columns)
    ]
