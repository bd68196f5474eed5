"""Gathers a log's small elements into batches, and converts each batch to `Steps`.

Unlike `BatchElements`, it passes a full batch on at once, which halves memory.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import BoundedWindow, GlobalWindow
from apache_beam.utils.windowed_value import WindowedValue

from ope_beam.batching import Gatherer
from ope_beam.checking.steps import Steps
from ope_beam.config.formats import steps_per_row
from ope_beam.io.formats.base import BATCH_ROWS, USUAL_COLUMNS
from ope_beam.io.list_sizes import list_entries
from ope_beam.stages import Stages, is_row
from ope_beam.transforms.base import in_window, is_one_window

Convert = Callable[[Stages, Sequence[Any]], list[Steps]]
_FULL_ROWS = BATCH_ROWS * 3 // 8
# Rows that skip the exchange are summed as they were gathered, and each batch pays for every segment.
_FULL_ROWS_WITHOUT_EXCHANGE = BATCH_ROWS * 3 // 4
_ENTRIES_PER_ROW_OF_OBJECTS = 2  # of Python's lists
_DICT_WEIGHT = 4  # a row as a dict takes several times the memory of a row in a table


def converted_in_batches(log: beam.PCollection, label: str, stages: Stages, convert: Convert) -> beam.PCollection:
    gather = _Gather if is_one_window(log) else _GatherByWindow
    return log | label >> beam.ParDo(gather(stages, convert)).with_output_types(Steps)


def _size_in_rows(element: Any) -> int:
    """Its memory, counted in rows of a table of the usual width."""
    if is_row(element):
        return _DICT_WEIGHT + list_entries(element) // _ENTRIES_PER_ROW_OF_OBJECTS
    width = max(getattr(element, "num_columns", 1), USUAL_COLUMNS)
    return (len(element) * width + list_entries(element)) // USUAL_COLUMNS


class _Gather(beam.DoFn):
    """For the global window."""

    def __init__(self, stages: Stages, convert: Convert) -> None:
        self.stages = stages
        self.convert = convert
        steps = _FULL_ROWS if stages.config.exchanges_rows else _FULL_ROWS_WITHOUT_EXCHANGE
        self.limit = steps // steps_per_row(stages.config)

    def start_bundle(self) -> None:
        self.waiting: Gatherer[Any] = Gatherer(_size_in_rows, self.limit)

    def process(self, element: Any) -> Any:
        is_full = self.waiting.add(element)
        return self.finish_bundle() if is_full else None

    def finish_bundle(self) -> Iterable[WindowedValue]:
        return self._converted(self.waiting.take(), GlobalWindow())

    def _converted(self, elements: list[Any], window: BoundedWindow) -> list[WindowedValue]:
        """Not a generator, which would hold on to the elements while later steps run."""
        if not elements:
            return []
        return [in_window(steps, window) for steps in self.convert(self.stages, elements)]


class _GatherByWindow(_Gather):
    """A class of its own, since asking Beam for the window doubles the cost of an element. That matters for dicts."""

    def start_bundle(self) -> None:
        self.waiting = Gatherer(lambda pair: _size_in_rows(pair[0]), self.limit)

    def process(self, element: Any, window: Any = beam.DoFn.WindowParam) -> Any:
        return super().process((element, window))

    def finish_bundle(self) -> Iterable[WindowedValue]:
        by_window = defaultdict(list)
        for element, window in self.waiting.take():
            by_window[window].append(element)
        for window in list(by_window):
            yield from self._converted(by_window.pop(window), window)
