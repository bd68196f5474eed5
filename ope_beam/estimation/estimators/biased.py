"""The estimators that trade some bias for less variance. `evidence` has the notation."""

from collections.abc import Sequence

import numpy as np

from ope_beam.config import Config
from ope_beam.config.estimates import PositiveOrAuto
from ope_beam.estimation.estimators.discounting import discounted_steps
from ope_beam.estimation.estimators.estimator import MODEL, Choice, estimator
from ope_beam.estimation.estimators.evidence import Evidence
from ope_beam.estimation.estimators.importance import per_decision
from ope_beam.estimation.estimators.terms import Mean, StepWeighted
from ope_beam.estimation.estimators.with_models import direct_method, doubly_robust, self_normalized_doubly_robust

# From the least biased to the most. Stored sums know a setting only by its place in its list, so no list may change.
THRESHOLDS = (1000.0, 300.0, 100.0, 30.0, 10.0, 5.0, 2.0, 1.0)


def _given_or_all(setting: PositiveOrAuto | None, grid: Sequence[float]) -> Sequence[float]:
    if setting is None:
        return ()
    return grid if setting == "auto" else (setting,)


def clips(config: Config) -> Sequence[float]:
    return _given_or_all(config.clip, THRESHOLDS)


def _switches(config: Config) -> Sequence[float]:
    return _given_or_all(config.switch, (np.inf, *THRESHOLDS))


def _shrinkages(config: Config) -> Sequence[float]:
    return _given_or_all(config.shrink, (np.inf, *np.square(THRESHOLDS)))


def _cutoffs(config: Config) -> Sequence[float]:
    return (0, np.inf) if config.bandit else (0, 1, 2, 4, 8, 16, 32, 64, np.inf)


@estimator("clipped_pdis", settings=clips, choice=Choice.SLOPE, biased_from=per_decision, has_bounds=True)
def clipped_per_decision(e: Evidence, clip: float) -> Mean:
    """mean sum_t g^t min(W_t, c) r_t (Bottou et al. 2013)."""
    return Mean(e.total(np.minimum(e.weights.step, clip) * e.metric.discounted))


@estimator("switch_dr", needs=MODEL, settings=_switches, choice=Choice.SLOPE, biased_from=doubly_robust)
def switch(e: Evidence, threshold: float) -> Mean:
    """As `dr`, without the corrections whose weight exceeds the threshold (Wang, Agarwal and Dudik 2017)."""
    weights = np.where(e.weights.step <= threshold, e.weights.step, 0)
    return Mean(e.start_value + e.total(weights * e.discounted_td_error))


@estimator("shrunk_dr", needs=MODEL, settings=_shrinkages, choice=Choice.SLOPE, biased_from=doubly_robust)
def shrunk(e: Evidence, shrinkage: float) -> Mean:
    """As `dr`, with L W / (W^2 + L) for W (Su, Dimakopoulou, Krishnamurthy and Dudik 2020)."""
    inverse_weights = 1 / e.weights.step + e.weights.step / shrinkage
    return Mean(e.start_value + e.total(e.discounted_td_error / inverse_weights))


@estimator(
    "magic",
    needs=MODEL,
    on_request=True,
    settings=_cutoffs,
    choice=Choice.MAGIC,
    added_to=direct_method,
    biased_from=self_normalized_doubly_robust,
)
def partial_return(e: Evidence, steps: float) -> StepWeighted:
    """`sndr` for so many steps, and the model from there on. MAGIC blends these (Thomas and Brunskill 2016)."""
    is_early = e.layout.by_step(np.arange(e.layout.longest) < steps)
    return StepWeighted(e.discounted_td_error * is_early)


# What the bounds of `clipped_pdis` are made of. Clipping leaves out the target's probability m_t = 1 - E min(W_t, c).


@estimator("clipped_mass", reported=False, settings=clips, choice=clipped_per_decision)
def clipped_mass(e: Evidence, clip: float) -> Mean | None:
    """sum_t g^t m_t, up to the horizon: past its end, an episode keeps its last weight."""
    if np.isinf(discounted_steps(e.config)):
        return None
    missing = 1 - np.minimum(e.weights.step, clip)
    after_the_end = e.layout.last(missing) * discounted_steps(e.config, start=e.layout.lengths)
    return Mean(e.total(e.discounted(missing)) + after_the_end)


@estimator("clipped_return", reported=False, settings=clips, choice=clipped_per_decision)
def clipped_return(e: Evidence, clip: float) -> Mean | None:
    """mean min(W_last, c) G."""
    return Mean(np.minimum(e.weights.last, clip) * e.metric.returns) if e.config.return_range else None


@estimator("clipped_last_mass", reported=False, settings=clips, choice=clipped_per_decision)
def clipped_last_mass(e: Evidence, clip: float) -> Mean | None:
    """m_last."""
    return Mean(1 - np.minimum(e.weights.last, clip)) if e.config.return_range else None
