"""Responses that the S3 API allows, from a proxy in front of MinIO: empty pages, denials and broken transfers."""

import os
import shutil
import subprocess

import pyarrow as pa
import pytest
from apache_beam.options import pipeline_options

import ope_beam
from tests.io.s3_servers import (
    ACCESS_KEY,
    SECRET_KEY,
    Proxy,
    Response,
    build_flags,
    list_keys,
    run_server,
    upload,
    upload_directory,
)
from tests.io.test_warehouse_tables import rewritten_delta, rewritten_iceberg
from tests.log_files import WRITERS, decisions, write
from tests.samples import assert_same_results


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with run_server("minio", tmp_path_factory.mktemp("minio")) as client:
        yield client


@pytest.fixture
def proxy(server):
    with Proxy(server) as proxy:
        yield proxy


@pytest.fixture
def prefix(tmp_path):
    """A key prefix of this test's own."""
    return tmp_path.name


@pytest.fixture
def evaluate_log(remote_cli, proxy, tmp_path):
    """Runs the command on a key of the bucket, through the proxy."""

    def run(key, *flags, output=tmp_path / "out"):
        arguments = [f"s3://bucket/{key}", "--bandit", "--output", output, "--overwrite", *flags]
        return remote_cli("evaluate", *arguments, *build_flags(proxy.url))

    return run


def upload_files(server, prefix, file_count):
    """Returns all their rows."""
    tables = [decisions(seed=seed) for seed in range(file_count)]
    for index, table in enumerate(tables):
        upload(server, f"{prefix}/part-{index}.parquet", table)
    return pa.concat_tables(tables)


def assert_evaluated(outcome, output_directory, expected_rows):
    assert outcome[0] == 0, outcome[1]
    assert_same_results(ope_beam.load(output_directory), ope_beam.evaluate(expected_rows, {"bandit": True}))


def assert_refused(outcome, *expected_texts):
    status, printed = outcome
    assert status == 2, printed
    assert "Traceback" not in printed
    for text in expected_texts:
        assert text in printed


def build_empty_page(token_element):
    fields = f"<KeyCount>0</KeyCount><IsTruncated>true</IsTruncated>{token_element}"
    return Response(200, f"<ListBucketResult>{fields}</ListBucketResult>".encode())


def insert_empty_pages(proxy):
    """Every listing gets pages of at most two keys, and an empty page before each."""

    def intercept(request):
        if request.operation != "LIST":
            return None
        query = dict(request.query)
        token = query.pop("continuation-token", "")
        if not token.startswith("after-empty:"):
            return build_empty_page(f"<NextContinuationToken>after-empty:{token}</NextContinuationToken>")
        if token := token.removeprefix("after-empty:"):
            query["continuation-token"] = token
        return proxy.forward(request._replace(query=query | {"max-keys": "2"}))

    proxy.intercept = intercept


def test_empty_pages_do_not_end_a_listing(server, proxy, prefix, evaluate_log, tmp_path):
    rows = upload_files(server, prefix, 5)
    insert_empty_pages(proxy)
    assert_evaluated(evaluate_log(prefix), tmp_path / "out", rows)


@pytest.mark.parametrize("write_table", [rewritten_delta, rewritten_iceberg])
def test_empty_pages_hide_no_table_and_no_commit(server, proxy, prefix, evaluate_log, tmp_path, write_table):
    directory, live_rows = write_table(tmp_path)
    upload_directory(server, prefix, directory)
    insert_empty_pages(proxy)
    assert_evaluated(evaluate_log(f"{prefix}/**/*.parquet"), tmp_path / "out", live_rows)


def test_a_truncated_listing_without_a_token_is_refused(server, proxy, prefix, evaluate_log):
    upload_files(server, prefix, 1)
    proxy.intercept = lambda request: build_empty_page("") if request.operation == "LIST" else None
    assert_refused(evaluate_log(prefix), "no continuation token")


@pytest.mark.parametrize("write_table", [rewritten_delta, rewritten_iceberg])
@pytest.mark.parametrize("denied", ["the markers", "all but the partition"])
def test_a_partition_of_an_unlistable_table_is_refused(
    server, proxy, prefix, evaluate_log, tmp_path, write_table, denied
):
    directory, _ = write_table(tmp_path)
    upload_directory(server, prefix, directory)
    (path,) = directory.rglob("shop=a")
    partition = f"{prefix}/{path.relative_to(directory)}"
    if denied == "the markers":
        proxy.deny(lambda request: request.key.startswith((f"{prefix}/_delta_log", f"{prefix}/metadata")))
    else:
        proxy.deny(lambda request: not request.key.startswith(f"{partition}/"))
    for key in (partition, f"{partition}/*.parquet", f"{partition}/{min(os.listdir(path))}"):
        assert_refused(evaluate_log(key), f"s3://bucket/{prefix} is such a table", "s3:ListBucket")
    assert_refused(evaluate_log(prefix), f"s3://bucket/{prefix}")


