"""Doing what a refusal says mends the run."""

import re
import shlex

import numpy as np
import pyarrow as pa
import pytest

from ope_beam import load
from tests.log_files import episode_rows, write
from tests.samples import changed, estimate, log_of

LOG = log_of([(1, 1)] * 4, [(1, 1)] * 3, [(1, 1)] * 2, action=0, state=0)  # its mean return is 3
ROWS = changed(LOG, episode_id=None, step=None)
LISTS = episode_rows(LOG)
STEPS = LOG["step"].to_numpy()
IN_FIRST = LOG["episode_id"].to_numpy() == 0
ENDS = np.append(STEPS[1:] == 0, True)


@pytest.fixture
def run(cli, tmp_path):
    """Gives the logged mean return, or the text of the refusal."""

    def evaluate(log, flags):
        path, output = write(log, tmp_path / "log.parquet"), tmp_path / "out"
        status, text = cli("evaluate", path, "--output", output, *shlex.split(flags))
        assert status in (0, 2), text
        return text if status else estimate(load(output), "logged")["value"]

    return evaluate


@pytest.mark.parametrize(
    ("log", "flags", "advice", "value"),
    [
        (LISTS, "", "--episode-rows", 3),
        (changed(LISTS, episode_id=None), "", "--episode-rows", 3),
        (changed(LISTS, reward=[4, 3, 2]), "", "--episode-rows", 3),
        (ROWS, "", "--bandit", 1),
        (changed(LOG, step=STEPS + 1), "", "--first-step 1", 3),
        (changed(LOG, step=STEPS + 5), "--partitions 3", "--first-step 5", 3),
        (changed(LOG, step=STEPS + 1), "--horizon 2", "--first-step 1", 2),
        (changed(LOG, step=STEPS + 1 * IN_FIRST), "", "--where 'step=0'", 2.5),
        (changed(LOG, step=STEPS + 9 * IN_FIRST), "--horizon 3", "--where 'step=0'", 2.5),
        (changed(LOG, step=None, t=STEPS + 1.0 + IN_FIRST), "--first-step 1 --column step=t", "--where 't=1'", 2.5),
        (changed(LOG, done=ENDS & ~IN_FIRST), "", "--horizon 4", 3),
        (changed(LOG, done=False), "--horizon 9 --partitions 3", "--horizon 2", 2),
        (changed(LOG, reward=np.where(IN_FIRST, np.nan, 1)), "", "--max-invalid-fraction 0.334", 2.5),
        (changed(LOG, step=STEPS + 1_700_000_000), "", "--time 'step'", 3),
        (changed(LOG, behavior_prob=-1.0), "", "--column behavior_logprob=behavior_prob", 3),
        (changed(LOG, target_prob_b=-1.0), "", "--column target_logprob_b=target_prob_b", 3),
        (changed(LOG, target_prob=1.5), "", "--densities", 3),
        (changed(LOG, q=1.0), "", "--column q=", 3),
        (changed(LOG, u="a user"), "", "--column u=", 3),
        (changed(LOG, done="maybe"), "", "--column done=", 3),
        (changed(LOG, user_id=0.5), "", "--column user_id=", 3),
        (changed(ROWS, event_id=0.5), "--bandit", "--column event_id=", 1),
        (LOG, "--policy target=uniform:1", "--column target_prob=", 3),
        (changed(LISTS, reward=[[0] + [1] * n for n in (4, 3, 2)]), "--episode-rows", "--skip-first reward", 3),
    ],
)
def test_the_flag_that_a_refusal_gives_mends_the_run(run, log, flags, advice, value):
    assert re.search(rf"{re.escape(advice)}[.,)\s]", run(log, flags))
    assert run(log, f"{flags} {advice}") == pytest.approx(value)


@pytest.mark.parametrize(
    ("log", "flags", "useless"),
    [
        (changed(LOG, step=STEPS + 1 * IN_FIRST), "", "--first-step"),
        (changed(LOG, step=STEPS + 2 + IN_FIRST), "", "--first-step"),
        (changed(LOG, step=STEPS + 1), "", "--where"),
        (changed(LOG, step=STEPS + 1), "", "--max-invalid-fraction"),
        (changed(LOG, done=ENDS & ~IN_FIRST), "", "--max-invalid-fraction"),
        (changed(LOG, reward=np.nan), "", "--max-invalid-fraction"),
        (changed(LOG, reward="high"), "", "reward=."),
        (changed(LOG, x=[["high"]] * 9), "--feature x", "--column"),
        (changed(LOG, target_prob=[[0.5, 0.5]] * 9), "", "--episode-rows"),
        (changed(ROWS, target_prob=[[0.5, 0.5]] * 9), "--bandit", "--episode-rows"),
        (changed(ROWS, target_prob=[[0.5, 0.5]] * 9, behavior_prob=[[0.1, 0.9]] * 9), "--bandit", "--episode-rows"),
        (changed(LOG, reward=[[1, 2]] * 9), "", "--episode-rows"),
        (changed(LISTS, reward=[[[1, 2]] * n for n in (4, 3, 2)]), "--episode-rows", "--episode-rows"),
    ],
)
def test_no_refusal_gives_a_flag_that_would_not_help(run, log, flags, useless):
    assert useless not in run(log, flags)


def test_lists_of_steps_under_bandit_need_the_other_flag(run):
    assert "give --episode-rows in place of --bandit" in run(LISTS, "--bandit")
    assert run(LISTS, "--episode-rows") == 3


def stored_probabilities(batch):
    return np.array(batch["target_prob"].to_pylist())


def test_lists_of_all_actions_probabilities_can_be_a_function(run):
    log = changed(ROWS, target_prob=pa.array([[0.25, 0.75]] * 9))
    assert "--policy target=probs:target_prob and --column target_prob=." in run(log, "--bandit")
    assert run(log, "--bandit --policy target=probs:target_prob --column target_prob=") == 1
    assert run(log, f"--bandit --policy p={__name__}:stored_probabilities --column target_prob= --overwrite") == 1
