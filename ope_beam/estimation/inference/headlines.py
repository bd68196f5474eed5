"""Which estimator gives the decision in each cell.

The order is fixed by the settings, since picking by the results would be a search for significance. Only an estimator
that makes an assumption of its own, and is unreliable, gives way to the next.
"""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from ope_beam.arrays import Array
from ope_beam.errors import InputError, listing
from ope_beam.estimation.estimators.catalog import ESTIMATORS
from ope_beam.estimation.estimators.estimator import Estimator
from ope_beam.estimation.estimators.importance import self_normalized, self_normalized_per_decision
from ope_beam.estimation.estimators.positions import position_based
from ope_beam.estimation.estimators.with_models import doubly_robust, marginal_doubly_robust, marginalized
from ope_beam.estimation.inference.answers import Answer
from ope_beam.estimation.inference.findings import UNRELIABLE
from ope_beam.estimation.inference.policy_estimates import PolicyEstimates


class Headlines:
    """`names` has the headline estimator of each cell."""

    def __init__(self, estimates: PolicyEstimates, answers: Mapping[Estimator, Answer]) -> None:
        with_lift = [estimator for estimator, answer in answers.items() if answer.lift]
        order = _preferences(estimates, with_lift or list(answers))
        self._is_extended = estimates.extension.is_made
        self.names: Array = np.full(estimates.cell_count, order[0].name, object)
        self.stands_in_for: dict[Estimator, Array] = {}  # in each cell, the name of the one that gave way, if any
        for preferred, following in pairwise(order):
            if not preferred.assumes:
                break
            self._give_way(answers[preferred], answers[following])

    def _give_way(self, preferred: Answer, following: Answer) -> None:
        name = preferred.estimator.name
        fails = (self.names == name) & (preferred.findings.verdicts == UNRELIABLE)
        if self._is_extended:  # the next one corrects less of the model, so it takes over only where that is harmless
            fails &= following.findings.reliable
        self.names[fails] = following.estimator.name
        self.stands_in_for[following.estimator] = np.where(fails, name, np.array(None))
        following.findings.reasons[fails] += f"; it stands in for {name}: " + preferred.findings.reasons[fails]


def _preferences(estimates: PolicyEstimates, available: list[Estimator]) -> list[Estimator]:
    config, statistics = estimates.config, estimates.statistics
    if config.position_bias:
        return [position_based]
    order = []
    if config.primary and ESTIMATORS[config.primary] in available:
        order.append(ESTIMATORS[config.primary])
    elif config.primary and estimates.metric == config.summed_metrics[0] and not statistics.block.column:
        names = listing(estimator.name for estimator in available)
        raise InputError(f"--primary {config.primary!r} is not available for every policy. Choose from {names}.")
    if order and order[0].of_slates:
        return [*order, self_normalized]
    is_extended = estimates.extension.is_made
    if is_extended or not (config.bandit or estimates.confirmed_by(marginal_doubly_robust)):
        order.append(marginal_doubly_robust)
    order += [doubly_robust, self_normalized if config.bandit else self_normalized_per_decision]
    if is_extended:
        order.append(marginalized)
    return [estimator for estimator in dict.fromkeys(order) if estimator in available]
