"""A tally keeps names whole, and is stored and merged without loss, also from format version 1."""

import itertools

import msgspec
import numpy as np
import pytest

from ope_beam import Config, InputError, evaluate, merge
from ope_beam.runs.migration.tally import tally_of_version_1
from ope_beam.runs.notes import NoteKind, assumptions_of
from ope_beam.tally import Tally
from tests.samples import changed, log_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ODD_NAMES = Config(
    policies={"new, better": "uniform:2"}, behavior_table="uniform:20", rewards=["net, done"], max_invalid_fraction=0.5
)
# The tally of `day(0)`, in the form of version 1.
VERSION_1 = {
    "counts": {"read": 3, "used": 2, "episodes_used": 2, "rejected": 1, "episodes_rejected": 1},
    "faults": {"column 'reward' is empty or not finite": 1},
    "examples": {
        "column 'reward' is empty or not finite": ["the input, episode 2, step 0, value NaN"],
        "actions unknown to new, better": ["2"],
    },
    "seen": {"unused columns": [], "actions of new, better": ["0", "1"], "actions logged of new, better": ["0"]},
    "facts": {
        "policy new, better": ["uniform:a3432e7d6d32ff77", "the input"],
        "columns": ["episode_id, policy:new, better, reward:reward, step", "the input"],
    },
}


def day(number):
    log = log_of([(1, 1)], [(1, 1)], [(1, np.nan)], action=[0, 2, 0], target_prob=None)
    log = changed(log, episode_id=np.arange(3) + 3 * number)
    return evaluate(log, Config(policies={"new, better": "uniform:2"}, max_invalid_fraction=0.5))


def test_a_name_may_hold_a_comma():
    result = evaluate(log_of([(1, 1)], action=0, **{"net, done": 1.0, "target_prob_a, b": 0.05}), ODD_NAMES)
    tally = result.sums.tally
    assert tally.policies == ["a,_b", "new, better", "target"]
    assert tally.logged_policies == ["a,_b", "target"]
    assert "done" not in tally.columns


def test_storing_and_the_order_of_merging_change_nothing():
    tallies = [day(number).sums.tally for number in range(3)]
    total = Tally.merged(tallies)
    assert all(Tally.merged(order) == total for order in itertools.permutations(tallies))
    assert msgspec.json.decode(msgspec.json.encode(total), type=Tally) == total


def test_a_tally_of_version_1_merges_with_todays():
    old, new = day(0), day(1)
    expected = merge([old, new]).run
    old.sums.tally = tally_of_version_1(VERSION_1)
    merged = merge([old, new]).run
    assert merged["invalid"] == expected["invalid"] == {"column 'reward' is empty or not finite": 2}
    assert merged["warnings"] == expected["warnings"]


def test_a_kernel_policy_of_version_1_keeps_its_note():
    stored = VERSION_1 | {"facts": {"policy k": ["kernel:x:2", "the input"]}}
    assert NoteKind.SMOOTHED_POLICY in {note.kind for note in assumptions_of(tally_of_version_1(stored), Config())}


def test_runs_may_differ_only_in_the_columns_that_are_ignored():
    with_ids, without = (
        evaluate(log, Config(bandit=True)).sums.tally for log in (log_of([(1, 1)]), log_of([(1, 1)], episode_id=None))
    )
    with pytest.raises(InputError, match=r"differ in their columns: monday has episode_id, .*but tuesday has policy"):
        Tally.merged([with_ids.comparable("monday", []), without.comparable("tuesday", [])])
    merged = Tally.merged([with_ids.comparable("monday", ["episode_id"]), without.comparable("tuesday", [])])
    assert merged.counts["used"] == 2
