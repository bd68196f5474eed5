"""The smooth model on Gymnasium's CartPole: its errors over several logs, and beside d3rlpy's FQE on one.

Usage: python -m benchmarks.cartpole [--logs N] [--fqe PYTHON]

PYTHON is the interpreter of another environment, after `pip install d3rlpy`. Times are CPU seconds for all four
targets, without imports. Set OPENBLAS_NUM_THREADS=1.
"""

import argparse
import json
import subprocess
import time
import warnings
from pathlib import Path

import numpy as np

from benchmarks.timing import DATA, print_table
from ope_beam import evaluate
from pipelines.cartpole import CONFIG, DISCOUNT, TARGETS, logged, rolled_out

UPDATES = (5000, 10_000)  # FQE looks one step further after every 100


def row(method, values, truths, seconds, missed=""):
    errors = np.abs(np.divide(values, truths) - 1)
    is_in_order = np.array_equal(np.argsort(values), np.argsort(truths))
    figures = f"{errors.mean():.1%}", f"{errors.max():.1%}", "right" if is_in_order else "wrong"
    return method, *(f"{value:.1f}" for value in values), *figures, missed, f"{seconds:.0f} s"


def smooth_rows(seed, truths):
    log = logged(seed)
    start = time.process_time()
    estimates = evaluate(log, CONFIG).estimates.to_pylist()
    seconds = time.process_time() - start
    for estimator in ("marginal_dr", "dm", "dr"):
        by_policy = {each["policy"]: each for each in estimates if each["estimator"] == estimator}
        found = [by_policy[name] for name in TARGETS]
        reliable = [(each, truth) for each, truth in zip(found, truths) if each["verdict"] == "reliable"]
        missed = sum(not each["ci_low"] <= truth <= each["ci_high"] for each, truth in reliable)
        values = [each["value"] for each in found]
        yield row(f"log {seed}, {estimator}", values, truths, seconds, f"{missed} of {len(reliable)}")


def fqe_rows(python, truths):
    log = logged(seed=0).sort_by([("episode_id", "ascending"), ("step", "ascending")])
    arrays = {name: np.array(log[name].to_pylist()) for name in log.column_names}
    DATA.mkdir(parents=True, exist_ok=True)
    np.savez(DATA / "cartpole.npz", **arrays | {"observation": arrays["observation"].astype(np.float32)})
    by_target = []
    for target in TARGETS.values():
        script = Path(__file__).with_name("d3rlpy_fqe.py")
        command = [python, script, DATA / "cartpole.npz", target.noise, DISCOUNT, *UPDATES]
        by_target.append(list(map(json.loads, subprocess.check_output(list(map(str, command))).splitlines())))
    for updates, found in zip(UPDATES, zip(*by_target)):
        seconds = sum(each["seconds"] for each in found)
        yield row(f"log 0, FQE, {updates:,} updates", [each["value"] for each in found], truths, seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--logs", type=int, default=5)
    parser.add_argument("--fqe", metavar="PYTHON")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    truths = [rolled_out(target) for target in TARGETS.values()]

    def rows():
        yield "rolled out", *(f"{truth:.1f}" for truth in truths), *[""] * 5
        for seed in range(arguments.logs):
            yield from smooth_rows(seed, truths)
        if arguments.fqe:
            yield from fqe_rows(arguments.fqe, truths)

    print_table(("", *TARGETS, "mean error", "worst", "order", "reliable and missed", "time"), rows())


if __name__ == "__main__":
    main()
