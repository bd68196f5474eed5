"""`ope-beam check`."""

import shlex
import subprocess
import sys

import numpy as np
import pytest

from ope_beam.io import listing
from ope_beam.io import preview as sample
from tests.log_files import episode_rows, write
from tests.samples import changed, ragged_log

LOG = ragged_log(episodes=100)


@pytest.fixture
def few_rows(monkeypatch):
    monkeypatch.setattr(sample, "_ROWS", 80)


def words(printed):
    return " ".join(printed.split())


def test_it_shows_the_roles_and_a_command_that_runs(tmp_path, cli):
    log = write(changed(LOG, reward=None, **{"net gain": LOG["reward"]}), tmp_path / "my log.csv")
    flags = ["--column", "reward=net gain", "--segment", "country", "--reward-range", "-9", "9", "--densities"]
    status, printed = cli("check", log, "--output", tmp_path / "out", *flags)
    assert status == 0, printed
    assert "target_prob (other) target_prob_other" in words(printed)
    assert "Not read: 'cost', 'device', 'user'" in printed
    assert not (tmp_path / "out").exists()
    command = shlex.split(printed.splitlines()[-1])
    assert sorted(command[5:]) == sorted(flags)
    assert cli(*command[1:])[0] == 0


def test_it_does_not_import_beam(tmp_path):
    code = "import sys; from ope_beam.cli.main import main; sys.exit(main() or 'apache_beam' in sys.modules)"
    command = [sys.executable, "-c", code, "check", write(LOG, tmp_path / "log.parquet"), "--runner=FlinkRunner"]
    assert subprocess.run(command, capture_output=True).returncode == 0


def test_a_missing_role_comes_with_a_guess(tmp_path, cli):
    log = write(changed(LOG, behavior_prob=None, pscore=LOG["behavior_prob"]), tmp_path / "log.csv")
    status, printed = cli("check", log)
    assert status == 2
    assert "try: --column behavior_prob=pscore" in printed


def test_a_misspelled_flag_is_refused(tmp_path, cli):
    status, printed = cli("check", write(LOG, tmp_path / "log.csv"), "--discont", 0.9)
    assert status == 2
    assert "Did you mean --discount?" in printed


def test_gaps_count_in_a_whole_log(tmp_path, cli):
    status, printed = cli("check", write(LOG[:200], tmp_path / "log.csv"))
    assert status == 2
    assert "gap in the steps" in printed


def test_gaps_do_not_count_in_a_sample(tmp_path, cli, few_rows):
    status, printed = cli("check", write(LOG, tmp_path / "log.csv"))
    assert status == 0
    assert "80 checked" in printed
    assert "invalid" not in printed


def test_a_bad_row_in_a_sample_is_certain_unless_some_are_allowed(tmp_path, cli, few_rows):
    log = write(changed(LOG, behavior_prob=np.where(np.arange(len(LOG)) == 3, -1.6, 0.5)), tmp_path / "log.csv")
    for flags, expected in (([], 2), (["--max-invalid-fraction", 0.1], 0)):
        status, printed = cli("check", log, *flags)
        assert status == expected
        assert "behavior_logprob" in printed


def test_a_fault_is_not_put_down_to_sampling_for_its_columns_name(tmp_path, cli, few_rows):
    log = write(changed(LOG, missing=np.where(np.arange(len(LOG)) == 3, np.inf, 0.5)), tmp_path / "log.csv")
    status, printed = cli("check", log, "--reward", "missing", "--max-invalid-fraction", 0.1)
    assert status == 0
    assert "column 'missing' is empty or not finite" in printed


def test_it_points_out_ratios_and_rewards_that_look_wrong(tmp_path, cli):
    status, printed = cli("check", write(changed(LOG, target_prob=0.9, reward=0.0), tmp_path / "log.csv"))
    assert status == 0
    assert "The ratios of the policy 'target' average" in printed
    assert "The metric 'reward' has the same value" in printed


def test_it_shows_a_joined_row(tmp_path, cli):
    log = write(changed(LOG, reward=None, event=np.arange(len(LOG))), tmp_path / "log.csv")
    (tmp_path / "outcomes.csv").write_text("event,reward\n17,40\n17,2.5\n")
    status, printed = cli("check", log, "--outcomes", tmp_path / "outcomes.csv", "--join-on=event", "--no-outcome=zero")
    assert status == 0, printed
    assert f"episode_id {LOG['episode_id'][17]} step {LOG['step'][17]} reward 42.5" in words(printed)


def test_it_samples_a_file_with_fewer_row_groups_than_parts(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(listing, "BATCH_ROWS", 16)
    status, printed = cli("check", write(LOG, tmp_path / "log.parquet"))
    assert status == 0
    assert f"{len(LOG)} rows, all checked" in printed


def test_it_reads_episode_rows(tmp_path, cli):
    status, printed = cli("check", write(episode_rows(LOG), tmp_path / "log.parquet"), "--episode-rows")
    assert status == 0, printed
    assert "step step counted along the lists" in words(printed)
