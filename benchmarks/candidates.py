"""A log with a list of candidates per row: the whole run, against decoding its files and nothing else.

Usage: python -m benchmarks.candidates [--rows N] [--repeats N]

The log takes about 1.3 GB of disk for each million rows.
"""

import argparse
import os
import resource
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit, softmax

from benchmarks.timing import DATA, evaluate_command, measure, print_table

CANDIDATES, ITEMS = 100, 1_000_000
ROWS_PER_FILE = 100_000
FLAGS = ["--bandit", "--policy", "behavior=softmax:old", "--policy", "new=softmax:new"]


def write_log(rows):
    folder = DATA / f"candidates-{rows}"
    folder.mkdir(parents=True, exist_ok=True)
    for first in range(0, rows, ROWS_PER_FILE):
        path = folder / f"part-{first}.parquet"
        if not path.exists():
            table = requests(np.random.default_rng(first), min(ROWS_PER_FILE, rows - first))
            pq.write_table(table, folder / "_unfinished", use_dictionary=False)
            (folder / "_unfinished").rename(path)
    return folder


def requests(rng, count):
    shape = count, CANDIDATES
    items = rng.integers(1, ITEMS // CANDIDATES, shape).cumsum(axis=1).astype(np.int32)
    old = rng.standard_normal(shape, np.float32)
    new = old + 0.5 * rng.standard_normal(shape, np.float32)
    cumulative = softmax(old.astype(float), axis=1).cumsum(axis=1)
    shown = np.arange(count), (cumulative < rng.random((count, 1))).sum(axis=1)
    offsets = np.arange(count + 1) * CANDIDATES
    lists = {"candidates": items, "old": old, "new": new}
    columns = {name: pa.ListArray.from_arrays(offsets, values.ravel()) for name, values in lists.items()}
    return pa.table(columns | {"action": items[shown], "reward": rng.random(count) < expit(new[shown] - 3)})


def decode(folder):
    """On as many threads as the run has, and in batches that stay in the cache."""

    def read(path):
        for _ in pq.ParquetFile(path).iter_batches(5000, use_threads=False):
            pass

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(read, folder.glob("*.parquet")))


def cost_of(command):
    """Seconds, seconds of CPU, and gigabytes."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    cost = measure(command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return cost.seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, cost.gigabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--decode", action="store_true", help="only decode the log, in this process")
    arguments = parser.parse_args()
    folder = write_log(arguments.rows)
    if arguments.decode:
        decode(folder)
        return
    commands = {
        "decoding": [sys.executable, "-m", "benchmarks.candidates", "--decode", "--rows", arguments.rows],
        "evaluation": evaluate_command(folder, *FLAGS),
    }
    costs = np.median([list(map(cost_of, commands.values())) for _ in range(arguments.repeats)], axis=0)
    floor_seconds, floor_cpu, _ = costs[0]
    rows = [
        (
            name,
            f"{seconds:.1f} s",
            f"{seconds / floor_seconds:.2f}",
            f"{cpu:.1f} s",
            f"{cpu / floor_cpu:.2f}",
            f"{peak:.2f} GB",
        )
        for name, (seconds, cpu, peak) in zip(commands, costs)
    ]
    print_table(("work", "time", "ratio", "CPU time", "ratio", "peak memory"), rows)


if __name__ == "__main__":
    main()
