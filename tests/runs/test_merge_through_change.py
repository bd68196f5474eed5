"""`merge` keeps what its runs share, equals one run over that, and says what it left out."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from ope_beam import Config, InputError, evaluate, load, merge
from ope_beam.estimation.sums.blocks import Topic
from tests.samples import assert_same_results, changed, estimate, ragged_log
from tests.week import day, week

STORED = Path(__file__).parents[1] / "stored"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def log_of_day(number, **columns):
    log = ragged_log(number, episodes=60)
    rows = np.arange(len(log))
    return changed(
        log, episode_id=pc.add(log["episode_id"], number * 10**6), action=rows % 2, state=rows % 3, **columns
    )


def left_out(result):
    return {(entry["kind"], entry["name"]) for entry in result.run["left_out"]}


COIN = {"action": [0, 1], "prob": [0.5, 0.5]}
CHANGES = {
    "policy as a table": ({"policies": {"a": COIN}}, {}, {("policy", "a")}),
    "policy as a column": ({}, {"target_prob_a": 0.5}, {("policy", "a")}),
    "metric": ({"rewards": ["reward", "cost:min"]}, {}, {("metric", "cost")}),
    "ratio": ({"rewards": ["reward"], "ratios": {"r": "reward/steps"}}, {}, {("metric", "r")}),
    "segment": ({"segments": ["device", "country"]}, {}, {("segment column", "device")}),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(
    "common",
    [
        {},
        {"cluster": "user", "baseline": "other", "state_values": True, "risk": [0.1]},
        {"behavior_table": COIN, "columns": {"behavior_prob": ""}},
    ],
    ids=["plain", "clusters", "support"],
)
def test_what_was_added_on_one_day_is_left_out(change, common):
    settings, columns, expected = CHANGES[change]
    common = {"segments": ["country"], **common}
    before, after = evaluate(log_of_day(0), common), evaluate(log_of_day(1, **columns), common | settings)
    whole = evaluate(pa.concat_tables([log_of_day(0), log_of_day(1)]), common)
    for runs, lacking in (([before, after], "result 1"), ([after, before], "result 2")):
        merged = merge(runs)
        assert_same_results(merged, whole)
        assert left_out(merged) == expected
        assert [text for text in merged.run["warnings"] if "left out of the merge" in text and lacking in text]
        assert set(merged.trend["policy"].to_pylist()) == {"other", "target"}


def test_what_a_merge_left_out_is_stored_and_said_again(tmp_path):
    merge([evaluate(log_of_day(0)), evaluate(log_of_day(1, target_prob_a=0.5))]).save(tmp_path / "two")
    assert left_out(merge([tmp_path / "two", evaluate(log_of_day(2))])) == {("policy", "a")}


def test_estimators_whose_model_one_run_lacks_are_left_out():
    without = [log_of_day(number, q=None, v=None, u=None) for number in (0, 1)]
    merged = merge([evaluate(log_of_day(0)), evaluate(without[1])])
    assert_same_results(merged, evaluate(pa.concat_tables(without)))
    assert {("estimator", "dr"), ("estimator", "mis")} <= left_out(merged)
    with pytest.raises(InputError, match="dr is a headline"):
        merge([evaluate(without[1]), evaluate(log_of_day(0, target_prob_other=None), {"primary": "dr"})])


def test_a_ratio_with_two_definitions_is_left_out():
    ratios = ["reward/steps", "reward/cost"]
    merged = merge([evaluate(log_of_day(n), {"rewards": ["reward"], "ratios": {"r": ratios[n]}}) for n in (0, 1)])
    assert merged.run["left_out"] == [{"kind": "metric", "name": "r", "reason": "the runs define it differently"}]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({}, {"rewards": ["cost"]}, "share no metric"),
        ({"columns": {"target_prob": ""}}, {"columns": {"target_prob_other": ""}}, "share no policy"),
        ({"rewards": ["cost"]}, {"rewards": ["cost:min"]}, "as a cost"),
        ({"rewards": ["cost", "reward"], "reward_range": (-9, 99)}, {"reward_range": (-9, 99)}, "first metric"),
        ({}, {"discount": 0.5}, "differ in `discount`"),
    ],
)
def test_runs_with_nothing_sound_in_common_are_refused(first, second, message):
    with pytest.raises(InputError, match=message):
        merge([evaluate(log_of_day(0), first), evaluate(log_of_day(1), second)])


def test_renamed_columns_merge_with_a_warning():
    log = log_of_day(1)
    renamed = changed(
        log, reward=None, gain=log["reward"], user=None, customer=log["user"], step=pc.add(log["step"], 1)
    )
    settings = {"columns": {"reward": "gain"}, "cluster": "customer", "first_step": 1}
    merged = merge([evaluate(log_of_day(0), {"cluster": "user"}), evaluate(renamed, settings)])
    assert_same_results(merged, evaluate(pa.concat_tables([log_of_day(0), log]), {"cluster": "user"}))
    assert sum("from different columns" in text for text in merged.run["warnings"]) == 2


def test_missing_days_are_named():
    periods = [(day(0), day(1)), (day(3), day(4)), (day(4), day(5)), (f"{day(5)}T06:00", day(6))]
    runs = [evaluate(week(), {"starts_in": period}) for period in periods]
    (warning,) = merge(runs[::-1]).run["warnings"]
    assert "'2026-03-02', '2026-03-03', '2026-03-06T00:00:00+00:00 to 2026-03-06T06:00:00+00:00'" in warning
    assert not merge(runs[1:3]).run["warnings"]


@pytest.mark.parametrize("settings", [{"policies": {"a": COIN}}, {"rewards": ["cost", "reward"]}])
def test_shared_episodes_show_through_a_change(settings):
    with pytest.raises(InputError, match="same episodes"):
        merge([evaluate(log_of_day(0)), evaluate(log_of_day(0), settings)])
    both = merge([evaluate(log_of_day(0)), evaluate(log_of_day(1), settings)])
    with pytest.raises(InputError, match="same episodes"):
        merge([both, evaluate(log_of_day(1))])


def test_one_path_is_one_run():
    run = STORED / "v1" / "run"
    assert merge(str(run)).run["inputs"] == merge(run).run["inputs"] == [str(run)]


@pytest.mark.parametrize("folder", sorted(STORED.glob("v1*")), ids=lambda folder: folder.name)
def test_a_run_of_version_1_is_not_merged_with_a_copy_of_its_log(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(folder)
    stored = load("run")
    again = evaluate(shutil.copy("log.parquet", tmp_path / "renamed.parquet"), Config.from_dict(stored.run["config"]))
    with pytest.raises(InputError, match="same episodes"):
        merge([stored, again])


def later_log(folder, **columns):
    log = pq.read_table(folder / "log.parquet")
    return changed(log, episode_id=pc.add(log["episode_id"], 10**6), **columns)


def test_clusters_that_version_1_hashed_in_another_spelling_are_refused(monkeypatch):
    monkeypatch.chdir(STORED / "v1")
    stored = load("run")
    config = Config.from_dict(stored.run["config"])
    users = np.arange(len(later_log(Path()))) % 50
    plain, respelled = (evaluate(later_log(Path(), user=[form % n for n in users]), config) for form in ("%d", "%d.0"))
    assert merge([stored, plain]).run["counts"]["used"] == 2 * stored.run["counts"]["used"]
    for earlier in (stored, merge(stored)):
        with pytest.raises(InputError, match=r"such as 7\.0 for 7"):
            merge([earlier, respelled])


def test_a_run_that_fitted_only_its_first_metric_merges():
    """As those of format version 1 did."""
    config = Config(policies={"a": COIN}, fit=["q"], rewards=["reward", "cost"], segments=["country"])
    columns = dict.fromkeys(["target_prob", "target_prob_other", "q", "v", "u"])
    earlier, later = (evaluate(log_of_day(number, **columns), config) for number in (0, 1))
    whole = merge([earlier, later])

    def unfitted(sums):
        return sums.only([label for label in sums.labels if label not in ("dm", "dr", "sndr:cost")])

    for key, block in earlier.sums.blocks.items():
        if key.topic is Topic.SEGMENTS:
            terms = block.sums.metrics["cost"].terms
            terms.moments, terms.groups = unfitted(terms.moments), unfitted(terms.groups)
            block.sums.by_step.weights = unfitted(block.sums.by_step.weights)
    merged = merge([earlier, later])
    assert ("estimator", "dr") in left_out(merged)
    for estimator, metric in (("dr", "reward"), ("snpdis", "cost")):
        ours, theirs = (estimate(result, estimator, metric=metric) for result in (merged, whole))
        assert (ours["value"], ours["std_error"]) == pytest.approx((theirs["value"], theirs["std_error"]))
