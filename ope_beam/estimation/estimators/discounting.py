"""What the steps of an episode can add up to, under the run's discount and horizon."""

import math

import numpy as np

from ope_beam.arrays import Floats
from ope_beam.config.log import LogOptions


def discounted_steps(config: LogOptions, start: Floats | float = 0, end: Floats | float | None = None) -> Floats:
    """The sum of g^t from `start` up to `end`, by default the horizon. Infinite if g = 1 and there is none."""
    if end is None:
        end = 1 if config.bandit else config.horizon or math.inf
    g = config.discount
    return np.asarray(end - start if g == 1 else (g**start - g**end) / (1 - g), float)


def step_range(config: LogOptions, reward_range: tuple[float, float]) -> tuple[float, float]:
    """A finished episode earns 0 per step, so with episodes the range of a step's reward includes 0."""
    low, high = reward_range
    return (low, high) if config.bandit else (min(low, 0), max(high, 0))
