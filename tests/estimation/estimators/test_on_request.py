"""The estimators that are computed on request: against their definitions, the truth and their limits."""

import math
import statistics

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from ope_beam import Config, evaluate, merge
from ope_beam.estimation.estimators.catalog import ESTIMATORS
from tests import reference
from tests.estimation.logs import (
    CATEGORY,
    EVERYTHING,
    LOGGER,
    TARGET,
    G,
    full_log,
    residual,
)
from tests.samples import assert_same_results, changed, estimate, ragged_log

approx = pytest.approx


def corrected(e, weigh):
    return e[0]["v"] + sum(G**t * weigh(reference.weight(e, t)) * residual(e, t) for t in range(len(e)))


def per_decision(e, weight_at):
    return sum(G**t * weight_at(e[: t + 1]) * e[t]["r"] for t in range(len(e)))


def chance(steps, column):
    return math.prod(row[column] for row in steps)


def category_ratio(row):
    alike = [action for action in range(4) if CATEGORY[action] == CATEGORY[row["action"]]]
    return sum(TARGET[action] for action in alike) / sum(LOGGER[action] for action in alike)


SCORES = {
    "switch_dr": lambda e: corrected(e, lambda w: w * (w <= 1.3)),
    "shrunk_dr": lambda e: corrected(e, lambda w: 4 * w / (w * w + 4)),
    "slate_whole": lambda e: reference.score("is", e, G),
    "slate_cascade": lambda e: reference.score("pdis", e, G),
    "slate_independent": lambda e: per_decision(e, lambda steps: steps[-1]["rho"]),
    "slate_pseudo_inverse": lambda e: (sum(row["rho"] for row in e) - len(e) + 1) * reference.returns(e, G),
    "balanced": lambda e: per_decision(
        e, lambda s: chance(s, "aim") / (0.75 * chance(s, "behavior_prob") + 0.25 * chance(s, "second"))
    ),
    "mips": lambda e: per_decision(e, lambda steps: math.prod(map(category_ratio, steps))),
}


@pytest.fixture(scope="module")
def everything():
    return full_log(), evaluate(full_log(), Config(**EVERYTHING, switch=1.3, shrink=4, partitions=3))


@pytest.mark.parametrize("name", SCORES)
def test_equals_its_definition(everything, name):
    log, result = everything
    episodes, row = reference.episodes_of(log, "aim"), estimate(result, name)
    scores = list(map(SCORES[name], episodes))
    lifts = [score - reference.returns(e, G) for score, e in zip(scores, episodes)]
    expected = statistics.fmean(scores), reference.error(scores), reference.error(lifts)
    assert (row["value"], row["std_error"], row["lift_std_error"]) == approx(expected, rel=1e-9)


def test_every_estimator_merges_and_ignores_partitioning():
    config = {**EVERYTHING, "switch": "auto", "shrink": "auto", "clip": "auto"}
    log = full_log(1)
    whole = evaluate(log, Config(**config, partitions=4))
    with_probabilities = {name for name, each in ESTIMATORS.items() if each.reported} - {"pbm"}
    assert set(whole.estimates["estimator"].to_pylist()) == with_probabilities
    halves = (log.filter(log["episode_id"].to_numpy() % 2 == half) for half in (0, 1))
    assert_same_results(merge([evaluate(half, Config(**config)) for half in halves]), whole, rel=1e-7)


def test_none_is_computed_unless_asked_for():
    names = set(evaluate(ragged_log()).estimates["estimator"].to_pylist())
    assert names == {"logged", "is", "pdis", "snis", "snpdis", "dm", "dr", "sndr", "mis", "marginal_dr"}
    with pytest.warns(UserWarning, match="switch_dr was not computed"):
        evaluate(changed(ragged_log(), q=None, v=None), Config(switch=5))


@pytest.mark.parametrize(
    ("name", "settings", "limit"),
    [
        ("switch_dr", {"switch": 1e9}, "dr"),
        ("switch_dr", {"switch": 1e-9}, "dm"),
        ("shrunk_dr", {"shrink": 1e15}, "dr"),
        ("shrunk_dr", {"shrink": 1e-15}, "dm"),
        ("clipped_pdis", {"clip": 1e9}, "pdis"),
        ("balanced", {"loggers": {"behavior_prob": 1}}, "pdis"),
        ("mips", {"action_categories": {"action": range(4), "kind": range(4)}}, "pdis"),
        ("mips", {"action_categories": {"action": range(4), "kind": [0] * 4}}, "logged"),
        ("slate_independent", {"horizon": 1}, "is"),
        ("slate_pseudo_inverse", {"horizon": 1}, "is"),
    ],
)
def test_limits(name, settings, limit):
    result = evaluate(full_log(), Config(**EVERYTHING | settings))
    assert estimate(result, name)["value"] == approx(estimate(result, limit)["value"], rel=1e-9)


