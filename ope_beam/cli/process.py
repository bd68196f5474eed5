"""The `ope-beam` process: it sets what holds for a whole process, runs the command, and exits with its status.

Memory, threads, logging and signals are set only here. Inside another program, the library leaves them alone.
"""

import ctypes
import gc
import logging
import os
import platform
import signal
import sys

from ope_beam.cli.arguments import LOCAL_RUNNERS, runner_of
from ope_beam.cli.main import main
from ope_beam.cli.worker_errors import message_in

_MB = 1 << 20
# The parameters of `mallopt`, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_TOP_PAD = -2
_M_MMAP_THRESHOLD = -3
_BEAM_NOISE = (
    "apitools not found",  # without the gcp extra: about a BigQuery client that we never use
    "Unparseable argument",  # about a job server's option, before asking the server; Beam warns again if it drops one
)
_EXIT_BROKEN_PIPE = 141


def run() -> None:
    _tune_for_speed()
    _quiet_beam(is_local=runner_of(sys.argv[1:]) in LOCAL_RUNNERS)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as for Ctrl-C
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = main()
    except BrokenPipeError:  # as with `| head`: the work is done, and only its summary is cut short
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
        status = _EXIT_BROKEN_PIPE
    gc.freeze()  # or it walks all of Beam's objects again at exit
    sys.exit(status)


def _tune_for_speed() -> None:
    # Each worker thread does its own small matrix products; a pool of threads within them only competes.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.setswitchinterval(0.0005)  # a thread back from a short array operation should not wait 5 ms for its turn
    gc.set_threshold(200_000)  # at the default, the collector takes a quarter of Beam's import
    if platform.libc_ver()[0] == "glibc":
        _keep_freed_memory()


def _keep_freed_memory() -> None:
    """By default glibc hands each large array back to the kernel, and the next batch faults the pages in again."""
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 32 * _MB)
    libc.mallopt(_M_TRIM_THRESHOLD, 256 * _MB)
    libc.mallopt(_M_TOP_PAD, 64 * _MB)  # this one keeps the heaps of worker threads


def _quiet_beam(is_local: bool) -> None:
    """Runners log each worker's traceback before they raise the same error, which the command reports once."""
    handler = logging.StreamHandler()
    handler.addFilter(_is_news)
    logging.basicConfig(handlers=[handler])
    if is_local:
        logging.getLogger("apache_beam").setLevel(logging.CRITICAL)
        # Beam retries an unreachable store for hours, and must be heard doing so.
        logging.getLogger("apache_beam.utils.retry").setLevel(logging.WARNING)


def _is_news(record: logging.LogRecord) -> bool:
    text = record.getMessage()
    is_retry = record.name == "apache_beam.utils.retry"
    return is_retry or not (text.startswith(_BEAM_NOISE) or message_in(text))
