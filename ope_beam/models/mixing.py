"""What a value past the log needs: a limit, and in the long run a process that forgets where it started."""

import numpy as np

from ope_beam.arrays import Floats
from ope_beam.errors import InputError
from ope_beam.models.settings import FitSettings
from ope_beam.policies.distributions import Matrix

_LEAST_SHARE = 0.95


def require_mixing(transitions: Matrix, visits: Floats) -> None:
    """Nearly all of the target's long-run `visits` must be to states that it can get from each to each."""
    from scipy.sparse.csgraph import connected_components

    _, classes = connected_components(transitions > 0, connection="strong")
    share = np.bincount(classes, visits).max() / visits.sum()
    if not share >= _LEAST_SHARE:
        raise InputError(
            f"The process does not mix, as far as the log shows: only {share:.0%} of the long run is spent in states "
            "that lead to each other. So the reward per step depends on the start, or on states past the log. Give "
            "--discount below 1, pick one group with --where, or use a state that is neither fixed nor a counter."
        )


def require_a_limit(settings: FitSettings, has_whole_steps: bool, has_ends: bool) -> None:
    """For a log with cuts. A step is whole if the log shows what followed it."""
    if not has_whole_steps:
        raise InputError("Every episode is cut off after one step, so the log shows nothing of what follows.")
    if settings.discount == 1 and not settings.has_horizon and not has_ends:
        raise InputError(
            "Every episode is cut off and none ends, so with discount 1 the value has no limit. Give --discount "
            "below 1, --horizon, or --continuing for the reward per step."
        )
