"""Small items are gathered into lists, in order."""

import itertools

import pytest

from ope_beam.batching import gathered


@pytest.mark.parametrize(
    ("sizes", "limit", "expected"),
    [
        ([], 5, []),
        ([2, 2, 2, 9, 5, 1], 5, [[2, 2, 2], [9], [5], [1]]),
        ([0, 0], 5, [[0, 0]]),
        ([0, 1], 0, [[0], [1]]),
    ],
)
def test_a_list_is_closed_once_it_reaches_the_limit(sizes, limit, expected):
    assert list(gathered(sizes, lambda size: size, limit)) == expected


def test_a_full_list_does_not_wait_for_the_next_item():
    items = itertools.count(1)
    assert next(gathered(items, lambda size: size, 3)) == [1, 2]
    assert next(items) == 3
