"""The weighted, centred design as a pair of products, with no X'X and no dense copy of X."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from regresso.errors import DataError
from regresso.linalg.dataset import Dataset
from regresso.linalg.designs.design import (
    Design,
    RowIndex,
    SparseDesign,
    densify,
    pilot_shift,
    shifted_sparse,
)
from regresso.linalg.factor import EPS
from regresso.linear.solution import intercepts

# A sparse column is shifted, and so filled in, once its mean holds this share of its sum of squares.
OFFSET_SHARE = 0.75
PROBES = 24  # These give an operator's column lengths to about 15%, which is enough for scaling.
# A column is constant if centring leaves less than this share of its squares, which is only their rounding.
SQUARES_ROUNDING = 256 * EPS


class OperatorDesign(Design):
    """A SciPy `LinearOperator`. A block costs a product per row, so only matrix-free solvers suit it."""

    def __init__(self, operator: Any) -> None:
        self.operator, self.shape = operator, operator.shape

    def block(self, rows: RowIndex, shift: np.ndarray | None = None, scale: np.ndarray | None = None) -> Any:
        raise DataError("This solver reads rows of X, which an operator does not have; pass a matrix.")

    def matvec(self, coef: np.ndarray) -> np.ndarray:
        return np.asarray(self.operator @ coef)

    def rmatvec(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(self.operator.T @ values)

    def require_finite(self, name: str = "X", start: int = 0) -> None:
        if not np.isfinite(self.matvec(np.ones(self.shape[1]))).all():
            raise DataError(f"The operator {name} returns NaN or infinity; correct it.")


class Centred:
    """`A = sqrt(w) * (X - mean)` over the rows that count, and `targets` likewise.

    `matrix` is `sqrt(w) * (X - shift)`. What is left of each mean, `offset`, is small enough to take out
    after a product. `norms` holds the lengths of the columns of `A`, and zero for a constant one.
    """

    def __init__(self, data: Dataset, centred: bool) -> None:
        self.data = data
        self.centred = centred
        self.rows = data.used_rows()
        scale = data.root_weights(self.rows)
        self.root = np.ones(data.count) if scale is None else scale
        self.weight = float(self.root @ self.root)
        self.shift = np.zeros(data.n_features)
        with np.errstate(invalid="ignore", over="ignore"):
            if isinstance(data.design, SparseDesign):
                self.matrix, sums, squares = self._of_sparse(data.design.matrix, scale)
            elif isinstance(data.design, OperatorDesign):
                self.matrix, sums, squares = self._of_operator(data.design)
            else:
                self.matrix, sums, squares = self._of_blocks()
            targets = data.targets[self.rows].astype(np.float64)
            self._y_shift = pilot_shift(targets[:: len(targets) // 64 + 1]) * centred
            targets = (targets - self._y_shift) * self.root[:, None]
            if not np.isfinite(squares.sum() + np.vdot(targets, targets)):
                data.require_finite()
                raise DataError("X or y holds values too large to square (past 1e150); rescale them.")
        self._y_offset = self.root @ targets * (centred / self.weight)
        self.targets = targets - np.outer(self.root, self._y_offset)
        self.offset = sums * (centred / self.weight)
        if isinstance(data.design, OperatorDesign):  # Its probes were centred already.
            spread, rounding = squares, (64 * EPS) ** 2 * sums * self.offset
        else:
            spread = squares - sums * self.offset
            rounding = SQUARES_ROUNDING * squares + (4 * EPS**2 * self.weight) * self.shift**2
        self.norms = np.sqrt(spread * (spread > rounding))
        self._transposed = self.matrix.T

    def _of_sparse(self, matrix: Any, scale: np.ndarray | None) -> tuple[Any, np.ndarray, np.ndarray]:
        if self.data.count < self.data.n_rows:
            matrix = matrix[self.rows]
        matrix = matrix.astype(np.float64, copy=False)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()

        def measured(shift: np.ndarray | None) -> tuple[Any, np.ndarray, np.ndarray]:
            from regresso.linalg.designs.sparse_products import column_sums

            scaled = shifted_sparse(matrix, shift, scale)
            return scaled, *column_sums(scaled, self.root)

        scaled, sums, squares = measured(None)
        offset = sums**2 > (OFFSET_SHARE * self.weight) * squares
        if not (self.centred and offset.any()):
            return scaled, sums, squares
        self.shift[offset] = sums[offset] / self.weight
        return measured(self.shift)

    def _of_operator(self, design: OperatorDesign) -> tuple[Any, np.ndarray, np.ndarray]:
        def adjoint(values: np.ndarray) -> np.ndarray:
            spread = np.zeros(self.data.n_rows)
            spread[self.rows] = self.root * values
            return design.rmatvec(spread)

        rng = np.random.default_rng(0)
        sums = adjoint(self.root)
        probes = (self.project(rng.standard_normal(self.data.count)) for _ in range(PROBES))
        squares = np.asarray(sum(adjoint(probe) ** 2 for probe in probes)) / PROBES
        return self._operator(lambda coef: self.root * design.matvec(coef)[self.rows], adjoint), sums, squares

    def _of_blocks(self) -> tuple[Any, np.ndarray, np.ndarray]:
        data = self.data
        if self.centred:
            self.shift = data.pilot[: data.n_features]
        shift = data.x_shift(self.shift)

        def sums_of(_: Dataset, rows: RowIndex) -> np.ndarray:
            scale = data.root_weights(rows)
            block = densify(data.design.block(rows, shift, scale))
            with np.errstate(invalid="ignore", over="ignore"):
                sums = (np.ones(len(block)) if scale is None else scale) @ block
                return np.array([sums, np.einsum("ij,ij->j", block, block)])

        def forward(coef: np.ndarray) -> np.ndarray:
            fitted = np.empty(data.n_rows)

            def fill(blocks: Iterator[RowIndex]) -> None:
                for rows in blocks:
                    fitted[rows] = data.design.block(rows, shift) @ coef

            data.map_blocks(fill)
            return self.root * fitted[self.rows]

        def adjoint(values: np.ndarray) -> np.ndarray:
            spread = np.empty(data.n_rows)
            spread[self.rows] = self.root * values
            return data.sum_blocks(lambda _, rows: spread[rows] @ data.design.block(rows, shift))

        return self._operator(forward, adjoint), *data.sum_blocks(sums_of)

    def _operator(self, forward: Any, adjoint: Any) -> Any:
        return LinearOperator((self.data.count, self.data.n_features), forward, adjoint, dtype=np.float64)

    @property
    def is_sparse(self) -> bool:
        return bool(sparse.issparse(self.matrix))

    def project(self, values: np.ndarray) -> np.ndarray:
        """Remove what the intercept explains."""
        return values - self.root * (self.root @ values / self.weight) if self.centred else values

    def forward(self, coef: np.ndarray) -> np.ndarray:
        """`A @ coef`."""
        return self.project(self.matrix @ coef)

    def adjoint(self, values: np.ndarray) -> np.ndarray:
        """`A.T @ values`."""
        return self._transposed @ self.project(values)

    def intercepts(self, coef: np.ndarray) -> np.ndarray:
        """The intercepts of least squares, for `coef` with a column per target."""
        return intercepts(np.append(self.shift, self._y_shift), np.append(self.offset, self._y_offset), coef)
