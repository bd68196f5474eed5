"""From a batch of episodes to its sums: a block for each policy and segment column, and one for the whole log."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from ope_beam.arrays import Floats, Labels
from ope_beam.config.models import BEHAVIOR
from ope_beam.config.ratios import RatioMetric
from ope_beam.episodes.flat import GROUPS, Episodes, Metric, Weights
from ope_beam.errors import InputError, listing
from ope_beam.estimation.estimators.catalog import REPORTED
from ope_beam.estimation.estimators.terms import OF_BOTTOM, prefixed
from ope_beam.estimation.sums import diagnostics
from ope_beam.estimation.sums.blocks import Block, Key, Topic, check_size
from ope_beam.estimation.sums.by_step import StepPlaces
from ope_beam.estimation.sums.cells import Cells
from ope_beam.estimation.sums.grid import Grid
from ope_beam.estimation.sums.moments import RatioMoments
from ope_beam.estimation.sums.pairing import SharedGroups
from ope_beam.estimation.sums.return_bins import ReturnBins
from ope_beam.estimation.sums.scores import PolicyScores
from ope_beam.estimation.sums.segments import Extremes, MetricSums, SegmentSums, TermSums, VisitSums
from ope_beam.estimation.sums.sketch import sum_sketch
from ope_beam.estimation.sums.trials import sum_trials

_MOST_POOLED_CELLS = 1000  # past this, summing the episodes again is quicker


def sum_episodes(episodes: Episodes) -> dict[Key, Block[Any]]:
    config, policies = episodes.config, episodes.policies
    if config.baseline not in (None, BEHAVIOR, *policies):
        raise InputError(f"--baseline {config.baseline!r} is not a policy. The policies are {listing(policies)}.")
    segmentations = [_Segmentation(episodes, name, labels) for name, labels in episodes.segments.items()]
    whole = _Segmentation(episodes, None, Labels(np.zeros(episodes.layout.episodes, np.intp), [None]))
    blocks = sum_sketch(episodes)
    with np.errstate(all="ignore"):  # overflowed and undefined values become nulls, with a reason, in the tables
        shared = SharedGroups(episodes) if len(episodes.policies) > 1 and not episodes.is_clustered else None
        for scores in _scores_of(episodes):
            policy = scores.weights.policy
            by_column = [segmentation.block(scores) for segmentation in segmentations]
            poolable = next(filter(_can_be_pooled, by_column), None)
            overall = poolable.pooled() if poolable else whole.block(scores)
            if shared:
                for metric, grid in shared.grids(scores).items():
                    overall.sums.metrics[metric].pairing = grid
            blocks |= {Key(Topic.SEGMENTS, block.column, policy): block for block in (*by_column, overall)}
            blocks |= sum_trials(episodes, scores.weights)
    return blocks


def _scores_of(episodes: Episodes) -> Iterator[PolicyScores]:
    """Each policy's, beside its baseline's. Where models extend the logger's value, the logger is one of them."""
    baseline = None
    if f"log_ratio:{BEHAVIOR}" in episodes.columns:
        baseline = PolicyScores(episodes, BEHAVIOR)
        yield baseline
    name = episodes.config.baseline
    if name and name in episodes.policies:
        baseline = PolicyScores(episodes, name, baseline)
        yield baseline
    for policy in episodes.policies:
        if policy != name:
            yield PolicyScores(episodes, policy, baseline)


def _can_be_pooled(block: Block[SegmentSums]) -> bool:
    """Whether pooling its cells gives the whole log's sums, which needs all the jackknife's groups."""
    grids = [metric.terms.groups for metric in block.sums.metrics.values()]
    if block.sums.by_step:
        grids.append(block.sums.by_step.weights)
    return len(block.values) < _MOST_POOLED_CELLS and all(grid.groups == GROUPS for grid in grids if grid)


