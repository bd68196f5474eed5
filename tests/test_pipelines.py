"""The examples in pipelines/, run as their users would run them."""

import ast
import json
import re
import runpy
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pyarrow as pa
import pytest

import ope_beam
from tests.airflow_runner import Airflow
from tests.samples import assert_same_results, assert_same_tables, changed, ragged_log, write_files

PIPELINES = Path(__file__).parent.parent / "pipelines"
CONFIG = ope_beam.Config(discount=0.99, segments=["country"])


def names_from_the_package(path):
    """The dotted names that a Python file imports from `ope_beam`, or reaches as its attributes."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            names = [ast.unparse(node)]
        else:
            continue
        yield from (name for name in names if name.startswith("ope_beam."))


@pytest.mark.parametrize("path", sorted(PIPELINES.rglob("*.py")), ids=lambda path: path.name)
def test_the_examples_use_only_public_names(path):
    public = {f"ope_beam.{name}" for name in ope_beam.__all__}
    public |= {f"ope_beam.simulation.{name}" for name in ope_beam.simulation.__all__}
    assert set(names_from_the_package(path)) <= public


def test_the_yaml_example_names_a_documented_provider():
    (provider,) = re.findall(r"ope_beam\.[\w.]+", (PIPELINES / "evaluate_logs.yaml").read_text())
    assert f"`{provider}`" in (PIPELINES.parent / "docs" / "reference.md").read_text(encoding="utf-8")


def test_the_dataflow_launcher_needs_no_config_file(monkeypatch):
    jobs = []
    monkeypatch.setattr("ope_beam.cli.job.run_job", lambda *job: jobs.append(job))
    launch = runpy.run_path(PIPELINES / "dataflow" / "launcher.py")["launch"]
    launch(["--logs=store://bucket/logs", "--output=store://bucket/run", "--runner=DataflowRunner"])
    ((logs, output, config, _, options),) = jobs
    assert (logs, output, config) == (["store://bucket/logs"], "store://bucket/run", ope_beam.Config())
    assert options.get_all_options()["runner"] == "DataflowRunner"


def test_the_transforms_in_a_pipeline_of_ones_own(tmp_path, monkeypatch):
    log = ragged_log()
    files = write_files(changed(log, reward=log["reward"].to_numpy() * 100), tmp_path / "log", 2)
    (tmp_path / "ope.yaml").write_text("{discount: 0.99, segments: [country]}")
    monkeypatch.setattr(sys, "argv", ["", str(files), f"--output={tmp_path}/out", f"--config={tmp_path}/ope.yaml"])
    runpy.run_path(str(PIPELINES / "evaluate_logs.py"), run_name="__main__")
    lines = [line for shard in tmp_path.glob("out*.jsonl") for line in shard.read_text().splitlines()]
    estimates = ope_beam.evaluate(log, CONFIG).estimates
    written = pa.Table.from_pylist(list(map(json.loads, lines)), estimates.schema)
    assert_same_tables(written, estimates.filter(estimates["headline"]))


def test_beam_yaml(tmp_path):
    from apache_beam.yaml import main

    log = ragged_log()
    variables = {"logs": str(write_files(log, tmp_path / "log: #1")), "output": str(tmp_path / "out")}
    file = PIPELINES / "evaluate_logs.yaml"
    flags = ["--runner=FnApiRunner", *([] if find_spec("jsonschema") else ["--json_schema_validation=none"])]
    main.run([f"--yaml_pipeline_file={file}", f"--jinja_variables={json.dumps(variables)}", *flags])
    assert_same_results(ope_beam.load(tmp_path / "out"), ope_beam.evaluate(log, CONFIG))


def test_two_nights_of_the_airflow_dag(tmp_path):
    airflow = Airflow(tmp_path)
    airflow.run_night("2026-03-03", require=["reward>100"])
    assert airflow.get_states() == ("failed", ["success", "success", "failed"])
    airflow.run_night(None)
    assert airflow.get_states() == ("success", ["success"] * 3)
    week = ope_beam.load(tmp_path / "runs/weekly/2026-03-02")
    assert_same_results(week, airflow.evaluate_days("2026-03-01", "2026-03-02"))
    assert week.run["left_out"] == []


def test_the_dag_merges_the_days_that_a_missing_partition_does_not_affect(tmp_path):
    airflow = Airflow(tmp_path)
    shutil.rmtree(tmp_path / "logs/day=2026-03-01")
    (tmp_path / "logs/day=2026-03-05/part-0.parquet").rename(tmp_path / "logs/day=2026-03-05/_SUCCESS")

    output = airflow.run_night("2026-03-04")  # the partition before its day is missing, and no run exists yet
    assert airflow.get_states() == ("failed", ["failed", "failed", "upstream_failed"])
    assert "None of the runs exists" in output

    airflow.run_night("2026-03-05")
    assert airflow.get_states() == ("success", ["success"] * 3)

    output = airflow.run_night("2026-03-06")  # the partition after its day is missing
    assert airflow.get_states() == ("failed", ["failed", "success", "upstream_failed"])
    assert f"No file matches {tmp_path}/logs/day=2026-03-05" in output
    week = ope_beam.load(tmp_path / "runs/weekly/2026-03-04")
    assert_same_results(week, airflow.evaluate_days("2026-03-03"))
    for day in ("2026-03-01", "2026-03-02", "2026-03-04"):
        (warning,) = (warning for warning in week.run["warnings"] if f"daily/{day}" in warning)
        assert f"Warning: {warning}" in output