def assert_recovers(row, truth, within=0.05):
    assert abs(row["value"] - truth) < 3.5 * row["std_error"] < within * abs(truth)


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("slate_whole", "joint"),
        ("slate_cascade", "cascade"),
        ("slate_independent", "own"),
        ("slate_pseudo_inverse", "total"),
    ],
)
def test_slates_recover_the_truth(name, model):
    """Three positions, each filled with item 1 half of the time; the target shows it 70% of the time."""
    rng = np.random.default_rng(0)
    items = rng.integers(0, 2, (40_000, 3))
    rewards, truth = {
        "joint": (items * items[:, [2, 2, 0]], 3 * 0.49),
        "cascade": (np.cumprod(items, axis=1), 0.7 + 0.49 + 0.343),
        "own": (items * [1, 0.5, 0.25], 0.7 * 1.75),
        "total": (items.sum(axis=1, keepdims=True) * [0, 0, 1], 2.1),
    }[model]
    episode, step = np.indices(items.shape).reshape(2, -1)
    log = {"episode_id": episode, "step": step, "reward": rewards.ravel(), "target_prob": 0.3 + 0.4 * items.ravel()}
    row = estimate(evaluate(changed(pa.table(log), behavior_prob=0.5), Config(primary=name)), name)
    assert_recovers(row, truth)
    assert (row["headline"], row["decision"]) == (True, "better")


@pytest.mark.parametrize(("kernel", "variance"), [("", 1), (":epanechnikov", 0.2)])
def test_kernel_smoothing(kernel, variance):
    rng = np.random.default_rng(0)
    aim, action = rng.uniform(-1, 1, 100_000), rng.normal(0, 1.5, 100_000)
    log = {
        "aim": aim,
        "action": action,
        "reward": 2 - (action - aim) ** 2,
        "behavior_prob": stats.norm.pdf(action, 0, 1.5),
    }
    result = evaluate(log, Config(bandit=True, densities=True, policies={"p": f"kernel:aim:0.2{kernel}"}))
    x = (action - aim) / 0.2
    density = (0.75 * np.maximum(1 - x**2, 0) if kernel else stats.norm.pdf(x)) / 0.2
    assert estimate(result, "is")["value"] == approx(np.mean(density / log["behavior_prob"] * log["reward"]), rel=1e-9)
    assert_recovers(estimate(result, "snis"), 2 - variance * 0.2**2)  # which tends to the unsmoothed 2
    assert any("smoothed" in note for note in result.run["assumptions"])


def test_balanced_needs_only_the_loggers_joint_support():
    rng = np.random.default_rng(0)
    first, second, own = np.array([0.5, 0.5, 0]), np.array([0, 0.1, 0.9]), np.arange(40_000) % 4 == 0
    action = np.where(own, rng.choice(3, 40_000, p=second), rng.choice(3, 40_000, p=first))
    log = {"reward": rng.normal(action), "a": first[action], "b": second[action], "target_prob": np.full(40_000, 1 / 3)}
    result = evaluate(
        log | {"behavior_prob": np.where(own, log["b"], log["a"])}, Config(bandit=True, loggers={"a": 0.75, "b": 0.25})
    )
    assert_recovers(estimate(result, "balanced"), 1)
    assert [estimate(result, name)["verdict"] for name in ("balanced", "is")] == ["reliable", "unreliable"]


@pytest.mark.parametrize("random_embedding", [False, True])
def test_mips_reaches_actions_that_were_never_logged(random_embedding):
    rng, actions = np.random.default_rng(0), np.arange(200)
    logger, target = (actions < 100) / 100, np.where(actions % 2, 0.008, 0.002)
    action = rng.choice(200, 40_000, p=logger)
    flip = 0.2 * random_embedding
    kind = action % 2 ^ (rng.random(40_000) < flip)
    table = {"action": actions, "kind": actions % 2}
    if random_embedding:
        table = {
            "action": np.tile(actions, 2),
            "kind": np.r_[actions % 2, 1 - actions % 2],
            "prob": np.repeat([0.8, 0.2], 200),
        }
    tables = {
        "policies": {"p": {"action": actions, "prob": target}},
        "behavior_table": {"action": actions, "prob": logger},
    }
    with pytest.warns(UserWarning, match="never shows"):
        result = evaluate(
            {"action": action, "kind": kind, "reward": rng.normal(kind)},
            Config(bandit=True, action_categories=table, **tables),
        )
    assert_recovers(estimate(result, "mips"), 0.8 * (1 - flip) + 0.2 * flip)
    assert [estimate(result, name)["verdict"] for name in ("mips", "is")] == ["reliable", "unidentified"]


def test_categories_from_a_file(tmp_path, everything):
    (tmp_path / "kinds.csv").write_text("Action;kind\n" + "".join(f"{i};{kind}\n" for i, kind in enumerate(CATEGORY)))
    result = evaluate(everything[0], Config(**EVERYTHING | {"action_categories": tmp_path / "kinds.csv"}))
    assert estimate(result, "mips")["value"] == approx(estimate(everything[1], "mips")["value"])
