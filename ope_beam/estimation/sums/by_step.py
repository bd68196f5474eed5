"""Sums a batch's weights and per-step terms into grids. `grid` says what they hold, and why."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from ope_beam.arrays import NO_SCALE, SAFE_LOG, Floats, Ints, max_by, starts_of
from ope_beam.compiled import as_input, kernel
from ope_beam.episodes.flat import Weights
from ope_beam.episodes.layout import Layout
from ope_beam.estimation.sums.cells import Cells
from ope_beam.estimation.sums.grid import ENDED, WEIGHT, PartialGrid, SomeGroups, groups_for
from ope_beam.estimation.sums.segments import StepSums

_NO_FACTOR = np.empty(0)


class StepPlaces:
    """Where each step of a batch goes in a grid: its row is its cell's first plus t. All policies share it."""

    def __init__(self, layout: Layout, cells: Cells, groups: Ints) -> None:
        self.layout = layout
        self.log_sample_weights = None if cells.sample_weights is None else layout.by_episode(cells.log_sample_weights)
        self.lengths = max_by(cells.codes, layout.lengths, cells.size, 0).astype(np.int64)
        self.row_count = int(self.lengths.sum())
        self.first_rows = starts_of(self.lengths)[cells.codes]  # by episode
        self.groups = SomeGroups.of(groups, groups_for(self.lengths))
        self.one_group = SomeGroups.of(groups, 1)

    def sum(self, weights: Weights, terms: Mapping[str, Floats]) -> StepSums:
        """`terms` gives each per-step term's x_t, by label."""
        logs = weights.log if self.log_sample_weights is None else weights.log + self.log_sample_weights
        if _need_no_scale(logs):
            scale = np.zeros(self.row_count)
            weight = weights.step if self.log_sample_weights is None else np.exp(logs)
        else:
            scale = max_by(self._rows, logs, self.row_count)
            weight = np.exp(logs - scale[self._rows])
        return StepSums(
            weights=self._grid(self.groups, scale, weight, power=1, terms=terms),
            squares=self._grid(self.one_group, scale, weight, power=2, terms={}),
        )

    @cached_property
    def _rows(self) -> Ints:
        return self.layout.by_episode(self.first_rows) + self.layout.by_step(np.arange(self.layout.longest))

    def _grid(
        self, groups: SomeGroups, scale: Floats, weight: Floats, power: int, terms: Mapping[str, Floats]
    ) -> PartialGrid:
        labels = [ENDED, WEIGHT, *terms]
        width = len(groups.held)
        first_slots = self.first_rows * width + groups.places
        sums = np.zeros((len(labels), self.row_count * width))
        ended, total, *products = sums
        np.add.at(ended, first_slots + (self.layout.lengths - 1) * width, self.layout.last(weight) ** power)
        factors = [weight if power == 2 else _NO_FACTOR, *terms.values()]
        for column, factor in zip([total, *products], factors):
            _add_steps(as_input(weight), as_input(factor), self.layout.widths, first_slots, width, column)
        has_weight = total.reshape(self.row_count, width).any(axis=1)
        scale = np.where(has_weight, scale, NO_SCALE)
        powers = np.full(len(labels), power)
        return PartialGrid(
            labels, powers, self.lengths, scale, sums.reshape(len(labels), -1, width), groups.held, groups.out_of
        )


@kernel
def _add_steps(weight: Floats, factor: Floats, widths: Ints, first_slots: Ints, stride: int, sums: Floats) -> None:
    """Adds weight times factor of each episode's step t to its first slot plus t strides. `widths` is the layout's."""
    offset = 0
    for step in range(len(widths)):
        for rank in range(widths[step]):
            row = np.uintp(offset + rank)
            product = weight[row] * factor[row] if len(factor) else weight[row]
            sums[np.uintp(first_slots[rank] + step * stride)] += product
        offset += widths[step]


def _need_no_scale(log_weights: Floats) -> bool:
    if not log_weights.max() < SAFE_LOG:
        return False
    if log_weights.min() > -SAFE_LOG:
        return True
    return np.array_equal(log_weights <= -SAFE_LOG, log_weights == -np.inf)  # the tiny ones are all exactly 0
