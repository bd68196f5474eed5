"""Moves values of any type from row to row. The kernels see only bytes, so each is compiled once."""

from typing import NamedTuple

import numpy as np

from ope_beam.addresses import copy_bytes, prefetch
from ope_beam.arrays import Array, Ints, starts_of
from ope_beam.compiled import Index, as_input, inlined, kernel

PLACE = np.int32  # a batch has far fewer rows than this can count
_ROWS_AHEAD = 48
_CACHE_LINE = 64  # bytes


class Sorted(NamedTuple):
    places: Ints  # to which each row moves
    counts: Ints  # of each code


def counts_of(codes: Ints, size: int) -> Ints:
    """As `np.bincount`, for codes below `size`, but it lets other threads run."""
    counts = np.zeros(size, np.intp)
    if not _count(as_input(codes, PLACE), counts):
        raise IndexError(f"A code is not below {size}.")
    return counts


def sorted_by(codes: Ints, size: int) -> Sorted:
    """A counting sort of codes below `size`. Ties keep their order."""
    codes = as_input(codes, PLACE)
    counts = counts_of(codes, size)
    places = np.empty(len(codes), PLACE)
    _take_turns(codes, starts_of(counts), places)
    return Sorted(places, counts)


def inverse(order: Ints) -> Ints:
    """The place to which `order` moves each row."""
    return placed(np.arange(len(order)), order)


def placed(values: Array, places: Ints, out: Array | None = None) -> Array:
    """`out[places] = values`, for places that are in range. Past the size of the cache, it beats `take` by far."""
    assert values.shape == places.shape
    out = np.empty(len(values), values.dtype) if out is None else out
    _place(_bytes_of(values), values.itemsize, as_input(places, PLACE), out.view(np.uint8))
    return out


def deal(values: Array, piles: Ints, ends: Ints, out: Array) -> None:
    """Adds each value to the end of its pile, within the bytes `out`. `ends` has those ends, and moves on."""
    assert values.shape == piles.shape
    _deal(_bytes_of(values), values.itemsize, as_input(piles, PLACE), ends, out)


def deal_bytes(data: Array, lengths: Ints, piles: Ints, ends: Ints, out: Array) -> None:
    """As `deal`, for values of these lengths that lie one after another in `data`."""
    _deal_bytes(_bytes_of(data), as_input(lengths, PLACE), as_input(piles, PLACE), ends, out)


def copy_spans(values: Array, starts: Ints, lengths: Ints, out: Array, out_starts: Ints) -> Array:
    """`out[to : to + length] = values[start : start + length]` for each span, all of which are in range."""
    starts, lengths, out_starts = (as_input(each * values.itemsize, np.intp) for each in (starts, lengths, out_starts))
    _copy_spans(_bytes_of(values), starts, lengths, out_starts, out.view(np.uint8))
    return out


def joined_spans(values: Array, starts: Ints, lengths: Ints) -> Array:
    """Concatenates `values[start : start + length]` over the pairs."""
    return copy_spans(values, starts, lengths, np.empty(lengths.sum(), values.dtype), starts_of(lengths))


def _bytes_of(values: Array) -> Array:
    return as_input(values, values.dtype).view(np.uint8)


@kernel
def _count(codes: Ints, counts: Ints) -> bool:
    for row in range(len(codes)):
        code = np.uintp(codes[row])
        if code >= np.uintp(len(counts)):
            return False
        counts[code] += 1
    return True


@kernel
def _take_turns(codes: Ints, next_places: Ints, places: Ints) -> None:
    for row in range(len(codes)):
        code = np.uintp(codes[row])
        places[row] = next_places[code]
        next_places[code] += 1


# Where the width is a constant, a copy is one instruction. So the two commonest widths get loops of their own.


@kernel
def _place(data: Array, width: int, places: Ints, out: Array) -> None:
    source, target = np.intp(data.ctypes.data), np.intp(out.ctypes.data)
    if width == 8:
        _place_each(source, np.intp(8), places, target)
    elif width == 1:
        _place_each(source, np.intp(1), places, target)
    else:
        _place_each(source, width, places, target)


@inlined
def _place_each(source: Index, width: Index, places: Ints, target: Index) -> None:
    for row in range(len(places)):
        prefetch(target + places[np.uintp(min(row + _ROWS_AHEAD, len(places) - 1))] * width)
        copy_bytes(target + places[row] * width, source + row * width, width)


@kernel
def _deal(data: Array, width: int, piles: Ints, ends: Ints, out: Array) -> None:
    source, target = np.intp(data.ctypes.data), np.intp(out.ctypes.data)
    if width == 8:
        _deal_each(source, np.intp(8), piles, ends, target)
    elif width == 1:
        _deal_each(source, np.intp(1), piles, ends, target)
    else:
        _deal_each(source, width, piles, ends, target)


@inlined
def _deal_each(source: Index, width: Index, piles: Ints, ends: Ints, target: Index) -> None:
    for row in range(len(piles)):
        pile = np.uintp(piles[row])
        end = ends[pile]
        prefetch(target + end + _CACHE_LINE)  # the processor itself follows only a few piles
        copy_bytes(target + end, source + row * width, width)
        ends[pile] = end + width


@kernel
def _deal_bytes(data: Array, lengths: Ints, piles: Ints, ends: Ints, out: Array) -> None:
    source, target = np.intp(data.ctypes.data), np.intp(out.ctypes.data)
    for row in range(len(piles)):
        pile = np.uintp(piles[row])
        prefetch(target + ends[pile] + 2 * _CACHE_LINE)
        copy_bytes(target + ends[pile], source, lengths[row])
        ends[pile] += lengths[row]
        source += lengths[row]


@kernel
def _copy_spans(data: Array, starts: Ints, lengths: Ints, out_starts: Ints, out: Array) -> None:
    source, target = np.intp(data.ctypes.data), np.intp(out.ctypes.data)
    for span in range(len(starts)):
        copy_bytes(target + out_starts[span], source + starts[span], lengths[span])
