"""The values of states."""

import numpy as np
import pytest

from ope_beam import Config, evaluate
from ope_beam.simulation import Process, policy_table, toward
from tests.samples import log_of, one

RNG = np.random.default_rng(0)


PROCESS, BEHAVIOR = Process.random(RNG, 4, 3, stop=0.2), RNG.dirichlet([5, 5, 5], 4)


TARGET = toward(BEHAVIOR, PROCESS.rewards, 0.4)


def simulated(episodes, horizon=None, seed=1):
    log = PROCESS.log(np.random.default_rng(seed), BEHAVIOR, episodes, horizon)
    return log | {f"x{state}": 1.0 * (log["state"] == state) for state in range(4)} | {"tiny": 1e-9 * log["state"]}


def assert_near(row, truth):
    assert abs(row["value"] - truth) < 3.5 * row["std_error"]


def test_state_values_match_the_exact_ones():
    log = simulated(20_000)
    result = evaluate(
        log,
        Config(policies={"new": policy_table((TARGET + BEHAVIOR) / 2)}, discount=0.9, state_values=True, partitions=3),
    )
    truth = PROCESS.state_values((TARGET + BEHAVIOR) / 2, 0.9)
    assert len(result.state_values) == 8
    for row in result.state_values.to_pylist():
        assert_near(row, truth[int(row["state"])])
        assert row["visits"] == len(set(log["episode_id"][log["state"] == int(row["state"])]))


def test_state_values_count_the_first_visit_with_the_ratios_from_there_on():
    log = log_of([(0, 1), (2, 1), (3, 4)], [(0.5, 2)], state=["a", "b", "b", "b"])
    values = evaluate(log, Config(discount=0.5, state_values=True)).state_values
    assert one(values, state="b", estimator="is")["value"] == pytest.approx((6 * 3 + 0.5 * 2) / 2)
    assert one(values, state="b", estimator="snis")["value"] == pytest.approx(19 / 6.5)
    assert one(values, state="a", estimator="snis")["value"] is None
    clustered = evaluate(log, Config(state_values=True, cluster="episode_id")).state_values
    assert [one(each, state="b", estimator="is")["std_error"] is None for each in (values, clustered)] == [False, True]


approx = pytest.approx
