"""Paired errors, against the definitions, and a slice of `benchmarks/calibration/choosing.py`."""

import numpy as np
import pytest
from scipy.special import ndtri

from benchmarks.calibration import choosing
from ope_beam import Config, choose, evaluate


def log_of_bets(signs, reward):
    """Each policy multiplies a row's probability by 1 + sign / 2."""
    log = {f"target_prob_p{index}": 0.5 + own / 4 for index, own in enumerate(signs)}
    return log | {"reward": reward, "behavior_prob": np.full(len(reward), 0.5)}


@pytest.mark.parametrize("agreement", [0.5, 0.95])
def test_the_level_is_that_of_the_largest_of_correlated_errors(agreement):
    """Signs that agree with a common one so often give lifts whose correlation is (2 agreement - 1)^2."""
    rng, rows = np.random.default_rng(0), 10_000
    signs = rng.choice([-1, 1], rows) * np.where(rng.random((12, rows)) < agreement, 1, -1)
    choice = choose(evaluate(log_of_bets(signs, rng.normal(size=rows)), Config(bandit=True)), "reward")

    shared = (2 * agreement - 1) ** 2
    errors = shared**0.5 * rng.normal(size=(100_000, 1)) + (1 - shared) ** 0.5 * rng.normal(size=(100_000, 12))
    exact = np.quantile(np.abs(errors).max(axis=1), 0.95)
    assert ndtri((1 + choice["interval_confidence"]) / 2) == pytest.approx(exact, abs=0.06)


def test_policies_that_agree_on_the_few_clicks_are_not_taken_for_alike():
    rng, rows = np.random.default_rng(1), 4000
    signs = rng.choice([-1, 1], (12, rows))
    signs[:, :3] = 1
    choice = choose(evaluate(log_of_bets(signs, (np.arange(rows) < 3) * 1.0), Config(bandit=True)), "reward")
    assert choice["interval_confidence"] > 0.99
    assert (choice["policy"], len(choice["tied"])) == (None, 12)


def test_a_slice_of_the_study():
    name = "unrelated, 30 clicks"
    assert choosing.outcomes(name, choosing.HELD_OUT[name], False, 12).named == 0
    name = "grid, normal rewards"
    found = choosing.outcomes(name, choosing.HELD_OUT[name], True, 16)
    assert found.named > found.named_by_bonferroni
    assert found.best_is_tied == 1 and found.missed <= 1 / 16
