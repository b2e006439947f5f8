"""A design is a matrix that hands out blocks of its rows, whatever its storage."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from regresso.errors import DataError
from regresso.linalg.threads import map_pieces, pieces

Rows = slice | np.ndarray
Block = Any  # A float64 ndarray or a SciPy CSR array: both have `@` and `.T`.

BLOCK_CELLS = 65_536  # Half a megabyte, which stays in cache between the steps of a pass.
# Above this share of non-zeros, BLAS on a dense block beats a sparse product.
DENSE_FILL = 0.06


def densify(block: Block) -> np.ndarray:
    return block if isinstance(block, np.ndarray) else block.toarray()


class Design(ABC):
    """`shape[0]` rows by `shape[1]` columns. No method changes or copies the whole input."""

    shape: tuple[int, int]
    is_native = False  # Can BLAS read it where it lies?
    shiftable: np.ndarray | bool = True  # The columns that `cross_products` may be asked to shift.

    @abstractmethod
    def block(self, rows: Rows, shift: np.ndarray | None = None, scale: np.ndarray | None = None) -> Block:
        """`scale[:, None] * (X[rows] - shift)` in float64. It may be a view: do not write to it."""

    def block_error(self, rows: Rows) -> np.ndarray | None:
        """What rounding took from `block(rows)`, for designs that compute their columns."""
        return None

    @property
    def is_sparse(self) -> bool:
        return False

    @property
    def block_rows(self) -> int:
        """Enough rows to amortise a p x p product, and otherwise what the cache holds."""
        width = max(self.shape[1], 1)
        return max(BLOCK_CELLS // width, min(8 * width, 4096))

    @property
    def cells_per_row(self) -> float:
        return self.shape[1]

    def column_block(self, rows: Rows, columns: slice) -> Block:
        """`X[rows, columns]` in float64, for work in the dual."""
        return self.block(rows)[:, columns]

    def cross_products(
        self, rows: Rows, shift: np.ndarray | None, scale: np.ndarray | None, side: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """`B.T @ B` and `side @ B`, for `B = block(rows, shift, scale)`."""
        block = self.block(rows, shift, scale)
        if len(side) <= 2 and isinstance(block, np.ndarray):  # A matrix product would first repack the block.
            return block.T @ block, np.array([np.dot(row, block) for row in side])
        return densify(block.T @ block), side @ block

    def pilot(self, rows: Rows) -> np.ndarray:
        """A shift near each column's mean, judged from a few rows."""
        return pilot_shift(densify(self.block(rows)))

    def matvec(self, coef: np.ndarray) -> np.ndarray:
        """`X @ coef`."""
        out = np.empty(self.shape[:1] + coef.shape[1:])

        def fill(rows: slice) -> None:
            out[rows] = self.block(rows) @ coef

        map_pieces(fill, self.shape[0], self.block_rows, self.cells_per_row)
        return out

    def rmatvec(self, values: np.ndarray) -> np.ndarray:
        """`X.T @ values`."""
        parts = map_pieces(
            lambda rows: self.block(rows).T @ values[rows], self.shape[0], self.block_rows, self.cells_per_row
        )
        return np.sum(parts, axis=0)

    def largest(self, columns: np.ndarray) -> np.ndarray:
        """The largest magnitude in each of `columns`."""
        blocks = pieces(slice(0, self.shape[0]), self.block_rows)
        return np.max(
            [densify(abs(self.block(rows)[:, columns]).max(axis=0)).ravel() for rows in blocks], axis=0
        )

    def require_finite(self, name: str = "X", start: int = 0) -> None:
        """Name the first NaN or infinity. Passes notice one for free, and call this for the message."""
        for rows in pieces(slice(0, self.shape[0]), self.block_rows):
            block = self.block(rows)
            if np.isfinite(block if isinstance(block, np.ndarray) else block.data).all():
                continue
            if isinstance(block, np.ndarray):
                row, column = np.argwhere(~np.isfinite(block))[0]
            else:
                entries = block.tocoo()
                row, column = (axis[~np.isfinite(entries.data)][0] for axis in entries.coords)
            what = "NaN" if np.isnan(block[row, column]) else "infinity"
            place = f"row {start + rows.start + row}" + (f", column {column}" if self.shape[1] > 1 else "")
            raise DataError(f"Input {name} contains {what} (first at {place}); drop or fill those values.")


