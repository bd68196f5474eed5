"""The policies that a team could ship, by their overall headlines for one metric."""

from collections.abc import Collection, Iterable

import numpy as np

from ope_beam.estimation.inference.comparisons import Comparison
from ope_beam.estimation.inference.decisions import Decisions


class Contenders:
    """All of a run's policies but its baseline. Only the reliable ones are compared."""

    def __init__(self, overall: Iterable[Decisions]) -> None:
        overall = list(overall)
        self.sums, self.config = overall[0].estimates.sums, overall[0].config
        self.decisions = {decisions.estimates.policy: decisions for decisions in overall}
        self.decisions.pop(self.config.baseline or "", None)
        self.answers = {policy: decisions.overall_headline for policy, decisions in self.decisions.items()}
        self.reliable = [
            policy for policy, answer in self.answers.items() if answer.findings.reliable[0] and answer.lift
        ]
        self.comparison = Comparison([self.answers[policy] for policy in self.reliable])

    def ranked(self) -> list[str]:
        """The reliable ones, with the best estimate first."""
        losses = {}
        for policy, lift in zip(self.reliable, self.comparison.lifts):
            losses[policy] = lift.estimate.value[0] if lift.is_cost else -lift.estimate.value[0]
        return sorted(self.reliable, key=losses.__getitem__)

    def beaten_by(self, rivals: Collection[str], confidence: float) -> set[str]:
        """Those that are shown to be worse than one of `rivals`. Nothing is shown of a policy that is not reliable."""
        rows = [row for row, policy in enumerate(self.reliable) if policy in rivals]
        _, columns = np.nonzero(self.comparison.exceeds(confidence)[rows])
        return {self.reliable[column] for column in np.unique(columns)}
