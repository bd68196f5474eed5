"""Peak memory of the whole process where it could run away: very many actions, and many metrics times segments.

Usage: python -m benchmarks.memory [actions | segments]
"""

import argparse
import resource

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.timing import DATA, evaluate_command, measure, print_table

ROWS, ACTIONS, STATES = 200_000, 10_000, 50
WIDE_ROWS, METRICS, SEGMENTS = 1_000_000, 50, 20_000
ADDRESS_SPACE = 8 << 30  # bytes; a run that asks for more fails, and spares the machine
FUNCTION = "benchmarks.memory:favour_greedy"


def favour_greedy(batch):
    probs = np.full((len(batch), ACTIONS), 0.1 / ACTIONS)
    probs[np.arange(len(batch)), batch["g"].to_numpy()] += 0.9
    return probs


def stored(name, columns):
    DATA.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), DATA / name)
    return DATA / name


def many_actions():
    rng = np.random.default_rng(0)
    state = rng.integers(0, STATES, ROWS)
    columns = {"state": state, "x": rng.normal(state), "reward": rng.random(ROWS)}
    columns |= {"action": rng.integers(0, ACTIONS, ROWS), "g": rng.integers(0, ACTIONS, ROWS)}
    log = stored("many-actions.parquet", columns | {"behavior_prob": np.full(ROWS, 1 / ACTIONS)})
    pairs = np.arange(STATES * ACTIONS)
    logger = {"state": pairs // ACTIONS, "action": pairs % ACTIONS, "prob": np.full(len(pairs), 1 / ACTIONS)}
    extras = {
        "": [],
        ", `--fit q`": ["--fit", "q"],
        ", `--fit q --feature`": ["--fit", "q", "--feature", "x"],
        ", `--behavior-table`": ["--behavior-table", stored("many-actions-logger.parquet", logger)],
    }
    for kind, source in (("a function", FUNCTION), ("`epsilon:0.1:column`", f"epsilon:0.1:column:g:{ACTIONS}")):
        for label, flags in extras.items():
            command = evaluate_command(log, "--bandit", "--policy", f"p={source}", *flags)
            yield f"{ROWS:,} rows, {ACTIONS:,} actions, {kind}{label}", command


def many_segments():
    rng = np.random.default_rng(0)
    metrics = {f"m{index}": rng.random(WIDE_ROWS, np.float32) for index in range(METRICS)}
    probs = {"behavior_prob": np.full(WIDE_ROWS, 0.5), "target_prob": rng.uniform(0.2, 0.8, WIDE_ROWS)}
    log = stored("many-segments.parquet", metrics | probs | {"shop": rng.integers(0, SEGMENTS, WIDE_ROWS)})
    command = evaluate_command(log, "--bandit", "--segment", "shop", *(f"--reward={name}" for name in metrics))
    yield f"{WIDE_ROWS:,} rows, {METRICS} metrics, {SEGMENTS:,} segments", command


def row(work, command):
    """A refusal or a failure is an outcome too, so a shell keeps the exit status."""
    kept = DATA / "status"
    cost = measure(["sh", "-c", '"$@" 2>/dev/null; echo $? > "$0"', kept, *command])
    status = int(kept.read_text())
    outcome = {0: "result", 2: "refused"}.get(status, f"failed with status {status}")
    return work, outcome, f"{cost.gigabytes:.2f} GB", f"{cost.seconds:.0f} s"


def main():
    groups = {"actions": many_actions, "segments": many_segments}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", nargs="?", choices=groups)
    chosen = parser.parse_args().group
    jobs = [job for name, make in groups.items() if chosen in (None, name) for job in make()]
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    print_table(("work", "outcome", "peak memory", "time"), (row(*job) for job in jobs))


if __name__ == "__main__":
    main()
