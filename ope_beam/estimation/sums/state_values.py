"""First-visit values of states (Sutton and Barto 2018, section 5.5)."""

import numpy as np

from ope_beam.arrays import Labels
from ope_beam.episodes.flat import Episodes
from ope_beam.estimation.estimators.importance import importance_sampling, self_normalized
from ope_beam.estimation.sums.blocks import Block, Key, Topic, check_size
from ope_beam.estimation.sums.cells import Cells
from ope_beam.estimation.sums.moments import POLICY_WEIGHT, Ratio, RatioMoments
from ope_beam.estimation.sums.segments import StateSums


def sum_state_values(episodes: Episodes, states: Labels) -> dict[Key, Block[StateSums]]:
    """An episode that first visits s at time t gives the return from t on, with the weight rho_t ... rho_last."""
    count = len(states.values)
    check_size("state", count, count * len(episodes.policies) * len(episodes.metrics))
    layout = episodes.layout
    episode_and_state = layout.by_episode(np.arange(layout.episodes)) * count + states.codes
    _, first_visits = np.unique(episode_and_state, return_index=True)  # rows are in time order
    sample_weights = episodes.sample_weights
    if sample_weights is not None:
        sample_weights = layout.by_episode(sample_weights)[first_visits]
    cells = Cells(states.codes[first_visits], count, sample_weights)
    returns = {
        name: layout.remaining(metric.reward, episodes.config.discount)[first_visits]
        for name, metric in episodes.metrics.items()
    }
    blocks = {}
    with np.errstate(all="ignore"):
        for policy in episodes.policies:
            log_weight = layout.remaining(episodes.columns[f"log_ratio:{policy}"])[first_visits]
            metrics = {}
            for name, values in returns.items():
                terms = {
                    importance_sampling.name: Ratio(np.exp(log_weight) * values),
                    self_normalized.name: Ratio(values, POLICY_WEIGHT),
                }
                metrics[name] = RatioMoments.of(cells, terms, [log_weight])
            blocks[Key(Topic.STATES, None, policy)] = Block("state", states.values, StateSums(metrics))
    return blocks
