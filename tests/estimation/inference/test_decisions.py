"""Decisions, headlines and the episodes that a decision needs."""

import numpy as np
import pytest

from ope_beam import Config, evaluate
from tests.estimation.logs import shop_log
from tests.samples import changed, estimate, ragged_log


def test_decisions_respect_costs_and_the_headline_rule():
    log = shop_log()
    for reward, decision in (("revenue", "better"), ("revenue:min", "worse")):
        row = estimate(evaluate(log, Config(bandit=True, rewards=[reward])), "snis")
        assert (row["headline"], row["decision"]) == (True, decision)

    def headline(log, **settings):
        rows = evaluate(log, Config(**settings)).estimates.to_pylist()
        return [row["estimator"] for row in rows if row["headline"] and row["segment_value"] in (None, "de")]

    assert headline(ragged_log(), segments=["country"]) == ["snpdis", "marginal_dr", "snpdis", "dr"]
    assert headline(changed(ragged_log(), u=None), rewards=["reward", "cost"]) == ["snpdis", "dr", "snpdis", "snpdis"]
    assert headline(ragged_log(), primary="is") == ["is", "is"]


def test_the_episodes_needed_give_that_power():
    config = Config(bandit=True, rewards=["revenue"], detect_lift=1.04 / 11.3)
    needed = estimate(evaluate(shop_log(), config), "snis")["episodes_needed"]
    runs = changed(shop_log(300 * needed, seed=1), shop=np.arange(300 * needed) % 300)
    rows = evaluate(runs, Config(bandit=True, rewards=["revenue"], segments=["shop"])).estimates.to_pylist()
    assert np.mean([row["lift_ci_low"] > 0 for row in rows if row["headline"]]) == pytest.approx(0.8, abs=0.07)


def test_a_lift_that_rests_on_one_row_gets_no_decision():
    log = changed(shop_log(), target_prob=[1.0] + [0.5] * 19_999)
    rows = evaluate(log, Config(bandit=True, rewards=["revenue"])).estimates.to_pylist()
    assert {row["decision"] for row in rows} == {"inconclusive"}