class _Segmentation:
    """The episodes divided by one column. What does not depend on the policy is summed once."""

    def __init__(self, episodes: Episodes, column: str | None, labels: Labels) -> None:
        count = len(labels.values)
        check_size(
            column, count, count * len(episodes.policies) * (len(episodes.metrics) + len(episodes.config.ratios))
        )
        self.episodes = episodes
        self.layout = episodes.layout
        self.column = column
        self.values = labels.values
        self.cells = Cells(labels.codes, count, episodes.sample_weights)

    def block(self, scores: PolicyScores) -> Block[SegmentSums]:
        weights = scores.weights
        unsupported = scores.unsupported
        sums = SegmentSums(
            steps=self._steps,
            represented_steps=self._represented_steps,
            metrics={name: self._metric(scores, metric) for name, metric in self.episodes.metrics.items()},
            ratios={name: self._ratio(scores, ratio) for name, ratio in self.episodes.config.ratio_metrics.items()},
            by_step=None if self.episodes.config.bandit else self._places.sum(weights, scores.per_step()),
            histogram=diagnostics.histogram(self.cells, weights.log_last),
            heaviest=diagnostics.heaviest_weights(self.cells, weights.log_last),
            rounding=self._rounding(weights),
            unsupported=None if unsupported is None else self._over_steps(unsupported),
            visits=self._visits(scores),
        )
        return Block(self.column, self.values, sums)

    def _metric(self, scores: PolicyScores, metric: Metric) -> MetricSums:
        cells, weights = self.cells, scores.weights
        shapes = scores.shapes[metric.name]
        contributions = scores.contributions(metric.name)
        return MetricSums(
            terms=TermSums(self._moments(scores, metric.name), self._groups(scores, metric.name)),
            shapes=RatioMoments.of(cells, shapes) if shapes else None,
            returns=self._return_extremes[metric.name],
            rewards=self._reward_extremes[metric.name],
            influential=diagnostics.influential_episodes(self.episodes, cells, contributions, weights, metric),
            return_bins=ReturnBins.of(cells, metric.returns, weights.log_last) if self.episodes.config.risk else None,
        )

    def _moments(self, scores: PolicyScores, metric: str) -> RatioMoments:
        return RatioMoments.of(self.cells, scores.with_baseline(metric), scores.log_weights)

    def _ratio(self, scores: PolicyScores, ratio: RatioMetric) -> RatioMoments:
        """Only the terms of the estimators that are shown are summed again, for their covariances."""
        terms = scores.with_baseline(ratio.top, only_reported=True)
        terms |= prefixed(OF_BOTTOM, scores.with_baseline(ratio.bottom, only_reported=True))
        return RatioMoments.of(self.cells, terms, scores.log_weights)

    def _groups(self, scores: PolicyScores, metric: str) -> Grid | None:
        episodes = self.episodes
        if episodes.groups is None:
            return None
        terms = scores.per_episode(metric)
        if not episodes.is_clustered:  # then only terms that are combined with a per-step term need the jackknife
            needed = {estimator.name for estimator in REPORTED if estimator.joins_steps}
            terms = {label: term for label, term in terms.items() if label in needed}
        return Grid.of_episodes(self.cells, episodes.groups, scores.weights.log_last, terms)

    def _rounding(self, weights: Weights) -> Floats:
        name = f"rounded:{weights.policy}"
        if name not in self.episodes.columns:
            return np.zeros(self.cells.size)
        return self._over_steps(diagnostics.squares_where(self.episodes.flags(name), weights.log_ratio))

    def _visits(self, scores: PolicyScores) -> VisitSums | None:
        u = scores.step_ratios
        return None if u is None else VisitSums(self._over_steps(u), self._over_steps(self.episodes.weighed(u * u)))

    def _over_steps(self, values: Floats) -> Floats:
        return self.cells.total(self.cells.weighed(self.layout.total(values)))

    @cached_property
    def _places(self) -> StepPlaces:
        assert self.episodes.groups is not None
        return StepPlaces(self.layout, self.cells, self.episodes.groups)

    @cached_property
    def _steps(self) -> Floats:
        if self.layout.longest == 1:
            return self.cells.counts.astype(float)
        return self.cells.total(self.layout.lengths)

    @cached_property
    def _represented_steps(self) -> Floats:
        if self.cells.sample_weights is None:
            return self._steps
        return self.cells.total(self.cells.weighed(self.layout.lengths))

    @cached_property
    def _return_extremes(self) -> dict[str, Extremes]:
        metrics = self.episodes.metrics
        return {name: Extremes(*self.cells.extremes(metric.returns)) for name, metric in metrics.items()}

    @cached_property
    def _reward_extremes(self) -> dict[str, Extremes]:
        if self.layout.longest == 1:
            return self._return_extremes
        by_metric = {}
        for name, metric in self.episodes.metrics.items():
            lowest_by_episode, highest_by_episode = self.layout.extremes(metric.reward)
            lowest, _ = self.cells.extremes(lowest_by_episode)
            _, highest = self.cells.extremes(highest_by_episode)
            by_metric[name] = Extremes(lowest, highest)
        return by_metric
