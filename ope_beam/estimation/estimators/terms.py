"""The three forms that an estimator's formula can take, and linear combinations of them.

A *term* is one such formula over a batch, summed under a *label*. Values, lifts, bounds and checks are all linear
combinations of terms, so merging, segments and errors are written once.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from ope_beam.arrays import Floats

OF_BASELINE = "baseline:"  # starts the label of a term that belongs to the baseline policy
OF_BOTTOM = "bottom:"  # starts the label of a term that belongs to a ratio's denominator
RESIDUAL = "residual"  # the label of sum_t g^t d_t


@dataclass(frozen=True)
class Mean:
    """The mean of one score per episode."""

    values: Floats


@dataclass(frozen=True)
class Weighted:
    """sum W_last x / sum W_last, for one x per episode."""

    values: Floats


@dataclass(frozen=True)
class StepWeighted:
    """sum_t (sum W_t x_t / sum W_t), for one x per step. Finished episodes stay in the denominators."""

    values: Floats


Term = Mean | Weighted | StepWeighted
Combination = Mapping[str, Floats | float]  # by label: one coefficient, or one per cell


def plus(first: Combination, second: Combination, factor: Floats | float = 1.0) -> Combination:
    """first + factor * second."""
    return {label: first.get(label, 0.0) + factor * second.get(label, 0.0) for label in {**first, **second}}


def prefixed[Value](prefix: str, by_label: Mapping[str, Value]) -> dict[str, Value]:
    return {prefix + label: value for label, value in by_label.items()}


def lift_label(label: str) -> str:
    """Of a term minus the baseline's."""
    return f"{label}/lift"


def gap_label(weight_label: str) -> str:
    """Of a weight minus the baseline's."""
    return f"{weight_label}/gap"


def step_label(label: str, metric: str) -> str:
    """Of a per-step term. The metrics share their per-step denominators, and so one set of labels."""
    return f"{label}:{metric}"
