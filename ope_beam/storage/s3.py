"""S3 and compatible stores, through one boto3 client per process that Beam's options configure.

Beam's own S3 file system is not used. It ends a listing at the first empty page, returns the error of a failed copy
without raising it, retries a denied request for hours, and builds a client for every call.
"""

import functools
import io
import itertools
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import boto3
from apache_beam.options import pipeline_options
from botocore.config import Config as ClientConfig
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError, IncompleteReadError

from ope_beam.cores import in_parallel
from ope_beam.errors import InputError
from ope_beam.storage.remote import REMOTE_CONCURRENCY, FileVersion, get_pipeline_options

_MAX_CONNECTIONS = 128  # shared by all threads of a worker
_BODY_ATTEMPTS = 3  # boto3 retries a request, but not a response body that is cut short
_MAX_SINGLE_REQUEST_BYTES = 1 << 18  # an object up to this size is fetched whole: that is faster than a second request
_PAGE_SIZE = 1000
_READ_PERMISSION = "s3:GetObject"
_DENIED_CODES = ("AccessDenied", "AllAccessDisabled", "403")  # a response to HEAD has only its status
_DEFAULT_ENDPOINT = re.compile(r"https://s3(\.[\w-]+)?\.amazonaws\.com")
_CREDENTIAL_OPTIONS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_MISSING_CODES = ("NoSuchKey", "404")


def get_s3_store() -> S3Store:
    """The store for the current pipeline options and environment."""
    environment = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
    with _translate_errors("configure", "s3://"):
        return _create_store(frozenset(_get_client_arguments().items()), environment, os.getpid())


@functools.lru_cache(maxsize=4)
def _create_store(client_arguments: frozenset[tuple[str, Any]], *_cache_key: object) -> S3Store:
    return S3Store(dict(client_arguments))


def _get_client_arguments() -> dict[str, Any]:
    """The arguments that Beam would pass to `boto3.Session.client`."""
    options = get_pipeline_options()
    if hasattr(pipeline_options, "AwsOptions"):  # since Beam 2.78: --aws_* defaults, and secret managers
        from apache_beam.io.aws.clients.client_options import get_client_kwargs

        return get_client_kwargs(options, pipeline_options.S3Options)
    s3 = options.view_as(pipeline_options.S3Options)
    return {
        "aws_access_key_id": s3.s3_access_key_id,
        "aws_secret_access_key": s3.s3_secret_access_key,
        "aws_session_token": s3.s3_session_token,
        "region_name": s3.s3_region_name,
        "endpoint_url": s3.s3_endpoint_url,
        "use_ssl": not s3.s3_disable_ssl,
        "verify": s3.s3_verify,
    }


