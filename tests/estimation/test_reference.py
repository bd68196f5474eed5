"""Every estimator against the slow reference."""

import math

import numpy as np
import pyarrow as pa
import pytest

from ope_beam import Config, evaluate
from tests import reference
from tests.samples import assert_same_results, changed, estimate, one, ragged_log

PER_STEP = ["snpdis", "sndr"]
EXACT = ["is", "pdis", "snis", "dm", "dr", "clipped_pdis"]
MARGINAL = ["mis", "marginal_dr"]
COLUMNS = {"target": "target_prob", "other": "target_prob_other"}
SETTINGS = {"discount": 0.9, "rewards": ["reward", "cost:min"], "segments": ["country", "country,device"], "clip": 1.1}


def close(value):
    return pytest.approx(value, rel=1e-9, abs=1e-12)


def in_segment(episodes, row):
    if row["segment"] is None:
        return episodes
    names = row["segment"].split(",")
    return [e for e in episodes if ",".join(str(e[0][name]) for name in names) == row["segment_value"]]


@pytest.mark.parametrize(("seed", "horizon", "partitions"), [(0, None, 1), (1, None, 7), (2, 4, 3)])
def test_values_and_exact_errors(seed, horizon, partitions):
    log = ragged_log(seed, episodes=150)
    rows = evaluate(log, Config(**SETTINGS, horizon=horizon, partitions=partitions)).estimates.to_pylist()
    assert {row["estimator"] for row in rows} == {"logged", *EXACT, *PER_STEP, *MARGINAL}
    logs = {
        (p, m): reference.episodes_of(log, COLUMNS.get(p, "behavior_prob"), m, horizon)
        for p in (*COLUMNS, "behavior")
        for m in ("reward", "cost")
    }
    for row in rows:
        name, episodes = row["estimator"], in_segment(logs[row["policy"], row["metric"]], row)
        value = reference.value(name, episodes, 0.9, 1.1)
        assert (row["episodes"], row["value"]) == (len(episodes), close(value))
        assert row["lift"] == close(value - reference.value("logged", episodes, 0.9))
        if name not in PER_STEP:
            own, logged = (np.array(reference.influences(each, episodes, 0.9, 1.1)) for each in (name, "logged"))
            assert row["std_error"] == close(reference.error(own.tolist()))
            assert row["lift_std_error"] == close(reference.error((own - logged).tolist()))
            assert row["effective_episodes"] == close((own**2).sum() ** 2 / (own**4).sum())


@pytest.mark.parametrize(
    ("name", "cluster"), [*((name, None) for name in PER_STEP), *((n, "user") for n in ("snis", "dr", "sndr"))]
)
def test_jackknife_errors(name, cluster):
    log = ragged_log(3, episodes=60, longest=5)
    result = evaluate(log, Config(discount=0.9, segments=["device"], cluster=cluster, partitions=4))
    for where in ({}, {"segment": "device", "segment_value": "1"}):
        row = estimate(result, name, policy="target", **where)
        episodes = in_segment(reference.episodes_of(log), row)
        groups = reference.groups_of(episodes, cluster or "episode_id")

        def lift(some):
            return reference.value(name, some, 0.9) - reference.value("logged", some, 0.9)

        assert row["std_error"] == close(
            reference.jackknife(lambda some: reference.value(name, some, 0.9), episodes, groups)
        )
        assert row["lift_std_error"] == close(reference.jackknife(lift, episodes, groups))


@pytest.mark.parametrize("name", ["pdis", "snis", "snpdis"])
def test_lift_over_a_baseline_policy_is_paired(name):
    log = ragged_log(4, episodes=60, longest=5)
    result = evaluate(log, Config(baseline="other", partitions=3))
    row = estimate(result, name, policy="target")
    ours, theirs = (reference.episodes_of(log, COLUMNS[policy]) for policy in ("target", "other"))

    def lift(pairs):
        return reference.value(name, [a for a, _ in pairs], 1) - reference.value(name, [b for _, b in pairs], 1)

    pairs = list(zip(ours, theirs))
    assert (row["baseline"], row["lift"]) == ("other", close(lift(pairs)))
    if name in PER_STEP:
        expected = reference.jackknife(lift, pairs, reference.groups_of(ours, "episode_id"))
    else:
        expected = reference.error(
            np.subtract(*(reference.influences(name, each, 1) for each in (ours, theirs))).tolist()
        )
    assert row["lift_std_error"] == close(expected)
    assert estimate(result, name, policy="other")["baseline"] == "behavior"
    assert estimate(result, "dr", policy="target")["lift"] is None  # the baseline has no model


def test_relative_lift_has_the_delta_methods_error():
    log = ragged_log(5)
    episodes, row = reference.episodes_of(log), estimate(evaluate(log), "pdis", policy="target")
    value, base = (reference.value(name, episodes, 1) for name in ("pdis", "logged"))
    own, logged = (np.array(reference.influences(name, episodes, 1)) for name in ("pdis", "logged"))
    assert row["relative_lift"] == close(value / base - 1)
    assert row["relative_lift_std_error"] == close(reference.error((own / base - value / base**2 * logged).tolist()))


