"""`merge --skip-missing` skips runs that were never published, and no run that is damaged or inaccessible."""

import errno
import os
import shutil

import pytest

from ope_beam import InputError, evaluate, load, merge, storage
from tests.log_files import decisions
from tests.samples import assert_same_results, write_files


@pytest.fixture(scope="module")
def daily_results():
    return [evaluate(decisions(seed=seed), {"bandit": True}) for seed in range(3)]


@pytest.fixture
def days(daily_results, tmp_path):
    directories = [tmp_path / "daily" / f"2026-03-0{day}" for day in (1, 2, 3)]
    for result, directory in zip(daily_results, directories):
        result.save(directory)
    return directories


def get_skipped_runs(result):
    return {entry["name"]: entry["reason"] for entry in result.run["left_out"] if entry["kind"] == "run"}


@pytest.mark.parametrize("missing_index", range(3))
def test_a_missing_run_is_named_in_a_warning(days, cli, tmp_path, missing_index):
    missing = days[missing_index]
    shutil.rmtree(missing)
    status, printed = cli("merge", *days, "--output", tmp_path / "week")
    assert (status, "holds no finished run" in printed) == (2, True)

    status, printed = cli("merge", *days, "--output", tmp_path / "week", "--skip-missing")
    assert status == 0, printed
    week = load(tmp_path / "week")
    assert_same_results(week, merge([day for day in days if day != missing]))
    warning = f"The run '{missing}' was left out of the merge: it does not exist."
    assert warning in week.run["warnings"]
    assert f"Warning: {warning}" in printed


def test_the_directory_of_a_failed_evaluation_is_skipped(days, cli, tmp_path):
    log = write_files(decisions(behavior_prob=[0.0] + [0.5] * 99), tmp_path / "log")
    failed = tmp_path / "failed"
    assert cli("evaluate", log, "--bandit", "--output", failed)[0] == 2
    assert any((failed / "rejects").iterdir())
    week = merge([*days, failed], skip_missing=True)
    assert get_skipped_runs(week) == {str(failed): "its evaluation failed or has not finished"}


def test_a_later_merge_keeps_the_warning_until_it_gets_the_run(days, daily_results):
    shutil.rmtree(days[0])
    partial = merge(days[:2], skip_missing=True)
    assert list(get_skipped_runs(merge([partial, days[2]]))) == [str(days[0])]
    daily_results[0].save(days[0])
    assert get_skipped_runs(merge([partial, days[0]])) == {}


def test_a_merge_in_which_no_run_exists_is_refused(tmp_path):
    with pytest.raises(InputError, match="None of the runs exists"):
        merge([tmp_path / "monday", tmp_path / "tuesday"], skip_missing=True)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda day: (day / "run.json").unlink(), "has no run.json but holds .* `skip_missing=True` does not skip"),
        (lambda day: (day / "run.json").write_text("{"), "is damaged"),
        (lambda day: shutil.rmtree(day / "sums"), "Cannot open .*sums"),
        (lambda day: shutil.rmtree(day) or day.write_text("a file"), "cannot be opened as a directory"),
        (lambda day: shutil.rmtree(day) or day.symlink_to("unmounted"), "cannot be opened as a directory"),
    ],
    ids=["no run.json", "bad run.json", "no sums", "file", "broken link"],
)
def test_a_damaged_run_is_refused(days, damage, message):
    damage(days[1])
    with pytest.raises(InputError, match=message):
        merge(days, skip_missing=True)


def test_a_run_below_a_broken_link_is_refused(days, tmp_path):
    (tmp_path / "archive").symlink_to("unmounted")
    with pytest.raises(InputError, match="archive cannot be opened"):
        merge([*days, tmp_path / "archive" / "2026-02-28"], skip_missing=True)


def test_a_run_in_a_denied_directory_is_refused(days, monkeypatch):
    real_stat = os.stat

    def stat_with_denial(path, **options):  # file modes deny nothing to root
        if str(path).startswith(str(days[1])):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return real_stat(path, **options)

    monkeypatch.setattr(os, "stat", stat_with_denial)
    with pytest.raises(InputError, match="Permission denied"):
        merge(days, skip_missing=True)


def test_commands_on_runs_accept_the_options_of_a_cluster(days, cli, tmp_path):
    options = ["--runner=FlinkRunner", "--parallelism", "64", "--runner-option", "number_of_execution_retries=0"]
    try:
        assert cli("merge", *days, "--output", tmp_path / "week", *options)[0] == 0
        for command in (["gate", "--policy=target", "--require=reward>-100"], ["choose", "--best=reward"]):
            assert cli(*command, tmp_path / "week", *options) == cli(*command, tmp_path / "week")
    finally:
        storage.use_flags([])


def test_a_glob_is_not_skipped_as_a_missing_run(tmp_path):
    with pytest.raises(InputError, match="expands no globs"):
        merge([tmp_path / "day-[1-2]"], skip_missing=True)
