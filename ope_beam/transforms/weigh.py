"""Gives users the steps with their ratios and weights."""

from collections.abc import Iterator

import apache_beam as beam
import pyarrow as pa

from ope_beam.config import Config
from ope_beam.episodes.batch import EpisodeBatch
from ope_beam.episodes.rejects import require_valid
from ope_beam.errors import InputError
from ope_beam.transforms.base import Stage


@beam.typehints.with_input_types(EpisodeBatch)
@beam.typehints.with_output_types(pa.Table)
class WeighSteps(Stage):
    """Gives every step with each policy's ratio and weight, for analyses of your own.

    It takes what `GroupEpisodes` gave. No total is taken here, so an invalid episode fails the job, unless
    `max_invalid_fraction` is above 0: then all invalid episodes are left out.

    Args:
        config: A `Config`, or a dict of its settings: the same for every stage. None means the defaults.

    Returns:
        Arrow tables with a row per step: `episode_id`, `step`, the segments and the metrics, and for each policy
        `ratio_POLICY`, `weight_POLICY` and `log_weight_POLICY`. A ratio is the policy's probability of the logged
        action over the logger's, and a weight is the product of the episode's ratios so far.

    Example:
        >>> import apache_beam as beam
        >>> import ope_beam
        >>> rows = [
        ...     {"episode_id": 7, "step": 1, "reward": 1.0, "behavior_prob": 0.5, "target_prob": 0.25},
        ...     {"episode_id": 7, "step": 0, "reward": 0.0, "behavior_prob": 0.5, "target_prob": 1.0},
        ... ]
        >>> with beam.Pipeline("FnApiRunner") as pipeline:
        ...     episodes = pipeline | beam.Create(rows) | ope_beam.CheckSteps() | ope_beam.GroupEpisodes()
        ...     tables = episodes | ope_beam.WeighSteps()
        ...     _ = tables | beam.Map(lambda table: print(table["weight_target"].to_numpy().round(6)))
        [2. 1.]
    """

    def expand(self, episodes: beam.PCollection[EpisodeBatch]) -> beam.PCollection[pa.Table]:
        if "behavior" in self.config.fit:
            raise InputError("WeighSteps needs the logger's own probabilities, not fitted ones.")
        return episodes | beam.FlatMap(_weigh, self.config)


def _weigh(batch: EpisodeBatch, config: Config) -> Iterator[pa.Table]:
    if batch.rejects and not config.max_invalid_fraction:
        require_valid(batch.tally, config)
    if batch.layout:
        yield batch.weighted_steps(config)
