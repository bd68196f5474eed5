"""A batch of whole episodes as flat numpy arrays, from which the estimators are computed.

`estimation/estimators/evidence.py` has the notation.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ope_beam.arrays import Array, Bools, Floats, Ints, Labels
from ope_beam.config import Config
from ope_beam.episodes.layout import Layout

GROUPS = 128  # of the jackknife


@dataclass
class Episodes:
    """Per-step arrays follow `layout`; per-episode arrays follow its ranks."""

    config: Config
    layout: Layout
    policies: Sequence[str]
    columns: Mapping[str, Floats]  # per step: "reward:METRIC", and "log_ratio:POLICY", "q:POLICY", ...
    segments: Mapping[str, Labels]
    groups: Ints | None  # each episode's jackknife group; None where every error is exact
    is_clustered: bool
    sample_weights: Floats | None  # s, per episode; None unless the log was downsampled
    hashes: Array | None  # of the episode ids, if the log has any
    cut_rows: Ints | None  # the last steps of the episodes that would have gone on; None if the log cannot have any
    flags: Callable[[str], Bools]  # for those of `columns` that are flags, such as "rounded:POLICY"
    is_start: Bools  # per episode: False for the later blocks of a long trajectory
    ids_at: Callable[[Ints], list[str | None]]

    @cached_property
    def discount(self) -> Floats:
        """g^t."""
        return self.layout.by_step(self.config.discount ** np.arange(self.layout.longest))

    def discounted(self, values: Floats) -> Floats:
        if self.config.discount == 1 or self.layout.longest == 1:
            return values
        return self.discount * values

    def before_cuts(self, per_step: Floats) -> Floats:
        """With 0 at the steps whose next state was not logged."""
        if self.cut_rows is None:
            return per_step
        kept = per_step.astype(float)
        kept[self.cut_rows] = 0
        return kept

    def weighed(self, per_step: Floats) -> Floats:
        """Times each step's sample weight."""
        return per_step if self.sample_weights is None else per_step * self._step_sample_weights

    @cached_property
    def _step_sample_weights(self) -> Floats:
        assert self.sample_weights is not None
        return self.layout.by_episode(self.sample_weights)

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        result = {}
        for name in self.config.summed_metrics:
            reward = reward_of(name, self.columns, self.layout)
            discounted = self.discounted(reward)
            result[name] = Metric(name, reward, discounted, self.layout.total(discounted))
        return result


def reward_of(metric: str, columns: Mapping[str, Floats], layout: Layout) -> Floats:
    """The one summed metric that has no column is the count of steps."""
    return columns[f"reward:{metric}"] if f"reward:{metric}" in columns else np.ones(layout.rows)


def model_key(role: str, policy: str, metric_index: int = 0) -> str:
    """The name of a column that a model gives. Those that the log itself has are for the first metric."""
    return f"{role}{metric_index or ''}:{policy}"


@dataclass
class Metric:
    name: str
    reward: Floats  # r_t
    discounted: Floats  # g^t r_t
    returns: Floats  # G


class Weights:
    """One policy's weights. They are accumulated as logs, so that an overflow at one step spoils no later one."""

    def __init__(self, episodes: Episodes, policy: str) -> None:
        self.policy = policy
        self.log_ratio = episodes.columns[f"log_ratio:{policy}"].astype(float, copy=False)
        self.log = episodes.layout.running_total(self.log_ratio)
        self.log_last = episodes.layout.last(self.log)
        self.step = np.exp(self.log)  # W_t
        self.last = episodes.layout.last(self.step)  # W_last
