"""The settings that fits take."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from ope_beam.config import Config

SMOOTH = "smooth"
# As the discount tends to 1, q tends to a constant plus the relative values, and u to a multiple of the stationary
# ratios. The long-run estimate depends on neither the constant nor the multiple.
_ALMOST_ONE = 1 - 1e-6


@dataclass(frozen=True)
class FitSettings:
    models: Sequence[str]  # of "q", "ratio" and "behavior"
    features: Sequence[str]
    regressor: Any  # the source of a scikit-learn model for q, if one is given
    is_smooth: bool  # whether the other models are smooth, and neither tables nor linear
    folds: int
    metrics: Sequence[str]
    discount: float  # just below 1 for the long run
    continuing: bool
    is_long_run: bool
    bandit: bool
    # Under a horizon, what a state is worth depends on the step, so each step is a *level* with a model of its own.
    levels: int
    threads: int | None

    @classmethod
    def of(cls, config: Config) -> Self:
        asks_for_smooth = isinstance(config.q_model, str) and config.q_model == SMOOTH
        return cls(
            models=config.fit,
            features=config.features,
            regressor=None if asks_for_smooth else config.q_model,
            is_smooth=asks_for_smooth or bool(config.densities and config.policies),
            folds=config.folds,
            metrics=config.summed_metrics,
            discount=_ALMOST_ONE if config.is_long_run else config.discount,
            continuing=config.continuing,
            is_long_run=config.is_long_run,
            bandit=config.bandit,
            levels=1 if config.bandit else config.horizon or 1,
            threads=config.threads,
        )

    @property
    def has_horizon(self) -> bool:
        return self.levels > 1

    @property
    def solves_q(self) -> bool:
        """Whether q comes from sums over all the data, and not from a regressor."""
        return "q" in self.models and self.regressor is None

    @property
    def passes(self) -> int:
        """Over the episodes, before the one that scores them. A smooth model takes one for its basis."""
        if not self.models:
            return 0
        return 2 if self.is_smooth else 1
