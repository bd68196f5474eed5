"""Runs the Beam job of `ope-beam evaluate`, from log files to a run folder, and tidies up after it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions, TestOptions
from apache_beam.runners.runner import PipelineState
from tqdm import tqdm

from ope_beam import storage
from ope_beam.cli.worker_errors import mendable_message
from ope_beam.config import Config
from ope_beam.errors import InputError
from ope_beam.exchange.spill_folder import remove_spills
from ope_beam.policies.sources import list_table_paths
from ope_beam.stages import Stages
from ope_beam.transforms.evaluate import EvaluateLog
from ope_beam.transforms.runners import is_dataflow, is_local
from ope_beam.transforms.shared_disk import find_local_root


def run_job(logs: Sequence[str], output: str, config: Config, overwrite: bool, options: PipelineOptions) -> bool:
    """Returns whether the job has finished; a template or a dry run only hands it over."""
    job = EvaluateLog(logs, output, config, overwrite)
    pipeline = beam.Pipeline(options=options)
    if is_dataflow(pipeline):
        _require_remote_paths(logs, output, config)
    try:
        with _progress_bar(job.stages):
            pipeline | job
            running = pipeline.run()
            if options.view_as(GoogleCloudOptions).template_location or options.view_as(TestOptions).dry_run:
                return False
            state = running.wait_until_finish()
    except BaseException as error:
        message = mendable_message(error)
        if is_local(pipeline) or message:  # or else a job on a cluster may still be running, and need what it staged
            with suppress(InputError):  # the output may be what cannot be reached
                job.folder.discard()
        if message:
            raise InputError(message) from None
        raise
    finally:
        remove_spills(pipeline)
    if state == PipelineState.DONE and not job.folder.is_published():
        raise InputError(
            f"The job has ended, but {job.folder.path} does not hold its result. Either another job has replaced it, "
            "or the workers wrote it to a disk of their own. Give each job its own --output, which all machines reach."
        )
    if not job.folder.is_published():
        raise RuntimeError(f"The job ended in state {state} without writing its result.")
    return True


def _require_remote_paths(logs: Sequence[str], output: str, config: Config) -> None:
    """For workers that cannot share a disk. Those of other clusters may: by a mount, or on one machine."""
    tables = [path for path in list_table_paths(config) if not find_local_root(path)]  # the others travel with the job
    paths = {"the log": logs, "--outcomes": config.outcomes, "--output": [output], "the table": tables}
    for role, given in paths.items():
        for path in given:
            if path and not storage.is_remote(path):
                raise InputError(
                    f"Dataflow's workers share no disk with this machine, so {role} {path} will not do. "
                    "Give a URL, such as gs://bucket/name."
                )


@contextmanager
def _progress_bar(stages: Stages) -> Iterator[None]:
    """Shown on a terminal once a run has taken two seconds. Each row counts twice: when read, and when summed."""
    layout = "{l_bar}{bar}| {elapsed}<{remaining}"
    with tqdm(desc="Evaluating", bar_format=layout, delay=2, leave=False, disable=None) as bar:

        def advance(stage: str, rows: int) -> None:
            if stage == "list":
                bar.total = 2 * rows
            elif bar.total:
                bar.update(min(rows, bar.total - bar.n))  # the total is only an estimate

        stages.on_progress = advance
        yield
