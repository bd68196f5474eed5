"""What a team acts on: for each estimator, whether the policy is better, worse, or the log cannot tell."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from ope_beam.arrays import Array
from ope_beam.config import Config
from ope_beam.config.models import BEHAVIOR
from ope_beam.estimation.estimators.catalog import ESTIMATORS, REPORTED
from ope_beam.estimation.estimators.estimator import Basis, Estimator
from ope_beam.estimation.inference.answers import Answer, Quantity
from ope_beam.estimation.inference.contradictions import flag_contradictions
from ope_beam.estimation.inference.extension import Extension
from ope_beam.estimation.inference.findings import Findings
from ope_beam.estimation.inference.headlines import Headlines
from ope_beam.estimation.inference.policy_estimates import PolicyEstimates
from ope_beam.estimation.inference.ratios import RatioEstimates, RatioVerdicts
from ope_beam.estimation.inference.verdicts import Verdicts
from ope_beam.estimation.inference.weightings import MIN_ESS
from ope_beam.estimation.sums.blocks import Sums

BETTER, WORSE, INCONCLUSIVE = "better", "worse", "inconclusive"


class Decisions:
    """Of one policy and metric, in the segments of one column. `comparisons` decisions share their error rate."""

    def __init__(self, verdicts: Verdicts, of_baseline: Verdicts | None, comparisons: int) -> None:
        self.verdicts = verdicts
        self.estimates = verdicts.estimates
        self.config = verdicts.config
        self.shared_confidence = shared_confidence(self.config.confidence, comparisons)
        self.answers: dict[Estimator, Answer] = {}
        for estimator in self._shown():  # an unbiased one comes before those that it confirms
            unbiased = self.estimates.confirmed_by(estimator)
            confirming = self.answers.get(unbiased) if unbiased else None
            self.answers[estimator] = Answer(estimator, verdicts, of_baseline, confirming)
        flag_contradictions(self.answers.values(), self.config)
        self.headlines = Headlines(self.estimates, self.answers)

    def _shown(self) -> list[Estimator]:
        """Those that stop at a cut estimate something else, so they only appear, as unreliable, if no other can."""
        extension = self.estimates.extension
        shown = list(filter(self._is_shown, REPORTED))
        if not extension.is_made:
            return shown
        return list(filter(extension.sees_past_cuts, shown)) or shown

    def _is_shown(self, estimator: Estimator) -> bool:
        statistics = self.estimates.statistics
        if self.config.position_bias:
            return estimator.basis is Basis.POSITIONS  # there are no probabilities for the others
        if estimator.basis is Basis.VISITS and statistics.block.column:
            return False  # marginal ratios depend on where episodes start, so they say nothing about a segment
        return estimator.basis is not Basis.LOG and self.estimates.has(estimator)

    @property
    def overall_headline(self) -> Answer:
        """For the whole log, which has one cell and so one headline."""
        return self.answers[ESTIMATORS[self.headlines.names[0]]]

    def by(self, answer: Answer) -> Array:
        decisions = np.full(self.estimates.cell_count, INCONCLUSIVE, object)
        if answer.lift:
            lift = answer.interval(Quantity.LIFT, self.shared_confidence)
            is_cost = self.config.is_cost(self.estimates.metric)
            decisions[answer.findings.reliable & (lift.low > 0)] = WORSE if is_cost else BETTER
            decisions[answer.findings.reliable & (lift.high < 0)] = BETTER if is_cost else WORSE
        return decisions

    def on_overlap(self) -> Findings:
        """The verdict on the headline's own weights."""
        findings = Findings(self.estimates.cell_count)
        for name in dict.fromkeys(self.headlines.names):
            findings.adopt(self.verdicts.on_weights(ESTIMATORS[name]), where=self.headlines.names == name)
        return findings


def shared_confidence(confidence: float, comparisons: int) -> float:
    """The level at which so many intervals all hold at once, with probability `confidence` (Bonferroni)."""
    return 1 - (1 - confidence) / comparisons


def decisions_of(sums: Sums, config: Config, column: str | None, metric: str) -> Iterator[Decisions]:
    """Each policy's. Overall decisions share one error rate among the policies, and segments another among them all."""
    comparisons = len(sums.policies) * (_decidable_segments(sums, config) if column else 1)
    logger = baseline = logger_verdicts(sums, config, column, metric)
    if config.baseline and config.baseline in sums.policies:
        baseline = _verdicts(sums, config, config.baseline, metric, column, logger)
    for policy in sums.policies:
        if baseline and policy == config.baseline:
            yield Decisions(baseline, logger, comparisons)
        else:
            yield Decisions(_verdicts(sums, config, policy, metric, column, baseline), baseline, comparisons)


def logger_verdicts(sums: Sums, config: Config, column: str | None, metric: str) -> Verdicts | None:
    """Where its own models extend its value past the log. Elsewhere its value is the logged mean."""
    if not sums.has_logger or not Extension(sums.tally, config).is_made:
        return None
    return _verdicts(sums, config, BEHAVIOR, metric, column, None)


def _verdicts(
    sums: Sums, config: Config, policy: str, metric: str, column: str | None, baseline: Verdicts | None
) -> Verdicts:
    of_baseline = baseline.estimates if baseline else None
    if metric in config.ratios:
        return RatioVerdicts(RatioEstimates(sums, config, policy, metric, column, cast(RatioEstimates, of_baseline)))
    return Verdicts(PolicyEstimates(sums, config, policy, metric, column, of_baseline))


def _decidable_segments(sums: Sums, config: Config) -> int:
    """Smaller segments can never get a decision, so they take no share of the error rate."""
    count = 0
    for column in config.segments:
        metric = sums.segments(column, sums.policies[0]).sums.metrics[config.summed_metrics[0]]
        count += int(np.count_nonzero(metric.terms.moments.count >= MIN_ESS))
    return max(count, 1)
