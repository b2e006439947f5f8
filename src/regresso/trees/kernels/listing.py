"""Listing the bins that hold a node's rows, in order and with their sums, in `occupied`.

A node with more rows than the column has bins fills a histogram. Any other would leave most of it empty, so it works
out each row's place in the list, and adds the row there. That keeps a column with a bin for every value quick.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from regresso.runtime.jit import U, inlined, inner
from regresso.trees.kernels.layout import BIN, COUNT, add_lanes, clear_lanes, copy_lanes

# This many bins are compared with one at a time. In a node of up to `FEW_ROWS`, every pair of rows is compared.
BLOCK, FEW_ROWS = 32, 64
PAST_ALL_BINS = 2**31 - 1


def placing_memory(longest: int, n_rows: int) -> tuple[np.ndarray, ...]:
    """The arrays in which rows find their places among up to `longest` bins.

    `own` has each row's bin. `marks` has a bit for each bin, and `marked` one for each word of `marks`; both are
    cleared after use. `words` keeps each such word, and how many bins were marked before it.
    """
    n_words = longest // 64 + 1
    own, words = np.empty(n_rows + BLOCK, np.uint32), np.empty((n_words, 2), np.uint64)
    return own, np.zeros(n_words, np.uint64), np.zeros(n_words // 64 + 1, np.uint64), words


@intrinsic
def _ones(_: Any, word: Any) -> Any:
    return types.uint64(types.uint64), lambda context, builder, signature, given: builder.ctpop(given[0])


@intrinsic
def _count_below(_: Any, own: Any, start: Any, code: Any) -> Any:
    """How many of `own[start : start + BLOCK]` are less than `code`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(32), BLOCK)
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        block = builder.load(builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer()), align=4)
        zeros = ir.Constant(vector, None)
        first = builder.insert_element(zeros, arguments[2], vector.element(0))
        is_below = builder.icmp_signed("<", block, builder.shuffle_vector(first, zeros, zeros))
        return builder.zext(builder.ctpop(builder.bitcast(is_below, ir.IntType(BLOCK))), ir.IntType(64))

    return types.uint64(own, types.uint64, types.uint32), build


@inlined
def list_histogram(table: Any, occupied: Any, clears: bool) -> Any:
    """List the bins of a histogram that hold rows, and return their number."""
    count, size = U(0), U(table.shape[0])
    for base in range(U(0), size, U(64)):
        bits = U(0)
        for bit in range(U(64) if base + U(64) < size else size - base):
            bits |= U(table[base + bit, COUNT] > 0.0) << bit
        while bits:
            code = base + U(trailing_zeros(bits))
            bits &= bits - U(1)
            copy_lanes(occupied, count, table, code)
            if clears:
                clear_lanes(table, code, table, code)
            occupied[count, BIN] = np.int64(code)
            count += U(1)
    return count


@inlined
def _list_few(own: Any, n_rows: Any, lanes: Any, start: Any, occupied: Any) -> Any:
    """A row's place is the number of rows in lower bins. Rows that share a bin leave gaps, which are then closed."""
    for i in range(U(BLOCK)):
        own[n_rows + i] = PAST_ALL_BINS
    for i in range(n_rows):
        clear_lanes(occupied, i, occupied, i)
    taken = U(0)
    for i in range(n_rows):
        place = _count_below(own, U(0), own[i])
        if n_rows > U(BLOCK):
            place += _count_below(own, U(BLOCK), own[i])
        add_lanes(occupied, place, lanes, start + i)
        occupied[place, BIN] = own[i]
        taken |= U(1) << place
    count = _ones(taken)
    if count < n_rows:
        for i in range(count):
            copy_lanes(occupied, i, occupied, U(trailing_zeros(taken)))
            taken &= taken - U(1)
    return count


@inner
def list_rows(
    codes: Any, size: Any, rows: Any, start: Any, stop: Any, lanes: Any, placing: Any, occupied: Any
) -> Any:
    """List the bins of `rows[start:stop]`, in a column of `size` bins, and return their number."""
    own, marks, marked, words = placing
    n_rows = stop - start
    for i in range(n_rows):
        own[i] = codes[rows[start + i]]
    if n_rows <= U(FEW_ROWS):
        return _list_few(own, n_rows, lanes, start, occupied)
    for i in range(n_rows):
        word = U(own[i]) >> U(6)
        marks[word] |= U(1) << (U(own[i]) & U(63))
        marked[word >> U(6)] |= U(1) << (word & U(63))
    count = U(0)
    for block in range((U(size) + U(4095)) >> U(12)):
        rest, marked[block] = marked[block], U(0)
        while rest:
            word = (block << U(6)) + U(trailing_zeros(rest))
            rest &= rest - U(1)
            words[word, 0], words[word, 1], marks[word] = marks[word], count, U(0)
            count += _ones(words[word, 0])
    for i in range(count):
        clear_lanes(occupied, i, occupied, i)
    for i in range(n_rows):
        word, lower = U(own[i]) >> U(6), (U(1) << (U(own[i]) & U(63))) - U(1)
        place = words[word, 1] + _ones(words[word, 0] & lower)
        add_lanes(occupied, place, lanes, start + i)
        occupied[place, BIN] = own[i]
    return count
