"""The balance table."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit

from ope_beam import Config, evaluate
from ope_beam.models import propensity
from ope_beam.report.html import render
from tests.samples import assert_same_tables, changed, one

ROWS = 4000
SETTINGS = {"bandit": True, "fit": ["behavior"], "policies": {"any": "uniform:2"}}


@pytest.fixture(scope="module")
def log():
    """The logger looks at `x` and at the state, and not at `noise`."""
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, ROWS))
    state = rng.choice(["<b>", "old"], ROWS)
    action = (rng.random(ROWS) < expit(x + (state == "old") - 0.5)) * 1
    columns = {"x": x, "noise": noise + 1e4, "fixed": np.full(ROWS, 0.1), "state": state, "action": action}
    return pa.table(columns | {"reward": x + action, "episode_id": np.arange(ROWS), "kept": 1.0 + (x > 0)})


def test_weights_balance_what_the_logger_looked_at(log):
    result = evaluate(log, Config(**SETTINGS, features=["x", "noise", "fixed"]))
    assert set(result.balance["feature"].to_pylist()) == {"x", "noise", "state=<b>", "state=old"}
    taken = np.asarray(log["action"]) == 1
    for name in ("x", "noise"):
        values, row = np.asarray(log[name]), one(result.balance, action="1", feature=name)
        assert row["difference_before"] == pytest.approx((values[taken].mean() - values.mean()) / values.std(), 1e-5)
    assert one(result.balance, action="1", feature="x")["difference_before"] > 0.3
    assert np.abs(result.balance["difference_after"]).max() < 0.06

    before, after = result.plot("balance").data
    assert before.x[0] == np.abs(result.balance["difference_before"]).max() > 5 * after.x[0]
    assert '<section id="balance">' in render(result.tables, result.run)
    assert "(x) before weighting" in repr(result)


def test_counted_probabilities_balance_the_states_whatever_the_partitions(log):
    settings = SETTINGS | {"columns": {"sample_weight": "kept"}}
    whole, parts = (evaluate(log, Config(**settings, partitions=count)).balance for count in (1, 7))
    assert_same_tables(whole, parts)
    row, is_old, kept = one(whole, action="0", feature="state=old"), np.asarray(log["state"]) == "old", log["kept"]
    assert row["mean"] == pytest.approx(np.average(is_old, weights=kept))
    assert row["mean_before"] == pytest.approx(np.average(is_old, weights=(1 - np.asarray(log["action"])) * kept))
    assert row["difference_before"] < -0.1 and abs(row["difference_after"]) < 0.01


def test_only_the_commonest_states_are_compared(log, monkeypatch):
    monkeypatch.setattr(propensity, "MAX_COMPARED_STATES", 2)
    states = np.where(np.arange(ROWS) < 2000, np.arange(ROWS) % 2, np.arange(ROWS))
    assert set(evaluate(changed(log, state=states), SETTINGS).balance["feature"].to_pylist()) == {"state=0", "state=1"}


def test_missing_numbers_labels_and_vectors(log):
    x, is_missing = np.asarray(log["x"]), np.asarray(log["x"]) > 1
    log = changed(log, x=np.where(is_missing, np.nan, x), plan=log["state"], state=None, pair=np.c_[x, -x].tolist())
    balance = evaluate(log, Config(**SETTINGS, features=["x", "plan", "pair"], partitions=3)).balance
    names = {"x", "x is missing", "plan=<b>", "plan=old", "pair[0]", "pair[1]"}
    assert set(balance["feature"].to_pylist()) == names
    means = {name: one(balance, action="1", feature=name)["mean"] for name in names}
    assert means["x"] == pytest.approx(x[~is_missing].mean(), abs=1e-6)
    assert means["x is missing"] == pytest.approx(is_missing.mean())
    assert means["pair[1]"] == pytest.approx(-x.mean(), abs=1e-6)
