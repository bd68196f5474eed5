"""Mergeable moments of ratios sum N / sum D, exact at any offset and any size of weights.

Each term is the mean of some x under a weight D, so N = D x. For a plain mean, D is 1. With the *residual*
e = D (x - pivot), where the pivot is the cell's ratio so far,

    ratio = pivot + sum e / sum D,        variance = sum e^2 / (sum D)^2.

Raw sums of squares would cancel at a large offset. To merge, a part moves to the common pivot: with
m = old pivot - new pivot, e becomes e + m D. So the sums of e^2 ... e^4 need those of every e^i D^j of their degree.

In a downsampled log, every D is multiplied by the episode's sample weight s. Then s itself is the last denominator,
and that of the plain means. The first is still 1, and counts the episodes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ope_beam.arrays import Floats, Ints, add_by, max_by
from ope_beam.compiled import as_input
from ope_beam.estimation.sums.cells import Cells
from ope_beam.estimation.sums.merging import require_same_labels
from ope_beam.estimation.sums.moment_kernels import add_moments, add_moved_gram, add_moved_powers
from ope_beam.estimation.sums.shape import Shape

# The denominators
UNWEIGHTED, POLICY_WEIGHT, BASELINE_WEIGHT = 0, 1, 2


class Ratio(NamedTuple):
    """The mean of `values` under one of the denominators."""

    values: Floats
    denominator: int = UNWEIGHTED


@dataclass
class RatioMoments:
    """A weight is held divided by exp(scale), so that it cannot overflow."""

    labels: list[str]
    over: Ints  # (terms,) each term's denominator
    plain: int  # the denominator of the plain means
    scale: Floats  # (cells, denominators)
    pivot: Floats  # (cells, terms)
    gram: Floats  # (cells, n, n) the sum of each product of two, among the terms' e and then the denominators' D
    third: Floats  # (cells, terms, 4) sum e^(3 - j) D^j
    fourth: Floats  # (cells, terms, 5) sum e^(4 - j) D^j

    @classmethod
    def of(cls, cells: Cells, terms: Mapping[str, Ratio], log_weights: Sequence[Floats] = ()) -> Self:
        """`log_weights` are those of the denominators after the first, without the cells' sample weights."""
        has_sample_weights = cells.sample_weights is not None
        plain = len(log_weights) + 1 if has_sample_weights else UNWEIGHTED
        over = np.array([term.denominator or plain for term in terms.values()], np.intp)
        variables = [cells.arrange(term.values) for term in terms.values()]

        scale = np.zeros((cells.size, 1 + len(log_weights) + has_sample_weights))
        for denominator, logs in enumerate(log_weights, 1):
            scale[:, denominator], weights = cells.scaled_weights(logs)
            variables.append(weights)
        if cells.sample_weights is not None:
            variables.append(cells.arrange(cells.sample_weights))

        moments = cls._zeros(list(terms), over, plain, scale)
        addresses = np.array([values.ctypes.data for values in variables], np.intp)
        add_moments(addresses, over, cells.counts, moments.pivot, moments.gram, moments.third, moments.fourth)
        return moments

    @classmethod
    def _zeros(cls, labels: list[str], over: Ints, plain: int, scale: Floats) -> Self:
        (size, denominators), terms = scale.shape, len(labels)
        gram = np.zeros((size, terms + denominators, terms + denominators))
        third, fourth = np.zeros((size, terms, 4)), np.zeros((size, terms, 5))
        return cls(labels, over, plain, scale, np.zeros((size, terms)), gram, third, fourth)

    @classmethod
    def merged(cls, parts: Sequence[Self], cells: Ints, size: int) -> Self:
        """`cells` gives the new cell of each of the parts' cells, in order."""
        require_same_labels([part.labels for part in parts])
        if any(part.plain != UNWEIGHTED for part in parts):
            parts = [part._with_sample_weights() for part in parts]
        first = parts[0]
        scale = max_by(cells, np.concatenate([part.scale for part in parts]), size)
        cells_by_part = np.split(cells.astype(np.intp), np.cumsum([len(part.scale) for part in parts]))
        shrinks = [np.exp(part.scale - scale[new_cells]) for part, new_cells in zip(parts, cells_by_part)]

        terms, over = len(first.labels), first.over.astype(np.intp)
        denominators, numerators = np.zeros((2, size, terms))
        for part, new_cells, shrink in zip(parts, cells_by_part, shrinks):
            times_one = part.gram[:, terms + UNWEIGHTED]  # the plain sums of each e and each D
            denominator = times_one[:, terms + over]
            add_by(denominators, new_cells, shrink[:, over] * denominator)
            add_by(numerators, new_cells, shrink[:, over] * (part.pivot * denominator + times_one[:, :terms]))

        merged = cls._zeros(first.labels, over, first.plain, scale)
        merged.pivot = _ratio(numerators, denominators)
        for part, new_cells, shrink in zip(parts, cells_by_part, shrinks):
            shift = as_input(part.pivot - merged.pivot[new_cells])
            add_moved_gram(as_input(part.gram), as_input(shrink), shift, over, new_cells, merged.gram)
            add_moved_powers(as_input(part.third), as_input(shrink), shift, over, new_cells, merged.third)
            add_moved_powers(as_input(part.fourth), as_input(shrink), shift, over, new_cells, merged.fourth)
        return merged

    def _with_sample_weights(self) -> Self:
        """Where the log had none, they are 1: a copy of the first denominator."""
        if self.plain != UNWEIGHTED:
            return self
        terms, plain = len(self.labels), self.scale.shape[1]
        variables = [*range(terms + plain), terms + UNWEIGHTED]
        return replace(
            self,
            over=np.where(self.over == UNWEIGHTED, plain, self.over),
            plain=plain,
            scale=self.scale[:, [*range(plain), UNWEIGHTED]],
            gram=self.gram[:, variables][:, :, variables],
        )

    def only(self, labels: Sequence[str]) -> Self:
        """The sums of some of the terms."""
        kept = [self.labels.index(label) for label in labels]
        variables = [*kept, *range(len(self.labels), self.gram.shape[1])]
        return replace(
            self,
            labels=list(labels),
            over=self.over[kept],
            pivot=self.pivot[:, kept],
            gram=self.gram[:, variables][:, :, variables],
            third=self.third[:, kept],
            fourth=self.fourth[:, kept],
        )

    @property
    def count(self) -> Floats:
        return self.total(UNWEIGHTED)

    @property
    def represented(self) -> Floats:
        """How many episodes the log's stand for: the sum of their sample weights."""
        return self.total(self.plain)

    @property
    def effective_size(self) -> Floats:
        """How many episodes of equal sample weight would say as much (Kish 1965)."""
        return self.ess(self.plain)

    def total(self, denominator: int) -> Floats:
        """sum D. For a policy's weight, the unit is the cell's largest."""
        return self.gram[:, len(self.labels) + UNWEIGHTED, len(self.labels) + denominator]

    def ess(self, denominator: int) -> Floats:
        """(sum D)^2 / sum D^2, and 0 where all weights are."""
        place = len(self.labels) + denominator
        return _ratio(self.total(denominator) ** 2, self.gram[:, place, place])

    def is_weighted(self, label: str) -> bool:
        return bool(self.over[self.labels.index(label)] != self.plain)

    def value(self, label: str) -> Floats:
        j = self.labels.index(label)
        return self.pivot[:, j] + self.gram[:, j, len(self.labels) + UNWEIGHTED] / self.total(self.over[j])

    def covariance(self, first: str, second: str) -> Floats:
        """Of two ratios, by the delta method, with n - 1."""
        i, j = self.labels.index(first), self.labels.index(second)
        totals = self.total(self.over[i]) * self.total(self.over[j])
        return self.gram[:, i, j] / totals * self.count / (self.count - 1)

    def shape(self, label: str) -> Shape:
        """Of the term's scores: its residuals over the mean denominator."""
        j = self.labels.index(label)
        unit = self.total(self.over[j]) / self.count
        sums = self.gram[:, j, j], self.third[:, j, 0], self.fourth[:, j, 0]
        return Shape(self.value(label), *(total / self.count / unit**power for power, total in enumerate(sums, 2)))

    def shape_as_factor(self, label: str) -> Shape:
        """Of a plain term x, as one factor of a score s x y whose other factor s y has the sample weight in it.

        The k-th moment is sum (s x)^k / sum s^k, about the mean. Times that of s y, it is the score's, whether the
        sampling went by x or by y.
        """
        j = self.labels.index(label)
        d = len(self.labels) + self.plain
        second = self.gram[:, j, j] / self.gram[:, d, d]
        third, fourth = (products[:, j, 0] / products[:, j, -1] for products in (self.third, self.fourth))
        return Shape(self.value(label), second, third, fourth)

    def effective_count(self, label: str) -> Floats:
        """(sum e^2)^2 / sum e^4: about how many episodes the term's error rests on."""
        j = self.labels.index(label)
        return self.gram[:, j, j] ** 2 / self.fourth[:, j, 0]


def _ratio(numerator: Floats, denominator: Floats) -> Floats:
    """0 where the denominator is."""
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)
