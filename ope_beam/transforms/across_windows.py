"""Keeps an episode whole across the edges of fixed windows.

Rows are grouped in a wider window, the *meeting*. There they are moved to the window of their episode's start, and then
they return to the input's windows. Here a window is known by its last microsecond.

A bounded input has one meeting, of all windows. In a stream, each window W *hosts* a meeting, which gives W's result:

    rows of W - 1   show which episodes had already started, and so are not W's
    rows of W
    rows of W + 1   complete W's episodes

The meeting is the sliding window that spans W and W + 1. The rows of W - 1 get there as copies, one window later.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.transforms.window import GlobalWindows, SlidingWindows, TimestampCombiner, TimestampedValue
from apache_beam.utils.timestamp import Duration, Timestamp
from apache_beam.utils.windowed_value import WindowedValue

from ope_beam.checking.steps import Steps
from ope_beam.errors import InputError
from ope_beam.exchange import start_windows
from ope_beam.exchange.shuffle import Exchange
from ope_beam.tally import Tally
from ope_beam.values import columns

Arrival = tuple[int, bytes]  # the window in which a value of the exchange came, and the value
# The earliest timestamp holds the watermark back, so that no output is late for the window that it returns to.
_EARLIEST = TimestampCombiner.OUTPUT_AT_EARLIEST


class GroupAcrossWindows(beam.PTransform):
    """In the place of `GroupByKey`: keyed blobs to each partition's `Steps`, in the window of their start."""

    def __init__(self, exchange: Exchange, horizon: int | None, is_join: bool) -> None:
        super().__init__()
        self.exchange = exchange
        self.horizon = horizon
        self.is_join = is_join

    def expand(self, blobs: beam.PCollection) -> beam.PCollection:
        fixed = blobs.windowing.windowfn
        size = fixed.size.micros
        arrivals = blobs | "NoteWindow" >> beam.Map(_with_window)
        if blobs.is_bounded:
            meeting = arrivals | "Meet" >> beam.WindowInto(GlobalWindows(), timestamp_combiner=_EARLIEST)
        else:
            pairs = SlidingWindows(Duration(micros=2 * size), fixed.size, Timestamp(micros=fixed.offset.micros))
            meeting = (
                arrivals
                | "CopyToNext" >> beam.FlatMap(_with_copy, size).with_output_types(tuple[int, Arrival])
                | "Meet" >> beam.WindowInto(pairs, timestamp_combiner=_EARLIEST)
                | "OnceEach" >> beam.Filter(_is_needed, size)
            )
        move = _Move(self.exchange, self.horizon, self.is_join, size)
        moved = meeting | beam.GroupByKey() | "Move" >> beam.ParDo(move)
        return moved | "Return" >> beam.WindowInto(blobs.windowing)


def _with_window(item: tuple[int, bytes], window: Any = beam.DoFn.WindowParam) -> tuple[int, Arrival]:
    partition, blob = item
    return partition, (window.max_timestamp().micros, blob)


def _with_copy(item: tuple[int, Arrival], size: int) -> Iterator[Any]:
    _, (arrival, _) = item
    yield TimestampedValue(item, Timestamp(micros=arrival))
    yield TimestampedValue(item, Timestamp(micros=arrival + size))


def _is_needed(
    item: tuple[int, Arrival], size: int, time: Any = beam.DoFn.TimestampParam, meeting: Any = beam.DoFn.WindowParam
) -> bool:
    """Sliding windows put each element in two meetings. A copy is only for the one that the next window hosts."""
    _, (arrival, _) = item
    is_original = time.micros == arrival
    return is_original or time.micros == _host(meeting, size)


def _host(meeting: Any, size: int) -> int:
    """The window whose meeting this is."""
    return meeting.max_timestamp().micros - size


@beam.typehints.with_output_types(tuple[int, list[Steps]])
class _Move(beam.DoFn):
    def __init__(self, exchange: Exchange, horizon: int | None, is_join: bool, size: int) -> None:
        self.exchange = exchange
        self.horizon = horizon
        self.is_join = is_join
        self.size = size  # of a window, in microseconds

    def process(self, group: tuple[int, Iterable[Arrival]], meeting: Any = beam.DoFn.WindowParam) -> Any:
        partition, blobs = group
        arrived = [(window, steps) for window, blob in blobs for steps in self.exchange.fetch([blob])]
        if self.is_join:
            parts = list(start_windows.outcomes_by_decision(arrived))
        else:
            parts = list(start_windows.episodes_by_start(arrived, self.horizon))
        by_start = start_windows.by_start(parts)
        if isinstance(meeting, beam.window.IntervalWindow):  # in a stream
            self._require_short(parts)
            host = _host(meeting, self.size)
            if host in by_start:
                by_start = {host: by_start[host]}
            else:  # Beam's runner for TestStream hangs if a bundle without an element reaches a step with a side input
                by_start = {host + self.size: [Steps(pa.table({}), Tally())]}
        for start, steps in by_start.items():
            # A TimestampedValue would be copied into each of the sliding windows.
            yield WindowedValue((partition, steps), Timestamp(micros=start), (meeting,))

    def _require_short(self, parts: list[start_windows.MovedRows]) -> None:
        for part in parts:
            if part.arrival - part.start > self.size:
                episode = columns.text(part.steps.table["episode_id"][:1])[0].as_py()
                raise InputError(
                    f"The episode {episode!r} goes on past the window after its first, so the result of its first "
                    "window lacks its later rows. Use windows that are longer than any episode, or give all of an "
                    "episode's rows the time of its start."
                )
