"""Turns sums into results and tables."""

import logging
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa

from ope_beam.episodes.rejects import InvalidEpisodes
from ope_beam.estimation.sums.blocks import Sums
from ope_beam.policies.lookalikes import refuse_mistyped_actions
from ope_beam.runs.result import Result
from ope_beam.stages import Stages
from ope_beam.transforms.base import Stage
from ope_beam.transforms.counters import count


@beam.typehints.with_input_types(Sums)
@beam.typehints.with_output_types(Result)
class Summarize(Stage):
    """Turns sums into estimates, intervals, verdicts and decisions.

    It takes what `SumEpisodes` gave. Too many invalid episodes, or no episode at all, fail the job here. A stream must
    go on, so there such a window gets no result: it is logged, and counted in the Beam metric `windows_refused`.

    Args:
        config: A `Config`, or a dict of its settings: the same for every stage. None means the defaults.

    Returns:
        A `Result` for each `Sums`.

    Example:
        >>> import apache_beam as beam
        >>> import ope_beam
        >>> rows = [
        ...     {"episode_id": 7, "step": 1, "reward": 1.0, "behavior_prob": 0.5, "target_prob": 0.25},
        ...     {"episode_id": 7, "step": 0, "reward": 0.0, "behavior_prob": 0.5, "target_prob": 1.0},
        ... ]
        >>> with beam.Pipeline("FnApiRunner") as pipeline:
        ...     episodes = pipeline | beam.Create(rows) | ope_beam.CheckSteps() | ope_beam.GroupEpisodes()
        ...     results = episodes | ope_beam.SumEpisodes() | ope_beam.Summarize()
        ...     _ = results | beam.Map(lambda result: print(result.run["counts"]["episodes_used"]))
        1
    """

    def expand(self, sums: beam.PCollection[Sums]) -> beam.PCollection[Result]:
        if sums.is_bounded:
            return sums | beam.Map(_result, self.stages)
        return sums | beam.FlatMap(_result_if_valid, self.stages)


@beam.typehints.with_input_types(Result)
@beam.typehints.with_output_types(pa.Table)
class _ResultTable(beam.PTransform):
    table: str  # its name in a `Result`

    def expand(self, results: beam.PCollection[Result]) -> beam.PCollection[pa.Table]:
        return results | beam.Map(_table, self.table)


class Estimates(_ResultTable):
    """Picks the table `estimates`: a row per policy, metric, segment and estimator.

    It takes what `Summarize` gave, or the `results` of `EvaluatePolicies`.

    Returns:
        One Arrow table per result. With windows, it also has `window_start` and `window_end`, as timestamps.

    Example:
        >>> import apache_beam as beam
        >>> import ope_beam
        >>> rows = [
        ...     {"episode_id": 7, "step": 1, "reward": 1.0, "behavior_prob": 0.5, "target_prob": 0.25},
        ...     {"episode_id": 7, "step": 0, "reward": 0.0, "behavior_prob": 0.5, "target_prob": 1.0},
        ... ]
        >>> with beam.Pipeline("FnApiRunner") as pipeline:
        ...     outputs = pipeline | beam.Create(rows) | ope_beam.EvaluatePolicies()
        ...     tables = outputs.results | ope_beam.Estimates()
        ...     _ = tables | beam.Map(lambda table: print(table["estimator"][0], table["value"][0]))
        logged 1.0
    """

    table = "estimates"


class Overlap(_ResultTable):
    """Picks the table `overlap`, which says how well the log covers each policy: a row per policy and segment.

    It takes what `Summarize` gave, or the `results` of `EvaluatePolicies`.

    Returns:
        One Arrow table per result. With windows, it also has `window_start` and `window_end`, as timestamps.

    Example:
        >>> import apache_beam as beam
        >>> import ope_beam
        >>> rows = [
        ...     {"episode_id": 7, "step": 1, "reward": 1.0, "behavior_prob": 0.5, "target_prob": 0.25},
        ...     {"episode_id": 7, "step": 0, "reward": 0.0, "behavior_prob": 0.5, "target_prob": 1.0},
        ... ]
        >>> with beam.Pipeline("FnApiRunner") as pipeline:
        ...     outputs = pipeline | beam.Create(rows) | ope_beam.EvaluatePolicies()
        ...     tables = outputs.results | ope_beam.Overlap()
        ...     _ = tables | beam.Map(lambda table: print(table["policy"].to_pylist()))
        ['target']
    """

    table = "overlap"


def _result(sums: Sums, stages: Stages) -> Result:
    refuse_mistyped_actions(sums.tally)
    return Result.of(sums, stages.config)


def _result_if_valid(sums: Sums, stages: Stages, window: Any = beam.DoFn.WindowParam) -> Iterator[Result]:
    try:
        yield _result(sums, stages)
    except InvalidEpisodes as error:
        logging.getLogger(__name__).error("The window from %s has no result. %s", window.start.to_rfc3339(), error)
        count("windows_refused")


def _table(result: Result, name: str, window: Any = beam.DoFn.WindowParam) -> pa.Table:
    table = result.tables[name]
    if isinstance(window, beam.window.IntervalWindow):
        for column, moment in (("window_start", window.start), ("window_end", window.end)):
            timestamp = pa.scalar(moment.micros, pa.timestamp("us", "UTC"))
            table = table.append_column(column, pa.repeat(timestamp, len(table)))
    return table
