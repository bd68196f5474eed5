"""Picks one of a run's policies, in a way that allows for the picking."""

import os
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from ope_beam.config import Config
from ope_beam.config.models import BEHAVIOR
from ope_beam.errors import InputError, listing, suggestion
from ope_beam.estimation.inference.answers import Quantity
from ope_beam.estimation.inference.confounding import Sensitivity
from ope_beam.estimation.inference.contenders import Contenders
from ope_beam.estimation.inference.decisions import decisions_of, shared_confidence
from ope_beam.runs.loading import load
from ope_beam.runs.ownership import CHOICE, attach
from ope_beam.runs.requirements import (
    BrokenSegment,
    CheckedRequirement,
    Requirement,
    broken_segments,
    worst_outcome,
)
from ope_beam.runs.result import Result


class CandidateRecord(TypedDict):
    """How one policy fared. The intervals of all hold at once. A figure is None where it is undefined."""

    policy: str
    estimator: str
    verdict: str
    reason: str
    reason_code: str
    stands_in_for: str | None
    lift: float | None
    lift_ci_low: float | None
    lift_ci_high: float | None
    relative_lift: float | None
    relative_lift_ci_low: float | None
    relative_lift_ci_high: float | None
    helps: bool  # whether it is shown to beat the baseline
    requirements: list[CheckedRequirement]


class PolicyChoice(TypedDict):
    """The content of `choice.json`. The lifts are the chosen policy's, and None if there is none."""

    run: str  # the run's id
    metric: str
    baseline: str
    policy: str | None
    reason: str
    lift: float | None
    lift_ci_low: float | None
    lift_ci_high: float | None
    relative_lift: float | None
    relative_lift_ci_low: float | None
    relative_lift_ci_high: float | None
    confounding_limit: float | None
    tied: list[str]  # those that could be the best of all that meet the tests, with the best estimate first
    unjudged: list[str]  # those among them whose estimate is not reliable
    confidence: float  # the run's: the chance that all the intervals hold
    interval_confidence: float  # the level of each lift's interval that this takes
    paired: bool  # whether the policies' errors were paired; if not, the level is Bonferroni's
    broken_segments: list[BrokenSegment]  # where the chosen policy does harm, or breaks a test
    candidates: list[CandidateRecord]  # with the best estimate first


def choose(run: str | os.PathLike[str] | Result, best: str, require: str | Sequence[str] = ()) -> PolicyChoice:
    """Names the best of a run's policies, as `ope-beam choose` does.

    It takes the best estimate among the policies that are reliable, are shown to beat the baseline, and pass every
    test. The intervals of all policies hold at once, so that of the chosen one holds however it was picked.

    Args:
        run: A result, or a run folder. In a folder, the answer is also written as `choice.json`.
        best: The metric to choose by. For one that is marked ":min", lower is better.
        require: Tests that the policy must pass, as for `gate`: "revenue>0", or "complaints<+2%".

    Returns:
        What `choice.json` holds. Its "policy" is None if none qualifies, and "reason" says why. "tied" has the
        policies that could be the best, and "lift_ci_low" and "lift_ci_high" the chosen one's interval.

    Raises:
        InputError: If a test cannot be read, or the run lacks a metric, or has no policy but its baseline.

    Example:
        >>> import ope_beam
        >>> log = {"reward": [1, 0] * 500, "behavior_prob": [0.5, 0.5] * 500}
        >>> log |= {"target_prob_mild": [0.6, 0.4] * 500, "target_prob_bold": [0.9, 0.1] * 500}
        >>> result = ope_beam.evaluate(log, {"bandit": True})
        >>> choice = ope_beam.choose(result, "reward")
        >>> choice["policy"], choice["tied"], round(choice["lift"], 2)
        ('bold', ['bold'], 0.4)
        >>> ope_beam.choose(result, "reward", require="reward<+50%")["policy"]
        'mild'
    """
    result = run if isinstance(run, Result) else load(run)
    config, sums = Config.from_dict(result.run["config"]), result.sums
    if best not in config.metrics:
        known = f"It has {listing(config.metrics)}.{suggestion(best, config.metrics)}"
        raise InputError(f"The run has no metric {best!r} to choose by. {known}")
    if sums.policies == [config.baseline]:
        raise InputError(f"The run has no policy to choose but its baseline, {config.baseline!r}. Evaluate others too.")
    tests = [require] if isinstance(require, str) else require
    requirements = [Requirement.parse(test, config.metrics) for test in tests]

    # Computed anew from the sums, since stored verdicts may follow an earlier rule.
    with np.errstate(all="ignore"):  # what is undefined becomes None
        metrics = {best, *(requirement.metric for requirement in requirements)}
        by_metric = {metric: Contenders(decisions_of(sums, config, None, metric)) for metric in metrics}
        choice = choice_among(by_metric, best, requirements, result.run["id"])
    if not isinstance(run, Result):
        attach(os.fspath(run), CHOICE, choice)
    return choice


