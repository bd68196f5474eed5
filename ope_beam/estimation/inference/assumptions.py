"""Whether the log contradicts what an estimator assumes. `sums/trials.py` says what is summed for each test."""

from dataclasses import replace
from typing import Self

import numpy as np
from scipy.special import chdtrc

from ope_beam.arrays import Bools, Floats
from ope_beam.config import Config
from ope_beam.estimation.estimators.estimator import Assumption
from ope_beam.estimation.estimators.terms import Combination
from ope_beam.estimation.inference.combinations import Combinations
from ope_beam.estimation.inference.estimate import Estimate
from ope_beam.estimation.inference.findings import Findings, Reason
from ope_beam.estimation.inference.jackknife import Jackknife
from ope_beam.estimation.inference.jumps import Reach, jumps_of
from ope_beam.estimation.sums.blocks import Sums
from ope_beam.estimation.sums.shape import Shape
from ope_beam.estimation.sums.trials import OUTCOMES, TRACES, Series, TrialMetricSums, product_label, trial_key

# In standard errors. About 4% of sound runs fail one of an assumption's tests, mostly those with the most power.
ERRORS = 2.25
TRACE_ERRORS = 2.5
OTHER_ERRORS = 3.3
ONE_ACTION_ERRORS = 4.0  # for the largest of 32
IMBALANCE_ERRORS = 2.0
DEPENDENCE_LEVEL = 0.005
MAX_SHARE_WITHIN_STATE = 1.0  # of sum u^2


