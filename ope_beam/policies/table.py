"""A policy given as a table, with a row for each key and action:

    state   action   prob
    new     email    0.25
    new     wait     0.75
    loyal   wait     1

Every column but the action and `prob` is a *key column*, and must be a column of the log too. A *key* is one
combination of their values. An action that is absent under a key has probability 0.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.arrays import Floats, Ints
from ope_beam.errors import InputError, as_written
from ope_beam.policies.digests import digest, digested_labels
from ope_beam.policies.distributions import Distribution, sparse
from ope_beam.policies.fingerprints import Fingerprint
from ope_beam.policies.listed import SUM_TOLERANCE
from ope_beam.policies.policy import Policy
from ope_beam.values import columns
from ope_beam.values.names import column_named, plain_name


def action_column(names: Sequence[str], name_in_log: str, source: str) -> str | None:
    """A table may call its actions as the log does, or `action`."""
    return column_named(name_in_log, names, source) or column_named("action", names, source)


class TablePolicy(Policy):
    """`probs` has a row for each of its `keys`, and a column for each of its `actions`."""

    def __init__(self, table: pa.Table, action_in_log: str, source: str) -> None:
        """`source` names the table in messages."""
        self.source = source
        names = table.column_names
        action = action_column(names, action_in_log, source)
        prob = column_named("prob", names, source)
        if not action or not prob or not table.num_rows:
            raise InputError(f"{source} needs rows with the columns {action_in_log!r} and 'prob'. It has {names}.")
        self.columns: list[str] = sorted((name for name in names if name not in (action, prob)), key=str.lower)

        key_labels = {name: self._labels(table, name) for name in self.columns}
        self.key_values = {name: labels.dictionary for name, labels in key_labels.items()}
        self.actions, action_codes = columns.coded(self._labels(table, action))
        self.keys, key_codes = columns.coded(_keys(list(key_labels.values()), len(table)))
        probs = columns.read(table[prob], columns.numbers, prob, source)

        self._require_probabilities(probs, key_codes, prob)
        self._require_each_pair_once(key_codes, action_codes, self.actions)
        totals = np.bincount(key_codes, probs)
        self._require_totals_of_one(totals, action, prob)

        probs = probs / totals[key_codes]
        self.probs = sparse((probs, (key_codes, action_codes)), shape=(len(self.keys), len(self.actions)))
        self.fingerprint = Fingerprint(
            outline=_content_digest(table, self.columns, action, probs),
            details=digest([plain_name(name) for name in self.columns]),
        )

    def choose(self, batch: pa.Table, source: str) -> Distribution:
        key_labels = []
        for name, values_in_table in self.key_values.items():
            labels = columns.read(batch[name], columns.labels, name, source)
            key_labels.append(columns.as_among(labels, values_in_table))
        keys = _keys(key_labels, len(batch))
        contexts = columns.places(keys, self.keys)
        if len(contexts) and contexts.min() < 0:
            lacking = pc.unique(columns.text(keys.filter(contexts < 0))).to_pylist()
            raise InputError(
                f"{source} has rows with {as_written(self._spelled(lacking[0]))}, which {self.source} does not list "
                f"({len(lacking):,} such keys so far). Add the policy's probabilities for them."
            )
        return Distribution(self.actions, self.probs, contexts)

    def describe(self, context: int) -> str:
        return self._spelled(self.keys[int(context)].as_py())

    def _spelled(self, key: str | None) -> str:
        if not self.columns:
            return "every row"
        return f"{','.join(self.columns)}={key}"

    def _labels(self, table: pa.Table, name: str) -> pa.DictionaryArray:
        labels = columns.read(table[name], columns.labels, name, self.source)
        if labels.null_count:
            raise InputError(f"{self.source} has an empty value in column {name!r}. Fill it in, or remove the row.")
        return labels

    def _require_probabilities(self, probs: Floats, key_codes: Ints, prob_column: str) -> None:
        is_valid = (probs >= 0) & (probs <= 1 + SUM_TOLERANCE)
        if not is_valid.all():
            row = is_valid.argmin()
            key = as_written(self.describe(key_codes[row]))
            raise InputError(f"{self.source}: column {prob_column!r} holds {probs[row]} for {key}.")

    def _require_each_pair_once(self, key_codes: Ints, action_codes: Ints, actions: pa.Array) -> None:
        pairs, counts = np.unique(_pair_codes(key_codes, action_codes, len(actions)), return_counts=True)
        if counts.max() > 1:
            key_code, action_code = divmod(int(pairs[counts.argmax()]), len(actions))
            key = as_written(self.describe(key_code))
            raise InputError(
                f"{self.source} lists action {as_written(actions[action_code])} twice for {key}. Keep one row."
            )

    def _require_totals_of_one(self, totals: Floats, action: str, prob: str) -> None:
        is_wrong = np.abs(totals - 1) > SUM_TOLERANCE
        if is_wrong.any():
            key_code = int(is_wrong.argmax())
            key = as_written(self.describe(key_code))
            raise InputError(
                f"{self.source}: the probabilities for {key} sum to {totals[key_code]:.6g}, not 1. "
                f"Every column but {action!r} and {prob!r} is a key; remove any that is not."
            )


def _keys(key_labels: list[pa.DictionaryArray], rows: int) -> pa.DictionaryArray:
    """Each row's key. Without a key column, all rows have the same."""
    return columns.crossed(key_labels) if key_labels else columns.constant("", rows)


def _pair_codes(key_codes: Ints, action_codes: Ints, action_count: int) -> Ints:
    return key_codes.astype(np.int64) * action_count + action_codes


def _content_digest(table: pa.Table, key_columns: list[str], action: str, probs: Floats) -> str:
    """The same for any order of the rows. Stored runs hold it, so it must never change."""
    keys, key_codes = columns.coded(_keys([digested_labels(table[name]) for name in key_columns], len(table)))
    actions, action_codes = columns.coded(digested_labels(table[action]))
    pairs = _pair_codes(key_codes, action_codes, len(actions))
    order = np.argsort(pairs)
    return digest((keys.to_pylist(), actions.to_pylist(), pairs[order].tolist()), probs[order].round(12).tobytes())
