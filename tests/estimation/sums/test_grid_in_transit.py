"""Sums travel between workers without their zeros, and the shuffle's partitions have few others."""

import pickle

import numpy as np

from ope_beam import Config
from ope_beam.checking.steps import Steps
from ope_beam.estimation.sums.grid import Grid
from ope_beam.exchange.shuffle import Exchange
from ope_beam.stages import Stages
from tests.samples import changed, ragged_log


def test_a_grid_arrives_as_it_left():
    sums = np.array([0, 1.5, np.nan, 0, -np.inf, 0, 0, 1e-320, 0]).reshape(1, 3, 3)
    grid = Grid(["weight"], np.ones(1, int), np.array([3]), np.zeros(3), sums)
    arrived = pickle.loads(pickle.dumps(grid))
    for name, value in vars(grid).items():
        np.testing.assert_array_equal(getattr(arrived, name), value)


def test_a_partition_of_the_shuffle_fills_few_of_the_groups():
    stages, exchange = Stages(Config(segments=["country"])), Exchange()
    sender = exchange.sender()
    steps = stages.check([changed(ragged_log(episodes=20_000), target_prob_other=None)])
    values = [value for partition, value in [*sender.send(steps, 64), *sender.rest()] if partition == 5]
    grid = (
        stages.sum(stages.assemble(Steps.joined(list(exchange.fetch(values)))))
        .segments("country", "target")
        .sums.by_step.weights
    )
    assert (grid.groups, grid.held.tolist(), grid.sums.shape[2]) == (128, [10, 11], 2)
    whole = Grid.merged([grid], np.arange(len(grid.lengths)), len(grid.lengths))
    assert np.flatnonzero(whole.sums.any(axis=(0, 1))).tolist() == [10, 11]
    assert len(pickle.dumps(whole)) < whole.sums.nbytes / 30
