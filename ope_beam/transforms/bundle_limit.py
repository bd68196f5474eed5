"""Turns a silent hang of Beam's Java runners into an error.

They queue 100 messages of a bundle's output, about 10 MB each, and empty the queue only when the bundle has ended.
A bundle that hands them more can never end. In a batch job on Flink, a bundle is all of one subtask's input.
"""

from collections.abc import Iterator

import apache_beam as beam

from ope_beam.checking.steps import Steps
from ope_beam.episodes.batch import EpisodeBatch
from ope_beam.errors import InputError

MAX_BYTES = 900_000_000
_JAVA_RUNNERS = ("FlinkRunner", "SparkRunner", "PortableRunner")


def has_bundle_limit(pipeline: beam.Pipeline) -> bool:
    return type(pipeline.runner).__name__ in _JAVA_RUNNERS


def limited(batches: beam.PCollection, label: str) -> beam.PCollection:
    """For `Steps` or episodes that are about to leave the worker."""
    if not has_bundle_limit(batches.pipeline):
        return batches
    return batches | label >> beam.ParDo(LimitBundle()).with_output_types(batches.element_type)


class LimitBundle(beam.DoFn):
    def __init__(self, limit: int = MAX_BYTES) -> None:
        self.limit = limit

    def start_bundle(self) -> None:
        self.size = 0

    def process(self, batch: Steps | EpisodeBatch) -> Iterator[Steps | EpisodeBatch]:
        self.size += batch.table.nbytes
        if self.size > self.limit:
            raise InputError(
                f"One bundle holds over {self.limit / 1e6:,.0f} MB of rows, and the runner would hang on it. "
                "On Flink, give --runner=FlinkRunner to ope-beam, or --streaming --max_bundle_size=1 to your own "
                "pipeline. If that is set, let ReadLog read the files, which cuts them to size, and raise --partitions."
            )
        yield batch
