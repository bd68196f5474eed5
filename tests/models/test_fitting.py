"""Fitted q, ratios and propensities, and state values, on exactly solved processes."""

from importlib.util import find_spec

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.tree import DecisionTreeRegressor

from benchmarks.fitted import rmse, study
from ope_beam import Config, InputError, evaluate, load
from ope_beam.models import sample, tabular_chain
from ope_beam.simulation import Process, policy_table, toward
from ope_beam.stages import Stages
from ope_beam.values import hashing
from pipelines.icu_sepsis import EPISODES, improved, sepsis
from tests.samples import assert_same_results, changed, estimate, log_of, one

RNG = np.random.default_rng(0)


PROCESS, BEHAVIOR = Process.random(RNG, 4, 3, stop=0.2), RNG.dirichlet([5, 5, 5], 4)


TARGET = toward(BEHAVIOR, PROCESS.rewards, 0.4)


POLICIES = {"new": policy_table(TARGET)}


INDICATORS = ["x1", "x2", "x3"]


FAMILIES = {
    "tabular": {},
    "linear": {"features": INDICATORS},
    "singular": {"features": [*INDICATORS, "x0", "tiny"]},
    "regressor": {"features": INDICATORS, "q_model": DecisionTreeRegressor(random_state=0), "folds": 2},
}


def simulated(episodes, horizon=None, seed=1):
    log = PROCESS.log(np.random.default_rng(seed), BEHAVIOR, episodes, horizon)
    return log | {f"x{state}": 1.0 * (log["state"] == state) for state in range(4)} | {"tiny": 1e-9 * log["state"]}


def assert_near(row, truth):
    assert abs(row["value"] - truth) < 3.5 * row["std_error"]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("discount", "horizon"), [(1, None), (0.7, None), (0.9, 3), (1, 1)])
def test_fits_recover_the_truth(family, discount, horizon):
    settings = {"discount": discount, "horizon": horizon, "bandit": horizon == 1, **FAMILIES[family]}
    result = evaluate(simulated(6000, horizon), Config(policies=POLICIES, fit=["q", "ratio"], **settings))
    truth, error = PROCESS.value(TARGET, discount, horizon), estimate(result, "marginal_dr")["std_error"]
    for name in ("dr", "marginal_dr"):
        assert_near(estimate(result, name), truth)
    for row in (estimate(result, "dm"), estimate(result, "mis")):
        assert row["value"] == pytest.approx(truth, abs=4 * error)
        assert (row["std_error"], row["ci_low"], row["lift_ci_low"], row["verdict"]) == (None, None, None, "unreliable")
    assert one(result.fits, measure="flow_residual")["value"] < 1e-9


@pytest.mark.parametrize("family", ["tabular", "linear", "regressor"])
def test_fits_ignore_row_order_and_partitioning(family, monkeypatch):
    monkeypatch.setattr(sample, "SAMPLE_STEPS", 500)
    log, config = pa.table(simulated(400)), {"policies": POLICIES, "fit": ["q", "ratio"], **FAMILIES[family]}
    shuffled = log.take(RNG.permutation(len(log)))
    assert_same_results(evaluate(shuffled, Config(**config, partitions=5)), evaluate(log, Config(**config)), rel=1e-7)


def scored(log, config, fitted_on):
    """The models' columns for `log`, from the models that `fitted_on` gives."""
    stages = Stages(config)
    models = stages.fit(stages.fit_sums(stages.assemble(stages.check([pa.table(fitted_on)]))))
    batch = stages.assemble(stages.check([pa.table(log)]))
    models.score(batch, stages.policies)
    return batch


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("unit", ["episode_id", "user"])
def test_no_episode_is_scored_by_a_model_that_saw_it(family, unit):
    log = simulated(300)
    log["user"] = log["episode_id"] // 10
    config = Config(policies=POLICIES, fit=["q"], cluster="user" if unit == "user" else None, **FAMILIES[family])
    spoiled = log | {"reward": log["reward"] + 1000 * (log[unit] == 7)}
    before, after = scored(log, config, log), scored(log, config, spoiled)
    own = before["episode_id"] // (10 if unit == "user" else 1) == 7
    assert np.allclose(before["q:new"][own], after["q:new"][own])
    assert not np.allclose(before["q:new"], after["q:new"])


