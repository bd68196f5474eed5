"""q and u as smooth functions of the features, and of the action if it is continuous."""

from collections import defaultdict

import numpy as np

from ope_beam.arrays import Floats
from ope_beam.models.actions import slots_of
from ope_beam.models.inputs import Inputs, Output
from ope_beam.models.settings import FitSettings
from ope_beam.models.smooth_equations import SmoothEquations
from ope_beam.models.smooth_sums import SmoothSums, in_small_groups

_U_AT_AN_END = Output("u_at_an_end")


class SmoothModel:
    def __init__(self, sums: SmoothSums, settings: FitSettings) -> None:
        self.basis = sums.basis
        self.measures: dict[str, float] = {}
        has_cuts = sums.cuts.any()
        if has_cuts:
            SmoothEquations(sums, None, settings).check_extends()
        by_fold = defaultdict(list)
        for fold in range(settings.folds):
            equations = SmoothEquations(sums, fold, settings)
            if settings.solves_q:
                for metric, q in enumerate(np.moveaxis(equations.q(), 2, 0)):
                    by_fold[Output("q", metric)].append(q)
            if "ratio" in settings.models:
                u = equations.u()
                by_fold[Output("u")].append(u)
                if has_cuts:
                    by_fold[_U_AT_AN_END].append(u * equations.end_weights)
        shape = settings.folds, settings.levels, -1, len(self.basis)  # the third axis is the slot
        self.coefficients = {output: np.reshape(values, shape) for output, values in by_fold.items()}

    def columns(self, inputs: Inputs, policy: str) -> dict[Output, Floats]:
        slots = slots_of(inputs, policy, self.basis.knots)
        result: dict[Output, Floats] = defaultdict(lambda: np.empty(inputs.layout.rows))
        shape = inputs.settings.folds, inputs.settings.levels
        for place, rows in in_small_groups((inputs.fold, inputs.level), shape):
            shares = self.basis.shares(inputs.features, rows)
            is_known = slots.first[rows] < slots.groups
            logged_slots = np.where(is_known, slots.first[rows], 0)[:, None] + np.arange(slots.span)
            logged_shares, target_shares = slots.logged(rows), slots.target(rows)
            for output, coefficients in self.coefficients.items():
                by_slot = shares @ coefficients[place].T
                of_logged = np.einsum("ij,ij->i", logged_shares, np.take_along_axis(by_slot, logged_slots, axis=1))
                if_unknown: Floats | float = 0.0
                if output.name == "q":
                    if_unknown = np.einsum("ij,ij->i", target_shares, by_slot)
                    result[Output("v", output.metric)][rows] = if_unknown
                result[output][rows] = np.where(is_known, of_logged, if_unknown)
        if _U_AT_AN_END in result:
            last_rows = inputs.layout.last_rows
            if inputs.settings.has_horizon:
                last_rows = last_rows[inputs.layout.lengths < inputs.settings.levels]
            result[Output("u")][last_rows] = result.pop(_U_AT_AN_END)[last_rows]
        return dict(result)