@pytest.mark.parametrize("name", ["day=1/part-0.parquet", "part-00000-5b374d91-b9c6-4d8c-8c63-ba927b5cc009.parquet"])
def test_credentials_for_one_prefix_suffice(server, proxy, prefix, evaluate_log, remote_cli, name):
    """With those, S3 also answers 403, and not 404, for a missing object."""
    upload(server, f"{prefix}/logs/{name}", decisions())
    allowed = (f"{prefix}/logs/", f"{prefix}/run/")

    def is_denied(request):
        is_missing = request.method == "HEAD" and proxy.forward(request).status == 404
        return is_missing or not request.key.startswith(allowed)

    proxy.deny(is_denied)
    output = f"s3://bucket/{prefix}/run"
    assert_evaluated(evaluate_log(f"{prefix}/logs", output=output), output, decisions())


@pytest.mark.parametrize("extension", [*WRITERS, "csv.gz"])
@pytest.mark.parametrize("allowed_requests", [0, 3])
def test_a_denied_read_names_the_object_and_the_permission(
    server, proxy, prefix, evaluate_log, tmp_path, extension, allowed_requests
):
    write(decisions(rows=50_000), tmp_path / f"log/a.{extension}")
    upload_directory(server, prefix, tmp_path / "log")

    def count_reads():
        return sum(request.operation == "GET" for request, _ in proxy.exchanges)

    proxy.deny(lambda request: request.operation == "GET" and count_reads() >= allowed_requests)
    assert_refused(evaluate_log(prefix), f"Cannot read s3://bucket/{prefix}/a.{extension}", "s3:GetObject")


@pytest.mark.parametrize(
    ("operation", "expected_text"), [("COPY", "Cannot copy"), ("PUT", "s3:PutObject"), ("DELETE", "s3:DeleteObject")]
)
@pytest.mark.parametrize("command", ["evaluate", "merge"])
def test_a_denied_write_leaves_the_earlier_result(
    server, proxy, prefix, evaluate_log, remote_cli, operation, expected_text, command
):
    rows = upload_files(server, f"{prefix}/log", 1)
    output = f"s3://bucket/{prefix}/run"
    first_outcome = evaluate_log(f"{prefix}/log", output=output)
    run_id = ope_beam.load(output).run["id"]
    proxy.deny(lambda request: request.operation == operation)
    proxy.exchanges.clear()
    if command == "evaluate":
        outcome = evaluate_log(f"{prefix}/log", output=output)
        assert not [request for request, _ in proxy.exchanges if request.key.endswith("part-0.parquet")]
    else:
        outcome = remote_cli("merge", output, "--output", output, "--overwrite", *build_flags(proxy.url))
    assert_refused(outcome, expected_text, output, "permission s3:")
    assert_evaluated(first_outcome, output, rows)
    assert ope_beam.load(output).run["id"] == run_id


def test_a_denied_copy_of_rejects_is_not_blamed_on_another_job(server, proxy, prefix, evaluate_log):
    upload(server, f"{prefix}/a.parquet", decisions(behavior_prob=[0.0] + [0.5] * 99))
    proxy.deny(lambda request: request.operation == "COPY" and "/rejects/" in request.key)
    outcome = evaluate_log(f"{prefix}/a.parquet", "--max-invalid-fraction=0.1", output=f"s3://bucket/{prefix}/run")
    assert_refused(outcome, "Cannot copy", "/rejects/invalid-", "s3:PutObject")
    assert not list_keys(server, f"{prefix}/run/")


@pytest.mark.parametrize("failure", ["throttled", "cut short"])
def test_transient_failures_are_retried(server, proxy, prefix, evaluate_log, tmp_path, failure):
    rows = upload_files(server, prefix, 2)
    failed_keys = set()

    def fail_once(request):
        if request.operation != "GET" or request.key in failed_keys:
            return None
        failed_keys.add(request.key)
        if failure == "throttled":
            return Response.from_error(503, "SlowDown")
        response = proxy.forward(request)
        return response._replace(body=response.body[:100])

    proxy.intercept = fail_once
    assert_evaluated(evaluate_log(prefix), tmp_path / "out", rows)
    assert len(failed_keys) == 2