def choice_among(
    by_metric: dict[str, Contenders], best: str, requirements: Sequence[Requirement], run_id: str
) -> PolicyChoice:
    """As `choose`, given the contenders on `best` and on each requirement's metric."""
    candidates = by_metric[best]
    config = candidates.config
    to_help = Requirement.to_help(best, config.is_cost(best))
    level = candidates.comparison.joint_confidence(config.confidence)
    records = _records(by_metric, to_help, level, requirements, config.confidence)

    outcomes = {policy: worst_outcome(record["requirements"]) for policy, record in records.items()}
    passing = [policy for policy in records if outcomes[policy] == "passed"]
    chosen = next((policy for policy in passing if records[policy]["helps"]), None)
    beaten = candidates.beaten_by(passing, config.confidence) - {chosen}
    tied = [policy for policy in records if policy not in beaten and outcomes[policy] != "failed"]

    figures: Any = records[chosen] if chosen else {}
    return PolicyChoice(
        run=run_id,
        metric=best,
        baseline=config.baseline or BEHAVIOR,
        policy=chosen,
        reason=_reason(list(records.values()), chosen),
        lift=figures.get("lift"),
        lift_ci_low=figures.get("lift_ci_low"),
        lift_ci_high=figures.get("lift_ci_high"),
        relative_lift=figures.get("relative_lift"),
        relative_lift_ci_low=figures.get("relative_lift_ci_low"),
        relative_lift_ci_high=figures.get("relative_lift_ci_high"),
        confounding_limit=_confounding_limit(candidates, chosen, level) if chosen else None,
        tied=tied,
        unjudged=[policy for policy in tied if policy not in candidates.reliable],
        confidence=config.confidence,
        interval_confidence=level,
        paired=candidates.comparison.is_paired,
        broken_segments=broken_segments(candidates.sums, config, chosen, [to_help, *requirements]) if chosen else [],
        candidates=list(records.values()),
    )


def _records(
    by_metric: dict[str, Contenders],
    to_help: Requirement,
    level: float,
    requirements: Sequence[Requirement],
    confidence: float,
) -> dict[str, CandidateRecord]:
    """By policy: the reliable ones with the best estimate first, and then the others."""
    candidates = by_metric[to_help.metric]
    levels = [_level_of(test, by_metric[test.metric], len(requirements), confidence) for test in requirements]
    records = {}
    for policy in dict.fromkeys([*candidates.ranked(), *candidates.answers]):
        row = _row(candidates, policy, level)
        checks = [
            test.check(_row(by_metric[test.metric], policy, test_level))
            for test, test_level in zip(requirements, levels)
        ]
        records[policy] = CandidateRecord(
            policy=policy,
            estimator=row["estimator"],
            verdict=row["verdict"],
            reason=row["reason"],
            reason_code=row["reason_code"],
            stands_in_for=row["stands_in_for"],
            lift=row["lift"],
            lift_ci_low=row["lift_ci_low"],
            lift_ci_high=row["lift_ci_high"],
            relative_lift=row["relative_lift"],
            relative_lift_ci_low=row["relative_lift_ci_low"],
            relative_lift_ci_high=row["relative_lift_ci_high"],
            helps=to_help.check(row)["outcome"] == "passed",
            requirements=checks,
        )
    return records


def _level_of(requirement: Requirement, candidates: Contenders, tests: int, confidence: float) -> float:
    """Different policies may break different tests, so the tests share an error rate.

    Bonferroni's level needs no such sharing: there each policy has a rate of its own, and must pass all the tests.
    """
    joint = candidates.comparison.joint_confidence(shared_confidence(confidence, tests), requirement.quantity)
    return min(joint, shared_confidence(confidence, len(candidates.answers)))


def _row(candidates: Contenders, policy: str, level: float) -> dict[str, Any]:
    """The policy's headline row, with the lift's columns of `estimates` at this level."""
    answer, decisions = candidates.answers[policy], candidates.decisions[policy]
    estimates = decisions.estimates
    row = {name: values[0] for name, values in answer.findings.columns.items()}
    row |= {"metric": estimates.metric, "estimator": answer.estimator.name}
    row["stands_in_for"] = decisions.headlines.stands_in_for.get(answer.estimator, [None])[0]
    row["baseline"] = estimates.config.baseline or BEHAVIOR
    for quantity in (Quantity.LIFT, Quantity.RELATIVE_LIFT):
        name = quantity.name.lower()
        figures = dict.fromkeys([name, f"{name}_ci_low", f"{name}_ci_high"], np.nan)
        if answer.lift:
            interval = answer.interval(quantity, level)
            figures[name] = interval.value[0]
            if estimates.has_interval(answer.estimator):
                figures |= {f"{name}_ci_low": interval.low[0], f"{name}_ci_high": interval.high[0]}
        row |= {column: float(figure) if np.isfinite(figure) else None for column, figure in figures.items()}
    return row


def _confounding_limit(candidates: Contenders, policy: str, level: float) -> float | None:
    sensitivity = Sensitivity.of(candidates.decisions[policy].estimates, candidates.answers[policy])
    return sensitivity.limit(level) if sensitivity else None


def _reason(records: list[CandidateRecord], chosen: str | None) -> str:
    helping = [record for record in records if record["helps"]]
    first = (helping or records)[0]
    if chosen:
        and_pass = " and to pass every test" if first["requirements"] else ""
        return f"it has the best estimate of the policies that are shown to beat the baseline{and_pass}"
    if first["verdict"] != "reliable":
        return f"no policy's estimate is reliable; for {first['policy']}, {first['reason']}"
    if not helping:
        return "no policy is shown to beat the baseline"
    unmet = next(check for check in first["requirements"] if check["outcome"] != "passed")
    return (
        "no policy that beats the baseline is shown to pass every test; "
        f"for {first['policy']}, {unmet['requirement']}: {unmet['outcome']}: {unmet['reason']}"
    )
