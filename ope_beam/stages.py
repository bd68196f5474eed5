"""The stages of an evaluation, free of Beam. `evaluate()` calls them in a loop, and the transforms wrap them.

    tables --check--> Steps --(exchange)--> Steps --assemble--> EpisodeBatch --sum--> Sums

With a separate log of outcomes, `key_decisions` and `key_outcomes`, an exchange, and `check_joined` replace `check`.
With --fit, a first pass takes each `EpisodeBatch` through `fit_sums`, and `fit` makes the models that `sum` then uses.
"""

import dataclasses
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

import pyarrow as pa

from ope_beam.batching import gathered
from ope_beam.checking import episode_rows
from ope_beam.checking.list_advice import require_single_values
from ope_beam.checking.outcome_tables import rows_by_table
from ope_beam.checking.outcomes import join_partition
from ope_beam.checking.positions import require_rewards_by_position
from ope_beam.checking.read_plan import ReadPlan
from ope_beam.checking.row_batch import RowBatch
from ope_beam.checking.rows import check_rows
from ope_beam.checking.selection import Condition
from ope_beam.checking.steps import Steps
from ope_beam.config import Config
from ope_beam.config.models import BEHAVIOR
from ope_beam.episodes.assembly import assemble
from ope_beam.episodes.batch import EpisodeBatch
from ope_beam.errors import InputError, listing, suggestion
from ope_beam.estimation.estimators.catalog import ESTIMATORS
from ope_beam.estimation.sums.blocks import Block, Key, Sums
from ope_beam.estimation.sums.state_values import sum_state_values
from ope_beam.estimation.sums.summing import sum_episodes
from ope_beam.io.conversion import as_table
from ope_beam.io.files import source_of, sources_of
from ope_beam.io.formats.base import Wanted
from ope_beam.io.python_values import is_named_tuple
from ope_beam.models.action_effects import sum_action_effects
from ope_beam.models.audit import sum_audit
from ope_beam.models.confounders import sum_confounders
from ope_beam.models.fitting import FitSums, Models
from ope_beam.models.settings import FitSettings
from ope_beam.models.support import check_support
from ope_beam.policies.fingerprints import Fingerprint
from ope_beam.policies.policy import Policy
from ope_beam.policies.sources import code_fingerprints, load_policies
from ope_beam.values.columns import constant, used_labels

IN_MEMORY = "the input"  # the name in messages of data that came from no file
_SMALL_TABLE = 50_000  # rows


