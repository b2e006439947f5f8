"""Histograms of whole numbers, for boosting.

A cell is one 64-bit integer, with a number of rows in its high bits and the sum of their weighted residuals in the
low `sum_bits`. So one instruction adds a row to a bin, and sums and differences are exact in any order. The unit is
chosen for each tree so that no sum can overflow: on a million rows it is about 1e-7 of the mean absolute residual.
Unequal weights, which are whole numbers too, are summed in a second plane of cells.

Each column's cells are cumulative, so that a cut's left side is one cell, and many cuts are scored at a time.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from regresso.runtime.jit import U, address_of, inlined, inner, prefetch

# Whole numbers of this many bits fit in a float's mantissa.
EXACT_BITS = 52
# The bins of this many columns share a word, if each has no more than a byte can number.
GROUP, BYTE = 8, 256
# Their cells are this far apart while rows are added: a little more than they need, to spread them over the cache.
STRIDE = BYTE + 8
# Rows are marked in words of this many bits.
WORD = 64
# A row's bins are asked of the memory this many rows before they are needed.
LOOKAHEAD = 24
MANTISSA_ONE = float(2**EXACT_BITS)
MANTISSA_ONE_BITS = int(np.float64(MANTISSA_ONE).view(np.int64))


@intrinsic
def matches(_: Any, array: Any, at: Any, value: Any) -> Any:
    """A bit for each of the `WORD` entries from `at`, which is set if it equals `value`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, number = ir.VectorType(arguments[2].type, WORD), ir.IntType(32)
        entries = builder.load(
            builder.bitcast(address_of(context, builder, signature, arguments), vector.as_pointer()), align=1
        )
        first = builder.insert_element(ir.Constant(vector, None), arguments[2], number(0))
        copies = builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(number, WORD), None))
        return builder.bitcast(builder.icmp_unsigned("==", entries, copies), ir.IntType(WORD))

    return types.uint64(array, types.uint64, array.dtype), build


@inlined
def _float(whole: Any) -> float:
    """A whole number from 0 to 2**52 as a float. Unlike a cast, this works on vectors without AVX-512."""
    return np.int64(whole | MANTISSA_ONE_BITS).view(np.float64) - MANTISSA_ONE


@inlined
def unpacked(cell: Any, mass: Any, sum_bits: Any, is_weighted: Any) -> tuple[float, float, float]:
    """A cell's sum, weight and number of rows. `mass` is its fellow in the second plane, if there is one."""
    half = 1 << (sum_bits - 1)
    count = _float(np.int64(U(cell + half) >> U(sum_bits)))
    return _float((cell + half) & (2 * half - 1)) - half, _float(mass) if is_weighted else count, count


@inner
def _accumulate(plane: Any, offsets: Any, column: int, scratch: Any) -> None:
    """Write the running sums of a column's `scratch` into the plane, and clear it for its next use."""
    cells, total = plane[offsets[column] : offsets[column + 1]], 0
    for code in range(U(cells.size)):
        total += scratch[code]
        cells[code] = total
    for code in range(U(cells.size)):
        scratch[code] = 0


@inner
def fill_dense(
    plane: Any, offsets: Any, codes: Any, groups: Any, columns: Any, rows: Any, terms: Any, scratch: Any
) -> None:
    """Make the marked `columns` of a plane, from each of `terms` in its row's bins."""
    for group in range(groups.shape[0]):
        words, first, chosen = groups[group], GROUP * group, 0
        for column in range(first, min(first + GROUP, columns.size)):
            if columns[column] and offsets[column + 1] - offsets[column] <= BYTE:
                chosen |= 1 << (column - first)
            elif columns[column]:
                for i in range(U(terms.size)):
                    scratch[codes[column, rows[i]]] += terms[i]
                _accumulate(plane, offsets, column, scratch)
        # Words are read early, so that no store waits for the loads that give its address.
        word, following = words[rows[0]], words[rows[1]]
        for i in range(U(terms.size if chosen else 0)):
            prefetch(words, rows[i + U(LOOKAHEAD)])
            term, ahead = terms[i], words[rows[i + U(2)]]
            for at in range(GROUP):
                if chosen & (1 << at):
                    scratch[U(STRIDE * at) + ((word >> U(8 * at)) & U(BYTE - 1))] += term
            word, following = following, ahead
        for at in range(GROUP):
            if chosen & (1 << at):
                _accumulate(plane, offsets, first + at, scratch[STRIDE * at :])


@inner
def fill_sparse(plane: Any, offsets: Any, entries: Any, rows: Any, terms: Any, scratch: Any) -> None:
    """Make all columns of a plane, from a table's `Entries`."""
    starts, cells, commonest = entries
    for i in range(U(terms.size)):
        term = terms[i]
        for entry in range(starts[rows[i]], starts[rows[i] + U(1)]):
            scratch[cells[entry]] += term
    totals = scratch[plane.size :]
    for column in range(commonest.size):
        scratch[commonest[column]], totals[column] = totals[commonest.size] - totals[column], 0
        _accumulate(plane, offsets, np.int64(column), scratch[offsets[column] :])
    totals[commonest.size] = 0


@inlined
def bin_totals(cells: Any, masses: Any, code: Any) -> Any:
    """One bin's own cells in the two planes."""
    return cells[code] - (cells[code - U(1)] if code else 0), masses[code] - (
        masses[code - U(1)] if code else 0
    )


@inlined
def _best_gain(cells: Any, masses: Any, skipped: Any, totals: Any, sum_bits: Any, is_weighted: Any) -> float:
    """The greatest gain of a cut, where the `skipped` cells are taken from every left side."""
    mean, mass, n_rows, min_leaf, _, _ = totals
    best = 0  # Floats that are not negative have the order of their bits, whose maximum the compiler can vectorise.
    for cut in range(U(cells.size)):
        total, weight, count = unpacked(
            cells[cut] - skipped[0], masses[cut] - skipped[1], sum_bits, is_weighted
        )
        total -= mean * weight
        gain: Any = np.float64(total * total / (weight * (mass - weight))).view(np.int64)
        gain = gain if (count >= min_leaf) & (count <= n_rows - min_leaf) else 0
        best = gain if gain > best else best
    return mass * np.int64(best).view(np.float64)


@inner
def gain_limits(histogram: Any, bins: Any, columns: Any, totals: Any, sum_bits: Any, limits: Any) -> float:
    """Fill `limits` with what a split on each column could gain at most, and return the greatest.

    That is the best cut's gain, if the column is not monotone. For levels it is the gain from parting them all.
    """
    offsets, _, categorical = bins
    is_weighted, greatest = histogram.shape[0] > 1, 0.0
    for column in range(columns.size):
        limit = 0.0
        cells = histogram[0][offsets[column] : offsets[column + 1]]
        masses = histogram[-1][offsets[column] : offsets[column + 1]]
        if columns[column] and categorical[column]:
            for code in range(U(cells.size)):
                cell, mass = bin_totals(cells, masses, code)
                if cell:
                    total, weight, _ = unpacked(cell, mass, sum_bits, is_weighted)
                    limit += (total - totals[0] * weight) ** 2 / weight
        elif columns[column]:
            for side in range(1 + (cells[0] != 0)):  # Missing values go left, and then right.
                skipped = side * cells[0], side * masses[0]
                if is_weighted:  # Each case is compiled without the test.
                    limit = max(limit, _best_gain(cells, masses, skipped, totals, sum_bits, True))
                else:
                    limit = max(limit, _best_gain(cells, masses, skipped, totals, sum_bits, False))
        limits[column], greatest = limit, max(greatest, limit)
    return greatest
