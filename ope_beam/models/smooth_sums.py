"""The sums that a smooth model is fitted on.

phi(s, a) has an entry for each slot and centre: the action's share of the slot times the state's share of the centre.
phi' is that of the next step, and phi_0 that of the first. In a downsampled log, each sum has the sample weights in it.
The sums pool all steps, so their size does not grow with a horizon as those of a linear model do.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Any, Self

import numpy as np

from ope_beam.arrays import Floats, Ints
from ope_beam.errors import InputError
from ope_beam.models.actions import Slots, slots_of
from ope_beam.models.basis import SmoothBasis
from ope_beam.models.inputs import Inputs
from ope_beam.models.linear_sums import MAX_NUMBERS, grouped
from ope_beam.models.settings import FitSettings

_NUMBERS_PER_ROW = 4096  # this makes `grouped` give so few rows at a time that their shares stay in cache


class Sequel(IntEnum):
    """What follows a step. Those that a log cannot have are left off the end."""

    END = 0
    MOVE = 1
    HORIZON = 2  # the step is the last that counts


_CUT = len(Sequel)  # the episode goes on, but its next state was not logged


@dataclass
class SmoothSums:
    """Each array's first axis is the fold. n is the length of phi. A step at a cut is only in `cuts`."""

    squares: Floats  # (sequels, groups, span x centres, the same) sum phi phi^T, for the slots that are not 0
    onward: Floats  # (n, n) sum phi (E_target phi')^T; empty for bandits
    reward: Floats  # (sequels, n, metrics) sum phi r
    start: Floats  # (n) sum E_target phi_0
    cuts: Floats  # (n) sum phi
    by_level: Floats  # (levels, n) sum phi; empty without a horizon
    steps: Floats  # () their number, without sample weights
    lowest: Floats  # (metrics) of the rewards and 0
    highest: Floats
    basis: SmoothBasis

    @classmethod
    def of(cls, inputs: Inputs, policy: str, basis: SmoothBasis) -> Self:
        settings = inputs.settings
        slots = slots_of(inputs, policy, basis.knots)
        sums = cls._zeros(inputs, slots, basis)
        rewards = np.column_stack(inputs.rewards)
        next_row = inputs.layout.following(np.arange(inputs.layout.rows))
        codes = inputs.fold, _sequels(inputs, next_row), slots.first
        for (fold, sequel, group), rows in in_small_groups(codes, (settings.folds, _CUT + 1, slots.groups + 1)):
            if group == slots.groups:  # the target never takes this action
                continue
            phi = joined(slots.logged(rows), basis.shares(inputs.features, rows))
            weighed = phi if inputs.sample_weight is None else phi * inputs.sample_weight[rows, None]
            entries = entries_of(group, slots.span, len(basis))
            if sequel == _CUT:
                sums.cuts[fold, entries] += weighed.sum(axis=0)
                continue
            sums.squares[fold, sequel, group] += weighed.T @ phi
            sums.reward[fold, sequel, entries] += weighed.T @ rewards[rows]
            sums.steps[fold] += len(rows)
            sums.lowest[fold] = np.minimum(sums.lowest[fold], rewards[rows].min(axis=0))
            sums.highest[fold] = np.maximum(sums.highest[fold], rewards[rows].max(axis=0))
            if sequel == Sequel.MOVE:
                after = next_row[rows]
                expected = joined(slots.target(after), basis.shares(inputs.features, after))
                sums.onward[fold, entries] += weighed.T @ expected
            if settings.has_horizon:
                levels, firsts = np.unique(inputs.level[rows], return_index=True)  # the rows are in order of level
                sums.by_level[fold, levels, entries] += np.add.reduceat(weighed, firsts)
        if "ratio" in settings.models or settings.is_long_run:
            sums._add_starts(inputs, slots)
        return sums

    @classmethod
    def _zeros(cls, inputs: Inputs, slots: Slots, basis: SmoothBasis) -> Self:
        settings = inputs.settings
        folds, metrics, size = settings.folds, len(settings.metrics), slots.count * len(basis)
        numbers = folds * settings.levels * size * metrics
        if numbers > MAX_NUMBERS:
            raise InputError(
                f"A smooth fit with this horizon and these folds and metrics needs {numbers:,} numbers. The limit is "
                f"{MAX_NUMBERS:,}. Give a shorter --horizon, or a --discount in its place."
            )
        sequels = _last_sequel(settings) + 1
        side = slots.span * len(basis)
        return cls(
            squares=np.zeros((folds, sequels, slots.groups, side, side)),
            onward=np.zeros((folds, size, 0 if settings.bandit else size)),
            reward=np.zeros((folds, sequels, size, metrics)),
            start=np.zeros((folds, size)),
            cuts=np.zeros((folds, size)),
            by_level=np.zeros((folds, settings.levels if settings.has_horizon else 0, size)),
            steps=np.zeros(folds),
            lowest=np.zeros((folds, metrics)),
            highest=np.zeros((folds, metrics)),
            basis=basis,
        )

    def _add_starts(self, inputs: Inputs, slots: Slots) -> None:
        weights = inputs.layout.first(inputs.weighed(np.ones(inputs.layout.rows))) * inputs.batch.is_start
        for (fold,), rows in in_small_groups((inputs.layout.first(inputs.fold),), (inputs.settings.folds,)):
            shares = self.basis.shares(inputs.features, rows) * weights[rows, None]
            self.start[fold] += (slots.target(rows).T @ shares).ravel()

    @classmethod
    def merged(cls, items: Sequence[Self]) -> Self:
        def combined(name: str) -> Any:
            operation = {"lowest": np.minimum, "highest": np.maximum}.get(name, np.add)
            return functools.reduce(operation, (getattr(item, name) for item in items))

        arrays = {field.name: combined(field.name) for field in fields(cls) if field.name != "basis"}
        return cls(**arrays, basis=items[0].basis)

    @property
    def size(self) -> int:
        return self.squares.nbytes + self.onward.nbytes + self.by_level.nbytes


def _last_sequel(settings: FitSettings) -> Sequel:
    if settings.bandit:
        return Sequel.END
    return Sequel.HORIZON if settings.has_horizon else Sequel.MOVE


def _sequels(inputs: Inputs, next_row: Ints) -> Ints:
    sequels = np.where(next_row > 0, Sequel.MOVE, Sequel.END)
    if inputs.is_cut is not None:
        sequels[inputs.is_cut] = _CUT
    if inputs.settings.has_horizon:
        sequels[inputs.level == inputs.settings.levels - 1] = Sequel.HORIZON
    return sequels


def in_small_groups(codes: tuple[Ints, ...], shape: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], Ints]]:
    return grouped(codes, shape, _NUMBERS_PER_ROW)


def joined(of_slots: Floats, of_centres: Floats) -> Floats:
    """phi from the two kinds of shares, with a row per step."""
    if of_slots.shape[1] == 1:  # its share is 1
        return of_centres
    return (of_slots[:, :, None] * of_centres[:, None, :]).reshape(len(of_slots), -1)


def entries_of(group: int, span: int, centres: int) -> slice:
    """Those of phi that are not 0 for an action whose first slot is `group`."""
    return slice(group * centres, (group + span) * centres)
