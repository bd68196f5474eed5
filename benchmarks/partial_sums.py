"""The bytes of one partition's sums as they travel between workers, for a log of 4,000 partitions and 100 segments.

Usage: python -m benchmarks.partial_sums
"""

import pickle

import numpy as np
import pyarrow as pa

from ope_beam import Config
from ope_beam.episodes.flat import GROUPS
from ope_beam.stages import Stages
from ope_beam.values import hashing

PARTITIONS = 4000
EPISODES = 125_000  # of 20 steps on average
MB = 1e6


def ids_of_one_partition(rng):
    """Among 4,000 partitions, nearly every one has the episodes of just one of the jackknife's groups."""
    ids = []
    while len(ids) < EPISODES:
        drawn = rng.integers(0, 2**63, 1 << 22)
        ids += drawn[hashing.buckets(drawn.view(np.uint64), hashing.GROUP, GROUPS) == 0].tolist()
    return np.array(ids[:EPISODES])


def partition(rng):
    lengths = rng.integers(1, 40, EPISODES)
    owner = np.repeat(np.arange(EPISODES), lengths)
    rows = len(owner)
    columns = {
        "episode_id": ids_of_one_partition(rng)[owner],
        "step": np.arange(rows) - (np.cumsum(lengths) - lengths)[owner],
        "country": owner % 100,
        "user": owner,
        "behavior_prob": np.full(rows, 0.5),
        "target_prob": rng.uniform(0.45, 0.55, rows),
    }
    return pa.table(columns | {name: rng.random(rows) for name in ("reward", "q", "v")})


if __name__ == "__main__":
    log = partition(np.random.default_rng(0))
    print("| episodes | MB in memory | MB sent | GB sent by all partitions |\n| --- | --- | --- | --- |")
    for name, cluster in (("independent", None), ("clustered", "user")):
        stages = Stages(Config(segments=["country"], cluster=cluster))
        sums = stages.sum(stages.assemble(stages.check([log])))
        sent = len(pickle.dumps(sums, pickle.HIGHEST_PROTOCOL)) / MB
        print(f"| {name} | {sums.size / MB:.1f} | {sent:.2f} | {sent * PARTITIONS / 1000:.1f} |")
