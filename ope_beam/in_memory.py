"""`evaluate()`: the stages in a loop over a log in memory, on several threads and without Beam."""

import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from ope_beam.batching import gathered
from ope_beam.checking.outcome_tables import separate_logs
from ope_beam.checking.outcomes import require_matches
from ope_beam.checking.steps import Steps
from ope_beam.config import Config
from ope_beam.config.formats import steps_per_row
from ope_beam.cores import in_parallel
from ope_beam.episodes.rejects import InvalidEpisodes
from ope_beam.estimation.sums.blocks import Accumulator, Sums
from ope_beam.exchange.partitions import partitions_for, split
from ope_beam.io.conversion import as_table
from ope_beam.io.files import Listing
from ope_beam.io.formats.base import Piece, sliced
from ope_beam.io.listing import LogReader, Paths, patterns_of
from ope_beam.io.numbering import lacks_ids
from ope_beam.models.fitting import FitSums, Models
from ope_beam.policies.lookalikes import refuse_mistyped_actions
from ope_beam.runs.result import Result
from ope_beam.stages import IN_MEMORY, Stages
from ope_beam.values.columns import Kind


class ArrowStream(Protocol):
    """An Arrow table or batch, a pandas or Polars frame, or anything else that can give its rows as Arrow."""

    def __arrow_c_stream__(self) -> object: ...


type Log = (
    ArrowStream
    | Mapping[str, ArrayLike | Sequence[object]]  # columns
    | Sequence[Mapping[str, object] | tuple[object, ...]]  # rows, as dicts or named tuples
    | Paths
)
PendingSteps = Callable[[], Steps]  # called by the thread that goes on to use them, while they are in its cache
_SLICE_ROWS = 1 << 19


def evaluate(
    log: Log, config: Config | Mapping[str, Any] | None = None, outcomes: Log | Sequence[Log] | None = None
) -> Result:
    """Estimates each policy's value from a log that fits in memory. It needs no Beam pipeline.

    The work is spread over `config.threads` threads, by default one per core. So a policy given as code is called from
    several threads at once; if it cannot be, give `threads=1`.

    Args:
        log: The logged steps, as an Arrow, pandas or Polars table, a dict of columns, a list of dicts, or the paths of
            files, folders or globs.
        config: A `Config`, or a dict of its settings. None means the defaults.
        outcomes: With `config.join_on`, the separate log of rewards, in any of the forms of `log`; or a list of such
            logs, which may have different metrics. None means the files of `config.outcomes`.

    Returns:
        A `Result`, with the tables `estimates`, `overlap` and so on. Each of its warnings is also issued as a
        `UserWarning`.

    Raises:
        InputError: For a bad call or bad data.
        InvalidEpisodes: If more episodes are invalid than `config.max_invalid_fraction` allows. It is an `InputError`,
            and its `rejects` holds their rows.

    Example:
        >>> import ope_beam
        >>> log = {"reward": [1, 0], "behavior_prob": [0.5, 0.5], "target_prob": [0.9, 0.1]}
        >>> result = ope_beam.evaluate(log, ope_beam.Config(bandit=True))
        >>> values = {row["estimator"]: row["value"] for row in result.estimates.to_pylist()}
        >>> round(values["logged"], 6), round(values["is"], 6)
        (0.5, 0.9)
    """
    config = Config.of(config)
    stages = Stages(config)
    if outcomes is None and config.outcomes:
        outcomes = config.outcomes
    outcome_tables = None
    if outcomes is not None:
        reader = stages.plan.outcomes_reader()
        logs = separate_logs(outcomes, stages.plan.joined_rewards)
        outcome_tables = [table for each in logs for table in _load(each, reader, config.threads).tables]
    loaded = _load(log, stages.plan.log_reader(), config.threads)

    partitions = partitions_of(loaded.tables, outcome_tables, stages)
    models = None
    for _ in range(stages.fit_passes):
        models = _fit(partitions, stages, models)
    sums, rejects = _sum(partitions, stages, models)

    require_matches(sums.tally, config)
    refuse_mistyped_actions(sums.tally)
    try:
        result = Result.of(sums, config, loaded.patterns, rejects)
    except InvalidEpisodes as error:
        error.rejects = rejects
        raise
    if loaded.listing:
        loaded.listing.record_in(result.run)
    for warning in result.run["warnings"]:
        warnings.warn(warning, stacklevel=2)
    return result


