"""Each operation on a layout equals a plain loop over the episodes."""

import numpy as np
import pytest

from ope_beam.episodes.layout import Layout


@pytest.mark.parametrize("episode_count", [1, 20, 700])
def test_operations_equal_loops(episode_count):
    rng = np.random.default_rng(0)
    lengths = rng.choice([1, 2, 5, 9], episode_count)
    layout, ranks = Layout.ranking(lengths)
    values = rng.normal(size=layout.rows)
    following, running = layout.following(values), layout.running_total(values)
    remaining, (earlier,) = layout.remaining(values, 0.5), layout.earlier(values, np.array([0.5]))
    totals, (lowest, highest) = layout.total(values), layout.extremes(values)
    ranks_by_row = layout.by_episode(np.arange(layout.episodes))
    for length, rank in zip(lengths, ranks):
        rows = layout.offsets[:length] + rank
        x, steps = values[rows], range(length)
        assert (layout.lengths[rank], totals[rank]) == (length, pytest.approx(x.sum()))
        assert (lowest[rank], highest[rank], set(ranks_by_row[rows])) == (x.min(), x.max(), {rank})
        assert following[rows].tolist() == [*x[1:], 0]
        assert running[rows] == pytest.approx(np.cumsum(x))
        assert remaining[rows] == pytest.approx([sum(0.5 ** (k - t) * x[k] for k in steps[t:]) for t in steps])
        assert earlier[rows] == pytest.approx([sum(0.5 ** (t - 1 - k) * x[k] for k in steps[:t]) for t in steps])
