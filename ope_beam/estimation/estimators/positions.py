"""Rankings under the position-based model: an episode is a list, and a step is a position.

An item earns in proportion to the chance b that its position is looked at, which --position-bias gives. So moving it
from the position t to the target's position k multiplies its reward by b_k / b_t, and the logger need not be random.
"""

import numpy as np

from ope_beam.arrays import Floats
from ope_beam.checking.steps import NOT_SHOWN
from ope_beam.config.ratios import STEPS
from ope_beam.errors import InputError
from ope_beam.estimation.estimators.estimator import Assumption, Basis, estimator
from ope_beam.estimation.estimators.evidence import Evidence
from ope_beam.estimation.estimators.terms import Mean


@estimator("pbm", needs=("target_position",), basis=Basis.POSITIONS, assumes=Assumption.POSITION_BIAS)
def position_based(e: Evidence) -> Mean:
    """mean sum_t r_t b_k / b_t (Joachims, Swaminathan and Schnabel 2017; Li et al. 2018)."""
    ratios = position_ratios(e)
    if e.config.counts_steps and e.metric.name == STEPS:  # an item is shown whether or not it is looked at
        return Mean(e.total((ratios > 0).astype(float)))
    return Mean(e.total(ratios * e.metric.reward))


def position_ratios(e: Evidence) -> Floats:
    """b_k / b_t, and 0 for an item that the target would not show."""
    return _target_biases(e) / e.layout.by_step(_biases(e)[: e.layout.longest])


def unseen_attention(e: Evidence) -> Floats:
    """Per step: the share of its list's attention on the places that the target fills with items never logged.

    The target is taken to show as many items as the logger did, or as its last position says if that is more.
    """
    positions = e.column("target_position")
    _, last_position = e.layout.extremes(positions)
    places = np.maximum(e.layout.lengths, last_position.astype(np.intp) + 1)
    attention = np.cumsum(_biases(e))[places - 1]
    has_empty_place = e.total((positions != NOT_SHOWN).astype(np.int32)) < places
    return e.layout.by_episode(np.where(has_empty_place, 1 - e.total(_target_biases(e)) / attention, 0))


def _target_biases(e: Evidence) -> Floats:
    positions = e.column("target_position")
    return np.where(positions == NOT_SHOWN, 0, _biases(e)[positions])


def _biases(e: Evidence) -> Floats:
    places = len(e.config.position_bias)
    if e.layout.longest > places:
        raise InputError(
            f"The log has lists of {e.layout.longest} items, but --position-bias gives only {places} positions. "
            f"Give a bias for each, or set --horizon {places}."
        )
    return np.array(e.config.position_bias)
