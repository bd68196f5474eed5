"""Reading `bq://` tables with Google's own clients, from the servers in `fake_bigquery.py`."""

import functools
import re
import threading

import apache_beam as beam
import grpc
import numpy as np
import pyarrow as pa
import pytest

import ope_beam
from ope_beam.io import bigquery
from ope_beam.io.formats.base import BATCH_ROWS, ReadSettings
from ope_beam.runs.schemas import SCHEMAS
from ope_beam.transforms import bundle_limit, read, shares, sizes
from tests.io.fake_bigquery import PAGE, STREAMS, TABLE, serve_warehouse
from tests.samples import assert_same_results, assert_same_tables, changed

BANDIT = ope_beam.Config(bandit=True)
ROW_BYTES = 24  # of `make_bandit_log`


@pytest.fixture
def warehouse(monkeypatch):
    with serve_warehouse(monkeypatch) as service:
        yield service


def make_bandit_log(row_count):
    """It has no ids, so that a row which is read twice counts twice. A row's reward is its index."""
    return changed(pa.table({"reward": np.arange(row_count, dtype=float)}), behavior_prob=0.5, target_prob=0.4)


def list_table(pattern=TABLE, config=BANDIT):
    return bigquery.list_tables([pattern], lambda names: dict.fromkeys(names, "number"), config)


def test_streams_give_the_result_of_the_whole_table_though_one_breaks(warehouse, cli, tmp_path):
    warehouse.disconnect_once(lambda offset, start_row: start_row == 2 * PAGE)
    status, printed = cli("evaluate", TABLE, "--output", tmp_path, "--segment", "country")
    assert status == 0, printed
    result = ope_beam.load(tmp_path)
    assert_same_results(result, ope_beam.evaluate(warehouse.table, ope_beam.Config(segments=["country"])))
    assert sorted(warehouse.offsets) == [0] * STREAMS + [2 * PAGE]
    assert (result.run["counts"]["read"], result.run["counts"]["duplicated"]) == (len(warehouse.table), 0)
    assert list(result.run["files"]) == [TABLE]
    asked = set(warehouse.sessions[-1].read_session.read_options.selected_fields)
    assert set(warehouse.table.column_names) - asked == {"cost", "device", "user"}


@pytest.mark.parametrize(("settings", "payer"), [({}, "shop"), ({"billing_project": "team"}, "team")])
def test_evaluate_reads_a_table_at_the_cost_of_the_billing_project(warehouse, settings, payer):
    assert_same_results(ope_beam.evaluate(TABLE, settings), ope_beam.evaluate(warehouse.table))
    assert {request.parent for request in warehouse.sessions} == {f"projects/{payer}"}


def test_of_nested_steps_only_the_fields_in_use_are_read_in_batches_of_steps(warehouse, monkeypatch):
    step = {"reward": 1.0, "behavior_prob": 0.5, "target_prob": 0.5, "image": "large"}
    episodes = [{"episode_id": n, "steps": [step | {"reward": n / 7}] * 10} for n in range(STREAMS * PAGE * 4)]
    warehouse.table = pa.Table.from_pylist(episodes)
    config = ope_beam.Config(episode_rows=True, columns={role: f"steps.{role}" for role in step if role != "image"})
    assert_same_results(ope_beam.evaluate(TABLE, config), ope_beam.evaluate(warehouse.table, config))
    asked = set(warehouse.sessions[-1].read_session.read_options.selected_fields)
    assert asked == {"episode_id", *config.columns.values()}

    monkeypatch.setattr(bigquery, "BATCH_ROWS", 4 * PAGE * 10)  # a batch is half of that, in steps
    settings = ReadSettings(episode_rows=True)
    warehouse.stream_limit = STREAMS
    listing = bigquery.list_tables([TABLE], lambda names: {"steps.reward": "number"}, config)
    assert listing.rows == pytest.approx(10 * len(episodes), rel=0.1)
    assert [len(table) for table in bigquery.read_stream(listing.tasks[0][0], settings)] == [2 * PAGE] * 2