@pytest.mark.parametrize("family", ["tabular", "linear"])
@pytest.mark.parametrize("horizon", [None, 3])
def test_the_flow_equation_holds_on_the_fitting_data(family, horizon):
    """Fold 0's model is applied to its own fitting data, by giving those episodes ids of fold 0."""
    log, g = simulated(2000, horizon), 0.9
    folds = hashing.buckets(np.arange(40_000, dtype=np.uint64), hashing.FOLD, 5)
    own = {name: values[folds[log["episode_id"]] != 0] for name, values in log.items()}
    own["episode_id"] = np.flatnonzero(folds == 0)[own["episode_id"]]
    batch = scored(own, Config(policies=POLICIES, fit=["ratio"], discount=g, horizon=horizon, **FAMILIES[family]), log)
    step, state, action = (own[name][batch.arrangement.order] for name in ("step", "state", "action"))
    level, u = step if horizon else 0 * step, batch["u:new"]
    if family == "tabular":  # a scored step counts itself as one more visit, but these are counted already
        _, pair, visits = np.unique((level * 4 + state) * 3 + action, return_inverse=True, return_counts=True)
        u = u * (1 + 1 / visits[pair])
    f = RNG.normal(size=(horizon or 1, 4, 3))
    expected = (f * TARGET).sum(axis=2)[level, state]
    flow = u @ (f[level, state, action] - g * batch.layout.following(expected))
    assert flow == pytest.approx(expected[step == 0].sum(), rel=1e-8)


def test_error_falls_as_one_over_root_n_and_intervals_cover():
    small, large = (study(PROCESS, BEHAVIOR, TARGET, episodes, 50)["marginal_dr"] for episodes in (500, 8000))
    assert rmse(small) / rmse(large) == pytest.approx(4, rel=0.3)
    _, reliable, covered = map(np.concatenate, zip(small, large))
    assert large[1].mean() > 0.9
    assert covered[reliable].mean() >= 0.9


def test_a_state_that_hides_what_the_logger_saw_is_flagged():
    log = simulated(20_000)
    mood = RNG.integers(0, 2, len(log["step"]))
    log["action"] = np.where(RNG.random(len(mood)) < 0.8, mood, 1 - mood)
    log |= {"behavior_prob": np.where(log["action"] == mood, 0.8, 0.2), "reward": RNG.normal(mood)}
    row = estimate(
        evaluate(log, Config(policies={"new": {"action": [0, 1], "prob": [0.1, 0.9]}}, fit=["q", "ratio"])),
        "marginal_dr",
    )
    assert row["lift_ci_low"] > 0  # though actions change nothing
    assert (row["decision"], "the state hides" in row["reason"]) == ("inconclusive", True)


def test_a_target_that_never_ends_by_the_counts_gives_a_finite_flagged_estimate():
    log = changed(log_of(*[[(1, 1)] * 3] * 200), target_prob=None, state="s", action=[0, 0, 1] * 200)
    row = estimate(
        evaluate(log, Config(policies={"p": {"action": [0, 1], "prob": [1, 0]}}, fit=["q", "ratio"])), "marginal_dr"
    )
    assert abs(row["value"]) < 1e5
    assert row["verdict"] == "unreliable"


def test_large_systems_are_solved_iteratively(monkeypatch):
    log, config = simulated(500), Config(policies=POLICIES, fit=["q", "ratio"])
    direct = evaluate(log, config)
    monkeypatch.setattr(tabular_chain, "_DIRECT_NODES", 0)
    assert estimate(evaluate(log, config), "marginal_dr")["value"] == pytest.approx(
        estimate(direct, "marginal_dr")["value"]
    )


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"target_prob": 0.3}, {"policies": {}, "fit": ["q", "ratio"]}, "probabilities of all actions"),
        ({"state": None}, {}, "features="),
        ({"done": None}, {"horizon": 100_000, "policies": {"p": "uniform:50"}}, "past the limit"),
        ({"done": None}, {"horizon": 100_000, "features": INDICATORS}, "fewer features"),
        ({"behavior_prob": None}, {}, "fit=.'behavior'"),
    ],
)
def test_refusals(columns, settings, message):
    with pytest.raises(InputError, match=message):
        evaluate(changed(pa.table(simulated(50)), **columns), Config(**{"policies": POLICIES, "fit": ["q"]} | settings))


@pytest.mark.skipif(not find_spec("icu_sepsis"), reason="needs the icu-sepsis package")
def test_sepsis():
    process, clinicians = sepsis()
    target = improved(process, clinicians)
    assert process.value(clinicians) == pytest.approx(0.7818, abs=5e-5)
    assert process.value(target) > 0.7818 + 0.02
    policies = {"improved": policy_table(target), "uniform": "uniform:25"}
    config = Config(policies=policies, behavior_table=policy_table(clinicians), fit=["q", "ratio"])
    result = evaluate(process.log(RNG, clinicians, EPISODES), config)
    assert estimate(result, "marginal_dr", policy="improved")["value"] == pytest.approx(
        process.value(target), abs=0.006
    )
    assert estimate(result, "marginal_dr", policy="uniform")["verdict"] == "unidentified"


