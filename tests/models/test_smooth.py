"""The smooth model, on exactly solved processes and on states that are vectors."""

from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pyarrow as pa
import pytest

import ope_beam
from benchmarks.smooth import PROBLEMS, Coin, VectorProblem, steady
from ope_beam import Config, InputError, evaluate, load
from ope_beam.models import basis
from ope_beam.simulation import Process, policy_table, toward
from ope_beam.stages import Stages
from tests.samples import assert_same_results, changed, estimate, write_files

RNG = np.random.default_rng(0)
PROCESS, BEHAVIOR = Process.random(RNG, 4, 3, stop=0.2), RNG.dirichlet([5, 5, 5], 4)
TARGET = toward(BEHAVIOR, PROCESS.rewards, 0.4)
SMOOTH = {"policies": {"new": policy_table(TARGET)}, "fit": ["q", "ratio"], "q_model": "smooth", "features": ["x"]}
CLIFF = PROBLEMS["cliff, near target"]
CLIFF_TARGET = CLIFF.target


def simulated(episodes, horizon=None, process=PROCESS):
    """The states are points on a line, in no order of their worth."""
    log = process.log(np.random.default_rng(1), BEHAVIOR, episodes, horizon)
    return changed(pa.table(log), x=np.array([3.0, -1, 40, 7])[log["state"]])


def value(result, estimator, **where):
    return estimate(result, estimator, policy="new", **where)["value"]


@pytest.mark.parametrize(("discount", "horizon"), [(1, None), (0.7, None), (0.9, 3), (1, 1)])
def test_with_few_states_it_is_the_table(discount, horizon):
    log, settings = simulated(6000, horizon), {"discount": discount, "horizon": horizon, "bandit": horizon == 1}
    result = evaluate(log, SMOOTH | settings | {"columns": {"state": ""}})
    error = estimate(result, "marginal_dr")["std_error"]
    for name in ("dm", "mis", "dr", "marginal_dr"):
        assert value(result, name) == pytest.approx(PROCESS.value(TARGET, discount, horizon), abs=3.5 * error)
    table = evaluate(log, {"policies": SMOOTH["policies"], "fit": ["q"]} | settings)
    assert value(result, "dm") == pytest.approx(value(table, "dm"), abs=error)


def test_a_cut_is_no_end_and_ends_are_not_overcounted():
    """In windows of three steps, a third of the moves are lost to cuts, and none of the ends."""
    log = simulated(20_000)
    is_last = np.append(np.diff(log.sort_by("episode_id")["episode_id"]) != 0, True)
    log = changed(log.sort_by("episode_id"), done=is_last)
    log = log.filter(log["step"].to_numpy() < 3)
    result = evaluate(changed(log, truncated=log["step"].to_numpy() == 2), SMOOTH)
    for name in ("dm", "marginal_dr"):
        assert value(result, name) == pytest.approx(PROCESS.value(TARGET), rel=0.03)


@pytest.mark.parametrize("discount", [0.9, 1])
def test_a_process_that_never_ends(discount):
    endless = replace(PROCESS, moves=PROCESS.moves / PROCESS.moves.sum(axis=2, keepdims=True))
    log = changed(simulated(2000, 10, endless), done=None)
    row = estimate(evaluate(log, SMOOTH | {"continuing": True, "discount": discount}), "marginal_dr", policy="new")
    chain = np.einsum("sa,sat->st", TARGET, endless.moves)
    long_run = np.linalg.matrix_power(chain, 500)[0] @ (TARGET * endless.rewards).sum(axis=1)
    truth = long_run if discount == 1 else endless.value(TARGET, discount)
    assert row["value"] == pytest.approx(truth, abs=3.5 * row["std_error"])
    assert row["std_error"] < 0.05 * abs(truth)
    assert row["verdict"] == "unreliable"  # nothing unbiased sees past the log


