"""Sorts actions into a few *classes*, for which the audit compares logged counts with expected ones.

Every action is in two classes. Its *group* goes by its name: a group is one action where there are few, and otherwise
all whose fingerprints leave the same remainder. Its *band* goes by how likely the logger makes it in the row. Groups
show an override that favors an action, and bands show one that favors whatever is best, or that picks at random.
"""

from typing import NamedTuple

import numpy as np

from ope_beam.arrays import Array, Floats, Ints
from ope_beam.compiled import kernel

HASHED_GROUPS = 31  # a prime, so that ids in steps of 10 or 16 spread over all groups
BANDS = (
    "the row's most likely action",
    "an action with at least an even share of the row's probability, but not the most",
    "an action with less than an even share of the row's probability",
    "an action with less than a tenth of an even share of the row's probability",
)
_BAND_COUNT = len(BANDS)


class Classified(NamedTuple):
    probs: Floats  # (rows, groups + bands): the probability of each class
    bands: Ints  # by entry


@kernel
def hashed_groups(fingerprints: Array) -> Ints:
    """Compiled, the remainder by a constant needs no division."""
    groups = np.empty(len(fingerprints), np.int64)
    for entry in range(len(fingerprints)):
        groups[entry] = fingerprints[entry] % np.uint64(HASHED_GROUPS)
    return groups


def classified(offsets: Ints, probs: Floats, groups: Ints, group_count: int) -> Classified:
    """`probs` and `groups` are by entry, as in `values/lists.py`."""
    return Classified(*_classified(offsets.astype(np.int64, copy=False), probs, groups, group_count))


@kernel
def _classified(offsets: Ints, probs: Floats, groups: Ints, group_count: int) -> tuple[Floats, Ints]:
    of_classes = np.zeros((len(offsets) - 1, group_count + _BAND_COUNT))
    bands = np.empty(len(probs), np.int8)
    for row in range(len(offsets) - 1):
        highest = 0.0
        possible = 0
        for entry in range(offsets[row], offsets[row + 1]):
            highest = max(highest, probs[entry])
            possible += probs[entry] > 0
        even_share = 1 / possible
        for entry in range(offsets[row], offsets[row + 1]):
            prob = probs[entry]
            # The place in `BANDS`: 0 for the highest; otherwise 1, and 1 more for each limit that it is below.
            band = (prob < highest) * (1 + (prob < even_share) + (prob < even_share / 10))
            bands[entry] = band
            of_classes[row, groups[entry]] += prob
            of_classes[row, group_count + band] += prob
    return of_classes, bands
