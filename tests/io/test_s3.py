"""Input and output on two real S3 servers, SeaweedFS and MinIO, on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest

import ope_beam
from ope_beam import storage
from tests.airflow_runner import Airflow
from tests.io.s3_servers import (
    ACCESS_KEY,
    SECRET_KEY,
    Proxy,
    build_flags,
    list_keys,
    run_server,
    upload,
    upload_directory,
)
from tests.io.table_helpers import SPARK_TABLES, read_expected_rows
from tests.io.test_listing import GLOBS, TREE
from tests.io.test_warehouse_tables import rewritten_delta, rewritten_iceberg
from tests.log_files import WRITERS, decisions, write
from tests.samples import assert_same_results, changed, ragged_log


@pytest.fixture(scope="module", params=["weed", "minio"])
def server(request, tmp_path_factory):
    """MinIO's listings have times in milliseconds, and its responses to HEAD in seconds."""
    with run_server(request.param, tmp_path_factory.mktemp(request.param)) as client:
        yield client


@pytest.fixture
def flags(server, remote_cli):
    return build_flags(server.meta.endpoint_url)


@pytest.fixture
def s3_cli(remote_cli, flags):
    return lambda *arguments: remote_cli(*arguments, *flags)


def test_a_night_of_commands_needs_no_local_file(server, s3_cli):
    log = ragged_log()
    upload(server, "logs/day=1/a.parquet", log[:500])
    upload(server, "logs/day=2/b.parquet", log[500:])
    upload(server, "logs-old/c.parquet", changed(log, reward=9.0))
    server.put_object(Bucket="bucket", Key="logs/_SUCCESS", Body=b"done")
    server.put_object(Bucket="bucket", Key="ope.yaml", Body=b"segments: [country]")
    job = ["s3://bucket/logs", "--config", "s3://bucket/ope.yaml"]
    for command in (
        ["check", *job],
        ["evaluate", *job, "--output", "s3://bucket/run/"],
        ["merge", "s3://bucket/run", "--output", "s3://bucket/run", "--overwrite"],
        ["gate", "s3://bucket/run", "--policy", "target", "--require", "reward>-100"],
    ):
        status, printed = s3_cli(*command)
        assert status == 0, printed
    result = ope_beam.load("s3://bucket/run")
    assert "trend" in result.tables
    assert_same_results(result, ope_beam.evaluate(log, ope_beam.Config(segments=["country"])))
    assert list_keys(server, "run/") == {"run.json", "decision.json", *result.run["outputs"]}
    assert json.loads(storage.read("s3://bucket/run/decision.json"))["outcome"] == "passed"
    status, printed = s3_cli("merge", "s3://bucket/run", "--output", "s3://bucket/run")
    assert status == 2
    assert "already holds a result" in printed


def test_every_task_of_the_airflow_dag_gets_the_options(server, flags, tmp_path):
    airflow = Airflow(tmp_path)
    airflow.environment |= {  # a task without the options stays on loopback, and is denied
        "AWS_ENDPOINT_URL": server.meta.endpoint_url,
        "AWS_ACCESS_KEY_ID": "unknown",
        "AWS_SECRET_ACCESS_KEY": "unknown",
    }
    options = [*flags, "--runner", "FnApiRunner", "--runner-option", "number_of_execution_retries=0"]
    output = airflow.run_night("2026-03-04", runs="s3://bucket/nightly", beam_options=options)
    assert airflow.get_states() == ("success", ["success"] * 3)
    assert "Warning: The run 's3://bucket/nightly/daily/2026-03-01' was left out" in output
    storage.use_flags(flags)
    assert_same_results(ope_beam.load("s3://bucket/nightly/weekly/2026-03-02"), airflow.evaluate_days("2026-03-02"))


def test_merge_skips_only_runs_that_the_store_shows_to_be_missing(server, remote_cli, flags, tmp_path, monkeypatch):
    def merge_with(*arguments):
        command = ["merge", "--skip-missing", "--output", tmp_path, "--overwrite", *flags, "s3://bucket/daily/10"]
        return remote_cli(*command, *arguments)

    storage.use_flags(flags)
    ope_beam.evaluate(decisions(), {"bandit": True}).save("s3://bucket/daily/10")
    server.put_object(Bucket="bucket", Key="daily/2/estimates.parquet", Body=b"rest of a run")
    status, printed = merge_with("s3://bucket/daily/1")
    assert status == 0, printed
    assert [entry["name"] for entry in ope_beam.load(tmp_path).run["left_out"]] == ["s3://bucket/daily/1"]
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        unreachable = f"--s3_endpoint_url=http://127.0.0.1:{closed_port.getsockname()[1]}"
        for arguments, message in [
            (["s3://bucket/daily/2"], "has no run.json but holds 'estimates.parquet'"),
            (["s3://misspelled/daily/1"], "s3://misspelled"),
            (["s3://bucket/daily/1", "--s3_secret_access_key=wrong"], "s3://bucket/daily/10"),
            (["s3://bucket/daily/1", unreachable], "Could not connect"),
        ]:
            status, printed = merge_with(*arguments)
            assert (status, message in printed, "None of the runs exists" in printed) == (2, True, False), printed


@pytest.mark.parametrize(("pattern", "expected"), GLOBS.items())
def test_globs_select_what_they_do_on_a_disk(server, flags, pattern, expected):
    storage.use_flags(flags)
    for seed, name in enumerate(TREE):
        upload(server, f"tree/{name}", decisions(seed=seed))
    result = ope_beam.evaluate(f"s3://bucket/tree/{pattern}", {"bandit": True})
    assert {path.removeprefix("s3://bucket/tree/") for path in result.run["files"]} == expected