def test_one_long_trajectory_gives_the_reward_per_step():
    problem = replace(PROBLEMS["wells, cut early"], time_limit=3000, episodes=1, target=steady(1), settings={})
    steps = list(problem.steps(problem.target, 2000, 150, np.random.default_rng(0)))
    truth = np.mean([step["reward"] for step in steps[100:]])
    log = changed(problem.log(np.random.default_rng(0)), done=None, truncated=None)
    row = estimate(evaluate(log, problem.config(continuing=True, folds=3)), "marginal_dr", policy="new")
    assert row["value"] == pytest.approx(truth, abs=0.06)
    assert truth - log["reward"].to_numpy().mean() > 0.12


def test_it_follows_a_curve_that_a_line_cannot():
    def move(x, actions, rng):
        rewards = np.where(actions, np.cos(2 * x[:, 0]), 0) + 0.1 * rng.normal(size=len(x))
        return 0.6 * x + 0.8 * rng.normal(size=x.shape), rewards, rng.random(len(x)) < 0.2

    problem = VectorProblem(move, steady(0), Coin(lambda x: 9 * np.cos(2 * x[:, 0])), 1, 1000)
    log, truth = problem.log(np.random.default_rng(0)), problem.value(problem.target, 40_000)
    assert value(evaluate(log, problem.config()), "dm") == pytest.approx(truth, rel=0.07)
    assert value(evaluate(log, problem.config(q_model=None)), "dm") < 0.6 * truth


def test_at_a_long_horizon_and_far_from_the_logger_q_stays_near_what_rewards_allow():
    problem = replace(PROBLEMS["wells, cut early"], target=steady(20), episodes=60, settings={"discount": 0.999})
    batch = scored(problem.log(np.random.default_rng(0)), Config(**problem.config()))
    assert -200 <= batch["q:new"].min() < batch["q:new"].max() <= 1200
    assert batch["u:new"].min() >= 0


def test_the_last_step_of_a_horizon_may_pay_alone():
    log = simulated(2000, 4, replace(PROCESS, moves=PROCESS.moves / 0.8))
    log = changed(log, reward=1.0 * (log["step"].to_numpy() == 3))
    assert value(evaluate(log, SMOOTH | {"horizon": 4}), "dm") == pytest.approx(1, abs=0.01)


def scored(log, config, fitted_on=None):
    stages, models = Stages(config), None
    for _ in range(stages.fit_passes):
        models = stages.fit(stages.fit_sums(stages.assemble(stages.check([fitted_on or log])), models))
    batch = stages.assemble(stages.check([log]))
    models.score(batch, stages.policies)
    return batch


def test_no_episode_is_scored_by_a_model_that_saw_its_rewards():
    log, config = CLIFF.log(np.random.default_rng(0), 150), Config(**CLIFF.config())
    spoiled = changed(log, reward=log["reward"].to_numpy() + 1000 * (log["episode_id"].to_numpy() == 7))
    before, after = scored(log, config), scored(log, config, spoiled)
    own = before["episode_id"] == 7
    assert np.array_equal(before["q:new"][own], after["q:new"][own])
    assert not np.allclose(before["q:new"], after["q:new"])


