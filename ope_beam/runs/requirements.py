"""Tests of a lift, such as 'revenue>0' and 'complaints<+2%', which `gate` and `choose` share."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self, TypedDict

import numpy as np

from ope_beam.arrays import Bools, Floats
from ope_beam.config import Config
from ope_beam.errors import InputError, listing, suggestion
from ope_beam.estimation.estimators.catalog import ESTIMATORS
from ope_beam.estimation.inference.answers import Answer, Quantity
from ope_beam.estimation.inference.decisions import Decisions, decisions_of
from ope_beam.estimation.sums.blocks import Sums
from ope_beam.report.wording import Row, has_caveat, interval, interval_ends
from ope_beam.runs.respelling import respelled_sums

GateOutcome = Literal["passed", "failed", "inconclusive"]

_COMPARISONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_REQUIREMENT = re.compile(
    r"""
    \s* (?P<metric> .+? )
    \s* (?P<comparison> [<>]=? )
    \s* (?P<amount> [+-]? (?: \d+\.?\d* | \.\d+ ) (?: [eE][+-]?\d+ )? )
    \s* (?P<percent> %? ) \s*
    """,
    re.VERBOSE,
)


class CheckedRequirement(TypedDict):
    """How one requirement fared. From `metric` on, the keys are columns of the headline row of `estimates`."""

    requirement: str
    outcome: GateOutcome
    reason: str
    ci_low: float | None  # the lift's interval; for a requirement in percent, the relative lift's
    ci_high: float | None
    metric: str
    estimator: str
    baseline: str
    verdict: str
    reason_code: str


class BrokenSegment(TypedDict):
    """A segment whose estimate is reliable, and whose whole interval breaks a requirement."""

    requirement: str
    segment: str
    segment_value: str | None
    episodes: int
    reason: str
    ci_low: float
    ci_high: float


@dataclass
class Requirement:
    text: str
    metric: str
    quantity: Quantity
    comparison: str
    threshold: float

    @classmethod
    def parse(cls, test: str, metrics: Sequence[str]) -> Self:
        match = _REQUIREMENT.fullmatch(test)
        if not match:
            raise InputError(
                f"Cannot read the test {test!r}. Write it like 'revenue>0' or 'complaints<+2%', in quotes."
            )
        metric, amount = match["metric"], float(match["amount"])
        if metric not in metrics:
            raise InputError(
                f"The test {test!r} names no metric of the run. It has {listing(metrics)}.{suggestion(metric, metrics)}"
            )
        if match["percent"]:
            return cls(test, metric, Quantity.RELATIVE_LIFT, match["comparison"], amount / 100)
        return cls(test, metric, Quantity.LIFT, match["comparison"], amount)

    @classmethod
    def to_help(cls, metric: str, is_cost: bool) -> Self:
        """That a policy beats its baseline."""
        comparison = "<" if is_cost else ">"
        return cls(f"{metric}{comparison}0", metric, Quantity.LIFT, comparison, 0.0)

    @property
    def column(self) -> str:
        """Of `estimates`: lift or relative_lift."""
        return self.quantity.name.lower()

    def is_met_by(self, lift: Floats | float) -> Bools:
        return np.asarray(_COMPARISONS[self.comparison](lift, self.threshold))

    def check(self, row: Row) -> CheckedRequirement:
        """For a headline row of its metric."""
        outcome, reason = self._judge(row)
        low, high = interval_ends(row, self.column)
        return CheckedRequirement(
            requirement=self.text,
            outcome=outcome,
            reason=reason,
            ci_low=low,
            ci_high=high,
            metric=row["metric"],
            estimator=row["estimator"],
            baseline=row["baseline"],
            verdict=row["verdict"],
            reason_code=row["reason_code"],
        )

    def _judge(self, row: Row) -> tuple[GateOutcome, str]:
        if row["verdict"] != "reliable":
            return "inconclusive", row["reason"]
        low, high = interval_ends(row, self.column)
        if row["lift_ci_low"] is None:
            return "inconclusive", "its lift has no interval"
        if low is None or high is None:
            return "inconclusive", "the baseline's value may be 0, so a lift in percent is undefined"
        reason = self.describe(low, high)
        if has_caveat(row):
            reason += f"; {row['reason']}"
        ends_meet_it = [self.is_met_by(low), self.is_met_by(high)]
        if all(ends_meet_it):
            return "passed", reason
        if any(ends_meet_it):
            return "inconclusive", reason
        return "failed", reason

    def describe(self, low: float, high: float) -> str:
        ends = {f"{self.column}_ci_low": low, f"{self.column}_ci_high": high}
        return f"the lift's interval is {interval(ends, self.column)}"


def worst_outcome(checks: Sequence[CheckedRequirement]) -> GateOutcome:
    outcomes = {check["outcome"] for check in checks}
    if "failed" in outcomes:
        return "failed"
    if "inconclusive" in outcomes:
        return "inconclusive"
    return "passed"


def broken_segments(
    sums: Sums, config: Config, policy: str, requirements: Sequence[Requirement]
) -> list[BrokenSegment]:
    """By requirement, with the largest first. All segments share one error rate, as their decisions do."""
    if not config.segments:
        return []
    sums = respelled_sums(sums)
    broken = []
    with np.errstate(all="ignore"):
        for requirement in requirements:
            found = []
            for column in config.segments:
                by_policy = decisions_of(sums, config, column, requirement.metric)
                decisions = next(each for each in by_policy if each.estimates.policy == policy)
                for name in set(decisions.headlines.names):
                    found += _broken(decisions, decisions.answers[ESTIMATORS[name]], column, requirement)
            broken += sorted(found, key=lambda each: (-each["episodes"], each["segment"], each["segment_value"] or ""))
    return broken


def _broken(decisions: Decisions, answer: Answer, column: str, requirement: Requirement) -> list[BrokenSegment]:
    """Among the segments whose headline this answer is."""
    if not answer.lift:
        return []
    lift = answer.interval(requirement.quantity, decisions.shared_confidence)
    is_judged = (decisions.headlines.names == answer.estimator.name) & answer.findings.reliable
    is_judged &= np.isfinite(lift.low) & np.isfinite(lift.high)
    cells = np.flatnonzero(is_judged & ~requirement.is_met_by(lift.low) & ~requirement.is_met_by(lift.high))
    return [
        BrokenSegment(
            requirement=requirement.text,
            segment=column,
            segment_value=decisions.estimates.segment_values[cell],
            episodes=int(decisions.estimates.statistics.episodes[cell]),
            reason=requirement.describe(lift.low[cell], lift.high[cell]),
            ci_low=float(lift.low[cell]),
            ci_high=float(lift.high[cell]),
        )
        for cell in cells
    ]
