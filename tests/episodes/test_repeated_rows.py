"""Rows that were delivered twice count once."""

import pyarrow as pa
import pytest

from ope_beam import Config, evaluate
from tests.samples import assert_same_tables, changed, ragged_log


@pytest.mark.parametrize("settings", [{}, {"horizon": 2}, {"time": "step"}, {"time": "step", "horizon": 2}])
def test_identical_duplicates_are_dropped_and_counted(settings):
    log = ragged_log()
    result = evaluate(pa.concat_tables([log, log[:100], log[:10]]), Config(**settings, segments=["country"]))
    assert_same_tables(result.estimates, evaluate(log, Config(**settings, segments=["country"])).estimates)
    counts = result.run["counts"]
    assert counts["read"] == len(log) + 110 == counts["used"] + counts["duplicated"] + counts["past_horizon"]
    assert counts["duplicated"] == 110 or "horizon" in settings


def test_bandit_duplicates_need_an_event_id():
    log = changed(ragged_log(longest=1), step=None)
    twice = pa.concat_tables([log, log[:50]])
    plain = evaluate(twice, Config(bandit=True))
    assert plain.run["counts"]["used"] == 350
    assert any("Duplicate rows" in note for note in plain.run["assumptions"])
    result = evaluate(twice, Config(bandit=True, event_id="episode_id", partitions=3))
    assert result.run["counts"]["duplicated"] == 50
    assert_same_tables(result.estimates, evaluate(log, Config(bandit=True)).estimates)
