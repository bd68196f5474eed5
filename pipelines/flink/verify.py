"""The steps of verify.sh that need Python. Usage: python verify.py FUNCTION [ARGUMENT...]"""

import json
import math
import sys
import time
import urllib.request
from pathlib import Path
from typing import Any

TOLERANCE = 1e-9
# Below this size a value is compared absolutely: a lift of 0 is 1e-17 in one run and -1e-17 in another.
FLOOR = 1e-3
POLL_SECONDS = 0.2


def logs() -> None:
    """Writes log/, with its rows in random order, policy.parquet, and bad-log/, which has one invalid episode."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    from ope_beam.simulation import Process, policy_table, toward

    rng = np.random.default_rng(0)
    process = Process.random(rng, states=6, actions=3, stop=0.15)
    behavior = np.full(process.rewards.shape, 1 / 3)
    pq.write_table(policy_table(toward(behavior, process.rewards, 0.1)), "policy.parquet")

    def write(folder: str, log: dict[str, Any], files: int) -> None:
        log["country"] = np.array(["br", "de", "jp"])[log["episode_id"] % 3]
        Path(folder).mkdir()
        for index, rows in enumerate(np.array_split(rng.permutation(len(log["step"])), files)):
            pq.write_table(pa.table(log).take(rows), f"{folder}/part-{index}.parquet")

    write("log", process.log(rng, behavior, 400_000), 8)  # enough that the exchange can be caught at work
    bad = process.log(rng, behavior, 200)
    bad["behavior_prob"][0] = 0
    write("bad-log", bad, 1)


def compare(first: str, second: str) -> None:
    """Prints the largest relative difference in any table. Fails if it is too large, or anything else differs."""
    from ope_beam import load

    expected, actual = load(first), load(second)
    lacks_fit = actual.run["config"]["fit"] and "dr" not in actual.estimates["estimator"].to_pylist()
    if lacks_fit or "country" not in actual.overlap["segment"].to_pylist():
        sys.exit(f"{second} lacks the fitted estimate or the segments.")
    if expected.run["counts"] != actual.run["counts"] or expected.tables.keys() != actual.tables.keys():
        sys.exit(f"The counts or tables differ: {expected.run} and {actual.run}")
    largest = 0.0
    for name, table in expected.tables.items():
        for expected_row, actual_row in zip(table.to_pylist(), actual.tables[name].to_pylist(), strict=True):
            for column in expected_row:
                difference = _relative_difference(expected_row[column], actual_row[column])
                if not difference <= TOLERANCE:  # also if it is NaN
                    sys.exit(f"{name}.{column} differs: {expected_row} and {actual_row}")
                largest = max(largest, difference)
    print(f"{largest:.1e}")


def _relative_difference(expected: Any, actual: Any) -> float:
    if expected == actual:
        return 0.0
    if isinstance(expected, float) and isinstance(actual, float):
        return abs(expected - actual) / max(abs(expected), FLOOR)
    return math.inf


def _get(url: str) -> Any:
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return json.load(without_proxy.open(url, timeout=30))


def _is_running(job: dict[str, Any]) -> bool:
    return job["end-time"] < 0


def _wait_for_job(rest: str) -> str:
    """The URL of the running job in Flink's REST API."""
    while True:
        for job in _get(f"{rest}/jobs/overview")["jobs"]:
            if _is_running(job):
                return f"{rest}/jobs/{job['jid']}"
        time.sleep(POLL_SECONDS)


def busy(rest: str) -> None:
    """Waits until a TaskManager has received rows in the exchange, and prints its name."""
    url = _wait_for_job(rest)
    job = _get(url)
    while _is_running(job):
        exchanges = [vertex for vertex in job["vertices"] if "GroupEpisodes/GroupByKey" in vertex["name"]]
        for vertex in exchanges:
            for task in _get(f"{url}/vertices/{vertex['id']}")["subtasks"]:
                if task["status"] == "RUNNING" and task["metrics"]["read-records"]:
                    print(task["taskmanager-id"])
                    return
        time.sleep(POLL_SECONDS)
        job = _get(url)
    sys.exit("The job ended first.")


def failures(rest: str, job: str) -> None:
    """Prints how many failures Flink has recorded for the job."""
    print(len(_get(f"{rest}/jobs/{job}/exceptions")["exceptionHistory"]["entries"]))


if __name__ == "__main__":
    steps = {"logs": logs, "compare": compare, "busy": busy, "failures": failures}
    name, *arguments = sys.argv[1:]
    steps[name](*arguments)
