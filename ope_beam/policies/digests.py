"""Short digests that tell a changed policy from an earlier run's. Runs store them, so they must never change."""

import contextlib
import hashlib
import inspect
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.values import columns

_DEEPEST = 8


def digest(value: object, data: bytes = b"") -> str:
    return hashlib.sha256(repr(value).encode() + data).hexdigest()[:16]


def digested_labels(column: columns.Column) -> pa.DictionaryArray:
    """Labels as digests spell them. Unlike `columns.labels`, this can never learn another spelling."""
    array = columns.as_stored(column)
    spelled = pc.replace_substring_regex(array.dictionary, r"^(-?\d+)\.0+$", r"\1")
    is_flag = pc.is_in(spelled, pa.array(["True", "TRUE", "False", "FALSE"]))
    return columns.respelled(array, pc.if_else(is_flag, pc.ascii_lower(spelled), spelled))


def digest_of(model: Any) -> str:
    """Of a model's `version`, if it has one; else of a function's source or an object's data."""
    version = getattr(model, "version", None)
    return digest(_content(model, _DEEPEST) if version is None else version)


def _content(value: Any, depth: int) -> Any:
    """Plain values whose `repr` is the same in every process. Containers are opened `depth` levels deep."""
    if isinstance(value, str | bytes | int | float | np.generic | None):
        return value
    if isinstance(value, np.ndarray):
        if value.dtype.names:
            return _content([value[name] for name in value.dtype.names], depth)
        if value.dtype.hasobject:
            return _content(value.tolist(), depth)
        return hashlib.sha256(value.tobytes()).hexdigest()
    if inspect.isroutine(value):
        with contextlib.suppress(OSError, TypeError):
            return inspect.getsource(value)
        return getattr(value, "__qualname__", None)
    if not depth:
        return None
    if isinstance(value, list | tuple):
        return [_content(item, depth - 1) for item in value]
    if isinstance(value, dict):
        return sorted((str(key), repr(_content(item, depth - 1))) for key, item in value.items())
    with contextlib.suppress(TypeError):  # such as a lock
        return type(value).__name__, _content(value.__getstate__(), depth - 1)
    return type(value).__name__
