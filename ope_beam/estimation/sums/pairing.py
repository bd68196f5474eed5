"""Sums by hash group that all policies share, from which the errors of any two can be paired.

They are kept for the whole log only, and only for the terms that a headline can rest on. A clustered log needs none,
since all its terms are summed by group anyway.
"""

import zlib
from collections.abc import Mapping

import numpy as np

from ope_beam.arrays import NO_SCALE, SAFE_LOG, Floats, Ints, sum_by
from ope_beam.config import Config
from ope_beam.episodes.flat import GROUPS, Episodes, Weights
from ope_beam.estimation.estimators.catalog import ESTIMATORS, REPORTED
from ope_beam.estimation.estimators.importance import logged, self_normalized
from ope_beam.estimation.estimators.positions import position_based
from ope_beam.estimation.estimators.with_models import doubly_robust, marginal_doubly_robust, marginalized
from ope_beam.estimation.sums.grid import COUNT, WEIGHT, Grid
from ope_beam.estimation.sums.moments import UNWEIGHTED, Ratio
from ope_beam.estimation.sums.scores import PolicyScores
from ope_beam.values import hashing

_DEFAULT_HEADLINES = (self_normalized, doubly_robust, marginal_doubly_robust, marginalized, position_based)
_ROWS_IN_SALT = 20


class SharedGroups:
    """A batch's episodes by hash group. What does not depend on the policy is summed once."""

    def __init__(self, episodes: Episodes) -> None:
        self._groups = _groups_of(episodes)
        self._labels = _headline_labels(episodes.config)
        self._sample_weights = episodes.sample_weights
        self._counts = np.bincount(self._groups, self._sample_weights, GROUPS).astype(float)
        self._logged = {name: self._total(metric.returns) for name, metric in episodes.metrics.items()}

    def grids(self, scores: PolicyScores) -> dict[str, Grid]:
        """One policy's, by metric."""
        scale, weights = _scaled(scores.weights)
        total_weights = self._total(weights)
        grids = {}
        for metric, logged_sums in self._logged.items():
            columns = {COUNT: self._counts, WEIGHT: total_weights, logged.name: logged_sums}
            powers = [0, 1, 0]
            for label, term in self._kept(scores.per_episode(metric)).items():
                is_weighted = term.denominator != UNWEIGHTED
                columns[label] = self._total(term.values * weights if is_weighted else term.values)
                powers.append(int(is_weighted))
            sums = np.array(list(columns.values()))[:, None]
            grids[metric] = Grid(list(columns), np.array(powers), np.ones(1, np.int64), np.array([scale]), sums)
        return grids

    def _kept(self, terms: Mapping[str, Ratio]) -> dict[str, Ratio]:
        return {label: term for label, term in terms.items() if label in self._labels}

    def _total(self, values: Floats) -> Floats:
        if self._sample_weights is not None:
            values = values * self._sample_weights
        return sum_by(self._groups, values, GROUPS)


def _scaled(weights: Weights) -> tuple[float, Floats]:
    """The log of a unit, and the final weights in it. Ordinary ones need none, which saves an exponential per row."""
    largest = max(weights.log_last.max(), NO_SCALE)
    if abs(largest) < SAFE_LOG:
        return 0.0, weights.last
    return largest, np.exp(weights.log_last - largest)


def _headline_labels(config: Config) -> set[str]:
    """With those that per-step terms are joined to, so that this grid can serve their jackknife too."""
    estimators = [*_DEFAULT_HEADLINES, *(estimator for estimator in REPORTED if estimator.joins_steps)]
    if config.primary:
        primary = ESTIMATORS[config.primary]
        estimators += filter(None, (primary, primary.control_variate))
    return {label for estimator in estimators for label in estimator.labels(config)} - {logged.name}


def _groups_of(episodes: Episodes) -> Ints:
    """Rows without ids are dealt by their place. The batch's first rows vary the deal, or tiny batches would agree."""
    if episodes.groups is not None:
        return episodes.groups
    if episodes.hashes is not None:
        return hashing.buckets(episodes.hashes, hashing.GROUP, GROUPS)
    columns = [metric.reward for metric in episodes.metrics.values()]
    columns += [episodes.columns[f"log_ratio:{policy}"] for policy in episodes.policies]
    start = b"".join(column[:_ROWS_IN_SALT].tobytes() for column in columns)
    return np.random.default_rng(zlib.crc32(start)).integers(GROUPS, size=episodes.layout.episodes)
