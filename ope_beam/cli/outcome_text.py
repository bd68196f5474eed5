"""What `gate` and `choose` print."""

from collections.abc import Sequence

from ope_beam.report.wording import (
    baseline_name,
    confidence_level,
    confounder_clause,
    has_caveat,
    lift_with_interval,
    segment_name,
)
from ope_beam.runs.choose import PolicyChoice
from ope_beam.runs.gate import GateDecision
from ope_beam.runs.requirements import BrokenSegment, CheckedRequirement

_MAX_SEGMENTS = 10
_MAX_NAMES = 12


def gate_lines(decision: GateDecision) -> list[str]:
    lines = [f"{decision['policy']}: {decision['outcome']}", *_checks(decision["requirements"])]
    if decision["broken_segments"]:
        lines += _segments(decision["broken_segments"])
        if not decision["every_segment"]:
            lines.append("With --every-segment, that fails the gate.")
    return lines


def choice_lines(choice: PolicyChoice) -> list[str]:
    judged = [policy for policy in choice["tied"] if policy not in choice["unjudged"]]
    lines = _chosen(choice) if choice["policy"] else [f"No choice: {choice['reason']}."]
    if judged and len(choice["candidates"]) > 1:
        lines.append(f"Could be the best ({len(judged)} of {len(choice['candidates'])}): {_names(judged)}")
    if choice["unjudged"]:
        lines.append(f"Not reliable, so neither named nor ruled out: {_names(choice['unjudged'])}")
    if len(judged) > 1 and not choice["paired"]:
        lines.append("These sums cannot pair the policies' errors. Evaluating the log again gives a sharper answer.")
    return lines + _segments(choice["broken_segments"])


def _chosen(choice: PolicyChoice) -> list[str]:
    record = next(each for each in choice["candidates"] if each["policy"] == choice["policy"])
    lift, ends = lift_with_interval(record)
    baseline = baseline_name(choice["baseline"])
    lines = [
        f"Choose {choice['policy']}: {choice['reason']}.",
        f"  {choice['metric']}: {lift} against {baseline} "
        f"({confidence_level(choice)} interval {ends}, which allows for the choosing; by {record['estimator']})",
    ]
    if has_caveat(record):
        lines.append(f"  {record['reason']}")
    if choice["confounding_limit"]:
        lines.append(f"  {confounder_clause(choice['confounding_limit'])}")
    return lines + _checks(record["requirements"])


def _checks(checks: Sequence[CheckedRequirement]) -> list[str]:
    return [f"  {check['requirement']}: {check['outcome']}: {check['reason']}" for check in checks]


def _segments(broken: Sequence[BrokenSegment]) -> list[str]:
    if not broken:
        return []
    lines = ["Segments that reliably break a test:"]
    lines += [f"  {segment_name(each)}: {each['requirement']}: {each['reason']}" for each in broken[:_MAX_SEGMENTS]]
    if len(broken) > _MAX_SEGMENTS:
        lines.append(f"  and {len(broken) - _MAX_SEGMENTS:,} more")
    return lines


def _names(policies: Sequence[str]) -> str:
    shown = ", ".join(policies[:_MAX_NAMES])
    return shown if len(policies) <= _MAX_NAMES else f"{shown} and {len(policies) - _MAX_NAMES:,} more"
