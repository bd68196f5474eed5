"""Policies given as tables and as code, and the support check."""

import threading

import numpy as np
import pyarrow as pa
import pytest
from sklearn.linear_model import LogisticRegression

from ope_beam import Config, InputError, evaluate, load
from ope_beam.simulation import Process, policy_table, target_columns, toward
from tests.samples import assert_same_tables, changed, one, write_files

RNG = np.random.default_rng(0)
PROCESS, BEHAVIOR = Process.random(RNG, 4, 3, stop=0.4), np.full((4, 3), 1 / 3)
TARGET = toward(BEHAVIOR, PROCESS.rewards, 0.4)
COLUMNS = PROCESS.log(RNG, BEHAVIOR, 600)
LOG = pa.table(COLUMNS | {"best": PROCESS.rewards.argmax(axis=1)[COLUMNS["state"]]})
TABLE = policy_table(TARGET)


def by_state(batch):
    return TARGET[batch["state"].to_numpy()]


def with_probabilities(policy):
    return evaluate(changed(LOG, **target_columns(COLUMNS, policy))).estimates


def under(source, log=LOG, **settings):
    return evaluate(log, Config(policies={"target": source}, **settings))


@pytest.mark.parametrize(
    ("source", "policy"),
    [
        (TABLE, TARGET),
        (TABLE.to_pandas().astype({"state": float, "action": str}), TARGET),
        (by_state, TARGET),
        (f"{__name__}:by_state", TARGET),
        ("uniform:3", BEHAVIOR),
        ("uniform:0..2", BEHAVIOR),
        ("uniform:2,0,1", BEHAVIOR),
        ("column:best", toward(BEHAVIOR, PROCESS.rewards, 1)),
        ("epsilon:0.6:column:best:3", TARGET),
        (("epsilon", 0.5, by_state), (TARGET + BEHAVIOR) / 2),
    ],
)
def test_a_policy_gives_the_logged_actions_probability(source, policy):
    assert_same_tables(under(source).estimates, with_probabilities(policy))


@pytest.mark.parametrize("named", [False, True])
def test_a_classifier_is_matched_by_its_classes(named):
    names, states = np.array(["up", "down", "left"]), LOG.select(["state"]).to_pandas()
    inputs = (lambda frame: frame) if named else (lambda frame: frame.to_numpy())
    model = LogisticRegression().fit(inputs(states), names[COLUMNS["action"]])
    expected = model.predict_proba(inputs(states.drop_duplicates().sort_values("state")))[:, [2, 0, 1]]
    found = under(model, changed(LOG, action=names[COLUMNS["action"]]), features=[] if named else ["state"])
    assert_same_tables(found.estimates, with_probabilities(expected))


def test_the_command_loads_a_policy_once(cli, tmp_path, monkeypatch):
    from ope_beam import stages

    loads, real = [], stages.load_policies
    monkeypatch.setattr(stages, "load_policies", lambda *given: loads.append(threading.get_ident()) or real(*given))
    flags = ["--policy", f"target={__name__}:by_state", "--fit", "q", "--partitions", 4]
    assert cli("evaluate", write_files(LOG, tmp_path / "log", 3), "--output", tmp_path / "out", *flags)[0] == 0
    assert len(loads) == 1
    assert_same_tables(load(tmp_path / "out").estimates, under(TABLE, fit=["q"]).estimates)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (TABLE[:-1], "state=3 sum to .*, not 1"),
        (TABLE[:-3], "rows with state=3, which .* does not list"),
        (pa.concat_tables([TABLE, TABLE[:1]]), "action 0 twice for state=0"),
        (changed(TABLE, prob=-1.0), "holds -1.0"),
        (TABLE.drop_columns("prob"), "'action' and 'prob'"),
        (TABLE.rename_columns({"state": "situation"}), "no column 'situation', which the policy 'target' names"),
        (lambda batch: 2 * by_state(batch), "sum to 1"),
        (lambda batch: by_state(batch)[:, 0], "probabilities of all actions"),
        (lambda batch: np.full((len(batch), 2), 0.5), "action '2'.*0 to 1"),
        (lambda batch: batch["missing"], "raised KeyError"),
        ("nowhere.at_all:policy", "Cannot load"),
        ("absent.csv", "No file matches"),
        ("epsilon:2:uniform:3", "between 0 and 1"),
        ("epsilon:0.1:column:best", "needs the list of actions"),
    ],
)
def test_bad_policies(source, message):
    with pytest.raises(InputError, match=message):
        under(source)


@pytest.mark.parametrize("source", [TABLE, by_state])
def test_unsupported_mass_and_who_carries_it(source):
    behavior = BEHAVIOR.copy()
    behavior[2] = [0.5, 0.5, 0]
    log = PROCESS.log(np.random.default_rng(1), behavior, 3000)
    log["from_2"] = (log["state"][:3000] == 2)[log["episode_id"]]
    result = under(source, log, behavior_table=policy_table(behavior), partitions=3, segments=["from_2"])
    mass = TARGET[2, 2] * np.mean(log["state"] == 2)
    assert (one(result.overlap)["unsupported_mass"], one(result.overlap)["verdict"]) == (
        pytest.approx(mass),
        "unidentified",
    )
    assert result.unsupported.to_pylist() == [
        {"policy": "target", "state": "state=2", "action": "2", "mass": pytest.approx(mass)}
    ]
    assert {row["verdict"] for row in result.estimates.to_pylist() if row["policy"] == "target"} == {"unidentified"}
    assert one(under(source, log).overlap)["unsupported_mass"] is None


def test_a_behavior_table_confirms_support_or_is_refused():
    result = under(TABLE, behavior_table=policy_table(BEHAVIOR))
    assert (one(result.overlap)["unsupported_mass"], len(result.unsupported)) == (0, 0)
    alone = under(TABLE, changed(LOG, behavior_prob=None), behavior_table=policy_table(BEHAVIOR))
    assert_same_tables(alone.estimates, result.estimates)
    with pytest.raises(InputError, match=r"`behavior_table` disagrees.*'behavior_prob' has 0.333"):
        under(TABLE, behavior_table=TABLE)