def test_copies_and_other_files_are_noticed(server, s3_cli):
    for key in ("twice/a.parquet", "twice/b.parquet", "mine/risk.parquet"):
        upload(server, key, decisions())
    status, printed = s3_cli("check", "s3://bucket/twice", "--bandit")
    assert (status, "same content" in printed) == (2, True)
    status, printed = s3_cli("evaluate", "s3://bucket/mine", "--bandit", "--output", "s3://bucket/mine", "--overwrite")
    assert (status, "never replaces" in printed) == (2, True)
    assert list_keys(server, "mine/") == {"risk.parquet"}


def test_an_overwrite_replaces_rejects(server, s3_cli):
    upload(server, "flawed.parquet", decisions(behavior_prob=[0.0] + [0.5] * 99))
    flags = ["--bandit", "--output", "s3://bucket/out[1]", "--overwrite", "--max-invalid-fraction", 0.1]
    for _ in range(2):
        assert s3_cli("evaluate", "s3://bucket/flawed.parquet", *flags)[0] == 0
    result = ope_beam.load("s3://bucket/out[1]")
    assert len(result.rejects) == 1
    assert list_keys(server, "out[1]/") == {"run.json", *result.run["outputs"]}


@pytest.mark.parametrize("write_table", [rewritten_delta, rewritten_iceberg])
def test_tables_are_read_by_their_live_files(server, s3_cli, tmp_path, write_table):
    folder, live = write_table(tmp_path)
    table = f"{write_table.__name__}/table"
    upload_directory(server, table, folder)
    shutil.rmtree(folder)
    for log in (table, f"{table}/**/*.parquet", write_table.__name__):
        flags = ["--bandit", "--output", tmp_path / "out", "--overwrite", "--s3_region_name=us-east-1"]
        status, printed = s3_cli("evaluate", f"s3://bucket/{log}", *flags)
        assert status == 0, printed
        assert_same_results(ope_beam.load(tmp_path / "out"), ope_beam.evaluate(live, {"bandit": True}))


@pytest.mark.parametrize("name", ["delta_deletion_vectors", "iceberg_deletion_vectors", "iceberg_position_deletes"])
def test_sparks_tables_give_sparks_rows(server, flags, name):
    pytest.importorskip("deltalake" if name.startswith("delta") else "pyiceberg", reason="needs the table's extra")
    storage.use_flags(flags)
    upload_directory(server, name, SPARK_TABLES / name)
    config = {"bandit": True, "segments": ["country"]}
    expected = ope_beam.evaluate(read_expected_rows(name), config)
    assert_same_results(ope_beam.evaluate(f"s3://bucket/{name}", config), expected)


def test_unused_columns_are_not_downloaded(server, remote_cli, tmp_path):
    log, rng = ragged_log(), np.random.default_rng(0)
    size = upload(server, "wide.parquet", log.add_column(3, "prompt", [[rng.bytes(8000) for _ in range(len(log))]]))
    with Proxy(server) as proxy:
        assert remote_cli("evaluate", "s3://bucket/wide.parquet", "--output", tmp_path, *build_flags(proxy.url))[0] == 0
    assert_same_results(ope_beam.load(tmp_path), ope_beam.evaluate(log))
    assert 0 < sum(len(response.body) for _, response in proxy.exchanges) < size / 10


@pytest.mark.parametrize("extension", [*WRITERS, "csv.gz", "jsonl.xz"])
def test_every_format_is_read_in_ranges(server, flags, tmp_path, extension):
    storage.use_flags(flags)
    log = decisions(rows=50_000)
    write(log, tmp_path / f"a b+%é.{extension}")
    upload_directory(server, f"formats/{extension}", tmp_path)
    result = ope_beam.evaluate(f"s3://bucket/formats/{extension}", {"bandit": True})
    assert_same_results(result, ope_beam.evaluate(log, {"bandit": True}))


def test_rejects_are_kept_when_the_data_is_bad(server, s3_cli):
    upload(server, "bad.parquet", changed(ragged_log(), behavior_prob=0.0))
    status, printed = s3_cli("evaluate", "s3://bucket/bad.parquet", "--output", "s3://bucket/refused")
    assert status == 2
    assert "Their rows are in s3://bucket/refused/rejects." in printed
    assert {key.partition("-")[0] for key in list_keys(server, "refused/")} == {"rejects/invalid"}


def test_the_library_needs_only_the_environment(server):
    settings = {
        "AWS_ENDPOINT_URL": server.meta.endpoint_url,
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
    }
    code = "from ope_beam import storage; print(storage.read('s3://bucket/ready'))"
    assert subprocess.check_output([sys.executable, "-c", code], env=os.environ | settings, timeout=120) == b"b'1'\n"


def test_mistakes_are_explained(cli, flags, tmp_path):
    for log, more, message in (
        ("s3://bucket/absent/*.parquet", [], "No file matches"),
        ("s3://bucket/ready", ["--s3_secret_access_key=wrong"], "Check the path and the credentials"),
        ("s4://bucket/ready", [], "Cannot read s4://bucket/ready"),
        ("s3a://bucket/ready", [], "Write s3://bucket/key"),
    ):
        status, printed = cli("evaluate", log, "--output", tmp_path, *flags, *more)
        assert status == 2
        assert message in printed
