"""How large a log is once checked, and how its number of partitions reaches the step that splits its rows.

That number travels with the rows. As a side input it would end a fused stage, and every checked row would make an extra
trip through the runner.
"""

import math
from contextlib import closing, suppress
from dataclasses import dataclass

import pyarrow as pa

from ope_beam.checking.steps import Steps
from ope_beam.config.formats import steps_per_row
from ope_beam.errors import InputError
from ope_beam.exchange.partitions import partitions_for
from ope_beam.io.files import Listing, Width
from ope_beam.io.listing import SAMPLE_BYTES, LogReader
from ope_beam.io.tasks import evenly_spaced
from ope_beam.stages import Stages

_PARTITION_BYTES = 128_000_000  # of checked steps, at most
_SAMPLED_TASKS = 3
_SAMPLED_STEPS = 10_000
_PARTITIONS = b"partitions"


@dataclass
class SizedSteps(Steps):
    """Steps that know how many partitions their log needs."""

    partitions: int


def partitions_of_listing(listing: Listing) -> int:
    by_checked_bytes = math.ceil(listing.rows * listing.width.step_bytes / _PARTITION_BYTES)
    return max(partitions_for(listing.rows, sum(listing.files.values())), by_checked_bytes)


def with_partitions(table: pa.Table, partitions: int) -> pa.Table:
    return table.replace_schema_metadata({**table.schema.metadata, _PARTITIONS: str(partitions)})


def sized_like(steps: Steps, source: object) -> Steps:
    """Passes on the number that `with_partitions` gave to the table `source`, if it did."""
    metadata = source.schema.metadata if isinstance(source, pa.Table) else None
    if not metadata or _PARTITIONS not in metadata:
        return steps
    return SizedSteps(steps.table, steps.tally, int(metadata[_PARTITIONS]))


def measured_width(listing: Listing, reader: LogReader, stages: Stages) -> Width:
    """Checks the first rows of a few tasks. The files' sizes say little: a policy adds columns, and ids unpack."""
    widths = [Width()]
    for first_piece, *_ in evenly_spaced([task for task in listing.tasks if task], _SAMPLED_TASKS):
        with closing(reader.read(first_piece, SAMPLE_BYTES)) as tables:
            table = next(tables, None)
        if table:
            sample = table.slice(0, _SAMPLED_STEPS // steps_per_row(reader.config))
            with suppress(InputError):  # a step of the user's may yet mend the rows; if not, their check says this
                widths.append(_width(sample, reader, stages))
    return Width(max(width.growth for width in widths), max(width.step_bytes for width in widths))


def _width(sample: pa.Table, reader: LogReader, stages: Stages) -> Width:
    if reader.is_outcomes:
        (steps,) = stages.key_outcomes([sample])
    elif stages.config.join_on:
        (steps,) = stages.key_decisions([sample])
    else:
        steps = stages.check([sample])
    size = steps.table.nbytes
    return Width(growth=size / max(sample.nbytes, 1), step_bytes=size / max(len(steps.table), 1))
