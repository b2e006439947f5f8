"""A design read by columns: taking some of them out, and multiplying all of them by several residuals."""

from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from regresso.linalg.designs.design import DenseDesign, Design, RowIndex, SparseDesign
from regresso.linalg.designs.device import DeviceDesign
from regresso.runtime.devices import to_host
from regresso.runtime.mapped import release_pages
from regresso.runtime.threads import map_pieces, parallel_map, pieces, spans

# Columns that lie across more bytes than this let go of a mapped file's pages as they are read.
MOST_MAPPED = 2**29
# BLAS copies a matrix before multiplying, which outweighs the product with up to so many vectors, unless the matrix
# is small enough to stay in cache.
FEW_VECTORS, CACHED_CELLS = 18, 2**21


class ColumnMajorDesign(SparseDesign):
    """A sparse matrix that keeps its columns, once someone has asked for them."""

    @cached_property
    def transposed(self) -> Any:
        """`X.T` as a float64 CSR array."""
        return sparse.csr_array(self._given.T).astype(np.float64, copy=False)


def by_columns(design: Design) -> Design:
    return ColumnMajorDesign(design.matrix) if type(design) is SparseDesign else design


def copy_columns(
    design: DenseDesign, columns: np.ndarray, rows: RowIndex, out: np.ndarray, slots: np.ndarray
) -> None:
    """`out[slots] = X[rows, columns].T`, where `rows` are listed or are all of them."""
    array, (n_rows, width) = design.array, design.shape
    is_scattered = len(columns) and int(np.ptp(columns)) * n_rows * array.itemsize > MOST_MAPPED
    mapping = design.mapping if is_scattered else None

    def copy(piece: slice) -> None:
        if not array.flags.c_contiguous:  # `take` would first copy the array.
            out[slots[piece]] = array.T[columns[piece]][:, rows]
        elif isinstance(rows, slice):
            out[slots, piece] = array[piece].take(columns, axis=1).T
        else:
            out[slots, piece] = array.ravel().take(rows[piece, None] * width + columns).T
        release_pages(mapping)

    length, across = (out.shape[1], len(columns)) if array.flags.c_contiguous else (len(columns), n_rows)
    map_pieces(copy, length, 64 if mapping is not None else max(64, 2**15 // (across + 1)), 8 * across)


def take_columns(design: Design, columns: np.ndarray, rows: RowIndex) -> Any:
    """`X[rows, columns].T` as a new float64 array: CSR if the design is sparse, else dense in C order."""
    if isinstance(design, ColumnMajorDesign):
        taken = design.transposed[columns]
        taken = taken if isinstance(rows, slice) else taken[:, rows]
        taken.sum_duplicates()
    elif isinstance(design, DenseDesign):
        taken = np.empty((len(columns), design.shape[0] if isinstance(rows, slice) else len(rows)))
        copy_columns(design, columns, rows, taken, np.arange(len(columns)))
    elif isinstance(design, DeviceDesign):
        taken = to_host(design.device.take(design.array.T, columns))[:, rows]
    else:
        chosen = np.arange(design.shape[0])[rows]
        parts = map_pieces(
            lambda piece: design.block(chosen[piece])[:, columns],
            len(chosen), design.block_rows, design.cells_per_row,
        )  # fmt: skip
        taken = (sparse.vstack(parts) if sparse.issparse(parts[0]) else np.vstack(parts)).T
    if design.is_sparse:
        return sparse.csr_array(taken)
    return np.ascontiguousarray(taken.toarray() if sparse.issparse(taken) else taken, dtype=np.float64)


def _row_products(X: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    from regresso.linear.lasso.lanes import LANES, VECTORS, multiply_rows

    (n_rows, width), count = X.shape, len(vectors)
    padded = np.pad(vectors, ((0, -count % VECTORS), (0, 0)))
    groups = padded.reshape(-1, VECTORS, n_rows).transpose(0, 2, 1).copy()
    out, whole = np.zeros((len(padded), width)), width - width % LANES
    work = partial(multiply_rows, np.asarray(X).ravel(), width, groups, out.ravel())
    parallel_map(
        work, [(LANES * span.start, LANES * span.stop) for span in spans(whole // LANES, LANES * n_rows)]
    )
    out[:count, whole:] = vectors @ X[:, whole:]
    return out[:count]


def products(design: Design, vectors: np.ndarray) -> np.ndarray:
    """`vectors @ X`."""
    n_rows, width = design.shape
    out = np.empty((len(vectors), width))
    if isinstance(design, DenseDesign):
        is_by_rows = design.is_native and design.array.flags.c_contiguous
        if is_by_rows and 1 < len(vectors) <= FEW_VECTORS and design.array.size > CACHED_CELLS:
            return _row_products(design.array, vectors)

        def fill(columns: slice) -> None:
            np.matmul(vectors, design.column_block(slice(None), columns), out=out[:, columns])

        copies = design.array.dtype != np.float64 or not design.array.flags.forc
        map_pieces(fill, width, max(64, 2**17 // n_rows) if copies else width, n_rows)
        return out
    if not isinstance(design, ColumnMajorDesign):
        return design.rmatvec(vectors.T).T
    matrix = design.transposed
    from regresso.linear.lasso.lanes import LANES, multiply, unsigned, zeros

    lanes = zeros(n_rows)
    for part in pieces(slice(0, len(vectors)), LANES):
        lanes[:, : part.stop - part.start] = vectors[part].T
        work = partial(multiply, matrix.data, unsigned(matrix.indices), matrix.indptr, lanes, out[part])
        parallel_map(work, [(span.start, span.stop) for span in spans(width, matrix.nnz / width)])
    return out
