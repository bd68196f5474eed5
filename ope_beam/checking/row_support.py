"""Support row by row, where the logger or a target comes as lists. `values/lists.py` explains *entries*.

Each row gets the target's probability on actions that the logger cannot take there, and the likeliest few of them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ope_beam.arrays import Floats, Ints, ranges
from ope_beam.policies.candidates import Candidates
from ope_beam.policies.distributions import Distribution, as_sparse, slices
from ope_beam.values import columns
from ope_beam.values.lists import Lists, largest_in_groups

RARE_RATIO = 1000  # an action is *rare* if the target is more than this many times as likely to take it
_NAMED_PER_ROW = 8
_WIDEST_NAMED = 1000  # a target with more actions per row is not searched for those that are no candidates
_ROUNDING = 1e-9


class _Unsupported(NamedTuple):
    """Some of the target's actions."""

    rows: Ints
    names: pa.Array
    probs: Floats


class RowSupport(NamedTuple):
    mass: Floats
    rare_mass: Floats
    actions: pa.StructArray  # of the lists `names` and `probs`


def row_support(candidates: Candidates, logger: Floats, target: Floats, whole: Distribution | None) -> RowSupport:
    """`logger` and `target` are by entry. A target that may also take other actions comes as a `whole` too."""
    lists = candidates.lists
    row_count = len(lists.lengths)
    entries = np.flatnonzero(target > RARE_RATIO * logger)
    rows = np.searchsorted(lists.offsets, entries, "right") - 1
    rare_mass = np.bincount(rows, target[entries], row_count).astype(float, copy=False)
    is_never_taken = logger[entries] == 0
    entries, rows = entries[is_never_taken], rows[is_never_taken]
    mass = np.bincount(rows, target[entries], row_count).astype(float, copy=False)
    kept = largest_in_groups(rows, target[entries], _NAMED_PER_ROW)
    parts = [_Unsupported(rows[kept], candidates.names(entries[kept]), target[entries[kept]])]
    if whole is not None:
        elsewhere = 1 - lists.total(target)
        leaving = np.flatnonzero(elsewhere > _ROUNDING)
        mass[leaving] += elsewhere[leaving]
        if len(leaving) and whole.width <= _WIDEST_NAMED:
            parts += _not_candidates(candidates, whole, leaving)
    return RowSupport(mass, rare_mass, _by_row(parts, row_count))


def _not_candidates(candidates: Candidates, target: Distribution, rows: Ints) -> Iterator[_Unsupported]:
    lists = candidates.lists
    action_of_entry = columns.look_up(candidates.labels, target.actions)
    codes_per_row = len(target.actions) + 1  # one is for -1, an action that the target lacks
    for part in slices(len(rows), target.width):
        part_rows = rows[part]
        entries = ranges(lists.starts[part_rows], lists.lengths[part_rows])
        # A pair of a row and an action is coded as one number.
        offered_pairs = lists.row_of_entry[entries] * codes_per_row + action_of_entry[entries]
        probs = as_sparse(target.at(part_rows)).tocoo()
        target_pairs = part_rows[probs.row] * codes_per_row + probs.col
        outside = np.flatnonzero(~np.isin(target_pairs, offered_pairs))
        kept = outside[largest_in_groups(probs.row[outside], probs.data[outside], _NAMED_PER_ROW)]
        yield _Unsupported(part_rows[probs.row[kept]], target.actions.take(probs.col[kept]), probs.data[kept])


def _by_row(parts: list[_Unsupported], row_count: int) -> pa.StructArray:
    rows = np.concatenate([part.rows for part in parts])
    names = pa.concat_arrays([part.names for part in parts])
    probs = np.concatenate([part.probs for part in parts])
    kept = largest_in_groups(rows, probs, _NAMED_PER_ROW)
    offsets = Lists.of_lengths(np.bincount(rows[kept], minlength=row_count)).offsets
    fields = [pa.ListArray.from_arrays(offsets, values) for values in (names.take(kept), probs[kept])]
    return pa.StructArray.from_arrays(fields, ["names", "probs"])
