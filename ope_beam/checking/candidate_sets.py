"""Checks each row's lists against its candidates, and reduces them to a few numbers, so that no list travels further.

`values/lists.py` explains *entries*. Where the log has no `candidates`, the first list that is seen numbers them.
"""

from functools import cached_property

import numpy as np
import pyarrow as pa

from ope_beam.arrays import Array, Bools, Floats, Ints
from ope_beam.checking.row_batch import RowBatch
from ope_beam.checking.steps import AUDITED_ACTION, AUDITED_BAND, CLASS_PROBS
from ope_beam.policies import classes
from ope_beam.policies.candidates import Candidates
from ope_beam.policies.listed import Listed
from ope_beam.tally.facts import FactTopic
from ope_beam.tally.faults import FaultKind
from ope_beam.values import nesting
from ope_beam.values.lists import LIST_OF_NUMBERS, Lists, numbers_of


class CandidateSets:
    candidates: Candidates  # these two are set by the first call of `aligned`
    _taken: Ints  # each row's entry with its logged action; -1 in a faulty row

    def __init__(self, batch: RowBatch) -> None:
        self.batch = batch
        self._reference = ""  # what sets the lists' lengths, in words

    @cached_property
    def offered(self) -> Candidates | None:
        """The log's own, for a policy to look at. They are checked only once a list is laid beside them."""
        batch = self.batch
        if batch.has("candidates") and nesting.is_list(batch.table[batch.roles.columns["candidates"]].type):
            return self._stored
        return None

    @cached_property
    def _stored(self) -> Candidates:
        return self.batch.read("candidates", Candidates.of, "a list of actions for each step")

    def probabilities(self, listed: Listed, key: str | None, policy: str) -> Floats:
        """By entry. `key` is the role of the column that they come from; None if they come from code."""
        words = self._in_words(key) if key else f"the output of the policy {policy!r}"
        for kind, is_bad in listed.faults.items():
            self.batch.flag(key, is_bad, kind, words=words)
        return self.aligned(listed.lists, listed.probs, key, words)

    def aligned(self, lists: Lists, entries: Floats, key: str | None, words: str) -> Floats:
        """With one entry for each candidate. A row of another length gets a fault."""
        if not self._reference:
            self._check_candidates(lists, words)
        candidate_lists = self.candidates.lists
        both = f"{words} and {self._reference}"
        self.batch.flag(key, lists.lengths != candidate_lists.lengths, FaultKind.LISTS_DIFFER_IN_LENGTH, words=both)
        return candidate_lists.refitted(entries, lists, np.nan)

    def of_logged(self, entries: Array) -> Array:
        """Each row's entry for its logged action. A faulty row gets any."""
        return entries[self._taken] if len(entries) else np.zeros(len(self._taken), entries.dtype)

    @cached_property
    def q_values(self) -> Floats:
        """By entry."""
        lists, values = self.batch.read("q_values", numbers_of, LIST_OF_NUMBERS)
        words = self._in_words("q_values")
        self.batch.flag("q_values", lists.lengths == 0, FaultKind.LIST_EMPTY, words=words)
        self.batch.flag("q_values", ~np.isfinite(lists.total(values)), FaultKind.LIST_NOT_FINITE, words=words)
        return self.aligned(lists, values, "q_values", words)

    def add_choices(self, policy: str, listed: Listed) -> None:
        """For --fit. A model can tell actions apart only if they are the same in every row."""
        batch = self.batch
        if batch.has("candidates"):
            return
        lengths = np.unique(listed.lists.lengths[batch.faults.is_sound()])
        if len(lengths) > 1:
            batch.note_fact(FactTopic.LIST_LENGTH, "several")
            return
        if len(lengths) == 1:
            length = int(lengths[0])
            batch.note_fact(FactTopic.LIST_LENGTH, str(length))
            fixed = Lists.of_lengths(np.full(len(self._taken), length))
            probs = fixed.refitted(listed.unexplored, listed.lists, np.nan)
            choices = pa.FixedSizeListArray.from_arrays(probs, length)
        else:  # without a sound row, the length is unknown
            choices = pa.nulls(len(self._taken))
        batch.checked[f"choice:{policy}"] = choices
        batch.checked[f"action:{policy}"] = (self._taken - self.candidates.lists.starts).astype(np.int32)

    def add_classes(self, loggers_probs: Floats) -> None:
        """For the audit, which must wait until repeated rows and invalid episodes are gone."""
        candidates = self.candidates
        groups = classes.hashed_groups(candidates.fingerprints)
        classified = classes.classified(candidates.lists.offsets, loggers_probs, groups, classes.HASHED_GROUPS)
        probs = classified.probs.astype(np.float32)
        is_found = self._taken >= 0
        self.batch.checked[CLASS_PROBS] = pa.FixedSizeListArray.from_arrays(probs.ravel(), probs.shape[1])
        self.batch.checked[AUDITED_BAND] = self.of_logged(classified.bands)
        self.batch.checked[AUDITED_ACTION] = candidates.names(pa.array(self._taken, mask=~is_found))

    def _check_candidates(self, first_lists: Lists, words: str) -> None:
        batch = self.batch
        is_stored = batch.has("candidates")
        self.candidates = self._stored if is_stored else Candidates.numbered(first_lists)
        self._reference = self._in_words("candidates") if is_stored else words
        self._taken, has_repeat = self.candidates.locate(batch.action)
        is_outside: Bools = self._taken < 0
        if not is_stored:
            batch.flag("action", is_outside, FaultKind.NOT_AN_INDEX, words=words)
            return
        batch.flag("candidates", self.candidates.lists.lengths == 0, FaultKind.EMPTY)
        batch.flag("candidates", self.candidates.has_null(), FaultKind.CANDIDATE_EMPTY)
        batch.flag("candidates", has_repeat, FaultKind.CANDIDATE_REPEATED)
        batch.flag("action", is_outside, FaultKind.NOT_A_CANDIDATE, words=self._reference)

    def _in_words(self, key: str) -> str:
        return f"column {self.batch.roles.columns[key]!r}"
