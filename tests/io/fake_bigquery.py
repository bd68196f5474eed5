"""Servers on loopback for Google's own clients: one for the Storage Read API, and one that describes tables."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import numpy as np
import pyarrow as pa
import pytest

from ope_beam.io import bigquery
from tests.io.loopback import Reply, served_over_http
from tests.samples import ragged_log

storage_api = pytest.importorskip("google.cloud.bigquery_storage_v1", reason="needs the gcp extra")
types = storage_api.types
TABLE, PATH = "bq://shop.logs.steps", "projects/shop/datasets/logs/tables/steps"
STREAMS, PAGE = 3, 100
# gRPC would buffer megabytes, which is all of a test's table. With this window, a response waits until it is read.
SMALL_WINDOW = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]


class Warehouse:
    """Serves one table, and counts the rows that it sends."""

    def __init__(self):
        self.table = ragged_log()
        self.stream_count = STREAMS  # unless the request prefers more
        self.stream_limit = 1000
        self.page_rows = PAGE
        self.session_overrides, self.description_overrides = {}, {}
        self.session_error = self.description_error = None
        self.on_page = lambda request, start_row, context: None  # called before each response; may abort the request
        self.sessions, self.offsets, self.streams = [], [], {}
        self.rows_served = 0
        self.rows_allocated = Counter()  # by stream: the furthest row that was sent

    def disconnect_once(self, should_disconnect):
        """The first request for which `should_disconnect(offset, start_row)` holds loses its connection."""

        def on_page(request, start_row, context):
            if should_disconnect(request.offset, start_row):
                self.on_page = lambda *_: None
                self.disconnected_at = start_row
                context.abort(grpc.StatusCode.UNAVAILABLE, "connection lost")

        self.on_page = on_page

    def create_read_session(self, request, context):
        if self.session_error:
            context.abort(*self.session_error)
        if request.read_session.table != PATH:
            context.abort(grpc.StatusCode.NOT_FOUND, "Not found: Table")
        assert request.read_session.data_format == types.DataFormat.ARROW
        assert 1000 >= request.max_stream_count >= request.preferred_min_stream_count
        self.sessions.append(request)
        selected = request.read_session.read_options.selected_fields
        if not selected:
            context.abort(grpc.StatusCode.PERMISSION_DENIED, "A column that nobody needs has a policy tag")
        table = self.table.select(list(dict.fromkeys(name.split(".")[0] for name in selected)))
        table = table.cast(pa.schema(_select_fields(table.schema, selected)))
        preferred_count = max(self.stream_count, request.preferred_min_stream_count)
        count = min(preferred_count, request.max_stream_count, self.stream_limit, len(table))
        streams = {
            f"sessions/{len(self.sessions)}/streams/{index}": table.take(np.arange(index, len(table), count))
            for index in range(count)
        }
        self.streams |= streams
        estimates = {"estimated_row_count": len(table), "estimated_total_bytes_scanned": table.nbytes}
        return types.ReadSession(
            arrow_schema=_serialize_schema(table),
            streams=[{"name": name} for name in streams],
            **estimates | self.session_overrides,
        )

    def describe_table(self, path, query, headers):
        if self.description_error:
            return Reply.of_json({"error": self.description_error}, status=self.description_error["code"])
        if path != f"/bigquery/v2/{PATH}":
            return Reply.of_json({"error": {"message": "Not found: Table"}}, status=404)
        description = {
            "tableReference": {"projectId": "shop", "datasetId": "logs", "tableId": "steps"},
            "type": "TABLE",
            "schema": {"fields": _describe_fields(self.table.schema)},
            "numRows": str(len(self.table)),
        }
        return Reply.of_json(description | self.description_overrides)

    def read_rows(self, request, context):
        stream = request.read_stream
        if request.offset > self.rows_allocated[stream]:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, f"offset {request.offset} has not been allocated yet")
        self.offsets.append(request.offset)
        table = self.streams[stream]
        for start_row in range(request.offset, len(table), self.page_rows):
            self.on_page(request, start_row, context)
            (batch,) = table.slice(start_row, self.page_rows).to_batches()
            self.rows_served += len(batch)
            self.rows_allocated[stream] = max(self.rows_allocated[stream], start_row + len(batch))
            yield types.ReadRowsResponse(
                arrow_record_batch={"serialized_record_batch": batch.serialize().to_pybytes()},
                row_count=len(batch),
                arrow_schema=None if start_row else _serialize_schema(table),  # promised only for the first response
            )


def _select_fields(schema, selected):
    """A list of structs keeps only the fields that are named."""
    for field in schema:
        if field.name in selected:
            yield field
        else:
            inner = [child for child in field.type.value_type if f"{field.name}.{child.name}" in selected]
            yield field.with_type(pa.list_(pa.struct(inner)))


def _describe_fields(fields):
    """Only the names and the nesting are true."""
    return [
        {"name": field.name, "type": "RECORD", "mode": "REPEATED", "fields": _describe_fields(field.type.value_type)}
        if pa.types.is_list(field.type)
        else {"name": field.name, "type": "STRING"}
        for field in fields
    ]


def _serialize_schema(table):
    return {"serialized_schema": table.schema.serialize().to_pybytes()}


@contextmanager
def serve_warehouse(monkeypatch, channel_options=SMALL_WINDOW):
    """Yields a `Warehouse`, to which the library's clients connect."""
    from google.auth.credentials import AnonymousCredentials
    from google.cloud.bigquery import Client
    from google.cloud.bigquery_storage_v1.services.big_query_read.transports import BigQueryReadGrpcTransport

    warehouse = Warehouse()
    methods = {
        "CreateReadSession": grpc.unary_unary_rpc_method_handler(
            warehouse.create_read_session, types.CreateReadSessionRequest.deserialize, types.ReadSession.serialize
        ),
        "ReadRows": grpc.unary_stream_rpc_method_handler(
            warehouse.read_rows, types.ReadRowsRequest.deserialize, types.ReadRowsResponse.serialize
        ),
    }
    service = grpc.method_handlers_generic_handler("google.cloud.bigquery.storage.v1.BigQueryRead", methods)
    server = grpc.server(ThreadPoolExecutor(4), [service])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        with (
            grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0), *channel_options]) as channel,
            served_over_http(warehouse.describe_table, monkeypatch) as url,
        ):
            connection = {"credentials": AnonymousCredentials(), "client_options": {"api_endpoint": url}}
            monkeypatch.setattr(bigquery, "_table_client", lambda project: Client(project, **connection))
            client = storage_api.BigQueryReadClient(transport=BigQueryReadGrpcTransport(channel=channel))
            monkeypatch.setattr(bigquery, "_client", lambda: client)
            yield warehouse
    finally:
        server.stop(None).wait()
