"""Reads a column of probabilities, or of their logarithms, and flags the rows that are out of range.

With `are_densities`, actions are continuous, and a value may exceed 1.
"""

import shlex

import numpy as np

from ope_beam.arrays import Floats
from ope_beam.checking.roles import policy_role, role_in, subject_in
from ope_beam.checking.row_batch import RowBatch
from ope_beam.tally.faults import FaultKind
from ope_beam.values import columns, nesting
from ope_beam.values.lists import LIST_OF_NUMBERS, numbers_of
from ope_beam.values.roles import DEFAULT_POLICY

_ROUNDING = 1e-6  # a float32 softmax can exceed 1 by this much
_AS_LOGARITHM = {"behavior_prob": "behavior_logprob", "target_prob": "target_logprob"}


def read_probabilities(batch: RowBatch, key: str, are_densities: bool) -> Floats:
    values = batch.read(key, columns.numbers)
    highest = np.finfo(float).max if are_densities else 1 + _ROUNDING
    if values.min(initial=0) >= 0 and values.max(initial=0) <= highest:  # a NaN fails this too
        return values
    batch.flag(key, ~np.isfinite(values), FaultKind.NOT_FINITE, values)
    if role_in(key) in _AS_LOGARITHM:
        log_role = policy_role(_AS_LOGARITHM[role_in(key)], subject_in(key) or DEFAULT_POLICY)
        mapping = shlex.quote(f"{log_role}={batch.roles.columns[key]}")
        batch.flag(key, values < 0, FaultKind.PROBABILITY_NEGATIVE, values, mapping=mapping)
    else:
        batch.flag(key, values < 0, FaultKind.NEGATIVE, values)
    batch.flag(key, values > highest, FaultKind.PROBABILITY_ABOVE_ONE, values)
    return values


def read_log_probabilities(batch: RowBatch, key: str, are_densities: bool) -> Floats:
    """Minus infinity is sound: it is probability 0. A list, as of a text's tokens, is summed."""
    if nesting.is_list(batch.table[batch.roles.columns[key]].type):
        return _summed(batch, key, are_densities)
    values = batch.read(key, columns.numbers)
    if values.max(initial=0) <= _ROUNDING:  # a NaN fails this too
        return values
    batch.flag(key, np.isnan(values) | (values == np.inf), FaultKind.NOT_FINITE, values)
    if not are_densities:
        batch.flag(key, values > _ROUNDING, FaultKind.LOG_PROBABILITY_ABOVE_ZERO, values)
    return values


def _summed(batch: RowBatch, key: str, are_densities: bool) -> Floats:
    lists, tokens = batch.read(key, numbers_of, f"numbers, or {LIST_OF_NUMBERS}")
    highest = lists.highest(tokens)
    batch.flag(key, lists.lengths == 0, FaultKind.EMPTY)
    batch.flag(key, np.isnan(highest) | (highest == np.inf), FaultKind.NOT_FINITE, highest)
    if not are_densities:
        batch.flag(key, highest > _ROUNDING, FaultKind.LOG_PROBABILITY_ABOVE_ZERO, highest)
    return lists.total(tokens)
