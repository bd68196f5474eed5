"""Which kind of runner a pipeline has."""

import apache_beam as beam

_LOCAL_RUNNERS = ("FnApiRunner", "SwitchingDirectRunner", "BundleBasedDirectRunner")


def is_local(pipeline: beam.Pipeline) -> bool:
    return type(pipeline.runner).__name__ in _LOCAL_RUNNERS


def is_dataflow(pipeline: beam.Pipeline) -> bool:
    return type(pipeline.runner).__name__.endswith("DataflowRunner")
