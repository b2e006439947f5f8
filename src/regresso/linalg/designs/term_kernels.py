"""Loops over the non-zeros of local terms. `index` and `value` are slots by rows, as in `Values`."""

import numpy as np

from regresso.runtime.jit import kernel


@kernel(fastmath={"contract"})
def add_half_gram(index: np.ndarray, value: np.ndarray, out: np.ndarray) -> None:
    """Add a matrix that, with its transpose, sums to `B.T @ B`. Slots go four by four, to stay in registers."""
    for a in range(0, len(index), 4):
        for b in range(a, len(index), 4):
            share = 0.5 if a == b else 1.0
            for i in range(index.shape[1]):
                j0, j1, j2, j3 = index[b, i], index[b + 1, i], index[b + 2, i], index[b + 3, i]
                v0, v1, v2, v3 = value[b, i], value[b + 1, i], value[b + 2, i], value[b + 3, i]
                for slot in range(4):
                    j, v = index[np.uint64(a + slot), i], share * value[np.uint64(a + slot), i]
                    out[j, j0] += v * v0
                    out[j, j1] += v * v1
                    out[j, j2] += v * v2
                    out[j, j3] += v * v3


@kernel(fastmath={"contract"})
def add_quadratic_forms(index: np.ndarray, value: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    for a in range(0, len(index), 4):
        for b in range(a, len(index), 4):
            share = 1.0 if a == b else 2.0
            for i in range(index.shape[1]):
                k0, k1, k2, k3 = index[b, i], index[b + 1, i], index[b + 2, i], index[b + 3, i]
                w0, w1, w2, w3 = value[b, i], value[b + 1, i], value[b + 2, i], value[b + 3, i]
                form = 0.0
                for slot in range(4):
                    k = index[np.uint64(a + slot), i]
                    row = matrix[k, k0] * w0 + matrix[k, k1] * w1 + matrix[k, k2] * w2 + matrix[k, k3] * w3
                    form += value[np.uint64(a + slot), i] * row
                out[i] += share * form


@kernel
def add_transpose(square: np.ndarray) -> None:
    """Add a matrix's transpose to it, in place and in tiles. NumPy would make a copy and miss the cache."""
    size = len(square)
    for top in range(0, size, 32):
        for left in range(top, size, 32):
            for i in range(top, min(top + 32, size)):
                for j in range(max(left, i), min(left + 32, size)):
                    square[i, j] = square[j, i] = square[i, j] + square[j, i]


@kernel
def gather(index: np.ndarray, value: np.ndarray, coef: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(index)):
        out[i] += value[i] * coef[index[i]]


@kernel
def scatter(index: np.ndarray, value: np.ndarray, factors: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(index)):
        out[index[i]] += value[i] * factors[i]


@kernel(fastmath={"contract"})
def scatter_rows(index: np.ndarray, value: np.ndarray, dense: np.ndarray, out: np.ndarray) -> None:
    for slot in range(len(index)):
        for i in range(len(dense)):
            j, v = index[slot, i], value[slot, i]
            for column in range(dense.shape[1]):
                out[j, column] += v * dense[i, column]


@kernel
def look_up(
    codes: np.ndarray, values: np.ndarray, indices: np.ndarray, value: np.ndarray, index: np.ndarray
) -> bool:
    """Fill one slot from tables by code. False if some code is no place in them."""
    for i in range(len(codes)):
        at = np.uint32(codes[i] if 0 <= codes[i] < len(values) else 0.0)
        if at != codes[i]:
            return False
        value[i], index[i] = values[at], indices[at]
    return True
