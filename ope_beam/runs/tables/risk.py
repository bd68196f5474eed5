"""The rows of `distribution` and `risk`."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ope_beam.arrays import Ints
from ope_beam.config import Config
from ope_beam.config.models import BEHAVIOR
from ope_beam.estimation.inference.policy_estimates import PolicyEstimates
from ope_beam.estimation.inference.risk import Curve, Measure, curves_of
from ope_beam.estimation.inference.verdicts import Verdicts
from ope_beam.runs.tables.rows import Columns, Rows, plain_errors_hold, subject_of

_POINTS = 200  # per curve


class _Question(NamedTuple):
    """A measure to take of each curve."""

    name: str
    level: float | None
    of: Callable[[Curve], Measure]

    @property
    def tail(self) -> float:
        """The share of the distribution that it depends on."""
        return min(self.level, 1 - self.level) if self.level else 0.5


class _Figures(NamedTuple):
    """Named as the columns of `risk`."""

    value: float = np.nan
    std_error: float = np.nan
    ci_low: float = np.nan
    ci_high: float = np.nan
    lift: float = np.nan
    lift_std_error: float = np.nan


def risk_rows(verdicts: Verdicts, with_logger: bool) -> Iterator[Rows]:
    if with_logger:
        yield from _rows(verdicts, of_logger=True)
    yield from _rows(verdicts, of_logger=False)


def _rows(verdicts: Verdicts, of_logger: bool) -> Iterator[Rows]:
    estimates, config = verdicts.estimates, verdicts.config
    assert estimates.statistics.metric_sums.return_bins
    pairs = list(curves_of(estimates.statistics.metric_sums.return_bins))
    curves = [pair.logger if of_logger else pair.target for pair in pairs]
    policy = {"policy": BEHAVIOR if of_logger else estimates.policy}
    yield Rows("distribution", _distribution(estimates, curves) | policy)

    for question in _questions(config, config.is_cost(estimates.metric)):
        figures = [_figures(question, curve, pair.logger) for curve, pair in zip(curves, pairs)]
        columns: Columns = dict(zip(_Figures._fields, np.array(figures).T))
        if not plain_errors_hold(config):
            columns = {"value": columns["value"], "lift": columns["lift"]}
        columns |= {"measure": question.name, "level": question.level}
        columns |= verdicts.on_risk(question.tail, of_logger, is_quantile=question.name == "quantile").columns
        yield Rows("risk", subject_of(estimates) | policy | columns)


def _questions(config: Config, is_cost: bool) -> Iterator[_Question]:
    def quantile(level: float) -> _Question:
        return _Question("quantile", level, lambda curve: curve.quantile(level, config.confidence))

    def cvar(level: float) -> _Question:
        return _Question("cvar", level, lambda curve: curve.cvar(level, is_cost, config.confidence))

    upper_levels = [round(1 - level, 12) for level in config.risk]
    yield _Question("variance", None, lambda curve: curve.variance(config.confidence))
    yield from map(quantile, sorted({0.5, *config.risk, *upper_levels}))
    yield from map(cvar, config.risk)


def _figures(question: _Question, curve: Curve, logger: Curve) -> _Figures:
    if np.isnan(curve.cdf[-1]):  # every weight is 0
        return _Figures()
    measure, logged = question.of(curve), question.of(logger)
    return _Figures(
        value=measure.value,
        std_error=curve.error(measure.influence),
        ci_low=measure.low,
        ci_high=measure.high,
        lift=measure.value - logged.value,
        lift_std_error=curve.lift_error(measure, logger, logged),
    )


def _distribution(estimates: PolicyEstimates, curves: list[Curve]) -> Columns:
    """Each point is a bin's highest return, so the CDF is exact there."""
    shown = [_shown_bins(curve) for curve in curves]
    cells = np.repeat(np.arange(len(curves)), [len(bins) for bins in shown])
    return subject_of(estimates, cells) | {
        "episode_return": np.concatenate([curve.highest[bins] for curve, bins in zip(curves, shown)]),
        "cdf": np.concatenate([curve.cdf[bins].clip(0, 1) for curve, bins in zip(curves, shown)]),
    }


def _shown_bins(curve: Curve) -> Ints:
    """Those at which the CDF passes a multiple of 1 / _POINTS, and the last that has mass."""
    multiples_passed = np.ceil(curve.cdf * _POINTS - 1e-9)
    rising = np.flatnonzero(np.diff(multiples_passed, prepend=0) > 0)
    return np.union1d(rising, np.flatnonzero(curve.mass > 0)[-1:])
