"""q and u as linear functions of phi(s, a): for each action, an intercept and a slope per feature.

With A = sum phi (phi - g E_target phi')^T, q's coefficients solve A w = sum phi r (LSTD-Q; Lagoudakis and Parr 2003),
and u's solve the flow equation A^T w = sum E_target phi_0. Under a horizon each step has its own coefficients: q's are
found from the last step back, and u's from the first step on.
"""

from collections import defaultdict

import numpy as np

from ope_beam.arrays import Floats
from ope_beam.models.inputs import Inputs, Output
from ope_beam.models.linear_sums import LinearSums, design_of, grouped
from ope_beam.models.settings import FitSettings

_SINGULAR = 1e-13  # directions this weak are left out, which gives the solution of least norm


class LinearModel:
    def __init__(self, sums: LinearSums, settings: FitSettings) -> None:
        self.indicators = sums.indicators
        self.coefficients: dict[Output, Floats] = {}  # of shape (folds, levels, actions + 1, terms)
        self.measures: dict[str, float] = {}
        folds = [_Equations(sums, fold, settings) for fold in range(settings.folds)]
        if settings.solves_q:
            for metric in range(len(settings.metrics)):
                by_fold = [fold.solve(fold.reward[..., metric], forward=False) for fold in folds]
                self.coefficients[Output("q", metric)] = np.array(by_fold)
        if "ratio" in settings.models:
            by_fold = [fold.solve(fold.start, forward=True) for fold in folds]
            self.coefficients[Output("u")] = np.array(by_fold)
            self.measures["flow_residual"] = float(np.mean([fold.residual(u) for fold, u in zip(folds, by_fold)]))

    def columns(self, inputs: Inputs, policy: str) -> dict[Output, Floats]:
        distribution, taken = inputs.choices(policy)
        result: dict[Output, Floats] = defaultdict(lambda: np.empty(len(taken)))
        shape = inputs.settings.folds, inputs.settings.levels
        width = max(distribution.width, inputs.features.width(self.indicators))
        for place, rows in grouped((inputs.fold, inputs.level), shape, width):
            x = design_of(inputs.features, rows, self.indicators)
            for output, coefficients in self.coefficients.items():
                result[output][rows] = np.einsum("ij,ij->i", coefficients[place].take(taken[rows], axis=0), x)
                if output.name == "q":  # sum_a p(a) w_a . x, as (sum_a p(a) w_a) . x
                    mean_coefficients = distribution.at(rows) @ coefficients[place][:-1]
                    result[Output("v", output.metric)][rows] = np.einsum("ij,ij->i", mean_coefficients, x)
        return dict(result)


class _Equations:
    """From the sums of all folds but one. Coefficients have the shape (levels, actions + 1, terms)."""

    def __init__(self, sums: LinearSums, fold: int, settings: FitSettings) -> None:
        def of_others(by_fold: Floats) -> Floats:
            return np.delete(by_fold, fold, axis=0).sum(axis=0)

        self.settings = settings
        self.squares = of_others(sums.squares)
        self.onward = settings.discount * of_others(sums.onward)
        self.reward = of_others(sums.reward)
        self.start = of_others(sums.start)
        if settings.continuing:  # one long trajectory has one start, which every fold needs
            self.start = sums.start.sum(axis=0) * (1 - 1 / settings.folds)
        # Features are brought to one scale, so that a small one is not taken for a singular direction.
        size = np.sqrt(np.einsum("...ii->...i", self.squares))
        self.unit = 1 / np.where(size > 0, size, 1)

    def solve(self, right: Floats, forward: bool) -> Floats:
        """A w = right; or if `forward`, A^T w = right."""
        if self.settings.bandit or self.settings.has_horizon:
            return self._level_by_level(right, forward)
        _, width, terms = right.shape
        block_diagonal = np.einsum("aij,ab->aibj", self.squares[0], np.eye(width))
        system = (block_diagonal - self.onward[0]).reshape(width * terms, width * terms)
        if forward:
            system = system.T
        unit = self.unit.ravel()
        scaled, *_ = np.linalg.lstsq(unit[:, None] * system * unit, unit * right.ravel(), _SINGULAR)
        return (unit * scaled).reshape(right.shape)

    def _level_by_level(self, right: Floats, forward: bool) -> Floats:
        units = self.unit[..., :, None] * self.unit[..., None, :]
        inverses = units * np.linalg.pinv(units * self.squares, _SINGULAR, hermitian=True)
        coefficients = np.zeros_like(right)
        levels = range(len(right))
        for level in levels if forward else reversed(levels):
            known = right[level] + self._carried(level, coefficients, forward)
            coefficients[level] = np.einsum("aij,aj->ai", inverses[level], known)
        return coefficients

    def _carried(self, level: int, coefficients: Floats, forward: bool) -> Floats | float:
        """What a level's equations get from the next level's q; or if `forward`, from the previous level's u."""
        other = level
        if self.settings.has_horizon:
            other = level - 1 if forward else level + 1
        if self.settings.bandit or not 0 <= other < len(coefficients):
            return 0.0
        if forward:
            return np.tensordot(coefficients[other], self.onward[other], 2)
        return np.tensordot(self.onward[level], coefficients[other], 2)

    def residual(self, u: Floats) -> float:
        """By how much the flow equations fail on the fitting data, relative to their size."""
        arriving = np.array([start + self._carried(level, u, forward=True) for level, start in enumerate(self.start)])
        gaps = np.einsum("laij,laj->lai", self.squares, u) - arriving
        return float(np.abs(gaps * self.unit).sum() / max(np.abs(arriving * self.unit).sum(), 1e-300))
