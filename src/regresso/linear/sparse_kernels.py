"""Loops over the rows `first:last` of a CSR matrix."""

import numpy as np
from numpy import ndarray

from regresso.linalg.jit import kernel


@kernel
def sum_columns(
    starts: ndarray, indices: ndarray, values: ndarray, first: int, last: int, weights: ndarray, sums: ndarray
) -> ndarray:
    for row in range(first, last):
        for at in range(starts[row], starts[row + 1]):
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
    result = np.zeros(len(vector))
    for row in range(first, last):
        total = 0.0
        for at in range(starts[row], starts[row + 1]):
            total += values[at] * vector[indices[at]]
        for at in range(starts[row], starts[row + 1]):
            result[indices[at]] += total * values[at]
    return result
