"""What is summed for one policy, in each segment of one column. Fields' names are stored, so they never change."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from ope_beam.arrays import Floats, Ints, max_by
from ope_beam.estimation.sums.grid import Grid
from ope_beam.estimation.sums.largest import Largest
from ope_beam.estimation.sums.moments import RatioMoments
from ope_beam.estimation.sums.return_bins import ReturnBins


@dataclass
class Extremes:
    """The lowest and the highest value in each cell."""

    lowest: Floats
    highest: Floats

    @classmethod
    def merged(cls, parts: Sequence[Self], cells: Ints, size: int) -> Self:
        lowest = np.concatenate([part.lowest for part in parts])
        highest = np.concatenate([part.highest for part in parts])
        return cls(-max_by(cells, -lowest, size, -np.inf), max_by(cells, highest, size, -np.inf))


@dataclass
class HeaviestWeights(Largest):
    """`key` is the log of a final weight."""

    MOST: ClassVar[int] = 201


@dataclass
class InfluentialEpisodes(Largest):
    """Those that add most to `pdis`. `key` is the size of the score, with ties broken by the id."""

    MOST: ClassVar[int] = 5

    score: Floats
    log_weight: Floats
    episode_return: Floats
    episode_id: list[str | None]  # empty if the log has no ids


@dataclass
class TermSums:
    """What values and errors come from."""

    moments: RatioMoments
    groups: Grid | None  # by hash group, for the jackknife; None where every error is exact


@dataclass
class MetricSums:
    terms: TermSums
    shapes: RatioMoments | None  # of scores that are summed only to see how large they get
    returns: Extremes
    rewards: Extremes
    influential: InfluentialEpisodes
    return_bins: ReturnBins | None  # with --risk
    pairing: Grid | None = None  # for the whole log, if there are several policies and no clusters


@dataclass
class StepSums:
    """By step, for logs of episodes."""

    weights: Grid  # W_t, and each per-step term
    squares: Grid  # W_t^2


@dataclass
class VisitSums:
    """Over the steps."""

    total: Floats  # of u
    squares: Floats  # of u^2


@dataclass
class SegmentSums:
    """All but `steps` have the episodes' sample weights in them."""

    steps: Floats
    represented_steps: Floats
    metrics: dict[str, MetricSums]
    ratios: dict[str, RatioMoments]  # of the terms of a ratio's top and of its bottom, together
    by_step: StepSums | None
    histogram: Floats  # (cells, bins) episodes by their final weight
    heaviest: HeaviestWeights
    rounding: Floats | None  # the squared log ratios of the steps whose probabilities differ by rounding alone
    unsupported: Floats | None  # the policy's probability on actions that the logger never takes, if that is known
    visits: VisitSums | None


@dataclass
class StateSums:
    """With a cell per state."""

    metrics: dict[str, RatioMoments]


@dataclass
class SupportSums:
    """With a cell per state and action that the logger never takes."""

    SEPARATOR: ClassVar[str] = "\n"  # in a cell's value, between the state and the action

    mass: Floats


@dataclass
class FitMeasures:
    """With a cell per diagnostic of a fit: its mean over the steps is `total / steps`."""

    total: Floats
    steps: Floats


@dataclass
class ActionSurplus:
    """With a cell per action, and a column for each power r^k of the reward. `models/action_effects.py` derives it."""

    POWERS: ClassVar[int] = 5

    surplus: Floats  # sum r^k (1[taken] - p)
    spread: Floats  # sum r^k p (1 - p)


@dataclass
class ActionSums:
    metrics: dict[str, ActionSurplus]


@dataclass
class BalanceSums:
    """With a cell per action and feature, named by the two as a JSON list. It covers the rows that have the feature.

    x is the feature, s the sample weight, and p the fitted probability of the logged action.
    """

    all_rows: Floats  # (cells, 3) sum s x^k over the rows of any action, for k = 0, 1, 2
    taken: Floats  # (cells, 2) sum s x^k over the rows of this action
    weighted: Floats  # (cells, 2) sum s x^k / p over the same
    square_weights: Floats  # sum (s / p)^2


@dataclass
class ExposureSums:
    """The model's residuals, by how much weight an unlogged confounder could move. `inference/confounding.py` says how.

    The cell `RAISED` has the rows that the policy weighs more than its baseline does, and `LOWERED` the others.
    """

    RAISED: ClassVar[str] = "raised"
    LOWERED: ClassVar[str] = "lowered"

    metrics: dict[str, ReturnBins]
