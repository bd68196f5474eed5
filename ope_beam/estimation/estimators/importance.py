"""Importance sampling, and the logger's own value. `evidence` has the notation."""

from ope_beam.estimation.estimators.estimator import Basis, Weighs, estimator
from ope_beam.estimation.estimators.evidence import Evidence
from ope_beam.estimation.estimators.terms import Mean, StepWeighted, Weighted


@estimator("logged", basis=Basis.LOG, joins_steps=True)
def logged(e: Evidence) -> Mean:
    """mean G: what the logging policy earned."""
    return Mean(e.metric.returns)


@estimator("is")
def importance_sampling(e: Evidence) -> Mean:
    """mean W_last G (Precup, Sutton and Singh 2000)."""
    return Mean(e.weights.last * e.metric.returns)


@estimator("pdis", under_bandit=importance_sampling, weighs=Weighs.LATER_STEPS)
def per_decision(e: Evidence) -> Mean:
    """mean sum_t g^t W_t r_t (Precup, Sutton and Singh 2000)."""
    return Mean(e.total(e.weights.step * e.metric.discounted))


@estimator("snis")
def self_normalized(e: Evidence) -> Weighted:
    """sum W_last G / sum W_last (Precup, Sutton and Singh 2000)."""
    return Weighted(e.metric.returns)


@estimator("snpdis", under_bandit=self_normalized, scores_like=self_normalized, weighs=Weighs.LATER_STEPS)
def self_normalized_per_decision(e: Evidence) -> StepWeighted:
    """sum_t g^t (sum W_t r_t / sum W_t) (Thomas 2015, consistent weighted per-decision)."""
    return StepWeighted(e.metric.discounted)
