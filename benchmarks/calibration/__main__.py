"""Usage: python -m benchmarks.calibration [held-out | product-logs | candidates | windows | tuning | shared-errors]
    [--runs N] [--only TEXT]

To compare with another release, run it there with `--save FILE`, and here with `--against FILE`.
"""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

import numpy as np

from benchmarks.calibration import candidates, held_out, product_logs, shared_errors, tuning, windows
from benchmarks.calibration.scoring import Score, pooled_coverage, problems_of, score
from benchmarks.timing import print_table

PARTS = {
    "held-out": held_out.FAMILIES,
    "product-logs": product_logs.FAMILIES,
    "windows": windows.FAMILIES,
    "candidates": candidates.FAMILIES,
    "tuning": tuning.FAMILIES,
}
THIN = 100  # effective episodes
SHARES = ("reliable", "value_missed", "lift_missed", "relative_lift_missed", "wrong", "right")


def row_of(name, own, earlier):
    row = [name, *(f"{getattr(own, share):.1%}" for share in SHARES)]
    row.append(f"{own.worst_estimator} {own.worst_estimator_missed:.1%}")
    if earlier:
        row += [f"{earlier.right:.1%}", f"{own.lift_width / earlier.lift_width:.2f}", f"{own.effective_episodes:.0f}"]
    return row


def summarize(scores, earlier):
    value, lift = pooled_coverage(scores.values())
    worst = max(max(each.value_missed, each.lift_missed) for each in scores.values())
    print(f"Reliable: {np.mean([each.reliable for each in scores.values()]):.1%} of runs.")
    print(
        f"Of those, the value is covered in {value:.1%} and the lift in {lift:.1%}. Worst problem: {worst:.1%} missed."
    )
    print(f"Right decisions: {np.mean([each.right for each in scores.values()]):.1%}.")
    thin = [name for name in scores if name in earlier and earlier[name].effective_episodes < THIN]
    for title, names in (("all", scores.keys() & earlier.keys()), ("thin logs", thin)):
        if names:
            now, before = (np.mean([each[name].right for name in names]) for each in (scores, earlier))
            print(f"Right decisions on {title} ({len(names)} problems): {now:.1%} against {before:.1%}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", nargs="?", default="held-out", choices=[*PARTS, "shared-errors"])
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--only", default="", help="the problems whose name holds this")
    parser.add_argument("--save", type=Path)
    parser.add_argument("--against", type=Path)
    arguments = parser.parse_args()
    if arguments.part == "shared-errors":
        shared_errors.report(arguments.runs)
        return
    saved = json.loads(arguments.against.read_text()) if arguments.against else {}
    earlier, scores = {name: Score(**fields) for name, fields in saved.items()}, {}

    def rows():
        for problem in problems_of(PARTS[arguments.part]):
            if arguments.only in problem.name:
                scores[problem.name] = score(problem, arguments.runs)
                yield row_of(problem.name, scores[problem.name], earlier.get(problem.name))

    header = ["problem", *(share.replace("_", " ") for share in SHARES), "worst estimator, missed"]
    print_table([*header, "right before", "width ratio", "effective episodes"] if earlier else header, rows())
    summarize(scores, earlier)
    if arguments.save:
        arguments.save.write_text(json.dumps({name: asdict(each) for name, each in scores.items()}))


if __name__ == "__main__":
    main()
