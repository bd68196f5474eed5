"""Bounds on a policy's value that hold whatever clipping removes, actions that the logger never takes included.

The target's probability that clipped weights leave out at step t is m_t = 1 - E min(W_t, c) (Bottou et al. 2013).
Giving that mass the lowest or the highest possible reward bounds the value from below or above.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ope_beam.arrays import Floats
from ope_beam.estimation.estimators import biased
from ope_beam.estimation.estimators.discounting import discounted_steps, step_range
from ope_beam.estimation.estimators.estimator import Estimator
from ope_beam.estimation.estimators.terms import plus
from ope_beam.estimation.inference.statistics import Statistics

# With fewer effective episodes than this, a normal interval is no bound, and the guaranteed one stands in.
_ENOUGH_FOR_NORMAL = 20
_MAX_EXCESS_ERRORS = 3.5
_DOWN, _UP = -1, 1


class _Form(NamedTuple):
    """One way to bound the value: step by step from --reward-range, or by whole episodes from --return-range."""

    clipped: Estimator
    mass: Estimator
    earns: tuple[float, float]  # the least and the most that a unit of mass can
    possible: tuple[float, float]  # the range of the value


class _End(NamedTuple):
    asymptotic: Floats
    guaranteed: Floats


def clipping_bounds(statistics: Statistics) -> dict[str, Floats]:
    """The columns that go with `clipped_pdis`."""
    config = statistics.config
    columns = {}
    if statistics.has(biased.clipped_mass):
        columns["bias_bound"] = _bias_bound(statistics)
    forms = list(_forms(statistics))
    if not forms:
        return columns

    # The tightest form is kept and the clip may have been chosen, so all that could have been share the error rate.
    confidence = 1 - (1 - config.confidence) / len(forms) / len(biased.clips(config))
    lows = _End(*np.fmax.reduce([_end(statistics, form, _DOWN, confidence) for form in forms]))
    highs = _End(*np.fmin.reduce([_end(statistics, form, _UP, confidence) for form in forms]))
    # A clipped weight cannot average above 1, nor can ends cross, unless the probabilities are wrong.
    masses = [statistics.of(form.mass) for form in forms]
    is_impossible = np.any([mass.value < -_MAX_EXCESS_ERRORS * mass.error - 1e-6 for mass in masses], axis=0)
    for name, low, high in zip(("bound", "guaranteed"), lows, highs):
        holds = (low <= high) & ~is_impossible
        columns[f"{name}_low"] = np.where(holds, low, np.nan)
        columns[f"{name}_high"] = np.where(holds, high, np.nan)
    return columns


def _bias_bound(statistics: Statistics) -> Floats:
    """The largest reward, times the most that the mass may be."""
    config, rewards = statistics.config, statistics.metric_sums.rewards
    largest = max(-rewards.lowest.min(), rewards.highest.max())
    if statistics.is_first_metric and config.reward_range:
        largest = max(map(abs, config.reward_range))
    _, most_mass = statistics.of(biased.clipped_mass).interval(config.confidence)
    return largest * np.maximum(most_mass, 0)


def _forms(statistics: Statistics) -> Iterator[_Form]:
    config = statistics.config
    if not statistics.is_first_metric or "behavior" in config.fit:
        return
    if config.reward_range and statistics.has(biased.clipped_mass):
        low, high = step_range(config, config.reward_range)
        steps = float(discounted_steps(config))
        yield _Form(biased.clipped_per_decision, biased.clipped_mass, (low, high), (low * steps, high * steps))
    if config.return_range:
        yield _Form(biased.clipped_return, biased.clipped_last_mass, config.return_range, config.return_range)


def _end(statistics: Statistics, form: _Form, direction: int, confidence: float) -> _End:
    config = statistics.config
    reward = min(form.earns) if direction == _DOWN else max(form.earns)
    estimate = statistics.estimate(
        plus(statistics.combination(form.clipped), statistics.combination(form.mass), reward)
    )
    # The true mass is at least 0, so where its estimate is negative, the part that would tighten this end is left out.
    negative_mass = np.minimum(statistics.of(form.mass).value, 0)
    centre = estimate.value + direction * np.maximum(-direction * reward * negative_mass, 0)

    clip = statistics.shares(biased.clipped_per_decision) @ biased.clips(config)
    score_range = clip * (max(form.possible) - min(form.possible))
    guaranteed = _bernstein(estimate.error, statistics.episodes, score_range, confidence)
    is_a_mean_of_like_draws = (not config.cluster and not config.anytime) & ~statistics.has_unequal_sample_weights
    guaranteed = np.where(is_a_mean_of_like_draws, guaranteed, np.nan)
    is_normal = statistics.effective_count(form.clipped) >= _ENOUGH_FOR_NORMAL
    asymptotic = np.where(is_normal, estimate.margin(confidence), guaranteed)
    return _End(
        asymptotic=np.clip(centre + direction * asymptotic, *form.possible),
        guaranteed=np.clip(centre + direction * guaranteed, *form.possible),
    )


def _bernstein(error: Floats, episodes: Floats, score_range: Floats, confidence: float) -> Floats:
    """The empirical Bernstein margin of Maurer and Pontil (2009, theorem 4), for one of two ends."""
    log_term = math.log(4 / (1 - confidence))
    return error * math.sqrt(2 * log_term) + 7 * score_range * log_term / (3 * (episodes - 1))
