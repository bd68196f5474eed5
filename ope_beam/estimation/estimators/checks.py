"""Statistics that only verdicts read. Each has a known expectation when all is well."""

import numpy as np

from ope_beam.estimation.estimators.estimator import MEAN_WEIGHT, MODEL, estimator
from ope_beam.estimation.estimators.evidence import Evidence
from ope_beam.estimation.estimators.terms import Mean


@estimator(MEAN_WEIGHT, reported=False)
def mean_weight(e: Evidence) -> Mean:
    """mean W_last, which is 1 in expectation if the logger can take every action of the target."""
    return Mean(e.weights.last)


@estimator("mean_flow", needs=("u",), reported=False)
def mean_flow(e: Evidence) -> Mean:
    """The flow equation for the test function f = 1. It is 1 in expectation if u is right."""
    u = e.u
    if e.config.is_long_run:  # any multiple of u then solves the equation
        return Mean(e.total(u))
    g = e.config.discount
    return Mean((1 - g) * e.total(u) + g * e.layout.last(u))


@estimator("lookback", needs=(*MODEL, "u"), reported=False)
def lookback(e: Evidence) -> Mean:
    """How `marginal_dr` changes if u_t becomes g u_(t-1) rho_t: by 0 in expectation, if the state is Markov."""
    u = e.u
    before = np.concatenate([np.ones(e.layout.episodes), e.config.discount * u[e.layout.continuing_rows]])
    return Mean(e.total((before * e.ratio - u) * e.td_error))


@estimator("guesswork", needs=(*MODEL, "unseen"), reported=False)
def squared_unseen_error(e: Evidence) -> Mean:
    """The square of how far `marginal_dr` moves if q is off by a typical TD error wherever it had no data."""
    mean_square_error = e.total(e.td_error**2) / e.layout.lengths
    return Mean(e.layout.first(e.column("unseen")) ** 2 * mean_square_error)


@estimator("share_past_cut", needs=MODEL, reported=False)
def share_past_cut(e: Evidence) -> Mean | None:
    """mean g^t W_t at the cut: how much the steps that were not logged count."""
    return _at_cut(e, power=0)


@estimator("squared_value_past_cut", needs=MODEL, reported=False)
def squared_value_past_cut(e: Evidence) -> Mean | None:
    """mean g^t W_t q_t^2 at the cut: how large the values are that stand for them."""
    return _at_cut(e, power=2)


def _at_cut(e: Evidence, power: int) -> Mean | None:
    if e.episodes.cut_rows is None or e.config.continuing:
        return None
    weighted = e.discounted(e.weights.step) * e.column("q") ** power
    return Mean(e.total(weighted - e.episodes.before_cuts(weighted)))


@estimator("rare_mass", needs=("rare",), reported=False)
def rare_mass(e: Evidence) -> Mean:
    """The sum over steps of the target's probability on actions that the logger is far less likely to take."""
    return Mean(e.total(e.column("rare")))


@estimator("miscalibration", needs=("miscalibration",), reported=False)
def miscalibration(e: Evidence) -> Mean:
    """For fitted propensities p: the sum over steps of p(logged action) - sum_a p(a)^2."""
    return Mean(e.total(e.column("miscalibration")))
