"""The estimators that use a model of values, of marginal ratios, or both. `evidence` has the notation."""

from ope_beam.estimation.estimators.estimator import MODEL, Assumption, Basis, Weighs, estimator
from ope_beam.estimation.estimators.evidence import Evidence
from ope_beam.estimation.estimators.terms import Mean, StepWeighted


@estimator("dm", needs=MODEL, basis=Basis.MODEL, joins_steps=True)
def direct_method(e: Evidence) -> Mean:
    """mean v_0."""
    return Mean(e.start_value)


@estimator("dr", needs=MODEL, weighs=Weighs.LATER_STEPS)
def doubly_robust(e: Evidence) -> Mean:
    """mean v_0 + sum_t g^t W_t d_t, the telescoped form of Jiang and Li (2016)."""
    return Mean(e.start_value + e.total(e.weights.step * e.discounted_td_error))


@estimator("sndr", needs=MODEL, added_to=direct_method, scores_like=doubly_robust, weighs=Weighs.LATER_STEPS)
def self_normalized_doubly_robust(e: Evidence) -> StepWeighted:
    """As `dr`, with each step's weights divided by their mean (Thomas and Brunskill 2016)."""
    return StepWeighted(e.discounted_td_error)


@estimator("mis", needs=("u",), basis=Basis.VISITS, assumes=Assumption.MARKOV_STATE)
def marginalized(e: Evidence) -> Mean:
    """mean sum_t u_t r_t (Liu et al. 2018)."""
    return Mean(e.total(e.u * e.metric.reward))


@estimator("marginal_dr", needs=(*MODEL, "u"), basis=Basis.VISITS, assumes=Assumption.MARKOV_STATE)
def marginal_doubly_robust(e: Evidence) -> Mean:
    """mean v_0 + sum_t u_t d_t (Kallus and Uehara 2022). For --continuing, see `continuing`."""
    correction = e.total(e.u * e.td_error)
    if e.has("cut_error"):  # of mean 0; `models/ends.py` says why
        correction = correction + e.total(e.column("cut_error"))
    return Mean(correction if e.config.continuing else e.start_value + correction)
