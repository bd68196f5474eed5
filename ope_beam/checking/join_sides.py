"""Prepares the two sides of a join, decisions and outcomes, for the exchange. `outcomes.py` joins each partition.

Both sides become `Steps` whose `episode_id` is the key to join on, so that the exchange brings equal keys together.

    decisions   episode_id, source (the file), decision:COLUMN for each of the log's columns, place:N
    outcomes    episode_id, outcome:COLUMN for each metric that their table has, id (if it has --outcome-id)

The place columns are a decision's own episode, step and time. They tell a repeated row from another decision.
"""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from ope_beam.checking.join_keys import join_key
from ope_beam.checking.roles import Roles
from ope_beam.checking.steps import Steps
from ope_beam.config.formats import FormatOptions
from ope_beam.config.log import LogOptions
from ope_beam.errors import InputError, listing, suggestion
from ope_beam.io.files import source_of
from ope_beam.tally import Tally
from ope_beam.tally.facts import Fact, FactTopic
from ope_beam.tally.outcome_tables import OutcomeTable
from ope_beam.values import columns, nesting
from ope_beam.values.names import column_named, its_columns

KEY = "episode_id"
OUTCOME_ID = "id"
DECISION_PREFIX = "decision:"
OUTCOME_PREFIX = "outcome:"
PLACE_PREFIX = "place:"


def is_decisions(table: pa.Table) -> bool:
    return "source" in table.column_names


def metrics_of(outcomes: pa.Table) -> tuple[str, ...]:
    names = [name for name in outcomes.column_names if name.startswith(OUTCOME_PREFIX)]
    return tuple(sorted(name.removeprefix(OUTCOME_PREFIX) for name in names))


class OutcomeColumns(NamedTuple):
    """As one file of outcomes spells them."""

    keys: list[str]
    ids: list[str]  # that of --outcome-id, if the file has it
    rewards: dict[str, str]  # by metric, for those that the file has

    @property
    def kinds(self) -> dict[str, columns.Kind]:
        kinds: dict[str, columns.Kind] = dict.fromkeys([*self.keys, *self.ids], "id")
        return kinds | dict.fromkeys(self.rewards.values(), "number")


class JoinSides:
    def __init__(self, joining: FormatOptions, log: LogOptions) -> None:
        self.bandit = log.bandit
        self.outcome_ids = joining.outcome_id_columns
        self.weight_column = log.columns.get("sample_weight", "sample_weight")
        self.decision_keys: list[str] = []
        self.outcome_keys: list[str] = []
        for pair in joining.join_on:
            decision_key, _, outcome_key = pair.partition("=")
            self.decision_keys.append(decision_key)
            self.outcome_keys.append(outcome_key or decision_key)
        all_rewards = log.reward_columns if log.names_rewards else [log.columns.get("reward") or "reward"]
        unknown = set(joining.outcome_rewards) - set(all_rewards)
        if unknown:
            raise InputError(f"--outcome-reward {listing(unknown)} is not among the metrics. Add it with --reward.")
        self.rewards = list(joining.outcome_rewards) or all_rewards  # the columns that the outcomes supply

    def decision_key_columns(self, names: Sequence[str], source: str) -> list[str]:
        return _columns_named(self.decision_keys, names, source, "--join-on")

    def outcome_columns(self, names: Sequence[str], source: str) -> OutcomeColumns:
        """Whether the file may lack the others shows only beside the other files: see `outcome_tables.py`."""
        keys = _columns_named(self.outcome_keys, names, source, "--join-on")
        rewards = _columns_among(self.rewards, names, source)
        if not rewards:
            others = [name for name in names if name not in keys]
            hints = "".join(suggestion(metric, others) for metric in self.rewards)
            raise InputError(
                f"{source} has no column {' or '.join(map(repr, self.rewards))}, and outcomes need a metric (see "
                f"--reward).{hints} {its_columns(names)}"
            )
        if self.weight_column and _columns_among([self.weight_column], names, source):
            raise InputError(
                f"{source} has the column {self.weight_column!r}, but a sample weight must be in the log of decisions, "
                "since one without an outcome needs it too. Move it there, or ignore it with --column sample_weight=."
            )
        ids = _columns_among(self.outcome_ids, names, source)
        return OutcomeColumns(keys, list(ids.values()), rewards)

    def decisions(self, table: pa.Table, roles: Roles) -> Steps:
        source = source_of(table)
        keys = self.decision_key_columns(table.column_names, source)
        keyed = {KEY: join_key(table, keys, source)}
        if not self.bandit or roles.may_repeat:
            for index, name in enumerate(_place_columns(table, roles)):
                keyed[f"{PLACE_PREFIX}{index}"] = table[name]
        for name in table.column_names:
            keyed[DECISION_PREFIX + name] = table[name]
        keyed["source"] = columns.constant(source, len(table))
        return Steps(pa.table(keyed), _tally_of_key_types(table, keys, source))

    def outcomes(self, table: pa.Table) -> Steps:
        source = source_of(table)
        names = self.outcome_columns(nesting.names(table.schema), source)
        table = nesting.select(table, names.kinds)
        keyed = {KEY: join_key(table, names.keys, source)}
        if names.ids:
            keyed[OUTCOME_ID] = join_key(table, names.ids, source)
        for reward, name in names.rewards.items():
            keyed[OUTCOME_PREFIX + reward] = columns.read(table[name], columns.numbers, name, source)
        tally = _tally_of_key_types(table, names.keys, source)
        tally.outcome_tables = [OutcomeTable(tuple(sorted(names.rewards)), bool(names.ids), source)]
        return Steps(pa.table(keyed), tally)


def _columns_among(wanted: Sequence[str], names: Sequence[str], source: str) -> dict[str, str]:
    """How the file spells those of the wanted columns that it has."""
    spelled = {name: column_named(name, names, source) for name in wanted}
    return {name: column for name, column in spelled.items() if column is not None}


def _columns_named(wanted: Sequence[str], names: Sequence[str], source: str, flag: str) -> list[str]:
    spelled = []
    for name in wanted:
        column = column_named(name, names, source)
        if column is None:
            raise InputError(
                f"{source} has no column {name!r}, which the join needs (see {flag}).{suggestion(name, names)} "
                f"{its_columns(names)}"
            )
        spelled.append(column)
    return spelled


def _place_columns(table: pa.Table, roles: Roles) -> list[str]:
    names = [name for key, name in roles.columns.items() if key in ("episode_id", "step", "time")]
    return [name for name in names if name in table.column_names and not nesting.is_list(table[name].type)]


def _tally_of_key_types(table: pa.Table, keys: list[str], source: str) -> Tally:
    if not table.num_rows:
        return Tally()
    types = tuple(columns.kind_of_ids(table[name]) for name in keys)
    return Tally(facts=[Fact(FactTopic.JOIN_ID_TYPE, types, source)])
