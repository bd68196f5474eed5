"""Deals batches into spill files.

A writer holds batches back, and then adds a *slab* to its file for each partition. A slab has that partition's share of
each strip (see `strips.py`), and then a blob with the columns that are not simple. A *parcel* names slabs that one
writer made for one partition from batches that are alike.
"""

import os
import uuid
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from ope_beam.arrays import Array, Ints, starts_of
from ope_beam.batching import Gatherer, gathered
from ope_beam.checking.steps import Steps
from ope_beam.exchange import blobs, spill_files
from ope_beam.exchange.partitions import partition_of_rows, parts_of
from ope_beam.exchange.shuffle import Keyed
from ope_beam.exchange.strips import Codebook, Strip, strips_of
from ope_beam.moving import counts_of
from ope_beam.tally import NOTHING, Tally

_WRITTEN_TOGETHER = 72_000_000  # bytes
_PARCEL_BYTES = 24_000_000  # the allocator reuses buffers of this size


class Slab(NamedTuple):
    file: str  # a name in the spill folder
    start: int
    sizes: list[int]  # in bytes: of each strip, and then of the blob


class Parcel(NamedTuple):
    example: str  # the file that has the simple columns' types and labels, as a blob without rows
    names: list[str]  # of all columns, in order
    slabs: list[Slab]
    tally: Tally | None


class _Likeness(NamedTuple):
    """What batches must share to share slabs."""

    names: tuple[str, ...]
    simple: pa.Schema
    others: pa.Schema
    partitions: int


class _Batch(NamedTuple):
    likeness: _Likeness
    partition_of_row: Ints
    strips: list[Strip]
    others: pa.Table  # the columns that are not simple
    size: int  # in bytes


@dataclass
class _Written:
    """Of batches that are alike."""

    example: pa.RecordBatch | None = None  # of the latest, which has all the labels of the earlier ones
    tallies: list[Tally] = field(default_factory=list)
    slabs: dict[int, list[Slab]] = field(default_factory=lambda: defaultdict(list))  # by partition


class SpillWriter:
    """All parcels are handed over at the end of the bundle."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.files = spill_files.Appender(folder)
        self.codebook = Codebook()
        self.waiting: Gatherer[_Batch] = Gatherer(lambda batch: batch.size, _WRITTEN_TOGETHER)
        self.written: dict[_Likeness, _Written] = defaultdict(_Written)
        self.without_rows: list[Tally] = []

    def send(self, steps: Steps, partitions: int) -> Keyed:
        table = steps.table
        if not table.num_rows:
            self.without_rows.append(steps.tally)
            return ()
        simple = pa.record_batch(self.codebook.simple_columns(table))
        others = table.drop_columns(simple.column_names).replace_schema_metadata()
        likeness = _Likeness(tuple(table.column_names), simple.schema, others.schema, partitions)
        self.written[likeness].example = simple.take(np.empty(0, int))
        self.written[likeness].tallies.append(steps.tally)
        strips = [strip for column in simple.columns for strip in strips_of(column)]
        size = sum(strip.values.nbytes for strip in strips) + others.nbytes
        if self.waiting.add(_Batch(likeness, partition_of_rows(table, partitions), strips, others, size)):
            self._flush()
        return ()

    def rest(self) -> Keyed:
        self._flush()
        self.files.finish()
        values = [(partition, msgspec.json.encode(parcel)) for partition, parcel in self._parcels()]
        self.written.clear()
        self.without_rows.clear()
        return values

    def _parcels(self) -> Iterator[tuple[int, Parcel]]:
        """The first of each likeness carries its tally."""
        if self.without_rows:
            yield 0, Parcel("", [], [], Tally.merged(self.without_rows))
        for likeness, written in self.written.items():
            name = uuid.uuid4().hex
            example = blobs.stream_of([written.example], likeness.simple)
            spill_files.append(os.path.join(self.folder, name), np.frombuffer(example, np.uint8))
            tally: Tally | None = Tally.merged(written.tallies)
            for partition, slabs in written.slabs.items():
                for some in gathered(slabs, lambda slab: sum(slab.sizes), _PARCEL_BYTES):
                    yield partition, Parcel(name, list(likeness.names), some, tally)
                    tally = None

    def _flush(self) -> None:
        by_likeness = defaultdict(list)
        for batch in self.waiting.take():
            by_likeness[batch.likeness].append(batch)
        piles = [_Piles(batches) for batches in by_likeness.values()]
        if not piles:
            return
        sizes = np.array([pile.size for pile in piles])
        file, file_start, buffer = self.files.reserve(int(sizes.sum()))
        for likeness, pile, start in zip(by_likeness, piles, starts_of(sizes).tolist()):
            pile.deal(buffer[start : start + pile.size])
            slab_starts = (file_start + start + starts_of(pile.slab_sizes)).tolist()
            for partition in np.flatnonzero(pile.slab_sizes).tolist():
                slab = Slab(file, slab_starts[partition], pile.sizes[:, partition].tolist())
                self.written[likeness].slabs[partition].append(slab)
        self.files.write(buffer)


class _Piles:
    """Batches that are alike, measured by partition."""

    def __init__(self, batches: list[_Batch]) -> None:
        self.batches = batches
        partitions = batches[0].likeness.partitions
        self.sizes = np.zeros((len(batches[0].strips) + 1, partitions), np.intp)  # the last row is the blobs'
        for batch in batches:
            counts = counts_of(batch.partition_of_row, partitions)
            for sizes, strip in zip(self.sizes, batch.strips):
                sizes += strip.sizes(batch.partition_of_row, counts)

        self.blobs: dict[int, pa.Buffer] = {}
        if batches[0].others.num_columns:
            others = pa.concat_tables(batch.others for batch in batches)
            partition_of_row = np.concatenate([batch.partition_of_row for batch in batches])
            for partition, part in parts_of(others, partition_of_row, partitions):
                self.blobs[partition] = blobs.write(Steps(part, NOTHING))
                self.sizes[-1, partition] = len(self.blobs[partition])
        self.slab_sizes = spill_files.in_whole_blocks(self.sizes.sum(axis=0))
        self.size = int(self.slab_sizes.sum())

    def deal(self, buffer: Array) -> None:
        ends = starts_of(self.slab_sizes) + starts_of(self.sizes)
        for index, strip_ends in enumerate(ends[:-1]):
            for batch in self.batches:
                batch.strips[index].deal(batch.partition_of_row, strip_ends, buffer)
        used = np.flatnonzero(self.slab_sizes).tolist()
        for partition, slab_end in zip(used, np.cumsum(self.slab_sizes)[used]):
            rest = buffer[ends[-1, partition] : slab_end]
            blob = np.frombuffer(self.blobs.get(partition, b""), np.uint8)
            rest[: len(blob)] = blob
            rest[len(blob) :] = 0  # or the file would get whatever the process had there
