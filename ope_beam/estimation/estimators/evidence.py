"""The argument of every estimator: one policy's weights and one metric's rewards, over a batch of episodes.

Notation, for one episode with steps t = 0 ... last:

    rho_t   the ratio: the target's probability of the logged action over the logger's
    W_t     the weight: rho_0 ... rho_t, with W_-1 = 1. A finished episode keeps its last weight
    g, r_t  the discount and the reward;  G = sum_t g^t r_t is the return
    q, v    a model's value of (s_t, a_t) and of s_t under the target; 0 after the end
    d_t     the TD error: r_t + g v_(t+1) - q_t
    u       the marginal ratio: the target's discounted visits to (s_t, a_t) over the log's visits

At the last step of an episode that was cut off, the next state is unknown. There d and u are 0, and v stands for the
rest.
"""

from functools import cached_property

import numpy as np

from ope_beam.arrays import Floats
from ope_beam.episodes.flat import Episodes, Metric, Weights, model_key

_OF_ONE_METRIC = ("q", "v", "mean_reward", "cut_error", "rival_q", "rival_v")


class Evidence:
    """Arrays have a value per step, or where `total` has summed them, per episode."""

    def __init__(self, episodes: Episodes, weights: Weights, metric: Metric) -> None:
        self.episodes = episodes
        self.config = episodes.config
        self.layout = episodes.layout
        self.total = episodes.layout.total
        self.discounted = episodes.discounted
        self.weights = weights
        self.metric = metric

    @property
    def is_first_metric(self) -> bool:
        return self.metric.name == self.config.summed_metrics[0]

    def has(self, role: str) -> bool:
        """Whether the policy has this column."""
        return self._key(role) in self.episodes.columns

    def column(self, role: str) -> Floats:
        return self.episodes.columns[self._key(role)]

    def _key(self, role: str) -> str:
        index = self.config.summed_metrics.index(self.metric.name) if role in _OF_ONE_METRIC else 0
        return model_key(role, self.weights.policy, index)

    @cached_property
    def ratio(self) -> Floats:
        """rho_t."""
        return np.exp(self.weights.log_ratio)

    @cached_property
    def start_value(self) -> Floats:
        """v_0."""
        return self.layout.first(self.column("v"))

    @cached_property
    def td_error(self) -> Floats:
        """d_t."""
        if self.layout.longest == 1:
            return self.episodes.before_cuts(self.metric.reward - self.column("q"))
        td_error = self.layout.following(self.column("v"))
        td_error *= self.config.discount
        td_error += self.metric.reward
        td_error -= self.column("q")
        return self.episodes.before_cuts(td_error)

    @cached_property
    def u(self) -> Floats:
        return self.episodes.before_cuts(self.column("u"))

    @cached_property
    def discounted_td_error(self) -> Floats:
        """g^t d_t."""
        return self.discounted(self.td_error)
