"""`merge` tells that two runs share episodes, whatever their files are called."""

import numpy as np
import pyarrow as pa
import pytest

from ope_beam import Config, InputError, evaluate, merge
from tests.samples import changed, ragged_log

EVENTS = Config(bandit=True)


def day(seed, rows=5000, first_id=0):
    """Rare clicks and two weights: many rows are alike by chance."""
    rng = np.random.default_rng(seed)
    log = {"reward": rng.random(rows) < 0.02, "target_prob": rng.choice([0.4, 0.6], rows)}
    return changed(pa.table(log), behavior_prob=0.5, event_id=first_id + np.arange(rows))


@pytest.mark.parametrize("shared", [5000, 1000, 250])
@pytest.mark.parametrize("spell", [lambda ids: ids, lambda ids: ids.cast(pa.string())])
def test_runs_that_share_events_are_refused(shared, spell):
    first = day(0)
    second = pa.concat_tables([first[:shared], day(1, first_id=10**6)[shared:]])
    second = changed(second, event_id=spell(second["event_id"]))
    with pytest.raises(InputError, match="result 1 and result 2 hold some of the same episodes"):
        merge([evaluate(first, EVENTS), evaluate(second, EVENTS)])


def test_episodes_that_an_earlier_merge_holds_are_refused():
    first, second = ragged_log(0), ragged_log(1)
    week = merge([evaluate(first), evaluate(changed(second, episode_id=second["episode_id"].to_numpy() + 10**6))])
    with pytest.raises(InputError, match="same episodes"):
        merge([week, evaluate(first.sort_by("step"), Config(partitions=3))])


def test_ids_that_start_again_each_day_merge():
    assert merge([evaluate(day(seed), EVENTS) for seed in range(7)]).run["counts"]["used"] == 35_000


def test_a_whole_copy_shows_without_ids():
    first, second = (changed(day(seed), event_id=None) for seed in (0, 1))
    assert merge([evaluate(first, EVENTS), evaluate(second, EVENTS)]).run["counts"]["used"] == 10_000
    with pytest.raises(InputError, match="same episodes"):
        merge([evaluate(first, EVENTS), evaluate(first[::-1], EVENTS)])
    with pytest.raises(InputError, match="same episodes"):
        merge([merge([evaluate(first, EVENTS), evaluate(second, EVENTS)]), evaluate(second, EVENTS)])
