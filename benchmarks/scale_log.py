"""The log of scale.sh: a file for each million steps, in about 8 bytes a step, so that a billion fit on a small disk.

Usage: python scale_log.py FOLDER MILLIONS. Files that are there already are kept.
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

FILE_ROWS = 1_000_000
STATES = 50
ACTIONS = 4
COUNTRIES = 10
MEAN_REWARDS = np.random.default_rng(0).random((STATES, ACTIONS), np.float32)


def file_of(folder, number):
    return Path(folder, f"part-{number:04}.parquet")


def steps(seed):
    """Episodes of 1 to 39 steps under a uniform logger, with random 64-bit ids, in random order."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 40, FILE_ROWS // 18, np.int32)
    order = rng.permutation(FILE_ROWS).astype(np.int32)
    owner = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)[order]
    state = rng.integers(0, STATES, FILE_ROWS, np.int32)
    action = rng.integers(0, ACTIONS, FILE_ROWS, np.int32)
    columns = {
        "episode_id": rng.integers(0, 2**63, len(lengths))[owner],
        "step": order - (np.cumsum(lengths, dtype=np.int32) - lengths)[owner],
        "country": owner % COUNTRIES,
        "state": state,
        "action": action,
        "behavior_prob": np.full(FILE_ROWS, 1 / ACTIONS),
        "reward": MEAN_REWARDS[state, action] + rng.random(FILE_ROWS, np.float32),
    }
    return pa.table(columns)


def policy():
    """Leans a little toward the better actions."""
    leaning = 1 + 0.2 * MEAN_REWARDS.astype(float)
    state, action = np.indices(leaning.shape).reshape(2, -1)
    return pa.table({"state": state, "action": action, "prob": (leaning / leaning.sum(axis=1, keepdims=True)).ravel()})


def write(folder, millions):
    Path(folder).mkdir(parents=True, exist_ok=True)
    pq.write_table(policy(), Path(folder, "policy.parquet"))
    for number in range(int(millions)):
        if not file_of(folder, number).exists():
            table = steps(seed=number + 1)
            unfinished = Path(folder, ".unfinished")
            repeating = [name for name in table.column_names if name != "reward"]
            pq.write_table(table, unfinished, use_dictionary=repeating, compression="none", write_statistics=False)
            unfinished.rename(file_of(folder, number))


if __name__ == "__main__":
    write(*sys.argv[1:])
