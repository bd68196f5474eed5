"""Writes a run folder from within the job, since a detached job has no driver to do it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa

from ope_beam import storage
from ope_beam.config import Config
from ope_beam.episodes.rejects import require_valid
from ope_beam.estimation.sums.blocks import Sums
from ope_beam.io.files import Listing
from ope_beam.policies.lookalikes import refuse_mistyped_actions
from ope_beam.runs.folder import RunFolder
from ope_beam.runs.ownership import require_usable
from ope_beam.runs.result import Result
from ope_beam.stages import Stages
from ope_beam.transforms.base import Stage, is_one_window


class WriteRun(Stage):
    """Writes a run folder, as `ope-beam evaluate` does: the tables, the report, the sums and `run.json`.

    It takes `{"sums": ..., "rejects": ...}` from `EvaluatePolicies`. With a `"listing"` from `ReadLog` as well,
    `run.json` records the files that were read. Too many invalid episodes fail the job, once their rows are written.

    Args:
        output: The folder, on any of Beam's file systems. With windows, each gets a folder of its own below it, named
            after its start.
        config: A `Config`, or a dict of its settings: the same for every stage. None means the defaults.
        overwrite: Whether an earlier result in the folder may be replaced.
        inputs: The log's names, for `run.json`.

    Returns:
        The path of each folder written.

    Example:
        >>> import apache_beam as beam
        >>> import ope_beam
        >>> rows = [
        ...     {"episode_id": 7, "step": 1, "reward": 1.0, "behavior_prob": 0.5, "target_prob": 0.25},
        ...     {"episode_id": 7, "step": 0, "reward": 0.0, "behavior_prob": 0.5, "target_prob": 1.0},
        ... ]
        >>> with beam.Pipeline("FnApiRunner") as pipeline:
        ...     outputs = pipeline | beam.Create(rows) | ope_beam.EvaluatePolicies()
        ...     _ = {"sums": outputs.sums, "rejects": outputs.rejects} | ope_beam.WriteRun("run")
        >>> ope_beam.load("run").run["counts"]["used"]
        2
    """

    def __init__(
        self,
        output: str | os.PathLike[str] | RunFolder,
        config: Config | Mapping[str, Any] | None = None,
        overwrite: bool = False,
        inputs: Sequence[str] = (),
    ) -> None:
        super().__init__(config)
        self.folder = output if isinstance(output, RunFolder) else RunFolder(output, overwrite)
        self.inputs = list(inputs)

    def expand(self, parts: Mapping[str, beam.PCollection]) -> beam.PCollection[str]:
        # Only a worker may be able to reach a remote folder. Each window's folder is checked when it is written.
        if is_one_window(parts["sums"]) and not storage.is_remote(self.folder.path):
            self.folder.require_writable()
        require_usable(self.folder.path)
        staged = parts["rejects"] | "StageRejects" >> beam.Map(_stage, self.folder)
        listings = beam.pvalue.AsIter(parts["listing"]) if "listing" in parts else ()
        publish = beam.Map(_publish, self.folder, self.stages, self.inputs, beam.pvalue.AsIter(staged), listings)
        return parts["sums"] | "Publish" >> publish


def _folder_of(window: object, folder: RunFolder) -> RunFolder:
    if not isinstance(window, beam.window.IntervalWindow):
        return folder
    start = window.start.to_utc_datetime()
    return folder.below(start.strftime("%Y%m%dT%H%M%S.%fZ" if start.microsecond else "%Y%m%dT%H%M%SZ"))


def _stage(rejects: pa.Table, folder: RunFolder, window: object = beam.DoFn.WindowParam) -> str:
    return _folder_of(window, folder).stage_rejects(rejects)


def _publish(
    sums: Sums,
    folder: RunFolder,
    stages: Stages,
    inputs: list[str],
    staged_rejects: Iterable[str],
    listings: Iterable[Listing],
    window: object = beam.DoFn.WindowParam,
) -> str:
    folder = _folder_of(window, folder)
    reject_names = list(staged_rejects)
    refuse_mistyped_actions(sums.tally)
    require_valid(sums.tally, stages.config, lambda: folder.keep_rejects(reject_names))
    result = Result.of(sums, stages.config, inputs)
    for listing in listings:
        listing.record_in(result.run)
    folder.publish(result, reject_names)
    return folder.path
