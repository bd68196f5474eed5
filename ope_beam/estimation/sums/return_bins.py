"""A mergeable histogram of returns, from which risk measures are read."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from ope_beam.arrays import Floats, Ints, max_by, sum_by
from ope_beam.estimation.sums.cells import Cells

BINS = 2048
_FINEST = 1e-15  # times the largest return: a narrower bin would be below the precision of a float


@dataclass
class Bins:
    """A value for each bin. G is the return, s the sample weight, and W is s W_last in its cell's unit."""

    lowest: Floats
    highest: Floats
    episodes: Floats  # sum s
    returns: Floats  # sum s G
    weights: Floats  # sum W
    weighted_returns: Floats  # sum W G
    square_weights: Floats  # sum W^2
    square_episodes: Floats  # sum s^2
    cross_weights: Floats  # sum s W

    def __getitem__(self, some: slice) -> Bins:
        return Bins(*(getattr(self, field.name)[some] for field in fields(self)))


@dataclass
class ReturnBins:
    """Each cell's non-empty bins, in order. Their width is the power of two at which `BINS` or so span the returns.

    Widths only double as data is added, and edges are multiples of the width, so merging is exact.
    """

    counts: Ints  # (cells,) the number of bins
    scale: Floats  # (cells,) the log of the weights' unit
    bins: Bins

    @classmethod
    def of(cls, cells: Cells, returns: Floats, log_weights: Floats) -> Self:
        log_weights = cells.weighed_logs(log_weights)
        scale = max_by(cells.codes, log_weights, cells.size)
        w = np.exp(log_weights - scale[cells.codes])
        s = cells.weighed(np.ones(len(w)))
        one_each = Bins(
            lowest=returns,
            highest=returns,
            episodes=s,
            returns=s * returns,
            weights=w,
            weighted_returns=w * returns,
            square_weights=w * w,
            square_episodes=s * s,
            cross_weights=s * w,
        )
        return cls._joined(one_each, cells.codes, scale)

    @classmethod
    def merged(cls, parts: Sequence[Self], cells: Ints, size: int) -> Self:
        counts = np.concatenate([part.counts for part in parts])
        old_scale = np.concatenate([part.scale for part in parts])
        bins = Bins(*(np.concatenate([getattr(part.bins, field.name) for part in parts]) for field in fields(Bins)))

        scale = max_by(cells, old_scale, size)
        shrink = np.repeat(np.exp(old_scale - scale[cells]), counts)
        bins.weights *= shrink
        bins.weighted_returns *= shrink
        bins.cross_weights *= shrink
        bins.square_weights *= shrink**2
        return cls._joined(bins, np.repeat(cells, counts), scale)

    @classmethod
    def _joined(cls, narrow: Bins, cells: Ints, scale: Floats) -> Self:
        """Joins narrower bins, each in one of `cells`, into those of their cells' width."""
        lowest = -max_by(cells, -narrow.lowest, len(scale), -np.inf)
        highest = max_by(cells, narrow.highest, len(scale), -np.inf)
        finest = 1e-300 + _FINEST * np.maximum(np.abs(lowest), np.abs(highest))
        _, exponent = np.frexp(np.maximum((highest - lowest) / BINS, finest))
        width = np.ldexp(1.0, exponent)

        index = np.floor(narrow.highest / width[cells]) - np.floor(lowest / width)[cells]
        stride = BINS + 2  # the span may begin and end within a bin
        used, places = np.unique(cells * stride + index.astype(np.int64), return_inverse=True)
        totals = {name: values for name, values in vars(narrow).items() if name not in ("lowest", "highest")}
        bins = Bins(
            lowest=-max_by(places, -narrow.lowest, len(used), -np.inf),
            highest=max_by(places, narrow.highest, len(used), -np.inf),
            **{name: sum_by(places, values, len(used)) for name, values in totals.items()},
        )
        return cls(np.bincount(used // stride, minlength=len(scale)), scale, bins)
