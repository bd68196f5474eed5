"""A policy's column that only some of a log's files have."""

import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from ope_beam import InputError, evaluate, load
from tests.samples import assert_same_results, changed
from tests.week import between, day, week

LOG = changed(week(), q_other=1.0, v_other=1.0)
WITHOUT = {"target_prob_other": None, "q_other": None, "v_other": None}
WRITERS = {"parquet": pq.write_table, "csv": pyarrow.csv.write_csv}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def three_days(folder, lacking, format="parquet"):
    for number in range(3):
        rows = between(LOG, "timestamp", number, number + 1)
        WRITERS[format](changed(rows, **WITHOUT) if number in lacking else rows, folder / f"{number}.{format}")
    return folder


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize(
    ("lacking", "bandit", "is_kept"),
    [([0], False, True), ([0, 1], False, False), ([1, 2], False, False), ([2], False, False), ([0, 2], True, True)],
)
def test_it_is_evaluated_if_every_episode_in_use_has_it(tmp_path, format, lacking, bandit, is_kept):
    settings = {"starts_in": (day(1), day(2)), "bandit": bandit}
    result = evaluate(three_days(tmp_path, lacking, format), settings)
    assert_same_results(result, evaluate(LOG if is_kept else changed(LOG, **WITHOUT), settings))
    assert any("'other' was left out" in text for text in result.run["warnings"]) != is_kept


def test_the_command_says_which_file_lacks_it(cli, tmp_path):
    (tmp_path / "log").mkdir()
    status, printed = cli("evaluate", three_days(tmp_path / "log", [1]), "--output", tmp_path / "run")
    assert status == 0
    assert f"{tmp_path}/log/1.parquet lacks it" in printed
    assert load(tmp_path / "run").sums.policies == ["target"]


@pytest.mark.parametrize("settings", [{"baseline": "other"}, {"columns": {"target_prob_b": "target_prob_other"}}])
def test_a_policy_that_is_asked_for_must_be_in_every_file(tmp_path, settings):
    with pytest.raises(InputError, match=r"1\.parquet"):
        evaluate(three_days(tmp_path, [1]), settings)


@pytest.mark.parametrize("is_ignored", [False, True])
def test_the_only_policy_must_be_in_every_file(tmp_path, is_ignored):
    for number, columns in enumerate([{}, WITHOUT]):
        log = changed(between(LOG, "start", number, number + 1), **columns)
        pq.write_table(log if is_ignored else changed(log, target_prob=None), tmp_path / f"{number}.parquet")
    with pytest.raises(InputError, match=r"1\.parquet has no column for the role 'target_prob'"):
        evaluate(tmp_path, {"columns": {"target_prob": ""}} if is_ignored else {})
