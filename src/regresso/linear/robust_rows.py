"""The design in coordinates where units, offsets and collinear columns no longer matter to a robust fit."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regresso.errors import DataError, RegressoError
from regresso.linalg.dataset import Dataset
from regresso.linalg.design import Rows
from regresso.linalg.factor import EPS, Factor, factorise, invert_upper, triangular_condition
from regresso.linalg.threads import map_pieces, parallel_map, pieces, spans
from regresso.linear.solution import Evidence, Solution

# Rows with up to this many cells are held whitened in memory.
HELD_CELLS = 2**20
# Past this condition, whitening a block before its cross products saves more digits than it costs time.
WHITEN_FIRST = 1e3
# Each step factors a matrix of this order.
MOST_COLUMNS = 5000


class Matrix(ABC):
    """Rows `Z` that offer the three products of a Newton step."""

    count: int

    @abstractmethod
    def fitted(self, z: np.ndarray) -> np.ndarray:
        """`Z @ z`."""

    @abstractmethod
    def gather(self, values: np.ndarray) -> np.ndarray:
        """`values @ Z`."""

    @abstractmethod
    def gram(self, weights: np.ndarray) -> np.ndarray:
        """`Z.T @ diag(weights) @ Z`."""


class Held(Matrix):
    def __init__(self, transposed: np.ndarray) -> None:
        self.transposed, self.count = np.ascontiguousarray(transposed), transposed.shape[1]

    def fitted(self, z: np.ndarray) -> np.ndarray:
        return z @ self.transposed

    def gather(self, values: np.ndarray) -> np.ndarray:
        return values @ self.transposed.T

    def gram(self, weights: np.ndarray) -> np.ndarray:
        scaled = self.transposed * np.sqrt(weights)
        return scaled @ scaled.T

    def lengths(self) -> np.ndarray:
        return np.sqrt(np.einsum("ij,ij->j", self.transposed, self.transposed))


class Streamed(Matrix):
    """`Z = [1, X[rows] - shift] @ transform`, never formed. `rows=None` means all."""

    def __init__(self, space: "Space", rows: np.ndarray | None) -> None:
        self._design, self._shift, self._rows = space.data.design, space.shift, rows
        self._transform, self._whiten_first = space.transform, space.condition > WHITEN_FIRST
        self.count = self._design.shape[0] if rows is None else len(rows)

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

    def held(self) -> Held:
        return Held(np.hstack(self._map(lambda rows, _: self._whitened(rows))))

    def lengths(self) -> np.ndarray:
        return np.concatenate(self._map(lambda rows, _: Held(self._whitened(rows)).lengths()))

    def fitted(self, z: np.ndarray) -> np.ndarray:
        parameters, out = self._transform @ z, np.empty(self.count)
        self._map(
            lambda rows, piece: np.add(
                self._design.block(rows, self._shift) @ parameters[1:], parameters[0], out=out[piece]
            )
        )
        return out

    def gather(self, values: np.ndarray) -> np.ndarray:
        sums = sum(self._map(lambda rows, piece: values[..., piece] @ self._design.block(rows, self._shift)))
        return np.concatenate([values.sum(axis=-1, keepdims=True), sums], axis=-1) @ self._transform

    def gram(self, weights: np.ndarray) -> np.ndarray:
        size = self._design.block_rows

        def of_block(rows: Rows, piece: slice) -> np.ndarray:
            if self._whiten_first:
                return Held(self._whitened(rows)).gram(weights[piece])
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


@dataclass(frozen=True)
class Space:
    """Coordinates `z` with `[intercept about the shifts, coef] = transform @ z`, over the rows that count.

    Without a penalty the columns of `Z` are orthogonal, with a weighted mean square of 1. The ridge term is
    `z @ penalty @ z`, and `spread` is a typical distance of the targets from their middle.
    """

    data: Dataset
    intercept: bool
    shift: np.ndarray | None
    y_shift: float
    targets: np.ndarray
    weights: np.ndarray
    spread: float
    transform: Any
    penalty: Any
    condition: float = 1.0
    factor: Factor | None = None

    @property
    def size(self) -> int:
        return int(self.transform.shape[1])

    def matrix(self, positions: np.ndarray | None = None) -> Held | Streamed:
        """The rows of `Z`, or those at `positions` among the rows that count."""
        rows = positions
        if self.data.count < self.data.n_rows:
            used = np.asarray(self.data.used_rows())
            rows = used if positions is None else used[positions]
        streamed = Streamed(self, rows)
        small = streamed.count * self.size <= HELD_CELLS or streamed.count <= 2 * self.size
        return streamed.held() if small and self.factor else streamed

    def sample(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Some rows to find a start from, the same on every run, with weights that stand for all rows."""
        positions = np.sort(np.random.default_rng(0).choice(len(self.targets), count, replace=False))
        return positions, self.weights[positions] * (self.weights.sum() / self.weights[positions].sum())

    def gram(self) -> np.ndarray:
        """`Z.T @ diag(weights) @ Z`, from the factor and not the rows."""
        assert self.factor is not None
        root = self.factor.root() @ self.transform[1:]
        gram = root.T @ root
        if self.intercept:
            gram[0, 0] = self.factor.weight
        return gram

    def effects(self, z: np.ndarray) -> np.ndarray:
        """The root mean square of each column's part in the fitted values."""
        assert self.factor is not None
        return np.abs(self.transform[1:] @ z) * self.factor.norms[:-1] / self.factor.weight**0.5

    def squared_gram(self) -> np.ndarray:
        """The same with each weight squared."""
        return self.gram() if self.data.weights is None else self.matrix().gram(self.weights**2)

    def magnitude(self, z: np.ndarray) -> float:
        """The size of what cancels in a residual."""
        return float(np.linalg.norm(z)) + self.spread

    def uncentred(self) -> Any:
        """The matrix that maps a change in `z` to one in `[intercept, coef]`."""
        transform = self.transform.copy()
        if self.shift is not None:
            transform[0] -= self.shift @ transform[1:]
        return transform

    def solution(self, z: np.ndarray, evidence: Evidence, zeros: np.ndarray | None = None) -> Solution:
        parameters = self.transform @ z
        coef = parameters[1:]
        if zeros is not None:
            coef[zeros] = 0.0
        intercept = parameters[0] + (self.y_shift - (0.0 if self.shift is None else self.shift @ coef))
        if self.factor is None:
            return Solution(coef[:, None], np.array([intercept]), evidence)
        evidence = replace(evidence, rank=self.factor.rank, condition=self.factor.condition)
        return Solution(coef[:, None], np.array([intercept]), evidence, self.factor.minimum_norm.groups)


