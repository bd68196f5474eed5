"""Two reliable estimates whose intervals do not meet cannot both stand."""

from collections.abc import Iterable
from itertools import combinations

import numpy as np

from ope_beam.config import Config
from ope_beam.estimation.estimators.catalog import ESTIMATORS
from ope_beam.estimation.estimators.estimator import Weighs
from ope_beam.estimation.inference.answers import Answer
from ope_beam.estimation.inference.findings import Reason

BEYOND_CHANCE = 0.999  # the level at which two intervals that do not meet show a fault


def flag_contradictions(answers: Iterable[Answer], config: Config) -> None:
    """If chance can explain it, the one with the larger error has missed.

    If not, the one that assumes more falls, or else both do.
    """
    are_slates = any(ESTIMATORS[name].of_slates for name in config.requested)
    assumed = {answer: _how_much_it_assumes(answer, are_slates) for answer in answers if answer.findings.reliable.any()}
    for modest, bold in combinations(sorted(assumed, key=assumed.__getitem__), 2):
        apart = modest.findings.reliable & bold.findings.reliable & modest.is_apart_from(bold, config.confidence)
        if not apart.any():
            continue
        beyond_chance = modest.is_apart_from(bold, max(BEYOND_CHANCE, config.confidence))
        modest_is_noisier = modest.estimate.error > bold.estimate.error
        modest_falls = np.where(beyond_chance, assumed[modest] == assumed[bold], modest_is_noisier)
        bold_falls = beyond_chance | ~modest_is_noisier
        modest.findings.flag(apart & modest_falls, Reason.CONTRADICTED, other=bold.estimator.name)
        bold.findings.flag(apart & bold_falls, Reason.CONTRADICTED, other=modest.estimator.name)


def _how_much_it_assumes(answer: Answer, are_slates: bool) -> int:
    """A rank. Every estimator assumes right probabilities."""
    estimator = answer.estimator
    if estimator.assumes or estimator.biased_from:
        return 2
    # That v matches q; or in slates, that a reward does not depend on the items below.
    if estimator.has_model or (are_slates and estimator.weighs is not Weighs.RETURN):
        return 1
    return 0
