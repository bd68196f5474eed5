"""Removes the rows that a table has deleted from a data file without rewriting it.

A row's *position* is its index in the whole file. A listing holds only descriptors, which locate the deleted positions.
The worker that reads the data file loads them.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyroaring import BitMap64

from ope_beam.errors import InputError
from ope_beam.values import columns

_RESTORE_REMEDY = "Restore the file, or copy the table again with all its files."


@dataclass(frozen=True, kw_only=True)
class RowDeletes(ABC):
    """Describes the deleted rows of one data file."""

    row_count: int | None  # of the data file, deleted rows included, as the table records it
    deleted_count: int  # as far as the table records it

    @abstractmethod
    def load_positions(self, data_path: str) -> BitMap64:
        """`data_path` is for error messages."""

    def estimate_live_fraction(self) -> float:
        return max(0, 1 - self.deleted_count / self.row_count) if self.row_count else 1

    def filter_batches(
        self, batches: Iterable[pa.Table], start: int, stored_row_count: int, data_path: str
    ) -> Iterator[pa.Table]:
        """Yields the live rows of consecutive `batches`, which begin at the position `start`. No batch is empty."""
        if self.row_count not in (None, stored_row_count):
            raise InputError(
                f"{data_path} has {stored_row_count:,} rows, but its table records {self.row_count:,}, so the "
                f"positions of its deleted rows are not valid. {_RESTORE_REMEDY}"
            )
        deleted = self.load_positions(data_path)
        if deleted and deleted.max() >= stored_row_count:
            raise InputError(
                f"{data_path} has {stored_row_count:,} rows, but its table deletes the position {deleted.max():,}. "
                "Restore the file and its delete files, or copy the table again with all its files."
            )
        for batch in batches:
            stop = start + len(batch)
            positions = np.frombuffer((deleted & BitMap64(range(start, stop))).to_array(), np.int64)
            if len(positions) < len(batch):
                is_live = np.ones(len(batch), bool)
                is_live[positions - start] = False
                yield _trim_dictionaries(batch.filter(is_live) if len(positions) else batch)
            start = stop


def _trim_dictionaries(batch: pa.Table) -> pa.Table:
    """Drops the labels that only deleted rows have. A policy would otherwise count them among the actions."""
    for index, field in enumerate(batch.schema):
        if pa.types.is_dictionary(field.type):
            array = columns.flat(batch.column(index))
            is_used = np.bincount(columns.codes(array), minlength=len(array.dictionary))[: len(array.dictionary)] > 0
            if not is_used.all():
                indices = pa.array(np.cumsum(is_used) - 1, field.type.index_type).take(array.indices)
                trimmed = pa.DictionaryArray.from_arrays(indices, array.dictionary.filter(is_used), safe=False)
                batch = batch.set_column(index, field.name, trimmed)
    return batch


@contextmanager
def wrap_delete_errors(source: str, data_path: str) -> Iterator[None]:
    """Reports a failure to read the deleted positions of `data_path` from `source`."""
    try:
        yield
    except (ValueError, OSError, pa.ArrowException) as error:
        cause = str(error).rstrip(". \n")
        raise InputError(
            f"Cannot read the deleted rows of {data_path} from {source}: {cause}. {_RESTORE_REMEDY}"
        ) from None
