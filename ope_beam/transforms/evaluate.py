"""The stages, composed."""

import os
import threading
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa

from ope_beam.checking.outcomes import require_matches
from ope_beam.config import Config
from ope_beam.episodes.batch import EpisodeBatch
from ope_beam.errors import InputError, listing
from ope_beam.estimation.sums.blocks import Sums
from ope_beam.exchange.spill_folder import SPILL_HINT, remove_spill
from ope_beam.io.listing import Paths
from ope_beam.runs.folder import RunFolder
from ope_beam.runs.result import Result
from ope_beam.stages import Stages
from ope_beam.transforms.base import Stage, flattened, is_one_window
from ope_beam.transforms.check import CheckSteps
from ope_beam.transforms.estimate import Summarize
from ope_beam.transforms.fit import FitPass
from ope_beam.transforms.group import GroupIntoBranches
from ope_beam.transforms.join import JoinOutcomes
from ope_beam.transforms.read import ReadLog
from ope_beam.transforms.rows import AsRows
from ope_beam.transforms.runners import is_local
from ope_beam.transforms.second_pass import assembled_again
from ope_beam.transforms.sum import SumBranches
from ope_beam.transforms.write import WriteRun


class Outputs(NamedTuple):
    """What `EvaluatePolicies` gives."""

    estimates: beam.PCollection  # rows with a schema; with windows, they also have `window_start` and `window_end`
    overlap: beam.PCollection  # likewise
    results: beam.PCollection[Result]  # one per window
    sums: beam.PCollection[Sums]  # one per window
    rejects: beam.PCollection[pa.Table]  # any number


class EvaluatePolicies(Stage):
    """Evaluates the policies on a log that is a collection in your pipeline.

    It takes Arrow tables or batches, dicts, or Beam rows. With `config.join_on`, it also takes
    `{"decisions": ..., "outcomes": ...}`. A windowed input gives a result per window, and an episode counts whole in
    the window of its start.
    A worker may run several threads, so a policy given as code may be called from several at once.

    Args:
        config: A `Config`, or a dict of its settings. None means the defaults.

    Returns:
        A named tuple of collections. `estimates` and `overlap` have those tables' rows, with a Beam schema. `results`
        has a `Result` per window, with every table in Arrow. `sums` and `rejects` are for `WriteRun`.

    Example:
        >>> import apache_beam as beam
        >>> import ope_beam
        >>> rows = [
        ...     {"episode_id": 7, "step": 1, "reward": 1.0, "behavior_prob": 0.5, "target_prob": 0.25},
        ...     {"episode_id": 7, "step": 0, "reward": 0.0, "behavior_prob": 0.5, "target_prob": 1.0},
        ... ]
        >>> with beam.Pipeline("FnApiRunner") as pipeline:
        ...     outputs = pipeline | beam.Create(rows) | ope_beam.EvaluatePolicies()
        ...     weighted = outputs.estimates | beam.Filter(lambda row: row.estimator == "pdis")
        ...     _ = weighted | beam.Map(lambda row: print(row.policy, round(row.value, 6)))
        target 1.0
    """

    def expand(self, log: beam.PCollection | dict[str, beam.PCollection]) -> Outputs:
        logs = log if isinstance(log, dict) else {"decisions": log}
        if isinstance(log, dict) and log.keys() != {"decisions", "outcomes"}:
            raise InputError(f"Give the collections 'decisions' and 'outcomes', not {listing(log)}.")
        parts = logs | "SumLog" >> self._part(_SumLog(self.config))
        results = parts["sums"] | self._part(Summarize(self.config))
        estimates = results | "Estimates" >> AsRows("estimates")
        overlap = results | "Overlap" >> AsRows("overlap")
        return Outputs(estimates, overlap, results, parts["sums"], parts["rejects"])


