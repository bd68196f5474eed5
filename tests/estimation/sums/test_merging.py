"""Sums are a commutative monoid of bounded size."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

from ope_beam import Config, InputError, Result, evaluate
from ope_beam.estimation.sums import blocks as sums
from ope_beam.estimation.sums import grid
from ope_beam.estimation.sums.blocks import Sums
from ope_beam.runs import stored_sums
from tests.samples import assert_same_results, changed, estimate, log_of, ragged_log

CONFIG = Config(
    segments=["country"],
    clip=1.2,
    discount=0.9,
    cluster="user",
    baseline="other",
    state_values=True,
    columns={"state": "device"},
)


@pytest.fixture(scope="module", params=range(3))
def parts(request):
    """Three logs whose weights, lengths, segments and offsets differ widely."""
    rng = np.random.default_rng(request.param)
    logs = []
    for index in range(3):
        log = ragged_log(rng.integers(1000), episodes=rng.integers(1, 80), longest=rng.integers(1, 12))
        logs.append(
            changed(
                log,
                episode_id=log["episode_id"].to_numpy() + index * 10**6,
                behavior_prob=log["behavior_prob"].to_numpy() / 3**index,
                reward=log["reward"].to_numpy() + 100 * index,
                country=rng.choice(["de", "fr", "us", None][index:], len(log)).tolist(),
            )
        )
    return pa.concat_tables(logs, promote_options="permissive"), [evaluate(log, CONFIG).sums for log in logs]


def assert_same(first, second):
    assert_same_results(Result.of(first, CONFIG), Result.of(second, CONFIG), rel=1e-7)
    assert first.tally == second.tally


def test_monoid_laws(parts):
    whole, (a, b, c) = parts
    before = pickle.dumps((a, b, c))
    merged = Sums.merged([a, b, c])
    assert_same(Sums.merged([Sums(), a, Sums()]), a)
    assert_same(Sums.merged([Sums.merged([a, b]), c]), Sums.merged([a, Sums.merged([b, c])]))
    assert_same(Sums.merged([c, a, b]), merged)
    assert_same(evaluate(whole, CONFIG).sums, merged)
    assert pickle.dumps((a, b, c)) == before


def test_stored_sums_round_trip(parts):
    assert_same(stored_sums.decode(stored_sums.encode(parts[1][0])), parts[1][0])


def test_size_does_not_grow_with_episodes():
    assert len({evaluate(ragged_log(episodes=episodes), CONFIG).sums.size for episodes in (2_000, 20_000)}) == 1


@pytest.mark.parametrize(("budget", "has_error"), [(1000, True), (300, False)])
def test_groups_shrink_to_fit_whatever_the_partitioning(monkeypatch, budget, has_error):
    monkeypatch.setattr(grid, "_BUDGET", budget)
    one, many = (evaluate(ragged_log(), Config(segments=["country"], partitions=count)) for count in (1, 150))
    assert_same_results(one, many)
    row = estimate(one, "snpdis", policy="target", segment="country", segment_value="de")
    assert row["value"] is not None
    assert (row["std_error"] is not None) == has_error
    assert estimate(one, "snpdis", policy="target")["std_error"] > 0


def test_too_many_segments_are_refused(monkeypatch):
    monkeypatch.setattr(sums, "MAX_CELLS", 100)
    with pytest.raises(InputError, match="'episode_id' has more than 100 values"):
        evaluate(ragged_log(), Config(segments=["episode_id"], partitions=10))


@pytest.mark.parametrize("partitions", [1, 20])
def test_the_limit_on_segments_counts_metrics(monkeypatch, partitions):
    monkeypatch.setattr(sums, "MAX_POLICY_CELLS", 1000)
    settings = {"segments": ["episode_id"], "partitions": partitions}
    assert len(evaluate(ragged_log(), Config(**settings)).overlap) == 2 * 301
    with pytest.raises(InputError, match="policies times metrics"):
        evaluate(ragged_log(), Config(**settings, rewards=["reward", "cost"]))


@pytest.mark.parametrize("ratio", [0, 1e-30, 1e-200, 15])
def test_batches_of_ordinary_and_extreme_weights_merge(ratio):
    rng = np.random.default_rng(0)
    ordinary = [[(rng.uniform(0.5, 2), rng.normal()) for _ in range(3)] for _ in range(30)]
    log = log_of(*ordinary, *([(ratio, reward)] * 40 for reward in (1, 2)), [(0, 1)] * 45)
    assert_same_results(evaluate(log, Config(partitions=20)), evaluate(log, Config(partitions=1)))
