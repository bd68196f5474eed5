"""What the transforms share."""

from collections.abc import Mapping
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import BoundedWindow, GlobalWindows
from apache_beam.typehints.decorators import IOTypeHints, get_type_hints
from apache_beam.utils.windowed_value import WindowedValue

from ope_beam.config import Config
from ope_beam.transforms.shared import SharedStages

Branches = dict[str, beam.PCollection]  # by a name that ends the labels of their steps


class Stage(beam.PTransform):
    """A transform that is set up by a `Config`."""

    def __init__(self, config: Config | Mapping[str, Any] | None = None) -> None:
        super().__init__()
        self.config = Config.of(config)
        self.stages = SharedStages(self.config)

    def _part[S: Stage](self, transform: S) -> S:
        """Lets a transform within this one use the same loaded policies."""
        transform.stages = self.stages
        return transform

    def default_type_hints(self) -> IOTypeHints:
        """The decorators' only. Beam would also read `expand`'s annotations, and warn about a dict of collections."""
        return get_type_hints(type(self))


def in_window(value: object, window: BoundedWindow) -> WindowedValue:
    """For an output that was held back past its input."""
    return WindowedValue(value, window.max_timestamp(), (window,))


def is_one_window(collection: beam.PCollection) -> bool:
    return isinstance(collection.windowing.windowfn, GlobalWindows)


def flattened(branches: list[beam.PCollection]) -> beam.PCollection:
    """One collection of all. A single one is left alone, as a Flatten would end a local runner's stage."""
    return branches[0] if len(branches) == 1 else branches | beam.Flatten()
