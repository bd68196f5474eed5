"""How rows are divided among partitions, and how many a log gets."""

import numpy as np
import pyarrow as pa
import pytest

from ope_beam.checking.steps import Steps
from ope_beam.exchange.partitions import partitions_for, split


@pytest.mark.parametrize("stride", [1, 2, 10, 6765, 7919, 10**6, 2**32, 2**40])
def test_ids_in_a_regular_pattern_fill_partitions_evenly(stride):
    steps = Steps(pa.table({"episode_id": np.arange(200_000) * stride}), None)
    sizes = [len(part.table) for _, part in split(steps, 100)]
    assert len(sizes) == 100 and max(sizes) < 2400


@pytest.mark.parametrize(
    ("rows", "size", "count"),
    [(0, 0, 1), (400_000, 0, 1), (750_000, 0, 4), (10**7, 0, 16), (10**8, 0, 100), (10**9, 0, 400), (10**6, 10**9, 6)],
)
def test_the_number_of_partitions_follows_rows_and_bytes(rows, size, count):
    assert partitions_for(rows, size) == count
