"""The functions that a smooth model is a sum of: a bump around each of a few hundred typical states, its *centres*.

A state's *shares* of the centres are positive and add up to 1. So a function never leaves the range of its
coefficients, however far a state is from the log. The centres come from a sample of the steps, without the rewards.
"""

import numpy as np

from ope_beam.arrays import Floats, Ints
from ope_beam.errors import InputError
from ope_beam.models.actions import ContinuousActions
from ope_beam.models.features import Features
from ope_beam.models.inputs import Inputs
from ope_beam.models.sample import Sample

MAX_ACTIONS = 32
KNOTS = 8
_SAMPLE_STEPS = 20_000
_COEFFICIENTS = 768  # centres times slots. A step costs its square, divided by the slots
_MOST_CENTRES = 320
_STEPS_PER_COEFFICIENT = 20
_LLOYD_ROUNDS = 4
_CATEGORY_DISTANCE = 2.0  # in standard deviations of a number
_LEAST_VARIANCE = 0.01  # of a direction, so that whitening does not blow up rounding
# The bandwidth, over a state's distance to its centre, and over the distance between neighbouring centres.
_WIDTH_OVER_RADIUS = 1.2
_WIDTH_OVER_SPACING = (0.1, 0.7)
_LEAST_LOG_SHARE = -20.0  # so that every centre has some data


def basis_sample(inputs: Inputs, policy: str) -> Sample:
    actions = ContinuousActions.of(inputs, policy)
    if actions:
        return Sample.of_steps(inputs, {"action": actions.logged}, _SAMPLE_STEPS)
    count = len(inputs.choices(policy).distribution.actions)
    if count > MAX_ACTIONS:
        raise InputError(
            f"--q-model smooth takes at most {MAX_ACTIONS} actions, and the policy {policy!r} has {count:,}. Give "
            "--q-model boosting, or drop it for a linear fit."
        )
    return Sample.of_steps(inputs, {"actions": np.full(inputs.layout.rows, count)}, _SAMPLE_STEPS)


class SmoothBasis:
    def __init__(self, sample: Sample) -> None:
        self.indicators = sample.indicators
        self.knots = _knots(sample.columns["action"]) if "action" in sample.columns else None
        slots = int(sample.columns["actions"][0]) if self.knots is None else len(self.knots)
        self.number_count = sample.features.shape[1] - len(self.indicators)
        self.scaling = _Scaling(sample.features[:, : self.number_count])

        points = self._points(sample.features)
        wanted = min(_MOST_CENTRES, _COEFFICIENTS // slots, len(points) // (slots * _STEPS_PER_COEFFICIENT))
        self.centres = _k_means(points, wanted)
        self.bandwidth = _bandwidth(points, self.centres)

    def __len__(self) -> int:
        return len(self.centres)

    def shares(self, features: Features, rows: Ints) -> Floats:
        """Shape (rows, centres): in proportion to exp(-distance^2 / (2 bandwidth^2))."""
        points = self._points(features.at(rows, self.indicators))
        shares = _closeness(points / self.bandwidth, self.centres / self.bandwidth)
        shares -= shares.max(axis=1, keepdims=True)
        np.maximum(shares, _LEAST_LOG_SHARE, out=shares)
        np.exp(shares, out=shares)
        shares *= 1 / shares.sum(axis=1, keepdims=True)
        return shares

    def _points(self, features: Floats) -> Floats:
        numbers, indicators = np.split(features, [self.number_count], axis=1)
        return np.column_stack([self.scaling.applied(numbers), _CATEGORY_DISTANCE * indicators])


class _Scaling:
    """Draws in long tails, and then makes the numbers uncorrelated and of variance 1."""

    def __init__(self, numbers: Floats) -> None:
        low, self.median, high = np.quantile(numbers, [0.1, 0.5, 0.9], axis=0)
        widest = np.abs(numbers - self.median).max(axis=0)  # for a number that seldom differs from its median
        self.spread = _or_one(np.where(high > low, high - low, widest))
        squashed = self._squashed(numbers)
        self.mean = squashed.mean(axis=0)
        deviation = _or_one(squashed.std(axis=0))
        standard = (squashed - self.mean) / deviation
        variances, directions = np.linalg.eigh(standard.T @ standard / len(standard))
        self.whitening = directions / np.sqrt(variances + _LEAST_VARIANCE) / deviation[:, None]

    def applied(self, numbers: Floats) -> Floats:
        return (self._squashed(numbers) - self.mean) @ self.whitening

    def _squashed(self, numbers: Floats) -> Floats:
        return np.arcsinh((numbers - self.median) / self.spread)


def _or_one(values: Floats) -> Floats:
    return np.where(values > 0, values, 1.0)


def _knots(actions: Floats) -> Floats:
    """Halfway between even spacing and even counts, so that neither the tails nor the bulk go without."""
    by_count = np.quantile(actions, np.linspace(0.002, 0.998, KNOTS))
    if by_count[0] == by_count[-1]:
        return by_count[0] + np.arange(2.0)
    return (by_count + np.linspace(by_count[0], by_count[-1], KNOTS)) / 2


def _closeness(points: Floats, centres: Floats) -> Floats:
    """-distance^2 / 2, but for a constant in each row."""
    closeness = points @ centres.T
    closeness -= np.square(centres).sum(axis=1) / 2
    return closeness


def _k_means(points: Floats, wanted: int) -> Floats:
    """At least one centre, and no more than there are distinct points (Arthur and Vassilvitskii 2007)."""
    random = np.random.default_rng(0)
    chosen = [0]
    squared_distances = np.square(points - points[0]).sum(axis=1)
    while len(chosen) < wanted and squared_distances.any():
        chosen.append(random.choice(len(points), p=squared_distances / squared_distances.sum()))
        squared_distances = np.minimum(squared_distances, np.square(points - points[chosen[-1]]).sum(axis=1))

    centres = points[chosen]
    for _ in range(_LLOYD_ROUNDS):
        nearest = _closeness(points, centres).argmax(axis=1)
        totals = centres.copy()  # a centre counts as one of its own points, so that none is left without
        np.add.at(totals, nearest, points)
        centres = totals / (1 + np.bincount(nearest, minlength=len(centres)))[:, None]
    return centres


def _bandwidth(points: Floats, centres: Floats) -> float:
    """Where every state is a centre it is so narrow that the model is a table."""
    from scipy.spatial.distance import cdist

    if len(centres) == 1:
        return 1.0
    radius = cdist(points, centres).min(axis=1).mean()
    spacing = np.median(np.sort(cdist(centres, centres), axis=1)[:, 1])
    narrowest, widest = _WIDTH_OVER_SPACING
    return float(np.clip(_WIDTH_OVER_RADIUS * radius, narrowest * spacing, widest * spacing))
