"""The largest rows of each cell, against a plain sort."""

import itertools

import numpy as np
import pytest

from ope_beam.estimation.sums.largest import largest_rows
from tests.estimation.logs import (
    uneven_cells,
)


@pytest.mark.parametrize("most", [1, 5, 201])
@pytest.mark.parametrize("kind", ["distinct", "tied", "equal", "mostly zero weights", "rising", "falling"])
def test_the_largest_rows_are_those_that_a_sort_finds(kind, most):
    rng = np.random.default_rng(most)
    cells = uneven_cells(rng, [1, 4, 5, 6, 23, 3000, 201, 807, 2, 5000])
    keys = rng.normal(size=cells.rows)
    keys = {
        "distinct": keys,
        "tied": keys.round(),
        "equal": 0 * keys,
        "mostly zero weights": np.where(keys > 2, keys, -np.inf),
        "rising": np.sort(keys),
        "falling": -np.sort(keys),
    }[kind]
    rows, counts = largest_rows(cells, keys, most)
    expected = [sorted(keys[cells.codes == cell], reverse=True)[:most] for cell in range(cells.size)]
    assert counts.tolist() == list(map(len, expected))
    assert keys[rows].tolist() == list(itertools.chain(*expected))
    assert cells.codes[rows].tolist() == np.repeat(np.arange(cells.size), counts).tolist()
    assert len(set(rows)) == len(rows)
