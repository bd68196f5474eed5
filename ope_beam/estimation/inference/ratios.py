"""Estimates of a ratio metric: one metric's value T over another's B, both by the same estimator.

To first order, the ratio R = T / B errs as (T - R B) / B does, and that is a linear combination of terms. Whatever the
parts' intervals allow for carries over: a jump of T by J moves the ratio by J / B, and one of B by -R J / B.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ope_beam.arrays import Floats
from ope_beam.config import Config
from ope_beam.config.ratios import STEPS
from ope_beam.estimation.estimators.estimator import Estimator
from ope_beam.estimation.estimators.terms import OF_BOTTOM, Combination, plus, prefixed
from ope_beam.estimation.inference.combinations import Combinations
from ope_beam.estimation.inference.estimate import Estimate
from ope_beam.estimation.inference.findings import Findings, Reason
from ope_beam.estimation.inference.jumps import Reach
from ope_beam.estimation.inference.lifts import Lift
from ope_beam.estimation.inference.policy_estimates import PolicyEstimates
from ope_beam.estimation.inference.verdicts import Verdicts
from ope_beam.estimation.sums.blocks import Sums


class _Quotient(NamedTuple):
    value: Floats  # R
    linearized: Combination  # (T - R B) / B
    bottom: Combination  # the terms of B
    denominator: Estimate  # B


class RatioEstimates(PolicyEstimates):
    """What concerns only the weights is as for any metric, and is taken from the top's sums."""

    def __init__(
        self,
        sums: Sums,
        config: Config,
        policy: str,
        metric: str,
        column: str | None,
        baseline: RatioEstimates | None,
    ) -> None:
        ratio = config.ratio_metrics[metric]
        self.top: PolicyEstimates = PolicyEstimates(sums, config, policy, ratio.top, column, baseline and baseline.top)
        self.bottom: PolicyEstimates = PolicyEstimates(
            sums, config, policy, ratio.bottom, column, baseline and baseline.bottom
        )
        super().__init__(sums, config, policy, ratio.top, column, baseline)
        self.metric = metric
        jackknives = {**self.top.statistics.jackknives, **prefixed(OF_BOTTOM, self.bottom.statistics.jackknives)}
        self.terms = Combinations(config, self.statistics.sums.ratios[metric], jackknives)

    def has(self, estimator: Estimator) -> bool:
        return self.top.has(estimator) and self.bottom.has(estimator)

    def effective_count(self, estimator: Estimator) -> Floats:
        return np.fmin(self.top.effective_count(estimator), self.bottom.effective_count(estimator))

    def _value(self, estimator: Estimator) -> Estimate:
        top, bottom = self.top.value(estimator), self.bottom.value(estimator)
        ratio = self._quotient_by(estimator)
        return self._estimate(ratio.value, ratio.linearized, ratio, top, bottom)

    def lift(self, estimator: Estimator) -> Lift:
        top, bottom = self.top.lift(estimator), self.bottom.lift(estimator)
        ratio = self._quotient_by(estimator)
        base = self._quotient(top.reference, bottom.reference)
        difference = plus(ratio.linearized, base.linearized, -1)
        # The lift is (lift of T - base R times lift of B) / B, so the parts' lifts count at the base's ratio.
        at_base = ratio._replace(value=base.value)
        estimate = self._estimate(ratio.value - base.value, difference, at_base, top.estimate, bottom.estimate)
        return Lift(
            estimate=estimate.as_quotient(base.denominator, 0.0),
            base=replace(self.terms.estimate(base.linearized), value=base.value),
            terms=self.terms,
            difference=difference,
            reference=base.linearized,
            is_cost=self.config.is_cost(self.metric),
            variance_at_random=lambda: 0.0,
        )

    def _quotient_by(self, estimator: Estimator) -> _Quotient:
        return self._quotient(self.top.statistics.combination(estimator), self.bottom.statistics.combination(estimator))

    def _quotient(self, top: Combination, bottom: Combination) -> _Quotient:
        bottom = prefixed(OF_BOTTOM, bottom)
        denominator = self.terms.estimate(bottom)
        inverse = 1 / np.where(denominator.value == 0, np.nan, denominator.value)
        value = self.terms.estimate(top).value * inverse
        return _Quotient(value, plus(plus({}, top, inverse), bottom, -value * inverse), bottom, denominator)

    def _estimate(
        self, value: Floats, linearized: Combination, quotient: _Quotient, top: Estimate, bottom: Estimate
    ) -> Estimate:
        """`top` and `bottom` are the parts' estimates of the same quantity: their values, or their lifts."""
        per_top = 1 / quotient.denominator.value
        per_bottom = -quotient.value * per_top
        plain = self.terms.estimate(linearized)
        jumps = top.jumps.times(Reach.toward(per_top)).or_further(bottom.jumps.times(Reach.toward(per_bottom)))
        estimate = replace(
            plain,
            value=np.where((plain.error == 0) & (np.abs(value) <= 1e-12 * np.abs(quotient.value)), 0, value),
            degrees_of_freedom=np.fmin(top.degrees_of_freedom, bottom.degrees_of_freedom),
            jumps=jumps,
            bias=top.bias.times(Reach.toward(per_top)).plus(bottom.bias.times(Reach.toward(per_bottom))),
        )
        covariance = self.terms.covariances([linearized, quotient.bottom])[:, 0, 1]
        return estimate.as_quotient(quotient.denominator, covariance)


class RatioVerdicts(Verdicts):
    """A ratio is only as sound as both its parts."""

    def __init__(self, estimates: RatioEstimates) -> None:
        super().__init__(estimates)
        self._top = Verdicts(estimates.top, may_be_constant=True)
        self._bottom = Verdicts(estimates.bottom, may_be_constant=True)

    def _judged(self, estimator: Estimator) -> Findings:
        findings = Findings(self.estimates.cell_count)
        bottom = self._bottom.estimates.metric
        findings.adopt(self._top.of(estimator))
        findings.adopt(self._bottom.of(estimator), f"for {bottom}, ")
        low, high = self._bottom.estimates.value(estimator).interval(self.config.confidence)
        findings.flag(~((low > 0) | (high < 0)), Reason.DENOMINATOR_NEAR_ZERO, bottom=bottom)
        if self.config.position_bias and bottom != STEPS:
            rewards = self._bottom.statistics.metric_sums.rewards
            findings.flag(rewards.lowest > 0, Reason.DENOMINATOR_NEEDS_NO_LOOK, bottom=bottom)
        self._check_spread(findings, estimator)
        self._name_assumption(findings, estimator)
        return findings
