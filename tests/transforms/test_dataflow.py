"""What can be shown of Dataflow with no network: jobs are translated and pickled, and never submitted."""

import json
import runpy
import shutil
import tarfile
import zipfile
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.stager import Stager

import ope_beam
from tests.log_files import write
from tests.samples import assert_same_results, changed, ragged_log, write_files
from tests.transforms.worker_process import run_on_worker

dataflow = pytest.importorskip("google.cloud.dataflow_v1beta3", reason="needs the gcp extra")
ROOT = Path(__file__).parents[1].parent
TEMPLATE = ROOT / "pipelines" / "dataflow"
OFFLINE = [
    "--runner=DataflowRunner",
    "--dry_run=true",
    "--project=fake-project",
    "--region=us-central1",
    "--temp_location=gs://fake-bucket/tmp",
    "--no_auth",
    "--experiments=disable_logging_submission_environment",
]
LOG, OUTPUT = "gs://fake-bucket/logs/*.parquet", "gs://fake-bucket/out"


@pytest.fixture
def jobs(monkeypatch):
    """The jobs that would have been submitted."""
    from apache_beam.runners.dataflow.dataflow_runner import DataflowRunner

    seen, translate = [], DataflowRunner.run_pipeline

    def recorded(*arguments):
        result = translate(*arguments)
        seen.append(result.job)
        return result

    monkeypatch.setattr(DataflowRunner, "run_pipeline", recorded)
    return seen


def steps_of(job):
    return " ".join(step.unique_name for step in job.proto_pipeline.components.transforms.values())


@pytest.mark.parametrize(
    ("arguments", "step"),
    [
        ([LOG, "--segment", "country", "--cluster", "user", "--clip", "10", "--state-values"], "/Send"),
        ([LOG, "--bandit"], "/Assemble"),
        ([LOG, "--bandit", "--event-id", "id"], "/Send"),
        ([LOG, "--policy", "new=gs://fake-bucket/new.csv", "--fit", "q", "--fit", "ratio"], "/FitModels"),
        ([LOG, "--starts-in", "2026-03-01", "2026-03-02", "--reward-delay", "1d", "--as-of", "2026-03-04"], "/Send"),
        (["bq://fake-project.logs.steps"], "/Read"),
    ],
)
def test_every_kind_of_job_translates(jobs, cli, arguments, step):
    status, printed = cli("evaluate", *arguments, "--output", OUTPUT, *OFFLINE)
    assert status == 0, printed
    assert "The job is with the runner" in printed
    (job,) = jobs
    assert step in steps_of(job)
    assert "/Publish" in steps_of(job)


def test_a_windowed_job_translates(jobs):
    with beam.Pipeline(argv=[*OFFLINE, "--no_save_main_session"]) as pipeline:
        steps = pipeline | ope_beam.ReadLog(LOG) | beam.WindowInto(beam.window.FixedWindows(3600))
        outputs = steps | ope_beam.EvaluatePolicies()
        {"sums": outputs.sums, "rejects": outputs.rejects} | ope_beam.WriteRun(OUTPUT)
    assert "SumEpisodes/Window" in steps_of(jobs[0])


def test_the_request_stays_under_10_mb_with_100_000_files_named_one_by_one(jobs, cli):
    files = [f"gs://fake-bucket/logs/part-{index:06}-{index**5 % 2**64:016x}.parquet" for index in range(100_000)]
    assert cli("evaluate", *files, "--output", OUTPUT, *OFFLINE)[0] == 0
    assert len(jobs[0].json()) + jobs[0].proto_pipeline.ByteSize() < 10_000_000


@pytest.mark.parametrize(("state_count", "expected_status"), [(11_000, 0), (100_000, 2)])
def test_a_local_policy_table_travels_if_the_request_can_hold_it(jobs, cli, tmp_path, state_count, expected_status):
    probabilities = np.random.default_rng(0).dirichlet([1, 1], state_count).ravel()
    states, actions = np.divmod(np.arange(2 * state_count), 2)
    table = write(pa.table({"state": states, "action": actions, "prob": probabilities}), tmp_path / "new.parquet")
    join = ["--outcomes=gs://fake-bucket/orders", "--join-on=id", "--no-outcome=zero"]
    fit = ["--fit=q", "--q-model=smooth", "--feature=speed", "--discount=0.9"]  # the job with the most steps
    status, printed = cli("evaluate", LOG, "--output", OUTPUT, f"--policy=new={table}", *join, *fit, *OFFLINE)
    assert status == expected_status, printed
    if status:
        assert f"{table}, which exceeds the 0.4 MB" in printed
    else:
        assert 1_000_000 < len(jobs[0].json()) + jobs[0].proto_pipeline.ByteSize() < 10_000_000


def test_spill_files_are_refused(jobs, cli):
    status, printed = cli("evaluate", LOG, "--output", OUTPUT, "--exchange=spill", *OFFLINE)
    assert (status, jobs) == (2, [])
    assert "Give --exchange shuffle" in printed


