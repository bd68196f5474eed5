"""With windows and triggers, each episode counts once and whole, or the pipeline is refused as it is built."""

import pickle
import uuid

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.test_stream import TestStream as Stream
from apache_beam.transforms import trigger
from apache_beam.transforms.window import FixedWindows, GlobalWindows, Sessions, SlidingWindows, TimestampedValue

import ope_beam
from ope_beam import Config, EvaluatePolicies, InputError, evaluate
from tests.samples import assert_same_results, changed, ragged_log

HOUR = 3600
_LOG = ragged_log(episodes=90, longest=4).drop_columns(["q", "v", "u", "target_prob_other"])
_STEPS = _LOG["step"].to_numpy()
_STARTS = _LOG["episode_id"].to_numpy() * 7919 % (2 * HOUR)
# Steps are 15 minutes apart, so many episodes cross an edge, and the third hour has only their later rows.
LOG = changed(_LOG, start=_STARTS, at=_STARTS + 900 * _STEPS, state=_STEPS % 2, action=_LOG["device"])
LOG = changed(LOG, event=np.arange(len(LOG)))
JOIN = {"join_on": ["event"], "no_outcome": "zero"}
DECISIONS = LOG.drop_columns("reward")
OUTCOMES = changed(LOG.select(["event", "reward"]), at=LOG["at"].to_numpy() + np.arange(len(LOG)) % 4 * HOUR - 600)
pytestmark = pytest.mark.filterwarnings("ignore:.*(outcomes|invalid)")


def stored(pipeline, log, label="Log"):
    rows = pipeline | label >> beam.Create(log.to_pylist(), reshuffle=False)
    return rows | f"Time{label}" >> beam.Map(lambda row: TimestampedValue(row, row["at"]))


