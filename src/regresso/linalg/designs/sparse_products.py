"""Threaded products with a CSR matrix. A small one stays with SciPy, and does not wait for Numba to load."""

from bisect import bisect_left
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from regresso.runtime.threads import parallel_map, spans

# From this many non-zeros the compiled, threaded loops repay the time that Numba takes to load.
COMPILED_FROM = 200_000


def _arrays(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Unsigned indices spare Numba a test for negative ones at every entry."""
    starts, indices = (part.view(f"u{part.itemsize}") for part in (matrix.indptr, matrix.indices))
    return starts, indices, matrix.data


def _shares(matrix: Any) -> list[tuple[int, int]]:
    """A range of rows for each thread, with about as much work in each; a row costs two entries."""
    n = matrix.shape[0]
    firsts = [
        bisect_left(range(n), span.start, key=lambda row: int(matrix.indptr[row]) + 2 * row)
        for span in spans(int(matrix.nnz) + 2 * n, 2)
    ]
    return list(pairwise([*firsts, n]))


def column_sums(matrix: Any, weights: np.ndarray) -> np.ndarray:
    """Two rows: `weights @ matrix`, and each column's sum of squares."""
    if matrix.nnz < COMPILED_FROM:
        return np.array([weights @ matrix, np.bincount(matrix.indices, matrix.data**2, matrix.shape[1])])
    from regresso.linalg.designs.sparse_kernels import sum_columns

    first, *rest = parallel_map(
        lambda rows: sum_columns(*_arrays(matrix), *rows, weights, np.zeros((matrix.shape[1], 2))),
        _shares(matrix),
    )
    return np.ascontiguousarray(sum(rest, first).T)


def gram_product(matrix: Any) -> Callable[[np.ndarray], np.ndarray]:
    """The function `v -> matrix.T @ (matrix @ v)`, which reads the matrix once."""
    if matrix.nnz < COMPILED_FROM:
        transposed = matrix.T
        return lambda vector: transposed @ (matrix @ vector)
    from regresso.linalg.designs.sparse_kernels import multiply_gram

    arrays, shares = _arrays(matrix), _shares(matrix)

    def product(vector: np.ndarray) -> np.ndarray:
        total, *rest = parallel_map(lambda rows: multiply_gram(*arrays, *rows, vector), shares)
        for part in rest:
            total += part
        return total

    return product


def columns_as_rows(matrix: Any, columns: np.ndarray) -> tuple[Any, np.ndarray]:
    """`matrix[:, order].T` as CSR, and `order`, which is `columns` rearranged.

    Columns of one length come together, so that the processor can predict where each short loop ends.
    """
    if matrix.nnz < COMPILED_FROM:
        return matrix[:, columns].T.tocsr(), columns
    from regresso.linalg.designs.sparse_kernels import count_columns, scatter_columns

    arrays, shares, kind = _arrays(matrix), _shares(matrix), matrix.indptr.dtype
    counts = parallel_map(
        lambda rows: count_columns(*arrays[:2], *rows, np.zeros(matrix.shape[1], kind)), shares
    )
    lengths = np.sum(counts, axis=0, dtype=kind)
    order = columns[np.argsort(np.minimum(lengths[columns], 255).astype(np.uint8), kind="stable")]
    starts = np.zeros(len(order) + 1, kind)
    np.cumsum(lengths[order], out=starts[1:])
    # A column that is not wanted has a cursor that stays negative.
    cursors = [np.full(matrix.shape[1], np.iinfo(kind).min, kind)]
    cursors[0][order] = starts[:-1]
    for count in counts[:-1]:
        cursors.append(cursors[-1] + count)
    indices, values = np.empty(starts[-1], kind), np.empty(starts[-1])
    parallel_map(lambda job: scatter_columns(*arrays, *job[0], job[1], indices, values), zip(shares, cursors))
    return sparse.csr_array((values, indices, starts), shape=(len(order), matrix.shape[0])), order
