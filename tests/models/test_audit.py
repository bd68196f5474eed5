"""The audit counts as a slow reference does, finds an override, and spares what the override did not touch."""

import numpy as np
import pyarrow as pa
import pytest

import ope_beam
from benchmarks.calibration.audit import LOGGERS, OVERRIDES, audited
from ope_beam import evaluate
from tests.samples import assert_same_tables, changed, estimate, one

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROWS = 20_000
PROBS = np.array([[0.7, 0.28, 0.02], [0.2, 0.4, 0.4]])
NAMES = np.array(["wait", "mail", "call"])
TABLE = {"state": np.repeat([0, 1], 3), "action": np.tile(NAMES, 2), "prob": PROBS.ravel()}
SETTINGS = {"bandit": True, "segments": ["country"], "policies": {"behavior": TABLE, "p": "uniform:wait,mail,call"}}


def log_with(overridden_in=(), share=0.1):
    rng = np.random.default_rng(0)
    state = rng.integers(0, 2, ROWS)
    country = rng.choice(["de", "fr", "us", "va"], ROWS, p=[0.33, 0.33, 0.33, 0.01])
    action = (rng.random((ROWS, 1)) > PROBS[state].cumsum(axis=1)).sum(axis=1)
    action[np.isin(country, overridden_in) & (rng.random(ROWS) < share)] = 2
    return pa.table({"state": state, "country": country, "action": NAMES[action], "reward": rng.random(ROWS)})


def codes(result):
    rows = [row for row in result.estimates.to_pylist() if row["estimator"] == "snis"]
    return {row["segment_value"]: row["reason_code"] for row in rows}


def test_counts_are_weighted_and_leave_out_repeated_rows():
    weights = np.random.default_rng(1).uniform(1, 3, ROWS)
    log = changed(log_with(), sample_weight=weights, event_id=np.arange(ROWS))
    audit = evaluate(pa.concat_tables([log, log[:5000]]), SETTINGS | {"partitions": 3}).audit
    weights = weights * (log["country"].to_numpy() == "fr")
    state, action = log["state"].to_numpy(), log["action"].to_numpy()
    is_likeliest = np.where(state == 0, action == "wait", action != "wait")
    for actions, logged, probs in [
        ("the action 'mail'", action == "mail", PROBS[state, 1]),
        ("the row's most likely action", is_likeliest, np.where(state == 0, 0.7, 0.8)),
    ]:
        row = one(audit, segment="country", segment_value="fr", actions=actions)
        assert (row["logged"], row["expected"]) == pytest.approx((weights @ logged, weights @ probs), rel=1e-9)
    assert not any(audit["failed"].to_pylist())


def test_an_override_in_one_segment_is_named_and_spares_the_others():
    result = evaluate(log_with(["de"]), SETTINGS)
    failed = {value for value, code in codes(result).items() if code == "failed_audit"}
    assert failed == {None, "de"}
    assert "in the segment country=de, the action 'call' was logged" in estimate(result, "snis")["reason"]
    assert "country=de, the action 'call'" in result.run["warnings"][0]
    assert estimate(result, "logged")["verdict"] == "reliable"
    assert one(result.summary)["decision"] == "inconclusive"


def test_an_override_everywhere_spares_no_segment_for_being_small():
    result = evaluate(log_with(["de", "fr", "us", "va"], 0.025), SETTINGS)
    assert set(codes(result).values()) == {"failed_audit"}


def test_stored_runs_merge_into_the_audit_of_one_run(tmp_path):
    log = changed(log_with(["de"]), user_id=np.arange(ROWS) % 500)
    evaluate(log[:3000], SETTINGS).save(tmp_path)
    merged = ope_beam.merge([tmp_path, evaluate(log[3000:], SETTINGS)])
    whole = evaluate(log, SETTINGS)
    assert_same_tables(merged.audit, whole.audit)
    assert codes(merged) == codes(whole)


def test_a_column_with_many_values_is_audited_only_as_a_whole_and_says_so():
    log = changed(log_with(["de"]), country=np.arange(ROWS) // 50)
    result = ope_beam.merge([evaluate(part, SETTINGS) for part in (log[:10_000], log[10_000:])])
    assert set(result.audit["segment"].to_pylist()) == {None}
    assert "not audited by 'country'" in str(result.run["warnings"])
    assert set(codes(result).values()) == {"failed_audit"}


@pytest.mark.parametrize("logger", LOGGERS)
def test_each_kind_of_logger_passes_when_sound_and_fails_when_overridden(logger):
    assert audited(LOGGERS[logger], None, rows=10_000, seed=0) is None
    finding = audited(LOGGERS[logger], OVERRIDES["one action"], rows=10_000, seed=0, share=0.3)
    assert "action '1'" in finding
