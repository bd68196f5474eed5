"""Sums that describe a policy's weights: their histogram, their tail, and the episodes that count most."""

import numpy as np

from ope_beam.arrays import Bools, Floats, Ints
from ope_beam.compiled import as_input, kernel
from ope_beam.episodes.flat import Episodes, Metric, Weights
from ope_beam.estimation.sums.cells import Cells
from ope_beam.estimation.sums.largest import largest_rows
from ope_beam.estimation.sums.segments import HeaviestWeights, InfluentialEpisodes

# Weights are counted in quarter decades from 1e-4 to 1e4, with 1 in the middle of its bin. Before those come a bin
# for weights of 0 and one for the smaller ones, and after them one for the larger.
_PER_DECADE = 4
_BINS_BELOW_ONE = 16
_BIN_OF_ONE = 2 + _BINS_BELOW_ONE
_EXPONENTS = (np.arange(-_BINS_BELOW_ONE, _BINS_BELOW_ONE + 2) - 0.5) / _PER_DECADE
BIN_EDGES = np.array([0, 0, *10**_EXPONENTS, np.inf])
_BINS = len(BIN_EDGES) - 1
_BINS_PER_UNIT_OF_LOG = _PER_DECADE / np.log(10)
_TIE_BITS = np.uint64((1 << 20) - 1)


def histogram(cells: Cells, log_weights: Floats) -> Floats:
    """Shape (cells, bins)."""
    counts = np.zeros((cells.size, _BINS))
    sample_weights = np.empty(0) if cells.sample_weights is None else cells.sample_weights
    _count_in_bins(cells.codes, as_input(log_weights), as_input(sample_weights), counts)
    return counts


@kernel
def _count_in_bins(codes: Ints, log_weights: Floats, sample_weights: Floats, counts: Floats) -> None:
    for row in range(len(codes)):
        position = log_weights[row] * _BINS_PER_UNIT_OF_LOG + (_BIN_OF_ONE + 0.5)
        position = position if position > 1 else 1.0
        position = position if position < _BINS - 1 else _BINS - 1.0
        index = 0 if log_weights[row] == -np.inf else int(position)
        counts[np.uintp(codes[row]), np.uintp(index)] += sample_weights[row] if len(sample_weights) else 1.0


def squares_where(condition: Bools, values: Floats) -> Floats:
    """`np.where(condition, values**2, 0)`, in one pass."""
    squares = np.empty(len(values))
    _square(as_input(condition, bool), as_input(values), squares)
    return squares


@kernel
def _square(condition: Bools, values: Floats, squares: Floats) -> None:
    for row in range(len(values)):
        square = values[row] * values[row]
        squares[row] = square if condition[row] else 0.0


def heaviest_weights(cells: Cells, log_weights: Floats) -> HeaviestWeights:
    rows, counts = largest_rows(cells, log_weights, HeaviestWeights.MOST)
    return HeaviestWeights(counts, log_weights[rows])


def influential_episodes(
    episodes: Episodes, cells: Cells, scores: Floats, weights: Weights, metric: Metric
) -> InfluentialEpisodes:
    scores = cells.weighed(scores)
    keys = np.abs(scores)
    np.fmin(keys, np.finfo(float).max, out=keys)  # also in place of NaN
    if episodes.hashes is not None:  # the lowest bits break ties the same way in every partitioning
        keys = ((keys.view(np.uint64) & ~_TIE_BITS) | (episodes.hashes & _TIE_BITS)).view(float)
    rows, counts = largest_rows(cells, keys, InfluentialEpisodes.MOST)
    return InfluentialEpisodes(
        counts,
        key=keys[rows],
        score=scores[rows],
        log_weight=weights.log_last[rows],
        episode_return=metric.returns[rows],
        episode_id=episodes.ids_at(rows),
    )
