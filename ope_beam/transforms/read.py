"""Reads a log's files as Arrow batches."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import apache_beam as beam
import pyarrow as pa

from ope_beam.config import Config
from ope_beam.io.files import Listing, require_unchanged
from ope_beam.io.formats.base import Piece
from ope_beam.io.listing import LogReader, Paths, is_seekable, patterns_of
from ope_beam.runs.folder import RunFolder
from ope_beam.transforms import shares
from ope_beam.transforms.base import Stage
from ope_beam.transforms.bundle_limit import has_bundle_limit
from ope_beam.transforms.runners import is_dataflow, is_local
from ope_beam.transforms.shared import SharedStages
from ope_beam.transforms.sizes import measured_width, partitions_of_listing, with_partitions

_LATER = "later"  # the tag of the tasks for later shares
_SEQUENTIAL_STAGES = 7  # for a seekable source. With the stage that splits the remainder, 8 shares are read only once

type _Splitter = Callable[[Iterable[pa.Table], float, float], Iterator[pa.Table | shares.RowRange]]


class ReadTable(pa.Table):
    """Only a hint that picks the coder of the tables that are read: see `coders.py`."""


@beam.typehints.with_output_types(pa.Table)
class ReadLog(Stage):
    r"""Reads a log's files, in any supported format, and only the columns that the config needs.

    It starts a pipeline. Files are listed on a worker, so the job's request stays small.

    Args:
        logs: Files, folders or globs, on any of Beam's file systems.
        config: A `Config`, or a dict of its settings: the same for every stage. None means the defaults.
        output: The run folder that the job will write. It is checked first, and what earlier runs left in it is not
            taken for a part of the log.
        outcomes: Whether the files are the separate log of outcomes.

    Returns:
        Arrow tables.

    Attributes:
        listing: Once it is applied, a collection with the list of files, for the `listing` of `GroupEpisodes`.

    Example:
        >>> import pathlib
        >>> import apache_beam as beam
        >>> import ope_beam
        >>> log = pathlib.Path("log.csv")
        >>> _ = log.write_text("reward,behavior_prob,target_prob\n1,0.5,0.9\n0,0.5,0.1\n")
        >>> with beam.Pipeline("FnApiRunner") as pipeline:
        ...     tables = pipeline | ope_beam.ReadLog(log, ope_beam.Config(bandit=True))
        ...     _ = tables | beam.Map(lambda table: print(table["target_prob"].to_pylist()))
        [0.9, 0.1]
    """

    def __init__(
        self,
        logs: Paths,
        config: Config | Mapping[str, Any] | None = None,
        output: RunFolder | None = None,
        outcomes: bool = False,
    ) -> None:
        super().__init__(config)
        self.patterns = patterns_of(logs)
        self.output = output
        self.is_outcomes = outcomes

    def expand(self, begin: beam.pvalue.PBegin | beam.PCollection) -> beam.PCollection[pa.Table]:
        self._prepare_workers(begin.pipeline)
        side = _Side(self.stages, self.is_outcomes)
        # Given a collection, it starts once that has given its one element.
        start = begin if isinstance(begin, beam.PCollection) else begin | beam.Impulse()
        is_measured = not is_local(begin.pipeline)
        self.listing = start | "List" >> beam.Map(_list, self.patterns, side, self.output, is_measured)
        tasks = self.listing | "Tasks" >> beam.FlatMap(_tasks) | "Distribute" >> beam.GroupByKey()
        if not has_bundle_limit(begin.pipeline):
            tables = tasks | "Read" >> beam.FlatMap(_read, side)
            tables.element_type = ReadTable
            return tables
        return self._read_in_shares(tasks, side)

    def _read_in_shares(self, tasks: beam.PCollection, side: _Side) -> beam.PCollection[pa.Table]:
        """Each stage reads one share of each task, and passes the remainder to the next stage as new tasks."""
        sequential_stages = _SEQUENTIAL_STAGES if all(map(is_seekable, self.patterns)) else 0
        splitters = [shares.split_after_first] * sequential_stages + [shares.split_all]
        tables = []
        for index, split in enumerate(splitters):
            read_share = beam.FlatMap(_read_first_share, side, split, shares.SHARE_BYTES).with_outputs(_LATER)
            outputs = tasks | f"Read{index or ''}" >> read_share
            tables.append(outputs[None])
            tasks = outputs[_LATER] | f"DistributeLater{index or ''}" >> beam.GroupByKey()
        tables.append(tasks | "ReadLater" >> beam.FlatMap(_read, side, shares.SHARE_BYTES))
        return tables | beam.Flatten()

    def _prepare_workers(self, pipeline: beam.Pipeline) -> None:
        self.stages.embed_tables(pipeline)
        if is_local(pipeline) or is_dataflow(pipeline):
            return
        for pattern in self.patterns:
            self.stages.shared_disk.add_input(pattern)
        if self.output:
            self.stages.shared_disk.add_output(self.output)


@dataclass
class _Side:
    """Which of the two is read: the log, or its outcomes."""

    stages: SharedStages
    is_outcomes: bool

    @property
    def reader(self) -> LogReader:
        """Every step that lists or reads files gets it here, on its own worker."""
        self.stages.shared_disk.validate_paths()
        plan = self.stages.plan
        return plan.outcomes_reader() if self.is_outcomes else plan.log_reader()

    def advance(self, stage: str, rows: int) -> None:
        """For the command's progress bar."""
        if not self.is_outcomes:
            self.stages.on_progress(stage, rows)


