"""Makes jobs that publish into one local folder take turns. Attempts of one run, in one process, share their turn."""

import os
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from ope_beam import storage

_attempts: Counter[tuple[str, str]] = Counter()  # that are publishing in this process, by folder and run
_counting = threading.Lock()


@contextmanager
def turn_to_publish(folder: str, run_id: str) -> Iterator[None]:
    """Waits for a lock on the folder, which a killed process gives up. An object store has no such lock."""
    with _counting:
        _attempts[folder, run_id] += 1
        is_first = _attempts[folder, run_id] == 1
    try:
        with ExitStack() as held:
            if is_first and not storage.is_remote(folder) and sys.platform != "win32":
                import fcntl

                with suppress(OSError):  # a mount may have no locks; and publishing says why a folder cannot be made
                    os.makedirs(folder, exist_ok=True)
                    descriptor = os.open(folder, os.O_RDONLY)
                    held.callback(os.close, descriptor)
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
    finally:
        with _counting:
            _attempts.subtract([(folder, run_id)])
            if not _attempts[folder, run_id]:
                del _attempts[folder, run_id]
