"""The folder that holds a local job's spill files, from its creation to its removal."""

import contextlib
import glob
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable
from typing import IO

from ope_beam.errors import InputError

SPILL_HINT = "Give --exchange shuffle, or a --spill-dir that is mounted at the same path on every machine."
_PREFIX = "ope-beam-spill-"
_LOCK = "lock"
# By pipeline: the removal of each of its folders. Beam tells a transform nothing of a job that fails.
_REMOVALS: weakref.WeakKeyDictionary[object, list[Callable[[], object]]] = weakref.WeakKeyDictionary()


def create_spill(pipeline: object, parent: str | None) -> str:
    """The folder stays locked while its job lives. A killed job leaves it unlocked, and the next job removes it."""
    parent = os.path.abspath(parent or tempfile.gettempdir())
    _sweep(parent)
    try:
        folder = tempfile.mkdtemp(prefix=_PREFIX, dir=parent)
        lock = open(os.path.join(folder, "claim"), "wb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"Cannot write spill files in {parent}: {error.strerror}. Give another --spill-dir.") from None
    if _try_to_lock(lock):
        os.rename(lock.name, os.path.join(folder, _LOCK))  # only now, or a sweep could find it unlocked
    else:
        lock.close()
    removal = weakref.finalize(pipeline, _release, folder, lock)
    _REMOVALS.setdefault(pipeline, []).append(removal)
    return folder


def remove_spill(folder: str) -> None:
    """Workers may still be writing after a failure. Once the folder is renamed, they cannot add to it."""
    renamed = folder + "-removed"
    with contextlib.suppress(OSError):
        os.rename(folder, renamed)
    for path in (folder, renamed):
        shutil.rmtree(path, ignore_errors=True)


def remove_spills(pipeline: object) -> None:
    """Without this call, what a failed job leaves goes when the pipeline object does, or at exit."""
    for removal in _REMOVALS.pop(pipeline, []):
        removal()


def _release(folder: str, lock: IO[bytes]) -> None:
    remove_spill(folder)
    lock.close()


def _sweep(parent: str) -> None:
    """Removes the folders of jobs that were killed."""
    for path in glob.glob(os.path.join(glob.escape(parent), f"{_PREFIX}*", _LOCK)):
        with contextlib.suppress(OSError), open(path, "r+b") as lock:  # it may be another user's, or just gone
            if _try_to_lock(lock):
                shutil.rmtree(os.path.dirname(path))


def _try_to_lock(lock: IO[bytes]) -> bool:
    """False also where there are no locks: such folders are never swept."""
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True
