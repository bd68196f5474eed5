"""The loops that take a batch's moments, and that merge them. `moments.py` defines them."""

import numpy as np

from ope_beam.addresses import floats_at
from ope_beam.arrays import Floats, Ints
from ope_beam.compiled import inlined, kernel, summing_kernel

_CHUNK = 256  # rows whose variables stay in the first cache while every product of two is summed
_FLOAT_BYTES = 8


@summing_kernel
def add_moments(
    addresses: Ints, over: Ints, counts: Ints, pivot: Floats, gram: Floats, third: Floats, fourth: Floats
) -> None:
    """Fills the last four arrays, which start as zeros and are shaped as in `RatioMoments`.

    `addresses` are those of each term's x, and then of each denominator's D but the first, which is 1.
    In those arrays the rows lie cell by cell, `counts` in each.
    """
    terms, variable_count = len(over), len(addresses) + 1
    # A chunk of each term's e, and then of each D. Rows of zeros fill up the last group of `_add_products`.
    variables = np.zeros((variable_count + 3, _CHUNK))
    for i in range(_CHUNK):
        variables[terms, i] = 1
    end = 0
    for cell in range(len(counts)):
        start, end = end, end + counts[cell]
        for j in range(terms):
            x = addresses[j] + start * _FLOAT_BYTES
            if over[j]:
                pivot[cell, j] = _weighted_mean(x, addresses[terms + over[j] - 1] + start * _FLOAT_BYTES, counts[cell])
            else:
                pivot[cell, j] = _mean(x, counts[cell])

        for low in range(start, end, _CHUNK):
            size = min(_CHUNK, end - low)
            for k in range(terms + 1, variable_count):
                weights = floats_at(addresses[k - 1] + low * _FLOAT_BYTES)
                for i in range(size):
                    variables[k, i] = weights[i]
            for j in range(terms):
                values, centre, k = floats_at(addresses[j] + low * _FLOAT_BYTES), pivot[cell, j], terms + over[j]
                for i in range(size):
                    variables[j, i] = variables[k, i] * (values[i] - centre)
                _add_powers(variables, j, k, size, third, fourth, cell)
            _add_products(variables, size, gram, cell)

        for a in range(variable_count):
            for b in range(a):
                gram[cell, a, b] = gram[cell, b, a]


@inlined
def _mean(x_address: int, count: int) -> float:
    x = floats_at(x_address)
    total = 0.0
    for i in range(count):
        total += x[i]
    return total / max(count, 1)


@inlined
def _weighted_mean(x_address: int, d_address: int, count: int) -> float:
    """0 where all weights are."""
    x, d = floats_at(x_address), floats_at(d_address)
    numerator = denominator = 0.0
    for i in range(count):
        numerator += d[i] * x[i]
        denominator += d[i]
    return numerator / denominator if denominator > 0 else 0.0


@inlined
def _add_powers(variables: Floats, j: int, k: int, size: int, third: Floats, fourth: Floats, cell: int) -> None:
    """For the residuals e in row j and their denominators d in row k: the sums of e^(3 - n) d^n and e^(4 - n) d^n."""
    eee = eed = edd = ddd = eeee = eeed = eedd = eddd = dddd = 0.0
    for i in range(size):
        e, d = variables[j, i], variables[k, i]
        ee, ed, dd = e * e, e * d, d * d
        eee += ee * e
        eed += ee * d
        edd += dd * e
        ddd += dd * d
        eeee += ee * ee
        eeed += ee * ed
        eedd += ed * ed
        eddd += ed * dd
        dddd += dd * dd
    cubes, quartics = (eee, eed, edd, ddd), (eeee, eeed, eedd, eddd, dddd)
    for n in range(4):
        third[cell, j, n] += cubes[n]
    for n in range(5):
        fourth[cell, j, n] += quartics[n]


@inlined
def _add_products(variables: Floats, size: int, gram: Floats, cell: int) -> None:
    """Adds to the upper triangle, from the first `size` columns. Four sums at a time share each load."""
    count = gram.shape[1]
    for a in range(count):
        for b in range(a, count, 4):
            first = second = third = fourth = 0.0
            for i in range(size):
                value = variables[a, i]
                first += value * variables[b, i]
                second += value * variables[b + 1, i]
                third += value * variables[b + 2, i]
                fourth += value * variables[b + 3, i]
            totals = first, second, third, fourth
            for n in range(min(4, count - b)):
                gram[cell, a, b + n] += totals[n]


# To merge, each D is multiplied by its `shrink`, and then e becomes e + `shift` D. Both have a row for each old cell,
# and `cells` has the new cell to which that is added.


@kernel
def add_moved_gram(gram: Floats, shrink: Floats, shift: Floats, over: Ints, cells: Ints, total: Floats) -> None:
    """It is no matrix product, in which one overflowed term would make the others NaN."""
    terms, count = len(over), gram.shape[1]
    factors, moved = np.empty(count), np.empty((count, count))
    for old in range(len(cells)):
        for a in range(count):
            factors[a] = shrink[old, over[a] if a < terms else a - terms]
        for a in range(count):
            for b in range(count):
                moved[a, b] = gram[old, a, b] * (factors[a] * factors[b])
        for j in range(terms):  # in the rows
            for b in range(count):
                moved[j, b] += shift[old, j] * moved[terms + over[j], b]
        for a in range(count):  # in the columns
            for j in range(terms):
                moved[a, j] += shift[old, j] * moved[a, terms + over[j]]
            for b in range(count):
                total[cells[old], a, b] += moved[a, b]


@kernel
def add_moved_powers(sums: Floats, shrink: Floats, shift: Floats, over: Ints, cells: Ints, total: Floats) -> None:
    """For the sums of e^(degree - n) D^n, with n on the last axis."""
    degree = sums.shape[2] - 1
    moved = np.empty(degree + 1)
    for old in range(len(cells)):
        for j in range(len(over)):
            factor = 1.0
            for _ in range(degree):
                factor *= shrink[old, over[j]]
            for n in range(degree + 1):
                moved[n] = sums[old, j, n] * factor
            for unmoved in range(degree, 0, -1):  # each round moves one of the factors e
                for n in range(unmoved):
                    moved[n] += shift[old, j] * moved[n + 1]
            for n in range(degree + 1):
                total[cells[old], j, n] += moved[n]
