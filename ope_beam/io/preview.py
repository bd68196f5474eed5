"""The first rows of a few of a log's files, for `ope-beam check`."""

from collections.abc import Collection
from contextlib import closing
from typing import NamedTuple

import pyarrow as pa

from ope_beam.config.formats import steps_per_row
from ope_beam.io.files import Listing
from ope_beam.io.listing import SAMPLE_BYTES, LogReader, Paths, patterns_of
from ope_beam.io.tasks import evenly_spaced

_FILES = 8
_ROWS = 50_000


class LogSample(NamedTuple):
    listing: Listing  # of the whole log
    tables: list[pa.Table]
    is_whole: bool  # the tables hold every row of the log


def sample_log(logs: Paths, reader: LogReader, results: Collection[str]) -> LogSample:
    """`results` are a run's own outputs, which may lie among the files."""
    listing = reader.list(patterns_of(logs), results)
    whole_files = [piece._replace(parts=1) for task in listing.tasks for piece in task if piece.part == 0]
    chosen = evenly_spaced(whole_files, _FILES)
    is_whole = len(chosen) == len(whole_files)
    tables = []
    for file in chosen:
        rows_left = _ROWS // len(chosen) // steps_per_row(reader.config)
        with closing(reader.read(file, SAMPLE_BYTES)) as batches:
            for table in batches:
                tables.append(table.slice(0, rows_left))
                rows_left -= table.num_rows
                if rows_left <= 0:
                    is_whole = False
                    break
    return LogSample(listing, tables, is_whole)
