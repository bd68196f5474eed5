"""Policies given by a short rule.

uniform:ACTIONS             every action equally often
column:COLUMN[:ACTIONS]     always the action that a column of the log names
epsilon:E:SOURCE            with probability E a uniform action, and otherwise that of another policy
"""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from ope_beam.arrays import Floats, Ints
from ope_beam.errors import InputError
from ope_beam.policies.candidates import Candidates
from ope_beam.policies.digests import digest, digested_labels
from ope_beam.policies.distributions import Computed, Distribution, Matrix, as_dense, pick, sparse
from ope_beam.policies.fingerprints import Fingerprint
from ope_beam.policies.listed import Listed
from ope_beam.policies.policy import Policy, numbered
from ope_beam.values import columns

_MAX_LISTED_ACTIONS = 1_000_000
_COUNT_OR_RANGE = re.compile(r"(?P<count>\d+)|(?P<first>-?\d+)\.\.(?P<last>\d+)")


def listed_actions(spec: str, spell: Callable[[pa.Array], pa.Array] = columns.labels) -> pa.Array:
    """'3' is 0, 1, 2; '1..3' is 1, 2, 3; anything else is a list separated by commas."""
    match = _COUNT_OR_RANGE.fullmatch(spec)
    if not match:
        names = [name.strip() for name in spec.split(",")]
        if not all(names):
            raise InputError(f"The list of actions {spec!r} has an empty entry. Write it like a,b,c.")
        return columns.text(spell(pa.array(names))).unique()
    if match["count"]:
        first = 0
        count = int(match["count"])
    else:
        first = int(match["first"])
        count = int(match["last"]) - first + 1
    if not 0 < count <= _MAX_LISTED_ACTIONS:
        raise InputError(f"{spec!r} must give between 1 and {_MAX_LISTED_ACTIONS:,} actions.")
    return numbered(count, first)


class UniformPolicy(Policy):
    def __init__(self, spec: str) -> None:
        actions = listed_actions(spec)
        self.columns = []
        self.actions = actions
        self.probs = sparse(np.full((1, len(actions)), 1 / len(actions)))
        digested_actions = listed_actions(spec, digested_labels).to_pylist()
        self.fingerprint = Fingerprint(f"uniform:{digest(digested_actions)}")

    def choose(self, batch: pa.Table, source: str) -> Distribution:
        return Distribution(self.actions, self.probs, np.zeros(batch.num_rows, np.int32))


class ColumnPolicy(Policy):
    """A row's context is the action that it names. Without a list of `actions`, it knows only those of each batch."""

    def __init__(self, column: str, actions: pa.Array | None) -> None:
        self.columns = [column]
        self.actions = actions
        self.probs = None if actions is None else _identity(len(actions))
        self.rule = f"column:{column}"
        self.fingerprint = Fingerprint(self.rule)

    def choose(self, batch: pa.Table, source: str) -> Distribution:
        name = batch.column_names[0]
        taken = columns.read(batch[name], columns.labels, name, source)
        actions = taken.dictionary if self.actions is None else self.actions
        contexts = columns.look_up(taken, actions)
        if len(contexts) and contexts.min() < 0:
            value = taken[int(contexts.argmin())].as_py()
            remedy = "Fill it in." if value is None else f"Add it to the list of actions after {self.rule}."
            raise InputError(f"{source}: column {name!r} holds {value!r}, which is not an action. {remedy}")
        return Distribution(actions, _identity(len(actions)), contexts)

    def packed(self, distribution: Distribution, batch: pa.Table) -> pa.Array:
        self.require_actions()
        return super().packed(distribution, batch)

    def require_actions(self) -> None:
        if self.actions is None:
            raise InputError(f"Here {self.rule} needs the list of actions, as in {self.rule}:0..9.")


def _identity(size: int) -> Matrix:
    return sparse((np.ones(size), np.arange(size), np.arange(size + 1)), shape=(size, size))


class ExploringPolicy(Policy):
    def __init__(self, inner: Policy, epsilon: Any, name: str) -> None:
        self.inner = inner
        try:
            self.epsilon = float(epsilon)
        except ValueError, TypeError:
            self.epsilon = math.nan
        if not 0 <= self.epsilon <= 1:
            raise InputError(f"For {name}, epsilon must be between 0 and 1, not {epsilon!r}.")
        if isinstance(inner, ColumnPolicy):
            inner.require_actions()
        self.columns = inner.columns
        self.input_kind = inner.input_kind
        self.needs_candidates = inner.needs_candidates
        self.may_use_candidates = inner.may_use_candidates
        self.actions = inner.actions
        self.probs = None if inner.probs is None else _Mixed(inner.probs, self.epsilon)

    @cached_property
    def fingerprint(self) -> Fingerprint:  # type: ignore[override]
        outline, details = self.inner.fingerprint
        if isinstance(self.inner, ColumnPolicy):  # only here does its list of actions change any probability
            details = digest(sorted(self.inner.actions.to_pylist()))  # type: ignore[union-attr]
        return Fingerprint(f"epsilon:{self.epsilon}:{outline}", details)

    def listed(self, batch: pa.Table, source: str, candidates: Candidates | None) -> Listed | None:
        inner = self.inner.listed(batch, source, candidates)
        return None if inner is None else inner.exploring(self.epsilon)

    def choose(self, batch: pa.Table, source: str) -> Distribution:
        return self._mixed(self.inner.choose(batch, source))

    def packed(self, distribution: Distribution, batch: pa.Table) -> pa.Array:
        assert isinstance(distribution.probs, _Mixed)
        return self.inner.packed(replace(distribution, probs=distribution.probs.inner), batch)

    def unpacked(self, column: columns.Column) -> Distribution:
        return self._mixed(self.inner.unpacked(column))

    def describe(self, context: int) -> str:
        return self.inner.describe(context)

    def _mixed(self, inner: Distribution) -> Distribution:
        return replace(inner, probs=_Mixed(inner.probs, self.epsilon))


class _Mixed(Computed):
    """(1 - epsilon) inner + epsilon / actions, which is dense however sparse `inner` is."""

    def __init__(self, inner: Matrix | Computed, epsilon: float) -> None:
        self.inner = inner
        self.shape = inner.shape
        _, action_count = inner.shape
        self.inner_share = 1 - epsilon
        self.floor = epsilon / max(1, action_count)

    def __getitem__(self, contexts: Ints) -> Floats:
        probs = as_dense(self.inner_share * self.inner[contexts])
        probs += self.floor
        return probs

    def pick(self, contexts: Ints, actions: Ints) -> Floats:
        return self.inner_share * pick(self.inner, contexts, actions) + self.floor