@pytest.mark.parametrize("settings", [{}, {"partitions": 40}, {"q_model": "boosting", "folds": 2}])
def test_a_state_is_used_beside_the_features(settings):
    """The tier drives both the action and the reward, and mailing loses 0.05."""
    rng = np.random.default_rng(0)
    tier = rng.choice(["free", "gold", "rare"], 6000, p=[0.6, 0.398, 0.002])
    action = (rng.random(6000) < np.where(tier == "gold", 0.8, 0.2)) * 1
    log = {"tier": tier, "tenure": rng.normal(size=6000), "action": action}
    log["reward"] = rng.normal(1 + (tier == "gold") - 0.05 * action, 0.2)
    fits = {"fit": ["behavior", "q"], "features": ["tenure"], "columns": {"state": "tier"}}
    mail = {"mail": {"action": [0, 1], "prob": [0, 1]}}
    row = estimate(evaluate(log, Config(bandit=True, policies=mail, **fits, **settings)), "dr")
    assert (row["decision"], row["lift"]) == ("worse", pytest.approx(-0.05 * 0.56, abs=0.012))


def test_a_sparse_design_gives_the_dense_ones_fit(monkeypatch):
    log = simulated(1000)
    log |= {"x": np.sin(np.arange(len(log["state"]))), "sample_weight": 1.0 + log["episode_id"] % 3}
    config = Config(policies={"new": "uniform:3"}, fit=["q", "ratio"], features=["x"], discount=0.9)
    results = []
    for threshold in (0, np.inf):
        monkeypatch.setattr("ope_beam.models.linear_sums._SPARSE", threshold)
        result = evaluate(log, config)
        results.append([estimate(result, name)["value"] for name in ("dm", "dr", "mis")])
    assert results[0] == pytest.approx(results[1], rel=1e-7)


def test_a_state_with_too_many_values_for_a_fit_on_features_can_be_left_out():
    log = simulated(1000)
    log |= {"x": log["state"] * 1.0, "level": log["state"], "state": log["episode_id"]}
    settings = {"policies": {"new": "uniform:3"}, "fit": ["q"], "features": ["x"]}
    with pytest.raises(InputError, match=r"columns=\{'state': ''\}"):
        evaluate(log, Config(**settings))
    assert estimate(evaluate(log, Config(**settings, columns={"state": ""})), "dr")["value"] is not None


@pytest.mark.parametrize("fit", ["q", "ratio", "behavior"])
def test_an_empty_log_is_refused_before_any_fit(cli, tmp_path, fit):
    with pytest.raises(InputError, match="no rows"):
        evaluate([], Config(policies=POLICIES, fit=[fit]))
    (tmp_path / "log.csv").write_text("episode_id,step,state,action,reward,behavior_prob\n")
    status, text = cli(
        "evaluate", tmp_path / "log.csv", "--policy=p=uniform:2", "--fit", fit, "--output", tmp_path / "o"
    )
    assert (status, "no rows" in text) == (2, True)


approx = pytest.approx


def test_fitted_q_follows_the_targets_next_action():
    actions = np.random.default_rng(0).integers(0, 2, 8000)
    steps = np.arange(8000) % 2
    log = {"episode_id": np.arange(8000) // 2, "step": steps, "state": steps, "action": actions}
    log |= {"reward": (steps * actions).astype(float), "behavior_prob": np.full(8000, 0.5)}
    policy = {"state": [0, 1], "action": [0, 1], "prob": [1.0, 1.0]}
    assert estimate(evaluate(log, Config(policies={"p": policy}, fit=["q"])), "dm")["value"] == approx(1, abs=0.002)


def test_a_category_missing_from_one_file_keeps_its_meaning(cli, tmp_path):
    rng, pays = np.random.default_rng(0), {"a": 0.0, "b": 10.0, "c": 100.0}
    for name, states in (("first", ["a", "b", "c"]), ("second", ["c", "b"])):
        state, action = np.tile(states, 600 // len(states)), rng.choice(["left", "right"], 600)
        reward = [pays[s] * (a == "right") for s, a in zip(state, action)]
        table = pa.table({"state": pa.array(state).dictionary_encode(), "action": action, "reward": reward})
        pq.write_table(changed(table, behavior_prob=0.5), tmp_path / f"{name}.parquet")
    (tmp_path / "policy.csv").write_text("action,prob\nleft,0\nright,1\n")
    flags = ["--bandit", "--fit", "q", "--policy", f"p={tmp_path / 'policy.csv'}", "--segment", "state"]
    assert cli("evaluate", tmp_path / "*.parquet", "--output", tmp_path / "out", *flags)[0] == 0
    for state, value in pays.items():
        assert estimate(load(tmp_path / "out"), "dm", segment="state", segment_value=state)["value"] == approx(
            value, rel=0.01
        )
