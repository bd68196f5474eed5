"""With --fit: brings the fitted models and the episodes together, for the pass that sums."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import BoundedWindow
from apache_beam.utils.windowed_value import WindowedValue

from ope_beam.checking.steps import Steps
from ope_beam.episodes.batch import EpisodeBatch
from ope_beam.models.fitting import Models
from ope_beam.stages import Stages
from ope_beam.transforms.bundle_limit import has_bundle_limit, limited
from ope_beam.transforms.group import Receive
from ope_beam.transforms.partition import Partitions
from ope_beam.transforms.waiting import grouped_after


@dataclass
class Modelled:
    """Episodes, and the models that score them. Only an empty log has none."""

    batch: EpisodeBatch
    models: Models | None


def assembled_again(
    partitions: Partitions, episodes: beam.PCollection, models: beam.PCollection, stages: Stages, name: str = ""
) -> beam.PCollection:
    """Assembles the partitions a second time, so that the runner need not store the `episodes` of the first.

    `name` starts the labels, where a pipeline does this twice.
    """
    groups = partitions.groups
    if has_bundle_limit(groups.pipeline):
        if partitions.ungrouped is None:
            return beside_models(episodes, models, name)
        groups = grouped_after(partitions.ungrouped, models, is_grouped_already=True, name=name)
    receive = _ReceiveWithModels(partitions.exchange, stages)
    return groups | f"{name}AssembleAgain" >> beam.ParDo(receive, beam.pvalue.AsSingleton(models, None))


def beside_models(episodes: beam.PCollection, models: beam.PCollection, name: str = "") -> beam.PCollection:
    """For episodes that cannot be assembled again. The runner stores them until the models are fitted."""
    side_input = beam.pvalue.AsSingleton(models, None)
    if not has_bundle_limit(episodes.pipeline):
        return episodes | f"{name}WithModels" >> beam.Map(_modelled, side_input)
    keyed = limited(episodes, f"{name}LimitEpisodes") | f"{name}KeyEpisodes" >> beam.Map(_keyed_alone)
    groups = grouped_after(keyed, models, is_grouped_already=False, name=name)
    return groups | f"{name}WithModels" >> beam.FlatMap(_each_modelled, side_input)


def _modelled(batch: EpisodeBatch, models: Models | None) -> Modelled:
    return Modelled(batch, models)


def _keyed_alone(batch: EpisodeBatch) -> tuple[str, EpisodeBatch]:
    return uuid.uuid4().hex, batch


def _each_modelled(group: tuple[str, Iterable[EpisodeBatch]], models: Models | None) -> Iterable[Modelled]:
    _, batches = group
    return [Modelled(batch, models) for batch in batches]


@beam.typehints.with_output_types(Modelled)
class _ReceiveWithModels(Receive):
    """The side input enters here, at the start of a stage, so that assembling and summing stay fused."""

    def process(self, group: Any, models: Models | None, window: Any = beam.DoFn.WindowParam) -> Any:  # type: ignore[override]
        self.models_by_window[window] = models
        return super().process(group, window)

    def start_bundle(self) -> None:
        super().start_bundle()
        self.models_by_window: dict[Any, Models | None] = {}

    def _assembled(self, steps: Steps, window: BoundedWindow) -> WindowedValue:
        episodes = super()._assembled(steps, window)
        return episodes.with_value(Modelled(episodes.value, self.models_by_window[window]))
