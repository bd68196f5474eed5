"""`choose`, in Python and as a command. `benchmarks/calibration/choosing.py` measures how often it is right."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from ope_beam import InputError, choose, evaluate, gate, load, merge
from tests.samples import changed, one, ragged_log

STORED = Path(__file__).parents[1] / "stored"
SETTINGS = {"bandit": True, "rewards": ["revenue", "complaints:min"]}
SHARES = {"none": 0.1, "some": 0.7, "most": 0.8, "all": 1.0}


def offers(rows=6000, seed=0):
    """An offer earns 1 more and draws 0.3 more complaints. Each policy makes one with its chance in `SHARES`."""
    rng = np.random.default_rng(seed)
    made = rng.random(rows) < 0.5
    log = {"revenue": rng.normal(5 + made), "complaints": rng.normal(3 + 0.3 * made, 0.2), "made": made}
    log |= {f"target_prob_{name}": np.where(made, share, 1 - share) for name, share in SHARES.items()}
    return pa.table(log | {"behavior_prob": np.full(rows, 0.5), "episode_id": seed * rows + np.arange(rows)})


@pytest.fixture(scope="module")
def result():
    return evaluate(offers(), SETTINGS)


def test_the_best_is_named_with_an_interval_between_the_plain_one_and_bonferronis(result):
    choice = choose(result, "revenue")
    assert (choice["policy"], choice["tied"], choice["paired"]) == ("all", ["all"], True)
    assert [each["policy"] for each in choice["candidates"]] == ["all", "most", "some", "none"]
    plain = one(result.summary, policy="all", metric="revenue")
    bonferroni = gate(result, "all", "revenue>0")["requirements"][0]
    assert bonferroni["ci_low"] < choice["lift_ci_low"] < plain["lift_ci_low"] < 0.5 < choice["lift_ci_high"]


def test_lower_is_better_for_a_cost(result):
    choice = choose(result, "complaints")
    assert (choice["policy"], choice["tied"]) == ("none", ["none"])
    assert choice["lift_ci_low"] < -0.12 < choice["lift_ci_high"] < 0


@pytest.mark.parametrize(
    ("test", "policy", "tied"),
    [
        ("complaints<0.1", "most", ["most"]),
        ("complaints<+2.4%", "some", ["some"]),
        ("complaints<0.09", "some", ["most", "some"]),  # the true lift of 'most', so it may pass or fail
        ("complaints<0", None, ["none"]),
        ("complaints<-9", None, []),
    ],
)
def test_guardrails(result, test, policy, tied):
    choice = choose(result, "revenue", test)
    assert (choice["policy"], choice["tied"]) == (policy, tied)
    if policy is None:
        assert choice["lift_ci_low"] is None and test in choice["reason"]


def test_paired_errors_tell_apart_policies_whose_intervals_meet():
    log = offers()
    result = evaluate(changed(log, target_prob_nearly=np.where(log["made"], 0.98, 0.02)), SETTINGS)
    best, near = (one(result.summary, policy=name, metric="revenue") for name in ("all", "nearly"))
    assert near["lift_ci_high"] > best["lift_ci_low"]
    assert (best["tied"], near["tied"]) == (True, False)


def test_copies_of_a_policy_are_tied_and_cost_little():
    log = offers()
    copies = {f"target_prob_copy{index}": log["target_prob_all"] for index in range(20)}
    choice = choose(evaluate(changed(log, **copies), SETTINGS), "revenue")
    assert len(choice["tied"]) == 21
    assert choice["interval_confidence"] < 0.985  # Bonferroni's is 0.998


def test_an_unreliable_policy_is_neither_named_nor_ruled_out(cli, tmp_path):
    log = offers()
    lucky = np.asarray(log["revenue"]) > 8.7
    result = evaluate(changed(log, target_prob_lucky=lucky * 1.0), SETTINGS)
    assert one(result.summary, policy="lucky", metric="revenue")["lift"] > 3
    choice = choose(result, "revenue")
    assert (choice["policy"], choice["tied"], choice["unjudged"]) == ("all", ["all", "lucky"], ["lucky"])

    evaluate(offers(20), SETTINGS).save(tmp_path)
    status, text = cli("choose", tmp_path, "--best", "revenue")
    assert status == 4 and text.startswith("No choice: no policy's estimate is reliable; for all, ")


@pytest.mark.parametrize(
    ("settings", "metric", "lift"),
    [
        ({"baseline": "some"}, "revenue", 0.3),
        ({"cluster": "user"}, "revenue", 0.5),
        ({"columns": {"sample_weight": "kept"}}, "revenue", 0.5),
        ({"anytime": 5000}, "revenue", 0.5),
        ({"primary": "pdis"}, "revenue", 0.5),
        ({"primary": "cressie_read", "reward_range": (0, 12)}, "revenue", 0.5),
        ({"primary": "clipped_pdis", "clip": 5}, "revenue", 0.5),
        ({"ratios": {"worth": "revenue/complaints"}}, "worth", 6 / 3.3 - 5.5 / 3.15),
        ({"ratios": {"worth": "revenue/complaints"}, "baseline": "none"}, "worth", 6 / 3.3 - 5.1 / 3.03),
        ({"ratios": {"fuss": "complaints/revenue:min"}}, "fuss", 3.3 / 6 - 3.15 / 5.5),
        ({"bandit": False}, "revenue", 0.5),
    ],
    ids=str,
)
def test_every_kind_of_run(settings, metric, lift):
    log = changed(offers(), user=np.arange(6000) // 9, kept=1.0 + np.arange(6000) % 3, step=0)
    choice = choose(evaluate(log, SETTINGS | settings), metric)
    assert (choice["policy"], choice["paired"]) == ("all", True)
    assert choice["lift_ci_low"] < lift < choice["lift_ci_high"]
    assert settings.get("baseline") not in [each["policy"] for each in choice["candidates"]]
    assert (choice["interval_confidence"] == 1 - (1 - 0.95) / 4) == ("anytime" in settings)


def test_merged_days_give_the_choice_of_one_run():
    days = [offers(2000, seed) for seed in range(3)]
    merged = choose(merge([evaluate(day, SETTINGS) for day in days]), "revenue")
    whole = choose(evaluate(pa.concat_tables(days), SETTINGS), "revenue")
    assert merged["tied"] == whole["tied"]
    assert merged["interval_confidence"] == pytest.approx(whole["interval_confidence"], rel=1e-9)


def test_runs_that_differ_in_their_primary_still_merge():
    runs = [evaluate(offers(2000, 0), SETTINGS | {"primary": "pdis"}), evaluate(offers(2000, 1), SETTINGS)]
    assert [choose(merge(order), "revenue")["paired"] for order in (runs, runs[::-1])] == [False, True]


def test_policies_with_different_headlines_are_paired():
    log = ragged_log(episodes=1000)
    choice = choose(evaluate(changed(log, u=None, q=0.0, v=0.0, target_prob_other=log["target_prob"])), "reward")
    assert {each["estimator"] for each in choice["candidates"] if each["verdict"] == "reliable"} == {"dr", "snpdis"}
    assert choice["paired"]


def test_sums_without_groups_fall_back_to_bonferroni():
    result = evaluate(offers(), SETTINGS)
    for policy in SHARES:
        result.sums.segments(None, policy).sums.metrics["revenue"].pairing = None
    choice = choose(result, "revenue")
    assert (choice["policy"], choice["paired"]) == ("all", False)
    assert choice["lift_ci_low"] == pytest.approx(gate(result, "all", "revenue>0")["requirements"][0]["ci_low"])


@pytest.mark.parametrize("folder", sorted(STORED.glob("v1*")), ids=lambda folder: folder.name)
def test_runs_of_format_version_1(cli, tmp_path, folder):
    run = shutil.copytree(folder / "run", tmp_path / "run")
    status, _ = cli("choose", run, "--best", load(run).summary["metric"][0].as_py())
    choice = json.loads((run / "choice.json").read_text())
    assert status == (0 if choice["policy"] else 4)
    assert choice["tied"]


def test_the_file_belongs_to_its_run(cli, tmp_path, result):
    result.save(tmp_path)
    stored = tmp_path / "choice.json"
    status, text = cli("choose", tmp_path, "--best", "revenue", "--require", "complaints<0.1")
    assert status == 0 and text.startswith("Choose most: ")
    assert json.loads(stored.read_text()) == choose(result, "revenue", ["complaints<0.1"])
    evaluate(offers(100), SETTINGS).save(tmp_path, overwrite=True)
    assert not stored.exists()

    stored.write_text("mine")
    with pytest.raises(InputError, match="not written for this run"):
        choose(tmp_path, "revenue")
    assert stored.read_text() == "mine"


@pytest.mark.parametrize(
    ("best", "tests", "message"),
    [
        ("revenu", [], "no metric 'revenu' to choose by.* Did you mean revenue"),
        ("revenue", "complaints", "Cannot read the test 'complaints'"),
        ("revenue", "profit>0", "names no metric"),
    ],
)
def test_bad_calls(result, best, tests, message):
    with pytest.raises(InputError, match=message):
        choose(result, best, tests)


def test_a_baseline_alone_leaves_nothing_to_choose():
    log = {"reward": [1, 0] * 50, "behavior_prob": [0.5] * 100, "target_prob": [0.6, 0.4] * 50}
    with pytest.raises(InputError, match="no policy to choose but its baseline"):
        choose(evaluate(log, {"bandit": True, "baseline": "target"}), "reward")


def test_a_segment_that_breaks_a_test_is_named_and_can_fail_the_gate(cli, tmp_path):
    log = offers()
    country = np.resize(["de", "fr", "jp"], len(log)).astype(object)
    country[:9] = "tiny"
    revenue = np.asarray(log["revenue"]) - 2 * np.asarray(log["made"]) * np.isin(country, ["jp", "tiny"])
    result = evaluate(changed(log, country=country, revenue=revenue), SETTINGS | {"segments": ["country"]})
    result.save(tmp_path)
    command = ["gate", tmp_path, "--policy", "all", "--require"]
    for flags, expected in [([], 0), (["--every-segment"], 3)]:
        status, text = cli(*command, "revenue>0", *flags)
        assert status == expected and "country=jp: revenue>0: " in text
        (broken,) = json.loads((tmp_path / "decision.json").read_text())["broken_segments"]
        assert broken["ci_low"] < -0.5 < broken["ci_high"] < 0
    assert cli(*command, "revenue>-0.5", "--every-segment")[0] == 0  # inconclusive in jp
    assert [each["segment_value"] for each in choose(result, "revenue")["broken_segments"]] == ["jp"]


def test_every_segment_needs_segments(result):
    with pytest.raises(InputError, match="has no segments to test"):
        gate(result, "all", "revenue>0", every_segment=True)