def test_numeric_columns_are_read(warehouse, cli, tmp_path):
    plain = changed(warehouse.table, reward=warehouse.table["device"])
    warehouse.table = changed(plain, reward=plain["reward"].cast(pa.decimal128(38, 9)))
    assert cli("evaluate", TABLE, "--output", tmp_path)[0] == 0
    assert_same_results(ope_beam.load(tmp_path), ope_beam.evaluate(plain))


def test_a_condition_reaches_the_service_as_written(warehouse):
    condition = "day >= '2026-03-01' AND note != '#?+'"
    listing = bigquery.list_tables([f"{TABLE}?{condition}"] * 2, lambda names: {"step": "number"}, BANDIT)
    assert warehouse.sessions[-1].read_session.read_options.row_restriction == condition
    tables = [table for (piece,) in listing.tasks for table in bigquery.read_stream(piece, ReadSettings())]
    assert sum(map(len, tables)) == listing.rows == len(warehouse.table)
    assert {table.schema.metadata[b"source"].decode() for table in tables} == {TABLE}


SHARE_ROWS = 40 * PAGE
SHARE_REWARDS = []


def record_share(outputs):
    """A module's function, since Beam would pickle a closure with a copy of the list."""
    SHARE_REWARDS.append(rewards := [])
    for output in outputs:
        if isinstance(output, pa.Table):
            rewards += output["reward"].to_pylist()
        yield output


@pytest.fixture
def read_in_shares(warehouse, monkeypatch):
    """Returns a function that reads one stream with the graph that Flink gets, and returns each share's rewards."""
    monkeypatch.setattr(bundle_limit, "_JAVA_RUNNERS", ("FnApiRunner",))
    monkeypatch.setattr(shares, "SHARE_BYTES", SHARE_ROWS * ROW_BYTES)
    warehouse.stream_limit = 1
    SHARE_REWARDS.clear()
    for name in ("split_after_first", "split_all", "take_rows"):
        function = getattr(shares, name)
        monkeypatch.setattr(shares, name, lambda *arguments, function=function: record_share(function(*arguments)))

    def read_table(row_count):
        warehouse.table = make_bandit_log(row_count)
        with beam.Pipeline("FnApiRunner") as pipeline:
            pipeline | ope_beam.ReadLog(TABLE, BANDIT)
        return SHARE_REWARDS

    return read_table


def assert_exact_shares(share_rewards, row_count):
    assert sorted(reward for rewards in share_rewards for reward in rewards) == list(range(row_count))
    assert max(map(len, share_rewards)) <= 1.25 * SHARE_ROWS


@pytest.mark.parametrize(("share_count", "read_once_count"), [(0.5, 0.5), (1, 1), (4.6, 4.6), (8, 8), (12, 8)])
def test_the_first_eight_shares_of_a_stream_are_served_once(warehouse, read_in_shares, share_count, read_once_count):
    row_count = int(share_count * SHARE_ROWS)
    assert_exact_shares(read_in_shares(row_count), row_count)
    reread_rows = (share_count - read_once_count) * SHARE_ROWS
    in_flight_rows = 3 * PAGE * (len(warehouse.offsets) - 1)  # at each cancellation
    assert row_count <= warehouse.rows_served <= row_count + reread_rows + in_flight_rows
    assert warehouse.offsets.count(0) == 1


@pytest.mark.parametrize("page_rows", [37, 3 * SHARE_ROWS])
def test_shares_are_exact_if_responses_do_not_end_with_them(warehouse, read_in_shares, page_rows):
    warehouse.page_rows = page_rows
    assert_exact_shares(read_in_shares(11 * SHARE_ROWS + 1), 11 * SHARE_ROWS + 1)


