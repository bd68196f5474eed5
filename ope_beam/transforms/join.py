"""Joins decisions with their outcomes."""

from collections.abc import Iterable, Mapping
from typing import Any

import apache_beam as beam

from ope_beam.checking.outcome_tables import require_columns
from ope_beam.checking.steps import Steps
from ope_beam.config import Config
from ope_beam.exchange.shuffle import Exchange
from ope_beam.io.files import Listing
from ope_beam.stages import Stages
from ope_beam.tally.outcome_tables import OutcomeTable, merged_tables
from ope_beam.transforms.base import Stage
from ope_beam.transforms.counters import count_checked
from ope_beam.transforms.gather import converted_in_batches
from ope_beam.transforms.partition import Partitions, partitioned
from ope_beam.transforms.windows import require_joinable


class JoinOutcomes(Stage):
    """Gives each decision its reward from a separate log of outcomes, and then does what `CheckSteps` does.

    It takes `{"decisions": ..., "outcomes": ...}`: two bounded collections of Arrow tables or batches, dicts, or Beam
    rows. With windows, an outcome counts in the window of its decision. Tables of outcomes with different metrics go
    into one collection, as by `beam.Flatten`.

    Args:
        config: A `Config`, or a dict of its settings: the same for every stage. It needs `join_on` and `no_outcome`.
        listing: The `listing` of the `ReadLog` that read the log, from which the number of partitions is chosen.

    Returns:
        Batches of checked steps, for `GroupEpisodes`.

    Example:
        >>> import apache_beam as beam
        >>> import ope_beam
        >>> config = ope_beam.Config(bandit=True, join_on=["id"], no_outcome="zero", partitions=1)
        >>> decisions = [{"id": number, "behavior_prob": 0.5, "target_prob": 0.9} for number in (1, 2)]
        >>> with beam.Pipeline("FnApiRunner") as pipeline:
        ...     logs = {
        ...         "decisions": pipeline | "Decisions" >> beam.Create(decisions),
        ...         "outcomes": pipeline | "Outcomes" >> beam.Create([{"id": 2, "reward": 5.0}]),
        ...     }
        ...     steps = logs | ope_beam.JoinOutcomes(config)
        ...     _ = steps | beam.Map(lambda batch: print(sorted(batch.table["reward:reward"].to_pylist())))
        [0.0, 5.0]
    """

    def __init__(
        self, config: Config | Mapping[str, Any] | None = None, listing: beam.PCollection[Listing] | None = None
    ) -> None:
        super().__init__(config)
        self.listing = listing
        self.partitions: Partitions | None = None  # once it is applied

    def expand(self, logs: Mapping[str, beam.PCollection]) -> beam.PCollection[Steps]:
        require_joinable(logs["decisions"], logs["outcomes"])
        self.stages.embed_tables(logs["decisions"].pipeline)
        sides = (
            converted_in_batches(logs["decisions"], "KeyDecisions", self.stages, Stages.key_decisions),
            converted_in_batches(logs["outcomes"], "KeyOutcomes", self.stages, Stages.key_outcomes),
        )
        self.partitions = partitioned(sides | beam.Flatten(), self.config, self.listing, is_join=True)
        tables = (
            sides[1]
            | "Tables" >> beam.Map(_tables_of)
            | "AllWindows" >> beam.WindowInto(beam.window.GlobalWindows())
            | "MergeTables" >> beam.CombineGlobally(_merged)
        )
        join = beam.Map(_join, self.partitions.exchange, self.stages, beam.pvalue.AsSingleton(tables))
        return self.partitions.groups | "Join" >> join


def _tables_of(outcomes: Steps) -> list[OutcomeTable]:
    return outcomes.tally.outcome_tables


def _merged(lists: Iterable[list[OutcomeTable]]) -> list[OutcomeTable]:
    return merged_tables(table for tables in lists for table in tables)


def _join(group: tuple[int, Iterable[Any]], exchange: Exchange, stages: Stages, tables: list[OutcomeTable]) -> Steps:
    require_columns(tables, stages.plan.joined_rewards, stages.config.outcome_id)
    _, values = group
    steps = stages.check_joined(exchange.fetch(values))
    count_checked(steps.tally)
    return steps
