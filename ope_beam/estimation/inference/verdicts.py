"""Whether an interval can be trusted. A new rule is a `Reason`, a method here, and a line in `Verdicts._judged`.

Intervals allow for unlucky rewards by themselves: they reach as far as one more large score, a *jump*, could move the
estimate (see `widening`). A check on the rewards would keep just the runs whose error came out too small. So verdicts
look at what no interval can mend: weights, support, clusters, and the *trials* of an estimator's own assumption.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ope_beam.estimation.estimators import checks, continuing
from ope_beam.estimation.estimators.discounting import discounted_steps, step_range
from ope_beam.estimation.estimators.estimator import Assumption, Basis, Estimator
from ope_beam.estimation.estimators.importance import logged, per_decision, self_normalized
from ope_beam.estimation.estimators.terms import plus
from ope_beam.estimation.estimators.with_models import direct_method, doubly_robust
from ope_beam.estimation.inference import action_effects
from ope_beam.estimation.inference.assumptions import Trials
from ope_beam.estimation.inference.extension import MAX_SHARE_PAST_CUT
from ope_beam.estimation.inference.findings import Findings, Reason
from ope_beam.estimation.inference.jumps import Reach, jumps_of
from ope_beam.estimation.inference.policy_estimates import PolicyEstimates
from ope_beam.estimation.inference.weight_verdicts import check_support, weight_verdict
from ope_beam.estimation.inference.weightings import MIN_ESS, rounded_down, unit_of
from ope_beam.estimation.sums.blocks import Key, Topic
from ope_beam.tally.session_edges import expected_cuts, harmful_cuts, segment_name

MIN_CLUSTERS = 6  # effective ones, after hashing; ten of one size all but always leave as many
MAX_IMBALANCE = 0.05  # in standard deviations of the return; less widens the interval
ACTION_EFFECTS_LEVEL = 0.01
# In standard errors
MAX_MODEL_GAP = 3.5
MAX_UNSEEN_ERROR = 4.0
MAX_LEAVING = 3.0
MAX_BIAS = 0.25
MAX_CONFIRMING_ERROR = 2.0  # an estimator that is noisier than this agrees only by chance


class Verdicts:
    """On one policy's estimates. Each rule flags the cells that fail it. A part of a ratio `may_be_constant`."""

    def __init__(self, estimates: PolicyEstimates, may_be_constant: bool = False) -> None:
        self.estimates = estimates
        self.statistics = estimates.statistics
        self.config = estimates.config
        self.may_be_constant = may_be_constant
        self._on_values: dict[Estimator, Findings] = {}
        self._on_weights: dict[tuple[Basis, str], Findings] = {}

    def of(self, estimator: Estimator) -> Findings:
        """On an estimator's value."""
        if estimator not in self._on_values:
            self._on_values[estimator] = self._judged(estimator)
        return self._on_values[estimator]

    def _judged(self, estimator: Estimator) -> Findings:
        """The first rule that fails gives the reason."""
        findings = Findings(self.estimates.cell_count)
        check_support(findings, self.estimates, estimator)
        self._check_defined(findings, estimator)
        self._check_horizon(findings)
        findings.adopt(self._on_sessions)
        self._check_cuts(findings, estimator)
        self._check_rewards_vary(findings)
        if estimator.basis not in (Basis.LOG, Basis.MODEL):
            findings.adopt(self.on_weights(estimator))
        self._check_error(findings, estimator)
        self._check_spread(findings, estimator)
        self._check_model(findings, estimator)
        self._check_bias(findings, estimator, estimator.biased_from)
        self._check_range(findings, estimator)
        self._check_assumption(findings, estimator)
        self._name_assumption(findings, estimator)
        return findings

    def on_weights(self, estimator: Estimator) -> Findings:
        kind = estimator.basis, estimator.weight_label
        if kind not in self._on_weights:
            self._on_weights[kind] = weight_verdict(self.estimates, estimator)
        return self._on_weights[kind]

    def on_risk(self, tail: float, of_logger: bool, is_quantile: bool) -> Findings:
        """On a measure of the return's distribution that depends on this share of it.

        Its interval is a plain one. That needs enough episodes in the tail, and enough large scores to be expected.
        """
        estimator = logged if of_logger else self_normalized
        findings = Findings(self.estimates.cell_count)
        findings.adopt(self.of(estimator))
        findings.flag(bool(self.config.cluster), Reason.RISK_WITH_CLUSTERS)

        widening, overlap = self.estimates.widening(estimator), self.estimates.overlap
        kurtosis = 1 / tail if is_quantile else widening.outcome.kurtosis
        if not of_logger:
            kurtosis = kurtosis * widening.weighting.shape.about_zero().kurtosis
        in_tail = tail * (overlap.episodes if of_logger else overlap.ess)
        count = rounded_down(np.fmin(in_tail, overlap.episodes / kurtosis))
        findings.flag(count < MIN_ESS, Reason.THIN_TAIL, count=count, unit=unit_of(self.config))
        return findings

    def _check_defined(self, findings: Findings, estimator: Estimator) -> None:
        is_undefined = np.isnan(self.estimates.value(estimator).value)
        has_no_weight = self.estimates.overlap.ess == 0
        findings.flag(is_undefined & has_no_weight, Reason.UNDEFINED, cause="every episode's weight falls to 0")
        findings.flag(is_undefined, Reason.UNDEFINED, cause="the weights overflow")
        findings.flag(estimator.basis is Basis.MODEL, Reason.MODEL_ONLY)
        findings.flag(not self.estimates.has_interval(estimator), Reason.NO_INTERVAL)

    def _check_horizon(self, findings: Findings) -> None:
        horizon = self.config.horizon
        if horizon and not self.config.bandit and not {"done", "truncated"} & self.estimates.sums.tally.columns:
            longest = int(self.statistics.by_step.weights.lengths.max())
            findings.flag(longest < horizon, Reason.HORIZON_NOT_REACHED, horizon=horizon, longest=longest)

    def _check_cuts(self, findings: Findings, estimator: Estimator) -> None:
        extension = self.estimates.extension
        if not extension.is_made:
            is_short = extension.stops_at_cuts and bool(self.config.horizon)
            findings.flag(is_short, Reason.CUT_BEFORE_HORIZON, count=extension.cut_episodes)
        elif not extension.sees_past_cuts(estimator):
            findings.flag(True, Reason.CANNOT_SEE_PAST_CUT)
        elif extension.trusts_model(estimator):
            share = self.statistics.of(checks.share_past_cut).value
            limit = 0 if extension.has_endless_rest else MAX_SHARE_PAST_CUT
            findings.flag(share > limit, Reason.RESTS_ON_MODEL, percent=100 * np.fmin(share, 1))

    @cached_property
    def _on_sessions(self) -> Findings:
        """It is the same for every estimator."""
        findings = Findings(self.estimates.cell_count)
        tally, column = self.estimates.sums.tally, self.statistics.block.column
        overall = tally.cut_sessions
        findings.flag(overall > 0, Reason.CUT_SESSIONS, count=overall)
        if column and tally.session_edges:
            cuts = expected_cuts(tally.session_edges)
            by_cell = [cuts.get(segment_name(column, value), 0) for value in self.estimates.segment_values]
            counts = np.array(list(map(harmful_cuts, by_cell, self.statistics.episodes)))
            findings.flag(counts > 0, Reason.CUT_SESSIONS, count=counts)
        return findings

    def _check_rewards_vary(self, findings: Findings) -> None:
        """Rewards that never vary give no scale for an interval."""
        returns = self.statistics.metric_sums.returns
        if not self.may_be_constant:
            findings.flag(returns.lowest == returns.highest, Reason.CONSTANT_REWARD, value=returns.highest)

    def _check_error(self, findings: Findings, estimator: Estimator) -> None:
        estimate = self.estimates.value(estimator)
        if not self.config.bandit and self.statistics.by_step.weights.groups == 1:
            findings.flag(np.isnan(estimate.error), Reason.TOO_MANY_CELLS)
        if self.config.cluster:
            count = np.round(np.nan_to_num(self.estimates.widening(estimator).clusters))
            findings.flag(count < MIN_CLUSTERS, Reason.FEW_CLUSTERS, count=count, needed=MIN_CLUSTERS)

    def _check_spread(self, findings: Findings, estimator: Estimator) -> None:
        estimate = self.estimates.value(estimator)
        if not self.may_be_constant:
            findings.flag(~(estimate.error + estimate.jumps.size > 0), Reason.NO_ERROR)
        has_no_interval = (estimate.error > 0) & ~np.isfinite(estimate.jumps.size + 1 / estimate.degrees_of_freedom)
        findings.flag(has_no_interval, Reason.UNDEFINED, cause="the rewards are too large for an interval")

    def _check_model(self, findings: Findings, estimator: Estimator) -> None:
        """dr - pdis is mean sum_t g^t (W_(t-1) v_t - W_t q_t), which is 0 in expectation if v = E_target q."""
        if not estimator.has_model or "q" in self.estimates.fit or self.estimates.extension.is_made:
            return
        statistics, weighting = self.statistics, self.estimates.weighting(doubly_robust)
        gap = statistics.estimate(plus(statistics.combination(doubly_robust), statistics.combination(per_decision), -1))
        # It holds -W q, so it lacks as much as the heavy weights that were not drawn, or that rounding took away.
        start_value = statistics.moments.shape(direct_method.name).about_zero()
        weight_times_value = jumps_of(weighting.shape).times(jumps_of(start_value))
        jumps = weight_times_value.reversed().scaled(statistics.heavy_sample_weight / statistics.episodes)
        rounding = Reach.both_ways((np.abs(weighting.excess) + 1e-6) * start_value.deviation)
        differs = replace(gap, jumps=jumps, bias=rounding).differs(0, MAX_MODEL_GAP)
        can_tell = self.on_weights(doubly_robust).reliable
        findings.flag(differs & can_tell, Reason.MODEL_MISMATCH, gap=gap.value, error=gap.error)

    def _check_bias(self, findings: Findings, estimator: Estimator, unbiased: Estimator | None) -> None:
        if not unbiased:
            return
        findings.adopt(self.of(unbiased), f"its bias cannot be checked against {unbiased.name}: ")
        estimate = self.estimates.value(estimator)
        gap = estimate.value - self.estimates.value(unbiased).value
        findings.flag(np.abs(gap) > MAX_BIAS * estimate.error, Reason.BIASED, gap=gap, other=unbiased.name)

    def _check_range(self, findings: Findings, estimator: Estimator) -> None:
        config = self.config
        feasible = config.return_range
        if config.reward_range and not feasible:
            steps = 1.0 if config.is_long_run else float(discounted_steps(config))  # may be infinite
            low, high = (end * steps if end else 0.0 for end in step_range(config, config.reward_range))
            feasible = low, high
        if not feasible or not self.statistics.is_first_metric:
            return
        low, high = feasible
        value = self.estimates.value(estimator).value
        rounding = 1e-9 * np.abs(value)
        findings.flag((value < low - rounding) | (value > high + rounding), Reason.OUTSIDE_RANGE, low=low, high=high)

    def _check_assumption(self, findings: Findings, estimator: Estimator) -> None:
        assumption = self.estimates.assumption_of(estimator)
        if not assumption:
            return
        trials = self.estimates.trials(assumption)
        # Probabilities that are counted by state balance every function of it, and need no test.
        is_counted = assumption is Assumption.FITTED_LOGGER and not self.config.features
        if trials:
            findings.adopt(trials.check())
            self._check_beyond_trials(findings, estimator, trials)
        elif not is_counted:
            findings.flag(True, Reason.UNTESTED, assumption=assumption.value)

    def _name_assumption(self, findings: Findings, estimator: Estimator) -> None:
        """This is no fault: the cells stay reliable, and their reason says what they rest on."""
        assumption = self.estimates.assumption_of(estimator)
        if assumption:
            reason = Reason.ASSUMES_UNTESTABLE if assumption is Assumption.POSITION_BIAS else Reason.ASSUMES
            findings.flag(True, reason, assumption=assumption.value)
        extension = self.estimates.extension
        if extension.stops_at_cuts:
            findings.flag(True, Reason.OVER_LOGGED_STEPS, count=extension.cut_episodes)

    def _check_beyond_trials(self, findings: Findings, estimator: Estimator, trials: Trials) -> None:
        """The tests of an assumption that need more than its own sums."""
        match trials.assumption:
            case Assumption.MARKOV_STATE:
                self._check_marginal_models(findings, estimator)
            case Assumption.CATEGORY_ONLY:
                surplus = self.estimates.sums.blocks[Key(Topic.ACTIONS)].sums.metrics[self.estimates.metric]
                differ = action_effects.p_value(surplus) < ACTION_EFFECTS_LEVEL
                findings.flag(differ, Reason.ACTION_MATTERS, assumption=trials.assumption.value)
            case Assumption.FITTED_LOGGER:
                (gap,) = trials.imbalance().tolist()
                spread = self.statistics.moments.shape(logged.name).deviation
                findings.flag(abs(gap) > MAX_IMBALANCE * spread, Reason.POOR_BALANCE, gap=gap)

    def _check_marginal_models(self, findings: Findings, estimator: Estimator) -> None:
        statistics, error = self.statistics, self.estimates.value(estimator).error
        if statistics.has(checks.squared_unseen_error):
            unseen_error = np.sqrt(statistics.of(checks.squared_unseen_error).value)
            findings.flag(unseen_error > MAX_UNSEEN_ERROR * error, Reason.UNSEEN_STATES)
        if statistics.has(continuing.leaving):
            leaving = statistics.mean(continuing.leaving.name)
            findings.flag(leaving.differs(0, MAX_LEAVING), Reason.ACTIONS_CAUSE_LEAVING)
        if statistics.has(checks.lookback) and not self.estimates.extension.is_made:  # a cut loses the flow into it
            change = replace(statistics.mean(checks.lookback.name), bias=Reach.both_ways(1e-6 * error))
            findings.flag(change.differs(0, MAX_MODEL_GAP), Reason.HIDDEN_STATE)
        unbiased = self.estimates.confirmed_by(estimator)
        if unbiased:
            self._check_power(findings, estimator, unbiased)
            self._check_bias(findings, estimator, unbiased)

    def _check_power(self, findings: Findings, estimator: Estimator, unbiased: Estimator) -> None:
        error, unbiased_error = self.estimates.value(estimator).error, self.estimates.value(unbiased).error
        is_too_noisy = self.of(unbiased).reliable & (unbiased_error > MAX_CONFIRMING_ERROR * error)
        findings.flag(is_too_noisy, Reason.UNCONFIRMED, other=unbiased.name, times=unbiased_error / error)
