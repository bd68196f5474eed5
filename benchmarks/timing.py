"""Whole-process timing, side by side."""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

OPE_BEAM = [sys.executable, "-m", "ope_beam"]
# Generated logs are kept here between runs.
DATA = Path(os.environ.get("OPE_BEAM_BENCH_DIR", Path(tempfile.gettempdir()) / "ope-beam-bench"))
# A child's peak memory starts at its parent's, so a small process does the measuring.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20)"""


class Cost(NamedTuple):
    seconds: float
    gigabytes: float  # peak resident memory


def measure(command):
    printed = subprocess.check_output([sys.executable, "-c", _LAUNCHER, *map(str, command)])
    return Cost(*map(float, printed.split()))


def side_by_side(commands, repeats=3):
    """The median cost of each named command. They take turns, so that a slow spell hits all of them."""
    costs = {name: [] for name in commands}
    for _ in range(repeats):
        for name, command in commands.items():
            costs[name].append(measure(command))
    return {name: Cost(*map(statistics.median, zip(*runs))) for name, runs in costs.items()}


def median_seconds(work, repeats):
    """Of a call in this process. One that takes over five seconds is not repeated."""
    times = []
    while len(times) < repeats and sum(times[:1]) < 5:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def evaluate_command(log, *flags):
    return [*OPE_BEAM, "evaluate", log, "--output", DATA / "out", "--overwrite", *flags]


def print_table(header, rows):
    """As Markdown, for the docs."""
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
