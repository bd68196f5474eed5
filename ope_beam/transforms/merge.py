"""Combines mergeable sums, key by key.

It is `CombinePerKey`, but for two kinds of runner. In streaming mode the sums go through a tree, and on a runner with
one process they stay on a shelf between stages.
"""

import random
import uuid
import weakref
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, StandardOptions
from apache_beam.utils.shared import Shared

from ope_beam.estimation.sums.blocks import Accumulator
from ope_beam.transforms.runners import is_local
from ope_beam.transforms.windows import require_one_firing

_TREE_WIDTHS = (512, 64, 8)  # the groups per key at each level


class MergePerKey(beam.PTransform):
    """Keyed sums to an `Accumulator` per key, which holds their total.

    In streaming mode, in which we run Flink, Beam does not combine ahead of the shuffle: every partition's sums would
    meet in one group, which must fit in memory. There they go through a tree, about eight at a time.
    """

    def expand(self, keyed: beam.PCollection) -> beam.PCollection:
        require_one_firing(keyed)
        pipeline = keyed.pipeline
        shelf = None
        if pipeline.options.view_as(StandardOptions).streaming:
            keyed = _through_tree(keyed)
        elif keyed.is_bounded and _is_one_process(pipeline):
            shelf = _new_shelf(pipeline)
        return keyed | "Merge" >> beam.CombinePerKey(_Merge(shelf)) | beam.Values()


def _is_one_process(pipeline: beam.Pipeline) -> bool:
    return is_local(pipeline) and pipeline.options.view_as(DirectOptions).direct_running_mode != "multi_processing"


def _through_tree(keyed: beam.PCollection) -> beam.PCollection:
    for width in _TREE_WIDTHS:
        keyed = (
            keyed
            | f"Spread{width}" >> beam.Map(_spread, width)
            | f"Merge{width}" >> beam.CombinePerKey(_Merge())
            | f"Rekey{width}" >> beam.MapTuple(_rekeyed)
        )
    return keyed


def _spread(item: tuple[str, Any], width: int) -> tuple[tuple[str, int], Any]:
    key, sums = item
    return (key, random.randrange(width)), sums  # this only orders the merges, as the runner does anyway


def _rekeyed(key_and_group: tuple[str, int], total: Accumulator[Any]) -> tuple[str, Any]:
    key, _ = key_and_group
    return key, total.result()


class _Merge(beam.CombineFn):
    """Merging changes no input, so accumulators may hold them as they are."""

    def __init__(self, shelf: Shared | None = None) -> None:
        self.shelf = shelf

    def create_accumulator(self) -> Accumulator[Any]:
        return _Shelved(self.shelf) if self.shelf else Accumulator()

    def add_input(self, accumulator: Accumulator[Any], item: Any) -> Accumulator[Any]:
        return accumulator.add(item)

    def merge_accumulators(self, accumulators: Iterable[Accumulator[Any]]) -> Accumulator[Any]:
        total = self.create_accumulator()
        for accumulator in accumulators:
            for item in accumulator.items:
                total.add(item)
            if isinstance(total, _Shelved) and isinstance(accumulator, _Shelved):
                total.absorbed.append(accumulator.ticket)
        return total

    def compact(self, accumulator: Accumulator[Any]) -> Accumulator[Any]:
        return accumulator.compact()

    def extract_output(self, accumulator: Accumulator[Any]) -> Accumulator[Any]:
        return accumulator.compact()


class _Shelf(dict[str, list[Any]]):
    """The items of accumulators, by ticket. `Shared` needs a weak reference, which a plain dict does not allow."""


def _new_shelf(pipeline: beam.Pipeline) -> Shared:
    """A handle to a shelf that lasts as long as the pipeline, and is emptied then: `Shared` may keep it longer."""
    handle = Shared()
    shelf = handle.acquire(_Shelf)
    weakref.finalize(pipeline, shelf.clear)
    return handle


class _Shelved(Accumulator[Any]):
    """When it is pickled, it puts its items on the shelf, and the pickle holds only a ticket to get them back.

    A local runner copies an element five times between two stages. With 100,000 segments, those copies would more than
    double a run's time, and double its memory.
    """

    def __init__(self, shelf: Shared, ticket: str | None = None, absorbed: Iterable[str] = ()) -> None:
        super().__init__()
        self.shelf = shelf
        self.ticket = ticket or uuid.uuid4().hex
        self.absorbed = list(absorbed)  # the tickets of the accumulators that were merged into this one
        if ticket:
            del self.items

    @cached_property
    def items(self) -> list[Any]:  # type: ignore[override]
        """Fetched late, since Beam walks every object in a side input to weigh it."""
        shelf = self.shelf.acquire(_Shelf)
        for ticket in self.absorbed:  # only now: until its stage has ended, the runner may repeat a merge
            shelf.pop(ticket, None)
        return list(shelf[self.ticket])

    def __reduce__(self) -> tuple[Any, ...]:
        self.shelf.acquire(_Shelf)[self.ticket] = list(self.items)
        return _Shelved, (self.shelf, self.ticket, self.absorbed)
