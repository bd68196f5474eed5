"""Reads `bq://project.dataset.table` through the Storage Read API. `?CONDITION` after the name limits the rows.

The service opens a *session* on one snapshot of the table, and divides its rows among *streams*. Each stream is a task,
so a task that is tried again reads the same rows.
"""

import functools
import math
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from ope_beam.batching import gathered
from ope_beam.config import Config
from ope_beam.config.formats import steps_per_row
from ope_beam.errors import InputError
from ope_beam.io.bigquery_errors import VIEW_HINT, translate_errors
from ope_beam.io.files import Listing, with_source
from ope_beam.io.formats.base import BATCH_ROWS, Piece, ReadSettings, Wanted
from ope_beam.values import nesting

# A project's id may hold dots, as in example.com:shop.
_TABLE = re.compile(r"bq://(?P<project>[\w.:-]+)\.(?P<dataset>\w+)\.(?P<table>[^./?#*]+)")
_MAX_STREAMS = 1000  # the service's limit
_VALUE_BYTES = 8  # as the service counts a number
_STREAM_BYTES = 100_000_000  # so that a stream of wide rows also fits in one bundle


def is_table(path: str) -> bool:
    return path.startswith("bq://")


def list_tables(patterns: Sequence[str], wanted: Wanted, config: Config) -> Listing:
    """A stream's piece has the path TABLE#STREAM."""
    listing = Listing(files={}, rows=0, tasks=[])
    for pattern in dict.fromkeys(patterns):
        name, _, condition = pattern.partition("?")
        table = _TABLE.fullmatch(name)
        if not table:
            raise InputError(
                f"{name} is not of the form bq://project.dataset.table. A log is tables or files, not both."
            )
        if name in listing.files:
            raise InputError(f"{name} is given twice, so rows could count twice. Join the conditions with OR.")
        with translate_errors(name, condition):
            request = _Request.of(table, condition, wanted, config.billing_project)
            session = request.create_session()
            step_count, byte_count = _estimate_size(session, request, config)
            stream_count = min(math.ceil(max(step_count / BATCH_ROWS, byte_count / _STREAM_BYTES)), _MAX_STREAMS)
            if stream_count > len(session.streams):  # the first session is then never read
                session = request.create_session(preferred_min_stream_count=stream_count)
        listing.files[name] = byte_count
        listing.rows += step_count
        if session.streams:
            schema = pa.ipc.read_schema(pa.py_buffer(session.arrow_schema.serialized_schema))
            listing.tasks += [[Piece(f"{name}#{stream.name}", size=0, schema=schema)] for stream in session.streams]
    return listing


def _estimate_size(session: Any, request: _Request, config: Config) -> tuple[int, int]:
    """Returns the steps and the bytes of a session. The service's estimates are 0 if its metadata is incomplete."""
    step_bytes = len(request.fields) * _VALUE_BYTES
    row_count = session.estimated_row_count
    byte_count = session.estimated_total_bytes_scanned or session.estimated_total_physical_file_size
    if byte_count:
        if row_count and not config.episode_rows:
            return row_count, byte_count
        return max(row_count, math.ceil(byte_count / step_bytes)), byte_count

    step_count = (row_count or request.table_row_count) * steps_per_row(config)
    steps_by_streams = len(session.streams) * BATCH_ROWS
    if request.condition and not row_count:  # the table's row count is then only an upper bound
        step_count = min(step_count, steps_by_streams)
    step_count = step_count or steps_by_streams
    return step_count, step_count * step_bytes


def read_stream(
    piece: Piece, settings: ReadSettings, start_row: int = 0, batch_bytes: float = math.inf
) -> Generator[pa.Table]:
    """Concatenates the service's responses into tables of about `batch_bytes`, or `BATCH_ROWS` / 2 steps if fewer.

    The service requires that the rows before `start_row` have been read. After a lost connection, the client resumes
    at the row that it had reached. Closing the generator cancels the request.
    """
    name, _, stream = piece.path.partition("#")
    count_steps = _steps_in_lists if settings.episode_rows else len

    def compute_batch_fraction(batch: pa.RecordBatch) -> float:
        return max(count_steps(batch) / (BATCH_ROWS // 2), batch.nbytes / batch_bytes)

    with translate_errors(name), _client().read_rows(stream, offset=start_row) as responses:
        messages = (response.arrow_record_batch.serialized_record_batch for response in responses if response.row_count)
        batches = (pa.ipc.read_record_batch(message, piece.schema) for message in messages)
        for group in gathered(batches, compute_batch_fraction, limit=1):
            yield with_source(pa.Table.from_batches(group).combine_chunks(), name)


def _steps_in_lists(batch: pa.RecordBatch) -> int:
    table = pa.Table.from_batches([batch])
    fields = nesting.select(table, nesting.names(table.schema)).columns
    return max([len(batch), *(int(nesting.lengths(field).sum()) for field in fields if nesting.is_list(field.type))])


class _Request(NamedTuple):
    """What to read of one table."""

    path: str
    fields: list[str]  # dotted names
    condition: str
    billing_project: str
    table_row_count: int  # from the table's description; 0 if unknown

    @classmethod
    def of(cls, table: re.Match[str], condition: str, wanted: Wanted, billing_project: str | None) -> _Request:
        """The columns come from the table's description. A session on all would be refused if one is protected."""
        project, dataset, name = table["project"], table["dataset"], table["table"]
        billing_project = billing_project or project
        description = _table_client(billing_project).get_table(f"{project}.{dataset}.{name}")
        if description.table_type in ("VIEW", "MATERIALIZED_VIEW"):
            raise InputError(f"Cannot read {table[0]}: its type is {description.table_type}. {VIEW_HINT}")
        fields = list(wanted(list(_dotted_names(description.schema))))
        buffered_rows = description.streaming_buffer and description.streaming_buffer.estimated_rows
        row_count = (description.num_rows or 0) + (buffered_rows or 0)
        path = f"projects/{project}/datasets/{dataset}/tables/{name}"
        return cls(path, fields, condition, billing_project, row_count)

    def create_session(self, preferred_min_stream_count: int = 0) -> Any:
        options = {"row_restriction": self.condition, "selected_fields": self.fields}
        session = {"table": self.path, "data_format": "ARROW", "read_options": options}
        parent = f"projects/{self.billing_project}"
        stream_counts = {"max_stream_count": _MAX_STREAMS, "preferred_min_stream_count": preferred_min_stream_count}
        return _client().create_read_session({"parent": parent, "read_session": session, **stream_counts})


def _dotted_names(fields: Iterable[Any]) -> Iterator[str]:
    """Of the innermost fields, as `nesting.names` gives them for the rows."""
    for field in fields:
        if field.fields:
            yield from (f"{field.name}.{name}" for name in _dotted_names(field.fields))
        else:
            yield field.name


def _table_client(project: str) -> Any:
    from google.cloud.bigquery import Client

    return Client(project)


@functools.cache
def _client() -> Any:
    from google.cloud.bigquery_storage_v1 import BigQueryReadClient

    return BigQueryReadClient()