@pytest.mark.parametrize("share_index", [2, 7, 9], ids=["sequential", "counting", "parallel"])
@pytest.mark.parametrize("pages_received", [0, 7])
def test_shares_are_exact_if_a_later_one_loses_its_connection(warehouse, read_in_shares, share_index, pages_received):
    share_start = share_index * SHARE_ROWS
    failure_row = share_start + pages_received * PAGE
    warehouse.disconnect_once(lambda offset, start_row: (offset, start_row) == (share_start, failure_row))
    assert_exact_shares(read_in_shares(11 * SHARE_ROWS), 11 * SHARE_ROWS)
    assert warehouse.disconnected_at == failure_row
    assert failure_row in warehouse.offsets


def test_a_stream_that_is_shorter_when_read_again_is_refused(warehouse, read_in_shares):
    def truncate_stream(request, start_row, context):
        if start_row == 10 * SHARE_ROWS - PAGE:
            warehouse.streams[request.read_stream] = warehouse.streams[request.read_stream][:start_row]

    warehouse.on_page = truncate_stream
    with pytest.raises(Exception, match=f"returned {PAGE} fewer rows"):
        read_in_shares(10 * SHARE_ROWS)


def test_a_job_in_shares_equals_the_evaluation_in_memory(warehouse, monkeypatch, tmp_path):
    monkeypatch.setattr(bundle_limit, "_JAVA_RUNNERS", ("FnApiRunner",))
    monkeypatch.setattr(read, "is_local", lambda pipeline: False)
    monkeypatch.setattr(shares, "SHARE_BYTES", 10 * PAGE * ROW_BYTES)
    monkeypatch.setattr(sizes, "SAMPLE_BYTES", PAGE * ROW_BYTES)
    warehouse.table = make_bandit_log(STREAMS * 100 * PAGE)
    with beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | ope_beam.EvaluateLog(TABLE, tmp_path, BANDIT)
    result = ope_beam.load(tmp_path)
    assert len(warehouse.offsets) > 9 * STREAMS
    assert result.run["counts"]["read"] == len(warehouse.table)
    assert_same_tables(result.estimates, ope_beam.evaluate(warehouse.table, BANDIT).estimates)


def test_closing_a_reader_cancels_its_request(warehouse):
    warehouse.table = make_bandit_log(STREAMS * 100 * PAGE)
    request_ended = threading.Event()
    warehouse.on_page = lambda request, start_row, context: context.add_callback(request_ended.set)
    listing = list_table()
    tables = bigquery.read_stream(listing.tasks[0][0], ReadSettings(), batch_bytes=1)
    assert len(next(tables)) == PAGE
    assert not request_ended.is_set()
    tables.close()
    assert request_ended.wait(timeout=10)
    assert warehouse.rows_served <= 4 * PAGE


def test_check_fetches_only_a_sample(warehouse, cli):
    warehouse.table, warehouse.page_rows = make_bandit_log(600_000), 2000
    status, printed = cli("check", TABLE, "--bandit")
    assert status == 0, printed
    assert warehouse.rows_served < len(warehouse.table) / 3


MANY_ROWS = 40 * BATCH_ROWS
NO_ESTIMATES = {"estimated_row_count": 0, "estimated_total_bytes_scanned": 0}


