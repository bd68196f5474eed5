"""Sums that show whether the actions of one category earn different rewards, which `mips` assumes that they do not.

Given a step's context and category, the logger drew the action at random, with known probabilities p. If only the
category matters, the reward r says nothing about that draw. Then, for each action and any centre c,

    sum (r - c) (1[it was taken] - p)

has mean 0, and its variance is sum (r - c)^2 p (1 - p). The powers of r are summed, so that c can be chosen later.
A sample weight s multiplies each step's part of the sum, and s^2 its part of the variance.
"""

from collections.abc import Sequence

import numpy as np

from ope_beam.arrays import sum_by
from ope_beam.config.models import BEHAVIOR
from ope_beam.episodes.batch import EpisodeBatch
from ope_beam.episodes.flat import reward_of
from ope_beam.estimation.sums.blocks import Block, Key, Topic
from ope_beam.estimation.sums.segments import ActionSums, ActionSurplus
from ope_beam.policies.distributions import as_sparse, slices
from ope_beam.policies.policy import Policy
from ope_beam.values import columns


def sum_action_effects(batch: EpisodeBatch, logger: Policy, metrics: Sequence[str]) -> dict[Key, Block[ActionSums]]:
    behavior = logger.unpacked(batch.ordered(f"choice:{BEHAVIOR}"))
    pairs = behavior.pairs(batch.ordered("category").to_numpy())  # of a category and a context
    category_given_action = logger.categories.of(behavior.actions).T.tocsr()  # (categories, actions)
    taken = batch.ordered(f"action:{BEHAVIOR}").to_numpy()
    action_count = len(behavior.actions)
    assert batch.layout
    s = 1.0 if batch.step_sample_weights is None else batch.step_sample_weights[:, None]
    by_metric = {}
    for metric in metrics:
        powers = s * reward_of(metric, batch, batch.layout)[:, None] ** np.arange(ActionSurplus.POWERS)
        by_pair = sum_by(pairs.of_row, powers, len(pairs.cells))
        squares_by_pair = sum_by(pairs.of_row, s * powers, len(pairs.cells))
        expected, spread = np.zeros((2, action_count, ActionSurplus.POWERS))
        for part in slices(len(by_pair), behavior.width):
            action_probs = as_sparse(behavior.probs[pairs.contexts[part]])
            joint = action_probs.multiply(category_given_action[pairs.cells[part]]).tocsr()
            p = joint.multiply(1 / joint.sum(axis=1)[:, None]).tocsr()  # Bayes' rule
            expected += p.T @ by_pair[part]
            spread += (p - p.multiply(p)).T @ squares_by_pair[part]
        by_metric[metric] = ActionSurplus(sum_by(taken, powers, action_count) - expected, spread)
    return {Key(Topic.ACTIONS): Block("action", columns.text(behavior.actions).to_pylist(), ActionSums(by_metric))}
