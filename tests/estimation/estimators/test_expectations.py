"""Expectations over every trajectory of a small decision process."""

import itertools

import numpy as np
import pytest

from ope_beam import Config, evaluate
from ope_beam.simulation import Process, target_columns

HORIZON, DISCOUNT = 3, 0.8
RNG = np.random.default_rng(0)
PROCESS = Process.random(RNG, states=2, actions=2, stop=0.3)
BEHAVIOR, TARGET, WRONG = RNG.dirichlet([4, 4], (3, 2))
RIGHT_Q = PROCESS.q(TARGET, DISCOUNT, HORIZON)
WRONG_Q = RNG.normal(0, 3, RIGHT_Q.shape)


def trajectories(policy):
    """(probability, [(state, action), ...]) of each way that an episode can go."""
    for length in range(1, HORIZON + 1):
        for path in itertools.product(itertools.product(range(2), range(2)), repeat=length):
            chance = PROCESS.start[path[0][0]] * np.prod([policy[pair] for pair in path])
            chance *= np.prod([PROCESS.moves[pair][following[0]] for pair, following in itertools.pairwise(path)])
            yield chance * (1 if length == HORIZON else 1 - PROCESS.moves[path[-1]].sum()), path


def visits(policy):
    found = np.zeros((HORIZON, 2, 2))
    for chance, path in trajectories(policy):
        for step, pair in enumerate(path):
            found[step][pair] += chance
    return found


TRUTH = sum(DISCOUNT**step * (found * PROCESS.rewards).sum() for step, found in enumerate(visits(TARGET)))
RIGHT_U = DISCOUNT ** np.arange(HORIZON)[:, None, None] * visits(TARGET) / visits(BEHAVIOR)


def expectation(name, q=RIGHT_Q, logged_as=BEHAVIOR, u=RIGHT_U):
    """Each trajectory is a segment of its own, so that one run gives all their scores."""
    chances, paths = zip(*trajectories(BEHAVIOR))
    rows = [(index, step, *pair) for index, path in enumerate(paths) for step, pair in enumerate(path)]
    log = dict(zip(("episode_id", "step", "state", "action"), np.array(rows).T))
    pairs = log["state"], log["action"]
    log |= {"reward": PROCESS.rewards[pairs], "behavior_prob": logged_as[pairs], "u": u[log["step"], *pairs]}
    log |= target_columns(log, TARGET, q)
    if name in ("mis", "marginal_dr"):  # these are overall only
        each = [{key: values[log["episode_id"] == index] for key, values in log.items()} for index in range(len(paths))]
        scores = [row for one in each for row in evaluate(one, Config(discount=DISCOUNT)).estimates.to_pylist()]
        return np.dot(chances, [row["value"] for row in scores if row["estimator"] == name])
    scores = evaluate(log, Config(discount=DISCOUNT, segments=["episode_id"])).estimates.to_pylist()
    return sum(
        chances[int(row["segment_value"])] * row["value"]
        for row in scores
        if row["estimator"] == name and row["segment"]
    )


def test_the_simulators_solution_is_the_enumerated_one():
    assert sum(chance for chance, _ in trajectories(BEHAVIOR)) == pytest.approx(1)
    assert PROCESS.value(TARGET, DISCOUNT, HORIZON) == pytest.approx(TRUTH)


@pytest.mark.parametrize("name", ["is", "pdis", "dr", "dm", "mis"])
def test_unbiased(name):
    assert expectation(name) == pytest.approx(TRUTH, rel=1e-9)


@pytest.mark.parametrize(
    ("name", "wrong_ratios"), [("dr", {"logged_as": WRONG}), ("marginal_dr", {"u": RIGHT_U[::-1] + 1})]
)
def test_doubly_robust_both_ways(name, wrong_ratios):
    assert expectation(name, q=WRONG_Q) == pytest.approx(TRUTH, rel=1e-9)
    assert expectation(name, **wrong_ratios) == pytest.approx(TRUTH, rel=1e-9)
    assert expectation(name, q=WRONG_Q, **wrong_ratios) != pytest.approx(TRUTH, rel=0.01)
