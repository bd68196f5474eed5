"""Fits for each metric, and the baseline that ignores the action."""

import numpy as np
import pytest

from ope_beam import Config, InputError, evaluate
from tests.models.test_fitting import FAMILIES, POLICIES, simulated
from tests.samples import estimate


@pytest.mark.parametrize("family", ["tabular", "linear", "regressor"])
def test_a_later_metric_is_fitted_as_if_it_were_the_first(family):
    log = simulated(300)
    log["cost"] = log["state"] + np.random.default_rng(0).normal(size=len(log["step"]))
    settings = {"policies": POLICIES, "fit": ["q", "ratio"], **FAMILIES[family]}
    both, alone = (evaluate(log, Config(rewards=rewards, **settings)) for rewards in (["reward", "cost"], ["cost"]))
    for name in ("dr", "marginal_dr"):
        for figure in ("value", "std_error", "lift_ci_low"):
            assert estimate(both, name, metric="cost")[figure] == pytest.approx(estimate(alone, name)[figure], rel=1e-9)


def test_the_baseline_takes_out_what_the_features_explain():
    rng = np.random.default_rng(0)
    before, arm = rng.normal(size=20_000), rng.integers(2, size=20_000)
    log = {"before": before, "reward": 5 + 3 * before + 0.1 * arm + rng.normal(size=20_000)}
    log |= {"behavior_prob": np.full(20_000, 0.5), "target_prob": arm * 1.0, "target_prob_old": 1.0 - arm}
    result = evaluate(log, Config(bandit=True, fit=["q"], features=["before"], baseline="old"))
    row = estimate(result, "dr", policy="target")
    assert (row["headline"], row["decision"]) == (True, "better")
    assert row["lift_std_error"] == pytest.approx(2 / np.sqrt(20_000), rel=0.03)  # that of the noise alone
    assert row["lift"] == pytest.approx(0.1, abs=3 * row["lift_std_error"])


@pytest.mark.parametrize("feature", ["action", "reward", "target_prob"])
def test_a_feature_that_follows_the_action_is_refused(feature):
    log = {"action": [0, 1], "reward": [0.0, 1.0], "behavior_prob": [0.5, 0.5], "target_prob": [0.2, 0.8]}
    with pytest.raises(InputError, match="known only once the action is chosen"):
        evaluate(log, Config(bandit=True, fit=["q"], features=[feature]))


def test_a_feature_without_any_value_changes_no_fit():
    log = simulated(300, horizon=1)
    log["empty"] = np.full(300, np.nan)
    settings = {"bandit": True, "policies": POLICIES, "fit": ["q", "behavior"], "folds": 2}
    values = [
        estimate(evaluate(log, Config(**settings, features=each)), "dr")["value"] for each in (["x1"], ["x1", "empty"])
    ]
    assert values[0] == pytest.approx(values[1], rel=1e-3)
