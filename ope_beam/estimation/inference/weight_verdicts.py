"""The verdict on the weights that an estimator uses, whatever the metric: support, sample size and known means."""

from dataclasses import replace

import numpy as np

from ope_beam.checking.row_support import RARE_RATIO
from ope_beam.estimation.estimators import checks, continuing
from ope_beam.estimation.estimators.estimator import Assumption, Basis, Estimator
from ope_beam.estimation.inference.audit import Audit
from ope_beam.estimation.inference.findings import Findings, Reason
from ope_beam.estimation.inference.policy_estimates import PolicyEstimates
from ope_beam.estimation.inference.weightings import MEAN_WEIGHT_ERRORS, check_sample

MAX_LOST_FLOW = 0.02  # for fitted marginal ratios
MAX_RARE_MASS = 0.02
FEWEST_DRAWS = 3  # the mean at which none is drawn in 5% of logs
MAX_MISCALIBRATION = 0.02  # per step
MISCALIBRATION_ERRORS = 3.5


def check_support(findings: Findings, estimates: PolicyEstimates, estimator: Estimator) -> None:
    if estimator.needs_support and estimator.basis is not Basis.LOG:
        mass = estimates.overlap.unsupported_mass
        reason = Reason.EMPTY_POSITIONS if estimator.basis is Basis.POSITIONS else Reason.MISSING_SUPPORT
        findings.flag(mass > 1e-12, reason, percent=100 * mass)
        _check_rare_actions(findings, estimates)


def _check_rare_actions(findings: Findings, estimates: PolicyEstimates) -> None:
    """An action that the log is unlikely to hold at all is no better known than one that the logger never takes."""
    statistics = estimates.statistics
    if statistics.has(checks.rare_mass):
        mass = statistics.moments.value(checks.rare_mass.name) / statistics.mean_length
        most_draws = mass * statistics.sums.steps / RARE_RATIO
        findings.flag((mass > MAX_RARE_MASS) & (most_draws < FEWEST_DRAWS), Reason.UNDRAWN_ACTIONS, percent=100 * mass)


def weight_verdict(estimates: PolicyEstimates, estimator: Estimator) -> Findings:
    findings = Findings(estimates.cell_count)
    check_support(findings, estimates, estimator)
    failures = Audit(estimates.sums).findings(estimates.statistics.block.column, estimates.segment_values)
    findings.flag(failures.astype(bool), Reason.FAILED_AUDIT, finding=failures)
    if estimator.weighs_steps:
        check_sample(findings, estimates.overlap.marginal_ess, estimates.overlap.steps, "steps")
        if estimator.basis is Basis.VISITS:
            _check_flow(findings, estimates)
        return findings
    estimates.weighting(estimator).check(findings)
    _check_calibration(findings, estimates)
    if estimator.basis is Basis.WEIGHTS:
        _check_positions(findings, estimates)
    return findings


def _check_flow(findings: Findings, estimates: PolicyEstimates) -> None:
    statistics, is_fitted = estimates.statistics, "ratio" in estimates.fit
    if estimates.config.continuing and (estimates.config.is_long_run or not is_fitted):
        return  # the estimate is the same for any multiple of u
    flow = statistics.mean(checks.mean_flow.name)
    if estimates.config.continuing:
        starts = statistics.of(continuing.starts).value
        flow = replace(flow, value=flow.value / starts, error=flow.error / starts, jumps=flow.jumps.scaled(1 / starts))
    tolerated = MAX_LOST_FLOW if is_fitted else 1e-6
    is_broken = flow.differs(1, MEAN_WEIGHT_ERRORS) & (np.abs(flow.value - 1) > tolerated)
    findings.flag(is_broken, Reason.BROKEN_FLOW, flow=flow.value, error=flow.error)


def _check_calibration(findings: Findings, estimates: PolicyEstimates) -> None:
    statistics = estimates.statistics
    if statistics.has(checks.miscalibration):
        gap = statistics.mean(checks.miscalibration.name)
        per_step = gap.value / statistics.mean_length
        is_off = gap.differs(0, MISCALIBRATION_ERRORS) & (np.abs(per_step) > MAX_MISCALIBRATION)
        findings.flag(is_off, Reason.MISCALIBRATED, gap=per_step)


def _check_positions(findings: Findings, estimates: PolicyEstimates) -> None:
    """W_t multiplies the ratios of a slate's positions, which is wrong for probabilities of each position alone."""
    for assumption in (Assumption.OWN_ITEM_ONLY, Assumption.ITEMS_ADD_UP):
        trials = estimates.trials(assumption)
        if trials:
            findings.flag(trials.has_dependent_positions(), Reason.DEPENDENT_POSITIONS)