class S3Store:
    """An `ObjectStore` for s3:// paths. Several threads may use it at once."""

    def __init__(self, client_arguments: Mapping[str, Any]) -> None:
        credentials = {name: value for name, value in client_arguments.items() if name.startswith("aws_")}
        self.session = boto3.Session(**credentials, region_name=client_arguments["region_name"])
        self.verify = client_arguments["verify"] or os.environ.get("AWS_CA_BUNDLE")
        config = ClientConfig(max_pool_connections=_MAX_CONNECTIONS)
        self.client = self.session.client("s3", **client_arguments, config=config)

    def get_object_store_options(self) -> dict[str, str]:
        """This client's endpoint, region and current credentials, as the `storage_options` of `deltalake`."""
        options = {"AWS_REGION": self.session.region_name}
        endpoint = self.client.meta.endpoint_url
        if not _DEFAULT_ENDPOINT.fullmatch(endpoint):
            options = {"AWS_ENDPOINT_URL": endpoint, "AWS_REGION": self.client.meta.region_name}
            options["AWS_ALLOW_HTTP"] = "true"  # only an endpoint that the user wrote as http:// is affected
        if self.verify:
            options["certificate_path"] = self.verify
        with _translate_errors("get credentials for", "s3://"):
            if credentials := self.session.get_credentials():
                options |= zip(_CREDENTIAL_OPTIONS, credentials.get_frozen_credentials())
        return {name: value for name, value in options.items() if value}

    def list_objects(self, prefix: str, limit: int | None = None) -> Iterator[tuple[str, FileVersion]]:
        bucket, key_prefix = _split_path(prefix)
        request = {"Bucket": bucket, "Prefix": key_prefix, "MaxKeys": limit or _PAGE_SIZE}
        with _translate_errors("list", prefix, "s3:ListBucket"):
            for item in itertools.islice(self._list_all_pages(request), limit):
                revision = f"{item.get('ETag')} {item.get('LastModified')}"
                yield f"s3://{bucket}/{item['Key']}", FileVersion(item["Size"], revision)

    def _list_all_pages(self, request: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Any page may be empty, as after many deletions in a versioned bucket."""
        while True:
            page = self.client.list_objects_v2(**request)
            yield from page.get("Contents", ())
            token = page.get("NextContinuationToken")
            if not page.get("IsTruncated", bool(token)):
                return
            if not token:
                raise ValueError("the store truncated the listing, and gave no continuation token")
            request = request | {"ContinuationToken": token}

    def get_version(self, path: str) -> FileVersion | None:
        """From a listing, since HEAD may report the time with another precision. A key is first among its prefix."""
        return dict(self.list_objects(path, limit=1)).get(path)

    def get_size(self, path: str) -> int | None:
        with _translate_errors("read", path, _READ_PERMISSION):
            try:
                return self.client.head_object(**_get_address(path))["ContentLength"]
            except ClientError as error:
                if _get_code(error) in _MISSING_CODES or (_get_code(error) in _DENIED_CODES and self._is_absent(path)):
                    return None
                raise

    def _is_absent(self, path: str) -> bool:
        """With permissions that are limited to a prefix, S3 answers HEAD for a missing object with 403."""
        with suppress(InputError):
            return self.get_version(path) is None
        with suppress(InputError):  # access may start only below the path
            return any(self.list_objects(f"{path}/", limit=1))
        return False

    def open(self, path: str) -> io.BytesIO | _RangeReader:
        with _translate_errors("read", path, _READ_PERMISSION):
            head = self.client.head_object(**_get_address(path))
        reader = _RangeReader(functools.partial(self._read_range, path, head.get("ETag")), head["ContentLength"])
        return io.BytesIO(reader.read()) if reader.size <= _MAX_SINGLE_REQUEST_BYTES else reader

    def _read_range(self, path: str, etag: str | None, start: int, stop: int) -> bytes:
        """Fails unless the object still has the `etag` that it had when it was opened."""
        with _translate_errors("read", path, _READ_PERMISSION):
            for attempts_left in reversed(range(_BODY_ATTEMPTS)):
                response = self.client.get_object(**_get_address(path), Range=f"bytes={start}-{stop - 1}")
                try:
                    data = response["Body"].read()
                    break
                except HTTPClientError, IncompleteReadError:
                    if not attempts_left:
                        raise
        if response.get("ETag", etag) != etag or len(data) != stop - start:
            raise InputError(f"{path} was changed while it was being read. Run again once it is complete.")
        return data

    def write(self, path: str, data: bytes) -> None:
        with _translate_errors("write", path, "s3:PutObject"):
            self.client.put_object(**_get_address(path), Body=data)

    def copy(self, sources: Sequence[str], destinations: Sequence[str]) -> None:
        list(in_parallel(lambda pair: self._copy_object(*pair), list(zip(sources, destinations)), REMOTE_CONCURRENCY))

    def _copy_object(self, source: str, destination: str) -> None:
        permission = f"{_READ_PERMISSION} on the source and s3:PutObject on the destination"
        with _translate_errors("copy", f"{source} to {destination}", permission):
            self.client.copy_object(**_get_address(destination), CopySource=_get_address(source))

    def move(self, sources: Sequence[str], destinations: Sequence[str]) -> None:
        self.copy(sources, destinations)
        self.delete(sources)

    def delete(self, paths: Sequence[str]) -> None:
        list(in_parallel(self._delete_object, paths, REMOTE_CONCURRENCY))

    def _delete_object(self, path: str) -> None:
        with _translate_errors("delete", path, "s3:DeleteObject"), suppress(self.client.exceptions.NoSuchKey):
            self.client.delete_object(**_get_address(path))


class _RangeReader:
    """A seekable file of `size` bytes. Each read is one call of `read_range(start, stop)`."""

    def __init__(self, read_range: Callable[[int, int], bytes], size: int) -> None:
        self._read_range = read_range
        self.size = size
        self._offset = 0

    def read(self, size: int = -1) -> bytes:
        stop = self.size if size < 0 else min(self._offset + size, self.size)
        data = self._read_range(self._offset, stop) if self._offset < stop else b""
        self._offset += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> None:
        self._offset = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._offset, os.SEEK_END: self.size}[whence]

    def tell(self) -> int:
        return self._offset

    def close(self) -> None:
        """No connection is held between reads."""


def _split_path(path: str) -> tuple[str, str]:
    bucket, _, key = path.partition("://")[2].partition("/")
    return bucket, key


def _get_address(path: str) -> dict[str, str]:
    return dict(zip(("Bucket", "Key"), _split_path(path)))


def _get_code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


@contextmanager
def _translate_errors(action: str, path: str, permission: str = "") -> Iterator[None]:
    """Turns boto3's errors into an `InputError` that names `path`, and `permission` if the request was denied."""
    try:
        yield
    except InputError:
        raise
    except (ClientError, BotoCoreError, ValueError) as error:
        hint = "Check the path and the credentials, and the endpoint (--s3_endpoint_url or AWS_ENDPOINT_URL)."
        if isinstance(error, ClientError) and _get_code(error) in _DENIED_CODES:
            hint = f"Check the path and the credentials: they are wrong, or lack the permission {permission}."
        raise InputError(f"Cannot {action} {path}: {str(error).rstrip('.')}. {hint}") from None
