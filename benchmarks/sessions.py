"""What --session-gap costs, beside runs on the same log that are given each session's id.

Usage: python -m benchmarks.sessions [--million-steps N] [--repeats N] [-- FLAG...]

It fails unless all runs give the same estimates. Further flags go to every run, such as those for a Flink cluster.
"""

import argparse
import resource
import statistics
import subprocess
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import ope_beam
from benchmarks.timing import DATA, OPE_BEAM, print_table

GAP_SECONDS = 1800
STEPS_PER_SESSION = 8
SESSIONS_PER_USER = 5
FILES = 8
TOLERANCE = 1e-9
RUNS = {
    "ids and steps": ["--column", "episode_id=session"],
    "ids and --time": ["--column", "episode_id=session", "--time", "at"],
    "--session-gap": ["--session-gap", "30m", "--time", "at"],
}


def write_log(folder: Path, steps: int) -> None:
    """Users' events in random order, with the true session and step of each."""
    rng = np.random.default_rng(0)
    starts_session = rng.random(steps) < 1 / STEPS_PER_SESSION
    starts_user = starts_session & (rng.random(steps) < 1 / SESSIONS_PER_USER)
    starts_session[0] = starts_user[0] = True
    session = np.cumsum(starts_session) - 1
    user = np.cumsum(starts_user) - 1
    silences = np.where(starts_session, GAP_SECONDS + rng.exponential(86_400, steps), rng.uniform(1, 120, steps))
    elapsed = np.cumsum((1000 * silences).astype(np.int64))
    first_seen = rng.integers(30 * 86_400_000, size=user[-1] + 1)
    milliseconds = elapsed + (first_seen - elapsed[starts_user])[user]
    behavior = rng.uniform(0.2, 0.8, steps)
    log = pa.table(
        {
            "user_id": user * 7919 + 13,
            "at": np.datetime64("2026-03-01", "ms") + milliseconds,
            "session": session * 7919 + 13,
            "step": (np.arange(steps) - np.flatnonzero(starts_session)[session]).astype(np.int32),
            "reward": rng.normal(1, 1, steps),
            "behavior_prob": behavior,
            "target_prob": behavior * rng.uniform(0.9, 1.1, steps),
        }
    )
    folder.mkdir(parents=True)
    for index, rows in enumerate(np.array_split(rng.permutation(steps), FILES)):
        pq.write_table(log.take(rows), folder / f"part-{index}.parquet", row_group_size=1 << 19)


def seconds_of(command: list[str]) -> tuple[float, float]:
    """On the clock, and of the processor. On a cluster, the second is only that of submitting."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    start = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    elapsed = time.perf_counter() - start
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return elapsed, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def largest_difference(expected: pa.Table, actual: pa.Table) -> float:
    """Relative, except near 0."""
    largest = 0.0
    for name in expected.column_names:
        if expected[name].type != pa.float64():
            assert expected[name].equals(actual[name]), name
            continue
        assert expected[name].is_null().equals(actual[name].is_null()), name
        ours, theirs = (table[name].drop_null().to_numpy() for table in (expected, actual))
        largest = np.max(np.abs(ours - theirs) / np.maximum(np.abs(ours), 1e-3), initial=largest)
    return largest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--million-steps", type=float, default=20)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("flags", nargs="*")
    arguments = parser.parse_args()
    log = DATA / f"sessions-{arguments.million_steps:g}"
    if not log.exists():
        write_log(log, int(arguments.million_steps * 1e6))

    outputs = {name: DATA / f"sessions-out-{index}" for index, name in enumerate(RUNS)}
    times = {name: [] for name in RUNS}
    for _ in range(arguments.repeats):
        for name, flags in RUNS.items():  # in turns, so that a slow spell hits all of them
            command = [*OPE_BEAM, "evaluate", str(log), "--output", str(outputs[name]), "--overwrite"]
            times[name].append(seconds_of([*command, *flags, *arguments.flags]))

    medians = {name: np.array([statistics.median(column) for column in zip(*runs)]) for name, runs in times.items()}
    expected = ope_beam.load(outputs["ids and steps"]).estimates
    differences = {name: largest_difference(expected, ope_beam.load(outputs[name]).estimates) for name in RUNS}
    rows = []
    for name, seconds in medians.items():
        ratios = seconds / medians["ids and steps"]
        rows.append([name, *(f"{s:.1f} s, {r:.2f}x" for s, r in zip(seconds, ratios)), f"{differences[name]:.1e}"])
    print_table(["episodes from", "clock", "processor", "largest difference"], rows)
    assert all(difference <= TOLERANCE for difference in differences.values())


if __name__ == "__main__":
    main()
