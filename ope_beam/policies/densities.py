"""A policy over continuous actions, given as a function that returns each row's distribution.

The distribution is one of scipy.stats, or any object with the same `logpdf` and `ppf` (or `icdf`). An action is drawn
as the quantile at a given level, so the policy's code needs no random numbers of its own.

    def dose(batch):
        return scipy.stats.norm(loc=0.1 * batch["weight"].to_numpy(), scale=0.5)
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ope_beam.arrays import Bools, Floats
from ope_beam.errors import InputError
from ope_beam.policies.calling import running_policy
from ope_beam.policies.distributions import Distribution
from ope_beam.policies.fingerprints import Fingerprint, fingerprint_of
from ope_beam.policies.policy import Policy

_ROWS_IN_A_CALL = 1 << 16
# The slope of the quantiles must be 1 over the density. That is tested over a narrow band of levels.
_TESTED_LEVELS = np.array([0.13, 0.47, 0.83])
_BAND = 1e-3
_TOLERANCE = 0.01  # of the logarithm
_EXAMPLE = "scipy.stats.norm(loc=means, scale=0.5)"


class Densities(NamedTuple):
    log_density: Floats  # of each row's logged action
    drawn: Floats  # (rows, draws)


class DensityPolicy(Policy):
    input_kind = "any"

    def __init__(self, function: Callable[[pa.Table], Any], name: str, module_folder: str | None = None) -> None:
        """`name` is what messages call it, and `module_folder` is where its module was looked for."""
        self.function = function
        self.name = name
        self.module_folder = module_folder
        self.columns = getattr(function, "columns", None)

    @cached_property
    def fingerprint(self) -> Fingerprint:  # type: ignore[override]
        return fingerprint_of(self.function)

    def choose(self, batch: pa.Table, source: str) -> Distribution:
        raise InputError(
            f"With --densities, {self.name} has no list of actions. So it can be neither mixed by epsilon nor be the "
            "logger: give the logger's density as the column behavior_prob."
        )

    def densities(self, batch: pa.Table, actions: Floats, levels: Floats, source: str) -> Densities:
        """`levels` has the shape (rows, draws), with numbers in (0, 1). There may be no draws."""
        result = Densities(np.empty(len(actions)), np.empty(levels.shape))
        for start in range(0, len(actions), _ROWS_IN_A_CALL):
            part = slice(start, start + _ROWS_IN_A_CALL)
            returned = _Returned(self, batch.slice(start, _ROWS_IN_A_CALL), source)
            result.log_density[part] = returned.log_density(actions[part])
            for draw in range(levels.shape[1]):
                result.drawn[part, draw] = returned.quantile(levels[part, draw])
            if levels.size and start == 0:
                returned.require_draws_follow_density()
        return result


class _Returned:
    """One call's distribution. Whatever goes wrong in the user's code becomes an `InputError`."""

    def __init__(self, policy: DensityPolicy, batch: pa.Table, source: str) -> None:
        self.policy = policy
        self.batch = batch
        self.source = source
        self.lead_in = f"On {source}, {policy.name}"
        self.distribution = self._called(policy.function, batch)

    def log_density(self, actions: Floats) -> Floats:
        values = self._per_row("logpdf", actions)
        self._require_defined(values, values < np.inf, "log density")
        return values

    def quantile(self, levels: Floats) -> Floats:
        values = self._per_row("icdf" if hasattr(self.distribution, "icdf") else "ppf", levels)
        self._require_defined(values, np.isfinite(values), "quantile")
        return values

    def require_draws_follow_density(self) -> None:
        """If they did not, v would not be the mean of q, and `dr` would be biased."""
        gaps = []
        for level in _TESTED_LEVELS:
            levels = np.full(len(self.batch), level)
            low = self.quantile(levels - _BAND)
            middle = self.quantile(levels)
            high = self.quantile(levels + _BAND)
            slope = (high - low) / (2 * _BAND)
            gaps.append(self.log_density(middle) + np.log(slope))  # 0 if the slope is 1 over the density
        agrees = np.abs(gaps) < _TOLERANCE
        if agrees.mean(axis=1).min() < 0.5:  # in a few rows, a band may hold a jump of the density
            raise InputError(
                f"{self.lead_in} returned a distribution whose quantiles do not follow its logpdf. Clipped actions "
                "do that, as they have no density at the limits. Use a truncated one, such as scipy.stats.truncnorm."
            )

    def _per_row(self, method: str, argument: Floats) -> Floats:
        if not hasattr(self.distribution, method):
            raise InputError(
                f"{self.lead_in} returned a {type(self.distribution).__name__}, which has no method {method}. With "
                f"--densities, return the distribution of each row's action, such as {_EXAMPLE}."
            )
        values = np.asarray(self._called(getattr(self.distribution, method), argument), float)
        if values.shape != argument.shape:
            raise InputError(
                f"{self.lead_in} returned a distribution whose {method} has the shape {values.shape}, for "
                f"{len(argument)} rows. Give each parameter as one number, or as a flat array with one per row."
            )
        return values

    def _require_defined(self, values: Floats, is_defined: Bools, what: str) -> None:
        if not is_defined.all():
            raise InputError(
                f"{self.lead_in} returned a distribution with a {what} of {values[is_defined.argmin()]}. Its "
                "parameters must be finite in every row, and its scale above 0."
            )

    def _called(self, function: Callable[[Any], Any], argument: Any) -> Any:
        with running_policy(self.policy.name, self.policy.module_folder, self.batch, self.source):
            return function(argument)
