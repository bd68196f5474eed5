"""When within their episodes the weights spread, and how much reward is still to come by then.

`widening` pairs the final weight with the whole return. These figures say how far that overstates, or understates, the
scores of an estimator that weighs step by step.
"""

from functools import cached_property

import numpy as np

from ope_beam.arrays import Floats, starts_of
from ope_beam.estimation.estimators.discounting import discounted_steps
from ope_beam.estimation.estimators.importance import logged
from ope_beam.estimation.inference.jumps import jumps_of
from ope_beam.estimation.inference.overlap import WeightsByStep, weights_by_step
from ope_beam.estimation.inference.statistics import Statistics
from ope_beam.estimation.sums.grid import WEIGHT


class Timing:
    """Of one policy and metric, in a log of episodes."""

    def __init__(self, statistics: Statistics) -> None:
        self.statistics = statistics
        self.config = statistics.config

    @cached_property
    def reward_span(self) -> Floats:
        """The range of one step's reward, with 0 in it."""
        rewards = self.statistics.metric_sums.rewards
        return np.maximum(rewards.highest, 0) - np.minimum(rewards.lowest, 0)

    @cached_property
    def longest_over_mean(self) -> Floats:
        """Of the episodes' discounted lengths."""
        longest = discounted_steps(self.config, end=self._lengths)
        return longest / discounted_steps(self.config, end=self.statistics.mean_length)

    @cached_property
    def lengthening(self) -> Floats:
        """The target's mean length over the logger's. It is the sum of the target's chances to reach each step."""
        grid = self.statistics.by_step.weights
        everyone = grid.with_finished(1)
        going_on = grid.column(WEIGHT, 1) * np.exp(grid.scale[:, None] - everyone.log_unit) / everyone.sums
        length = np.add.reduceat(np.nan_to_num(going_on[:, 0]), starts_of(self._lengths))
        return length / self.statistics.mean_length

    @cached_property
    def share_for_value(self) -> Floats:
        return self._share(np.sqrt(self._mean_square_weights))

    @cached_property
    def share_for_lift(self) -> Floats:
        return self._share(np.sqrt(np.fmax(self._mean_square_weights - 1, 0)))

    def _share(self, spread: Floats) -> Floats:
        """The largest, over the steps t, of (the spread of W_t) (the reward from t on), over (that of W_last) G."""
        starts = starts_of(self._lengths)
        largest = np.fmax.reduceat(spread * self._share_to_come, starts)
        return np.fmin(largest / spread[starts + self._lengths - 1], 1)

    @cached_property
    def _share_to_come(self) -> Floats:
        """Per step: at most how much of the return's spread is that of the rewards from there on."""
        cells, steps, discount = self._by_step.cells, self._by_step.steps, self.config.discount
        if discount == 1:
            variance_if_even = 1 - steps / self._lengths[cells]
        else:
            beyond = discount ** (2.0 * self._lengths[cells])
            variance_if_even = (discount ** (2.0 * steps) - beyond) / (1 - beyond)
        return_jumps = jumps_of(self.statistics.moments.shape(logged.name))
        if_at_once = discount**steps * (self.reward_span / return_jumps.size)[cells]
        return np.fmin(np.fmax(np.sqrt(variance_if_even), if_at_once), 1)

    @cached_property
    def _mean_square_weights(self) -> Floats:
        """Per step, for weights of mean 1."""
        return self.statistics.moments.effective_size[self._by_step.cells] / self._by_step.ess

    @cached_property
    def _by_step(self) -> WeightsByStep:
        return weights_by_step(self.statistics)

    @property
    def _lengths(self) -> Floats:
        """Of each cell's longest episode."""
        return self.statistics.by_step.weights.lengths
