"""Merged runs equal one run over all their episodes, and runs that do not fit together are refused."""

import pytest

from ope_beam import Config, InputError, evaluate, load, merge
from tests.samples import assert_same_results, changed, write_files
from tests.week import between, day, week


@pytest.mark.parametrize("settings", [{"cluster": "user", "clip": 2}, {"time": "timestamp"}, {"horizon": 3}])
def test_seven_days_merge_into_the_week(settings):
    log, settings = week(), {"segments": ["country"], **settings}
    days = [
        evaluate(
            between(log, "timestamp", index - 1, index + 2), Config(**settings, starts_in=(day(index), day(index + 1)))
        )
        for index in range(7)
    ]
    merged = merge([merge(days[:3]), *days[3:]])
    assert_same_results(merged, evaluate(log, Config(**settings)))
    assert merged.run["counts"]["episodes_outside_window"] > 0
    assert merged.trend["start"].unique().to_pylist() == [day(index) for index in range(7)]


def test_merge_refuses_what_would_count_twice_or_mix_settings():
    log = changed(week(), action=0)

    def run(first, last, chance=0.5, **settings):
        policy = {"action": [0, 1], "prob": [chance, 1 - chance]}
        with pytest.warns(UserWarning, match="never shows"):
            return evaluate(log, Config(starts_in=(day(first), day(last)), policies={"p": policy}, **settings))

    one, two = run(0, 1), run(1, 2, confidence=0.9)
    for runs, message in [
        ([one, one], "same run"),
        ([merge([one, two]), two], "same run"),
        ([one, run(0, 3)], "overlapping `starts_in`"),
        ([one, run(1, 2, discount=0.5)], "differ in `discount`"),
        ([one, run(1, 2, primary="slate_whole")], "different estimators"),
        ([one, run(1, 2, chance=0.6)], "differ in their policy p"),
    ]:
        with pytest.raises(InputError, match=message):
            merge(runs)


def test_the_merge_command(cli, tmp_path):
    log = week()
    for name, part in (("a", between(log, "start", 0, 3)), ("b", between(log, "start", 3, 7))):
        assert cli("evaluate", write_files(part, tmp_path / f"log-{name}"), "--output", tmp_path / name)[0] == 0
    assert cli("evaluate", tmp_path / "log-a", "--output", tmp_path / "again")[0] == 0
    assert cli("merge", tmp_path / "a", tmp_path / "b", "--output", tmp_path / "both")[0] == 0
    assert_same_results(load(tmp_path / "both"), evaluate(log))
    status, text = cli("merge", tmp_path / "both", tmp_path / "again", "--output", tmp_path / "twice")
    assert (status, "both read" in text) == (2, True)
    (tmp_path / "a" / "sums" / "arrays.npz").write_bytes(b"PK")
    status, text = cli("merge", tmp_path / "a", "--output", tmp_path / "broken")
    assert (status, "damaged" in text) == (2, True)
