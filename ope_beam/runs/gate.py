"""Checks a policy's lifts against requirements such as 'revenue>0' and 'complaints<+2%'."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TypedDict

from ope_beam.config import Config
from ope_beam.errors import InputError, listing
from ope_beam.estimation.inference.decisions import shared_confidence
from ope_beam.report.excerpt import where
from ope_beam.runs.loading import load
from ope_beam.runs.ownership import DECISION, attach
from ope_beam.runs.requirements import (
    BrokenSegment,
    CheckedRequirement,
    GateOutcome,
    Requirement,
    broken_segments,
    worst_outcome,
)
from ope_beam.runs.result import Result
from ope_beam.runs.tables import tables_of


class GateDecision(TypedDict):
    """The content of `decision.json`."""

    run: str  # the run's id
    policy: str
    outcome: GateOutcome
    confidence: float  # the level of the intervals, raised for the number of policies in the run
    requirements: list[CheckedRequirement]  # over the whole log
    every_segment: bool  # whether a broken segment fails the gate
    broken_segments: list[BrokenSegment]


def gate(
    run: str | os.PathLike[str] | Result, policy: str, require: str | Sequence[str], every_segment: bool = False
) -> GateDecision:
    """Tests a policy's lifts over the whole log, as `ope-beam gate` does.

    A test passes if the lift's whole interval meets it, and fails if none of it does. Otherwise, and if the estimate
    is not reliable, it is inconclusive. One failed test fails the gate, and all must pass for it to pass.

    Args:
        run: A result, or a run folder. In a folder, the answer is also written as `decision.json`.
        policy: The name of one of the run's policies.
        require: One test or several. Each is a metric, a comparison and a lift: "revenue>0", or "complaints<+2%"
            for a lift relative to the baseline's value.
        every_segment: Whether the gate also fails if a test fails in any segment. A segment that is inconclusive does
            not hold it up.

    Returns:
        What `decision.json` holds. Its "outcome" is "passed", "failed" or "inconclusive", and its "requirements"
        have each test's own outcome, reason and interval. "broken_segments" lists where a test fails, with or without
        `every_segment`.

    Raises:
        InputError: If a test cannot be read, or the run lacks the policy, a metric, or segments for `every_segment`.

    Example:
        >>> import ope_beam
        >>> log = {"reward": [1, 0] * 100, "behavior_prob": [0.5, 0.5] * 100, "target_prob": [0.75, 0.25] * 100}
        >>> result = ope_beam.evaluate(log, {"bandit": True})
        >>> ope_beam.gate(result, "target", "reward>0")["outcome"]
        'passed'
        >>> decision = ope_beam.gate(result, "target", ["reward>10%", "reward>90%"])
        >>> decision["outcome"], [test["outcome"] for test in decision["requirements"]]
        ('failed', ['passed', 'failed'])
    """
    tests = [require] if isinstance(require, str) else list(require)
    if not tests:
        raise InputError("The gate needs at least one test, such as 'revenue>0'.")
    if isinstance(run, Result):
        return _decide(run, policy, tests, every_segment, run_name="The result")
    folder = os.fspath(run)
    decision = _decide(load(folder), policy, tests, every_segment, run_name=folder)
    attach(folder, DECISION, decision)
    return decision


def _decide(result: Result, policy: str, tests: list[str], every_segment: bool, run_name: str) -> GateDecision:
    policies = result.sums.policies
    if policy not in policies:
        raise InputError(f"{run_name} has no policy {policy!r}. It has {listing(policies)}.")

    config = Config.from_dict(result.run["config"])
    requirements = [Requirement.parse(test, config.metrics) for test in tests]
    if every_segment and not config.segments:
        raise InputError(f"{run_name} has no segments to test. Evaluate the log again with --segment COLUMN.")

    # Computed anew from the sums: stored verdicts may follow an earlier rule, and stored intervals have a lower level.
    confidence = shared_confidence(config.confidence, len(policies))
    estimates = tables_of(result.sums, replace(config, confidence=confidence, segments=[], risk=[]))["estimates"]
    headlines = {row["metric"]: row for row in where(estimates, policy=policy, headline=True).to_pylist()}
    checks = [requirement.check(headlines[requirement.metric]) for requirement in requirements]
    broken = broken_segments(result.sums, config, policy, requirements)
    return GateDecision(
        run=result.run["id"],
        policy=policy,
        outcome="failed" if every_segment and broken else worst_outcome(checks),
        confidence=confidence,
        requirements=checks,
        every_segment=every_segment,
        broken_segments=broken,
    )
