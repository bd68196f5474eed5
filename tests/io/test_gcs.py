"""Beam's and Google's own clients on loopback: against an emulator, and a server that counts what they fetch."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions

from ope_beam import InputError, evaluate, load, storage
from tests.io.loopback import Reply, served_over_http
from tests.log_files import decisions
from tests.samples import assert_same_results

pytest.importorskip("google.cloud.storage", reason="needs the gcp extra")
NAME = "logs/part-0.parquet"
USED = ["reward", "behavior_prob", "target_prob"]


class Bucket:
    """Holds one object. With `replaced_after`, it gets a later time of change after that many downloads."""

    def __init__(self):
        self.data, self.fetched, self.replaced_after, self.denied_after = b"", [], np.inf, np.inf

    def answer(self, path, query, headers):
        second = int(len(self.fetched) > self.replaced_after)
        about = {"name": NAME, "size": str(len(self.data)), "updated": f"2026-03-01T00:00:0{second}.000Z"}
        if path.endswith("/b/bucket"):
            return Reply.of_json({"name": "bucket"})
        if path.endswith("/b/bucket/o"):
            return Reply.of_json({"items": [about] if NAME.startswith(query.get("prefix", "")) else []})
        if not path.endswith(f"/o/{NAME}"):
            return Reply.of_json({"error": {"message": "No such object"}}, status=404)
        if query.get("alt") != "media":
            return Reply.of_json(about)
        if len(self.fetched) >= self.denied_after:
            return Reply.of_json({"error": {"message": "Forbidden"}}, status=403)
        first, _, last = headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
        body = self.data[int(first) : int(last or len(self.data)) + 1]
        self.fetched.append(len(body))
        return Reply(body, status=206 if body else 416)


@pytest.fixture(autouse=True)
def disable_credentials(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(FileSystems, "_pipeline_options", PipelineOptions(["--no_auth"]))
    # Even so, Beam looks for credentials, and sleeps between its tries.
    monkeypatch.setattr("apache_beam.internal.gcp.auth.get_service_credentials", lambda *_, **__: None)


@pytest.fixture
def emulator(monkeypatch):
    """A client of the bucket `bucket`."""
    server = pytest.importorskip("gcp_storage_emulator.server", reason="needs the test extra")
    from google.cloud.storage import Client

    with server.create_server("127.0.0.1", 0, in_memory=True, default_bucket="bucket") as running:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{running._api._httpd.server_port}")
        yield Client.create_anonymous_client().bucket("bucket")


@pytest.fixture
def bucket(monkeypatch):
    served = Bucket()
    with served_over_http(served.answer, monkeypatch) as url:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", url)
        yield served


def upload(bucket, rows, row_group_size):
    """Columns in use lie between others. Gives the log, and the bytes of those in use."""
    rng = np.random.default_rng(0)
    log = pa.table({name: rng.uniform(0.4, 0.6, rows) for used in USED for name in (used, f"after_{used}")})
    file = io.BytesIO()
    pq.write_table(log, file, row_group_size=row_group_size, use_dictionary=False)
    bucket.data = file.getvalue()
    groups = pq.read_metadata(file).to_dict()["row_groups"]
    chunks = [chunk for group in groups for chunk in group["columns"] if chunk["path_in_schema"] in USED]
    return log, sum(chunk["total_compressed_size"] for chunk in chunks)


@pytest.mark.parametrize("row_group_size", [10_000, 200_000])
def test_parquet_fetches_little_more_than_the_columns_in_use(bucket, row_group_size):
    log, needed = upload(bucket, 200_000, row_group_size)
    assert_same_results(evaluate("gs://bucket/logs", {"bandit": True}), evaluate(log, {"bandit": True}))
    assert needed <= sum(bucket.fetched) <= 1.2 * needed


def test_small_reads_and_seeks_give_the_right_bytes_in_few_requests(bucket):
    rng = np.random.default_rng(0)
    bucket.data = rng.bytes(3_000_000)
    with storage.opened(f"gs://bucket/{NAME}") as file:
        assert b"".join(iter(lambda: file.read(100), b"")) == bucket.data
        assert len(bucket.fetched) < 60
        place = 1_000_000
        for jump, size in rng.integers([-3000, 0], [5000, 6000], (50, 2)):
            file.seek(place + jump)
            assert file.read(size) == bucket.data[place + jump : place + jump + size]
            place += jump + size
            assert file.tell() == place
        assert file.read() == bucket.data[place:]


def test_an_object_that_is_replaced_during_the_run_is_refused(bucket):
    upload(bucket, 50_000, 10_000)
    bucket.replaced_after = 5
    with pytest.raises(InputError, match=f"gs://bucket/{NAME} was changed"):
        evaluate("gs://bucket/logs", {"bandit": True})


@pytest.mark.parametrize("allowed_downloads", [0, 3])
def test_a_denied_download_names_the_object_and_the_permission(bucket, allowed_downloads):
    upload(bucket, 50_000, 10_000)
    bucket.denied_after = allowed_downloads
    with pytest.raises(InputError, match=rf"(?s)Cannot read gs://bucket/{NAME}.*storage\.objects\.get"):
        evaluate("gs://bucket/logs", {"bandit": True})


@pytest.mark.filterwarnings("ignore:1 invalid episodes")
def test_runs_are_written_overwritten_merged_and_gated(emulator, remote_cli):
    log, file = decisions(rows=1000, behavior_prob=[0.0] + [0.5] * 999), io.BytesIO()
    pq.write_table(log, file)
    emulator.blob(NAME).upload_from_string(file.getvalue())
    job = ["evaluate", "gs://bucket/logs", "--bandit", "--max-invalid-fraction=0.1", "--output=gs://bucket/run[1]"]
    for command in (
        job,
        [*job, "--overwrite"],
        ["merge", "gs://bucket/run[1]", "--output=gs://bucket/week"],
        ["gate", "gs://bucket/week", "--policy=target", "--require=reward>-100"],
    ):
        status, printed = remote_cli(*command, "--no_auth")
        assert status == 0, printed
    result = load("gs://bucket/run[1]")
    assert_same_results(result, evaluate(log, {"bandit": True, "max_invalid_fraction": 0.1}))
    assert len(result.rejects) == 1
    stored_names = {blob.name.removeprefix("run[1]/") for blob in emulator.list_blobs(prefix="run[1]/")}
    assert stored_names == {"run.json", *result.run["outputs"]}
    assert emulator.blob("week/decision.json").exists()
    assert remote_cli(*job, "--no_auth")[0] == 2
