"""Sessions cut from events equal episodes that were given their ids."""

import datetime

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest

import ope_beam
from ope_beam import Config, InputError, InvalidEpisodes, evaluate, merge
from ope_beam.runs.folder import RunFolder
from ope_beam.stages import Stages
from tests.log_files import write
from tests.samples import assert_same_tables, changed, estimate, write_files

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

GAP = 1800
DAY = 86_400
MARCH = 1_772_323_200  # 2026-03-01
SESSIONS = {"session_gap": "30m", "time": "at"}
FIT = {"fit": ["q", "ratio"], "policies": {"target": "uniform:2"}, "columns": {"target_prob": ""}}


def events(seed=0, users=120, most_sessions=24, span=3 * DAY):
    """Shuffled rows with their true `episode_id` and `step`. Some silences are the gap, and some a second less."""
    rng = np.random.default_rng(seed)
    rows = []
    for user in range(users):
        second = MARCH + int(rng.integers(span // 3))
        for _ in range(rng.integers(1, most_sessions)):
            episode, start, length = len(rows), second, rng.geometric(0.3)
            for step in range(length):
                second += 0 if step == 0 else GAP - 1 if rng.random() < 0.05 else int(rng.integers(1, 400))
                rows.append((f"user{user}", episode, step, second, start, step == length - 1))
            second += GAP if rng.random() < 0.2 else GAP + int(rng.exponential(span / most_sessions))
    log = dict(zip(["user_id", "episode_id", "step", "second", "start", "is_last"], map(np.array, zip(*rows))))
    count = len(rows)
    log |= {
        "at": log["second"].astype("datetime64[s]"),
        "reward": rng.exponential(1, count),
        "behavior_prob": np.full(count, 0.5),
        "target_prob": rng.uniform(0.4, 0.6, count),
        "country": rng.choice(["de", "fr"], count),
        "state": rng.integers(3, size=count),
        "action": rng.integers(2, size=count),
    }
    return pa.table(log).take(rng.permutation(count))


LOG = events()


def raw(log):
    return log.drop_columns(["episode_id", "step"])


def assert_same(actual, expected):
    assert actual.run["counts"] == expected.run["counts"]
    assert actual.tables.keys() - {"trend"} == expected.tables.keys()
    for name, table in expected.tables.items():
        names = [column for column in table.column_names if column != "episode_id"]
        assert_same_tables(actual.tables[name].select(names), table.select(names))


def assert_like_explicit_ids(log, **settings):
    expected = evaluate(log, Config(**settings, time="at"))
    actual = evaluate(raw(log), Config(**settings, **SESSIONS, partitions=3))
    assert_same(actual, expected)
    return actual


@pytest.mark.parametrize(
    "settings",
    [
        {"discount": 0.9, "segments": ["country"]},
        {"where": ["country=de"], "horizon": 3},
        {"starts_in": ["2026-03-02", "2026-03-03"]},
        {"reward_delay": "12h", "as_of": "2026-03-03"},
        {"columns": {"sample_weight": "target_prob", "target_prob": "target_prob"}, "ratios": {"r": "reward/steps"}},
        {"columns": {"done": "is_last"}, "horizon": 5},
        {"cluster": "state"},
        FIT,
    ],
    ids=lambda settings: "+".join(settings),
)
def test_sessions_equal_episodes_with_ids(settings):
    assert_like_explicit_ids(LOG, **settings)


def test_they_equal_episodes_with_steps_in_any_row_order():
    expected = evaluate(LOG)
    for order in ("ascending", "descending"):
        assert_same(evaluate(raw(LOG).sort_by([("at", order)]), SESSIONS), expected)


def test_repeated_rows_are_dropped_also_at_an_end():
    result = assert_like_explicit_ids(pa.concat_tables([LOG, LOG[:500]]), columns={"done": "is_last"})
    assert result.run["counts"]["duplicated"] == 500


def test_the_id_may_be_the_episode_id_which_is_then_the_cluster():
    result = evaluate(changed(raw(LOG), episode_id=LOG["user_id"], user_id=None), SESSIONS)
    assert_same(result, evaluate(LOG))
    assert result.run["config"]["cluster"] == "episode_id"


@pytest.mark.parametrize("role", ["user_id", "episode_id"])
def test_the_id_may_have_another_name(role):
    result = evaluate(
        changed(raw(LOG), visitor=LOG["user_id"], user_id=None), SESSIONS | {"columns": {role: "visitor"}}
    )
    assert_same(result, evaluate(LOG))
    assert (result.run["config"]["cluster"], result.run["warnings"]) == ("visitor", [])


def test_each_weighed_step_names_its_session():
    stages = Stages(Config(**SESSIONS))
    steps = stages.assemble(stages.check([clicks([31, 1, 0])])).weighted_steps(stages.config)
    named = zip(steps["episode_id"].to_pylist(), steps["step"].to_pylist())
    assert sorted((name[:20], step) for name, step in named) == [
        ("ann@2026-03-01 00:00", 0),
        ("ann@2026-03-01 00:00", 1),
        ("ann@2026-03-01 00:31", 0),
    ]


def test_a_period_without_sessions_is_refused():
    with pytest.raises(InputError, match="No episode is left"):
        evaluate(raw(LOG), SESSIONS | {"starts_in": ["2020-01-01", "2020-01-02"]})


def test_a_user_with_several_ids_is_one_cluster():
    households = changed(LOG, user_id=[user[:6] for user in LOG["user_id"].to_pylist()])
    assert_same(evaluate(changed(raw(households), episode_id=LOG["user_id"]), SESSIONS), evaluate(households))


def test_the_command_and_the_transform(tmp_path, cli):
    expected = evaluate(LOG, Config(segments=["country"]))
    log = changed(raw(LOG), reward=None, event=np.arange(len(LOG)))
    outcomes = changed(LOG.select(["reward"]), event=log["event"])
    write_files(log[:2000], tmp_path / "log", files=2)
    write(log[2000:], tmp_path / "log/more.csv")
    arguments = [tmp_path / "log", "--session-gap=30m", "--time=at", "--segment=country", "--partitions=3"]
    arguments += ["--outcomes", write(outcomes, tmp_path / "outcomes.csv"), "--join-on=event", "--no-outcome=zero"]
    assert "Nothing looks wrong" in cli("check", *arguments)[1]
    status, printed = cli("evaluate", *arguments, "--output", tmp_path / "command")
    assert status == 0, printed
    assert_same_tables(ope_beam.load(tmp_path / "command").estimates, expected.estimates)

    config = Config(**SESSIONS, segments=["country"], partitions=3, exchange="shuffle")
    with beam.Pipeline("FnApiRunner") as pipeline:
        outputs = pipeline | beam.Create([raw(LOG)[:999], raw(LOG)[999:]]) | ope_beam.EvaluatePolicies(config)
        {"sums": outputs.sums, "rejects": outputs.rejects} | ope_beam.WriteRun(RunFolder(tmp_path / "beam"), config)
    assert_same(ope_beam.load(tmp_path / "beam"), expected)


def test_windows_are_refused():
    hourly = beam.Pipeline("FnApiRunner") | beam.Create([raw(LOG)]) | beam.WindowInto(beam.window.FixedWindows(3600))
    with pytest.raises(InputError, match="would cut sessions"):
        hourly | ope_beam.EvaluatePolicies(SESSIONS)


def clicks(minutes, **columns):
    """Of one user."""
    at = pa.array([None if minute is None else MARCH + 60 * minute for minute in minutes], pa.timestamp("s"))
    return changed(
        pa.table({"at": at}), **{"user_id": "ann", "reward": 1, "behavior_prob": 1, "target_prob": 1} | columns
    )


def test_done_ends_a_session_and_so_does_a_silence():
    result = evaluate(clicks([0, 1, 2, 3, 60], done=[False, True, False, False, False]), SESSIONS)
    assert result.run["counts"]["episodes_used"] == 3
    starts = ["00:00", "00:02", "01:00"]
    assert sorted(result.influential["episode_id"].to_pylist()) == [f"ann@2026-03-01 {s}:00.000000000Z" for s in starts]


@pytest.mark.parametrize("settings", [{}, FIT])
def test_sessions_may_be_marked_as_cut_off(settings):
    is_cut = LOG["is_last"].to_numpy() & (LOG["episode_id"].to_numpy() % 5 == 0)
    result = assert_like_explicit_ids(changed(LOG, truncated=is_cut), discount=0.9, **settings)
    assert result.run["counts"]["episodes_cut_off"] == is_cut.sum()


def test_an_invalid_row_rejects_only_its_session():
    rewards = np.where(np.arange(len(LOG)) < 20, np.nan, LOG["reward"])
    conflicts = changed(LOG[20:30], reward=-1.0)
    result = assert_like_explicit_ids(
        pa.concat_tables([changed(LOG, reward=rewards), conflicts]), max_invalid_fraction=1
    )
    assert result.run["counts"]["episodes_rejected"] == len(set(LOG["episode_id"][:30].to_pylist()))


def test_a_row_without_a_time_rejects_all_sessions_of_its_id():
    log = pa.concat_tables([clicks([0, 1, 90, None]), clicks([0, 90], user_id="bob")])
    with pytest.raises(InvalidEpisodes, match="3 of 5") as refusal:
        evaluate(log, SESSIONS)
    assert refusal.value.rejects["reason_code"].to_pylist() == ["untimed_row"] * 3 + ["empty"]


@pytest.mark.parametrize(("unit", "scale"), [("s", 1), ("s", 1.0), ("ms", 1000), ("ns", 10**9)])
def test_numbers_are_times_once_they_have_a_unit(unit, scale):
    log = changed(raw(LOG), at=LOG["second"].to_numpy() * scale)
    day = {"starts_in": ["2026-03-02", "2026-03-03"]}
    assert_same(evaluate(log, SESSIONS | day | {"time_unit": unit}), evaluate(LOG, day | {"time": "at"}))


@pytest.mark.parametrize(
    ("log", "settings", "message"),
    [
        (clicks([0]), {"session_gap": "30"}, "a number and its unit"),
        (clicks([0]), {"session_gap": 30}, "a number and its unit"),
        (clicks([0]), {"session_gap": "0m"}, "above 0"),
        (clicks([0]), {"time": None}, "needs `time=COLUMN`"),
        (clicks([0]), {"bandit": True}, "single events"),
        (clicks([0]), {"continuing": True}, "episodes end"),
        (clicks([0], user_id=None), {}, "'user_id' or 'episode_id'"),
        (clicks([0], at=MARCH), {}, "column 'at' holds plain numbers.*time_unit"),
        (clicks([0], at=MARCH * 1000), {"time_unit": "s"}, "too large for a time in s"),
        (clicks([None]), {}, "column 'at' is empty"),
    ],
)
def test_bad_input_is_refused(log, settings, message):
    with pytest.raises(InputError, match=message):
        evaluate(log, SESSIONS | settings)


def test_files_must_take_their_id_from_one_role(tmp_path):
    write(clicks([0]), tmp_path / "a.parquet")
    write(clicks([1], episode_id="phone"), tmp_path / "b.parquet")
    with pytest.raises(InputError, match="differ in their columns for the id"):
        evaluate(tmp_path, SESSIONS)


def test_a_gap_has_one_spelling():
    gaps = ["1.5h", "5400s", datetime.timedelta(minutes=90)]
    assert {Config(time="at", session_gap=gap).session_gap for gap in gaps} == {"90m"}


def between(log, start, end, column="second"):
    seconds = log[column].to_numpy() - MARCH
    return log.filter((start <= seconds) & (seconds < end))


def test_a_session_that_crosses_midnight_counts_once_and_whole(tmp_path):
    days = [["2026-03-01", "2026-03-02"], ["2026-03-02", "2026-03-03"]]
    for index, day in enumerate(days):
        with_neighbours = between(raw(LOG), (index - 1) * DAY, (index + 2) * DAY)
        evaluate(with_neighbours, SESSIONS | {"starts_in": day}).save(tmp_path / day[0])
    merged = merge([tmp_path / day[0] for day in days])
    assert_same_tables(merged.estimates, evaluate(between(LOG, 0, 2 * DAY, "start")).estimates)

    halves = [evaluate(between(raw(LOG), index * DAY, (index + 1) * DAY), SESSIONS) for index in (0, 1)]
    with pytest.raises(InputError, match=r"result 1 and result 2 each hold a part of one session, at 2026-03-01T23:"):
        merge(halves)


def test_two_days_of_one_user_are_other_episodes_however_alike():
    first = between(raw(LOG), 0, DAY, "start")
    again = changed(first, at=first["at"].to_numpy() + np.timedelta64(2, "D"))
    runs = [evaluate(log, SESSIONS) for log in (first, again, first)]
    assert merge(runs[:2]).run["counts"]["episodes_used"] == 2 * runs[0].run["counts"]["episodes_used"]
    with pytest.raises(InputError, match="same episodes"):
        merge(runs[::2])


BUSY = events(seed=1, users=2500, most_sessions=12, span=DAY)
HOURS = (5 * 3600, 11 * 3600)


def test_the_number_of_cut_sessions_is_estimated_however_the_log_is_divided():
    read = between(BUSY, *HOURS)
    all_rows = np.bincount(BUSY["episode_id"])
    rows_read = np.bincount(read["episode_id"], minlength=len(all_rows))
    cut = np.count_nonzero((rows_read > 0) & (rows_read < all_rows))
    whole, divided = (evaluate(raw(read), SESSIONS | {"partitions": count}).sums.tally for count in (1, 5))
    assert whole.session_edges == divided.session_edges
    assert whole.cut_sessions == pytest.approx(cut, rel=0.15)


def test_a_log_that_cuts_many_sessions_is_not_reliable_and_the_remedy_works():
    read = raw(between(BUSY, *HOURS))
    result = evaluate(read, SESSIONS)
    assert estimate(result, "pdis")["reason_code"] == "cut_sessions"

    (edges,) = result.sums.tally.session_edges
    assert edges.safe_starts[0] in result.run["warnings"][0]
    window = {"starts_in": edges.safe_starts}
    mended = evaluate(read, SESSIONS | window)
    assert estimate(mended, "pdis")["verdict"] == "reliable"
    assert_same_tables(mended.estimates, evaluate(BUSY, window | {"time": "at"}).estimates)


def test_a_small_segment_at_the_edge_is_judged_by_its_own_cut_sessions():
    """20,000 sessions of 4 events lie well within the log, and 30 have just begun when it ends."""
    user, event = np.divmod(np.arange(20_030 * 4), 4)
    is_late = user >= 20_000
    seconds = np.where(is_late, 10 * DAY, np.where(user == 0, 0, DAY + user)) + 60 * event
    log = {"user_id": user, "at": seconds.astype("datetime64[s]"), "reward": np.random.default_rng(0).random(len(user))}
    log = changed(pa.table(log), late=is_late, behavior_prob=0.5, target_prob=0.5)
    rows = evaluate(log, Config(time="at", session_gap="30m", segments=["late"])).estimates.to_pylist()
    codes = {row["segment_value"]: row["reason_code"] for row in rows if row["estimator"] == "logged"}
    assert codes == {None: "passed", "false": "passed", "true": "cut_sessions"}
