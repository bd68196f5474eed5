"""Placing rows in the layout without a sort."""

import itertools

import numpy as np
import pytest

from ope_beam.episodes.placing import place_rows


@pytest.mark.parametrize("lengths", [(3, 2, 1), (2, 2, 2), (4, 1, 1), (1, 2, 3)])
def test_rows_get_places_only_if_every_episode_is_whole(lengths):
    episodes = np.repeat(np.arange(3), lengths)
    for steps in map(np.array, itertools.product(range(max(lengths)), repeat=6)):
        whole = all(sorted(steps[episodes == each]) == list(range(lengths[each])) for each in range(3))
        assert (place_rows(episodes, steps, 3) is not None) == whole, steps
