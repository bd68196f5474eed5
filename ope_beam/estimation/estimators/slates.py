"""Rankings and slates: an episode is a slate, and its steps are the positions from the top."""

from dataclasses import replace

import numpy as np

from ope_beam.arrays import Floats
from ope_beam.estimation.estimators.estimator import Assumption, Basis, Weighs, estimator
from ope_beam.estimation.estimators.evidence import Evidence
from ope_beam.estimation.estimators.importance import importance_sampling, per_decision
from ope_beam.estimation.estimators.terms import Mean

whole_slate = replace(importance_sampling, name="slate_whole", on_request=True, of_slates=True)
# McInerney et al. 2020
cascade = replace(per_decision, name="slate_cascade", on_request=True, of_slates=True, under_bandit=None)


def _mean_ratio(e: Evidence) -> Floats:
    return e.total(e.ratio) / e.layout.lengths


@estimator(
    "slate_independent",
    on_request=True,
    of_slates=True,
    basis=Basis.OWN_WEIGHTS,
    own_weights=_mean_ratio,
    weighs=Weighs.OWN_STEP,
    assumes=Assumption.OWN_ITEM_ONLY,
)
def independent_positions(e: Evidence) -> Mean:
    """mean sum_t g^t rho_t r_t, with rho from each item's probability at its position (Li et al. 2018)."""
    return Mean(e.total(e.ratio * e.metric.discounted))


def _slate_weight(e: Evidence) -> Floats:
    return 1 + e.total(np.expm1(e.weights.log_ratio))


@estimator(
    "slate_pseudo_inverse",
    on_request=True,
    of_slates=True,
    basis=Basis.OWN_WEIGHTS,
    own_weights=_slate_weight,
    assumes=Assumption.ITEMS_ADD_UP,
)
def pseudo_inverse(e: Evidence) -> Mean:
    """mean (1 + sum_t (rho_t - 1)) G, for a logger that fills positions independently (Swaminathan et al. 2017)."""
    return Mean(_slate_weight(e) * e.metric.returns)
