"""Finds each row's place in a `Layout` without sorting, which also proves that no step is missing or repeated."""

from typing import NamedTuple

import numpy as np

from ope_beam.arrays import Bools, Ints
from ope_beam.compiled import as_input, kernel
from ope_beam.config.log import MAX_STEPS
from ope_beam.episodes.layout import Layout
from ope_beam.moving import PLACE, counts_of


class Placement(NamedTuple):
    layout: Layout
    places: Ints  # for each row


def place_rows(episodes: Ints, steps: Ints, episode_count: int) -> Placement | None:
    """Takes each row's episode and step. None unless there are rows, and each episode has the steps 0, 1, 2, ... once.

    An episode's length is taken to be its number of rows, and step t of the episode of rank i goes to offsets[t] + i.
    Whole episodes then fill every place. Broken ones do not: take the earliest step that some episode lacks. Only a row
    of an earlier step, past the length of its own episode, could land on that place; but its episode would lack a still
    earlier step.
    """
    episodes, steps = as_input(episodes, PLACE), as_input(steps, np.intp)
    lengths = counts_of(episodes, episode_count)
    present = np.flatnonzero(lengths)
    if not len(present) or lengths.max() > MAX_STEPS:
        return None

    layout, ranks_of_present = Layout.ranking(lengths[present])
    ranks = np.empty(episode_count, PLACE)
    ranks[present] = ranks_of_present
    places = np.empty(len(steps), PLACE)
    is_filled = np.zeros(layout.rows + layout.episodes, bool)  # a stray row may land past the last place
    are_steps_in_range = _place(episodes, steps, ranks, layout.offsets, places, is_filled)
    return Placement(layout, places) if are_steps_in_range and is_filled[: layout.rows].all() else None


@kernel
def _place(episodes: Ints, steps: Ints, ranks: Ints, offsets: Ints, places: Ints, is_filled: Bools) -> bool:
    for row in range(len(steps)):
        step = np.uintp(steps[row])
        if step >= np.uintp(len(offsets)):
            return False
        places[row] = offsets[step] + ranks[np.uintp(episodes[row])]
        is_filled[np.uintp(places[row])] = True
    return True