def streamed(pipeline, log, label="Log", late=()):
    """Half an hour at a time. The `late` rows come after all the others."""
    stream, halves = Stream(), log["at"].to_numpy() // (HOUR // 2)
    for half in np.unique(halves).tolist():
        stream.advance_watermark_to(half * HOUR // 2)
        stream.add_elements([TimestampedValue(row, row["at"]) for row in log.filter(halves == half).to_pylist()])
    stream.advance_watermark_to(10 * HOUR).add_elements([TimestampedValue(row, row["at"]) for row in late])
    return pipeline | label >> stream.advance_watermark_to_infinity()


def new_pipeline(source):
    if source is streamed:
        return beam.Pipeline("BundleBasedDirectRunner", PipelineOptions(["--streaming", "--allow_unsafe_triggers"]))
    return beam.Pipeline("FnApiRunner", PipelineOptions([]))


@pytest.fixture
def hourly(tmp_path):
    """Gives each window's hour with its result, in order."""

    def keep(result, window=beam.DoFn.WindowParam):
        (tmp_path / uuid.uuid4().hex).write_bytes(pickle.dumps((window.start.micros // 10**6 / HOUR, result)))

    def run(source, log, config, outcomes=None, windows=None, **more):
        windows = windows or FixedWindows(HOUR)
        with new_pipeline(source) as pipeline:
            logs = source(pipeline, log, **more) | beam.WindowInto(windows)
            if outcomes is not None:
                later = source(pipeline, outcomes, "Outcomes") | "Also" >> beam.WindowInto(windows)
                logs = {"decisions": logs, "outcomes": later}
            (logs | EvaluatePolicies(config)).results | beam.Map(keep)
        return sorted((pickle.loads(path.read_bytes()) for path in tmp_path.iterdir()), key=lambda pair: pair[0])

    return run


def assert_by_hour(results, log, config, column="start", hours=(0, 1)):
    assert [hour for hour, _ in results] == list(hours)
    for hour, result in results:
        expected = evaluate(log.filter(log[column].to_numpy() // HOUR == hour), config)
        assert_same_results(result, expected)
        for count in ("used", "episodes_used", *([] if config.horizon else ["read"])):
            assert result.run["counts"][count] == expected.run["counts"][count]


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        (stored, {}),
        (stored, {"time": "at"}),
        (stored, {"time": "at", "horizon": 2, "exchange": "shuffle"}),
        (stored, {"horizon": 2, "where": ["country!=us"]}),
        (stored, {"fit": ["q"], "policies": {"target": "uniform:2"}, "columns": {"target_prob": ""}}),
        (streamed, {}),
        (streamed, {"horizon": 2, "segments": ["country"]}),
        (streamed, {"fit": ["q"], "policies": {"target": "uniform:2"}, "columns": {"target_prob": ""}}),
    ],
)
def test_an_episode_belongs_whole_to_the_window_of_its_start(hourly, source, settings):
    config = Config(partitions=3, **settings)
    assert_by_hour(hourly(source, LOG, config), LOG, config)


@pytest.mark.parametrize("source", [stored, streamed])
def test_an_id_that_starts_again_is_another_episode(hourly, source):
    first = LOG.filter(_STARTS < HOUR)
    again = changed(first, **{name: first[name].to_numpy() + 2 * HOUR for name in ("start", "at")})
    log = pa.concat_tables([first, again])
    assert_by_hour(hourly(source, log, Config(partitions=2)), log, Config(), hours=(0, 2))


@pytest.mark.parametrize("source", [stored, streamed])
def test_a_bandit_row_counts_in_each_of_its_windows(hourly, source):
    results = hourly(source, LOG, Config(bandit=True, partitions=2), windows=SlidingWindows(2 * HOUR, HOUR))
    hours = LOG["at"].to_numpy() // HOUR
    expected = [(hour, np.isin(hours, [hour, hour + 1]).sum()) for hour in (-1, 0, 1, 2)]
    assert [(hour, result.run["counts"]["used"]) for hour, result in results] == expected


@pytest.mark.parametrize(("bandit", "column", "hours"), [(False, "start", (0, 1)), (True, "at", (0, 1, 2))])
def test_an_outcome_counts_in_the_window_of_its_decision(hourly, bandit, column, hours):
    results = hourly(stored, DECISIONS, Config(bandit=bandit, partitions=3, **JOIN), OUTCOMES)
    assert_by_hour(results, LOG, Config(bandit=bandit), column, hours)


def test_what_is_wrong_in_all_windows_is_an_error(hourly):
    with pytest.raises(Exception, match=r"None of the \d+ outcomes matches"):
        hourly(stored, DECISIONS, Config(partitions=1, **JOIN), changed(OUTCOMES, event="other"))
    with pytest.raises(Exception, match="No episode is left"):
        hourly(stored, LOG, Config(partitions=1, where=["country=nowhere"]))


def test_rows_that_come_after_their_window_has_closed_give_no_second_result(hourly):
    late = changed(LOG.filter(_STEPS == 0)[:5], episode_id=np.arange(5) + 10**6).to_pylist()
    assert_by_hour(hourly(streamed, LOG, Config(partitions=2), late=late), LOG, Config())


def test_a_stream_goes_on_after_a_window_with_invalid_episodes(hourly, caplog):
    caplog.set_level("ERROR", "ope_beam")
    log = changed(LOG, reward=np.where(_STARTS.min() == _STARTS, np.nan, LOG["reward"]))
    assert_by_hour(hourly(streamed, log, Config(partitions=2)), LOG, Config(), hours=[1])
    assert "The window from 1970-01-01T00:00:00Z has no result. 1 of" in caplog.text


def test_a_streamed_episode_that_outlasts_two_windows_stops_the_job(hourly):
    with pytest.raises(Exception, match="goes on past the window after its first"):
        hourly(streamed, LOG, Config(partitions=1), windows=FixedWindows(900))


def firing(when, mode=trigger.AccumulationMode.ACCUMULATING, windows=None, **more):
    return {"windowfn": windows or FixedWindows(HOUR), "trigger": when, "accumulation_mode": mode, **more}


@pytest.mark.parametrize("settings", [{}, {"bandit": True, "event_id": ""}])
@pytest.mark.parametrize(
    ("source", "windowing"),
    [
        (streamed, firing(trigger.AfterWatermark(early=trigger.AfterCount(10)))),
        (streamed, firing(trigger.AfterWatermark(late=trigger.AfterCount(1)), allowed_lateness=HOUR)),
        (streamed, firing(trigger.Repeatedly(trigger.AfterCount(10)), trigger.AccumulationMode.DISCARDING)),
        (streamed, firing(trigger.Repeatedly(trigger.AfterProcessingTime(5)), windows=GlobalWindows())),
        (stored, firing(trigger.Repeatedly(trigger.AfterCount(10)), windows=GlobalWindows())),
        (streamed, {"windowfn": FixedWindows(HOUR), "allowed_lateness": HOUR}),
        (streamed, {"windowfn": GlobalWindows()}),
        (stored, {"windowfn": Sessions(600)}),
    ],
)
def test_windows_that_do_not_fire_once_are_refused_and_the_remedy_builds(source, windowing, settings):
    log = source(new_pipeline(source), LOG[:5]) | beam.WindowInto(**windowing)
    with pytest.raises(InputError, match=r"WindowInto\(beam.window.FixedWindows"):
        log | "Refused" >> EvaluatePolicies(Config(**settings))
    log = source(new_pipeline(source), LOG[:5]) | beam.WindowInto(**windowing)
    mended = log | "Mend" >> beam.WindowInto(FixedWindows(HOUR)) | EvaluatePolicies(Config(**settings))
    assert mended.results.windowing.triggerfn == trigger.DefaultTrigger()


def test_the_watermark_alone_is_a_trigger_that_fires_once(hourly):
    windowing = beam.Windowing(FixedWindows(HOUR), trigger.AfterWatermark(), trigger.AccumulationMode.ACCUMULATING)
    assert_by_hour(hourly(streamed, LOG, Config(partitions=2), windows=windowing), LOG, Config())


@pytest.mark.parametrize(
    ("source", "windows", "outcome_windows", "settings", "message"),
    [
        (stored, SlidingWindows(2 * HOUR, HOUR), None, {}, "could cut an episode"),
        (streamed, FixedWindows(HOUR), None, {"time": "at"}, "cut an episode"),
        (streamed, FixedWindows(HOUR), FixedWindows(HOUR), JOIN, "may come after"),
        (stored, FixedWindows(HOUR), GlobalWindows(), JOIN, "different windows"),
        (stored, SlidingWindows(2 * HOUR, HOUR), SlidingWindows(2 * HOUR, HOUR), JOIN, "could cut a decision"),
    ],
)
def test_windows_that_could_cut_unseen_are_refused(source, windows, outcome_windows, settings, message):
    pipeline = new_pipeline(source)
    logs = source(pipeline, LOG[:5]) | beam.WindowInto(windows)
    if outcome_windows:
        outcomes = source(pipeline, OUTCOMES[:5], "Outcomes") | "Also" >> beam.WindowInto(outcome_windows)
        logs = {"decisions": logs, "outcomes": outcomes}
    with pytest.raises(InputError, match=message):
        logs | EvaluatePolicies(Config(**settings))


def test_fixed_windows_merge_into_a_longer_one(hourly):
    results = hourly(stored, LOG, Config(partitions=2))
    assert_same_results(ope_beam.merge([result for _, result in results]), evaluate(LOG))
