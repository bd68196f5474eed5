"""A small sample of a run's episodes, picked by their ids, from which `merge` can tell that two runs share some."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import bdtrc

from ope_beam.arrays import Bools, Floats, Ints
from ope_beam.episodes.flat import Episodes
from ope_beam.estimation.sums.blocks import Block, Key, Topic
from ope_beam.estimation.sums.cells import Cells
from ope_beam.estimation.sums.largest import Largest, largest_rows

SKETCH = Key(Topic.SKETCH)
_ALIKE_SHARE = 0.9  # late rewards may have changed the rest
_COINCIDENCE = 1e-4
_EXACT_BITS = 53  # of a float


@dataclass
class Sketch(Largest):
    """The episodes whose ids have the highest hashes. `key` is that hash."""

    MOST: ClassVar[int] = 1024

    length: Floats
    episode_return: Floats
    log_weight: Floats  # of one policy

    def shares_episodes(self, other: Sketch) -> bool:
        """Ids that start again each day are no sign of it, so the episodes that share an id must be alike too."""
        _, our_rows, their_rows = np.intersect1d(self.key, other.key, return_indices=True)
        alike = np.count_nonzero(self._are_alike(our_rows, other, their_rows))
        if not alike or alike < _ALIKE_SHARE * len(our_rows):
            return False
        rows = np.arange(len(self.key))
        chance = self._are_alike(rows, self, np.roll(rows, 1)).mean()  # that two unrelated episodes are alike
        return bool(bdtrc(alike - 1, len(our_rows), chance) < _COINCIDENCE)

    def _are_alike(self, rows: Ints, other: Sketch, other_rows: Ints) -> Bools:
        """In all but their ids, up to float32."""
        return np.asarray(np.isclose(self._contents[rows], other._contents[other_rows], 1e-6, 1e-6).all(axis=1))

    @property
    def _contents(self) -> Floats:
        return np.column_stack([self.length, self.episode_return, self.log_weight])


def sum_sketch(episodes: Episodes) -> dict[Key, Block[Any]]:
    if episodes.hashes is None:
        return {}
    layout, config = episodes.layout, episodes.config
    hashes = (episodes.hashes >> np.uint64(64 - _EXACT_BITS)).astype(float)
    kept, counts = largest_rows(Cells.whole(layout.episodes), hashes, Sketch.MOST)
    log_weights = np.zeros(len(kept))
    if "behavior" not in config.fit:  # or they would differ with each run's fit
        log_weights = layout.total(episodes.columns[f"log_ratio:{episodes.policies[0]}"])[kept]
    returns = episodes.metrics[config.summed_metrics[0]].returns
    return {SKETCH: Block.whole(Sketch(counts, hashes[kept], layout.lengths[kept], returns[kept], log_weights))}
