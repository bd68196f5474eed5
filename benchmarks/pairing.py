"""Usage: python -m benchmarks.pairing

What the sums that pair the policies' errors cost: the CPU time of `evaluate()` on a bandit log, with them and without.
"""

import time
from unittest import mock

import numpy as np
import pyarrow as pa

from benchmarks.timing import print_table
from ope_beam import Config, evaluate
from ope_beam.estimation.sums import summing

ROWS = 2_000_000
REPEATS = 5


def cpu_seconds(log):
    start = time.process_time()
    evaluate(log, Config(bandit=True, threads=1))
    return time.process_time() - start


def ratio(policies):
    """Of the least times. The two take turns, so that a slow spell hits both."""
    rng = np.random.default_rng(0)
    columns = {f"target_prob_{index}": rng.random(ROWS) for index in range(policies)}
    log = pa.table(columns | {"reward": rng.random(ROWS), "behavior_prob": np.full(ROWS, 0.5)})
    paired, unpaired = [], []
    for _ in range(REPEATS):
        paired.append(cpu_seconds(log))
        with mock.patch.object(summing, "SharedGroups", return_value=None):
            unpaired.append(cpu_seconds(log))
    return min(paired) / min(unpaired)


if __name__ == "__main__":
    print_table(["policies", "time with pairing over time without"], ((n, f"{ratio(n):.2f}") for n in (2, 10)))