def row_terms(data: Dataset, intercept: bool) -> tuple[float, np.ndarray, np.ndarray, float]:
    """`y_shift`, `targets`, `weights` and `spread` for a `Space`."""
    used = data.used_rows()
    targets = data.targets[used, 0].astype(np.float64)
    if not np.isfinite(targets).all():
        data.require_finite()
    stride = len(targets) // 1001 + 1
    y_shift = float(np.median(targets[::stride])) if intercept else 0.0
    targets -= y_shift
    away = np.abs(targets[::stride] if targets[::stride].any() else targets)
    spread = float(np.median(away[away > 0])) if away.any() else 0.0
    return y_shift, targets, np.ones(data.count) if data.weights is None else data.weights[used], spread


def _penalty_root(ridge: Any, n_features: int) -> np.ndarray:
    """Rows whose cross products are `ridge`: one number, one per column, or a matrix."""
    ridge = np.asarray(ridge, dtype=np.float64)
    if ridge.shape not in [(), (n_features,), (n_features,) * 2] or not np.isfinite(ridge).all():
        raise RegressoError("A ridge penalty is a finite number, one per column, or a square matrix of them.")
    if ridge.ndim < 2:
        diagonal = np.broadcast_to(ridge, n_features)
        return np.diag(np.sqrt(diagonal))[diagonal > 0]
    norms = np.sqrt(np.where(ridge.diagonal() > 0, ridge.diagonal(), 1.0))
    values, vectors = np.linalg.eigh(ridge / np.outer(norms, norms))
    kept = values > n_features * EPS * values[-1]
    return (vectors[:, kept] * np.sqrt(values[kept])).T * norms


def whitened_space(data: Dataset, intercept: bool, ridge: Any = 0.0, l1: np.ndarray | None = None) -> Space:
    """Of several fits that differ only among collinear columns, the space holds the shortest."""
    p = data.n_features
    if p > MOST_COLUMNS:
        raise DataError(f"{p:,} columns is past the limit of {MOST_COLUMNS:,} for this fit; use fewer.")
    if np.ndim(ridge) < 2 and np.any(np.less(ridge, 0)):
        raise RegressoError("A penalty must be 0 or more.")
    y_shift, targets, weights, spread = row_terms(data, intercept)
    factor = basis = factorise(data, intercept)
    # The loss bends like least squares divided by the noise, so this puts the ridge on the data's footing.
    footing, plain = (spread or 1.0) ** 0.5, np.ndim(ridge) == 0 and l1 is None
    if not plain:
        root = _penalty_root(ridge, p)
        l1_rows = np.empty((0, p)) if l1 is None else np.diag(l1)[l1 > 0] / factor.weight**0.5
        stacked = np.vstack([factor.root(), footing * root, l1_rows, np.zeros((1, p))])
        basis = factorise(Dataset(stacked, np.zeros(len(stacked))), False)
    shared, R = basis.minimum_norm, basis.R
    shortest = shared.expand(shared.whiten(np.eye(basis.rank)))
    if plain and ridge and basis.rank:
        R = np.asarray(np.linalg.qr(np.vstack([R, footing * ridge**0.5 * shortest]), mode="r"))
    slopes = shortest @ invert_upper(R) * factor.weight**0.5
    transform = np.vstack([-factor.offset[:p] @ slopes if intercept else np.zeros(basis.rank), slopes])
    if intercept:
        transform = np.column_stack([np.arange(p + 1) == 0, transform])
    rooted = ridge**0.5 * transform[1:] if plain else root @ transform[1:]
    shift = data.x_shift(factor.shift) if intercept else None
    return Space(
        data, intercept, shift, y_shift, targets, weights, spread, transform, rooted.T @ rooted,
        triangular_condition(R), factor,
    )  # fmt: skip
