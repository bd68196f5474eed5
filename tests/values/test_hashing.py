"""Hashes are fixed, even, and independent of how ids are stored."""

import numpy as np
import pyarrow as pa
import pytest

from ope_beam.values import columns, hashing


def fingerprints(values, kind=None):
    return hashing.fingerprints(columns.ids(pa.array(values, kind))).tolist()


def test_hashes_ignore_storage_and_neighbours():
    numbers = [0, 7, -7, 2**63 - 1, -(2**63)]
    assert fingerprints(numbers) == fingerprints([str(number) for number in numbers], pa.large_string())
    assert fingerprints([7], pa.uint8()) == fingerprints([7.0]) == fingerprints([b"7"])
    assert fingerprints([2**63 + 5, 7], pa.uint64()) == fingerprints([str(2**63 + 5), "7"])
    words = ["007", "7", "+7", "a", "a\0", "abcdefgh", "abcdefghi", "x" * 36, "x" * 35 + "y", str(2**63)]
    assert fingerprints(words) == [fingerprints([word])[0] for word in words]
    assert len(set(fingerprints(words))) == len(words)
    assert hashing.fingerprints(columns.ids(pa.array(words)).slice(3)).tolist() == fingerprints(words[3:])


def test_the_mixer_is_splitmix64():
    assert (
        hashing.mixed(np.array([0x9E3779B97F4A7C15], np.uint64))[0] == 0xE220A8397B1DCDAF
    )  # its first output from seed 0


@pytest.mark.parametrize("spell", [int, "user-{:08d}".format])
def test_salts_make_independent_even_buckets(spell):
    hashes = np.array(fingerprints([spell(index * 1024) for index in range(64_000)]), np.uint64)
    cells = [hashing.buckets(hashes, salt, 4) for salt in (hashing.GROUP, hashing.FOLD, hashing.SAMPLE)]
    assert np.abs(np.bincount(np.ravel_multi_index(cells, (4, 4, 4))) - 1000).max() < 130
