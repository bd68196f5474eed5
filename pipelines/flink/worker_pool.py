"""A Beam worker pool on loopback that several TaskManagers can share.

Beam's own pool listens on every interface, and tracks workers by an id that is unique only within
one TaskManager, so one TaskManager can stop another's worker.

Usage: python worker_pool.py PORT
"""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
from apache_beam.portability.api import (
    beam_fn_api_pb2,
    beam_fn_api_pb2_grpc,
    beam_provision_api_pb2,
    beam_provision_api_pb2_grpc,
)
from google.protobuf import json_format, text_format


def pipeline_options(request: beam_fn_api_pb2.StartWorkerRequest) -> str:
    """Return the job's options as JSON. Workers need them to set up file systems."""
    with grpc.insecure_channel(request.provision_endpoint.url) as channel:
        response = beam_provision_api_pb2_grpc.ProvisionServiceStub(channel).GetProvisionInfo(
            beam_provision_api_pb2.GetProvisionInfoRequest(),
            metadata=[("worker_id", request.worker_id)],
            timeout=60,
        )
    return json_format.MessageToJson(response.info.pipeline_options)


class WorkerPool(beam_fn_api_pb2_grpc.BeamFnExternalWorkerPoolServicer):
    def StartWorker(
        self, request: beam_fn_api_pb2.StartWorkerRequest, context: grpc.ServicerContext
    ) -> beam_fn_api_pb2.StartWorkerResponse:
        env = {
            **os.environ,
            "WORKER_ID": request.worker_id,
            "PIPELINE_OPTIONS": pipeline_options(request),
            "CONTROL_API_SERVICE_DESCRIPTOR": text_format.MessageToString(request.control_endpoint),
            "LOGGING_API_SERVICE_DESCRIPTOR": text_format.MessageToString(request.logging_endpoint),
        }
        command = [sys.executable, "-m", "apache_beam.runners.worker.sdk_worker_main"]
        threading.Thread(target=subprocess.Popen(command, env=env).wait, daemon=True).start()
        return beam_fn_api_pb2.StartWorkerResponse()

    def StopWorker(
        self, request: beam_fn_api_pb2.StopWorkerRequest, context: grpc.ServicerContext
    ) -> beam_fn_api_pb2.StopWorkerResponse:
        # A worker exits by itself when its TaskManager closes the control stream.
        return beam_fn_api_pb2.StopWorkerResponse()


def main(port: int) -> None:
    server = grpc.server(ThreadPoolExecutor(), options=[("grpc.so_reuseport", 0)])
    beam_fn_api_pb2_grpc.add_BeamFnExternalWorkerPoolServicer_to_server(WorkerPool(), server)
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main(int(sys.argv[1]))