@dataclass
class _Task:
    """Pickled as one object, so that the pieces of a table share one copy of its columns."""

    pieces: list[Piece]
    partitions: int  # that the whole log needs
    growth: float  # see `Width`
    rows: shares.RowRange = field(default_factory=shares.RowRange)

    def read_tables(self, reader: LogReader, share_bytes: float) -> Generator[pa.Table]:
        batch_bytes = shares.compute_batch_bytes(self.growth, share_bytes)
        with closing(reader.read_task(self.pieces, self.rows.start, batch_bytes)) as batches:
            tables = (with_partitions(table, self.partitions) for table in batches)
            if self.rows.count is None:
                yield from tables
                return
            yield from shares.take_rows(tables, self.rows.count, self.pieces[0].path)
        for piece in self.pieces:  # the reader does this only at a file's end
            require_unchanged(piece)


def _list(_: object, patterns: list[str], side: _Side, output: RunFolder | None, is_measured: bool) -> Listing:
    reader = side.reader
    earlier_results: set[str] = set()
    if output:
        output.require_writable()
        output.probe_permissions()
        earlier_results = output.results()
    listing = reader.list(patterns, earlier_results)
    if is_measured:
        listing.width = measured_width(listing, reader, side.stages)
    side.advance("list", listing.rows)
    return listing


def _tasks(listing: Listing) -> Iterator[tuple[int, _Task]]:
    partitions = partitions_of_listing(listing)
    return enumerate(_Task(pieces, partitions, listing.width.growth) for pieces in listing.tasks)


def _read(group: tuple[Any, Iterable[_Task]], side: _Side, share_bytes: float = math.inf) -> Iterator[pa.Table]:
    _, tasks = group
    for task in tasks:
        for table in task.read_tables(side.reader, share_bytes):
            side.advance("read", table.num_rows)
            yield table


def _read_first_share(group: tuple[Any, Iterable[_Task]], side: _Side, split: _Splitter, share_bytes: float) -> Any:
    key, tasks = group
    for task in tasks:
        with closing(task.read_tables(side.reader, share_bytes)) as tables:
            for output in split(tables, task.growth, share_bytes):
                if isinstance(output, shares.RowRange):
                    rows = replace(output, start=task.rows.start + output.start)
                    yield beam.pvalue.TaggedOutput(_LATER, (f"{key} {rows.start}", replace(task, rows=rows)))
                else:
                    yield output
