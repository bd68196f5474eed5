"""A policy's probabilities as a list per row, beside the row's candidates. `values/lists.py` explains *entries*.

A row with a bad list gets a fault, and probabilities that mean nothing.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ope_beam.arrays import Bools, Floats
from ope_beam.policies.softmax import softmax
from ope_beam.tally.faults import FaultKind
from ope_beam.values.lists import Lists

SUM_TOLERANCE = 1e-3  # leaves room for probabilities that were rounded when saved


@dataclass
class Listed:
    lists: Lists
    probs: Floats  # by entry
    faults: dict[FaultKind, Bools]  # the rows that have each
    before_exploring: Floats | None = None  # the probabilities without any epsilon, if there is one

    @classmethod
    def softmax(cls, lists: Lists, scores: Floats, temperature: float) -> Self:
        """exp(score / T), over its sum in the row. A score of minus infinity gives probability 0."""
        highest = lists.highest(scores)
        probs = softmax(lists.offsets, scores, highest, temperature)
        return cls(lists, probs, _faults_of_scores(lists, highest))

    @classmethod
    def greedy(cls, lists: Lists, scores: Floats) -> Self:
        """The highest score. Equal ones share the probability evenly, so that the order of a list does not matter."""
        highest = lists.highest(scores)
        is_best = scores == lists.spread(highest)
        probs = is_best * lists.spread(1 / lists.total(is_best))
        return cls(lists, probs, _faults_of_scores(lists, highest))

    @classmethod
    def as_given(cls, lists: Lists, probs: Floats) -> Self:
        """Scaled to sum to exactly 1."""
        totals = lists.total(probs)
        faults = {
            FaultKind.LIST_EMPTY: lists.lengths == 0,
            FaultKind.LIST_NOT_FINITE: ~np.isfinite(totals),
            FaultKind.LIST_NOT_PROBABILITIES: lists.rows_with(probs < 0) | (np.abs(totals - 1) > SUM_TOLERANCE),
        }
        return cls(lists, probs / lists.spread(totals), faults)

    def exploring(self, epsilon: float) -> Self:
        """With probability epsilon, any of the row's candidates."""
        probs = (1 - epsilon) * self.probs
        probs += self.lists.spread(epsilon / self.lists.lengths)
        return replace(self, probs=probs, before_exploring=self.unexplored)

    @property
    def unexplored(self) -> Floats:
        return self.probs if self.before_exploring is None else self.before_exploring


def _faults_of_scores(lists: Lists, highest: Floats) -> dict[FaultKind, Bools]:
    return {FaultKind.LIST_EMPTY: lists.lengths == 0, FaultKind.LIST_NOT_FINITE: ~np.isfinite(highest)}
