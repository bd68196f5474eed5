"""Fixed hashes of ids, as uint64 arrays. Stored sums depend on them, so they must never change.

`fingerprints` gives 64 bits per id, however the id was stored. They are not yet evenly spread: an integer is its own
fingerprint. `mixed` and `buckets` spread them.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.addresses import word_at
from ope_beam.arrays import Array, Ints
from ope_beam.compiled import Index, as_input, inlined, kernel
from ope_beam.values.columns import byte_data, byte_offsets

# Salts keep the uses of one fingerprint independent.
GROUP = 0x13198A2E03707344  # the jackknife's groups
FOLD = 0xA4093822299F31D0  # cross-fitting
SAMPLE = 0x082EFA98EC4E6C89  # the steps that a model is fitted on

_WORD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
WORD_BYTES = 8
_INT64_CHARACTERS = 20  # at most, with the sign
_MINUS, _NINE = b"-9"  # the digits lie between them


def mixed(values: Array, salt: int = 0) -> Array:
    """Spreads fingerprints evenly over all 64 bits."""
    result = np.empty(len(values), np.uint64)
    _mix_all(as_input(values, np.uint64), np.uint64(salt), result)
    return result


def buckets(hashes: Array, salt: int, count: int, dtype: type = np.intp) -> Ints:
    """A number below `count` for each fingerprint, as if drawn at random."""
    result = np.empty(len(hashes), np.int32)
    _by_top_bits(as_input(hashes, np.uint64), np.uint64(salt), np.uint64(count), result)
    return result.astype(dtype, copy=False)


@inlined
def mix(x: np.uint64) -> np.uint64:
    """The SplitMix64 finalizer (Steele, Lea and Flood 2014)."""
    x ^= x >> np.uint64(30)
    x *= np.uint64(0xBF58476D1CE4E5B9)
    x ^= x >> np.uint64(27)
    x *= np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@kernel
def _mix_all(values: Array, salt: np.uint64, result: Array) -> None:
    for row in range(len(values)):
        result[row] = mix(values[row] ^ salt)


@kernel
def _by_top_bits(hashes: Array, salt: np.uint64, count: np.uint64, result: Ints) -> None:
    """floor(u * count), where u in [0, 1) is the top 32 bits of the mixed hash as a fraction."""
    half = np.uint64(32)
    for row in range(len(hashes)):
        result[row] = ((mix(hashes[row] ^ salt) >> half) * count) >> half


def fingerprints(ids: pa.Array) -> Array:
    """For int64 or binary ids. The text 7 gets the integer 7's, and a null gets its row number."""
    if ids.type == pa.int64():
        filled = ids.fill_null(0) if ids.null_count else ids
        result = filled.to_numpy().view(np.uint64)
    else:
        result = _of_binary(ids)
    if ids.null_count:
        is_null = ids.is_null().to_numpy(zero_copy_only=False)
        result = np.where(is_null, np.arange(len(ids), dtype=np.uint64), result)
    return result


def _of_binary(ids: pa.Array) -> Array:
    offsets = byte_offsets(ids)
    result = np.empty(len(ids), np.uint64)
    may_spell_integers = _of_bytes(as_input(byte_data(ids), np.uint8), as_input(offsets, np.int32), result)
    if may_spell_integers:
        rows, integers = _spelled_integers(ids)
        result[rows] = integers.view(np.uint64)
    return result


@kernel
def _of_bytes(data: Array, offsets: Ints, result: Array) -> bool:
    """Folds each id's words of 8 bytes into its length. Returns whether some id is short, and starts as a number."""
    address = np.intp(data.ctypes.data)
    may_spell_integers = False
    for row in range(len(result)):
        start, end = np.intp(offsets[row]), np.intp(offsets[row + 1])
        x = np.uint64(end - start)
        first = start
        while first + WORD_BYTES <= end:
            x = _folded(x, word_at(address + first))
            first += WORD_BYTES
        if first < end:
            x = _folded(x, short_word(data, first, end))
        result[row] = x
        if 0 < end - start <= _INT64_CHARACTERS and _MINUS <= data[start] <= _NINE:
            may_spell_integers = True
    return may_spell_integers


@inlined
def _folded(x: np.uint64, word: np.uint64) -> np.uint64:
    x = (x ^ word) * _WORD_MULTIPLIER
    return x ^ (x >> np.uint64(32))


@inlined
def short_word(data: Array, first: Index, end: Index) -> np.uint64:
    """One to eight bytes as a little-endian number."""
    if end >= WORD_BYTES:  # then the word that ends there lies within the data
        return word_at(np.intp(data.ctypes.data) + end - WORD_BYTES) >> np.uint64(8 * (WORD_BYTES - (end - first)))
    word = np.uint64(0)
    for byte in range(first, end):
        word |= np.uint64(data[byte]) << np.uint64(8 * (byte - first))
    return word


def _spelled_integers(ids: pa.Array) -> tuple[Ints, Ints]:
    """The rows whose id spells an int64 in the plain way (7, but not 007 or +7), and those integers."""
    is_integer = pc.match_substring_regex(ids, r"^(0|-?[1-9][0-9]{0,18})$").fill_null(False)
    spelled = ids.filter(is_integer).cast(pa.string())
    limit = pc.if_else(pc.starts_with(spelled, "-"), str(-(2**63)), str(2**63 - 1))
    is_shorter = pc.less(pc.binary_length(spelled), pc.binary_length(limit))
    fits = pc.or_(is_shorter, pc.less_equal(spelled, limit))  # digits of one length sort as their numbers do
    rows = pc.indices_nonzero(is_integer).filter(fits)
    return rows.to_numpy(), spelled.filter(fits).cast(pa.int64()).to_numpy()
