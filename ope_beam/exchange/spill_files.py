"""Writes and reads spill files, on a thread of their own, so that the disk works while the worker does.

A small job's files stay in the page cache. A large job would fill the cache and pay for every page of it, so its later
files are *direct*: they go straight to the disk, for as long as the disk keeps up. The system takes such a file only in
whole blocks, from memory that starts at a multiple of the block size.
"""

import errno
import io
import os
import uuid
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby

import numpy as np

from ope_beam.arrays import Array, Ints, starts_of

_DIRECT = ".direct"  # ends the name of a direct file
_BLOCK = 4096  # bytes
_CACHED_BYTES = 1 << 27  # what each worker writes before its files are direct
_PATIENCE = 2  # the `lag` at which a worker gives up direct files
_O_DIRECT = getattr(os, "O_DIRECT", 0)  # macOS and Windows lack it
_OWNER_ONLY = 0o600


def in_whole_blocks[Size: (int, Ints)](size: Size) -> Size:
    return size + -size % _BLOCK


def _aligned(size: int) -> Array:
    memory = np.empty(size + _BLOCK, np.uint8)
    start = -memory.ctypes.data % _BLOCK  # the distance to the next multiple
    return memory[start : start + size]


class Appender:
    """One worker's files. It fills one buffer again and again."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.name = uuid.uuid4().hex  # a retried bundle must not write over the file of an attempt that is being read
        self.file = self.name
        self.sizes: Counter[str] = Counter()  # by file
        self.buffer = _aligned(0)
        self.pool = ThreadPoolExecutor(1)
        self.writing: Future[None] | None = None
        self.lag = 0  # up by one each time the disk was behind, and down by one each time it was not

    def reserve(self, size: int) -> tuple[str, int, Array]:
        """Where the next `size` bytes will go, as a file and a place in it; and memory for them, to give to `write`."""
        if self.file.endswith(_DIRECT) and self.writing:
            self.lag = max(self.lag - 1, -2 * _PATIENCE) if self.writing.done() else self.lag + 1
        is_direct = self.sizes.total() > _CACHED_BYTES and self.lag < _PATIENCE
        self.file = self.name + _DIRECT if is_direct else self.name
        self._wait()
        if size > len(self.buffer):
            self.buffer = _aligned(size + size // 2)  # pages that stay untouched cost nothing
        return self.file, self.sizes[self.file], self.buffer[:size]

    def write(self, data: Array) -> None:
        self.sizes[self.file] += len(data)
        self.writing = self.pool.submit(append, os.path.join(self.folder, self.file), data)

    def finish(self) -> None:
        """A runner keeps its steps after their bundles, so the buffer must go now."""
        self._wait()
        self.buffer = _aligned(0)

    def _wait(self) -> None:
        if self.writing:
            self.writing.result()


def append(path: str, data: Array) -> None:
    try:
        with io.FileIO(path, "ab", opener=_open) as file:
            while len(data):
                written = file.write(data.data)
                data = data[written:]
    except OSError as error:
        remedy = "Give a --spill-dir with room for about 45 bytes for each step of the log."
        raise OSError(error.errno, f"{error.strerror} for the spill file {path}. {remedy}") from None


class Read:
    """Takes its memory now, and may be `run` on another thread, which would otherwise grow a heap of its own."""

    def __init__(self, folder: str, spans: Sequence[tuple[str, int, int]]) -> None:
        """Each span is a file, the start of a block in it, and a size."""
        self.folder = folder
        self.spans = spans
        self.sizes = in_whole_blocks(np.array([size for _, _, size in spans], np.intp))
        self.data = _aligned(int(self.sizes.sum()))

    def run(self) -> tuple[Array, Ints]:
        """The bytes, and where each span starts in them."""
        starts = starts_of(self.sizes)
        targets = iter(np.split(self.data, starts[1:]))
        for name, spans in groupby(self.spans, lambda span: span[0]):
            path = os.path.join(self.folder, name)
            with io.FileIO(path, "rb", opener=_open) as file:
                for (_, start, size), target in zip(spans, targets):
                    file.seek(start)
                    if file.readinto(target.data) < size:
                        raise OSError(f"The spill file {path} was cut short. Give a --spill-dir that nothing cleans.")
        return self.data, starts


def _open(path: str, flags: int) -> int:
    if path.endswith(_DIRECT):
        try:
            return os.open(path, flags | _O_DIRECT, _OWNER_ONLY)
        except OSError as error:
            if error.errno != errno.EINVAL:  # which a file system gives if it has no way past the cache
                raise
    return os.open(path, flags, _OWNER_ONLY)
