"""Divides a read task into *shares*, each small enough for one bundle of a Java runner (see `bundle_limit.py`).

The length of a compressed file, a huge row group or a BigQuery stream is not known beforehand. A task is split in one
of two ways:

- `split_after_first` reads one share and stops. The remainder is a new task that starts at the next row. A seekable
  source is thus read once, but each share needs a stage of its own, and a pipeline has a fixed number of stages.
- `split_all` reads to the end to count the rows of the other shares, which one further stage then reads in parallel.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import pyarrow as pa

from ope_beam.errors import InputError
from ope_beam.io.formats.base import sliced

SHARE_BYTES = 200_000_000  # once checked. The rest of the runner's queue is for rows that are wider than the sample
_SLICES_PER_SHARE = 4


@dataclass(frozen=True)
class RowRange:
    """Consecutive rows of a task. Shares are defined by rows, as a stream's batches may differ between reads."""

    start: int = 0
    count: int | None = None  # None: to the end of the task


def compute_batch_bytes(growth: float, limit: float) -> float:
    """A batch size that needs no slicing, so that a share ends with a batch and no fetched row is discarded."""
    return limit / growth / (2 * _SLICES_PER_SHARE)


def split_after_first(tables: Iterable[pa.Table], growth: float, limit: float) -> Iterator[pa.Table | RowRange]:
    """Yields the tables of the first share and, if it is full, the range of the remaining rows, which may be empty.

    A share has about `limit` bytes once it is checked, which multiplies its bytes by `growth`.
    """
    row_count = 0
    size = 0.0
    for table in _in_slices(tables, growth, limit):
        yield table
        row_count += len(table)
        size += table.nbytes * growth
        if size >= limit:
            yield RowRange(row_count)
            return


def split_all(tables: Iterable[pa.Table], growth: float, limit: float) -> Iterator[pa.Table | RowRange]:
    """Yields the tables of the first share, and then the range of each other share."""
    edges: list[int] = []  # the first row of each later share
    row_count = 0
    size = 0.0
    for table in _in_slices(tables, growth, limit):
        if size >= limit and len(table):
            edges.append(row_count)
            size = 0
        if not edges:
            yield table
        row_count += len(table)
        size += table.nbytes * growth
    for start, stop in pairwise([*edges, row_count]):
        yield RowRange(start, stop - start)


def take_rows(tables: Iterable[pa.Table], row_count: int, source: str) -> Iterator[pa.Table]:
    """Yields the first `row_count` rows, which `split_all` has counted in an earlier read of `source`."""
    for table in tables:
        if len(table):
            yield table.slice(0, row_count)
        row_count -= len(table)
        if row_count <= 0:
            return
    raise InputError(f"{source} returned {row_count:,} fewer rows than in an earlier read by this job. Run it again.")


def _in_slices(tables: Iterable[pa.Table], growth: float, limit: float) -> Iterator[pa.Table]:
    for table in tables:
        count = table.nbytes * growth * _SLICES_PER_SHARE / limit
        if count > 1 and len(table):
            yield from sliced(table, math.ceil(len(table) / count))
        else:
            yield table
