"""Continuous actions as models see them, and either kind of action as shares of a few *slots*.

A discrete action is one slot. A continuous one is shared between the two *knots* around it, by how near each is.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from ope_beam.arrays import Floats, Ints
from ope_beam.models.inputs import Choices, Inputs
from ope_beam.policies.distributions import as_dense


class ContinuousActions(NamedTuple):
    logged: Floats
    drawn: Floats  # (rows, draws) from the target

    @classmethod
    def of(cls, inputs: Inputs, policy: str) -> Self | None:
        """None if the policy's actions are discrete."""
        name = f"action:{policy}"
        if name not in inputs.batch or not pa.types.is_floating(inputs.batch.table[name].type):
            return None
        drawn = inputs.batch.ordered(f"choice:{policy}").flatten().to_numpy()
        return cls(inputs.batch[name], drawn.reshape(inputs.layout.rows, -1))


class Slots(ABC):
    count: int
    span: int  # how many neighbouring slots share one action
    first: Ints  # the first of these for each logged action; `groups` for an action that the policy does not know

    @property
    def groups(self) -> int:
        return self.count - self.span + 1

    @abstractmethod
    def logged(self, rows: Ints) -> Floats:
        """Shape (rows, span): the logged action's shares, from its first slot on."""

    @abstractmethod
    def target(self, rows: Ints) -> Floats:
        """Shape (rows, count): the mean shares of the target's actions."""


class _DiscreteSlots(Slots):
    span = 1

    def __init__(self, choices: Choices) -> None:
        self.distribution = choices.distribution
        self.count = len(choices.distribution.actions)
        self.first = choices.taken

    def logged(self, rows: Ints) -> Floats:
        return np.ones((len(rows), 1))

    def target(self, rows: Ints) -> Floats:
        return as_dense(self.distribution.at(rows))


class _KnotSlots(Slots):
    """An action beyond the outer knots counts as the nearest."""

    span = 2

    def __init__(self, actions: ContinuousActions, knots: Floats) -> None:
        self.drawn = actions.drawn
        self.knots = knots
        self.count = len(knots)
        self.places = self._places(actions.logged)
        self.first = np.minimum(self.places.astype(np.intp), self.count - 2)

    def logged(self, rows: Ints) -> Floats:
        share = self.places[rows] - self.first[rows]
        return np.column_stack([1 - share, share])

    def target(self, rows: Ints) -> Floats:
        distances = np.abs(self._places(self.drawn[rows])[..., None] - np.arange(self.count))
        return np.maximum(1 - distances, 0).mean(axis=1)

    def _places(self, actions: Floats) -> Floats:
        """2.25 is a quarter of the way from knot 2 to knot 3."""
        return np.interp(actions, self.knots, np.arange(self.count))


def slots_of(inputs: Inputs, policy: str, knots: Floats | None) -> Slots:
    actions = ContinuousActions.of(inputs, policy)
    if actions is None or knots is None:
        return _DiscreteSlots(inputs.choices(policy))
    return _KnotSlots(actions, knots)
