"""A design read by columns: taking some of them out, and multiplying all of them by several residuals."""

from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from regresso.linalg.design import DenseDesign, Design, Rows, SparseDesign
from regresso.linalg.threads import map_pieces, parallel_map, pieces, spans

# Residuals that one pass over a sparse matrix serves: a row of them fills a cache line.
LANES = 8


class ColumnMajorDesign(SparseDesign):
    """A sparse matrix that is converted to rows, or to columns, only when someone asks for them."""

    def __init__(self, matrix: Any) -> None:
        self._given, self.shape = matrix, matrix.shape
        self._fill = matrix.nnz / max(self.shape[0] * self.shape[1], 1)

    @cached_property
    def matrix(self) -> Any:
        return sparse.csr_array(self._given)

    @cached_property
    def transposed(self) -> Any:
        """`X.T` as a float64 CSR array."""
        return sparse.csr_array(self._given.T).astype(np.float64, copy=False)


def by_columns(design: Design) -> Design:
    return ColumnMajorDesign(design.matrix) if type(design) is SparseDesign else design


def take_columns(design: Design, columns: np.ndarray, rows: Rows) -> Any:
    """`X[rows, columns].T` as a new float64 array: CSR if the design is sparse, else dense in C order."""
    if isinstance(design, ColumnMajorDesign):
        taken = design.transposed[columns]
        taken = taken if isinstance(rows, slice) else taken[:, rows]
        taken.sum_duplicates()
    elif isinstance(design, DenseDesign):
        if not design.array.flags.c_contiguous:
            index = (columns, rows) if isinstance(rows, slice) else np.ix_(columns, rows)
            return np.ascontiguousarray(design.array.T[index], dtype=np.float64)
        chosen = np.arange(design.shape[0])[rows]
        taken = np.empty((len(columns), len(chosen)))

        def fill(piece: slice) -> None:
            taken[:, piece] = design.array.ravel().take(chosen[piece, None] * design.shape[1] + columns).T

        map_pieces(fill, len(chosen), max(64, 2**15 // len(columns)), 8 * len(columns))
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


def products(design: Design, vectors: np.ndarray) -> np.ndarray:
    """`vectors @ X`."""
    n_rows, width = design.shape
    out = np.empty((len(vectors), width))
    if isinstance(design, DenseDesign):

        def fill(columns: slice) -> None:
            np.matmul(vectors, design.column_block(slice(None), columns), out=out[:, columns])

        copies = design.array.dtype != np.float64 or not design.array.flags.forc
        map_pieces(fill, width, max(64, 2**17 // n_rows) if copies else width, n_rows)
        return out
    if not isinstance(design, ColumnMajorDesign):
        return design.rmatvec(vectors.T).T
    from regresso.linear.lasso_lanes import multiply

    matrix = design.transposed
    spare = np.zeros((n_rows + 1) * LANES)
    aligned = -spare.ctypes.data // 8 % LANES
    lanes = spare[aligned : aligned + n_rows * LANES].reshape(n_rows, LANES)
    for part in pieces(slice(0, len(vectors)), LANES):
        lanes[:, : part.stop - part.start] = vectors[part].T
        work = partial(multiply, matrix.data, matrix.indices, matrix.indptr, lanes, out[part])
        parallel_map(work, [(span.start, span.stop) for span in spans(width, matrix.nnz / width)])
    return out
