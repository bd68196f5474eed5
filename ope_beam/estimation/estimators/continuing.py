"""The terms that make `mis` and `marginal_dr` estimate a process that never ends. `evidence` has the notation.

The flow equation says that (1 - g) sum u is 1 for each start. Dividing by it leaves the identity of Tang et al. (2020),
in which any multiple of u will do:

    value = mean v_0 + sum u d / ((1 - g) sum u)

With discount 1, q and v are values relative to the long-run reward per step, and that reward is sum u d / sum u
(Liao et al. 2022).
"""

import numpy as np

from ope_beam.estimation.estimators.estimator import MODEL, estimator
from ope_beam.estimation.estimators.evidence import Evidence
from ope_beam.estimation.estimators.terms import Mean

_MEMORY = 0.7  # how much an action counts, next to the one after it


@estimator("one", needs=("u",), reported=False)
def one(e: Evidence) -> Mean | None:
    """It carries a quotient's value, to which the quotient's linear part adds 0."""
    return Mean(np.ones(e.layout.episodes)) if e.config.continuing else None


@estimator("starts", needs=("u",), reported=False)
def starts(e: Evidence) -> Mean | None:
    """The share of blocks with which a trajectory starts."""
    return Mean(e.episodes.is_start.astype(float)) if e.config.continuing else None


@estimator("start_values", needs=(*MODEL, "u"), reported=False)
def start_values(e: Evidence) -> Mean | None:
    """v_0 of those blocks."""
    return Mean(e.episodes.is_start * e.start_value) if e.config.continuing else None


@estimator("leaving", needs=("u",), reported=False)
def leaving(e: Evidence) -> Mean | None:
    """How much the target likes the last actions before a cut. It is 0 in expectation if they do not cause the cut."""
    if not e.config.continuing:
        return None
    excess = e.ratio - 1
    (before,) = e.layout.earlier(excess, np.array([_MEMORY]))
    return Mean(e.layout.last(excess + _MEMORY * before))
