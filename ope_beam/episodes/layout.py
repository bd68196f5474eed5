"""Episodes of different lengths in one flat array, so that each time step is one vector operation.

Episodes are ranked longest first. The array holds step 0 of all, then step 1 of those that have one, and so on. For the
episodes a, b and c, of 3, 2 and 1 steps:

    rows      a0 b0 c0 | a1 b1 | a2
    widths    3          2       1      how many episodes reach each step
    offsets   0          3       5      where each step starts

So step t of the episode of rank i is row `offsets[t] + i`. Below, `values` has one value per row.
"""

from functools import cached_property
from typing import Self

import numpy as np

from ope_beam.arrays import Array, Floats, Ints, ranges, starts_of
from ope_beam.compiled import as_input, kernel
from ope_beam.moving import copy_spans, joined_spans, sorted_by


class Layout:
    def __init__(self, widths: Ints) -> None:
        self.widths = as_input(widths, np.intp)
        self.offsets = starts_of(widths)
        self.episodes = int(widths[0])
        self.rows = int(widths.sum())
        self.longest = len(widths)

    @classmethod
    def ranking(cls, lengths: Ints) -> tuple[Self, Ints]:
        """The layout of episodes with these positive lengths, and each episode's rank in it."""
        longest = int(lengths.max())
        ranks, counts = sorted_by(longest - lengths, longest)
        widths = np.cumsum(counts)[::-1]  # at t: the episodes of more than t steps
        return cls(widths), ranks

    @cached_property
    def lengths(self) -> Ints:
        """By rank."""
        ending = -np.diff(self.widths, append=0)  # at t: the episodes whose last step is t
        return np.repeat(np.arange(self.longest, 0, -1), ending[::-1])

    @cached_property
    def last_rows(self) -> Ints:
        return self.offsets[self.lengths - 1] + np.arange(self.episodes)

    @cached_property
    def continuing_rows(self) -> Ints:
        """The row before each row past the first step."""
        return ranges(self.offsets[:-1], self.widths[1:])

    def first(self, values: Array) -> Array:
        """Each episode's value at its first step."""
        return values[: self.episodes]

    def last(self, values: Array) -> Array:
        """Each episode's value at its last step."""
        return values if self.longest == 1 else values[self.last_rows]

    def following(self, values: Array) -> Array:
        """Each row's value at its episode's next step; 0 at the last."""
        assert values.shape == (self.rows,)
        result = np.zeros(self.rows, values.dtype)
        return copy_spans(values, self.offsets[1:], self.widths[1:], result, self.offsets[:-1])

    def by_step(self, per_step: Array) -> Array:
        """Gives each row its step's value."""
        return np.repeat(per_step, self.widths)

    def by_episode(self, per_episode: Array) -> Array:
        """Gives each row its episode's value."""
        assert per_episode.shape == (self.episodes,)
        return joined_spans(per_episode, np.zeros_like(self.widths), self.widths)

    def total(self, values: Floats) -> Floats:
        """Each episode's sum."""
        if self.longest == 1:
            return values
        totals = np.zeros(self.episodes)
        _add_up(self._by_row(values), self.widths, totals)
        return totals

    def extremes(self, values: Floats) -> tuple[Floats, Floats]:
        """Each episode's lowest value, and its highest."""
        lowest, highest = np.full(self.episodes, np.inf), np.full(self.episodes, -np.inf)
        _widen(self._by_row(values), self.widths, lowest, highest)
        return lowest, highest

    def running_total(self, values: Floats) -> Floats:
        """The sum from each episode's first step to each row."""
        if self.longest == 1:
            return values
        result = np.empty(self.rows)
        _run_along(self._by_row(values), self.widths, np.zeros(self.episodes), result)
        return result

    def remaining(self, values: Floats, discount: float = 1.0) -> Floats:
        """The discounted sum from each row to its episode's end: z_t = x_t + discount z_(t+1)."""
        result = values.copy()
        for step in range(self.longest - 1, 0, -1):
            here, before = self._step_and_previous(step)
            result[before] += discount * result[here]
        return result

    def earlier(self, values: Floats, decays: Floats) -> Floats:
        """Shape (decays, rows): z_t = decay z_(t-1) + x_(t-1), which is 0 at each episode's first step."""
        result = np.zeros((len(decays), self.rows))
        for step in range(1, self.longest):
            here, before = self._step_and_previous(step)
            result[:, here] = decays[:, None] * result[:, before] + values[before]
        return result

    def _step_and_previous(self, step: int) -> tuple[slice, slice]:
        """The rows of a step, and those of the same episodes one step earlier."""
        width = int(self.widths[step])
        here = int(self.offsets[step])
        before = int(self.offsets[step - 1])
        return slice(here, here + width), slice(before, before + width)

    def _by_row(self, values: Floats) -> Floats:
        assert values.shape == (self.rows,)
        return as_input(values)


# In these loops, `rank` counts a step's episodes. An unsigned index lets the compiler use vector instructions.


@kernel
def _add_up(values: Floats, widths: Ints, totals: Floats) -> None:
    offset = 0
    for width in widths:
        for rank in range(width):
            totals[rank] += values[np.uintp(offset + rank)]
        offset += width


@kernel
def _widen(values: Floats, widths: Ints, lowest: Floats, highest: Floats) -> None:
    offset = 0
    for width in widths:
        for rank in range(width):
            value = values[np.uintp(offset + rank)]
            lowest[rank] = value if value < lowest[rank] else lowest[rank]
            highest[rank] = value if value > highest[rank] else highest[rank]
        offset += width


@kernel
def _run_along(values: Floats, widths: Ints, totals: Floats, result: Floats) -> None:
    offset = 0
    for width in widths:
        for rank in range(width):
            row = np.uintp(offset + rank)
            totals[rank] += values[row]
            result[row] = totals[rank]
        offset += width
