"""`Sums`, the whole mergeable state of an evaluation: a tally, and a block of sums under each key."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import chain
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from ope_beam.arrays import Ints
from ope_beam.config.models import BEHAVIOR
from ope_beam.errors import InputError
from ope_beam.estimation.sums.merging import byte_count, merged_parts
from ope_beam.estimation.sums.segments import SegmentSums
from ope_beam.tally import Tally

MAX_CELLS = 250_000  # values of one segment or state column
MAX_POLICY_CELLS = 2_000_000  # the same, added up over columns, policies and metrics


class Topic(StrEnum):
    """What a block's sums are for. The values are stored, so they never change."""

    SEGMENTS = "segments"
    STATES = "states"
    SUPPORT = "support"
    ROW_SUPPORT = "row_support"
    AUDIT = "audit"
    FITS = "fits"
    TRIALS = "trials"
    ACTIONS = "actions"
    SKETCH = "sketch"
    BALANCE = "balance"
    EXPOSURE = "exposure"


class Key(NamedTuple):
    """It is stored by position."""

    topic: Topic
    column: str | None = None  # the segment column, or the assumption on trial; None for the whole log
    policy: str = ""  # empty where all policies share the block


@dataclass
class Block[Part]:
    """Sums with one cell for each of `values`."""

    column: str | None
    values: list[str | None]
    sums: Part
    is_sorted: bool = False

    @classmethod
    def whole(cls, sums: Part) -> Self:
        """For sums that have one cell: the whole log."""
        return cls(None, [None], sums)

    @classmethod
    def merged(cls, blocks: Sequence[Self]) -> Self:
        """Values come out sorted, with null last, so that the order of merging leaves no trace."""
        if len(blocks) == 1 and blocks[0].is_sorted:
            return blocks[0]
        old_values = list(chain.from_iterable(block.values for block in blocks))
        distinct = set(old_values)
        check_size(blocks[0].column, len(distinct))
        values: list[str | None] = [*sorted(value for value in distinct if value is not None)]
        if None in distinct:
            values.append(None)
        cell_of = dict(zip(values, range(len(values))))
        cells = np.fromiter(map(cell_of.__getitem__, old_values), np.intp, len(old_values))
        return cls(blocks[0].column, values, _merged_sums(blocks, cells, len(values)), is_sorted=True)

    def pooled(self) -> Self:
        """All cells as one."""
        return self.whole(_merged_sums([self], np.zeros(len(self.values), np.intp), 1))

    @property
    def metric_cells(self) -> int:
        """Its cells, counted once for each metric that it has sums for."""
        return len(self.values) * max(1, sum(len(getattr(self.sums, name, ())) for name in ("metrics", "ratios")))

    @property
    def size(self) -> int:
        return byte_count(self.sums)


def _merged_sums[Part](blocks: Sequence[Block[Part]], cells: Ints, size: int) -> Part:
    with np.errstate(all="ignore"):  # weights may overflow, which the verdicts report
        return merged_parts([block.sums for block in blocks], cells, size)


def check_size(column: str | None, cells: int, policy_cells: int = 0) -> None:
    if cells > MAX_CELLS:
        raise InputError(f"Column {column!r} has more than {MAX_CELLS:,} values. Use a coarser column.")
    if policy_cells > MAX_POLICY_CELLS:
        raise InputError(
            f"Segments times policies times metrics come to more than {MAX_POLICY_CELLS:,}. "
            "Use coarser segments, or evaluate fewer policies or metrics in one run."
        )


@dataclass
class Sums:
    """A commutative monoid: `Sums()` is its identity and `merged` its operation, which changes no input."""

    tally: Tally = field(default_factory=Tally)
    blocks: dict[Key, Block[Any]] = field(default_factory=dict)

    @classmethod
    def merged(cls, items: Sequence[Self]) -> Self:
        tally = Tally.merged(item.tally for item in items)  # first, as it refuses inputs that do not match
        keys = dict.fromkeys(key for item in items for key in item.blocks)
        blocks = {key: Block.merged([item.blocks[key] for item in items if key in item.blocks]) for key in keys}
        return cls.gathered([cls(tally, blocks)])

    @classmethod
    def gathered(cls, items: Sequence[Self]) -> Self:
        """As `merged`, for merged items that share no key."""
        blocks = {key: block for item in items for key, block in item.blocks.items()}
        check_size(None, 0, sum(block.metric_cells for block in blocks.values()))
        return cls(Tally.merged(item.tally for item in items), blocks)

    def segments(self, column: str | None, policy: str) -> Block[SegmentSums]:
        return self.blocks[Key(Topic.SEGMENTS, column, policy)]

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks.values())

    @property
    def policies(self) -> list[str]:
        return sorted({key.policy for key in self.blocks if key.topic is Topic.SEGMENTS} - {BEHAVIOR})

    @property
    def has_logger(self) -> bool:
        """Whether the logger has sums of its own, from models that extend its value past the log."""
        return Key(Topic.SEGMENTS, None, BEHAVIOR) in self.blocks


class Mergeable(Protocol):
    @classmethod
    def merged(cls, items: Sequence[Self]) -> Self: ...

    @property
    def size(self) -> int:
        """In bytes, roughly."""


class Accumulator[M: Mergeable]:
    """Merges a stream. It waits until the arrivals outweigh what it holds, which keeps the total work linear."""

    _WORTH_MERGING = 1 << 22
    _MOST_WAITING = 64

    def __init__(self, items: Iterable[M] = ()) -> None:
        self.items: list[M] = []
        self._room = self._WORTH_MERGING
        for item in items:
            self.add(item)

    def add(self, item: M) -> Self:
        self.items.append(item)
        self._room -= item.size
        return self.compact() if self._room < 0 or len(self.items) > self._MOST_WAITING else self

    def compact(self) -> Self:
        if len(self.items) > 1:
            self.items = [self.result()]
        self._room = max([self._WORTH_MERGING, *(item.size for item in self.items)])
        return self

    def result(self) -> M:
        return self.items[0].merged(self.items)
