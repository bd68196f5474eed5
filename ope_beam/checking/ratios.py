"""Adds each policy's log ratio to a batch: log target(action) - log behavior(action), for the logged action.

The behavior policy is the logger. A probability comes from a column of the log, or from a policy that was given as a
table, a rule or code. Such a policy has a distribution over all actions, which is kept where later stages need it.
Or it gives a list for each row, which is reduced here: see `candidate_sets.py`.
"""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from ope_beam.arrays import Bools, Floats
from ope_beam.checking.action_names import action_names
from ope_beam.checking.candidate_sets import CandidateSets
from ope_beam.checking.densities import check_density
from ope_beam.checking.policy_columns import takes_q_values
from ope_beam.checking.probabilities import read_log_probabilities, read_probabilities
from ope_beam.checking.rounding import differ_by_rounding
from ope_beam.checking.row_batch import RowBatch
from ope_beam.checking.row_support import row_support
from ope_beam.config.models import BEHAVIOR
from ope_beam.errors import InputError
from ope_beam.policies.densities import DensityPolicy
from ope_beam.policies.distributions import Distribution
from ope_beam.policies.kernel import KernelPolicy
from ope_beam.policies.listed import Listed
from ope_beam.policies.policy import Policy
from ope_beam.tally.facts import FactTopic
from ope_beam.tally.faults import FaultKind
from ope_beam.values import columns, nesting

_SAME_LOGGER = 1e-3  # a log ratio below this shows that a --logger column is that of the row's own logger
# How far --behavior-table may be from the logged probabilities.
_TABLE_RELATIVE_TOLERANCE = 2e-3
_TABLE_ABSOLUTE_TOLERANCE = 1e-6


class RatioSettings(Protocol):
    @property
    def densities(self) -> bool: ...
    @property
    def fit(self) -> Collection[str]: ...
    @property
    def loggers(self) -> Collection[str]: ...
    @property
    def action_categories(self) -> object: ...


class _Probability(NamedTuple):
    """Of each row's logged action, under one policy."""

    log: Floats
    plain: Floats | None = None  # as it was stored, unless that was as a logarithm


