"""Runs a problem many times, and counts how often the library is confidently wrong and how often it is of use."""

import warnings
from dataclasses import dataclass

import numpy as np

from ope_beam import Config, evaluate

_ROUNDING = 1e-9
_SLOW_SHARE = 0.4  # of the runs


@dataclass
class Score:
    """Shares of all runs, by the headline row unless the name says otherwise."""

    runs: int
    reliable: float
    value_missed: float  # it is reliable, and the interval misses
    lift_missed: float
    relative_lift_missed: float
    wrong: float  # a false `better` or `worse`
    right: float
    worst_estimator: str
    worst_estimator_missed: float  # its value or its lift, whichever more often
    lift_width: float  # the median
    effective_episodes: float  # the median


def problems_of(families):
    return [problem for index, family in enumerate(families) for problem in family(np.random.default_rng(index))]


def _rows(problem, seed):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        estimates = evaluate(problem.draw(np.random.default_rng(seed)), Config(**problem.settings)).estimates
    return [row for row in estimates.to_pylist() if row["policy"] == "target"]


def _misses(row, prefix, truth):
    low, high = row[f"{prefix}ci_low"], row[f"{prefix}ci_high"]
    return row["verdict"] == "reliable" and low is not None and not low - _ROUNDING <= truth <= high + _ROUNDING


def score(problem, runs):
    runs = int(runs * _SLOW_SHARE) if problem.is_slow else runs
    rows = [row for seed in range(runs) for row in _rows(problem, seed)]
    truths = {"": problem.value, "lift_": problem.lift}
    truths["relative_lift_"] = problem.lift / abs(problem.value - problem.lift)

    def missed(some):
        return [sum(_misses(row, prefix, truth) for row in some) / runs for prefix, truth in truths.items()]

    by_estimator = {
        name: max(missed([row for row in rows if row["estimator"] == name])[:2])
        for name in {row["estimator"] for row in rows}
    }
    worst = max(sorted(by_estimator), key=by_estimator.get)
    headlines = [row for row in rows if row["headline"]]
    true_decision = "better" if problem.lift > _ROUNDING else "worse" if problem.lift < -_ROUNDING else None
    right = sum(row["decision"] == true_decision for row in headlines)
    decided = sum(row["decision"] != "inconclusive" for row in headlines)
    widths = [row["lift_ci_high"] - row["lift_ci_low"] for row in headlines if row["lift_ci_low"] is not None]
    return Score(
        runs,
        sum(row["verdict"] == "reliable" for row in headlines) / runs,
        *missed(headlines),
        (decided - right) / runs,
        right / runs,
        worst,
        by_estimator[worst],
        float(np.median(widths)),
        float(np.median([row["effective_episodes"] or 0 for row in headlines])),
    )


def pooled_coverage(scores):
    """Of the value and of the lift, among reliable runs. Every problem counts alike."""
    reliable = sum(each.reliable for each in scores)
    return [1 - sum(getattr(each, name) for each in scores) / reliable for name in ("value_missed", "lift_missed")]