def pilot_shift(sample: np.ndarray) -> np.ndarray:
    """Each column's median, or zero where that is as good.

    A median is one of the column's own values, so it turns a constant column into exact zeros.
    """
    ordered = np.sort(np.ascontiguousarray(sample.T), axis=1).T
    last = len(ordered) - 1
    middle = ordered[last // 2]
    return np.where(np.abs(middle) <= ordered[last - last // 4] - ordered[last // 4], 0.0, middle)


class DenseDesign(Design):
    """An array of any real type and memory order."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self.shape = (array.shape[0], array.shape[1])
        self.is_native = array.dtype == np.float64 and array.flags.forc

    def block(
        self, rows: Rows, shift: np.ndarray | None = None, scale: np.ndarray | None = None
    ) -> np.ndarray:
        return shifted(self._rows(rows), shift, scale)

    def _rows(self, rows: Rows) -> np.ndarray:
        if isinstance(rows, slice) or not self.array.flags.forc:
            return self.array[rows]
        return (
            self.array.take(rows, axis=0)
            if self.array.flags.c_contiguous
            else self.array.T.take(rows, axis=1).T
        )

    def column_block(self, rows: Rows, columns: slice) -> np.ndarray:
        return self.array[:, columns][rows].astype(np.float64, copy=False)

    def matvec(self, coef: np.ndarray) -> np.ndarray:
        return self.array @ coef if self.is_native else super().matvec(coef)

    def rmatvec(self, values: np.ndarray) -> np.ndarray:
        return self.array.T @ values if self.is_native else super().rmatvec(values)


def shifted(block: np.ndarray, shift: np.ndarray | None, scale: np.ndarray | None) -> np.ndarray:
    """`scale[:, None] * (block - shift)` in float64 and in a layout that BLAS takes, copying at most once."""
    if shift is None:
        if scale is not None:
            return block * scale[:, None]
        usable = block.dtype == np.float64 and 8 in block.strides and min(block.strides) > 0
        return block if usable else block.astype(np.float64)
    n_rows, width = block.shape
    if block.flags.c_contiguous and n_rows % 64 == 0 and 0 < width < 64:
        # NumPy's inner loop runs along a row, so lay 64 short rows end to end.
        result = (block.reshape(-1, 64 * width) - np.tile(shift, 64)).reshape(block.shape)
    else:
        result = block - shift
    if scale is not None:
        result *= scale[:, None]
    return result.astype(np.float64, copy=False)


class SparseDesign(Design):
    """A SciPy sparse matrix. A pilot shifts only mostly full columns, so shifted blocks stay sparse."""

    def __init__(self, matrix: Any) -> None:
        from scipy import sparse

        self.matrix = sparse.csr_array(matrix)
        self.shape = self.matrix.shape
        self._fill = self.matrix.nnz / max(self.shape[0] * self.shape[1], 1)

    @property
    def is_sparse(self) -> bool:
        return self._fill < DENSE_FILL

    @property
    def cells_per_row(self) -> float:
        return self.shape[1] * min(1.0, self._fill / DENSE_FILL) + 1

    @property
    def block_rows(self) -> int:
        if not self.is_sparse:
            return super().block_rows
        return max(
            1024,
            int(max(4 * BLOCK_CELLS, min(self.shape[1], 4096) ** 2 / 8) / (self._fill * self.shape[1] + 1)),
        )

    def block(self, rows: Rows, shift: np.ndarray | None = None, scale: np.ndarray | None = None) -> Block:
        block = self.matrix[rows].astype(np.float64, copy=False)
        return (
            shifted_sparse(block, shift, scale) if self.is_sparse else shifted(block.toarray(), shift, scale)
        )

    def column_block(self, rows: Rows, columns: slice) -> Block:
        block = self.matrix[:, columns][rows].astype(np.float64, copy=False)
        return block if self.is_sparse else block.toarray()

    def matvec(self, coef: np.ndarray) -> np.ndarray:
        return self.matrix @ coef

    def rmatvec(self, values: np.ndarray) -> np.ndarray:
        return self.matrix.T @ values


def shifted_sparse(block: Any, shift: np.ndarray | None, scale: np.ndarray | None) -> Any:
    """`shifted` for a CSR block."""
    from scipy import sparse

    if shift is not None:
        block = block - sparse.csr_array(np.ones((block.shape[0], 1))) @ sparse.csr_array(shift[None])
    return block if scale is None else sparse.diags_array(scale) @ block


def as_design(matrix: Any) -> Design:
    if isinstance(matrix, Design):
        return matrix
    return DenseDesign(matrix) if isinstance(matrix, np.ndarray) else SparseDesign(matrix)
