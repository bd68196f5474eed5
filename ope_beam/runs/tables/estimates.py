"""The rows of `estimates`: one for each policy, metric, segment and estimator, and one for the logger's own mean."""

from collections.abc import Iterator, Sequence

import numpy as np

from ope_beam.arrays import Floats
from ope_beam.config.models import BEHAVIOR
from ope_beam.estimation.estimators.catalog import ESTIMATORS
from ope_beam.estimation.estimators.estimator import Estimator
from ope_beam.estimation.estimators.importance import logged
from ope_beam.estimation.inference import cressie_read
from ope_beam.estimation.inference.answers import Answer, Quantity
from ope_beam.estimation.inference.bounds import clipping_bounds
from ope_beam.estimation.inference.confounding import Sensitivity
from ope_beam.estimation.inference.contenders import Contenders
from ope_beam.estimation.inference.decisions import INCONCLUSIVE, Decisions
from ope_beam.estimation.inference.estimate import Interval
from ope_beam.estimation.inference.findings import Findings
from ope_beam.estimation.inference.policy_estimates import PolicyEstimates
from ope_beam.estimation.inference.verdicts import Verdicts
from ope_beam.runs.tables.rows import Columns, Rows, subject_of

_RESTS_ON_THE_ERROR = ("std_error", "ci_low", "ci_high", "episodes_needed")  # endings of column names


def logged_rows(verdicts: Verdicts, of_logger: Verdicts | None) -> Rows:
    """`of_logger` is given where the logger's own models extend its value. It is then that of its headline."""
    estimates, confidence = verdicts.estimates, verdicts.config.confidence
    value, findings = Interval.of(estimates.value(logged), confidence), verdicts.of(logged)
    if of_logger:
        decisions = Decisions(of_logger, None, comparisons=1)
        answer = decisions.answers[ESTIMATORS[decisions.headlines.names[0]]]
        value, findings = answer.interval(Quantity.VALUE, confidence), answer.findings
    elif estimates.extension.is_made:  # the logged mean would pass for the whole value
        value = Interval(*np.full((4, estimates.cell_count), np.nan))
    no_spread = 0 * value.error  # undefined where the error is
    no_lift = Interval(np.zeros(estimates.cell_count), no_spread, no_spread, no_spread)
    columns = _value_columns(estimates, logged, value, findings)
    columns |= _lift_interval("lift", no_lift)
    columns |= {"policy": BEHAVIOR, "baseline": BEHAVIOR, "headline": False, "decision": INCONCLUSIVE}
    return Rows("estimates", columns)


def tied_policies(overall: Sequence[Decisions]) -> dict[str, bool]:
    """Whether each policy could be the best. Empty where there is nothing to compare."""
    candidates = Contenders(overall)
    if len(candidates.answers) < 2:
        return {}
    beaten = candidates.beaten_by(candidates.reliable, overall[0].config.confidence)
    return {policy: policy not in beaten for policy in candidates.answers}


def estimate_rows(decisions: Decisions, is_tied: bool | None) -> Iterator[Rows]:
    estimates = decisions.estimates
    for estimator, answer in decisions.answers.items():
        value = answer.interval(Quantity.VALUE, estimates.config.confidence)
        columns = _value_columns(estimates, estimator, value, answer.findings)
        columns |= _lift_columns(decisions.verdicts, answer)
        columns["decision"] = decisions.by(answer)
        columns["headline"] = decisions.headlines.names == estimator.name
        columns["stands_in_for"] = decisions.headlines.stands_in_for.get(estimator)
        columns["tied"] = is_tied if columns["headline"].all() else None
        sensitivity = Sensitivity.of(estimates, answer)
        if sensitivity:
            columns["confounding_limit"] = sensitivity.limit(decisions.shared_confidence)
        columns["setting"] = _chosen_setting(estimates, estimator)
        if estimator.has_bounds and not estimates.is_ratio:
            columns |= clipping_bounds(estimates.statistics)
        if estimator.control_variate:
            columns |= cressie_read.interval(estimates.statistics)
        if not estimates.has_interval(estimator):
            columns = {name: values for name, values in columns.items() if not name.endswith(_RESTS_ON_THE_ERROR)}
        yield Rows("estimates", columns)


def _value_columns(estimates: PolicyEstimates, estimator: Estimator, value: Interval, findings: Findings) -> Columns:
    return {
        **subject_of(estimates),
        "estimator": estimator.name,
        "episodes": estimates.statistics.episodes,
        "effective_episodes": estimates.effective_count(estimator),
        "value": value.value,
        "std_error": value.error,
        "ci_low": value.low,
        "ci_high": value.high,
        **findings.columns,
    }


def _lift_columns(verdicts: Verdicts, answer: Answer) -> Columns:
    if not answer.lift:
        return {}
    confidence = verdicts.config.confidence
    columns = _lift_interval("lift", answer.interval(Quantity.LIFT, confidence))
    columns |= _lift_interval("relative_lift", answer.interval(Quantity.RELATIVE_LIFT, confidence))
    has_sound_weights = verdicts.on_weights(answer.estimator).reliable  # where they fail, the error is no guide
    columns["episodes_needed"] = np.where(has_sound_weights, answer.lift.episodes_needed(), np.nan)
    return columns


def _lift_interval(name: str, interval: Interval) -> Columns:
    return {
        name: interval.value,
        f"{name}_std_error": interval.error,
        f"{name}_ci_low": interval.low,
        f"{name}_ci_high": interval.high,
    }


def _chosen_setting(estimates: PolicyEstimates, estimator: Estimator) -> Floats | None:
    """NaN where several are blended."""
    if not estimator.settings or estimates.is_ratio:
        return None
    shares = estimates.statistics.shares(estimator)
    largest = np.take(estimator.settings(estimates.config), shares.argmax(axis=1))
    return np.broadcast_to(np.where(shares.max(axis=1) == 1, largest, np.nan), estimates.cell_count)
