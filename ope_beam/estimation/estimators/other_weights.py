"""Importance sampling with a control variate, against several loggers, or by the actions' categories."""

import numpy as np

from ope_beam.arrays import Floats
from ope_beam.estimation.estimators.estimator import Assumption, Basis, estimator
from ope_beam.estimation.estimators.evidence import Evidence
from ope_beam.estimation.estimators.importance import importance_sampling, self_normalized
from ope_beam.estimation.estimators.terms import Mean, Term


@estimator("excess_weight", reported=False)
def excess_weight(e: Evidence) -> Mean | None:
    """mean W_last - 1."""
    return Mean(e.weights.last - 1) if cressie_read.name in e.config.requested else None


@estimator("cressie_read", on_request=True, control_variate=excess_weight, scores_like=self_normalized)
def cressie_read(e: Evidence) -> Term | None:
    """`is` with W_last - 1 as a control variate. Its interval needs a range, and that describes the first metric."""
    return importance_sampling.formula(e) if e.is_first_metric else None


def _balanced_weights(e: Evidence) -> Floats:
    """The target's probability of the episode so far, over that of the mixture of loggers."""
    log_parts = []
    for column, share in e.config.logger_shares.items():
        log_weights = e.layout.running_total(e.episodes.columns[f"logger:{column}"])
        log_parts.append(np.log(share) + log_weights)
    return np.exp(e.weights.log - np.logaddexp.reduce(log_parts))


@estimator(
    "balanced",
    basis=Basis.OWN_WEIGHTS,
    own_weights=lambda e: e.layout.last(_balanced_weights(e)),
    needs_support=False,
)
def balanced(e: Evidence) -> Mean | None:
    """`pdis` against the mixture of several loggers (Agarwal, Basu, Schnabel and Joachims 2017)."""
    return Mean(e.total(_balanced_weights(e) * e.metric.discounted)) if e.config.loggers else None


def _category_weights(e: Evidence) -> Floats:
    return np.exp(e.layout.running_total(e.column("category_log_ratio")))


@estimator(
    "mips",
    needs=("category_log_ratio",),
    basis=Basis.OWN_WEIGHTS,
    own_weights=lambda e: e.layout.last(_category_weights(e)),
    needs_support=False,
    assumes=Assumption.CATEGORY_ONLY,
)
def by_category(e: Evidence) -> Mean:
    """`pdis` with the ratio of the two policies' probabilities of the action's category (Saito and Joachims 2022)."""
    return Mean(e.total(_category_weights(e) * e.metric.discounted))
