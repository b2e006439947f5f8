"""A design is a matrix that hands out blocks of its rows, whatever its storage."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property, reduce
from typing import Any, TypeVar

import numpy as np

from regresso.errors import DataError
from regresso.runtime.devices import HOST, Array, Device
from regresso.runtime.mapped import large_mapping, release_pages
from regresso.runtime.threads import map_pieces, parallel_map, pieces, spans

Result = TypeVar("Result")
RowIndex = slice | np.ndarray
Block = Any  # A float64 ndarray or a SciPy CSR array: both have `@` and `.T`.

BLOCK_CELLS = 65_536  # Half a megabyte, which stays in cache between the steps of a pass.
# Above this share of non-zeros, BLAS on a dense block beats a sparse product.
DENSE_FILL = 0.06
# A pass by columns takes this many cells at a time, and then lets go of them if they are mapped from a file.
PANEL_CELLS = 2**25
# Past this many columns a block of whole rows is too large to convert at once, so work goes by columns.
WIDE_COLUMNS = 2048
# Whole numbers up to this one are exact in float32.
FLOAT32_WHOLE = 2**24
# Products in float32 are used only if each can take this many columns exactly; shorter ones are mostly overhead.
FEWEST_FLOAT32_COLUMNS = 512
# NumPy's inner loop runs along a row, so rows shorter than this are laid end to end, this many at a time.
SHORT_ROW = 64


def densify(block: Block) -> np.ndarray:
    return block.toarray() if hasattr(block, "toarray") else block


class Design(ABC):
    """`shape[0]` rows by `shape[1]` columns. No method changes or copies the whole input."""

    shape: tuple[int, int]
    device: Device = HOST
    is_native = False  # Can BLAS read it where it lies?
    shiftable: np.ndarray | bool = True  # The columns that `cross_products` may be asked to shift.

    @abstractmethod
    def block(
        self, rows: RowIndex, shift: np.ndarray | None = None, scale: np.ndarray | None = None
    ) -> Block:
        """`scale[:, None] * (X[rows] - shift)` in float64. It may be a view: do not write to it."""

    def block_error(self, rows: RowIndex) -> np.ndarray | None:
        """What rounding took from `block(rows)`, for designs that compute their columns."""
        return None

    @property
    def is_sparse(self) -> bool:
        return False

    @property
    def mapping(self) -> Any:
        """The large file that it is mapped from, if any."""
        return None

    @property
    def block_rows(self) -> int:
        """Enough rows to amortise a p x p product, and otherwise what the cache holds."""
        width = max(self.shape[1], 1)
        return max(BLOCK_CELLS // width, min(8 * width, 4096))

    @property
    def cells_per_row(self) -> float:
        return self.shape[1]

    def column_block(self, rows: RowIndex, columns: slice) -> Block:
        """`X[rows, columns]` in float64, for work in the dual."""
        return self.block(rows)[:, columns]

    def local_block(self, rows: RowIndex, shift: np.ndarray | None = None, scale: Array = None) -> Block:
        """`block` on the design's device, where `scale` lies too."""
        return self.block(rows, shift, scale)

    def local_columns(self, rows: RowIndex, columns: slice, shift: np.ndarray | None = None) -> Block:
        """`X[rows, columns] - shift` in float64, on the design's device."""
        block = self.column_block(rows, columns)
        return (shifted if isinstance(block, np.ndarray) else shifted_sparse)(block, shift, None)

    def block_columns(self, n_rows: int) -> int:
        """How many columns to convert at once for a product with a vector."""
        return self.shape[1] if self.is_sparse else max(256, 4 * BLOCK_CELLS // n_rows)

    def spans(self, length: int, cells_per_item: float, order: int = 0) -> list[slice]:
        """Each thread's share of a pass."""
        return spans(length, cells_per_item, order, not self.is_sparse)

    def map_columns(
        self, work: Callable[[Iterator[slice]], Result], size: int | None = None, order: int = 0
    ) -> list[Result]:
        """Give each thread's `work` its share of the columns, `size` or a panel at a time."""
        n_rows, width = self.shape
        most = max(size or 1, width if self.is_sparse else max(256, PANEL_CELLS // n_rows))

        def blocks(span: slice) -> Iterator[slice]:
            for panel in pieces(span, most):
                yield from pieces(panel, size or most)
                release_pages(self.mapping)

        shares = self.spans(width, n_rows * self.cells_per_row / max(width, 1), order)
        return parallel_map(lambda span: work(blocks(span)), shares)

    def cross_products(
        self, rows: RowIndex, shift: np.ndarray | None, scale: Array, side: Array
    ) -> tuple[Array, Array]:
        """`B.T @ B` and `side @ B`, for `B = local_block(rows, shift, scale)`."""
        block = self.local_block(rows, shift, scale)
        mixed = self.device.product(side, block)  # First, as this one fetches from memory at full speed.
        return densify(self.device.product(block.T, block)), mixed

    def row_products(self, rows: RowIndex, columns: slice, shift: np.ndarray | None) -> Iterator[Array]:
        """Matrices that add up to `B @ B.T`, for `B = local_columns(rows, columns, shift)`."""
        n_rows = self.shape[0]
        size = max(self.block_columns(n_rows), min(8 * n_rows, 4096))
        for at in pieces(columns, size):
            own = None if shift is None else shift[at.start - columns.start : at.stop - columns.start]
            block = self.local_columns(rows, at, own)
            yield densify(block @ block.T)

    def pilot(self, rows: RowIndex) -> np.ndarray:
        """A shift near each column's mean, judged from a few rows."""
        if self.shape[1] <= WIDE_COLUMNS:
            return pilot_shift(densify(self.block(rows)))
        parts = self.map_columns(
            lambda blocks: [pilot_shift(densify(self.column_block(rows, at))) for at in blocks], WIDE_COLUMNS
        )
        return np.concatenate([shift for part in parts for shift in part])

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

    def matvec_about(self, shift: np.ndarray | None, coef: np.ndarray) -> np.ndarray:
        """`(X - shift) @ coef`. Shifting first keeps the digits of columns that lie far from zero."""
        if shift is None:
            return self.matvec(coef)
        return np.concatenate(self._map_blocks(lambda rows: self.block(rows, shift) @ coef))

    def rmatvec_about(self, shift: np.ndarray | None, values: np.ndarray) -> np.ndarray:
        """`(X - shift).T @ values`."""
        if shift is None:
            return self.rmatvec(values)
        return np.sum(self._map_blocks(lambda rows: values[rows] @ self.block(rows, shift)), axis=0)

    def _map_blocks(self, work: Callable[[slice], Result]) -> list[Result]:
        return map_pieces(work, self.shape[0], self.block_rows, self.cells_per_row)

    def _scan(self) -> Iterator[slice]:
        """All rows, in blocks that are small even if a row is very long."""
        size = min(self.block_rows, max(1, int(16 * BLOCK_CELLS / max(self.cells_per_row, 1))))
        for rows in pieces(slice(0, self.shape[0]), size):
            yield rows
            release_pages(self.mapping)

    def largest(self, columns: np.ndarray) -> np.ndarray:
        """The largest magnitude in each of `columns`."""
        sizes = (densify(abs(self.block(rows)[:, columns]).max(axis=0)).ravel() for rows in self._scan())
        return reduce(np.maximum, sizes)

    def _may_hold_non_finite(self) -> bool:
        return True

    def require_finite(self, name: str = "X", start: int = 0) -> None:
        """Name the first NaN or infinity. Passes notice one for free, and call this for the message."""
        for rows in self._scan() if self._may_hold_non_finite() else ():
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
    columns = sample.T.copy()
    columns.sort()
    ordered = columns.T
    last = len(ordered) - 1
    middle = ordered[last // 2]
    return np.where(np.abs(middle) <= ordered[last - last // 4] - ordered[last // 4], 0.0, middle)


class DenseDesign(Design):
    """An array of any real type and memory order."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self.shape = (array.shape[0], array.shape[1])
        self.is_native = array.dtype == np.float64 and array.flags.forc

    @property
    def mapping(self) -> Any:
        return large_mapping(self.array)

    def block(
        self, rows: RowIndex, shift: np.ndarray | None = None, scale: np.ndarray | None = None
    ) -> np.ndarray:
        return shifted(self._rows(rows), shift, scale)

    def _rows(self, rows: RowIndex) -> np.ndarray:
        if isinstance(rows, slice) or not self.array.flags.forc:
            return self.array[rows]
        return (
            self.array.take(rows, axis=0)
            if self.array.flags.c_contiguous
            else self.array.T.take(rows, axis=1).T
        )

    def column_block(self, rows: RowIndex, columns: slice) -> np.ndarray:
        return self.array[:, columns][rows].astype(np.float64, copy=False)

    def local_columns(self, rows: RowIndex, columns: slice, shift: np.ndarray | None = None) -> np.ndarray:
        return shifted(self.array[:, columns][rows], shift, None)

    def row_products(self, rows: RowIndex, columns: slice, shift: np.ndarray | None) -> Iterator[np.ndarray]:
        """Small integers multiply twice as fast in float32, and exactly while no sum can pass 2**24."""
        if self.array.dtype.kind != "f" and self.array.itemsize <= 2:
            block = self.array[:, columns][rows].astype(np.float32)
            if shift is not None:  # A pilot shift is one of the column's own values.
                block -= shift.astype(np.float32)
            largest = max(float(block.max()), -float(block.min()), 1)
            size = int(FLOAT32_WHOLE / largest**2)
            if size >= FEWEST_FLOAT32_COLUMNS:
                return (block[:, at] @ block[:, at].T for at in pieces(slice(0, block.shape[1]), size))
        return super().row_products(rows, columns, shift)

    def _may_hold_non_finite(self) -> bool:
        return self.array.dtype.kind not in "iub"

    def matvec(self, coef: np.ndarray) -> np.ndarray:
        n_rows, width = self.shape
        if width <= max(n_rows, WIDE_COLUMNS):
            return self.array @ coef if self.is_native else super().matvec(coef)
        if self.is_native and self.mapping is None:
            return self.array @ coef
        parts = self.map_columns(
            lambda blocks: sum(self.column_block(slice(None), at) @ coef[at] for at in blocks),
            self.block_columns(n_rows),
        )
        return np.sum(parts, axis=0)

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
    if block.flags.c_contiguous and n_rows % SHORT_ROW == 0 and 0 < width < SHORT_ROW:
        result = (block.reshape(-1, SHORT_ROW * width) - np.tile(shift, SHORT_ROW)).reshape(block.shape)
    else:
        result = block - shift
    if scale is not None:
        result *= scale[:, None]
    return result.astype(np.float64, copy=False)


class SparseDesign(Design):
    """A SciPy sparse matrix. A pilot shifts only mostly full columns, so shifted blocks stay sparse."""

    def __init__(self, matrix: Any) -> None:
        self._given = matrix
        self.shape = matrix.shape
        self._fill = matrix.nnz / max(self.shape[0] * self.shape[1], 1)

    @cached_property
    def matrix(self) -> Any:
        """The matrix as a CSR array. It is made on first use, since work by columns never needs it."""
        from scipy import sparse

        return sparse.csr_array(self._given)

    @property
    def _stored(self) -> Any:
        """The matrix as a CSR or CSC array, whichever needs no conversion."""
        from scipy import sparse

        return sparse.csc_array(self._given) if self._given.format == "csc" else self.matrix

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

    def block(
        self, rows: RowIndex, shift: np.ndarray | None = None, scale: np.ndarray | None = None
    ) -> Block:
        block = self.matrix[rows].astype(np.float64, copy=False)
        return (
            shifted_sparse(block, shift, scale) if self.is_sparse else shifted(block.toarray(), shift, scale)
        )

    def column_block(self, rows: RowIndex, columns: slice) -> Block:
        block = self._stored[:, columns]
        whole = isinstance(rows, slice) and rows == slice(0, self.shape[0])
        block = (block if whole else block[rows]).astype(np.float64, copy=False)
        return block if self.is_sparse else block.toarray()

    def pilot(self, rows: RowIndex) -> np.ndarray:
        sample = (self.matrix if self.shape[0] > self.shape[1] else self._stored)[rows].tocsc()
        shift = np.zeros(self.shape[1])
        full = np.flatnonzero(2 * np.diff(sample.indptr) >= sample.shape[0])
        shift[full] = pilot_shift(sample[:, full].toarray().astype(np.float64))
        return shift

    def matvec(self, coef: np.ndarray) -> np.ndarray:
        return self._stored @ coef

    def rmatvec(self, values: np.ndarray) -> np.ndarray:
        return self._stored.T @ values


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
