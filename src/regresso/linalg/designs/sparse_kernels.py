"""Loops over the rows `first:last` of a CSR matrix."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy import ndarray

from regresso.runtime.jit import kernel

# Entries are fetched this many places ahead, so that a scattered read has arrived when the loop reaches it.
AHEAD = np.uint64(32)


@intrinsic
def _prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to fetch `array[index]` into the cache."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        address = builder.bitcast(builder.gep(data, [arguments[1]]), pointer)
        fetch = builder.module.declare_intrinsic("llvm.prefetch", [pointer], shape)
        builder.call(fetch, [address, word(0), word(3), word(1)])  # To read, to keep, as data.

    return types.void(array, types.uint64), build


@kernel
def sum_columns(
    starts: ndarray, indices: ndarray, values: ndarray, first: int, last: int, weights: ndarray, sums: ndarray
) -> ndarray:
    end = np.uint64(len(indices) - 1)
    for row in range(first, last):
        for at in range(starts[row], starts[row + 1]):
            _prefetch(sums, np.uint64(indices[min(np.uint64(at) + AHEAD, end)]) << np.uint64(1))
            sums[indices[at], 0] += weights[row] * values[at]
            sums[indices[at], 1] += values[at] * values[at]
    return sums


@kernel
def count_columns(starts: ndarray, indices: ndarray, first: int, last: int, counts: ndarray) -> ndarray:
    for at in range(starts[first], starts[last]):
        counts[indices[at]] += 1
    return counts


@kernel
def scatter_columns(
    starts: ndarray, indices: ndarray, values: ndarray, first: int, last: int,
    cursors: ndarray, new_indices: ndarray, new_values: ndarray,
) -> None:  # fmt: skip
    for row in range(first, last):
        for at in range(starts[row], starts[row + 1]):
            place = cursors[indices[at]]
            if place >= 0:
                new_indices[place], new_values[place] = row, values[at]
                cursors[indices[at]] = place + 1


@kernel(fastmath={"contract"})
def multiply_gram(
    starts: ndarray, indices: ndarray, values: ndarray, first: int, last: int, vector: ndarray
) -> ndarray:
    # An entry and its result sit side by side, so that one fetch brings both into the cache.
    both = np.empty(2 * len(vector))
    for column in range(len(vector)):
        both[2 * column], both[2 * column + 1] = vector[column], 0.0
    one, end = np.uint64(1), np.uint64(len(indices) - 1)
    for row in range(first, last):
        start, stop, total = np.uint64(starts[row]), np.uint64(starts[row + 1]), 0.0
        at = start
        while at < stop:
            _prefetch(both, np.uint64(indices[min(at + AHEAD, end)]) << one)
            total += values[at] * both[np.uint64(indices[at]) << one]
            at += one
        while start < stop:
            both[(np.uint64(indices[start]) << one) + one] += total * values[start]
            start += one
    return both[1::2].copy()
