"""The bounds under an unlogged confounder, against a linear program and a slice of the calibration study."""

import dataclasses

import numpy as np
import pyarrow as pa
import pytest
from scipy.optimize import linprog

from benchmarks.calibration import confounding as study
from ope_beam import choose, evaluate, load, merge
from ope_beam.models.propensity import FITTED_PROBABILITY
from ope_beam.stages import Stages
from tests.samples import changed, one


def linear_program(log, config, strength):
    """How far down and up the lift can move, over every row's factor on its odds."""
    stages = Stages(config)
    batch = stages.assemble(stages.check([log]))
    stages.fit(stages.fit_sums(batch)).score(batch, stages.policies)
    sample_weights = np.ones(len(log)) if batch.sample_weights is None else batch.sample_weights
    fitted = batch[FITTED_PROBABILITY]
    probabilities = {policy: np.exp(batch.table[f"log_ratio:{policy}"]) for policy in batch.policies}
    gaps = probabilities["target"] - probabilities.get("old", 0)
    odds_terms = gaps * (1 - fitted) / fitted * sample_weights / sample_weights.sum()
    gains = odds_terms * (batch["reward:reward"] - batch["q:target"])
    totals = np.array([np.maximum(odds_terms, 0), np.minimum(odds_terms, 0)])
    limits = {"A_eq": totals, "b_eq": totals.sum(axis=1), "bounds": (1 / strength, strength)}
    return gains.sum() - linprog(gains, **limits).fun, -linprog(-gains, **limits).fun - gains.sum()


@pytest.mark.parametrize("strength", [1.3, 4])
@pytest.mark.parametrize("name", ["2, noisy rewards", "2, --baseline", "2, sample weights", "3, a mixed policy"])
def test_the_bounds_are_those_of_a_linear_program(name, strength):
    problem = dataclasses.replace(study.FAMILIES[name], rows=500 if "sample" in name else 240, rewards=study.noisy(1))
    log = problem.draw(np.random.default_rng(0))
    shifts = study.sensitivity_of(log, problem.config).shifts(strength)
    assert shifts == pytest.approx(linear_program(log, problem.config, strength), rel=1e-7)


def test_bins_that_hold_many_values_never_narrow_the_bounds():
    problem = study.Confounded(2, rows=3000, rewards=study.noisy(1))
    log = problem.draw(np.random.default_rng(0))
    log = changed(log, reward=np.asarray(log["reward"]) + 60 * (np.arange(3000) == 0))
    ratios = np.divide(study.sensitivity_of(log, problem.config).shifts(2), linear_program(log, problem.config, 2))
    assert (ratios > 1).all() and (ratios < 1.001).all()


def test_a_slice_of_the_study():
    reliable, plain, bounds = study.coverage("2, at the edge", 20)
    assert reliable >= 0.9 and plain == 0 and bounds == 1


@pytest.fixture(scope="module")
def problem():
    """The action 1 does nothing, but a confounder of strength 2 makes it look good."""
    return study.Confounded(2, rows=20_000, effect=0)


def test_the_limit_is_just_below_the_strength_that_made_up_the_lift(problem, tmp_path, cli):
    log = problem.draw(np.random.default_rng(0))
    result = evaluate(log, dataclasses.replace(problem.config, segments=["context"]))
    row = one(result.summary)
    assert row["decision"] == "better" and 1.8 < row["confounding_limit"] < 2
    assert result.estimates["confounding_limit"].null_count == len(result.estimates) - 2  # dr and sndr, overall
    assert choose(result, "reward")["confounding_limit"] == row["confounding_limit"]

    result.save(tmp_path)
    assert load(tmp_path).balance == result.balance
    words = "would have to change an action's odds by a factor of 1."
    assert words in repr(result) and words in cli("choose", tmp_path, "--best", "reward")[1]
    assert words.replace("'", "&#39;") in (tmp_path / "report.html").read_text()


def test_partitions_and_merged_runs_give_the_limit_of_one(problem):
    days = [problem.draw(np.random.default_rng(day)) for day in range(2)]
    log = pa.concat_tables(days)
    log = changed(log, episode_id=np.arange(len(log)))
    few, many = (one(evaluate(log, dataclasses.replace(problem.config, partitions=n)).summary) for n in (1, 5))
    merged = one(merge([evaluate(day, problem.config) for day in days]).summary)
    assert few["confounding_limit"] == pytest.approx(many["confounding_limit"], rel=1e-6)
    assert few["confounding_limit"] == pytest.approx(merged["confounding_limit"], rel=0.01)  # its fits differ


def test_an_inconclusive_decision_needs_no_confounder():
    problem = study.Confounded(1.01, effect=0, push=0, rewards=study.noisy(1))
    row = one(evaluate(problem.draw(np.random.default_rng(0)), problem.config).summary)
    assert (row["decision"], row["confounding_limit"]) == ("inconclusive", 1)


def test_episodes_have_no_limit_and_say_so(problem):
    log = changed(problem.draw(np.random.default_rng(0)), episode_id=np.arange(problem.rows), step=0)
    result = evaluate(log, dataclasses.replace(problem.config, bandit=False))
    assert one(result.summary)["decision"] == "better"
    assert result.estimates["confounding_limit"].null_count == len(result.estimates) and not len(result.balance)
    assert "computed only for bandit logs" in repr(result)
