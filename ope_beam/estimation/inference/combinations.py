"""The value and the standard error of any linear combination of terms.

The error is exact, from the terms' moments, unless episodes are clustered or a term is normalized step by step. Then it
comes from a jackknife over hash groups.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ope_beam.arrays import Floats
from ope_beam.config import Config
from ope_beam.estimation.estimators.terms import Combination
from ope_beam.estimation.inference.estimate import Estimate
from ope_beam.estimation.inference.jackknife import Jackknife
from ope_beam.estimation.inference.jumps import Reach, jumps_among, jumps_of
from ope_beam.estimation.sums.grid import COUNT
from ope_beam.estimation.sums.moments import RatioMoments

# An error or a variance this small, relative to what it came from, is rounding.
_ROUNDED_ERROR = 1e-12
_ROUNDED_VARIANCE = 1e-14


class _Deviations(NamedTuple):
    values: Floats  # (cells, groups) the estimate without each group, minus their mean; 0 for an empty group
    groups: Floats  # (cells,) how many are not empty


class Combinations:
    """Of the terms in `moments`. `jackknives` has theirs by the prefix of their labels, which may be empty."""

    def __init__(self, config: Config, moments: RatioMoments, jackknives: Mapping[str, Jackknife]) -> None:
        self.config = config
        self.moments = moments
        self.episodes = moments.count
        self.jackknives = jackknives
        self.jackknife = jackknives[""]
        self._values: dict[str, Floats] = {}

    def estimate(self, combination: Combination) -> Estimate:
        parts = [times(factor, self._value(label)) for label, factor in combination.items()]
        value = sum(parts[1:], parts[0].copy())
        if self._needs_jackknife(combination):
            deviations, groups = self._deviations(combination)
            variance = (deviations**2).sum(axis=1) * (groups - 1) / groups
            degrees_of_freedom = groups - 1
            if self.config.cluster:
                degrees_of_freedom = np.minimum(degrees_of_freedom, self.effective_clusters(COUNT) - 1)
        else:
            variance = self._exact_covariance(combination, combination)
            degrees_of_freedom = self.moments.effective_size - 1

        error = np.sqrt(variance)
        rounding = _ROUNDED_ERROR * sum(map(np.abs, parts))
        error[error <= rounding] = 0
        value[np.isinf(value)] = np.nan
        value[(error == 0) & (np.abs(value) <= rounding)] = 0
        error[np.isinf(error) | np.isnan(value) | (degrees_of_freedom <= 0)] = np.nan
        progress = self.episodes / self.config.anytime if self.config.anytime else None
        return Estimate(value, error, degrees_of_freedom, progress)

    def mean(self, label: str) -> Estimate:
        """Of one term with a value per episode, allowing for the jumps among its own scores."""
        jumps = jumps_of(self.moments.shape(label)).scaled(1 / self.episodes)
        return replace(self.estimate({label: 1.0}), jumps=jumps)

    def covariances(self, combinations: Sequence[Combination]) -> Floats:
        """Shape (cells, combinations, combinations)."""
        if not any(map(self._needs_jackknife, combinations)):
            return np.array([[self._exact_covariance(a, b) for a in combinations] for b in combinations]).T
        shared_groups = min(map(self._groups, combinations))
        deviations = [self._deviations(combination, shared_groups) for combination in combinations]
        values = np.array([each.values for each in deviations])
        return np.einsum("acg,bcg,c->cab", values, values, 1 - 1 / deviations[0].groups)

    def effective_clusters(self, size: str) -> Floats:
        """(sum n)^2 / sum n^2, where n is the `COUNT` or the `WEIGHT` of each hash group of clusters."""
        grid = self.jackknife.by_episode
        sizes = grid.column(size, grid.groups)
        return sizes.sum(axis=1) ** 2 / (sizes**2).sum(axis=1)

    def cluster_jumps(self, combination: Combination) -> Reach:
        """How far one more unusual cluster would move an estimate, going by those in the log."""
        deviations = self._deviations(combination)
        return jumps_among(-deviations.values, deviations.groups)

    def design_effect(self, label: str) -> Floats:
        """By what factor the clusters raise a term's variance."""
        return self.estimate({label: 1.0}).error ** 2 / self.moments.covariance(label, label)

    def error_without_clusters(self, combination: Combination) -> Floats:
        """For terms with a value per episode."""
        return np.sqrt(self._exact_covariance(combination, combination))

    def deviations(self, combination: Combination) -> Floats | None:
        """Shape (cells, groups): how it moves when each hash group is left out. None if a term is not kept by group."""
        if not all(jackknife.has(label) for jackknife, label in map(self._owner, combination)):
            return None
        return self._deviations(combination).values

    def is_per_step(self, label: str) -> bool:
        jackknife, own_label = self._owner(label)
        return jackknife.is_per_step(own_label)

    def _owner(self, label: str) -> tuple[Jackknife, str]:
        """The jackknife that has a term, and the term's label there."""
        prefix = max(filter(label.startswith, self.jackknives), key=len)
        return self.jackknives[prefix], label.removeprefix(prefix)

    def _value(self, label: str) -> Floats:
        if label not in self._values:
            jackknife, own_label = self._owner(label)
            if jackknife.is_per_step(own_label):
                self._values[label] = jackknife.replicates(own_label, 1)[:, 0]
            else:
                self._values[label] = self.moments.value(label)
        return self._values[label]

    def _needs_jackknife(self, combination: Combination) -> bool:
        return bool(self.config.cluster) or any(map(self.is_per_step, combination))

    def _exact_covariance(self, first: Combination, second: Combination) -> Floats:
        pairs = [times(a * b, self.moments.covariance(i, j)) for i, a in first.items() for j, b in second.items()]
        total = sum(pairs[1:], pairs[0])
        cancels = np.isfinite(total) & (np.abs(total) <= _ROUNDED_VARIANCE * sum(map(np.abs, pairs)))
        return np.where(cancels, 0, total)

    def _groups(self, combination: Combination) -> int:
        return min(jackknife.groups_of(label) for jackknife, label in map(self._owner, combination))

    def _deviations(self, combination: Combination, groups: int | None = None) -> _Deviations:
        groups = groups or self._groups(combination)
        is_used = self.jackknife.by_episode.column(COUNT, groups) > 0
        replicates = np.zeros(is_used.shape)
        if groups > 1:
            for label, factor in combination.items():
                jackknife, own_label = self._owner(label)
                replicates += times(np.reshape(factor, (-1, 1)), jackknife.replicates(own_label, groups))
        used = is_used.sum(axis=1).astype(float)
        mean = np.where(is_used, replicates, 0).sum(axis=1) / used
        return _Deviations(np.where(is_used, replicates - mean[:, None], 0), used)


def times(factor: Floats | float, values: Floats) -> Floats:
    """A setting that was not chosen must not spoil the result by being undefined."""
    if isinstance(factor, float):
        return factor * values
    return np.where(factor == 0, 0, factor * values)
