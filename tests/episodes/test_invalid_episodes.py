"""Bad rows and broken episodes."""

import re

import numpy as np
import pyarrow.parquet as pq
import pytest

from ope_beam import Config, InvalidEpisodes, evaluate, load
from tests.samples import assert_same_tables, changed, estimate, log_of, write_files

GOOD = log_of([(1, 1), (2, 1), (1, 1)], [(1, 2)], [(0.5, 3), (1, 1)], done=[False, False, True, True, False, True])


def with_first_episode(**columns):
    """`GOOD`, with other values in its first three rows."""
    return changed(GOOD, **{name: [*values, *GOOD[name].to_pylist()[3:]] for name, values in columns.items()})


@pytest.mark.filterwarnings("ignore:1 invalid")
@pytest.mark.parametrize(
    ("columns", "settings", "reason", "code"),
    [
        ({"reward": [1, None, 1]}, {}, "'reward' is empty or not finite", "not_finite"),
        ({"reward": [1, np.inf, 1]}, {}, "'reward' is empty or not finite", "not_finite"),
        ({"reward": [1, 9, 1]}, {"reward_range": (0, 3)}, "outside `reward_range`", "reward_out_of_range"),
        ({"reward": [2, 2, 2]}, {"return_range": (0, 5)}, "outside `return_range`", "return_out_of_range"),
        ({"target_prob": [0.1, 1.2, 0.1]}, {}, "'target_prob' is above 1", "probability_above_one"),
        ({"step": [0, 1, 3]}, {}, "gap", "gap"),
        ({"step": [0, 5, 6]}, {"horizon": 3}, "gap", "gap"),
        ({"step": [7, 8, 9]}, {"horizon": 3}, "step 0 is missing", "starts_late"),
        ({"step": [1, 2, 3]}, {}, "step 0 is missing", "starts_late"),
        ({"step": [0, 1, 1]}, {}, "two different rows", "same_step"),
        ({"step": [0, 2, 2]}, {}, "two different rows", "same_step"),
        ({"step": [0, 1.5, 2]}, {}, "whole number", "step_not_whole"),
        ({"step": [0, None, 2]}, {}, "empty or not finite", "not_finite"),
        ({"step": [-1, 0, 1]}, {}, "below the first step", "step_below_first"),
        ({"step": [5, 9, 9]}, {"time": "step"}, "same `time`", "same_time"),
        ({"done": [False, True, True]}, {}, "rows after done", "rows_after_done"),
        ({"done": [False, True, False]}, {"horizon": 2}, "rows after done", "rows_after_done"),
        ({"done": [False, False, False]}, {}, "neither ends", "cut_off"),
        ({"done": [False, False, False]}, {"horizon": 4}, "neither ends", "cut_off"),
        ({"done": [False, None, True]}, {}, "not true or false", "not_a_flag"),
    ],
)
def test_an_invalid_episode_is_refused_or_left_out_whole(columns, settings, reason, code):
    log = with_first_episode(**columns).take([4, 2, 0, 5, 1, 3])
    with pytest.raises(InvalidEpisodes, match=rf"(?s)1 of 3 episodes.*{re.escape(reason)}.*episode 0") as caught:
        evaluate(log, Config(**settings))
    assert set(caught.value.rejects["episode_id"].to_pylist()) <= {"0"}
    assert set(caught.value.rejects["reason_code"].to_pylist()) == {code}
    tolerant = evaluate(log, Config(**settings, max_invalid_fraction=0.34, partitions=2))
    assert_same_tables(tolerant.estimates, evaluate(GOOD.slice(3), Config(**settings)).estimates)
    counts = tolerant.run["counts"]
    assert (counts["used"], counts["rejected"] + counts["past_horizon"], counts["episodes_rejected"]) == (3, 3, 1)


def test_each_row_without_an_id_is_an_invalid_episode():
    with pytest.raises(InvalidEpisodes, match="3: column 'episode_id' is empty"):
        evaluate(with_first_episode(episode_id=[None] * 3), Config(partitions=2))


def test_an_episode_cut_at_the_horizon_needs_no_done():
    assert estimate(evaluate(with_first_episode(done=[False] * 3), Config(horizon=3)), "logged")["episodes"] == 3


def test_the_command_keeps_rejects_and_publishes_only_when_allowed(cli, tmp_path):
    log, out = write_files(with_first_episode(step=[0, 1, 3]), tmp_path / "log", files=2), tmp_path / "out"
    status, text = cli("evaluate", log, "--output", out)
    assert (status, [path.name for path in out.iterdir() if not path.name.startswith(".")]) == (2, ["rejects"])
    assert all(part in text for part in ("1: there is a gap", "episode 0, step 3", str(out / "rejects")))
    assert sorted(pq.read_table(out / "rejects")["step"].to_pylist()) == [0, 1, 3]
    assert cli("evaluate", log, "--output", out, "--max-invalid-fraction", ".4")[0] == 0
    assert len(pq.read_table(out / "rejects")) == len(load(out).rejects) == 3
    status, text = cli("evaluate", log, "--output", out, "--max-invalid-fraction", ".4")
    assert (status, "--overwrite" in text) == (2, True)
