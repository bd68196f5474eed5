"""Published figures on the Open Bandit Dataset sample (Saito, Aihara, Matsutani and Narita 2020)."""

import os
from pathlib import Path

import pytest

from ope_beam import load
from tests.samples import estimate, one

DATA = Path(os.environ.get("OPE_BEAM_OBD", Path(__file__).parents[3] / "shared" / "data" / "obd"))
FLAGS = ["--bandit", "--reward", "click", "--column", "action=item_id", "--column", "behavior_prob=propensity_score"]
pytestmark = pytest.mark.skipif(
    not DATA.is_dir(), reason="the Open Bandit sample is absent; set OPE_BEAM_OBD to its folder"
)


def assert_cannot_tell(result):
    rows = [row for row in result.estimates.to_pylist() if row["policy"] != "behavior"]
    assert {row["decision"] for row in rows} == {"inconclusive"}
    assert all(row["lift_ci_low"] < 0 < row["lift_ci_high"] for row in rows if row["segment"] is None)


def test_thompson_sampling_from_the_uniform_log(cli, tmp_path):
    policy = ["--policy", f"thompson={DATA / 'thompson_all.csv'}", "--segment", "user_feature_0"]
    assert cli("evaluate", DATA / "random_all.csv", "--output", tmp_path, *FLAGS, *policy)[0] == 0
    result = load(tmp_path)
    plain, normalized = estimate(result, "is"), estimate(result, "snis")
    found = plain["value"], plain["std_error"], plain["lift_std_error"], normalized["value"]
    assert found == pytest.approx((0.00455288, 0.00208977, 0.00195922, 0.00477583), abs=5e-9)
    assert plain["value"] / estimate(result, "logged")["value"] == pytest.approx(1.198126, abs=5e-7)
    assert normalized["std_error"] == pytest.approx(0.002185, abs=5e-7)
    assert one(result.overlap)["ess"] == pytest.approx(1639.50, abs=0.005)
    assert one(result.influential, rank=1)["share"] == pytest.approx(0.43, abs=0.005)
    assert_cannot_tell(result)


def test_the_uniform_policy_from_the_thompson_log(cli, tmp_path):
    assert cli("evaluate", DATA / "bts_all.csv", "--output", tmp_path, *FLAGS, "--policy", "uniform=uniform:80")[0] == 0
    row = estimate(load(tmp_path), "is")
    assert row["lift"] + 1.96 * row["lift_std_error"] < 0  # the plain interval says "worse"
    assert_cannot_tell(load(tmp_path))
