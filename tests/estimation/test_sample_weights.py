"""Downsampled logs, against the definitions and against the log that they stand for."""

import numpy as np
import pyarrow as pa
import pytest

from ope_beam import Config, InvalidEpisodes, evaluate, merge
from ope_beam.simulation import Process, policy_table
from tests import reference
from tests.samples import assert_same_results, changed, estimate, one, ragged_log

SETTINGS = {"discount": 0.9, "rewards": ["reward", "cost:min"], "segments": ["country"], "clip": 1.1}


def weighted_log(seed=0, **options):
    log = ragged_log(seed, **options)
    return changed(log, sample_weight=1.0 + log["episode_id"].to_numpy() % 3)


def copied(log):
    """Each episode as many times as its weight says."""
    ids, weights = log["episode_id"].to_numpy(), log["sample_weight"].to_numpy()
    plain = changed(log, sample_weight=None)
    return pa.concat_tables(changed(plain, episode_id=ids * 3 + copy).filter(weights > copy) for copy in range(3))


def test_a_weight_counts_as_so_many_copies():
    config = Config(**SETTINGS, switch=1.2, shrink=3, estimators=["slate_independent"], risk=[0.2])
    ours, theirs = evaluate(weighted_log(), config), evaluate(copied(weighted_log()), config)
    for table, columns in [("estimates", ["value", "lift"]), ("overlap", ["mean_weight"]), ("risk", ["value"])]:
        for column in columns:
            np.testing.assert_allclose(ours.tables[table][column], theirs.tables[table][column], 1e-9, 1e-12)


@pytest.mark.parametrize("name", ["logged", "is", "pdis", "dr", "marginal_dr", "snis"])
def test_errors_follow_the_definition(name):
    log = weighted_log(1)
    episodes = reference.episodes_of(log)
    s = np.array([e[0]["sample_weight"] for e in episodes])
    x = np.array([reference.score("logged" if name == "snis" else name, e, 0.9) for e in episodes])
    if name == "snis":
        s = s * [reference.weight(e, len(e)) for e in episodes]
    mean = s @ x / s.sum()
    variance = s**2 @ (x - mean) ** 2 / s.sum() ** 2 * len(s) / (len(s) - 1)
    policy = "behavior" if name == "logged" else "target"
    row = estimate(evaluate(log, Config(discount=0.9, partitions=3)), name, policy=policy)
    assert (row["value"], row["std_error"]) == pytest.approx((mean, np.sqrt(variance)), rel=1e-9)


def test_the_effective_sample_has_the_weights_in_it():
    log = weighted_log(2)
    weights = np.array([e[0]["sample_weight"] * reference.weight(e, len(e)) for e in reference.episodes_of(log)])
    assert one(evaluate(log).overlap, policy="target")["ess"] == pytest.approx(weights.sum() ** 2 / (weights**2).sum())


@pytest.mark.parametrize("settings", [{}, {"cluster": "user"}, {"baseline": "other"}, {"risk": [0.2]}])
def test_constant_weights_change_nothing(settings):
    config = Config(**SETTINGS, **settings)
    assert_same_results(evaluate(changed(ragged_log(), sample_weight=20.0), config), evaluate(ragged_log(), config))


@pytest.mark.parametrize("features", [[], ["x"]])
def test_constant_weights_change_no_fit(features):
    rng = np.random.default_rng(0)
    log = Process.random(rng, 3, 2, 0.2).log(rng, np.full((3, 2), 0.5), 400)
    log["x"] = rng.normal(size=len(log["step"]))
    policies = {"new": policy_table(np.tile([0.3, 0.7], (3, 1)))}
    config = Config(policies=policies, fit=["q", "ratio"], features=features)
    assert_same_results(evaluate(changed(pa.table(log), sample_weight=7.0), config), evaluate(log, config), rel=1e-7)


def test_a_fit_undoes_the_downsampling():
    rng = np.random.default_rng(0)
    clicked = rng.random(200_000) < 0.04
    clicked = clicked[clicked | (rng.random(len(clicked)) < 0.05)]
    log = {"reward": clicked * 1.0, "sample_weight": np.where(clicked, 1, 20), "x": rng.normal(size=len(clicked))}
    log = changed(pa.table(log), state=0, action=0, behavior_prob=1.0)
    for models in ({}, {"features": ["x"]}, {"features": ["x"], "q_model": "boosting", "folds": 2}):
        result = evaluate(log, Config(bandit=True, policies={"p": "uniform:1"}, fit=["q"], **models))
        assert estimate(result, "dm")["value"] == pytest.approx(0.04, abs=0.005)


def test_weighted_runs_merge():
    log, config = weighted_log(3), Config(**SETTINGS, cluster="user")
    halves = [log.filter(log["episode_id"].to_numpy() % 2 == half) for half in (0, 1)]
    assert_same_results(merge([evaluate(half, config) for half in halves]), evaluate(log, config), rel=1e-8)


@pytest.mark.parametrize("bad", [0.0, -1.0, None, np.inf])
@pytest.mark.parametrize("bandit", [False, True])
def test_a_bad_weight_is_refused(bad, bandit):
    log = changed(ragged_log(episodes=20, longest=1), sample_weight=[bad] + [1.0] * 19)
    with pytest.raises(InvalidEpisodes, match="'sample_weight' is empty, or not a positive number"):
        evaluate(log, Config(bandit=bandit))


def test_only_the_first_steps_weight_counts():
    log = weighted_log(4)
    later_empty = pa.array(log["sample_weight"].to_numpy(), mask=log["step"].to_numpy() > 0)
    assert_same_results(evaluate(changed(log, sample_weight=later_empty)), evaluate(log))


def test_a_day_without_weights_merges_as_one_whose_weights_are_1():
    log, config = weighted_log(5), Config(**SETTINGS, baseline="other", ratios={"r": "reward/cost"}, risk=[0.2])
    is_plain = log["sample_weight"].to_numpy() == 1
    days = changed(log.filter(is_plain), sample_weight=None), log.filter(~is_plain)
    assert_same_results(merge([evaluate(day, config) for day in days]), evaluate(log, config), rel=1e-8)
