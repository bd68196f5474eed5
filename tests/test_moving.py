"""Each compiled move equals numpy's, for values of any width."""

import numpy as np
import pytest

from ope_beam import moving
from ope_beam.arrays import ranges, starts_of

RNG = np.random.default_rng(0)
CODES = RNG.integers(0, 7, 500) * 2  # half of the piles stay empty
ORDER = np.argsort(CODES, kind="stable")


@pytest.fixture(params=["i1", "i2", "f4", "u8", "V36"])
def values(request):
    dtype = np.dtype(request.param)
    return np.frombuffer(RNG.bytes(2 * len(CODES) * dtype.itemsize), dtype)[::2]  # read-only, and not contiguous


def test_a_counting_sort_is_stable(values):
    places, counts = moving.sorted_by(CODES, 14)
    assert counts.tolist() == np.bincount(CODES, minlength=14).tolist()
    assert moving.inverse(places).tolist() == ORDER.tolist()
    assert moving.placed(values, places).tobytes() == values[ORDER].tobytes()


def test_dealing_in_two_rounds_sorts(values):
    out = np.zeros(values.nbytes, np.uint8)
    ends = starts_of(moving.counts_of(CODES, 14)) * values.itemsize
    for part in (slice(200), slice(200, None)):
        moving.deal(values[part], CODES[part], ends, out)
    assert out.tobytes() == values[ORDER].tobytes()


def test_dealing_values_of_any_length():
    lengths = RNG.integers(0, 20, len(CODES))
    texts = [RNG.bytes(length) for length in lengths]
    out = np.zeros(lengths.sum(), np.uint8)
    ends = starts_of(np.bincount(CODES, lengths).astype(np.intp))
    moving.deal_bytes(np.frombuffer(b"".join(texts), np.uint8), lengths, CODES, ends, out)
    assert out.tobytes() == b"".join(texts[row] for row in ORDER)


def test_spans_are_joined(values):
    starts, lengths = np.array([490, 0, 3, 3]), np.array([10, 5, 0, 40])
    assert moving.joined_spans(values, starts, lengths).tobytes() == values[ranges(starts, lengths)].tobytes()


@pytest.mark.parametrize("code", [-1, 14])
def test_a_code_out_of_range_is_refused(code):
    with pytest.raises(IndexError):
        moving.sorted_by(np.array([0, code]), 14)
