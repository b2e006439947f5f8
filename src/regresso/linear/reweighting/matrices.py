"""The matrix `Z` of a robust fit, stored or implicit, behind the three products that a Newton step needs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from regresso.linalg.cholesky import solver_of
from regresso.linalg.designs.design import Design, RowIndex
from regresso.runtime.threads import CELLS_PER_THREAD, map_pieces, parallel_map, pieces, spans

# Given each row's multiplier and the change wanted in its fitted value, it returns the step in `z` and the
# rise of each multiplier.
NewtonSolve = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
# Threads are shared out by cells of a plain pass. BLAS does roughly this many products in the time of one.
PRODUCTS_PER_CELL = 100


class Matrix(ABC):
    """A matrix `Z` of `count` rows."""

    count: int

    @abstractmethod
    def matvec(self, z: np.ndarray) -> np.ndarray:
        """`Z @ z`."""

    @abstractmethod
    def rmatvec(self, values: np.ndarray) -> np.ndarray:
        """`values @ Z`."""

    @abstractmethod
    def gram(self, weights: np.ndarray) -> np.ndarray:
        """`Z.T @ diag(weights) @ Z`."""

    def newton_system(self, curvature: np.ndarray, hessian: Any, z: np.ndarray) -> NewtonSolve:
        """Factor the interior-point method's Newton equations, where `hessian` is the penalty's.

        They are `rise = curvature * (wanted - Z @ step)` and `(multipliers + rise) @ Z = hessian @ (z + step)`.
        """
        solve = solver_of(self.gram(curvature) + hessian)
        penalty_gradient = hessian @ z

        def solve_for(multipliers: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            step = solve(self.rmatvec(multipliers + curvature * wanted) - penalty_gradient)
            return step, curvature * (wanted - self.matvec(step))

        return solve_for


def weighted_gram(matrix: Any, weights: np.ndarray) -> np.ndarray:
    """`matrix @ diag(weights) @ matrix.T`, dense."""
    if not isinstance(matrix, np.ndarray):
        return ((matrix * weights) @ matrix.T).toarray()

    def of_span(span: slice) -> np.ndarray:
        scaled = matrix[:, span] * np.sqrt(weights[span])
        return scaled @ scaled.T

    cost = len(matrix) ** 2 / PRODUCTS_PER_CELL
    if cost * len(weights) < CELLS_PER_THREAD:
        return of_span(slice(None))
    return reduce(np.add, parallel_map(of_span, spans(len(weights), cost)))


class DenseMatrix(Matrix):
    """`Z` stored as its transpose, so that work on a tall matrix runs along contiguous memory."""

    def __init__(self, transposed: np.ndarray) -> None:
        self.transposed = np.ascontiguousarray(transposed)
        self.count = transposed.shape[1]

    def matvec(self, z: np.ndarray) -> np.ndarray:
        return z @ self.transposed

    def rmatvec(self, values: np.ndarray) -> np.ndarray:
        return values @ self.transposed.T

    def gram(self, weights: np.ndarray) -> np.ndarray:
        return weighted_gram(self.transposed, weights)

    def lengths(self) -> np.ndarray:
        """The length of each row."""
        return np.sqrt(np.einsum("ij,ij->j", self.transposed, self.transposed))


class ImplicitMatrix(Matrix):
    """`Z = [1, X[rows] - shift] @ transform`, computed a block at a time. `rows=None` means all.

    `whiten_first` transforms each block before its cross products, which keeps more digits and takes longer.
    """

    def __init__(
        self,
        design: Design,
        shift: np.ndarray | None,
        rows: np.ndarray | None,
        transform: Any,
        whiten_first: bool,
    ) -> None:
        self._design = design
        self._shift = shift
        self._rows = rows
        self._transform = transform
        self._whiten_first = whiten_first
        self.count = design.shape[0] if rows is None else len(rows)
        # Cutting a block out of a sparse matrix costs more than the product with it.
        self._is_unblocked = design.is_sparse and rows is None

    def _at(self, piece: slice) -> RowIndex:
        return piece if self._rows is None else self._rows[piece]

    def _map(self, work: Callable[[RowIndex, slice], Any]) -> list[Any]:
        return map_pieces(
            lambda piece: work(self._at(piece), piece),
            self.count, self._design.block_rows, self._design.cells_per_row,
        )  # fmt: skip

    def _whitened(self, rows: RowIndex) -> np.ndarray:
        """`Z[rows].T`."""
        block = self._transform[1:].T @ self._design.block(rows, self._shift).T
        block += self._transform[:1].T
        return block

    def dense(self) -> DenseMatrix:
        return DenseMatrix(np.hstack(self._map(lambda rows, _: self._whitened(rows))))

    def lengths(self) -> np.ndarray:
        """The length of each row."""
        return np.concatenate(self._map(lambda rows, _: DenseMatrix(self._whitened(rows)).lengths()))

    def matvec(self, z: np.ndarray) -> np.ndarray:
        parameters = self._transform @ z
        if self._is_unblocked:
            return self._design.matvec_about(self._shift, parameters[1:]) + parameters[0]
        out = np.empty(self.count)
        self._map(
            lambda rows, piece: np.add(
                self._design.block(rows, self._shift) @ parameters[1:], parameters[0], out=out[piece]
            )
        )
        return out

    def rmatvec(self, values: np.ndarray) -> np.ndarray:
        if self._is_unblocked and values.ndim == 1:
            sums: Any = self._design.rmatvec_about(self._shift, values)
        elif self._is_unblocked and self._shift is None:
            sums = self._design.rmatvec(values.T).T
        else:
            sums = sum(
                self._map(lambda rows, piece: values[..., piece] @ self._design.block(rows, self._shift))
            )
        return np.concatenate([values.sum(axis=-1, keepdims=True), sums], axis=-1) @ self._transform

    def gram(self, weights: np.ndarray) -> np.ndarray:
        size = self._design.block_rows

        def of_block(rows: RowIndex, piece: slice) -> np.ndarray:
            if self._whiten_first:
                return DenseMatrix(self._whitened(rows)).gram(weights[piece])
            roots = np.sqrt(weights[piece])
            square, mixed = self._design.cross_products(rows, self._shift, roots, roots[None])
            sums = np.empty((len(square) + 1,) * 2)
            sums[0, 0] = roots @ roots
            sums[1:, 1:] = square
            sums[0, 1:] = sums[1:, 0] = mixed[0]
            return sums

        # One sum for each thread, as a matrix for each block would outgrow the design.
        sums: Any = sum(
            parallel_map(
                lambda span: sum(of_block(self._at(piece), piece) for piece in pieces(span, size)),
                spans(self.count, self._design.cells_per_row),
            )
        )
        return sums if self._whiten_first else self._transform.T @ sums @ self._transform
