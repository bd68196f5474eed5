"""Local work on several cores."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor


def in_parallel[A, B](function: Callable[[A], B], items: Sequence[A], threads: int | None = None) -> Iterator[B]:
    """`map` on `threads` threads: by default one per usable core, and with 1 the caller's own.

    Threads suffice, since numpy and Arrow release the interpreter's lock.
    """
    if threads == 1 or len(items) == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads or os.process_cpu_count()) as pool:
        yield from pool.map(function, items)