class Ratios:
    def __init__(self, batch: RowBatch, policies: Mapping[str, Policy], settings: RatioSettings) -> None:
        """`policies` are those that are not columns of the log, the behavior table among them."""
        self.batch = batch
        self.policies = policies
        self.settings = settings
        self.has_categories = settings.action_categories is not None
        self.sets = CandidateSets(batch)
        self._logger: Distribution | Floats | None = None  # if it was given; as lists, by entry
        self.distributions: dict[str, Distribution] = {}  # by policy; kept only for the categories

    def score(self) -> None:
        behavior = self._behavior()
        rounded = {}
        for name in self.batch.roles.policies:
            target = self._target(name)
            self._compare_tokens(name)
            self.batch.checked[f"log_ratio:{name}"] = target.log - behavior.log
            if behavior.plain is not None and target.plain is not None:
                rounded[name] = differ_by_rounding(behavior.plain, target.plain)
        self._mark_rounding(rounded)
        if self.settings.loggers:
            self._score_loggers(behavior)
        if self.has_categories:
            self._score_categories()

    def _behavior(self) -> _Probability:
        """From the log's column if it has one, else from the behavior table."""
        from_table = self._probability_under(BEHAVIOR) if BEHAVIOR in self.policies else None
        if "behavior" in self.settings.fit:
            return _Probability(
                np.zeros(self.batch.table.num_rows), from_table
            )  # the fitted model's is subtracted later
        key = "behavior_prob" if self.batch.has("behavior_prob") else "behavior_logprob"
        if from_table is not None and not self.batch.has(key):
            self.batch.flag("action", from_table == 0, FaultKind.BEHAVIOR_TABLE_ZERO)
            return _Probability(np.log(from_table), from_table)

        logged = self._from_column(key, is_logarithm=key == "behavior_logprob")
        if not logged.log.min(initial=0) > -np.inf:  # a NaN must not hide a zero
            stored = logged.log if logged.plain is None else logged.plain
            self.batch.flag(key, logged.log == -np.inf, FaultKind.BEHAVIOR_PROBABILITY_ZERO, stored)
        if from_table is not None:
            self._require_table_agrees(key, np.exp(logged.log), from_table)
        return _Probability(logged.log, from_table if logged.plain is None else logged.plain)

    def _require_table_agrees(self, key: str, logged: Floats, from_table: Floats) -> None:
        batch = self.batch
        is_close = np.isclose(logged, from_table, rtol=_TABLE_RELATIVE_TOLERANCE, atol=_TABLE_ABSOLUTE_TOLERANCE)
        agrees = (is_close | differ_by_rounding(logged, from_table)) & (from_table != 0)
        differs = batch.faults.is_sound() & ~agrees
        if differs.any():
            row = int(differs.argmax())
            raise InputError(
                f"The policy {BEHAVIOR!r} or --behavior-table disagrees with {batch.source}: for action "
                f"{batch.action[row].as_py()!r} it gives {from_table[row]:.6g}, but column "
                f"{batch.roles.columns[key]!r} has {logged[row]:.6g}. "
                "Give the policy that wrote this log, with its own temperature and epsilon if it has any."
            )

    def _target(self, name: str) -> _Probability:
        batch = self.batch
        if batch.has(f"target_prob:{name}"):
            return self._from_column(f"target_prob:{name}")
        if batch.has(f"target_logprob:{name}"):
            return self._from_column(f"target_logprob:{name}", is_logarithm=True)

        policy = self.policies[name]
        batch.note_fact(FactTopic.POLICY, policy.fingerprint.outline, name)
        if policy.fingerprint.details:
            batch.note_fact(FactTopic.POLICY_DETAILS, policy.fingerprint.details, name)
        if isinstance(policy, KernelPolicy):
            batch.tally.smoothed_policies.append(name)
            distance = batch.finite("action") - batch.finite(f"input:{policy.columns[0]}")
            return _Probability(policy.log_density(distance))
        if isinstance(policy, DensityPolicy):
            log_density = check_density(batch, name, policy, self._inputs_of(policy), self.settings.fit)
            return _Probability(log_density, np.exp(log_density))
        probability = self._probability_under(name)
        return _Probability(np.log(probability), probability)

    def _from_column(self, key: str, is_logarithm: bool = False) -> _Probability:
        if is_logarithm:
            return _Probability(read_log_probabilities(self.batch, key, self.settings.densities))
        probability = read_probabilities(self.batch, key, self.settings.densities)
        return _Probability(np.log(probability), probability)

    def _probability_under(self, name: str) -> Floats:
        """Calls a policy that was given as a table, a rule, scores or code."""
        policy = self.policies[name]
        inputs = self._inputs_of(policy)
        offered = self.sets.offered if policy.may_use_candidates else None
        listed = policy.listed(inputs, self.batch.source, offered)
        if listed is not None:
            return self._from_lists(name, listed)
        distribution = policy.choose(inputs, self.batch.source)
        probability = self._from_distribution(name, distribution, inputs)
        self._reduce(name, distribution)
        return probability

    def _from_lists(self, name: str, listed: Listed) -> Floats:
        policy = self.policies[name]
        if self.has_categories:
            raise InputError(
                f"--action-categories needs policies over one set of actions, but {name!r} gives a list for each row. "
                "Give it as a table, or as a function that returns an array."
            )
        key = f"input:{policy.columns[0]}" if policy.needs_candidates and policy.columns else None
        probs = self.sets.probabilities(listed, key, name)
        self._reduce(name, probs)
        if name == BEHAVIOR:
            self.sets.add_classes(probs)
        elif self.settings.fit:
            self.sets.add_choices(name, listed)
        return self.sets.of_logged(probs)

    def _from_distribution(self, name: str, distribution: Distribution, inputs: pa.Table) -> Floats:
        batch = self.batch
        policy = self.policies[name]
        taken = columns.look_up(batch.action, distribution.actions)  # each logged action's place in the distribution
        has_rows = len(taken) > 0
        if has_rows:
            names = action_names(name, policy, distribution, self._logged_actions, batch.source)
            if names:
                batch.tally.actions[name] = names

        # For the models, or for the audit and the check of support
        if self.settings.fit or name == BEHAVIOR or isinstance(self._logger, Distribution):
            # Without a row, code has not shown its actions, and a column of nulls joins one of any type.
            batch.checked[f"choice:{name}"] = policy.packed(distribution, inputs) if has_rows else pa.nulls(0)
        if self.settings.fit or name == BEHAVIOR:
            batch.checked[f"action:{name}"] = taken
        if self.has_categories:
            self.distributions[name] = distribution
        return distribution.of(taken)

    def _reduce(self, name: str, policy: Distribution | Floats) -> None:
        """Adds what a target's probabilities say together with the row's other lists: its q, v and support."""
        if name == BEHAVIOR:
            self._logger = policy
            return
        batch = self.batch
        whole = policy if isinstance(policy, Distribution) else None
        # Between two distributions, support is checked later, by their contexts.
        checks_support = self._logger is not None and (whole is None or not isinstance(self._logger, Distribution))
        has_q_values = batch.has("q_values") and takes_q_values(batch.roles, name, self.policies[name])
        if not checks_support and not has_q_values:
            return
        q_values = self.sets.q_values if has_q_values else None  # first, as they may be what numbers the candidates
        probs = self._by_entry(policy)
        if q_values is not None:
            batch.checked[f"q:{name}"] = self.sets.of_logged(q_values)
            batch.checked[f"v:{name}"] = self.sets.candidates.lists.total(probs * q_values)
        if checks_support:
            support = row_support(self.sets.candidates, self._logger_by_entry, probs, whole)
            batch.checked[f"unsupported:{name}"] = support.mass
            batch.checked[f"rare:{name}"] = support.rare_mass
            batch.checked[f"unsupported_actions:{name}"] = support.actions

    @cached_property
    def _logger_by_entry(self) -> Floats:
        assert self._logger is not None
        return self._by_entry(self._logger)

    def _by_entry(self, policy: Distribution | Floats) -> Floats:
        return self.sets.candidates.under(policy) if isinstance(policy, Distribution) else policy

    def _compare_tokens(self, name: str) -> None:
        """Two lists of log-probabilities must be for the same tokens."""
        batch = self.batch
        keys = "behavior_logprob", f"target_logprob:{name}"
        names = [batch.roles.columns[key] for key in keys if batch.has(key)]
        lengths = [nesting.lengths(batch.table[name]) for name in names if nesting.is_list(batch.table[name].type)]
        if len(lengths) == len(keys):
            words = f"columns {names[0]!r} and {names[1]!r}"
            batch.flag(keys[1], lengths[0] != lengths[1], FaultKind.LISTS_DIFFER_IN_LENGTH, words=words)

    def _inputs_of(self, policy: Policy) -> pa.Table:
        """The columns that it reads, under the names by which it knows them."""
        table = self.batch.table
        names = table.column_names if policy.columns is None else policy.columns
        inputs = table.select([self.batch.roles.columns[f"input:{name}"] for name in names])
        return inputs.rename_columns(names) if names else inputs  # renaming no column would lose the number of rows

    @cached_property
    def _logged_actions(self) -> pa.Array:
        action = self.batch.action
        return action.dictionary.take(action.indices.unique().drop_null())

    def _mark_rounding(self, by_policy: Mapping[str, Bools]) -> None:
        """A policy that differs from the logger by rounding alone must not get a decision.

        All policies get the column or none does, since batches pass the exchange together only if their columns agree.
        """
        if any(is_rounded.any() for is_rounded in by_policy.values()):
            self.batch.checked |= {
                f"rounded:{name}": is_rounded.view(np.int8) for name, is_rounded in by_policy.items()
            }

    def _score_loggers(self, behavior: _Probability) -> None:
        """Where several policies wrote the log: each one's log ratio to the one that wrote the row."""
        has_own_logger = np.zeros(self.batch.table.num_rows, bool)
        for name in self.settings.loggers:
            key = f"logger:{name}"
            log_ratio = self._from_column(key).log - behavior.log
            has_own_logger |= np.abs(log_ratio) < _SAME_LOGGER
            self.batch.checked[key] = log_ratio
        self.batch.flag(None, ~has_own_logger, FaultKind.NO_MATCHING_LOGGER)

    def _score_categories(self) -> None:
        """As the log ratio, for the logged action's category in place of the action itself."""
        batch = self.batch
        categories = self.policies[BEHAVIOR].categories
        batch.note_fact(FactTopic.ACTION_CATEGORIES, categories.fingerprint)
        labels = [batch.read(f"category:{name}", columns.labels) for name in categories.columns]
        logged = categories.logged(batch.action, labels)
        batch.checked["category"] = logged.astype(np.int32)
        behavior = categories.probability(self.distributions.pop(BEHAVIOR), logged)
        batch.flag(None, behavior == 0, FaultKind.CATEGORY_PROBABILITY_ZERO)
        for name, distribution in self.distributions.items():
            target = categories.probability(distribution, logged)
            batch.checked[f"category_log_ratio:{name}"] = np.log(target / behavior)