@pytest.mark.parametrize(
    ("estimates", "description", "restriction", "expected_rows"),
    [
        ({"estimated_row_count": MANY_ROWS}, {}, "", MANY_ROWS),
        ({"estimated_total_bytes_scanned": MANY_ROWS * ROW_BYTES}, {}, "", MANY_ROWS),
        ({"estimated_total_physical_file_size": MANY_ROWS * ROW_BYTES}, {}, "", MANY_ROWS),
        ({}, {"numRows": MANY_ROWS}, "", MANY_ROWS),
        ({}, {"numRows": 0, "streamingBuffer": {"estimatedRows": MANY_ROWS}}, "", MANY_ROWS),
        ({}, {"numRows": None}, "", STREAMS * BATCH_ROWS),
        ({}, {"numRows": MANY_ROWS}, "?day = 1", STREAMS * BATCH_ROWS),
        ({}, {"numRows": BATCH_ROWS}, "?day = 1", BATCH_ROWS),
    ],
)
def test_an_estimate_of_zero_is_replaced(warehouse, estimates, description, restriction, expected_rows):
    warehouse.table = make_bandit_log(1000)
    warehouse.session_overrides, warehouse.description_overrides = NO_ESTIMATES | estimates, description
    listing = list_table(TABLE + restriction)
    assert (listing.rows, listing.files) == (expected_rows, {TABLE: expected_rows * ROW_BYTES})
    assert len(listing.tasks) == max(STREAMS, expected_rows // BATCH_ROWS)
    assert sizes.partitions_of_listing(listing) > expected_rows / BATCH_ROWS


def test_episode_rows_without_a_byte_estimate_count_as_several_steps(warehouse):
    warehouse.session_overrides = {"estimated_total_bytes_scanned": 0}
    assert list_table(config=ope_beam.Config(episode_rows=True)).rows == 32 * len(warehouse.table)


def test_wide_rows_get_more_streams(warehouse):
    warehouse.session_overrides = {"estimated_row_count": BATCH_ROWS, "estimated_total_bytes_scanned": 2 * 10**9}
    assert len(list_table().tasks) == 20


def test_a_table_without_any_estimate_is_evaluated_whole(warehouse, cli, tmp_path):
    warehouse.session_overrides, warehouse.description_overrides = NO_ESTIMATES, {"numRows": None}
    assert cli("evaluate", TABLE, "--output", tmp_path)[0] == 0
    assert_same_results(ope_beam.load(tmp_path), ope_beam.evaluate(warehouse.table))


HINTS = {
    "expired": "after six hours",
    "not found": "dataset and table names",
    "permission": "Data Viewer",
    "policy tag": "Fine-Grained Reader",
    "disabled": "Enable the BigQuery API",
    "view": "reads no views",
    "restriction": "Check the row restriction 'dya = 1'",
    "partition filter": "on the partitioning column",
    "quota": "request a higher quota",
    "credentials": "application-default login",
    "service": "failed or is unreachable",
}


@pytest.fixture
def find_hints(cli, tmp_path):
    """Returns a function that runs a job which must be refused, and returns the keys of the hints that it printed."""

    def run_job(expected_message):
        status, printed = cli("evaluate", f"{TABLE}?dya = 1", "--output", tmp_path)
        assert status == 2
        assert f"Cannot read {TABLE}: " in printed
        assert expected_message in printed
        assert not (tmp_path / "run.json").exists()
        return [cause for cause, hint in HINTS.items() if hint in printed]

    return run_job


@pytest.mark.parametrize(
    ("code", "message", "expected"),
    [
        ("PERMISSION_DENIED", "the user does not have 'bigquery.readsessions.create' permission", ["permission"]),
        ("PERMISSION_DENIED", "Access Denied: Table quota-team:logs.steps", ["permission"]),
        ("PERMISSION_DENIED", "User does not have permission to access policy tag pii", ["policy tag"]),
        ("INVALID_ARGUMENT", "request failed: non-table entities cannot be read with the storage API", ["view"]),
        ("INVALID_ARGUMENT", "request failed: Query error: Unrecognized name: dya", ["restriction"]),
        ("INVALID_ARGUMENT", "without a filter that can be used for partition elimination", ["partition filter"]),
        ("RESOURCE_EXHAUSTED", "too many requests", ["quota"]),
        ("UNAUTHENTICATED", "Request had invalid authentication credentials", ["credentials"]),
        ("FAILED_PRECONDITION", "the table has a storage format that is not supported", []),
    ],
)
def test_an_error_in_creating_a_session_gets_its_own_hint(warehouse, find_hints, code, message, expected):
    warehouse.session_error = (grpc.StatusCode[code], message)
    assert find_hints(message) == expected


@pytest.mark.parametrize(
    ("code", "message", "expected"),
    [
        ("FAILED_PRECONDITION", "error operating on 'streams/0': session expired at 2026-03-01T09:59:13", ["expired"]),
        ("PERMISSION_DENIED", "the user does not have 'bigquery.readsessions.getData' permission", ["permission"]),
        ("NOT_FOUND", "Not found: Table", ["not found"]),
        ("RESOURCE_EXHAUSTED", "too many connections", ["quota"]),
        ("INTERNAL", "internal error", ["service"]),
        ("INVALID_ARGUMENT", "a row is too large", []),
    ],
)
def test_an_error_within_a_stream_gets_its_own_hint(warehouse, find_hints, code, message, expected):
    warehouse.on_page = lambda request, start_row, context: start_row and context.abort(grpc.StatusCode[code], message)
    assert find_hints(message) == expected


@pytest.mark.parametrize(
    ("code", "message", "expected"),
    [
        (404, "Not found: Dataset shop:logs", ["not found"]),
        (403, "Access Denied: Table shop:logs.steps", ["permission"]),
        (403, "Quota exceeded: too many requests", ["quota"]),
        (403, "BigQuery API has not been used in project 1 before or it is disabled", ["disabled"]),
    ],
)
def test_an_error_in_describing_a_table_gets_its_own_hint(warehouse, find_hints, code, message, expected):
    warehouse.description_error = {"code": code, "message": message}
    assert find_hints(message) == expected


@pytest.mark.parametrize("table_type", ["VIEW", "MATERIALIZED_VIEW"])
def test_a_view_is_refused_before_a_session_is_created(warehouse, find_hints, table_type):
    warehouse.description_overrides = {"type": table_type}
    assert find_hints(table_type) == ["view"]
    assert not warehouse.sessions


def test_missing_credentials_get_their_own_hint(find_hints, monkeypatch, tmp_path):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "absent.json"))  # fails before any request
    assert find_hints("absent.json") == ["credentials"]


