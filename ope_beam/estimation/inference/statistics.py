"""Each estimator as a combination of terms, with its setting chosen."""

from functools import cached_property

import numpy as np

from ope_beam.arrays import Bools, Floats
from ope_beam.config import Config
from ope_beam.estimation.estimators import checks, continuing
from ope_beam.estimation.estimators.estimator import Basis, Choice, Estimator
from ope_beam.estimation.estimators.terms import OF_BASELINE, Combination, plus
from ope_beam.estimation.inference import tuning
from ope_beam.estimation.inference.combinations import Combinations, times
from ope_beam.estimation.inference.estimate import Estimate
from ope_beam.estimation.inference.jackknife import Jackknife
from ope_beam.estimation.sums.blocks import Block
from ope_beam.estimation.sums.segments import SegmentSums, StepSums
from ope_beam.estimation.sums.shape import Shape

_CHOOSERS = {Choice.SLOPE: tuning.slope, Choice.MAGIC: tuning.magic}
_NO_VARIANCE = 1e-20


class Statistics(Combinations):
    """The sums of one policy and metric, over the segments of one column."""

    def __init__(self, config: Config, block: Block[SegmentSums], metric: str, baseline: Statistics | None) -> None:
        self.block = block
        self.metric = metric
        self.sums = block.sums
        self.metric_sums = block.sums.metrics[metric]
        by_step = self.sums.by_step.weights if self.sums.by_step else None
        jackknives = {"": Jackknife(self.metric_sums.pairing or self.metric_sums.terms.groups, by_step, metric)}
        if baseline:
            jackknives[OF_BASELINE] = baseline.jackknife
        super().__init__(config, self.metric_sums.terms.moments, jackknives)
        self._shares: dict[Estimator, Floats] = {}

    @property
    def is_first_metric(self) -> bool:
        return self.metric == self.config.summed_metrics[0]

    @property
    def by_step(self) -> StepSums:
        assert self.sums.by_step, "a bandit log has no steps"
        return self.sums.by_step

    @cached_property
    def mean_length(self) -> Floats:
        return self.sums.represented_steps / self.moments.represented

    def shape(self, label: str) -> Shape | None:
        """Of a score that is summed only for its shape. None if these sums lack it."""
        shapes = self.metric_sums.shapes
        return shapes.shape(label) if shapes and label in shapes.labels else None

    def shape_as_factor(self, label: str) -> Shape | None:
        shapes = self.metric_sums.shapes
        return shapes.shape_as_factor(label) if shapes and label in shapes.labels else None

    @cached_property
    def has_unequal_sample_weights(self) -> Bools:
        return self.moments.effective_size < self.episodes * (1 - 1e-9)

    @cached_property
    def heavy_sample_weight(self) -> Floats:
        """The sample weight that most of the error comes from, over the mean one. It is 1 if all are equal."""
        return self.episodes / self.moments.effective_size

    def label(self, estimator: Estimator) -> str:
        """Of its first term."""
        return estimator.labels(self.config)[0]

    def has(self, estimator: Estimator) -> bool:
        labels = estimator.labels(self.config)
        return bool(labels) and (labels[0] in self.moments.labels or self.is_per_step(labels[0]))

    def is_self_normalized(self, estimator: Estimator) -> bool:
        label = self.label(estimator)
        return self.is_per_step(label) or self.moments.is_weighted(label)

    def of(self, estimator: Estimator) -> Estimate:
        return self.estimate(self.combination(estimator))

    def combination(self, estimator: Estimator) -> Combination:
        labels = estimator.labels(self.config)
        if self.config.continuing and estimator.basis is Basis.VISITS:
            return self._without_end(estimator)
        chosen: Combination = {labels[0]: 1.0}
        if len(labels) > 1:
            chosen = dict(zip(labels, self.shares(estimator).T))
        return plus(chosen, self._additions(estimator))

    def _without_end(self, estimator: Estimator) -> Combination:
        """For --continuing. `estimators/continuing.py` has the formula."""
        per_flow = self._quotient(estimator, checks.mean_flow)
        if self.config.is_long_run or not estimator.has_model:
            return per_flow
        return plus(per_flow, self._quotient(continuing.start_values, continuing.starts))

    def _quotient(self, top: Estimator, bottom: Estimator) -> Combination:
        """T / B, with the errors of its first-order expansion."""
        inverse = 1 / self.moments.value(bottom.name)
        value = self.moments.value(top.name) * inverse
        return {continuing.one.name: value, top.name: inverse, bottom.name: -value * inverse}

    def unit(self, estimator: Estimator) -> Floats | float:
        """What its scores are divided by."""
        if self.config.continuing and estimator.basis is Basis.VISITS:
            return np.abs(self.moments.value(checks.mean_flow.name))
        return 1.0

    def shares(self, estimator: Estimator) -> Floats:
        """Shape (cells, settings): how much each of its settings counts."""
        if isinstance(estimator.choice, Estimator):
            return self.shares(estimator.choice)
        labels = estimator.labels(self.config)
        if not estimator.choice or len(labels) == 1:
            return np.ones((1, 1))
        if estimator not in self._shares:
            candidates = [plus({label: 1.0}, self._additions(estimator)) for label in labels]
            self._shares[estimator] = _CHOOSERS[estimator.choice](self, candidates)
        return self._shares[estimator]

    def _additions(self, estimator: Estimator) -> Combination:
        """The other estimators' terms that are added to its own."""
        if estimator.added_to:
            return {self.label(estimator.added_to): 1.0}
        if not estimator.control_variate:
            return {}
        # Minus the multiple of the control variate that leaves the least variance.
        control = self.label(estimator.control_variate)
        variance = self.moments.covariance(control, control)
        slope = self.moments.covariance(self.label(estimator), control) / variance
        return {control: -np.where(variance > _NO_VARIANCE, slope, 0)}

    def effective_count(self, estimator: Estimator) -> Floats:
        """About how many episodes its error rests on. NaN where all have the same score."""
        if estimator.scores_like or self.is_per_step(self.label(estimator)):
            estimator = estimator.scored_by
        counts = map(self.moments.effective_count, estimator.labels(self.config))
        return np.sum([times(share, count) for share, count in zip(self.shares(estimator).T, counts)], axis=0)
