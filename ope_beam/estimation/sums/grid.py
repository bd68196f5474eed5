"""Mergeable sums per cell, step and hash group: what per-step denominators and the jackknife need.

A per-step term is sum_t (sum W_t x_t / sum W_t). Its denominator at step t also holds the last weights of the episodes
that ended before t. So a grid keeps, for each cell and step, the sums of W_t x_t, of W_t, and of W_t over the episodes
that end there. Each sum is split by the episodes' hash group, so that any group can be left out afterwards.
In a downsampled log, every sum has the episodes' sample weights in it.
"""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ope_beam.arrays import Floats, Ints, max_by, ranges, starts_of
from ope_beam.compiled import as_input, kernel
from ope_beam.episodes.flat import GROUPS
from ope_beam.errors import InputError
from ope_beam.estimation.sums.cells import Cells
from ope_beam.estimation.sums.merging import require_same_labels
from ope_beam.estimation.sums.moments import UNWEIGHTED, Ratio

COUNT, WEIGHT, ENDED = "count", "weight", "ended"  # the labels of the columns that are no terms
FEWEST_GROUPS = 16
MAX_ROWS = 20_000_000
_BUDGET = 1 << 20  # rows times groups


def groups_for(lengths: Ints) -> int:
    """How many groups a grid keeps. This only falls as data is added, so the order of merging does not matter."""
    rows = int(lengths.sum())
    if rows > MAX_ROWS:
        raise InputError(
            f"Segments times steps come to more than {MAX_ROWS:,}. Segment by a coarser column, or set --horizon."
        )
    affordable = _BUDGET // rows
    if affordable >= FEWEST_GROUPS:
        return min(GROUPS, 1 << (affordable.bit_length() - 1))  # a power of two, so that groups can be joined
    has_segments_and_steps = 1 < len(lengths) < rows
    return 1 if has_segments_and_steps else FEWEST_GROUPS


class Scaled(NamedTuple):
    """Sums of shape (rows, groups), each row divided by exp of its `log_unit`."""

    sums: Floats
    log_unit: Floats  # (rows, 1)


class SomeGroups(NamedTuple):
    """The groups that a batch's episodes are in. The exchange divides by the same hash, so they are usually few."""

    out_of: int  # the number of all groups
    held: Ints
    places: Ints  # by episode: its group's place in `held`

    @classmethod
    def of(cls, groups: Ints, count: int) -> Self:
        """Joins the groups that are equal modulo `count`, which is a power of two."""
        groups = groups & (count - 1)
        is_held = np.zeros(count, bool)
        is_held[groups] = True
        return cls(count, np.flatnonzero(is_held), (np.cumsum(is_held) - 1)[groups])


class _UsedSums(NamedTuple):
    """An array without its zeros."""

    shape: tuple[int, ...]
    is_used: bytes  # a bit for each entry, compressed
    values: Floats

    @classmethod
    def of(cls, sums: Floats) -> _UsedSums:
        is_used = sums != 0
        return cls(sums.shape, zlib.compress(np.packbits(is_used).tobytes(), level=1), sums[is_used])

    def in_full(self) -> Floats:
        sums = np.zeros(self.shape)
        bits = np.frombuffer(zlib.decompress(self.is_used), np.uint8)
        sums[np.unpackbits(bits, count=sums.size).view(bool).reshape(self.shape)] = self.values
        return sums


