"""The Beam options that the command sets by itself."""

import pytest

from ope_beam.cli.arguments import runner_option_flags
from ope_beam.cli.beam_flags import beam_options
from tests.log_files import decisions, write
from tests.samples import ragged_log, write_files


def test_flink_gets_small_bundles_unless_told_otherwise():
    def options(*runner_options):
        return beam_options(["--runner=FlinkRunner"], runner_option_flags(runner_options)).get_all_options(
            add_extra_args_fn=lambda parser: parser.add_argument("--max_bundle_size")
        )

    assert (options()["streaming"], options()["max_bundle_size"]) == (True, "1")
    assert options("max_bundle_size=8")["max_bundle_size"] == "8"


@pytest.mark.parametrize("threads", [1, 3])
def test_threads_sets_the_local_runners_workers(cli, tmp_path, monkeypatch, threads):
    jobs = []
    monkeypatch.setattr("ope_beam.cli.job.run_job", lambda *job: jobs.append(job))
    log = write(decisions(), tmp_path / "log.parquet")
    assert cli("evaluate", log, "--bandit", "--output", tmp_path / "out", "--threads", threads)[0] == 0
    ((*_, options),) = jobs
    assert options.get_all_options()["direct_num_workers"] == threads


@pytest.mark.parametrize("flag", ["--discont", "--disc", "--runne"])
def test_misspelled_flag(cli, tmp_path, flag):
    status, text = cli("evaluate", write_files(ragged_log(), tmp_path / "log"), "--output", tmp_path / "out", flag, 0.9)
    assert status == 2
    assert flag in text
    assert not (tmp_path / "out").exists()
