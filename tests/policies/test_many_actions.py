"""Policies over many actions are worked on a slice at a time, and batches without a row do no harm."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

from ope_beam import Config, evaluate, load
from ope_beam.policies import distributions
from ope_beam.policies.distributions import Distribution, sparse
from ope_beam.policies.rules import _Mixed
from ope_beam.simulation import policy_table
from tests.log_files import write
from tests.samples import assert_same_results, changed

STATES, ACTIONS = 4, 40
RNG = np.random.default_rng(0)
TARGET = RNG.dirichlet(np.ones(ACTIONS), STATES)
BEHAVIOR = np.tile(np.append(np.full(ACTIONS - 2, 1 / (ACTIONS - 2)), [0, 0]), (STATES, 1))


def log_in_time_order(episodes, steps, actions=ACTIONS - 2):
    rows, rng = episodes * steps, np.random.default_rng(1)
    state = rng.integers(0, STATES, rows)
    log = {"episode_id": np.tile(np.arange(episodes), steps), "step": np.repeat(np.arange(steps), episodes)}
    log |= {"state": state, "x": state / 2, "action": rng.integers(0, actions, rows), "reward": rng.normal(state)}
    return changed(pa.table(log), behavior_prob=1 / actions)


def by_state(batch):
    return TARGET[batch["state"].to_numpy()]


def by_nothing(batch):
    return np.tile(TARGET[0], (len(batch), 1))


def narrow(batch):
    return np.tile([0.2, 0.3, 0.5], (len(batch), 1))


by_nothing.columns = []
pytestmark = pytest.mark.filterwarnings("ignore:The policy")
SETTINGS = [
    {"fit": ["q", "ratio"]},
    {"fit": ["q", "ratio"], "features": ["x"], "horizon": 2},
    {"fit": ["q"], "features": ["x"], "q_model": "sklearn.linear_model:Ridge"},
    {"behavior_table": policy_table(BEHAVIOR)},
    {"behavior_table": policy_table(BEHAVIOR), "action_categories": {"action": range(40), "kind": [0, 1] * 20}},
]


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize(
    ("source", "probs"),
    [
        (by_state, TARGET),
        (by_nothing, np.tile(TARGET[0], (STATES, 1))),
        (("epsilon", 0.2, by_state), 0.8 * TARGET + 0.2 / ACTIONS),
        (f"epsilon:0.2:column:state:{ACTIONS}", 0.8 * np.eye(STATES, ACTIONS) + 0.2 / ACTIONS),
    ],
)
def test_a_wide_policy_equals_its_table(monkeypatch, source, probs, settings):
    log = log_in_time_order(300, 3)
    log = pa.concat_tables([log, log[:20]])
    table = policy_table(probs)
    table = table.filter(table["prob"].to_numpy() > 0)
    expected = evaluate(log, Config(policies={"p": table}, **settings))
    monkeypatch.setattr(distributions.slices, "__defaults__", (1000,))
    found = evaluate(log, Config(policies={"p": source}, partitions=3, **settings))
    if "q_model" in settings:  # its one drawn action depends on the actions' order, and a table sorts them as text
        assert found.estimates["value"].to_numpy() == pytest.approx(expected.estimates["value"].to_numpy(), rel=0.04)
    else:
        assert_same_results(found, expected, rel=1e-6)


@pytest.mark.parametrize("source", ["by_state", "by_nothing"])
@pytest.mark.parametrize("exchange", ["spill", "shuffle"])
def test_a_wide_policys_inputs_pass_the_exchange(cli, tmp_path, source, exchange):
    log = log_in_time_order(300, 3)
    for step in range(3):
        names = pa.array([f"name {step}"] * 300).dictionary_encode()
        write(
            changed(log[300 * step : 300 * (step + 1)], name=names, tags=[[1]] * 300), tmp_path / f"log/{step}.parquet"
        )
    flags = ["--policy", f"p={__name__}:{source}", "--fit", "q", "--partitions", 3, "--exchange", exchange]
    status, text = cli("evaluate", tmp_path / "log", "--output", tmp_path / "out", "--horizon", 2, *flags)
    assert status == 0, text
    config = Config(policies={"p": globals()[source]}, fit=["q"], horizon=2)
    assert_same_results(load(tmp_path / "out"), evaluate(log, config))


@pytest.mark.parametrize("form", ["sparse", "dense", "computed"])
@pytest.mark.parametrize("cell_count", [2, 50])
def test_every_form_of_distribution_follows_its_definition(monkeypatch, form, cell_count):
    monkeypatch.setattr(distributions.slices, "__defaults__", (20,))
    rng, table = np.random.default_rng(0), np.array([[0.5, 0, 0.5, 0], [0, 1, 0, 0], [0, 0.2, 0, 0.8]])
    contexts, cells = rng.integers(0, 3, 30), rng.integers(0, cell_count, 30)
    stored = {"sparse": sparse(table), "dense": table, "computed": _Mixed(sparse(table), 0.2)}[form]
    probs = (0.8 * table + 0.05 if form == "computed" else table)[contexts]
    distribution, values = Distribution(pa.array(list("abcd")), stored, contexts), rng.normal(size=(cell_count, 4))
    means, uniform, taken = (probs * values[cells]).sum(axis=1), rng.random(30), rng.integers(-1, 4, 30)

    assert distribution.of(taken) == pytest.approx(probs[np.arange(30), taken] * (taken >= 0))
    assert distribution.mean(lambda rows, actions: values[cells[rows], actions]) == pytest.approx(means)
    assert distribution.drawn(uniform).tolist() == (probs.cumsum(axis=1) <= uniform[:, None]).sum(axis=1).tolist()
    entries, masses = distribution.within(cells), np.zeros((cell_count, 4))
    assert entries.mean(values[entries.cells, entries.actions]) == pytest.approx(means)
    np.add.at(masses, (entries.cells, entries.actions), entries.masses())
    assert masses == pytest.approx(np.eye(cell_count)[cells].T @ probs)


@pytest.mark.parametrize(
    "settings", [{}, {"fit": ["q"]}, {"fit": ["q"], "features": ["x"]}, {"behavior_table": "uniform:3000"}]
)
@pytest.mark.parametrize("source", [lambda batch: np.full((len(batch), 3000), 1 / 3000), "epsilon:0.1:column:g:3000"])
def test_memory_does_not_follow_rows_times_actions(source, settings):
    log = log_in_time_order(10_000, 1, actions=3000)
    log = changed(log, g=log["action"].to_numpy()[::-1])
    tracemalloc.start()
    try:
        evaluate(log, Config(bandit=True, policies={"p": source}, **settings))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 10_000 * 3000 / 3


def test_batches_that_lie_wholly_past_the_horizon():
    log, config = log_in_time_order(20_000, 30, actions=3), Config(policies={"p": narrow}, fit=["q"], horizon=5)
    assert_same_results(evaluate(log, config), evaluate(log[:100_000], config))


@pytest.mark.parametrize("source", [narrow, by_state, ("epsilon", 0.1, narrow), "column:action:3", "uniform:3"])
@pytest.mark.parametrize("settings", [{"horizon": 2}, {"bandit": True, "where": ["step<2"]}])
def test_files_of_which_no_row_counts(tmp_path, monkeypatch, source, settings):
    monkeypatch.setattr("ope_beam.stages._SMALL_TABLE", 0)
    log = log_in_time_order(100, 4, actions=3)
    for step in range(4):
        write(log[100 * step : 100 * (step + 1)], tmp_path / f"{step}.parquet")
    categories = {"action": range(40), "kind": [0, 1] * 20}
    settings = settings | {"behavior_table": "uniform:3", "action_categories": categories, "segments": ["state,x"]}
    config = Config(policies={"p": source}, partitions=3, **settings)
    assert_same_results(evaluate(tmp_path, config), evaluate(log[:200], config))