@dataclass
class Grid:
    """A cell has a row for each step of its longest episode. Column c is held divided by exp(scale * powers[c])."""

    labels: list[str]
    powers: Ints  # (columns,) of the weight in each
    lengths: Ints  # (cells,)
    scale: Floats  # (rows,)
    sums: Floats  # (columns, rows, groups)

    def __getstate__(self) -> dict[str, Any]:
        """A grid travels between workers without its zeros, which are most of one partition's sums."""
        return vars(self) | {"sums": _UsedSums.of(self.sums)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, sums=state["sums"].in_full())

    @property
    def groups(self) -> int:
        return self.sums.shape[2]

    @property
    def held_groups(self) -> Ints:
        """The group at each index of the last axis."""
        return np.arange(self.groups)

    def column(self, label: str, groups: int) -> Floats:
        """Shape (rows, groups), for a number of groups that divides the grid's own."""
        sums = self.sums[self.labels.index(label)]
        if groups == self.groups:
            return sums
        return sums.reshape(len(sums), -1, groups).sum(axis=1)  # joins those that are equal modulo `groups`

    def is_weighted(self, label: str) -> bool:
        return bool(self.powers[self.labels.index(label)])

    @classmethod
    def of_episodes(cls, cells: Cells, groups: Ints, log_weight: Floats, terms: Mapping[str, Ratio]) -> Grid:
        """One row per cell, for terms that have a value per episode."""
        lengths = np.ones(cells.size, np.int64)
        some = SomeGroups.of(groups, groups_for(lengths))
        width = len(some.held)
        log_weight = cells.weighed_logs(log_weight)
        scale = max_by(cells.codes, log_weight, cells.size)
        weight = np.exp(log_weight - scale[cells.codes])
        columns = [cells.weighed(np.ones(len(groups))), weight]
        powers = [0, 1]
        for term in terms.values():
            is_weighted = term.denominator != UNWEIGHTED
            columns.append(term.values * weight if is_weighted else cells.weighed(term.values))
            powers.append(int(is_weighted))
        slots = cells.codes * width + some.places
        sums = np.array([np.bincount(slots, values, cells.size * width) for values in columns])
        sums = sums.reshape(len(columns), -1, width)
        return PartialGrid([COUNT, WEIGHT, *terms], np.array(powers), lengths, scale, sums, some.held, some.out_of)

    @classmethod
    def merged(cls, parts: Sequence[Self], cells: Ints, size: int) -> Grid:
        require_same_labels([part.labels for part in parts])
        labels, powers = parts[0].labels, parts[0].powers
        old_lengths = np.concatenate([part.lengths for part in parts])
        lengths = max_by(cells, old_lengths, size, 0).astype(np.int64)
        groups = min(groups_for(lengths), parts[0].groups)
        new_rows = ranges(starts_of(lengths)[cells], old_lengths)
        scale = max_by(new_rows, np.concatenate([part.scale for part in parts]), int(lengths.sum()))

        sums = np.zeros((len(labels), len(scale), groups))
        for part, rows in zip(parts, np.split(new_rows, np.cumsum([len(part.scale) for part in parts]))):
            log_shrink = part.scale - scale[rows]
            _add_rows(as_input(part.sums), as_input(powers), log_shrink, rows, part.held_groups % groups, sums)
        return Grid(labels, powers, lengths, scale, sums)

    def only(self, labels: Sequence[str]) -> Self:
        """The sums of some of the columns."""
        kept = [self.labels.index(label) for label in labels]
        return replace(self, labels=list(labels), powers=self.powers[kept], sums=self.sums[kept])

    def with_finished(self, groups: int) -> Scaled:
        """The sums of the weights, with those of the episodes that ended earlier.

        That is a running sum of `ENDED` along each cell's steps. Steps differ in scale, so it is taken in logs.
        """
        scale = self.powers[0] * self.scale[:, None]
        log_ended = np.log(self.column(ENDED, groups)) + scale
        finished = np.full(log_ended.shape, -np.inf)
        _add_up_earlier(as_input(log_ended), as_input(self.lengths, np.intp), finished)

        log_unit = np.maximum(scale, finished.max(axis=1, keepdims=True))
        going_on = self.column(WEIGHT, groups) * np.exp(scale - log_unit)
        return Scaled(going_on + np.exp(finished - log_unit), log_unit)


@dataclass
class PartialGrid(Grid):
    """One batch's grid, without the groups that are empty. It is only for merging, which gives a whole `Grid`."""

    held: Ints
    group_count: int

    @property
    def groups(self) -> int:
        return self.group_count

    @property
    def held_groups(self) -> Ints:
        return self.held


@kernel
def _add_rows(values: Floats, powers: Floats, log_shrink: Floats, rows: Ints, groups: Ints, sums: Floats) -> None:
    """Adds `values[c, i, j] * exp(powers[c] * log_shrink[i])` to `sums[c, rows[i], groups[j]]`."""
    for column in range(len(values)):
        for i in range(len(rows)):
            factor = np.exp(powers[column] * log_shrink[i]) if log_shrink[i] else 1.0
            for j in range(len(groups)):
                sums[column, np.uintp(rows[i]), np.uintp(groups[j])] += factor * values[column, i, j]


@kernel
def _add_up_earlier(logs: Floats, lengths: Ints, result: Floats) -> None:
    """For each row but a cell's first: the log of the sum of exp(logs) over the cell's earlier rows."""
    start = 0
    for length in lengths:
        for row in range(start, start + length - 1):
            for group in range(logs.shape[1]):
                result[row + 1, group] = np.logaddexp(result[row, group], logs[row, group])
        start += length
