"""The rows of a robust fit, held or streamed, behind the three products that a Newton step needs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from regresso.linalg.designs.design import Design, Rows
from regresso.linear.robust.newton import solver_of
from regresso.runtime.threads import map_pieces, parallel_map, pieces, spans

# From each row's slope and wanted change: the step in `z`, and the rise of each row's slope.
NewtonSolve = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Matrix(ABC):
    """Rows `Z`."""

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

    def newton_system(self, stiffness: np.ndarray, hessian: Any, z: np.ndarray) -> NewtonSolve:
        """Solves `rise = stiffness * (wanted - Z @ step)` with `(slopes + rise) @ Z = hessian @ (z + step)`."""
        solve, restoring = solver_of(self.gram(stiffness) + hessian), hessian @ z

        def settle(slopes: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            step = solve(self.rmatvec(slopes + stiffness * wanted) - restoring)
            return step, stiffness * (wanted - self.matvec(step))

        return settle


def weighted_gram(matrix: Any, weights: np.ndarray) -> np.ndarray:
    """`matrix @ diag(weights) @ matrix.T`, dense."""
    if not isinstance(matrix, np.ndarray):
        return ((matrix * weights) @ matrix.T).toarray()

    def of_span(span: slice) -> np.ndarray:
        scaled = matrix[:, span] * np.sqrt(weights[span])
        return scaled @ scaled.T

    return reduce(np.add, parallel_map(of_span, spans(len(weights), len(matrix) ** 2 / 100)))


class DenseMatrix(Matrix):
    def __init__(self, transposed: np.ndarray) -> None:
        self.transposed, self.count = np.ascontiguousarray(transposed), transposed.shape[1]

    def matvec(self, z: np.ndarray) -> np.ndarray:
        return z @ self.transposed

    def rmatvec(self, values: np.ndarray) -> np.ndarray:
        return values @ self.transposed.T

    def gram(self, weights: np.ndarray) -> np.ndarray:
        return weighted_gram(self.transposed, weights)

    def lengths(self) -> np.ndarray:
        return np.sqrt(np.einsum("ij,ij->j", self.transposed, self.transposed))


class ImplicitMatrix(Matrix):
    """`Z = [1, X[rows] - shift] @ transform`, never formed. `rows=None` means all."""

    def __init__(
        self,
        design: Design,
        shift: np.ndarray | None,
        rows: np.ndarray | None,
        transform: Any,
        whiten_first: bool,
    ) -> None:
        self._design, self._shift, self._rows = design, shift, rows
        self._transform, self._whiten_first = transform, whiten_first
        self.count = design.shape[0] if rows is None else len(rows)
        # Cutting a block out of a sparse matrix costs more than the product with it.
        self._whole = design.is_sparse and shift is None and rows is None

    def _at(self, piece: slice) -> Rows:
        return piece if self._rows is None else self._rows[piece]

    def _map(self, work: Callable[[Rows, slice], Any]) -> list[Any]:
        return map_pieces(
            lambda piece: work(self._at(piece), piece),
            self.count, self._design.block_rows, self._design.cells_per_row,
        )  # fmt: skip

    def _whitened(self, rows: Rows) -> np.ndarray:
        """`Z[rows].T`."""
        block = self._transform[1:].T @ self._design.block(rows, self._shift).T
        block += self._transform[:1].T
        return block

    def dense(self) -> DenseMatrix:
        return DenseMatrix(np.hstack(self._map(lambda rows, _: self._whitened(rows))))

    def lengths(self) -> np.ndarray:
        return np.concatenate(self._map(lambda rows, _: DenseMatrix(self._whitened(rows)).lengths()))

    def matvec(self, z: np.ndarray) -> np.ndarray:
        parameters, out = self._transform @ z, np.empty(self.count)
        if self._whole:
            return self._design.matvec(parameters[1:]) + parameters[0]
        self._map(
            lambda rows, piece: np.add(
                self._design.block(rows, self._shift) @ parameters[1:], parameters[0], out=out[piece]
            )
        )
        return out

    def rmatvec(self, values: np.ndarray) -> np.ndarray:
        if self._whole:
            sums: Any = self._design.rmatvec(values.T).T
        else:
            sums = sum(
                self._map(lambda rows, piece: values[..., piece] @ self._design.block(rows, self._shift))
            )
        return np.concatenate([values.sum(axis=-1, keepdims=True), sums], axis=-1) @ self._transform

    def gram(self, weights: np.ndarray) -> np.ndarray:
        size = self._design.block_rows

        def of_block(rows: Rows, piece: slice) -> np.ndarray:
            if self._whiten_first:
                return DenseMatrix(self._whitened(rows)).gram(weights[piece])
            roots = np.sqrt(weights[piece])
            square, mixed = self._design.cross_products(rows, self._shift, roots, roots[None])
            sums = np.empty((len(square) + 1,) * 2)
            sums[0, 0], sums[1:, 1:], sums[0, 1:], sums[1:, 0] = roots @ roots, square, mixed[0], mixed[0]
            return sums

        # One sum for each thread, as a matrix for each block would outgrow the design.
        sums: Any = sum(
            parallel_map(
                lambda span: sum(of_block(self._at(piece), piece) for piece in pieces(span, size)),
                spans(self.count, self._design.cells_per_row),
            )
        )
        return sums if self._whiten_first else self._transform.T @ sums @ self._transform
