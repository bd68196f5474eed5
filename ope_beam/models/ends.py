"""How often each pair of a tabular model ends its episode, in a log where other episodes were cut off.

A step that ends its episode is always seen whole, but one that goes on may lack its next state. Leaving out only those
would make ends seem too likely. So a pair's ends count only by its *seen share*: the share of its other steps that have
a next one. This is inverse weighting for censoring (Robins and Rotnitzky 1992).
"""

from collections.abc import Sequence

import numpy as np

from ope_beam.arrays import Floats
from ope_beam.models.counts import COUNT
from ope_beam.models.tabular_sums import PairTables

_ROUNDING = 1e-9  # of a difference between weighted counts


class PairEnds:
    """Tables of shape (nodes, actions + 1), from some folds."""

    def __init__(self, tables: PairTables, folds: Sequence[int]) -> None:
        def total(name: str) -> Floats:
            return tables.total(tables.sums.visits, name, folds)

        visits = total(COUNT)
        self.moves = total("moves")
        self.counts = total("ends")
        self.rewards = [total(f"end_reward{metric}") for metric in range(len(tables.settings.metrics))]
        cuts = visits - self.counts - self.moves
        is_cut = cuts > _ROUNDING * visits
        overall_chance = np.full(visits.shape, self.counts.sum() / max(visits.sum(), 1))
        self.chance = np.divide(self.counts, visits, out=overall_chance, where=visits > 0)
        self.has_cuts = bool(is_cut.any())
        self._per_going_on = np.divide(1, self.moves + cuts, out=np.zeros(visits.shape), where=is_cut)
        self.seen_share = np.where(is_cut, self.moves * self._per_going_on, 1)

    def td_errors(self, metric: int, q: Floats) -> Floats:
        """The sum of the ends' TD errors, per step that goes on: what the estimate gains as the seen share grows."""
        return (self.rewards[metric] - self.counts * q) * self._per_going_on
