"""Checks rows and scores policies."""

from collections.abc import Sequence
from typing import Any

import apache_beam as beam

from ope_beam.checking.steps import Steps
from ope_beam.stages import Stages
from ope_beam.transforms.base import Stage
from ope_beam.transforms.counters import count_checked
from ope_beam.transforms.gather import converted_in_batches
from ope_beam.transforms.sizes import sized_like


@beam.typehints.with_output_types(Steps)
class CheckSteps(Stage):
    """Finds each role's column, checks the rows, and computes each policy's ratio to the logger.

    It takes a collection of Arrow tables or batches, dicts, or Beam rows.
    A worker may run several threads, so a policy given as code may be called from several at once.

    Args:
        config: A `Config`, or a dict of its settings: the same for every stage. None means the defaults.

    Returns:
        Batches of checked steps, for `GroupEpisodes`. A bad row is marked, and makes its episode invalid there.

    Example:
        >>> import apache_beam as beam
        >>> import ope_beam
        >>> rows = [
        ...     {"episode_id": 7, "step": 1, "reward": 1.0, "behavior_prob": 0.5, "target_prob": 0.25},
        ...     {"episode_id": 7, "step": 0, "reward": 0.0, "behavior_prob": 0.5, "target_prob": 1.0},
        ... ]
        >>> with beam.Pipeline("FnApiRunner") as pipeline:
        ...     steps = pipeline | beam.Create(rows) | ope_beam.CheckSteps()
        ...     _ = steps | beam.Map(lambda batch: print(batch.table.column_names))
        ['episode_id', 'step', 'reward:reward', 'log_ratio:target', 'source']
    """

    def expand(self, log: beam.PCollection) -> beam.PCollection[Steps]:
        self.stages.embed_tables(log.pipeline)
        return converted_in_batches(log, "Check", self.stages, _check)


def _check(stages: Stages, items: Sequence[Any]) -> list[Steps]:
    """The exchange would only divide a joined batch again. Without it, each batch pays for every segment."""
    batches = stages.check_each(items) if stages.config.exchanges_rows else [stages.check(items)]
    for steps in batches:
        count_checked(steps.tally)
    return [sized_like(steps, items[0]) for steps in batches]
