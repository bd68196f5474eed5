"""What the user pointed at is used, or the run says that it was not. It also says what it assumed."""

import numpy as np
import pytest

from ope_beam import evaluate
from tests.log_files import decisions, write
from tests.samples import changed

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LOG = decisions(action=np.arange(100) % 2, x=np.arange(100) % 3, y=1.0)
NAMED = changed(LOG, target_prob=None, target_prob_new=0.5)


def evenly(batch):
    return np.full((len(batch), 2), 0.5)


@pytest.mark.parametrize(
    ("log", "settings", "words"),
    [
        (LOG, {"columns": {"state": "x"}}, "'state=x'"),
        (LOG, {"columns": {"state": "x"}, "policies": {"p": evenly}}, "'state=x'"),
        (LOG, {"columns": {"target_position": "x"}}, "'target_position=x'"),
        (LOG, {"columns": {"q_nwe": "x", "v_nwe": "y"}}, "'q_nwe=x', 'v_nwe=y'"),
        (LOG, {"columns": {"q": "x", "v": "y", "state": "action"}, "fit": ["q"]}, "'q=x', 'v=y'"),
        (LOG, {"columns": {"q_values": "x"}}, "'q_values=x'"),
        (LOG, {"columns": {"candidates": "x"}}, "'candidates=x'"),
        (LOG, {"features": ["x"]}, "--feature 'x' was not used"),
        (changed(LOG, q_values=[[1, 2]] * 100), {}, "columns 'q_values' were not used"),
        (changed(NAMED, q=1.0, v=1.0), {}, "columns 'q', 'v' were not used"),
        (changed(NAMED, q_nwe=1.0, v_nwe=1.0), {}, "columns 'q_nwe', 'v_nwe' were not used"),
    ],
)
def test_what_no_setting_uses_gets_one_warning(log, settings, words):
    (warning,) = evaluate(log, {"bandit": True} | settings).run["warnings"]
    assert words in warning


@pytest.mark.parametrize(
    ("log", "settings"),
    [
        (changed(NAMED, v=1), {"segments": ["v"]}),
        (changed(NAMED, v_max=1.0), {}),
        (changed(NAMED, q=1.0, v=1.0), {"columns": {"q_new": "q", "v_new": "v"}}),
        (changed(NAMED, q=1.0, v=1.0), {"columns": {"q": "", "v": ""}}),
        (changed(LOG, target_prob_values=0.5, q_values=1.0, v_values=1.0), {}),
        (changed(LOG, candidates=2), {"policies": {"p": evenly}, "features": ["x"]}),
        (LOG, {"columns": {"state": "y"}, "policies": {"p": {"state": [1, 1], "action": [0, 1], "prob": [0.5, 0.5]}}}),
    ],
)
def test_what_is_used_or_ignored_gets_none(log, settings):
    assert evaluate(log, {"bandit": True} | settings).run["warnings"] == []


RANKED = changed(LOG, episode_id=np.arange(100) // 2, step=np.arange(100) % 2, target_position=[1, None] * 50)


def test_weights_and_position_bias_are_among_the_assumptions():
    assumptions = str(evaluate(changed(RANKED, sample_weight=2.0), {"position_bias": [1, 0.5]}).run["assumptions"])
    assert "weighted by sample_weight" in assumptions
    assert "its position (1, 0.5)" in assumptions
    assert "Support was not checked" not in assumptions


def test_check_shows_positions_ratios_and_vectors(cli, tmp_path):
    path = write(changed(RANKED, vector=[[1.5, 2]] * 100), tmp_path / "log.parquet")
    status, text = cli("check", path, "--position-bias=1,0.5", "--ratio=rate=reward/steps")
    assert (status, "target_position (target)" in text, "Nothing looks wrong" in text) == (0, True, True)
    status, text = cli("check", path, "--fit=q", "--feature=vector")
    assert (status, "[1.5, 2.0]" in text) == (0, True)


def test_check_weighs_the_ratios_of_a_downsampled_log(cli, tmp_path):
    is_rare = np.arange(1000) < 100
    log = decisions(1000, target_prob=np.where(is_rare, 0.1, 0.9), sample_weight=np.where(is_rare, 9.0, 1.0))
    path = write(log, tmp_path / "log.parquet")
    assert "Nothing looks wrong" in cli("check", path, "--bandit")[1]
    assert "average 1.64" in cli("check", path, "--bandit", "--column=sample_weight=")[1]