class Trials:
    """One assumption's tests, for one policy and metric. All arrays have one cell: the whole log."""

    def __init__(
        self, sums: TrialMetricSums, config: Config, metric: str, assumption: Assumption, has_cuts: bool
    ) -> None:
        self.config = config
        self.has_cuts = has_cuts
        self.sums = sums
        self.assumption = assumption
        self.terms = Combinations(config, sums.terms.moments, {"": Jackknife(sums.terms.groups, None, metric)})

    @classmethod
    def found_in(cls, sums: Sums, config: Config, assumption: Assumption, policy: str, metric: str) -> Self | None:
        block = sums.blocks.get(trial_key(assumption, policy))
        if not block or metric not in block.sums.metrics:
            return None
        has_cuts = bool(sums.tally.counts.get("episodes_cut_off"))
        return cls(block.sums.metrics[metric], config, metric, assumption, has_cuts)

    def check(self) -> Findings:
        findings = Findings(1)
        match self.assumption:
            case Assumption.MARKOV_STATE:
                self._check_markov_state(findings)
            case Assumption.OWN_ITEM_ONLY:
                self._check(findings, Reason.POSITIONS_INTERACT, Series.REWARD, Series.ITEM_ABOVE, Series.OTHER_ITEMS)
            case Assumption.ITEMS_ADD_UP:
                findings.flag(self.has_dependent_positions(), Reason.DEPENDENT_POSITIONS)
                self._check(findings, Reason.POSITIONS_INTERACT, Series.RETURN, Series.NEIGHBOURS, Series.PAIRS)
            case Assumption.CATEGORY_ONLY:
                self._check(findings, Reason.ACTION_MATTERS, Series.REWARD, Series.ACTION)
        return findings

    def open_bias(self) -> Reach:
        """What the tests leave open, and the interval must allow for."""
        if self._has(Series.IMBALANCE):
            # A flexible q mends only part of what fitted probabilities get wrong, so the truth may be twice as far.
            return Reach.toward(2 * self.imbalance())
        if self._has(Series.WITHIN_STATE):
            shift = self.terms.mean(Series.WITHIN_STATE)
            reach = Reach(np.fmax(shift.error - shift.value, 0), np.fmax(shift.error + shift.value, 0))
            return reach.scaled(~shift.differs(0, OTHER_ERRORS))  # a larger shift fails its test
        return Reach()

    def imbalance(self) -> Floats:
        """How far `dr` would move with a more flexible q, where that is more than chance; elsewhere 0."""
        imbalance = self.terms.mean(Series.IMBALANCE)
        return np.where(imbalance.differs(0, IMBALANCE_ERRORS), -imbalance.value, 0)

    def has_dependent_positions(self) -> bool:
        """Ratios of probabilities given the items above never go together. Those of each position alone may."""
        return any(self._dependence(Series(probe)).all() for probe in self.sums.by_position)

    def shape(self, series: Series) -> Shape:
        """Over the steps."""
        shape = Shape.of_power_sums(self.sums.powers[series])
        return shape.over(self.terms.moments.represented / self.terms.episodes) if series in OUTCOMES else shape

    def covariance(self, probe: Series, outcome: Series) -> Estimate:
        """sum w (f - mean f) (x - mean x) per episode, for the weight w, the probe f and the outcome x."""
        moments = self.terms.moments
        mean_probe = moments.value(probe) / moments.value(Series.WEIGHT)
        mean_outcome = moments.value(outcome) / moments.value(Series.WEIGHT)
        centred: Combination = {
            product_label(probe, outcome): 1.0,
            probe: -mean_outcome,
            outcome: -mean_probe,
            Series.WEIGHT: mean_probe * mean_outcome,
        }
        jumps = jumps_of(self.shape(probe)).times(jumps_of(self.shape(outcome)))
        return replace(self.terms.estimate(centred), jumps=jumps.scaled(1 / self.terms.episodes))

    def _has(self, series: Series) -> bool:
        return series in self.sums.powers

    def _check(self, findings: Findings, reason: Reason, outcome: Series, *probes: Series) -> None:
        for probe in probes:
            findings.flag(self._goes_with(probe, outcome), reason, assumption=self.assumption.value)

    def _goes_with(self, probe: Series, outcome: Series) -> Bools:
        """A probe whose mean is not 0 depends on the step's own item too, as under a logger that never repeats one.

        That mean is then the probe's covariance with the weight, which shows about how far the probe varies with the
        item. So much of its covariance with the outcome may have that cause.
        """
        spread = np.fmin(self.shape(Series.WEIGHT).deviation, 1)
        explained = self._dependence(probe) / np.where(spread > 0, spread, 1) * self.shape(outcome).deviation
        return replace(self.covariance(probe, outcome), bias=Reach.both_ways(explained)).differs(0, ERRORS)

    def _dependence(self, probe: Series) -> Floats:
        """The size of the probe's mean, where that is more than chance. Over a slate's positions, means may cancel."""
        if probe not in self.sums.by_position:
            mean = self.terms.mean(probe)
            return np.where(mean.differs(0, ERRORS), np.abs(mean.value), 0)
        positions = self.sums.by_position[probe]
        varies = positions.squares > 0
        chi_squared = (positions.total[varies] ** 2 / positions.squares[varies]).sum()
        if not varies.any() or chdtrc(np.count_nonzero(varies), chi_squared) > DEPENDENCE_LEVEL:
            return np.zeros(1)
        return np.abs(positions.total).sum() / self.terms.moments.represented

    def _check_markov_state(self, findings: Findings) -> None:
        if self._has(Series.WITHIN_STATE):
            share = self.shape(Series.U_WITHIN_STATE).about_zero().second / self.shape(Series.U).about_zero().second
            matters = self.terms.mean(Series.WITHIN_STATE).differs(0, OTHER_ERRORS)
            findings.flag(matters | (share > MAX_SHARE_WITHIN_STATE), Reason.HIDDEN_FROM_STATE)

        outcomes = list(filter(self._has, (Series.REWARD_ERROR, Series.TD_ERROR)))  # the first has more power
        # A supplied u may be right where q is not. The errors of a q that is plainly wrong say nothing about the state.
        if outcomes == [Series.TD_ERROR] and self._is_q_wrong():
            return
        for trace in TRACES:
            for outcome, errors in zip(outcomes, (TRACE_ERRORS, OTHER_ERRORS)):
                findings.flag(self.covariance(trace, outcome).differs(0, errors), Reason.HIDDEN_STATE)
        if self.has_cuts and self._has(Series.END_ERROR):
            ends_by_step = self.covariance(Series.STEP, Series.END_ERROR)
            findings.flag(ends_by_step.differs(0, TRACE_ERRORS), Reason.ENDS_UNEXPLAINED)
        findings.flag(self._one_action_predicts_errors(), Reason.HIDDEN_STATE)
        for outcome in outcomes:
            # At the step of a time limit, only the episodes that end there have a TD error.
            if outcome is Series.REWARD_ERROR or self.config.continuing or not self.has_cuts:
                findings.flag(self.covariance(Series.STEP, outcome).differs(0, OTHER_ERRORS), Reason.STEP_MATTERS)

    def _is_q_wrong(self) -> bool:
        """In the long run, the mean TD error is the reward per step, and shows nothing."""
        return not self.config.is_long_run and bool(self.terms.mean(Series.TD_ERROR).differs(0, OTHER_ERRORS).all())

    def _one_action_predicts_errors(self) -> bool:
        """Whether the action at some one step predicts the later errors. In a trace, other steps would drown it."""
        sums = self.sums.by_position
        if Series.EXCESS not in sums:
            return False
        products = sums[Series.EXCESS_TIMES_LATER_ERRORS]
        at_random = sums[Series.EXCESS].squares * sums[Series.LATER_ERRORS].squares / sums[Series.ONE].squares
        variance = np.fmax(products.squares, at_random)
        return bool(np.any(np.abs(products.total) > ONE_ACTION_ERRORS * np.sqrt(variance)))
