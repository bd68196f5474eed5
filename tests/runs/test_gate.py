"""`gate` in Python, on a result or a folder."""

import json

import pytest

from ope_beam import Config, InputError, evaluate, gate
from ope_beam.runs.folder import RunFolder
from tests.estimation.logs import shop_log
from tests.samples import changed


@pytest.fixture(scope="module")
def result():
    """The lift is 0.25, or 50%."""
    log = {"reward": [1, 0] * 100, "behavior_prob": [0.5, 0.5] * 100, "target_prob": [0.75, 0.25] * 100}
    return evaluate(log, {"bandit": True})


def test_a_result_a_folder_and_the_command_give_one_decision(cli, tmp_path, result):
    tests = ["reward>0", "reward<50%"]
    decision = gate(result, "target", tests)
    assert [check["outcome"] for check in decision["requirements"]] == ["passed", "inconclusive"]
    result.save(tmp_path)
    stored = tmp_path / "decision.json"
    assert gate(tmp_path, "target", tests) == decision == json.loads(stored.read_text())
    stored.unlink()
    assert cli("gate", tmp_path, "--policy", "target", *(f"--require={test}" for test in tests))[0] == 4
    assert json.loads(stored.read_text()) == decision


def test_only_or_equal_accepts_the_intervals_very_end(result):
    low = gate(result, "target", "reward>0")["requirements"][0]["ci_low"]
    outcomes = [gate(result, "target", f"reward{sign}{low!r}")["outcome"] for sign in (">=", ">", "<=", "<")]
    assert outcomes == ["passed", "inconclusive", "inconclusive", "failed"]


@pytest.mark.parametrize(
    ("policy", "tests", "message"),
    [
        ("target", [], "at least one test"),
        ("target", "reward", "Cannot read the test 'reward'"),
        ("target", "profit>0", "names no metric"),
        ("nobody", "reward>0", "The result has no policy 'nobody'"),
    ],
)
def test_bad_calls(result, policy, tests, message):
    with pytest.raises(InputError, match=message):
        gate(result, policy, tests)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    log, folder = changed(shop_log(), target_prob_far=0.01), tmp_path_factory.mktemp("run")
    RunFolder(folder).publish(evaluate(log, Config(bandit=True, rewards=["revenue", "complaints:min"])))
    return folder


@pytest.mark.parametrize(
    ("policy", "requirements", "status"),
    [
        ("target", ["revenue>0", "complaints<+2%"], 0),
        ("target", ["revenue > 5%", "complaints>=-0.02"], 0),
        ("target", ["revenue>0", "complaints<0"], 4),
        ("target", ["revenue>20%", "complaints<0"], 3),
        ("target", ["revenue<1e-3"], 3),
        ("far", ["revenue>-1000"], 4),
        ("nobody", ["revenue>0"], 2),
        ("target", ["profit>0"], 2),
        ("target", ["revenue"], 2),
    ],
)
def test_gate(cli, run, policy, requirements, status):
    found, text = cli("gate", run, "--policy", policy, *(f"--require={each}" for each in requirements))
    assert found == status, text
    if status != 2:
        decision = json.loads((run / "decision.json").read_text())
        assert decision["outcome"] == {0: "passed", 3: "failed", 4: "inconclusive"}[status]
        assert [check["requirement"] for check in decision["requirements"]] == requirements
