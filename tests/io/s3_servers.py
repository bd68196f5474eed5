"""Real S3 servers on loopback, and a proxy that adds the responses which the API allows but they never give."""

import contextlib
import http.client
import io
import os
import shutil
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

import pyarrow.parquet as pq
import pytest

ACCESS_KEY, SECRET_KEY = "test", "testtest"
_SEAWEEDFS_PORTS = [f"-{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
_SEAWEEDFS_FLAGS = (
    "-dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none -filer -s3 -s3.port.iceberg=0 "
    "-filer.localSocket=filer.sock -s3.localSocket=s3.sock -master.volumeSizeLimitMB=64 -volume.max=32"
)
_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": ACCESS_KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
    "MINIO_ROOT_USER": ACCESS_KEY,
    "MINIO_ROOT_PASSWORD": SECRET_KEY,
    "MINIO_UPDATE": "off",  # or it asks its maker's server for a newer release
    "MINIO_BROWSER": "off",
}


def _build_command(program, ports):
    if program == "minio":
        return ["minio", "server", "data", "--certs-dir=certs", f"--address=127.0.0.1:{ports[0]}"]
    return ["weed", "server", *_SEAWEEDFS_FLAGS.split(), *map("{}={}".format, _SEAWEEDFS_PORTS, ports)]


@contextlib.contextmanager
def run_server(program, directory):
    """Yields a client of the bucket `bucket`. MinIO uses TLS if `directory` has certs/public.crt and its key."""
    boto3 = pytest.importorskip("boto3", reason="needs the aws extra")
    from botocore.config import Config

    if not shutil.which(program):
        pytest.skip(f"needs {program} on PATH")
    certificate = directory / "certs/public.crt"
    for _ in range(3):  # a start fails if another process takes one of the ports
        with contextlib.ExitStack() as sockets:
            listeners = [sockets.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in _SEAWEEDFS_PORTS]
            ports = [listener.getsockname()[1] for listener in listeners]
        client = boto3.client(
            "s3",
            endpoint_url=f"{'https' if certificate.exists() else 'http'}://127.0.0.1:{ports[0]}",
            verify=str(certificate) if certificate.exists() else None,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            config=Config(retries={"total_max_attempts": 1}),
        )
        command, environment = _build_command(program, ports), os.environ | _ENVIRONMENT
        with (
            open(directory / "log", "wb") as log,
            subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log) as process,
        ):
            try:
                if _wait_until_ready(client, process):
                    yield client
                    return
            finally:
                process.kill()
    pytest.fail(f"{program} did not start; see {directory / 'log'}")


def _wait_until_ready(client, process):
    from botocore.exceptions import BotoCoreError, ClientError

    deadline = time.monotonic() + 60
    while process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.2)
        with contextlib.suppress(BotoCoreError, ClientError):
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket="bucket")
            return bool(client.put_object(Bucket="bucket", Key="ready", Body=b"1"))
    return False


def build_flags(endpoint_url, prefix="s3"):
    values = {"endpoint_url": endpoint_url, "access_key_id": ACCESS_KEY, "secret_access_key": SECRET_KEY}
    return [f"--{prefix}_{name}={value}" for name, value in values.items()]


def upload(client, key, table):
    """As Parquet. Returns the object's size."""
    sink = io.BytesIO()
    pq.write_table(table, sink)
    client.put_object(Bucket="bucket", Key=key, Body=sink.getvalue())
    return len(sink.getvalue())


def upload_directory(client, prefix, directory):
    for path in filter(os.path.isfile, directory.rglob("*")):
        client.put_object(Bucket="bucket", Key=f"{prefix}/{path.relative_to(directory)}", Body=path.read_bytes())


def list_keys(client, prefix):
    items = client.list_objects_v2(Bucket="bucket", Prefix=prefix).get("Contents", ())
    return {item["Key"].removeprefix(prefix) for item in items}


class Request(NamedTuple):
    method: str
    path: str  # /bucket/key
    query: dict
    headers: dict  # names in lower case
    body: bytes

    @property
    def operation(self):
        """LIST, COPY, or else the HTTP method."""
        if "list-type" in self.query:
            return "LIST"
        return "COPY" if "x-amz-copy-source" in self.headers else self.method

    @property
    def key(self):
        """The object's key, or the prefix of a listing."""
        return self.query.get("prefix", self.path.removeprefix("/bucket/"))


class Response(NamedTuple):
    status: int
    body: bytes
    headers: dict = {}  # noqa: RUF012

    @classmethod
    def from_error(cls, status, code):
        return cls(status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode())


class Proxy(ThreadingHTTPServer):
    """Passes requests on to the server of `client`, unless `intercept(request)` returns a `Response`."""

    def __init__(self, client):
        super().__init__(("127.0.0.1", 0), _ProxyHandler)
        self.upstream = urlsplit(client.meta.endpoint_url).netloc
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.intercept = lambda request: None
        self.exchanges = []  # each request with its response
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def deny(self, predicate):
        self.intercept = lambda request: Response.from_error(403, "AccessDenied") if predicate(request) else None

    def forward(self, request):
        """Signs the request again, so that `intercept` may have changed it."""
        from botocore.auth import S3SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        target = f"{quote(request.path)}?{urlencode(request.query, quote_via=quote)}"
        kept = {name: value for name, value in request.headers.items() if name in ("range", "x-amz-copy-source")}
        signed = AWSRequest(request.method, f"http://{self.upstream}{target}", kept, request.body)
        S3SigV4Auth(Credentials(ACCESS_KEY, SECRET_KEY), "s3", "us-east-1").add_auth(signed)
        with contextlib.closing(http.client.HTTPConnection(self.upstream, timeout=60)) as connection:
            connection.request(request.method, target, request.body, dict(signed.headers))
            response = connection.getresponse()
            headers = {name.lower(): value for name, value in response.getheaders()}
            headers.pop("transfer-encoding", None)
            return Response(response.status, response.read(), headers)


class _ProxyHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_request(self):
        url = urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        request = Request(self.command, unquote(url.path), dict(parse_qsl(url.query, True)), headers, body)
        response = self.server.intercept(request) or self.server.forward(request)
        self.server.exchanges.append((request, response))
        headers = {"content-length": str(len(response.body))} | response.headers
        self.send_response_only(response.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if request.method != "HEAD":
            self.wfile.write(response.body)
            self.close_connection = len(response.body) < int(headers["content-length"])

    do_GET = do_HEAD = do_PUT = do_DELETE = handle_request
