"""The actions on offer in each row. `values/lists.py` explains *entries*.

Actions are compared by their 64-bit fingerprints, so that millions of items need no table of all of them.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from ope_beam.arrays import Array, Bools, Floats, Ints
from ope_beam.compiled import kernel
from ope_beam.policies.distributions import Distribution, pick
from ope_beam.values import columns, hashing
from ope_beam.values.lists import Lists, entries_of, places_in_lists

_SPREADING_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_SLOTS_PER_ENTRY = 8  # a hash table this empty seldom needs a second look


class Located(NamedTuple):
    entry: Ints  # each row's entry with its logged action; -1 if there is none
    has_repeat: Bools  # whether the row lists some action twice


@dataclass
class Candidates:
    lists: Lists
    actions: columns.Column  # by entry, as stored

    @classmethod
    def of(cls, column: columns.Column) -> Self:
        return cls(*entries_of(column))

    @classmethod
    def numbered(cls, lists: Lists) -> Self:
        """A list of k entries is for the actions 0 to k - 1."""
        return cls(lists, pa.array(places_in_lists(lists.lengths)))

    @property
    def _are_integers(self) -> bool:
        return pa.types.is_integer(self.actions.type) and self.actions.type != pa.uint64()

    @cached_property
    def labels(self) -> pa.DictionaryArray:
        return columns.labels(self.actions)

    @cached_property
    def fingerprints(self) -> Array:
        """By entry. That of an integer, or of its text, is the integer."""
        if self._are_integers:
            return hashing.fingerprints(columns.flat(self.actions).cast(pa.int64()))
        return fingerprints_of(self.labels)

    def has_null(self) -> Bools:
        """By row."""
        actions = self.actions if self._are_integers else self.labels
        if not actions.null_count:
            return np.zeros(len(self.lists.lengths), bool)
        return self.lists.rows_with(actions.is_null().to_numpy(zero_copy_only=False))

    def names(self, entries: Ints) -> pa.Array:
        return columns.text(columns.take(self.actions if self._are_integers else self.labels, entries))

    def locate(self, action: pa.DictionaryArray) -> Located:
        """`action` has each row's logged action."""
        if not self._are_integers:
            action = columns.as_among(action, self.labels.dictionary)
        longest = int(self.lists.lengths.max(initial=0))
        slot_count = 1 << (_SLOTS_PER_ENTRY * longest).bit_length()  # a power of two, so that a mask picks a slot
        slots = np.full(slot_count, -1)
        return Located(*_located(self.lists.offsets, self.fingerprints, fingerprints_of(action), slots))

    def under(self, distribution: Distribution) -> Floats:
        """Each entry's probability, under a policy that has its own list of actions."""
        actions = columns.look_up(self.labels, distribution.actions)
        known = np.flatnonzero(actions >= 0)
        probs = np.zeros(len(actions))
        if len(known):
            contexts = self.lists.spread(distribution.contexts)
            probs[known] = pick(distribution.probs, contexts[known], actions[known])
        return probs


def fingerprints_of(labels: pa.DictionaryArray) -> Array:
    """A null gets 0."""
    by_code = np.zeros(len(labels.dictionary) + 1, np.uint64)
    if len(labels.dictionary):
        by_code[:-1] = hashing.fingerprints(labels.dictionary.cast(pa.binary()))
    return by_code[columns.codes(labels)]


@kernel
def _located(offsets: Ints, fingerprints: Array, logged: Array, slots: Ints) -> tuple[Ints, Bools]:
    """One pass, with an open hash table of entries. A slot that holds an earlier row's entry counts as free."""
    entry_of_row = np.full(len(logged), -1)
    has_repeat = np.zeros(len(logged), np.bool_)
    mask = len(slots) - 1
    for row in range(len(logged)):
        start = offsets[row]
        for entry in range(start, offsets[row + 1]):
            fingerprint = fingerprints[entry]
            if fingerprint == logged[row]:
                entry_of_row[row] = entry
            slot = np.int64((fingerprint * _SPREADING_MULTIPLIER) >> np.uint64(32)) & mask
            while slots[slot] >= start and fingerprints[slots[slot]] != fingerprint:
                slot = (slot + 1) & mask
            if slots[slot] >= start:
                has_repeat[row] = True
            slots[slot] = entry
    return entry_of_row, has_repeat
