"""A `user_id` column is the cluster, and under --bandit an `event_id` column drops repeats."""

import uuid

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from apache_beam.testing.util import assert_that, equal_to

import ope_beam
from ope_beam import Config, InputError, evaluate, load
from tests.samples import assert_same_results, changed, estimate, ragged_log, write_files

EPISODES = ragged_log()
ROWS = changed(ragged_log(longest=1), step=None)
EVENTS = changed(ROWS, episode_id=None, event_id=ROWS["episode_id"])
TWICE = pa.concat_tables([EVENTS, EVENTS[:50]])


@pytest.mark.parametrize("name", ["user_id", "User ID", "userId"])
def test_users_are_clusters(name):
    result = evaluate(changed(EPISODES, **{name: EPISODES["user"]}))
    assert_same_results(result, evaluate(EPISODES, Config(cluster="user")))
    assert result.run["config"]["cluster"] == "user_id"


@pytest.mark.parametrize("settings", [{"cluster": ""}, {"columns": {"user_id": ""}}])
def test_the_user_can_say_that_users_are_no_clusters(settings):
    assert_same_results(evaluate(changed(EPISODES, user_id=EPISODES["user"]), Config(**settings)), evaluate(EPISODES))


@pytest.mark.parametrize(("log", "settings"), [(EPISODES, {}), (changed(ROWS, episode_id=None), {"bandit": True})])
def test_an_episode_without_a_user_is_a_cluster_of_its_own(log, settings):
    anonymous = evaluate(changed(log, user_id=pa.nulls(len(log), pa.string())), Config(**settings))
    plain = estimate(evaluate(log, Config(**settings)), "logged")
    assert estimate(anonymous, "logged")["episodes"] == plain["episodes"]
    assert estimate(anonymous, "logged")["std_error"] == pytest.approx(plain["std_error"], rel=0.2)


def test_cressie_read_says_how_to_do_without_clusters():
    log, settings = changed(EPISODES, user_id=1), {"estimators": ["cressie_read"], "return_range": (-50, 50)}
    with pytest.raises(InputError, match="cluster=''"):
        evaluate(log, Config(**settings))
    assert estimate(evaluate(log, Config(**settings, cluster="")), "cressie_read", policy="target")["ci_low"]


def test_repeated_events_are_dropped_through_every_interface(cli, tmp_path):
    config = Config(bandit=True, partitions=3)
    expected, result = evaluate(EVENTS, config), evaluate(TWICE, config)
    assert (result.run["counts"]["duplicated"], result.run["config"]["event_id"]) == (50, "event_id")
    assert_same_results(result, expected)
    assert cli("evaluate", write_files(TWICE, tmp_path / "log", 4), "--bandit", "--output", tmp_path / "out")[0] == 0
    assert_same_results(load(tmp_path / "out"), expected)
    with beam.Pipeline("FnApiRunner") as pipeline:
        steps = pipeline | beam.Create([EVENTS, EVENTS[:50]]) | ope_beam.CheckSteps(config)
        sums = steps | ope_beam.GroupEpisodes(config) | ope_beam.SumEpisodes(config)
        assert_that(sums | beam.Map(lambda each: each.tally.counts["used"]), equal_to([len(EVENTS)]))


@pytest.mark.parametrize("settings", [{"event_id": ""}, {"columns": {"event_id": ""}}])
def test_the_user_can_keep_rows_that_share_an_event_id(settings):
    shared = changed(EVENTS, event_id=np.arange(len(EVENTS)) // 3)
    with pytest.raises(InputError, match="event_id=''"):
        evaluate(shared, Config(bandit=True))
    assert evaluate(shared, Config(bandit=True, **settings)).run["counts"]["used"] == len(EVENTS)


def test_rows_without_an_event_id_all_count():
    log = changed(TWICE, event_id=pa.nulls(len(TWICE), pa.int64()))
    assert evaluate(log, Config(bandit=True)).run["counts"]["used"] == len(TWICE)


def test_an_id_may_come_within_a_struct():
    wrapped = changed(TWICE, event_id=[{"$oid": str(each)} for each in TWICE["event_id"].to_pylist()])
    assert evaluate(wrapped, Config(bandit=True)).run["counts"]["duplicated"] == 50
    with pytest.raises(InputError, match=r"user_id has the fields 'user_id.a', 'user_id.b'"):
        evaluate(changed(EPISODES, user_id=[{"a": 1, "b": 2}] * len(EPISODES)))


def test_a_user_id_in_some_files_only_is_named(tmp_path):
    write_files(ROWS, tmp_path / "a")
    write_files(changed(ROWS[1:], user_id=1), tmp_path / "b")
    with pytest.raises(InputError, match=r"has the column user_id, and .* lacks it"):
        evaluate(tmp_path, Config(bandit=True))
    assert evaluate(tmp_path, Config(bandit=True, columns={"user_id": ""})).run["counts"]["used"] == 599


def test_uuids_as_bytes_and_as_text_are_not_mixed(tmp_path):
    ids = [uuid.UUID(int=index) for index in range(len(EVENTS))]
    as_bytes, as_text = pa.array([each.bytes for each in ids], pa.uuid()), pa.array(map(str, ids))
    for name, spelled in (("a", as_bytes), ("b", as_text)):
        write_files(changed(EVENTS, event_id=spelled), tmp_path / "log" / name)
        write_files(pa.table({"event_id": spelled, "reward": EVENTS["reward"]}), tmp_path / "outcomes" / name)
    with pytest.raises(InputError, match="UUIDs as bytes"):
        evaluate(tmp_path / "log", Config(bandit=True))
    with pytest.raises(InputError, match="UUIDs as bytes"):
        joining = Config(bandit=True, join_on=["event_id"], no_outcome="zero")
        evaluate(tmp_path / "log" / "a", joining, outcomes=tmp_path / "outcomes")