@pytest.mark.parametrize("allowed_requests", range(1, 5))
def test_an_object_replaced_within_the_same_second_is_refused(
    server, proxy, prefix, evaluate_log, tmp_path, allowed_requests
):
    """The replacement has the same size, and the proxy hides the time of modification."""
    key, header = f"{prefix}/a.csv", b"reward,behavior_prob,target_prob\n"
    server.put_object(Bucket="bucket", Key=key, Body=header + b"1,0.5,0.5\n" * 50_000)

    def replace_object(request):
        if sum(earlier.operation == "GET" for earlier, _ in proxy.exchanges) == allowed_requests:
            server.put_object(Bucket="bucket", Key=key, Body=header + b"2,0.5,0.5\n" * 50_000)
        response = proxy.forward(request)
        return response._replace(body=response.body.replace(b"LastModified", b"HiddenOnTest"))

    proxy.intercept = replace_object
    assert_refused(evaluate_log(key), f"{key} was changed")


def test_small_files_share_one_client_and_take_few_requests(server, proxy, prefix, evaluate_log, tmp_path, monkeypatch):
    import boto3

    rows = upload_files(server, prefix, 40)
    clients, create_client = [], boto3.Session.client

    def record_client(*arguments, **settings):
        clients.append(create_client(*arguments, **settings))
        return clients[-1]

    monkeypatch.setattr(boto3.Session, "client", record_client)
    assert_evaluated(evaluate_log(prefix), tmp_path / "out", rows)
    assert len(clients) == 1
    assert len(proxy.exchanges) < 8 * 40


@pytest.mark.parametrize("source", ["aws flags", "s3 flags over aws flags", "environment", "profile"])
def test_deltalake_gets_the_same_endpoint_and_credentials(server, prefix, remote_cli, tmp_path, monkeypatch, source):
    if "flags" in source and not hasattr(pipeline_options, "AwsOptions"):
        pytest.skip("needs Beam 2.78")
    directory, live_rows = rewritten_delta(tmp_path)
    upload_directory(server, prefix, directory)
    url, flags = server.meta.endpoint_url, []
    with Proxy(server) as decoy:  # keeps a client that misses the settings on loopback
        decoy.deny(lambda request: True)
        monkeypatch.setenv("AWS_ENDPOINT_URL", decoy.url)
        monkeypatch.setenv("AWS_METADATA_ENDPOINT", decoy.url)
        if source == "aws flags":
            flags = build_flags(url, "aws")
        elif source == "s3 flags over aws flags":
            flags = [*build_flags(url), f"--aws_endpoint_url={decoy.url}", "--aws_secret_access_key=wrong"]
        else:
            monkeypatch.setenv("AWS_ENDPOINT_URL_S3", url)
        if source == "environment":
            monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
            monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
        elif source == "profile":
            (tmp_path / "keys").write_text(f"[ci]\naws_access_key_id={ACCESS_KEY}\naws_secret_access_key={SECRET_KEY}")
            monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
            monkeypatch.setenv("AWS_PROFILE", "ci")
        outcome = remote_cli("evaluate", f"s3://bucket/{prefix}", "--bandit", "--output", tmp_path / "out", *flags)
    assert not decoy.exchanges
    assert_evaluated(outcome, tmp_path / "out", live_rows)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl on PATH")
def test_deltalake_trusts_the_same_certificate(remote_cli, tmp_path):
    directory, live_rows = rewritten_delta(tmp_path)
    (tmp_path / "certs").mkdir()
    options = (
        "req -x509 -newkey rsa:2048 -nodes -keyout private.key -out public.crt -subj /CN=127.0.0.1 "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    )
    subprocess.run(["openssl", *options.split()], cwd=tmp_path / "certs", check=True, capture_output=True)
    with run_server("minio", tmp_path) as server:
        upload_directory(server, "table", directory)
        flags = [*build_flags(server.meta.endpoint_url), f"--s3_verify={tmp_path}/certs/public.crt"]
        outcome = remote_cli("evaluate", "s3://bucket/table", "--bandit", "--output", tmp_path / "out", *flags)
    assert_evaluated(outcome, tmp_path / "out", live_rows)
