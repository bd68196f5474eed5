"""Notes the first fault of each of a number of items: the rows of a batch, or the episodes of a partition."""

from collections.abc import Iterator

import msgspec
import numpy as np
import pyarrow as pa

from ope_beam.arrays import Bools, Floats, Ints
from ope_beam.checking.steps import FAULT, FAULT_VALUE
from ope_beam.tally.faults import Fault
from ope_beam.values import columns

_SOUND = -1


class FirstFaults:
    """The arrays are made at the first fault, since most batches have none."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.faults: list[Fault] = []
        self.codes: Ints = np.empty(0, np.int32)  # per item: its fault's place in `faults`
        self.values: Floats = np.empty(0)  # per item: the value at fault, or NaN

    def add(self, items: Ints, fault: Fault, values: Floats | None = None) -> None:
        """Gives the fault to those of `items` that have none yet. `values` has one value for each of `items`."""
        if not len(items):
            return
        if not self.faults:
            self.codes = np.full(self.size, _SOUND, np.int32)
            self.values = np.full(self.size, np.nan)
        is_new = self.codes[items] == _SOUND
        self.codes[items[is_new]] = len(self.faults)
        if values is not None:
            self.values[items[is_new]] = values[is_new]
        self.faults.append(fault)

    def is_sound(self) -> Bools:
        """Per item: whether it has no fault."""
        return self.codes == _SOUND if self.faults else np.ones(self.size, bool)

    def as_columns(self) -> dict[str, pa.Array]:
        """The fault columns of `Steps`, or none if all items are sound. A fault travels as its JSON."""
        if not self.faults:
            return {}
        indices = pa.array(np.maximum(self.codes, 0), mask=self.is_sound())
        encoded = [msgspec.json.encode(fault).decode() for fault in self.faults]
        return {FAULT: pa.DictionaryArray.from_arrays(indices, encoded), FAULT_VALUE: pa.array(self.values)}


def faults_in(fault_column: columns.Column, rows: Ints) -> Iterator[tuple[Fault, Ints]]:
    """Each fault in the column that `as_columns` made, with those of `rows` that have it.

    They come in the order of their wording, so that an episode's first fault does not depend on the order of batches.
    """
    encoded = columns.flat(fault_column)
    faults = [msgspec.json.decode(text, type=Fault) for text in encoded.dictionary.to_pylist()]
    codes = columns.codes(encoded)[rows]
    for code in sorted(range(len(faults)), key=lambda code: str(faults[code])):
        yield faults[code], rows[codes == code]
