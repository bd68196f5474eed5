"""Splits batches of `Steps` into partitions by a hash of their ids, and says how many partitions a log needs."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ope_beam.arrays import Ints, starts_of
from ope_beam.checking.steps import Steps
from ope_beam.moving import PLACE, sorted_by
from ope_beam.tally import NOTHING
from ope_beam.values import columns, hashing
from ope_beam.values.arrangement import Arrangement

# Of one partition
_USUAL_ROWS = 1_000_000
_MOST_ROWS = 2_500_000
_ROWS_IN_A_SMALL_LOG = 250_000  # so that a small log keeps several cores busy too
_USUAL_BYTES = 48_000_000  # in the files
_MOST_BYTES = 160_000_000
_FEWEST_WIDE_ROWS = 640_000  # with fewer, a partition's sums would outweigh its rows
# Numbers of partitions
_ENOUGH_FOR_THE_CORES = 16
_MOST_PARTITIONS = 256  # unless `_MOST_ROWS` calls for more


def partitions_for(rows: int, size: int = 0) -> int:
    """For a log of this many rows and bytes. Small partitions stay in cache, but each costs every batch a blob."""
    by_rows = math.ceil(rows / _USUAL_ROWS)
    by_cores = min(rows // _ROWS_IN_A_SMALL_LOG, _ENOUGH_FOR_THE_CORES)
    by_width = min(size // _USUAL_BYTES, rows // _FEWEST_WIDE_ROWS)
    count = max(1, by_rows, by_cores, by_width, size // _MOST_BYTES)
    if count > 1 and count % 2:
        count += 1  # an even number leaves neither of two cores idle at the end
    count = min(count, _MOST_PARTITIONS)
    return max(count, math.ceil(rows / _MOST_ROWS))


def split(steps: Steps, partitions: int) -> Iterator[tuple[int, Steps]]:
    """Each partition that gets rows, with those rows. The first part carries the tally."""
    if partitions == 1 or not steps.table.num_rows:
        yield 0, steps
        return
    tally = steps.tally
    for partition, part in parts_of(steps.table, partition_of_rows(steps.table, partitions), partitions):
        yield partition, Steps(part, tally)
        tally = NOTHING


def partition_of_rows(table: pa.Table, partitions: int) -> Ints:
    """By the hash of the jackknife's groups. So a partition's episodes fall into few groups, and its sums are small."""
    return hashing.buckets(hashing.fingerprints(_ids(table)), hashing.GROUP, partitions, PLACE)


def parts_of(table: pa.Table, partition_of_row: Ints, partitions: int) -> Iterator[tuple[int, pa.Table]]:
    """Each partition that gets rows, with those rows."""
    places, counts = sorted_by(partition_of_row, partitions)
    arrangement = Arrangement(places)
    table = pa.table([arrangement.apply(column) for column in table.columns], names=table.column_names)
    for partition, (start, count) in enumerate(zip(starts_of(counts).tolist(), counts.tolist())):
        if count:
            yield partition, table.slice(start, count)


def _ids(table: pa.Table) -> pa.Array:
    for name in ("episode_id", "row"):
        if name in table.column_names:
            return columns.flat(table[name])
    return pa.array(np.arange(len(table)))  # without ids, any partition will do