def test_row_order_partitions_and_beam_change_nothing(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(basis, "_SAMPLE_STEPS", 700)
    log = CLIFF.log(np.random.default_rng(0), 200)
    files = write_files(log.take(np.random.default_rng(0).permutation(len(log))), tmp_path / "log", 3)
    flags = f"--fit=q --fit=ratio --q-model=smooth --feature=x --policy=new={__name__}:CLIFF_TARGET --partitions=5"
    assert cli("evaluate", files, "--output", tmp_path / "run", *flags.split())[0] == 0
    assert_same_results(load(tmp_path / "run"), evaluate(log, CLIFF.config()), rel=1e-7)


def test_the_public_stages_make_both_passes(tmp_path):
    import apache_beam as beam

    log, config = simulated(100), Config(**SMOOTH)
    with beam.Pipeline("FnApiRunner") as pipeline:
        episodes = pipeline | beam.Create([log]) | ope_beam.CheckSteps(config) | ope_beam.GroupEpisodes(config)
        sums = episodes | ope_beam.SumEpisodes(config, episodes | ope_beam.FitModels(config))
        sums | ope_beam.Summarize(config) | beam.Map(lambda result: result.save(tmp_path / "run"))
    assert_same_results(load(tmp_path / "run"), evaluate(log, config), rel=1e-7)


def test_units_and_a_wild_feature_value_change_little():
    log = simulated(800)
    x = log["x"].to_numpy() + np.random.default_rng(0).normal(0, 0.3, len(log))
    settings = SMOOTH | {"columns": {"state": ""}}
    plain = value(evaluate(changed(log, x=x), settings), "dm")
    assert value(evaluate(changed(log, x=1e-9 * x + 1e-6), settings), "dm") == pytest.approx(plain, rel=1e-6)
    x[0] = 1e12
    assert value(evaluate(changed(log, x=x), settings), "dm") == pytest.approx(plain, rel=0.02)


def test_sample_weights_undo_a_downsampling_for_every_metric():
    log = simulated(12_000)
    ids, rewards = log["episode_id"].to_numpy(), log["reward"].to_numpy()
    is_thinned = np.bincount(ids, rewards)[ids] < np.median(np.bincount(ids, rewards))
    log = changed(log, steps=1.0, sample_weight=np.where(is_thinned, 4.0, 1)).filter(~is_thinned | (ids % 4 == 0))
    settings = SMOOTH | {"rewards": ["steps", "reward"]}
    result, truth = evaluate(log, settings), PROCESS.value(TARGET)
    for name in ("dm", "mis"):
        assert value(result, name, metric="reward") == pytest.approx(truth, rel=0.04)
        assert value(result, name, metric="steps") == pytest.approx(5, rel=0.04)
    assert value(evaluate(changed(log, sample_weight=None), settings), "dm", metric="reward") > 1.15 * truth


@pytest.mark.filterwarnings("ignore:The policy .new. lacks")
def test_an_action_that_the_policy_does_not_know_teaches_it_nothing():
    log = simulated(2000, 1)
    log = changed(log, reward=np.where(log["action"].to_numpy() == 2, 1000.0, log["action"].to_numpy()))
    result = evaluate(log, SMOOTH | {"bandit": True, "policies": {"new": "uniform:2"}})
    assert value(result, "dm") == pytest.approx(0.5, abs=0.01)


def test_a_dr_that_is_too_noisy_confirms_nothing():
    log = simulated(3000, process=replace(PROCESS, moves=PROCESS.moves / 0.8 * 0.93))
    result = evaluate(log, SMOOTH)
    marginal, unbiased = estimate(result, "marginal_dr"), estimate(result, "dr")
    assert unbiased["verdict"] == "reliable"
    assert unbiased["std_error"] > 2 * marginal["std_error"]
    assert marginal["reason_code"] == "unconfirmed"


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({}, {"policies": {"new": "uniform:33"}}, "at most 32 actions"),
        ({"done": None}, {"horizon": 100_000, "folds": 20}, "shorter"),
        (
            {"done": None, "step": 0, "episode_id": np.arange(500), "truncated": True},
            {"discount": 0.9},
            "after one step",
        ),
        ({"done": None, "truncated": np.arange(500) % 10 == 9}, {}, "no limit"),
        ({"done": None, "x": np.arange(500.0) // 10 % 2}, {"continuing": True}, "does not mix"),
    ],
)
def test_refusals(columns, settings, message):
    log = pa.table({"episode_id": np.arange(500) // 10, "step": np.arange(500) % 10, "action": np.arange(500) // 7 % 2})
    log = changed(log, **{"reward": 1.0, "behavior_prob": 0.5, "x": np.sin(np.arange(500))} | columns)
    with pytest.raises(InputError, match=message):
        evaluate(log, SMOOTH | {"policies": {"new": "uniform:2"}} | settings)


@pytest.mark.skipif(not find_spec("gymnasium"), reason="needs gymnasium")
def test_cartpole(monkeypatch):
    from pipelines import cartpole

    monkeypatch.setattr(cartpole, "EPISODES", 600)
    monkeypatch.setattr(cartpole, "ROLLOUTS", 1000)
    target = cartpole.TARGETS["good"]
    result = evaluate(cartpole.logged(seed=0), replace(cartpole.CONFIG, policies={"new": target}, folds=3))
    assert estimate(result, "marginal_dr", policy="new")["value"] == pytest.approx(cartpole.rolled_out(target), rel=0.1)
