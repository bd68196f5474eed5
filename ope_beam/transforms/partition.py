"""Sends `Steps` through the exchange, so that the rows that share an id meet in one partition."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.transforms.window import BoundedWindow
from apache_beam.utils.windowed_value import WindowedValue

from ope_beam.checking.steps import Steps
from ope_beam.config import Config
from ope_beam.config.execution import ExecutionOptions
from ope_beam.errors import InputError
from ope_beam.exchange.shuffle import Exchange, Fetched
from ope_beam.exchange.spill import Spill
from ope_beam.exchange.spill_folder import create_spill
from ope_beam.transforms.across_windows import GroupAcrossWindows
from ope_beam.transforms.base import in_window, is_one_window
from ope_beam.transforms.bundle_limit import limited
from ope_beam.transforms.runners import is_dataflow, is_local
from ope_beam.transforms.sizes import SizedSteps, partitions_of_listing
from ope_beam.transforms.windows import require_one_firing

# Where the log's size is not known.
_LOCAL_PARTITIONS = 32
_CLUSTER_PARTITIONS = 512


class Partitions(NamedTuple):
    groups: beam.PCollection  # each partition's number, and its values
    exchange: Exchange  # its `fetch` opens those values
    spill_folder: str | None  # to be removed once nothing reads them any more
    ungrouped: beam.PCollection | None  # the values before they were grouped, where a plain GroupByKey did that


def partitioned(
    steps: beam.PCollection,
    config: Config,
    listing: beam.PCollection | None,
    is_join: bool = False,
    are_sized: bool = False,
) -> Partitions:
    """Splits the steps into partitions, and groups each partition's parts.

    Args:
        steps: Checked steps, or a join's keyed sides.
        config: The settings.
        listing: That of `ReadLog`, if the log came from there.
        is_join: Whether the rows are a join's sides.
        are_sized: Whether all are `SizedSteps`, so that `listing` is not needed.
    """
    require_one_firing(steps)
    spill_folder = create_spill(steps.pipeline, config.spill_dir) if _spills(steps, config) else None
    exchange = Spill(spill_folder) if spill_folder else Exchange()
    count = config.partitions if are_sized else _partition_count(steps.pipeline, config, listing)
    values = limited(steps, "LimitSend") | "Send" >> beam.ParDo(_Send(exchange), count)
    may_cross_windows = not is_one_window(steps) and (is_join or not config.bandit)
    if may_cross_windows:
        groups = values | GroupAcrossWindows(exchange, config.horizon, is_join)
        return Partitions(groups, Fetched(), spill_folder, ungrouped=None)
    return Partitions(values | beam.GroupByKey(), exchange, spill_folder, ungrouped=values)


def _spills(steps: beam.PCollection, execution: ExecutionOptions) -> bool:
    if execution.exchange == "auto":
        return is_local(steps.pipeline) and steps.is_bounded
    if execution.exchange == "spill" and is_dataflow(steps.pipeline):
        raise InputError("Dataflow's workers share no disk, so they cannot use spill files. Give --exchange shuffle.")
    return execution.exchange == "spill"


def _partition_count(
    pipeline: beam.Pipeline, execution: ExecutionOptions, listing: beam.PCollection | None
) -> int | beam.pvalue.AsSingleton:
    if execution.partitions:
        return execution.partitions
    if listing is not None:
        return beam.pvalue.AsSingleton(listing | "Size" >> beam.Map(partitions_of_listing))
    return _LOCAL_PARTITIONS if is_local(pipeline) else _CLUSTER_PARTITIONS


@beam.typehints.with_output_types(tuple[int, bytes])
class _Send(beam.DoFn):
    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange

    def start_bundle(self) -> None:
        self.sender = self.exchange.sender()
        self.window: BoundedWindow | None = None  # of the rows that the sender holds

    def process(self, steps: Steps, count: int | None, window: Any = beam.DoFn.WindowParam) -> Any:
        if count is None:
            assert isinstance(steps, SizedSteps)
            count = steps.partitions
        if self.window is not None and window != self.window:
            yield from self.finish_bundle()
        self.window = window
        yield from self.sender.send(steps, count)

    def finish_bundle(self) -> Iterator[WindowedValue]:
        for keyed_value in self.sender.rest():
            yield in_window(keyed_value, self.window)
