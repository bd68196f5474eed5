"""Which episodes count: `where`, `starts_in` and `reward_delay`."""

import numpy as np
import pytest

from ope_beam import Config, InputError, evaluate
from tests.samples import assert_same_tables, estimate, ragged_log
from tests.week import DAY, FIRST, day, week


@pytest.mark.parametrize("bandit", [False, True])
def test_where_keeps_whole_episodes_by_their_first_step(bandit):
    log = ragged_log(longest=1 if bandit else 8)
    first = [row for row in log.to_pylist() if row["step"] == 0]
    wanted = [
        row["episode_id"] for row in first if row["country"] != "us" and row["cost"] >= 0.5 and row["device"] == 1
    ]
    result = evaluate(
        log, Config(bandit=bandit, where=["country in de, 'fr'", "cost>=0.5", "device != 0"], partitions=3)
    )
    expected = evaluate(log.filter(np.isin(log["episode_id"], wanted)), Config(bandit=bandit))
    assert_same_tables(result.estimates, expected.estimates)
    counts = result.run["counts"]
    assert (counts["episodes_filtered"], counts["left_out"]) == (300 - len(wanted), len(log) - counts["used"])


def test_rewards_that_may_still_arrive_are_left_out():
    """Action 1 pays more, but a day later."""
    rng = np.random.default_rng(0)
    action, start = rng.integers(0, 2, 50_000), FIRST + rng.integers(0, 2 * 86400, 50_000)
    arrived = start + action * DAY <= FIRST + 2 * DAY
    log = {"timestamp": start, "reward": rng.normal(1 + 0.1 * action, 0.5) * arrived, "target_prob": 0.1 + 0.8 * action}
    log["behavior_prob"] = np.full(50_000, 0.5)
    assert estimate(evaluate(log, Config(bandit=True)), "snis")["decision"] == "worse"
    result = evaluate(log, Config(bandit=True, reward_delay="24h", as_of=f"{day(2)}T01:00+01:00"))
    assert estimate(result, "snis")["decision"] == "better"
    assert result.run["counts"]["episodes_immature"] == np.count_nonzero(start > FIRST + DAY)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"starts_in": ("yesterday", "today")}, "not a time"),
        ({"starts_in": (day(20), day(21))}, "No episode is left"),
        ({"starts_in": (day(0), day(1)), "columns": {"timestamp": "user"}}, "plain numbers"),
        ({"reward_delay": "7d"}, "go together"),
        ({"reward_delay": "a week", "as_of": day(7)}, "like 90m"),
        ({"where": ["country=de and device=1"]}, "one comparison per flag"),
    ],
)
def test_bad_selections(settings, message):
    with pytest.raises(InputError, match=message):
        evaluate(week(), Config(**settings))
