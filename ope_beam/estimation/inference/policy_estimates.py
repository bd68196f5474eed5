"""One policy's estimates of one metric, in the segments of one column, with what their intervals allow for."""

from collections.abc import Sequence

import numpy as np

from ope_beam.arrays import Floats
from ope_beam.config import Config
from ope_beam.config.models import BEHAVIOR
from ope_beam.estimation.estimators.estimator import Assumption, Basis, Estimator
from ope_beam.estimation.estimators.importance import logged, per_decision
from ope_beam.estimation.estimators.terms import OF_BASELINE, Combination, plus, prefixed
from ope_beam.estimation.estimators.with_models import doubly_robust
from ope_beam.estimation.inference.assumptions import Trials
from ope_beam.estimation.inference.estimate import Estimate
from ope_beam.estimation.inference.extension import Extension
from ope_beam.estimation.inference.lifts import Lift
from ope_beam.estimation.inference.overlap import OverlapFigures
from ope_beam.estimation.inference.statistics import Statistics
from ope_beam.estimation.inference.timing import Timing
from ope_beam.estimation.inference.weightings import Weighting
from ope_beam.estimation.inference.widening import Widening
from ope_beam.estimation.sums.blocks import Sums


class PolicyEstimates:
    """Each estimate is computed when it is first asked for. `baseline` is None where lift is against the logger."""

    def __init__(
        self,
        sums: Sums,
        config: Config,
        policy: str,
        metric: str,
        column: str | None,
        baseline: PolicyEstimates | None = None,
    ) -> None:
        self.sums = sums
        self.config = config
        self.policy = policy
        self.metric = metric
        self.baseline = baseline
        block = sums.segments(column, policy)
        self.statistics: Statistics = Statistics(config, block, metric, baseline.statistics if baseline else None)
        self.segment_values = np.array(block.values, object)
        self.cell_count = len(block.values)
        self.overlap = OverlapFigures.of(self.statistics)
        self.extension = Extension(sums.tally, config)
        self._timing = Timing(self.statistics)
        self._weightings: dict[str, Weighting] = {}
        self._widenings: dict[Estimator, Widening] = {}
        self._values: dict[Estimator, Estimate] = {}

    @property
    def is_ratio(self) -> bool:
        return self.metric in self.config.ratios

    def has(self, estimator: Estimator) -> bool:
        return self.statistics.has(estimator)

    def effective_count(self, estimator: Estimator) -> Floats:
        return self.statistics.effective_count(estimator)

    def value(self, estimator: Estimator) -> Estimate:
        if estimator not in self._values:
            self._values[estimator] = self._value(estimator)
        return self._values[estimator]

    def _value(self, estimator: Estimator) -> Estimate:
        return self.widening(estimator).value()

    def lift(self, estimator: Estimator) -> Lift:
        widening, of_baseline = self.widening(estimator), None
        reference: Combination = {logged.name: 1.0}
        if self.baseline:
            of_baseline = self.baseline.widening(estimator)
            reference = prefixed(OF_BASELINE, self.baseline.statistics.combination(estimator))
        difference = plus(self.statistics.combination(estimator), reference, -1)
        return Lift(
            estimate=widening.lift(difference, of_baseline),
            base=self.statistics.estimate(reference),
            terms=self.statistics,
            difference=difference,
            reference=reference,
            is_cost=self.config.is_cost(self.metric),
            variance_at_random=lambda: widening.variance_at_random(of_baseline),
        )

    def widening(self, estimator: Estimator) -> Widening:
        if estimator not in self._widenings:
            assumption = self.assumption_of(estimator)
            trials = self.trials(assumption) if assumption else None
            weighting = self.weighting(estimator)
            model_error = self.extension.model_error(self.statistics, estimator)
            self._widenings[estimator] = Widening(
                self.statistics, estimator, weighting, self._timing, trials, model_error
            )
        return self._widenings[estimator]

    def weighting(self, estimator: Estimator) -> Weighting:
        label = estimator.weight_label
        if label not in self._weightings:
            has_checked_support = estimator.needs_support and self.statistics.sums.unsupported is not None
            is_verified = has_checked_support and "behavior" not in self.config.fit
            self._weightings[label] = Weighting(self.statistics, label, is_verified)
        return self._weightings[label]

    def trials(self, assumption: Assumption) -> Trials | None:
        return Trials.found_in(self.sums, self.config, assumption, self.policy, self.statistics.metric)

    def assumption_of(self, estimator: Estimator) -> Assumption | None:
        if estimator.assumes:
            return estimator.assumes
        return Assumption.FITTED_LOGGER if self._uses_fitted_logger(estimator) else None

    @property
    def fit(self) -> Sequence[str]:
        """The models that were fitted for this policy."""
        return ("q", "ratio") if self.policy == BEHAVIOR else self.config.fit

    def has_interval(self, estimator: Estimator) -> bool:
        """An interval that ignores a fitted model's own error covers far too seldom."""
        fit = self.fit
        if self._uses_fitted_logger(estimator):
            return estimator.has_model and not estimator.biased_from and "q" in fit
        if estimator.basis is Basis.VISITS:
            return estimator.has_model or "ratio" not in fit
        return not (estimator.basis is Basis.MODEL and "q" in fit)

    def confirmed_by(self, estimator: Estimator) -> Estimator | None:
        """The unbiased estimator that one must agree with.

        A linear u and a linear q can be wrong together. And where episodes both end and are cut off, a step that ends
        one always counts but one that goes on may not, which only a tabular u makes up for.
        """
        if estimator.basis is Basis.VISITS:
            has_ends_and_cuts = self.extension.is_made and not self.config.continuing
            is_approximate = bool(self.config.features or self.config.densities)
            may_be_biased = is_approximate if "ratio" in self.fit else has_ends_and_cuts
            if may_be_biased:
                return doubly_robust if self.statistics.has(doubly_robust) else per_decision
        return estimator.biased_from

    def _uses_fitted_logger(self, estimator: Estimator) -> bool:
        return "behavior" in self.fit and estimator.uses_weights
