"""For Beam YAML, which gives a transform plain values and expects rows from it."""

from collections.abc import Mapping
from typing import Any

import apache_beam as beam

from ope_beam.io.listing import Paths
from ope_beam.transforms.evaluate import EvaluateLog


def evaluate_log(
    logs: Paths, output: str, config: Mapping[str, Any] | None = None, overwrite: bool = False
) -> beam.PTransform:
    """`EvaluateLog`, with the keys of a config file. Gives a row whose `output` is the finished run folder."""
    job = EvaluateLog(logs, output, config, overwrite)
    return job | beam.Map(lambda path: beam.Row(output=str(path)))


# Tells Beam YAML that it starts a pipeline.
evaluate_log._yaml_requires_inputs = False  # type: ignore[attr-defined]
