"""Each term's value without each hash group of episodes in turn."""

import numpy as np

from ope_beam.arrays import Floats, starts_of
from ope_beam.estimation.estimators.terms import step_label
from ope_beam.estimation.sums.grid import COUNT, WEIGHT, Grid


class Jackknife:
    """For one policy and metric. `by_episode` holds the terms with a value per episode, and `by_step` the others."""

    def __init__(self, by_episode: Grid | None, by_step: Grid | None, metric: str) -> None:
        self._by_episode = by_episode
        self.by_step = by_step
        self.metric = metric
        self._replicates: dict[tuple[str, int], Floats] = {}
        self._step_weights: dict[int, Floats] = {}

    @property
    def by_episode(self) -> Grid:
        assert self._by_episode, "only sums with clusters or with steps have groups"
        return self._by_episode

    def is_per_step(self, label: str) -> bool:
        return self.by_step is not None and step_label(label, self.metric) in self.by_step.labels

    def has(self, label: str) -> bool:
        return self._by_episode is not None and (label in self._by_episode.labels or self.is_per_step(label))

    def groups_of(self, label: str) -> int:
        """How many groups a term's sums are kept in."""
        return self.by_step.groups if self.by_step and self.is_per_step(label) else self.by_episode.groups

    def replicates(self, label: str, groups: int) -> Floats:
        """Shape (cells, groups). For one group, nothing is left out: that is the term's value."""
        if (label, groups) not in self._replicates:
            compute = self._per_step if self.is_per_step(label) else self._per_episode
            self._replicates[label, groups] = compute(label, groups)
        return self._replicates[label, groups]

    def _per_episode(self, label: str, groups: int) -> Floats:
        grid = self.by_episode
        denominator = WEIGHT if grid.is_weighted(label) else COUNT
        return _without_each(grid.column(label, groups)) / _without_each(grid.column(denominator, groups))

    def _per_step(self, label: str, groups: int) -> Floats:
        """sum_t (sum W_t x_t / sum W_t)."""
        grid = self.by_step
        assert grid
        if groups not in self._step_weights:
            weights = grid.with_finished(groups)
            # The factor that takes a numerator from the grid's unit to that of these weights, over their sum.
            self._step_weights[groups] = np.exp(grid.scale[:, None] - weights.log_unit) / _without_each(weights.sums)
        numerators = _without_each(grid.column(step_label(label, self.metric), groups))
        return np.add.reduceat(numerators * self._step_weights[groups], starts_of(grid.lengths), axis=0)


def _without_each(sums: Floats) -> Floats:
    """Each row's total without each column. Subtracting from the total would lose all beside one huge weight."""
    if sums.shape[1] == 1:
        return sums
    result = np.zeros_like(sums)
    np.cumsum(sums[:, :-1], axis=1, out=result[:, 1:])  # the columns before
    result[:, :-1] += np.cumsum(sums[:, :0:-1], axis=1)[:, ::-1]  # and those after
    return result
