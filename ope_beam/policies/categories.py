"""The table of --action-categories: each action's category, or its chances of several.

The estimator `mips` (Saito and Joachims 2022) weighs by the probability of the logged category c, not of the action:

    P(c | x) = sum over the actions a of policy(a | x) P(c | a)

The table has the action and one or more columns that describe it, and a category is one combination of their values.
With a column `prob`, an action's category is drawn at random, and the log's own columns say which it was.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ope_beam.arrays import Floats, Ints
from ope_beam.errors import InputError, as_written
from ope_beam.policies.digests import digest, digested_labels
from ope_beam.policies.distributions import Distribution, Matrix, most_entries_in_a_row, slices, sparse
from ope_beam.policies.listed import SUM_TOLERANCE
from ope_beam.values import columns


class Categories:
    """`matrix` holds P(c | a), with a row for each of its `actions` and a column for each of its `names`."""

    def __init__(self, table: pa.Table, action: str | None, prob: str | None, source: str) -> None:
        """`action` and `prob` name those columns, if the table has them. `source` names the table in messages."""
        self.source = source
        describing = [name for name in table.column_names if name not in (action, prob)]
        if not action or not describing:
            raise InputError(f"{source} needs the action column and a category column. It has {table.column_names}.")
        if any(columns.labels(table[name]).null_count for name in (action, *describing)):
            raise InputError(f"{source} has an empty action or category. Fill it in.")
        self.columns = describing if prob else []  # that the log must have
        self.values = [columns.labels(table[name]).dictionary for name in describing]

        chances = columns.read(table[prob], columns.numbers, prob, source) if prob else np.ones(table.num_rows)
        self.actions, self.names, self.matrix = _tabulated(table, action, describing, chances, columns.labels)
        sums_to_one = np.abs(self.matrix.sum(axis=1) - 1) <= SUM_TOLERANCE
        if not sums_to_one.all():
            culprit = as_written(self.actions[int(sums_to_one.argmin())])
            raise InputError(f"{source} must give action {culprit} one category, or a 'prob' that sums to 1.")

        digested = _tabulated(table, action, describing, chances, digested_labels)
        content = digested.actions.to_pylist(), digested.categories.to_pylist(), digested.matrix.indices.tolist()
        self.fingerprint = digest(content, digested.matrix.data.tobytes())

    def of(self, actions: pa.Array) -> Matrix:
        """P(c | a), with a row for each of these actions."""
        return self.matrix[self._rows(actions.dictionary_encode())]

    def logged(self, action: pa.DictionaryArray, described: list[pa.DictionaryArray]) -> Ints:
        """Each row's category, as an index into `names`; -1 if it is not there. `described` are the log's `columns`."""
        if not described:
            return self.matrix.indices[self._rows(action)]  # each row of the matrix has one entry
        spelled = [columns.as_among(labels, known) for labels, known in zip(described, self.values)]
        return columns.places(columns.crossed(spelled), self.names)

    def probability(self, distribution: Distribution, logged: Ints) -> Floats:
        """P(c | x) of each row's logged category, under a policy's distribution for these rows."""
        if not len(logged):
            return np.zeros(0)
        category_given_action = self.of(distribution.actions)
        pairs = distribution.pairs(cells=np.maximum(logged, 0))  # each context and category is worked out once
        width = distribution.width * most_entries_in_a_row(category_given_action)
        if not distribution.is_sparse:  # the product is then dense too
            width = max(width, len(self.names))
        of_pair = np.empty(len(pairs.cells))
        for part in slices(len(of_pair), width):
            category_given_context = distribution.probs[pairs.contexts[part]] @ category_given_action
            rows = np.arange(category_given_context.shape[0])
            of_pair[part] = category_given_context[rows, pairs.cells[part]]
        return np.where(logged >= 0, of_pair[pairs.of_row], 0.0)

    def _rows(self, actions: pa.DictionaryArray) -> Ints:
        rows = columns.look_up(actions, self.actions)
        lacking = actions.filter(rows < 0).drop_null()
        if len(lacking):
            raise InputError(f"{self.source} has no category for the action {as_written(lacking[0])}. Add it.")
        return rows


class _CategoryMatrix(NamedTuple):
    actions: pa.Array
    categories: pa.Array
    matrix: Matrix


def _tabulated(
    table: pa.Table, action: str, describing: list[str], chances: Floats, spell: Callable[[columns.Column], pa.Array]
) -> _CategoryMatrix:
    actions, action_codes = columns.coded(spell(table[action]))
    categories, category_codes = columns.coded(columns.crossed([spell(table[name]) for name in describing]))
    return _CategoryMatrix(actions, categories, sparse((chances, (action_codes, category_codes))))
