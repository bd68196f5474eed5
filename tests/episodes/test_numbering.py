"""Rows share an episode exactly if they share an id."""

import numpy as np
import pyarrow as pa
import pytest

from ope_beam.episodes import numbering


def plainly(ids):
    known = {}
    return [known.setdefault(value, len(known)) for value in ids], len(known)


def drawn(kind, distinct, rows=3000):
    rng = np.random.default_rng(distinct)
    values = rng.integers(-(2**63), 2**63 - 1, distinct).tolist()
    if kind == pa.binary():  # of every length, and often alike up to one byte
        values = [bytes(rng.integers(0, 2, rng.integers(1, 30), np.uint8)) for _ in values]
    return [values[index] for index in rng.integers(0, distinct, rows)]


@pytest.mark.parametrize("kind", [pa.int64(), pa.binary()])
@pytest.mark.parametrize("distinct", [1, 40, 100_000])
@pytest.mark.parametrize("start", [0, 7])
def test_it_equals_a_dict(kind, distinct, start):
    ids = drawn(kind, distinct)
    episodes, count = numbering.numbered_episodes(pa.array(ids, kind)[start:])
    assert (episodes.tolist(), count) == plainly(ids[start:])


def test_texts_that_share_a_fingerprint_stay_apart(monkeypatch):
    ids = drawn(pa.binary(), 200)
    monkeypatch.setattr(numbering, "fingerprints", lambda ids: np.zeros(len(ids), np.uint64))
    episodes, count = numbering.numbered_episodes(pa.array(ids))
    assert (episodes.tolist(), count) == plainly(ids)


@pytest.mark.parametrize(("ids", "expected"), [([5, None, 5, None], [0, 1, 0, 2]), ([None, None], [0, 1])])
def test_a_row_without_an_id_is_an_episode(ids, expected):
    episodes, count = numbering.numbered_episodes(pa.array(ids, pa.int64()))
    assert (episodes.tolist(), count) == (expected, max(expected) + 1)