class Stages:
    """A config and its loaded policies. Several threads may use it at once."""

    def __init__(self, config: Config, fingerprints: dict[str, Fingerprint] | None = None) -> None:
        """A worker is given the `fingerprints` that the driver took."""
        _check_names(config)
        self.config = config
        self.plan = ReadPlan(config, lambda: self.policies)
        self.on_progress: Callable[[str, int], None] = lambda stage, rows: None  # "list", "read" or "sum"
        self.tables: dict[str, pa.Table] = {}  # policy tables that the driver has read for a worker, by path
        self._fingerprints = fingerprints
        self._policies: dict[str, Policy] | None = None
        self._loading = threading.RLock()

    @property
    def fingerprints(self) -> dict[str, Fingerprint]:
        """Of the policies given as code. They are taken once, before any policy is called."""
        with self._loading:
            if self._fingerprints is None:
                self._fingerprints = code_fingerprints(self.config)
        return self._fingerprints

    @property
    def policies(self) -> dict[str, Policy]:
        """Those that are not columns of the log, the behavior table among them. They are loaded on first use."""
        with self._loading:
            if self._policies is None:
                policies = load_policies(self.config, self.tables)
                for name, fingerprint in self.fingerprints.items():
                    policies[name].fingerprint = fingerprint
                self._policies = policies
        return self._policies

    def check(self, items: Sequence[Any]) -> Steps:
        """Takes tables, and rows as dicts or named tuples."""
        return Steps.joined(self.check_each(items))

    def check_each(self, items: Sequence[Any]) -> list[Steps]:
        """As `check`, but large tables stay apart."""
        if self.config.join_on:
            raise InputError("--join-on needs the outcomes: give --outcomes LOG, or pass them beside the decisions.")
        tables = _as_tables(items, self.plan.wanted(IN_MEMORY))
        return list(self._check_tables(tables, self.plan.selected))

    def key_decisions(self, items: Sequence[Any]) -> list[Steps]:
        """Like `key_outcomes`, gives batches for the exchange. `check_joined` takes each of its partitions."""
        join = self.plan.require_join()
        keyed = []
        for table in map(self.plan.selected, _as_tables(items, self.plan.wanted(IN_MEMORY))):
            roles = self.plan.roles(table.column_names, source_of(table))
            keyed.append(join.decisions(table, roles))
        return keyed

    def key_outcomes(self, items: Sequence[Any]) -> list[Steps]:
        join = self.plan.require_join()
        wanted = self.plan.wanted_outcomes(IN_MEMORY)
        groups = rows_by_table(items, join.rewards)
        return [join.outcomes(table) for group in groups for table in _as_tables(group, wanted)]

    def check_joined(self, parts: Iterable[Steps]) -> Steps:
        tables, tally = join_partition(parts, self.plan.joined_rewards, self.config)
        checked = self._check_tables(tables, select=lambda table: table)  # they were selected before the exchange
        return Steps.joined([*checked, Steps(pa.table({}), tally)])

    def _check_tables(self, tables: Iterable[pa.Table], select: Callable[[pa.Table], pa.Table]) -> Iterator[Steps]:
        """Small tables that are alike are checked as one. If that fails, checking each finds the file to blame."""
        limit = 0 if self.config.episode_rows else _SMALL_TABLE  # unpacking lists would lose each row's file
        for _, alike in groupby(tables, lambda table: table.schema):
            for group in gathered(alike, len, limit):
                if len(group) > 1:
                    with suppress(InputError):
                        yield self._check_table(select(pa.concat_tables(group)), sources_of(group))
                        continue
                for table in group:
                    yield self._check_table(select(table))

    def _check_table(self, table: pa.Table, sources: pa.DictionaryArray | None = None) -> Steps:
        """`sources` has each row's file, for a table that comes from several."""
        config = self.config
        source = source_of(table)
        roles = self.plan.roles(table.column_names, source)
        counts = {}
        may_be_pieces = False
        if config.episode_rows:
            if config.position_bias:
                require_rewards_by_position(table, roles, source)
            unnested = episode_rows.unnest(table, roles, config, config.first_step, source)
            table = unnested.table
            counts["episodes_empty"] = unnested.empty_episodes
            may_be_pieces = unnested.may_be_pieces
        require_single_values(table, roles, source, bandit=config.bandit, episode_rows=config.episode_rows)
        if sources is None:
            sources = constant(source, len(table))
        steps = check_rows(RowBatch(table, sources, roles), config, self.policies, may_be_pieces)
        steps.tally.counts |= counts
        return steps

    def assemble(self, steps: Steps) -> EpisodeBatch:
        return assemble(steps, log=self.config, selection=self.config, return_range=self.config.return_range)

    @property
    def fit_passes(self) -> int:
        return FitSettings.of(self.config).passes

    def fit_sums(self, batch: EpisodeBatch, earlier: Models | None = None) -> FitSums:
        """`earlier` is what the pass before gave, where a fit has two."""
        return FitSums.of(batch, FitSettings.of(self.config), self.policies, earlier)

    def fit(self, sums: FitSums) -> Models:
        return Models(sums, FitSettings.of(self.config))

    def sum(self, batch: EpisodeBatch, models: Models | None = None) -> Sums:
        blocks: dict[Key, Block] = {}
        if batch.layout:
            batch = dataclasses.replace(batch, derived={})  # a transform must not change its input
            if models:
                blocks |= models.score(batch, self.policies)
                blocks |= sum_confounders(batch, self.config, models.logger)
            if self.config.state_values:
                blocks |= sum_state_values(batch.episodes(self.config), used_labels(batch.ordered("state")))
            if BEHAVIOR in self.policies:
                blocks |= check_support(batch, self.policies)
                if "behavior" not in self.config.fit:  # or else its probabilities are not the ones in use
                    blocks |= sum_audit(batch, self.policies[BEHAVIOR], self.config)
            if self.config.action_categories is not None:
                blocks |= sum_action_effects(batch, self.policies[BEHAVIOR], self.config.summed_metrics)
            blocks |= sum_episodes(batch.episodes(self.config))
        self.on_progress("sum", batch.table.num_rows)
        return Sums(batch.tally, blocks)


def is_row(item: object) -> bool:
    """Whether it is a dict, a named tuple or a Beam row, and not a table."""
    return isinstance(item, dict) or is_named_tuple(item)


def _as_tables(items: Sequence[Any], wanted: Wanted) -> list[pa.Table]:
    """An Arrow table for each item that is a table of any kind, and one for all the rows."""
    batches = []
    rows = []
    for item in items:
        if isinstance(item, dict):
            rows.append(item)
        elif is_row(item):
            rows.append(item._asdict())
        else:
            batches.append(item)
    if rows:
        batches.append(rows)
    return [as_table(batch, wanted) for batch in batches]


def _check_names(config: Config) -> None:
    """Refuses now what would otherwise fail only after the log is read."""
    known = [name for name, estimator in ESTIMATORS.items() if estimator.reported]
    for name in config.requested:
        if name not in known:
            raise InputError(f"There is no estimator {name!r}.{suggestion(name, known)} Choose from {listing(known)}.")
    for text in config.where:
        Condition(text)