def _fit(partitions: Sequence[PendingSteps], stages: Stages, earlier: Models | None) -> Models:
    def fit_sums(steps: PendingSteps) -> FitSums:
        return stages.fit_sums(stages.assemble(steps()), earlier)

    total = Accumulator([FitSums()])
    for sums in in_parallel(fit_sums, partitions, stages.config.threads):
        total.add(sums)
    return stages.fit(total.result())


def _sum(partitions: Sequence[PendingSteps], stages: Stages, models: Models | None) -> tuple[Sums, pa.Table | None]:
    """The sums over all partitions, and their rejects if there are any."""

    def sums_and_rejects(steps: PendingSteps) -> tuple[Sums, pa.Table | None]:
        batch = stages.assemble(steps())
        return stages.sum(batch, models), batch.rejects

    total = Accumulator([Sums()])
    all_rejects = []
    for sums, rejects in in_parallel(sums_and_rejects, partitions, stages.config.threads):
        total.add(sums)
        if rejects:
            all_rejects.append(rejects)
    return total.result(), pa.concat_tables(all_rejects) if all_rejects else None


def partitions_of(log: Sequence[pa.Table], outcomes: Sequence[pa.Table] | None, stages: Stages) -> list[PendingSteps]:
    """The log's checked steps, divided so that an episode's are all in one partition."""
    config = stages.config
    count = config.partitions or partitions_for(sum(map(len, log)) * steps_per_row(config))
    batches: list[PendingSteps]
    if outcomes is None:
        groups = gathered(log, len, limit=_SLICE_ROWS // 2 // steps_per_row(config))  # small files share a batch
        batches = [partial(stages.check, tables) for tables in groups]
    else:
        sides = [partial(_keyed, stages.key_decisions, table) for table in log]
        sides += [partial(_keyed, stages.key_outcomes, table) for table in outcomes]
        batches = [partial(stages.check_joined, parts) for parts in _exchanged(sides, count, config.threads)]
    if not config.exchanges_rows and not any(map(stages.plan.may_repeat, log)):
        return batches
    return [partial(Steps.joined, parts) for parts in _exchanged(batches, count, config.threads)]


def _keyed(key: Callable[[list[pa.Table]], list[Steps]], table: pa.Table) -> Steps:
    (steps,) = key([table])
    return steps


def _exchanged(batches: Sequence[PendingSteps], count: int, threads: int | None) -> Iterable[list[Steps]]:
    """The parts of each partition that gets any."""
    partitions = defaultdict(list)
    for parts in in_parallel(lambda steps: list(split(steps(), count)), batches, threads):
        for partition, part in parts:
            partitions[partition].append(part)
    return partitions.values()


class _LoadedLog(NamedTuple):
    tables: list[pa.Table]
    # Only for files
    patterns: Sequence[str] = ()
    listing: Listing | None = None


def _load(log: Any, reader: LogReader, threads: int | None) -> _LoadedLog:
    items = log if isinstance(log, list | tuple) else [log]
    if not items:
        return _LoadedLog([])
    if not isinstance(items[0], str | os.PathLike):
        return _LoadedLog(_slices(log, reader))

    def read(task: list[Piece]) -> list[pa.Table]:
        return [table for piece in task for table in reader.read(piece)]

    patterns = patterns_of(items)
    listing = reader.list(patterns)
    tables = [table for task_tables in in_parallel(read, listing.tasks, threads) for table in task_tables]
    return _LoadedLog(tables, patterns, listing)


def _slices(data: Log, reader: LogReader) -> list[pa.Table]:
    """Data in memory as Arrow tables of a batch's size. Rows that are episodes are numbered if they have no ids."""

    def wanted(names: Sequence[str]) -> Mapping[str, Kind]:
        if lacks_ids(names, reader.settings, IN_MEMORY):
            names = [*names, "episode_id"]
        return reader.wanted_of(IN_MEMORY)(names)

    table = as_table(data, wanted)
    if lacks_ids(table.column_names, reader.settings, IN_MEMORY):
        table = table.append_column("episode_id", [np.arange(len(table))])
    return list(sliced(table, _SLICE_ROWS // steps_per_row(reader.config))) or [table]