class EvaluateLog(Stage):
    r"""The whole job of `ope-beam evaluate`, from files to a run folder.

    It starts a pipeline.
    A worker may run several threads, so a policy given as code may be called from several at once.

    Args:
        logs: Files, folders or globs, on any of Beam's file systems.
        output: The run folder to write.
        config: A `Config`, or a dict of its settings. None means the defaults.
        overwrite: Whether an earlier result in that folder may be replaced.

    Returns:
        The folder's path, once the result is written.

    Example:
        >>> import pathlib
        >>> import apache_beam as beam
        >>> import ope_beam
        >>> log = pathlib.Path("log.csv")
        >>> _ = log.write_text("reward,behavior_prob,target_prob\n1,0.5,0.9\n0,0.5,0.1\n")
        >>> with beam.Pipeline("FnApiRunner") as pipeline:
        ...     _ = pipeline | ope_beam.EvaluateLog(log, "run", ope_beam.Config(bandit=True))
        >>> ope_beam.load("run").run["counts"]["used"]
        2
    """

    def __init__(
        self,
        logs: Paths,
        output: str | os.PathLike[str],
        config: Config | Mapping[str, Any] | None = None,
        overwrite: bool = False,
    ) -> None:
        super().__init__(config)
        self.folder = RunFolder(output, overwrite)
        self.read = self._part(ReadLog(logs, self.config, self.folder))

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection[str]:
        log = begin | self.read
        parts = {"decisions": log} | "SumLog" >> self._part(_SumLog(self.config, self.read.listing))
        write = self._part(WriteRun(self.folder, self.config, inputs=self.read.patterns))
        return {**parts, "listing": self.read.listing} | write


class _SumLog(Stage):
    """`{"decisions": ...}`, with or without `"outcomes"`, to `{"sums": ..., "rejects": ...}`."""

    def __init__(self, config: Config, listing: beam.PCollection | None = None) -> None:
        super().__init__(config)
        self.listing = listing

    def expand(self, logs: dict[str, beam.PCollection]) -> dict[str, beam.PCollection]:
        log = logs["decisions"]
        if "outcomes" not in logs and self.config.outcomes:
            read = self._part(ReadLog(self.config.outcomes, self.config, outcomes=True))
            # Outcomes that came before the listing would wait for it in the runner's memory.
            start = log.pipeline if self.listing is None else self.listing
            logs = {"decisions": log, "outcomes": start | "ReadOutcomes" >> read}

        join = self._part(JoinOutcomes(self.config, self.listing))
        steps = logs | join if "outcomes" in logs else log | self._part(CheckSteps(self.config))
        are_sized = self.listing is not None and "outcomes" not in logs
        group = self._part(GroupIntoBranches(self.config, self.listing, are_sized))
        branches = steps | "GroupEpisodes" >> group
        rejects = [episodes | f"Rejects{name}" >> beam.FlatMap(_rejects) for name, episodes in branches.items()]

        if self.config.fit:
            assert group.partitions  # with a fit, all rows go through the exchange, in one branch
            models = branches[""] | "FitModels" >> self._part(FitPass(self.config))
            if self.stages.fit_passes == 2:
                with_basis = assembled_again(group.partitions, branches[""], models, self.stages, "Basis")
                models = with_basis | "FitWithBasis" >> self._part(FitPass(self.config))
            branches = {"": assembled_again(group.partitions, branches[""], models, self.stages)}
        sums = branches | "SumEpisodes" >> self._part(SumBranches(self.config))

        spill_directories = [
            each.spill_folder for each in (join.partitions, group.partitions) if each and each.spill_folder
        ]
        if not is_local(log.pipeline):
            for directory in spill_directories:
                self.stages.shared_disk.add_path(directory, f"the spill directory {directory}", SPILL_HINT)

        if is_one_window(log):  # so these are the sums of the whole log
            if spill_directories:
                sums | "RemoveSpill" >> beam.Map(_start_removing, spill_directories)
            if "outcomes" in logs:
                sums = sums | "RequireMatches" >> beam.Map(_matched, self.stages)
        return {"sums": sums, "rejects": flattened(rejects)}


def _rejects(batch: EpisodeBatch) -> Iterator[pa.Table]:
    if batch.rejects:
        yield batch.rejects


def _matched(sums: Sums, stages: Stages) -> Sums:
    require_matches(sums.tally, stages.config)
    return sums


def _start_removing(_: object, folders: list[str]) -> None:
    """In the background, while the outputs are written."""
    for folder in folders:
        threading.Thread(target=remove_spill, args=[folder]).start()
