"""The sums that a linear model is fitted on.

A step's *design* x is 1, then its features. phi(s, a) has a row for each action: x in the row of a, and 0 elsewhere.
phi' is that of the next step, and phi_0 that of the first. In a downsampled log, each sum has the sample weights in it.
A step whose next state was not logged is left out.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ope_beam.arrays import Floats, Ints, stable_order
from ope_beam.errors import InputError
from ope_beam.models.features import Features, Indicator, union, widened
from ope_beam.models.inputs import Inputs
from ope_beam.policies.distributions import Matrix, as_dense, as_sparse, slices

MAX_NUMBERS = 40_000_000
_CHUNK_NUMBERS = 1 << 21
_SPARSE = 10  # a design is, if it has this many terms for each that is not 0


@dataclass
class LinearSums:
    """Each array's shape starts with (folds, levels, actions + 1)."""

    squares: Floats  # (..., terms, terms) sum phi phi^T, of which only the blocks of one action are not 0
    onward: Floats  # (..., terms, actions + 1, terms) sum phi (E_target phi')^T; empty for bandits
    reward: Floats  # (..., terms, metrics) sum phi r
    start: Floats  # (..., terms) sum E_target phi_0, at level 0
    indicators: list[Indicator]  # the last of the terms

    @classmethod
    def of(cls, inputs: Inputs, policy: str) -> Self:
        settings, layout, indicators = inputs.settings, inputs.layout, inputs.features.indicators
        design = functools.partial(design_of, inputs.features, indicators=indicators)
        choices = inputs.choices(policy)
        terms = inputs.features.width(indicators) + 1
        shape = (settings.folds, settings.levels, choices.width)
        next_actions = 0 if settings.bandit else choices.width
        _check_size(shape, terms, next_actions)
        sums = cls(
            squares=np.zeros((*shape, terms, terms)),
            onward=np.zeros((*shape, terms, next_actions, terms)),
            reward=np.zeros((*shape, terms, len(inputs.rewards))),
            start=np.zeros((*shape, terms)),
            indicators=indicators,
        )

        def weighed(x: Floats, rows: Ints, weights: Floats | None) -> Floats:
            return x if weights is None else x * weights[rows, None]

        # The last index is for the actions that the policy does not know. They have probability 0, so :-1 skips it.
        next_row = layout.following(np.arange(layout.rows))
        is_sparse = terms > _SPARSE * (terms - len(indicators) + len(inputs.features.categories))
        onward_of = _sparse_onward if is_sparse else _dense_onward
        width = max(terms, choices.width) if is_sparse else choices.width * terms
        for place, rows in grouped((inputs.fold, inputs.level, choices.taken), shape, width):
            x = design(rows)
            weighed_x = weighed(x, rows, inputs.transition_weight)
            weighed_x = as_sparse(weighed_x) if is_sparse else weighed_x
            sums.squares[place] += weighed_x.T @ x
            sums.reward[place] += weighed_x.T @ np.column_stack([reward[rows] for reward in inputs.rewards])
            going_on = np.flatnonzero(next_row[rows])
            if len(going_on):
                after = next_row[rows[going_on]]
                probs = as_dense(choices.distribution.at(after))
                sums.onward[place][:, :-1] += onward_of(weighed_x[going_on], probs, design(after))
        if "ratio" in settings.models:
            width = max(choices.distribution.width, terms)
            for (fold,), rows in grouped((layout.first(inputs.fold),), (settings.folds,), width):
                x = weighed(design(rows), rows, inputs.sample_weight) * inputs.batch.is_start[rows, None]
                sums.start[fold, 0, :-1] += choices.distribution.at(rows).T @ x
        return sums

    @classmethod
    def merged(cls, items: Sequence[Self]) -> Self:
        indicators = union(item.indicators for item in items)
        *shape, terms, next_actions, _ = items[0].onward.shape
        _check_size(shape, terms - len(items[0].indicators) + len(indicators), next_actions)

        def total(name: str, term_axes: list[int]) -> Floats:
            alike = (widened(getattr(item, name), item.indicators, indicators, term_axes) for item in items)
            return functools.reduce(np.add, alike)

        return cls(
            squares=total("squares", [3, 4]),
            onward=total("onward", [3, 5]),
            reward=total("reward", [3]),
            start=total("start", [3]),
            indicators=indicators,
        )

    @property
    def size(self) -> int:
        return self.squares.nbytes + self.onward.nbytes


def _dense_onward(x: Floats, probs: Floats, next_x: Floats) -> Floats:
    """Shape (terms, actions, terms): the sum over the rows of x_i p_a x'_j."""
    expected = probs.T.copy()[:, None] * next_x.T.copy()  # with rows on the last axis, inner loops are long
    return np.moveaxis(expected @ x, 2, 0)


def _sparse_onward(x: Matrix, probs: Floats, next_x: Floats) -> Floats:
    """The same, at a cost that follows the terms that are not 0."""
    sparse_next = as_sparse(next_x)
    return np.stack([(x.T @ sparse_next.multiply(column[:, None])).toarray() for column in probs.T], axis=1)


def _check_size(shape: Sequence[int], terms: int, next_actions: int) -> None:
    numbers = math.prod(shape) * terms**2 * max(next_actions, 1)
    if numbers > MAX_NUMBERS:
        raise InputError(
            f"A linear fit with these features, states, actions, steps and folds needs {numbers:,} numbers. The "
            f"limit is {MAX_NUMBERS:,}. Use fewer features or folds. Without --fit ratio, --q-model also avoids it. "
            "If the features say enough without the log's state, give --column state=."
        )


def design_of(features: Features, rows: Ints, indicators: Sequence[Indicator]) -> Floats:
    return np.column_stack([np.ones(len(rows)), features.at(rows, indicators)])


def grouped(codes: tuple[Ints, ...], shape: tuple[int, ...], width: int) -> Iterator[tuple[tuple[int, ...], Ints]]:
    """The rows that share each combination of codes, so few at a time that `width` numbers for each are not many."""
    groups = np.ravel_multi_index(codes, shape)
    sizes = np.bincount(groups)
    used = np.flatnonzero(sizes)
    for group, members in zip(used, np.split(stable_order(groups, math.prod(shape)), np.cumsum(sizes[used]))):
        place = tuple(map(int, np.unravel_index(group, shape)))
        for part in slices(len(members), width, _CHUNK_NUMBERS):
            yield place, members[part]