def test_an_exhausted_retry_gets_the_hint_of_its_cause(warehouse, find_hints, monkeypatch):
    from google.api_core.retry import Retry

    client = bigquery._client()
    retry = Retry(predicate=lambda error: True, initial=0.01, timeout=0.05)
    monkeypatch.setattr(client, "create_read_session", functools.partial(client.create_read_session, retry=retry))
    warehouse.session_error = (grpc.StatusCode.UNAVAILABLE, "no backend")
    assert find_hints("no backend") == ["service"]


def test_an_empty_table_is_refused(warehouse, cli, tmp_path):
    warehouse.table = warehouse.table.slice(0, 0)
    assert cli("evaluate", TABLE, "--output", tmp_path) == (2, "ope-beam: error: The log has no rows.\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bq://shop.logs.other"], "Cannot read bq://shop.logs.other: 404"),
        (["bq://logs.steps"], "not of the form bq://project.dataset.table"),
        ([TABLE, "steps.parquet"], "tables or files, not both"),
        ([TABLE, f"{TABLE}?step = 0"], "given twice"),
        ([TABLE, "--segment", "county"], f"{TABLE} has no column 'county'"),
    ],
)
def test_bad_calls_are_explained(warehouse, cli, tmp_path, arguments, message):
    status, printed = cli("evaluate", *arguments, "--output", tmp_path)
    assert status == 2
    assert message in printed


@pytest.mark.parametrize("name", SCHEMAS)
def test_output_columns_keep_to_what_bigquery_loads_from_parquet(name):
    for field in SCHEMAS[name]:
        assert re.fullmatch(r"[a-z][a-z0-9_]{0,299}", field.name)
        assert field.type in (pa.string(), pa.float64(), pa.int64(), pa.bool_())
    assert len(set(SCHEMAS[name].names)) == len(SCHEMAS[name])
