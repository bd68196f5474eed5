"""Runs a serialized pipeline in a process that never saw the driver."""

import os
import subprocess
import sys

# Only the workers' container is replaced.
RUN_GRAPH = """
import sys
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.options.pipeline_options import PipelineOptions
graph = beam_runner_api_pb2.Pipeline.FromString(sys.stdin.buffer.read())
for environment in graph.components.environments.values():
    environment.urn, environment.payload = "beam:env:embedded_python:v1", b""
FnApiRunner().run_via_runner_api(graph, PipelineOptions([]))
"""


def run_on_worker(graph, directory, *import_paths):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, import_paths))}
    command = [sys.executable, "-c", RUN_GRAPH]
    return subprocess.run(command, input=graph, cwd=directory, env=environment, capture_output=True, timeout=300)
