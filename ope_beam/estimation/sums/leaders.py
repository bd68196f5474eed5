"""Totals by name, where there may be millions of names. Only the largest are kept.

A name that is dropped at one merge starts again from 0, so past the limit a total is a lower bound, and may depend on
the order of merging. That is why these totals only name things: no estimate or verdict rests on them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self, cast

import numpy as np

from ope_beam.arrays import Floats, Ints, Labels, sum_by
from ope_beam.moving import inverse
from ope_beam.values.lists import largest_in_groups


@dataclass
class Leaders:
    """The `MOST` names with the largest totals in each *slot*, slot by slot and largest first."""

    MOST: ClassVar[int]

    slots: Ints
    names: list[str]
    totals: Floats

    @classmethod
    def of(cls, slots: Ints, names: Labels, amounts: Floats) -> Self:
        """Adds up the amounts of each pair of a slot and a name. Of equal totals, the first name comes first."""
        values = cast(list[str], names.values)  # none is null
        name_count = max(1, len(values))
        by_name = np.argsort(np.array(values, np.dtypes.StringDType()))
        pairs, pair_of_amount = np.unique(slots * name_count + inverse(by_name)[names.codes], return_inverse=True)
        totals = sum_by(pair_of_amount, amounts, len(pairs))
        slot_of_pair, name_of_pair = np.divmod(pairs, name_count)
        kept = largest_in_groups(slot_of_pair, totals, cls.MOST)
        return cls(slot_of_pair[kept], [values[code] for code in by_name[name_of_pair[kept]]], totals[kept])

    @classmethod
    def joined(cls, parts: Sequence[Self], slots: Ints) -> Self:
        """`slots` gives the new slot of each of the parts' names, in order."""
        code_of: dict[str | None, int] = {}
        codes = [code_of.setdefault(name, len(code_of)) for part in parts for name in part.names]
        names = Labels(np.array(codes, np.intp), list(code_of))
        return cls.of(slots, names, np.concatenate([part.totals for part in parts]))


@dataclass
class UnsupportedActions(Leaders):
    """A target's probability on each action, over the rows in which the logger cannot take it. It has one slot."""

    MOST: ClassVar[int] = 10_000

    @classmethod
    def merged(cls, parts: Sequence[Self], cells: Ints, size: int) -> Self:
        return cls.joined(parts, np.concatenate([part.slots for part in parts]))
