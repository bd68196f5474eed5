"""What an interval must allow for beyond its standard error. None of it needs a lucky draw of the rewards.

A score is a weight times an *outcome*: the return, or with a model its residual. For a lift, the weight is the *gap*
between two policies' weights. The log shows how large weights get and how large outcomes get, even if the two never met
in one episode. So the size of one more large score (see `jumps`) is taken from the scores themselves or, if that is
larger, from weights and outcomes paired at random.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ope_beam.arrays import Bools, Floats
from ope_beam.estimation.estimators.estimator import Basis, Estimator, Weighs
from ope_beam.estimation.estimators.importance import logged
from ope_beam.estimation.estimators.terms import RESIDUAL, Combination, gap_label, lift_label
from ope_beam.estimation.inference.assumptions import Trials
from ope_beam.estimation.inference.estimate import Estimate
from ope_beam.estimation.inference.jumps import Reach, jumps_of
from ope_beam.estimation.inference.statistics import Statistics
from ope_beam.estimation.inference.timing import Timing
from ope_beam.estimation.inference.weightings import Weighting
from ope_beam.estimation.sums.grid import COUNT, WEIGHT
from ope_beam.estimation.sums.shape import Shape
from ope_beam.estimation.sums.trials import Series

# The largest of k outcomes from a heavy tail is seldom the largest there is, so jumps grow by this over k.
UNSEEN_TAIL = 4.0
MUCH_LONGER = 0.25  # a policy whose episodes are longer by this share gets the whole allowance for long ones
# Weights this close, per step, are taken for one policy in two precisions. float16 is within the first.
SAME_POLICY = 0.005
SAME_POLICY_IF_DECIMALS_UNKNOWN = 0.02
ROUNDING_SHARE = 0.25  # of the gap's variance: if rounding explains so much, it may explain the rest


@dataclass
class Widening:
    """For one estimator, policy and metric. Jumps are per episode, until `_widened` divides them by their number."""

    statistics: Statistics
    estimator: Estimator
    weighting: Weighting
    timing: Timing
    trials: Trials | None  # of the estimator's assumption
    model_error: Floats | float  # what it may be off by, for trusting a model with the steps that were not logged

    def value(self) -> Estimate:
        jumps = self._value_jumps().or_further(self._step_jumps(Series.U))
        bias = self._probability_bias().plus(self._assumption_bias())
        return self._widened(self.statistics.combination(self.estimator), jumps, bias)

    def lift(self, difference: Combination, baseline: Widening | None) -> Estimate:
        """Over the same estimator's value for a baseline policy, or else over the logged mean."""
        jumps, bias = self._lift_jumps(baseline), self._probability_bias()
        if not baseline:
            jumps = jumps.or_further(self._step_jumps(Series.U_GAP))
            return self._widened(difference, jumps, bias.plus(self._assumption_bias()))
        jumps = jumps.or_further(self._step_jumps(Series.U)).or_further(baseline._step_jumps(Series.U).reversed())
        bias = bias.plus(baseline._probability_bias().reversed()).or_further(self._rounding_bias(baseline))
        bias = bias.plus(self._assumption_bias()).plus(baseline._assumption_bias().reversed())
        return self._widened(difference, jumps, bias)

    def _widened(self, combination: Combination, jumps: Reach, bias: Reach) -> Estimate:
        statistics = self.statistics
        jumps = jumps.scaled(1 / (statistics.episodes * statistics.unit(self.estimator)))
        estimate = replace(statistics.estimate(combination), jumps=jumps, bias=bias)
        if not statistics.config.cluster:
            return estimate
        # A cluster's heavy weights and large outcomes come together only as far as both persist within it.
        persistence = np.minimum(statistics.design_effect(logged.name), statistics.design_effect(self.weighting.label))
        return replace(
            estimate,
            jumps=estimate.jumps.scaled(np.fmax(persistence, 1)).or_further(statistics.cluster_jumps(combination)),
            degrees_of_freedom=np.fmin(estimate.degrees_of_freedom, np.fmax(self.clusters - 1, 1)),
        )

    @cached_property
    def clusters(self) -> Floats:
        """Their effective number, by size and by weight."""
        by_size = self.statistics.effective_clusters(COUNT)
        if self.estimator.basis is not Basis.WEIGHTS:
            return by_size
        return np.fmin(by_size, self.statistics.effective_clusters(WEIGHT))

    # The two factors

    @cached_property
    def outcome(self) -> Shape:
        residual = self.statistics.shape(RESIDUAL) if self.estimator.has_model else None
        return residual or self.statistics.moments.shape(logged.name)

    def gap(self, baseline: Widening | None) -> Shape | None:
        """The logger's weight is 1. Sums of format version 1 lack the gap to another baseline."""
        return self.statistics.shape_as_factor(gap_label(self.weighting.label)) if baseline else self.weighting.shape

    def variance_at_random(self, baseline: Widening | None) -> Floats | float:
        """Of one episode's lift, if gaps and outcomes were paired at random."""
        gap = self.gap(baseline)
        return gap.second * self.outcome.second if gap else 0.0

    @cached_property
    def _outcome_jumps(self) -> Reach:
        jumps = jumps_of(self.outcome).scaled(self._unseen_tail(self.outcome))
        if self.estimator.basis is Basis.LOG or self.statistics.config.bandit:
            return jumps
        # The heaviest final weights are those of the longest episodes, which earn in proportion. Weighed step by step,
        # that matters only as far as the policy makes episodes longer.
        lengthens = np.clip((self.timing.lengthening - 1) / MUCH_LONGER, 0, 1)
        allowance = 1 + 2 * lengthens if self.estimator.weighs is Weighs.RETURN else lengthens
        extra_return = (self.timing.longest_over_mean - 1) * self.outcome.mean
        return jumps.or_further(Reach.toward(extra_return * allowance * self._unseen_tail(self.weighting.shape)))

    def _unseen_tail(self, shape: Shape) -> Floats:
        """The episodes over the kurtosis are about how many large values were seen."""
        return 1 + UNSEEN_TAIL * np.fmin(shape.kurtosis / self.statistics.episodes, 1)

    def _gap_jumps(self, baseline: Widening | None) -> Reach:
        gap = self.gap(baseline)
        if gap is None:
            assert baseline
            return self.weighting.jumps.or_further(baseline.weighting.jumps.reversed())
        seen = jumps_of(gap)
        # Weights average 1. What one policy takes from some episodes it gives to others, seen or not.
        in_return = Reach(np.fmin(seen.up, 1) if baseline else 0.0, np.fmin(seen.down, 1))
        # Where the policies agree in every episode, they may still differ in a few that the log lacks.
        unseen = Reach.both_ways(np.where(self._is_rounding(gap, baseline), 1.0, 0.0))
        return seen.or_further(in_return).or_further(unseen)

    # Jumps

    @cached_property
    def _own_jumps(self) -> Reach:
        return jumps_of(self.statistics.moments.shape(self.statistics.label(self.estimator.scored_by)))

    def _share(self, of_lift: bool) -> Floats | float:
        """The factor between a jump of the final weight times the return, and one of this estimator's scores."""
        if self.estimator.weighs is Weighs.OWN_STEP:  # its weight is a mean over the steps; one meets one reward
            one_reward = np.fmin(self.timing.reward_span / jumps_of(self.outcome).size, 1)
            return self.statistics.mean_length * one_reward
        if self.estimator.weighs is Weighs.LATER_STEPS and not self.statistics.config.bandit:
            return self.timing.share_for_lift if of_lift else self.timing.share_for_value
        return 1.0

    def _value_jumps(self) -> Reach:
        if self.estimator.basis is Basis.LOG:
            return self._outcome_jumps
        if not self.estimator.uses_weights:
            return self._own_jumps
        share = self._share(of_lift=False)
        paired = self.weighting.jumps.times(self._outcome_jumps).scaled(share)
        if self.estimator.scored_by.weighs is self.estimator.weighs:
            return paired.or_further(self._own_jumps)
        return paired.or_further(self._own_jumps.scaled(share))  # the scores that stand for its own have final weights

    def _lift_jumps(self, baseline: Widening | None) -> Reach:
        scores = self.statistics.shape(lift_label(self.statistics.label(self.estimator.scored_by)))
        if not self.estimator.uses_weights:
            return jumps_of(scores) if scores else self._own_jumps
        share = self._share(of_lift=True)
        if baseline:
            share = np.fmax(share, baseline._share(of_lift=True))
        if scores:
            return self._gap_jumps(baseline).times(self._outcome_jumps).scaled(share).or_further(jumps_of(scores))
        # The value's scores show how large the outcomes are where the weights are.
        outcome = self._outcome_jumps.or_further(self._own_jumps.scaled(1 / self.weighting.jumps.size))
        if not self._is_self_normalized:  # its weights multiply the outcome's mean too
            outcome = outcome.or_further(Reach.toward(self.outcome.mean))
        return self._gap_jumps(baseline).times(outcome).scaled(share)

    def _step_jumps(self, ratios: Series) -> Reach:
        """A ratio of visits or of positions weighs one step, so the steps are paired at random."""
        if not self.estimator.weighs_steps or not self.trials:
            return Reach()
        rewards = self.statistics.metric_sums.rewards
        outcome = Reach(np.maximum(-rewards.lowest, 0), np.maximum(rewards.highest, 0))
        outcome = outcome.scaled(self.statistics.heavy_sample_weight)
        if self.estimator.has_model:
            outcome = jumps_of(self.trials.shape(Series.TD_ERROR))
        return jumps_of(self.trials.shape(ratios).about_zero()).times(outcome)

    # Bias

    def _assumption_bias(self) -> Reach:
        left_open = self.trials.open_bias() if self.trials else Reach()
        return left_open.scaled(1 / self.statistics.unit(self.estimator)).plus(Reach.both_ways(self.model_error))

    def _probability_bias(self) -> Reach:
        """A mean weight that is off by more than chance shows wrong probabilities, or else actions never logged."""
        if not self.estimator.uses_weights:
            return Reach()
        excess = self.weighting.excess
        if_wrong = Reach.both_ways(self._bias_per_weight_error).scaled(np.abs(excess))
        if_never_logged = jumps_of(self.outcome).scaled(-excess)
        return if_wrong.or_further(if_never_logged).or_further(self._rounding_bias(None))

    def _rounding_bias(self, baseline: Widening | None) -> Reach:
        """If rounding explains the gap, it may also explain the lift, which is at most this (Cauchy-Schwarz)."""
        gap = self.gap(baseline)
        if gap is None or not self.estimator.uses_weights:
            return Reach()
        largest_lift = gap.deviation * self._bias_per_weight_error
        return Reach.both_ways(np.where(self._is_rounding(gap, baseline), largest_lift, 0))

    def _is_rounding(self, gap: Shape, baseline: Widening | None) -> Bools:
        statistics = self.statistics
        per_step = jumps_of(gap).size / np.sqrt(statistics.mean_length)
        if baseline or statistics.sums.rounding is None:
            return per_step <= SAME_POLICY_IF_DECIMALS_UNKNOWN
        by_decimals = statistics.sums.rounding >= ROUNDING_SHARE * gap.second * statistics.moments.represented
        return (per_step <= SAME_POLICY) | by_decimals

    @cached_property
    def _bias_per_weight_error(self) -> Floats:
        """How far the estimate moves per unit of error in the weights, if that error goes with the outcome."""
        if self._is_self_normalized:
            return self.outcome.deviation
        return self.outcome.deviation + np.abs(self.outcome.mean)

    @cached_property
    def _is_self_normalized(self) -> bool:
        return any(map(self.statistics.is_self_normalized, (self.estimator, self.estimator.scored_by)))
