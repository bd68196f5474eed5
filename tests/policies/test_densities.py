"""Policies over continuous actions, which give a density and draw from it."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from sklearn.tree import DecisionTreeRegressor

from benchmarks.smooth import PROBLEMS
from ope_beam import Config, InputError, evaluate, load
from ope_beam.stages import Stages
from tests.samples import assert_same_results, changed, estimate, write_files

TANK = PROBLEMS["tank, continuous with a horizon"]
TANK_TARGET = TANK.target
BANDIT = {"bandit": True, "densities": True}
TRUTH = -(0.5**2) - 0.3**2  # of `dose`: its mean is 0.5 from the best action


def doses(rows=4000):
    rng = np.random.default_rng(0)
    x, actions = rng.uniform(-1, 1, rows), rng.normal(0, 1.2, rows)
    log = {"x": x, "action": actions, "reward": rng.normal(-((actions - x) ** 2), 0.1)}
    return pa.table(log | {"episode_id": np.arange(rows), "behavior_prob": stats.norm(0, 1.2).pdf(actions)})


def dose(batch):
    return stats.norm(batch["x"].to_numpy() + 0.5, 0.3)


def test_without_a_model_it_is_as_a_column_of_densities():
    log = doses(500)
    by_column = evaluate(changed(log, target_prob_new=dose(log).pdf(log["action"])), BANDIT)
    assert_same_results(evaluate(log, BANDIT | {"policies": {"new": dose}}), by_column)


@pytest.mark.parametrize("policy", [dose, lambda batch: stats.Normal(mu=batch["x"].to_numpy())])
def test_a_distribution_without_the_setting_gets_a_hint(policy):
    with pytest.raises(InputError, match=r"returned a continuous distribution.*`densities=True`"):
        evaluate(doses(50), {"bandit": True, "policies": {"new": policy}})


@pytest.mark.parametrize("q_model", [None, DecisionTreeRegressor(min_samples_leaf=3, random_state=0)])
def test_a_model_of_the_action_finds_the_value_and_tightens_dr(q_model):
    settings = {"policies": {"new": dose}, "fit": ["q", "ratio"], "features": ["x"], "q_model": q_model}
    result = evaluate(doses(), BANDIT | settings)
    row = estimate(result, "dr")
    assert row["value"] == pytest.approx(TRUTH, abs=3 * row["std_error"])
    assert row["std_error"] < 0.6 * estimate(result, "is")["std_error"]
    assert estimate(result, "dm")["value"] == pytest.approx(TRUTH, abs=0.05)


def test_dr_is_unbiased_under_a_model_that_is_wrong():
    log = changed(doses(20_000), state="any")  # the model does not get x
    result = evaluate(log, BANDIT | {"policies": {"new": dose}, "fit": ["q"]})
    row = estimate(result, "dr")
    assert row["value"] == pytest.approx(TRUTH, abs=3 * row["std_error"])
    assert abs(estimate(result, "dm")["value"] - TRUTH) > 10 * row["std_error"]


def test_each_draw_follows_its_own_part_of_the_distribution():
    """So their mean of any q is right on average."""
    log = doses(5000)
    config = Config(**BANDIT, policies={"new": dose}, fit=["q"], features=["x"])
    drawn = np.array(Stages(config).check([log]).table["choice:new"].to_pylist())
    within_parts = dose(log).cdf(drawn.T).T * drawn.shape[1] - np.arange(drawn.shape[1])
    assert all(stats.kstest(part, "uniform").pvalue > 0.001 for part in within_parts.T)


def test_episodes_give_the_same_in_any_batches_and_through_beam(cli, tmp_path):
    log = TANK.log(np.random.default_rng(0))
    files = write_files(log.take(np.random.default_rng(0).permutation(len(log))), tmp_path / "log", 3)
    flags = f"--densities --horizon=6 --fit=q --fit=ratio --feature=x --policy=new={__name__}:TANK_TARGET"
    assert cli("evaluate", files, "--output", tmp_path / "run", "--partitions=3", *flags.split())[0] == 0
    result = evaluate(log, TANK.config())
    assert_same_results(load(tmp_path / "run"), result, rel=1e-7)
    row = estimate(result, "dr")
    assert row["ci_low"] < TANK.value(TANK.target, 50_000) < row["ci_high"]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_row_without_an_action_is_set_aside():
    log = doses(500)
    log = changed(log, action=[None, *log["action"].to_pylist()[1:]])
    settings = BANDIT | {"policies": {"new": dose}, "fit": ["q"], "features": ["x"], "max_invalid_fraction": 0.01}
    assert estimate(evaluate(log, settings), "dr") == pytest.approx(estimate(evaluate(log[1:], settings), "dr"))


def clipped(batch):
    return SimpleNamespace(logpdf=stats.norm.logpdf, ppf=lambda level: np.clip(stats.norm.ppf(level), -0.8, 0.8))


@pytest.mark.parametrize(
    ("policy", "settings", "message"),
    [
        (lambda batch: np.ones((len(batch), 1)), {}, "no method logpdf"),
        (lambda batch: stats.norm(np.zeros((len(batch), 1))), {}, "flat array"),
        (lambda batch: stats.norm(0, -1), {}, "scale above 0"),
        (lambda batch: batch["absent"], {}, "raised KeyError"),
        (clipped, {}, "truncnorm"),
        (("epsilon", 0.1, dose), {}, "no list of actions"),
        (dose, {"fit": ["q", "behavior"]}, "cannot fit a density"),
    ],
)
def test_refusals(policy, settings, message):
    with pytest.raises(InputError, match=message):
        evaluate(doses(50), BANDIT | {"policies": {"new": policy}, "fit": ["q"], "features": ["x"]} | settings)