def translated(jobs, files, output, config):
    """With local paths, which the command would refuse."""
    with beam.Pipeline(argv=[*OFFLINE, "--no_save_main_session"]) as pipeline:
        pipeline | ope_beam.EvaluateLog(files, output, config)
    assert not output.exists()
    return jobs[0].proto_pipeline.SerializeToString()


def test_the_translated_job_finishes_its_outputs_with_no_driver(jobs, tmp_path):
    log, output, config = ragged_log(), tmp_path / "out", ope_beam.Config(segments=["country"])
    graph = translated(jobs, write_files(log, tmp_path / "log", 2), output, config)
    assert run_on_worker(graph, tmp_path).returncode == 0
    assert_same_results(ope_beam.load(output), ope_beam.evaluate(log, config))
    assert (output / "report.html").stat().st_size


def test_a_policy_in_a_module_reaches_the_workers_only_as_a_package(jobs, tmp_path, monkeypatch):
    wheel = tmp_path / "shop_policies-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("shop_policies.py", "def even(batch):\n    return [[0.5, 0.5]] * len(batch)\n")
    monkeypatch.syspath_prepend(wheel)
    log, output = ragged_log(), tmp_path / "out"
    log, config = changed(log, action=log["device"]), ope_beam.Config(policies={"even": "shop_policies:even"})
    graph = translated(jobs, write_files(log, tmp_path / "log"), output, config)
    assert b"It must be importable on every worker" in run_on_worker(graph, tmp_path).stderr

    options = PipelineOptions([f"--extra_package={wheel}", "--sdk_location=container", *OFFLINE])
    resources = Stager.create_job_resources(options, str(tmp_path), log_submission_env_dependencies=False)
    staged = [path for path, _, _ in Stager.extract_staging_tuple_iter(resources) if path.endswith(".whl")]
    assert run_on_worker(graph, tmp_path, *staged).returncode == 0
    assert_same_results(ope_beam.load(output), ope_beam.evaluate(log, config))


@pytest.mark.parametrize(
    "arguments",
    [
        ["here"],
        [LOG, "--output=here"],
        [LOG, "--policy=new=here"],
        [LOG, "--policy=new=epsilon:0.1:here"],
        [LOG, "--behavior-table=here"],
        [LOG, "--outcomes=here", "--join-on=id", "--no-outcome=zero"],
    ],
)
def test_a_local_path_is_refused_before_the_job_is_built(jobs, cli, arguments):
    status, printed = cli("evaluate", "--output", OUTPUT, *arguments, "--policy=rule=uniform:2", *OFFLINE)
    assert (status, jobs) == (2, [])
    assert "share no disk" in printed
    assert " here will not do" in printed


def test_the_launcher_takes_every_parameter_of_the_template(monkeypatch, jobs, tmp_path, capsys):
    metadata = dataflow.TemplateMetadata.from_json((TEMPLATE / "metadata.json").read_text())
    (tmp_path / "ope.yaml").write_text(json.dumps({"discount": 0.5}))
    values = {
        "logs": f"{LOG} 'gs://fake-bucket/more logs'",
        "output": OUTPUT,
        "config": tmp_path / "ope.yaml",
        "flags": "--segment country --overwrite",
    }
    assert [parameter.name for parameter in metadata.parameters] == list(values)
    built, expand = [], ope_beam.EvaluateLog.expand
    monkeypatch.setattr(ope_beam.EvaluateLog, "expand", lambda self, begin: built.append(self) or expand(self, begin))
    launch = runpy.run_path(TEMPLATE / "launcher.py")["launch"]
    launch([*(f"--{name}={value}" for name, value in values.items()), *OFFLINE, "--added_by_the_service=1"])
    assert built[0].config == ope_beam.Config(discount=0.5, segments=["country"])
    assert built[0].read.patterns == [LOG, "gs://fake-bucket/more logs"]
    assert built[0].folder.overwrite
    assert len(jobs) == 1
    with pytest.raises(SystemExit):
        launch([f"--logs={LOG}", f"--output={OUTPUT}", "--flags=--discont 0.9", *OFFLINE])
    with pytest.raises(SystemExit):
        launch([f"--logs={LOG}", "--output=results", *OFFLINE])
    assert "share no disk" in capsys.readouterr().err


def test_setup_file_ships_the_whole_package(tmp_path):
    pytest.importorskip("setuptools", reason="Beam builds the package with it")
    source = tmp_path / "source"
    shutil.copytree(ROOT / "ope_beam", source / "ope_beam", ignore=shutil.ignore_patterns("__pycache__"))
    needed = ["setup.py", "pyproject.toml", "README.md"]
    for name in needed:
        shutil.copy(ROOT / name, source)
    needed += [path.relative_to(source).as_posix() for path in (source / "ope_beam").rglob("*") if path.is_file()]
    options = PipelineOptions([f"--setup_file={source / 'setup.py'}", "--sdk_location=container", *OFFLINE])
    Stager.create_job_resources(options, str(tmp_path), log_submission_env_dependencies=False)
    (sdist,) = tmp_path.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        assert not set(needed) - {name.partition("/")[2] for name in archive.getnames()}
