"""The design in coordinates where units, offsets and collinear columns no longer matter to a robust fit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from regresso.errors import DataError, RegressoError
from regresso.linalg.dataset import Dataset
from regresso.linalg.designs.design import Rows
from regresso.linalg.factor import EPS, Factor, factorise, invert_upper, triangle, triangular_condition
from regresso.linear.robust.rows import Held, Streamed
from regresso.linear.solution import Evidence, Solution

# Rows with up to this many cells are held whitened in memory.
HELD_CELLS = 2**20
# Past this condition, whitening a block before its cross products saves more digits than it costs time.
WHITEN_FIRST = 1e3
# Each step factors a matrix of this order.
MOST_COLUMNS = 5000
# A ridge that adds less than this share to any curvature is left out of the whitening and the covariance.
FAINT = 1e-2


@dataclass(frozen=True)
class Space:
    """Coordinates `z` with `[intercept about the shifts, coef] = transform @ z`, over the rows that count.

    Under a faint penalty or none, the columns of `Z` are `orthogonal`, with a weighted mean square of 1.
    The ridge term is `z @ penalty @ z`, and `spread` is the targets' typical distance from their middle.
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
    orthogonal: bool = False

    @property
    def size(self) -> int:
        return int(self.transform.shape[1])

    def matrix(self, positions: np.ndarray | None = None) -> Held | Streamed:
        """The rows of `Z`, or those at `positions` among the rows that count."""
        rows = positions
        if self.data.count < self.data.n_rows:
            used = np.asarray(self.data.used_rows())
            rows = used if positions is None else used[positions]
        streamed = Streamed(self.data.design, self.shift, rows, self.transform, self.condition > WHITEN_FIRST)
        small = streamed.count * self.size <= HELD_CELLS or streamed.count <= 2 * self.size
        return streamed.held() if small and self.factor else streamed

    def sample(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Some rows to find a start from, the same on every run, with weights that stand for all rows."""
        positions = np.sort(np.random.default_rng(0).choice(len(self.targets), count, replace=False))
        return positions, self.weights[positions] * (self.weights.sum() / self.weights[positions].sum())

    def gram(self) -> np.ndarray:
        """`Z.T @ diag(weights) @ Z`, from the factor and not the rows."""
        assert self.factor is not None
        if self.orthogonal:
            return self.factor.weight * np.eye(self.size)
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
    shared, R, orthogonal = basis.minimum_norm, basis.R, l1 is None and not np.any(ridge)
    slopes = shared.expand(shared.whiten(invert_upper(R)))
    if plain and ridge:
        with np.errstate(over="ignore"):
            orthogonal = footing**2 * ridge * np.einsum("ij,ij->", slopes, slopes) < FAINT
        if not orthogonal:
            shortest = shared.expand(shared.whiten(np.eye(basis.rank)))
            R = triangle(np.vstack([R, footing * ridge**0.5 * shortest]))
            slopes = shortest @ invert_upper(R)
    transform = np.zeros((p + 1, intercept + basis.rank))
    np.multiply(slopes, factor.weight**0.5, out=transform[1:, int(intercept) :])
    if intercept:
        transform[0] = -factor.offset[:p] @ transform[1:]
        transform[0, 0] = 1.0
    rooted = ridge**0.5 * transform[1:] if plain else root @ transform[1:]
    shift = data.x_shift(factor.shift) if intercept else None
    return Space(
        data, intercept, shift, y_shift, targets, weights, spread, transform, rooted.T @ rooted,
        triangular_condition(R), factor, bool(orthogonal),
    )  # fmt: skip


def scaled_space(data: Dataset, intercept: bool, ridge: Any) -> Space:
    """For many columns: each is centred and scaled alone."""
    y_shift, targets, weights, spread = row_terms(data, intercept)
    shift = data.x_shift(data.pilot) if intercept else None

    def sums(_: Dataset, rows: Rows) -> np.ndarray:
        block = data.design.block(rows, shift)
        shares = (np.ones(block.shape[0]) if data.weights is None else data.weights[rows]) / weight
        return np.array([shares @ block, shares @ (block * block)])

    weight = weights.sum()
    with np.errstate(invalid="ignore", over="ignore"):
        means, squares = data.sum_blocks(sums)
    if not np.isfinite(squares).all():
        data.require_finite()
    means *= intercept
    squares = np.maximum(squares - means**2, 0) + ridge * spread / weight
    inverse = np.divide(1.0, np.sqrt(squares), out=np.zeros(len(squares)), where=squares > 0)
    corner = sparse.csr_array([[float(intercept)]])
    transform = sparse.block_array([[corner, [-means * inverse]], [None, sparse.diags_array(inverse)]])
    penalty = sparse.diags_array(np.append(0.0, ridge * inverse**2))
    return Space(data, intercept, shift, y_shift, targets, weights, spread, transform.tocsr(), penalty)
