"""The exchange on a local runner, which would shuffle in memory: rows go to files, and only their places are shuffled.

`spill_writer.py` says how the files are laid out.
"""

import os
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import msgspec
import numpy as np
import pyarrow as pa

from ope_beam.arrays import Array, Ints, starts_of
from ope_beam.checking.steps import Steps
from ope_beam.errors import InputError
from ope_beam.exchange import blobs, spill_files
from ope_beam.exchange.shuffle import Exchange, Sender
from ope_beam.exchange.spill_folder import SPILL_HINT
from ope_beam.exchange.spill_writer import Parcel, SpillWriter
from ope_beam.exchange.strips import column_of
from ope_beam.moving import joined_spans
from ope_beam.tally import NOTHING


@dataclass
class Spill(Exchange):
    """A value is the JSON of a parcel."""

    folder: str

    def sender(self) -> Sender:
        self._validate_directory()
        return SpillWriter(self.folder)

    def _validate_directory(self) -> None:
        if not os.path.isdir(self.folder):
            raise InputError(f"A worker lacks the spill directory {self.folder}. {SPILL_HINT}")

    def fetch(self, values: Iterable[bytes]) -> Iterable[Steps]:
        """Starts to read at once, in the background."""
        self._validate_directory()
        parcels = [msgspec.json.decode(value, type=Parcel) for value in values]
        spans = [[(slab.file, slab.start, sum(slab.sizes)) for slab in parcel.slabs] for parcel in parcels]
        reads = [spill_files.Read(self.folder, own) for own in spans]
        pool = ThreadPoolExecutor(1)
        reading = deque(pool.submit(read.run) for read in reads)
        pool.shutdown(wait=False)
        return (self._opened(parcel, reading.popleft()) for parcel in parcels)  # each one's bytes go once it is open

    def _opened(self, parcel: Parcel, reading: Future[tuple[Array, Ints]]) -> Steps:
        data, slab_starts = reading.result()
        tally = parcel.tally or NOTHING
        if not parcel.slabs:
            return Steps(pa.table({}), tally)
        sizes = np.array([slab.sizes for slab in parcel.slabs]).T
        starts = slab_starts + starts_of(sizes)
        strips = (joined_spans(data, *spans) for spans in zip(starts[:-1], sizes[:-1]))
        with pa.OSFile(os.path.join(self.folder, parcel.example)) as file:
            example = blobs.read(file.read_buffer()).table
        found = {name: column_of(example[name].chunk(0), strips) for name in example.column_names}
        if sizes[-1].any():
            parts = (blobs.read(data[start : start + size].tobytes()) for start, size in zip(starts[-1], sizes[-1]))
            others = pa.concat_tables((part.table for part in parts), promote_options="permissive")
            found |= zip(others.column_names, others.columns)
        return Steps(pa.table({name: found[name] for name in parcel.names}), tally)
