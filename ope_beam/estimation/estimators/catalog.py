"""Every estimator. A new one is a formula in one of this folder's modules, and a line here."""

from ope_beam.config import Config
from ope_beam.estimation.estimators import (
    biased,
    checks,
    continuing,
    importance,
    other_weights,
    positions,
    slates,
    with_models,
)
from ope_beam.estimation.estimators.estimator import Estimator
from ope_beam.estimation.estimators.evidence import Evidence
from ope_beam.estimation.estimators.terms import Term

# In the order of the result's rows.
REPORTED = (
    importance.logged,
    importance.importance_sampling,
    importance.per_decision,
    importance.self_normalized,
    importance.self_normalized_per_decision,
    with_models.direct_method,
    with_models.doubly_robust,
    with_models.self_normalized_doubly_robust,
    with_models.marginalized,
    with_models.marginal_doubly_robust,
    biased.clipped_per_decision,
    biased.switch,
    biased.shrunk,
    biased.partial_return,
    other_weights.cressie_read,
    slates.whole_slate,
    slates.cascade,
    slates.independent_positions,
    slates.pseudo_inverse,
    positions.position_based,
    other_weights.balanced,
    other_weights.by_category,
)
_UNREPORTED = (
    biased.clipped_mass,
    biased.clipped_return,
    biased.clipped_last_mass,
    other_weights.excess_weight,
    checks.mean_weight,
    checks.mean_flow,
    checks.lookback,
    checks.squared_unseen_error,
    checks.share_past_cut,
    checks.squared_value_past_cut,
    checks.rare_mass,
    checks.miscalibration,
    continuing.one,
    continuing.starts,
    continuing.start_values,
    continuing.leaving,
)
ESTIMATORS = {estimator.name: estimator for estimator in (*REPORTED, *_UNREPORTED)}


def terms_of(evidence: Evidence) -> dict[str, Term]:
    """By label. They come in the order of the estimators' names, which stored sums rely on."""
    return {label: term for name in sorted(ESTIMATORS) for label, term in ESTIMATORS[name].terms(evidence)}


def plainest(config: Config) -> Estimator:
    """The estimator whose scores show which episodes count most."""
    return positions.position_based if config.position_bias else importance.per_decision
