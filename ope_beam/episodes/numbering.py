"""Numbers a partition's episodes from 0, by looking their ids up in a hash table."""

import numpy as np
import pyarrow as pa

from ope_beam.addresses import prefetch, word_at
from ope_beam.arrays import Array, Ints
from ope_beam.compiled import Index, as_input, inlined, kernel
from ope_beam.values import columns
from ope_beam.values.hashing import WORD_BYTES, fingerprints, mix, short_word

_SLOT = np.dtype([("hash", np.uint64), ("count", np.intp)])  # of episodes, with its own. A free slot has 0
_SLOT_BYTES = _SLOT.itemsize
_ROWS_PER_SLOT = 5  # the first guess, since a small table stays in cache
_GROWTH = 8
_ROWS_AHEAD = 16


def numbered_episodes(ids: pa.Array) -> tuple[Ints, int]:
    """Each row's episode, and the number of episodes. A row without an id is an episode of its own."""
    if not ids.null_count:
        return _numbered(ids)
    has_id = ids.is_valid().to_numpy(zero_copy_only=False)
    episodes = np.empty(len(ids), np.intp)
    episodes[has_id], with_ids = _numbered(ids.drop_null())
    episodes[~has_id] = with_ids + np.arange(ids.null_count)
    return episodes, with_ids + ids.null_count


def _numbered(ids: pa.Array) -> tuple[Ints, int]:
    """In the order of their first rows."""
    hashes = fingerprints(ids)
    episodes, first_rows = _by_hash(hashes)
    if ids.type == pa.binary():  # an integer is its own fingerprint, but two texts may share one
        data, offsets = as_input(columns.byte_data(ids), np.uint8), as_input(columns.byte_offsets(ids), np.int32)
        while _rehash_strangers(data, offsets, episodes, first_rows, hashes):
            episodes, first_rows = _by_hash(hashes)
    return episodes, len(first_rows)


def _by_hash(hashes: Array) -> tuple[Ints, Ints]:
    """Each row's episode, and each episode's first row."""
    episodes, first_rows = np.empty(len(hashes), np.intp), np.empty(len(hashes), np.int32)
    slot_count = 2 << (len(hashes) // (2 * _ROWS_PER_SLOT)).bit_length()
    while (count := _look_up(as_input(hashes, np.uint64), np.zeros(slot_count, _SLOT), episodes, first_rows)) < 0:
        slot_count *= _GROWTH
    return episodes, first_rows[:count]


@kernel
def _look_up(hashes: Array, slots: Array, episodes: Ints, first_rows: Ints) -> int:
    """Open addressing. Returns the number of episodes, or -1 if they would fill over half the slots."""
    mask = np.uint64(len(slots) - 1)
    count = 0
    for row in range(len(hashes)):
        later = mix(hashes[np.uintp(min(row + _ROWS_AHEAD, len(hashes) - 1))]) & mask
        prefetch(np.intp(slots.ctypes.data) + np.intp(later) * _SLOT_BYTES)
        index = mix(hashes[row]) & mask
        while slots[index]["count"] and slots[index]["hash"] != hashes[row]:
            index = (index + np.uint64(1)) & mask
        slot = slots[index]
        if not slot["count"]:
            if 2 * count == len(slots):
                return -1
            first_rows[count] = row
            count += 1
            slot["hash"], slot["count"] = hashes[row], count
        episodes[row] = slot["count"] - 1
    return count


@kernel
def _rehash_strangers(data: Array, offsets: Ints, episodes: Ints, first_rows: Ints, hashes: Array) -> bool:
    """Gives another hash to each row whose id is not that of its episode's first row. Returns whether there was one."""
    has_strangers = False
    for row in range(len(episodes)):
        if not _are_equal(data, offsets, row, first_rows[np.uintp(episodes[row])]):
            hashes[row] = mix(hashes[row] + np.uint64(1))
            has_strangers = True
    return has_strangers


@inlined
def _are_equal(data: Array, offsets: Ints, row: Index, other_row: Index) -> bool:
    start, end = np.intp(offsets[row]), np.intp(offsets[row + 1])
    other_start, other_end = np.intp(offsets[other_row]), np.intp(offsets[other_row + 1])
    if end - start != other_end - other_start:
        return False
    address = np.intp(data.ctypes.data)
    while end - start > WORD_BYTES:
        if word_at(address + start) != word_at(address + other_start):
            return False
        start += WORD_BYTES
        other_start += WORD_BYTES
    return start == end or bool(short_word(data, start, end) == short_word(data, other_start, other_end))
