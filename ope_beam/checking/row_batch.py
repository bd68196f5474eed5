"""One batch as it is being checked.

Each check reads the user's columns by the key of their role (see `roles.py`), flags bad rows, and adds its output to
`checked`. A bad row does not stop the run: it carries its fault to assembly, which sets its whole episode aside.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from ope_beam.arrays import Array, Bools, Floats
from ope_beam.checking.first_faults import FirstFaults
from ope_beam.checking.roles import Roles
from ope_beam.tally import Tally
from ope_beam.tally.facts import Fact, FactTopic
from ope_beam.tally.faults import Fault, FaultKind
from ope_beam.values import columns


class RowBatch:
    def __init__(self, table: pa.Table, sources: pa.DictionaryArray, roles: Roles) -> None:
        self.table = table  # the user's columns
        self.sources = sources  # each row's file
        self.roles = roles
        self.source: str = sources.dictionary[0].as_py()  # for messages
        self.tally = Tally(
            counts={"read": table.num_rows},
            unused_columns=roles.unused,
            unused_mappings=roles.unused_mappings,
            unused_features=roles.unused_features,
        )
        self.checked: dict[str, pa.Array | Array] = {}  # by their names in `Steps`

    def has(self, key: str) -> bool:
        return key in self.roles.columns

    def keep(self, is_kept: Bools) -> None:
        """Drops the other rows. This must come before any row is flagged, and before any column is added."""
        self.table = self.table.filter(is_kept)
        self.sources = self.sources.filter(is_kept)

    def read[T](self, key: str, convert: Callable[[columns.Column], T], holds: str = "") -> T:
        """A role's column, converted. Raises `InputError` if it holds the wrong kind of value."""
        name = self.roles.columns[key]
        return columns.read(self.table[name], convert, name, self.source, self.roles.remedy(key), holds)

    def present(self, key: str, convert: Callable[[columns.Column], pa.Array]) -> pa.Array:
        """As `read`, and flags the empty rows."""
        array = self.read(key, convert)
        if array.null_count:
            self.flag(key, array.is_null().to_numpy(zero_copy_only=False), FaultKind.EMPTY)
        return array

    def finite(self, key: str) -> Floats:
        """Reads numbers, and flags the rows that are empty or not finite."""
        values = self.read(key, columns.numbers)
        if not np.isfinite(values.sum()):
            self.flag(key, ~np.isfinite(values), FaultKind.NOT_FINITE, values)
        return values

    @cached_property
    def action(self) -> pa.DictionaryArray:
        return self.present("action", columns.labels)

    @cached_property
    def faults(self) -> FirstFaults:
        return FirstFaults(self.table.num_rows)

    def flag(
        self, key: str | None, is_bad: Bools, kind: FaultKind, values: Floats | None = None, **fields: Any
    ) -> None:
        """Gives rows a fault. `key` is the role to blame, if one is, and `fields` are further ones of the `Fault`."""
        rows = np.flatnonzero(is_bad)
        if len(rows):
            column = None if key is None else self.roles.columns[key]
            self.faults.add(rows, Fault(kind, column, **fields), None if values is None else values[rows])

    def note_fact(self, topic: FactTopic, value: str, *subject: str) -> None:
        """Notes what all other batches must agree with."""
        self.tally.facts.append(Fact(topic, value, self.source, subject))
