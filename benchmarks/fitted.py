"""Accuracy with fitted models, on exactly solved processes.

Usage: python -m benchmarks.fitted [rates | sepsis] [--runs N]
"""

import argparse
import warnings

import numpy as np

from benchmarks.timing import print_table
from ope_beam import Config, evaluate
from ope_beam.simulation import Process, policy_table, toward

NAMES = ("pdis", "dr", "marginal_dr")


def study(process, behavior, target, episodes, runs, seed=0):
    """Per estimator, arrays over the runs: the error, whether it was reliable, and whether it covered."""
    rng, truth = np.random.default_rng(seed), process.value(target)
    config, found = Config(policies={"new": policy_table(target)}, fit=["q", "ratio"]), {}
    for _ in range(runs):
        for row in evaluate(process.log(rng, behavior, episodes), config).estimates.to_pylist():
            if row["estimator"] in NAMES:
                covered = row["ci_low"] is not None and row["ci_low"] <= truth <= row["ci_high"]
                found.setdefault(row["estimator"], []).append(
                    (row["value"] - truth, row["verdict"] == "reliable", covered)
                )
    return {name: tuple(map(np.array, zip(*rows))) for name, rows in found.items()}


def rmse(found):
    return float(np.sqrt(np.mean(found[0] ** 2)))


def problem(rng, states, length, gap):
    """Transitions are sparse, so that a distant target reaches states that the logger seldom does."""
    process = Process.random(rng, states, 4, stop=1 / length)
    process.moves = rng.dirichlet(np.full(states, min(0.5, 3 / states)), (states, 4)) * (1 - 1 / length)
    behavior = rng.dirichlet(np.full(4, 2.0), states)
    return process, behavior, toward(behavior, process.q(behavior)[0], gap)


def shares(found):
    _, reliable, covered = found
    return (
        f"{covered.mean():.1%}",
        f"{reliable.mean():.1%}",
        f"{covered[reliable].mean():.1%}" if reliable.any() else "-",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["rates", "sepsis"])
    parser.add_argument("--runs", type=int, default=200)
    arguments = parser.parse_args()
    runs, verdicts = arguments.runs, ("covered", "reliable", "covered if reliable")
    warnings.simplefilter("ignore")
    if "rates" in arguments.parts:
        case = problem(np.random.default_rng(0), 10, 100, 0.2)
        found = {episodes: study(*case, episodes, runs // 2) for episodes in (250, 1000, 4000)}
        rows = [
            (n, *(f"{rmse(f[name]):.3g}" for name in NAMES), f"{rmse(f['marginal_dr']) / rmse(f['pdis']):.3f}")
            for n, f in found.items()
        ]
        print_table(("episodes of mean length 100", *(f"RMSE of {name}" for name in NAMES), "marginal_dr / pdis"), rows)
    if "sepsis" in arguments.parts:
        from pipelines.icu_sepsis import EPISODES, improved, sepsis

        process, clinicians = sepsis()
        rows = []
        for share in (0.3, 0.4, 1.0):
            target = improved(process, clinicians, share)
            found = study(process, clinicians, target, EPISODES, runs // 4)
            gain = process.value(target) - process.value(clinicians)
            rows.append(
                (f"{gain:+.4f}", *(f"{rmse(found[name]):.4f}" for name in NAMES), *shares(found["marginal_dr"]))
            )
        print_table(("true lift", *(f"RMSE of {name}" for name in NAMES), *verdicts), rows)


if __name__ == "__main__":
    main()