def test_overlap():
    log = ragged_log(6)
    result = evaluate(log, Config(segments=["country"], partitions=5))
    logs = {policy: reference.episodes_of(log, column) for policy, column in COLUMNS.items()}
    for row in [*result.overlap.to_pylist(), *result.overlap_by_step.to_pylist()]:
        episodes = in_segment(logs[row["policy"]], row)
        weights = np.array([reference.weight(e, row.get("step", len(e))) for e in episodes])
        assert row["ess"] == close(weights.sum() ** 2 / (weights**2).sum())
        assert row["mean_weight"] == close(weights.mean())
        if "steps" in row:
            assert row["steps"] == sum(map(len, episodes))
            assert row["max_weight_share"] == close(weights.max() / weights.sum())
    weights = np.array([reference.weight(e, len(e)) for e in logs["other"]])
    bins = [row for row in result.weight_histogram.to_pylist() if (row["policy"], row["segment"]) == ("other", None)]
    assert sum(row["episodes"] for row in bins) == len(weights)
    for row in bins:
        inside = (weights > row["weight_low"]) & (weights <= row["weight_high"]) if row["weight_high"] else weights == 0
        assert row["episodes"] == inside.sum()
    top = max(logs["target"], key=lambda e: abs(reference.score("pdis", e, 1)))
    assert one(result.influential, policy="target", rank=1)["episode_id"] == str(top[0]["episode_id"])


def test_bandit_rows_are_episodes_of_one_step():
    log = ragged_log(7, episodes=500, longest=1)
    bandit = evaluate(changed(log, episode_id=None, step=None), Config(**SETTINGS, bandit=True))
    episodes = evaluate(log, Config(**SETTINGS))
    for ours, theirs in zip(bandit.estimates.to_pylist(), episodes.estimates.to_pylist(), strict=True):
        assert ours["value"] == close(theirs["value"])
        assert ours["estimator"] in PER_STEP or ours["std_error"] == close(theirs["std_error"])
    assert estimate(bandit, "snpdis", policy="other", metric="cost")["std_error"] > 0


def test_long_and_wide_layouts():
    """Steps are handled one by one where many episodes reach them, and in blocks where few do."""
    wide, long = ragged_log(8, episodes=600, longest=3), ragged_log(9, episodes=4, longest=200)
    log = pa.concat_tables([wide, changed(long, episode_id=long["episode_id"].to_numpy() + 10**6)])
    result, episodes = evaluate(log, Config(discount=0.99)), reference.episodes_of(log)
    for name in ("is", "dr", "sndr"):
        assert estimate(result, name, policy="target")["value"] == close(reference.value(name, episodes, 0.99))


@pytest.mark.parametrize(
    "form", ["logprob", "time", "first_step", "strings", "densities", "pandas", "polars", "dict", "rows"]
)
def test_other_spellings_of_the_same_log(form):
    log = ragged_log(10)
    column = {name: log[name].to_numpy() for name in log.column_names}
    probs = ("behavior_prob", "target_prob", "target_prob_other")
    with np.errstate(divide="ignore"):
        logs = {name.replace("prob", "logprob"): np.log(column[name]) for name in probs} | dict.fromkeys(probs)
    other, settings = {
        "logprob": lambda: (changed(log, **logs), {}),
        "time": lambda: (
            changed(log, step=None, at=(column["step"] ** 2 * 60).astype("datetime64[s]")),
            {"time": "at"},
        ),
        "first_step": lambda: (changed(log, step=column["step"] + 1), {"first_step": 1}),
        "strings": lambda: (changed(log, episode_id=log["episode_id"].cast(pa.string())), {}),
        "densities": lambda: (changed(log, **{name: 7 * column[name] for name in probs}), {"densities": True}),
        "pandas": lambda: (log.to_pandas(), {}),
        "polars": lambda: (pytest.importorskip("polars").from_arrow(log), {}),
        "dict": lambda: (column, {}),
        "rows": lambda: (log.to_pylist(), {}),
    }[form]()
    assert_same_results(
        evaluate(other, Config(**SETTINGS, **settings, partitions=3)), evaluate(log, Config(**SETTINGS))
    )


def test_pareto_k_recovers_a_known_tail_and_is_null_under_ties():
    rng = np.random.default_rng(0)
    weights = rng.pareto(1 / 0.6, 40_000) + 1
    log = {"reward": rng.random(40_000), "behavior_prob": 0.5 / weights, "target_prob": np.full(40_000, 0.5)}
    assert one(evaluate(log, Config(bandit=True)).overlap)["pareto_k"] == pytest.approx(
        0.6, abs=2.5 * 1.6 / math.sqrt(200)
    )
    log["behavior_prob"] = rng.choice([0.1, 0.9], 40_000)
    assert one(evaluate(log, Config(bandit=True)).overlap)["pareto_k"] is None


@pytest.mark.parametrize("spelling", ["{:+07d}", "id{}"])
def test_text_ids_of_one_width_or_several_across_many_small_batches(spelling, monkeypatch):
    monkeypatch.setattr("ope_beam.in_memory._SLICE_ROWS", 100)
    log = ragged_log(11, episodes=600)
    log = changed(log, episode_id=[spelling.format(id) for id in log["episode_id"].to_pylist()])
    result, episodes = evaluate(log, Config(segments=["user"], partitions=4)), reference.episodes_of(log)
    for row in result.estimates.to_pylist():
        if (row["policy"], row["estimator"]) == ("target", "pdis"):
            assert row["value"] == close(reference.value("pdis", in_segment(episodes, row), 1))
    assert len(result.overlap) == 2 * (1 + len(log["user"].unique()))
