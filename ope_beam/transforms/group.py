"""Groups checked rows into episodes."""

from collections.abc import Iterable, Mapping
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import BoundedWindow
from apache_beam.utils.windowed_value import WindowedValue

from ope_beam.checking.steps import Steps
from ope_beam.config import Config
from ope_beam.episodes.batch import EpisodeBatch
from ope_beam.exchange.shuffle import Exchange
from ope_beam.exchange.spill import Spill
from ope_beam.io.files import Listing
from ope_beam.stages import Stages
from ope_beam.transforms.base import Branches, Stage, flattened, in_window, is_one_window
from ope_beam.transforms.partition import Partitions, partitioned
from ope_beam.transforms.runners import is_local
from ope_beam.transforms.windows import require_whole_episodes


@beam.typehints.with_input_types(Steps)
@beam.typehints.with_output_types(EpisodeBatch)
class GroupEpisodes(Stage):
    """Brings each episode's rows together and in order, drops repeated rows, and sets invalid episodes aside.

    It takes what `CheckSteps` or `JoinOutcomes` gave. With windows, an episode counts whole in the window of its start.

    Args:
        config: A `Config`, or a dict of its settings: the same for every stage. None means the defaults.
        listing: The `listing` of the `ReadLog` that read the log, from which the number of partitions is chosen.

    Returns:
        Batches of whole, ordered episodes. A batch's `rejects` has the rows of its invalid ones.

    Example:
        >>> import apache_beam as beam
        >>> import ope_beam
        >>> rows = [
        ...     {"episode_id": 7, "step": 1, "reward": 1.0, "behavior_prob": 0.5, "target_prob": 0.25},
        ...     {"episode_id": 7, "step": 0, "reward": 0.0, "behavior_prob": 0.5, "target_prob": 1.0},
        ... ]
        >>> with beam.Pipeline("FnApiRunner") as pipeline:
        ...     episodes = pipeline | beam.Create(rows) | ope_beam.CheckSteps() | ope_beam.GroupEpisodes()
        ...     _ = episodes | beam.Map(lambda batch: print(batch["reward:reward"].tolist()))
        [0.0, 1.0]
    """

    def __init__(
        self, config: Config | Mapping[str, Any] | None = None, listing: beam.PCollection[Listing] | None = None
    ) -> None:
        super().__init__(config)
        self.listing = listing
        self.are_sized = False  # whether the steps carry their number of partitions
        self.partitions: Partitions | None = None  # once it is applied, if any rows go through the exchange

    def expand(self, steps: beam.PCollection[Steps]) -> beam.PCollection[EpisodeBatch]:
        may_branch = self.config.bandit and self.config.event_id is None
        if may_branch and is_local(steps.pipeline):  # it would hold all that goes through a Flatten in memory
            return self._exchanged(steps)
        return flattened(list(self._branches(steps).values()))

    def _branches(self, steps: beam.PCollection) -> Branches:
        """Bandit rows need the exchange only if they have event ids, to meet their repeats."""
        if self.config.exchanges_rows:
            return {"": self._exchanged(steps)}
        if self.config.event_id == "":
            return {"": steps | "Assemble" >> beam.Map(_assemble, self.stages)}
        # Whether the log has an `event_id` column shows only once it is read, so each batch picks its way.
        alone = steps | "WithoutEventIds" >> beam.Filter(lambda batch: not batch.may_repeat)
        events = steps | "WithEventIds" >> beam.Filter(lambda batch: batch.may_repeat)
        return {"Rows": alone | "AssembleRows" >> beam.Map(_assemble, self.stages), "Events": self._exchanged(events)}

    def _exchanged(self, steps: beam.PCollection) -> beam.PCollection:
        if not is_one_window(steps) and not self.config.bandit:
            require_whole_episodes(steps, self.config)
        self.partitions = partitioned(steps, self.config, self.listing, are_sized=self.are_sized)
        return self.partitions.groups | "Assemble" >> beam.ParDo(Receive(self.partitions.exchange, self.stages))


class GroupIntoBranches(GroupEpisodes):
    """As `GroupEpisodes`, but gives one or two collections, to be joined only once they are small sums."""

    def __init__(self, config: Config, listing: beam.PCollection[Listing] | None, are_sized: bool) -> None:
        super().__init__(config, listing)
        self.are_sized = are_sized

    def expand(self, steps: beam.PCollection[Steps]) -> Branches:
        return self._branches(steps)


@beam.typehints.with_output_types(EpisodeBatch)
class Receive(beam.DoFn):
    """Spill files are read one partition ahead, so that the disk works while the worker does."""

    def __init__(self, exchange: Exchange, stages: Stages) -> None:
        self.exchange = exchange
        self.stages = stages

    def start_bundle(self) -> None:
        self.waiting: tuple[Iterable[Steps], BoundedWindow] | None = None

    def process(self, group: tuple[int, Iterable[Any]], window: Any = beam.DoFn.WindowParam) -> Any:
        _, values = group
        opened = self._open_waiting()  # first, so that two partitions' bytes are never held at once
        self.waiting = self.exchange.fetch(values), window
        if not isinstance(self.exchange, Spill):
            opened = self._open_waiting()
        return [self._assembled(*opened)] if opened else []

    def finish_bundle(self) -> list[WindowedValue]:
        opened = self._open_waiting()
        return [self._assembled(*opened)] if opened else []

    def _open_waiting(self) -> tuple[Steps, BoundedWindow] | None:
        if not self.waiting:
            return None
        parts, window = self.waiting
        self.waiting = None
        return Steps.joined(list(parts)), window

    def _assembled(self, steps: Steps, window: BoundedWindow) -> WindowedValue:
        return in_window(self.stages.assemble(steps), window)


def _assemble(steps: Steps, stages: Stages) -> EpisodeBatch:
    return stages.assemble(steps)
