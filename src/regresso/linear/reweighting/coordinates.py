"""Coordinates in which units, offsets and collinear columns no longer matter to a robust fit.

The solvers see the design as `Z = [1, X - shift] @ transform`, and find coefficients `z` for its columns.
"""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy import sparse

from regresso.errors import DataError, RegressoError
from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.designs.design import RowIndex
from regresso.linalg.factor import EPS, Factor, factorise, invert_upper, triangle, triangular_condition
from regresso.linear.reweighting.matrices import DenseMatrix, ImplicitMatrix
from regresso.linear.solution import Evidence, Solution

# Up to this many cells (8 MB), storing `Z` costs little memory and spares transforming it in every step.
DENSE_CELLS = 2**20
# Past this condition, whitening a block before its cross products saves more digits than it costs time.
WHITEN_FIRST = 1e3
# Each step factors a matrix of this order, which takes 200 MB and seconds.
MOST_COLUMNS = 5000
# A ridge that adds less than this share to any curvature is left out of the whitening and the covariance.
FAINT = 1e-2
# The targets' centre and spread only set scales, so about this many targets tell them well enough.
TARGET_SAMPLE = 1001


@dataclass(frozen=True)
class Coordinates:
    """Coordinates `z` with `[intercept about the shifts, coef] = transform @ z`.

    Under a faint penalty or none, the columns of `Z` are `orthogonal`, with a weighted mean square of 1.
    The ridge term is `z @ penalty @ z`, and `spread` is the targets' typical distance from `y_shift`.
    It holds no rows, so the work of a pass may take it to another machine.
    """

    intercept: bool
    shift: np.ndarray | None
    y_shift: float
    spread: float
    transform: Any
    penalty: Any
    condition: float = 1.0
    factor: Factor | None = None
    orthogonal: bool = False

    @property
    def size(self) -> int:
        return int(self.transform.shape[1])

    def apply(self, data: Dataset) -> "StandardisedData":
        """The rows of `data`, which may be one part of many, in these coordinates."""
        targets, weights = shifted_targets(data, self.y_shift), used_weights(data)
        return StandardisedData(**vars(self), data=data, targets=targets, weights=weights)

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

    def magnitude(self, z: np.ndarray) -> float:
        """The size of the terms that cancel in a residual, against which tolerances are measured."""
        return float(np.linalg.norm(z)) + self.spread

    def uncentred(self) -> Any:
        """The matrix that maps a change in `z` to one in `[intercept, coef]`."""
        transform = self.transform.copy()
        if self.shift is not None:
            transform[0] -= self.shift @ transform[1:]
        return transform

    def solution(self, z: np.ndarray, evidence: Evidence, zeros: np.ndarray | None = None) -> Solution:
        """The fit in the units of the data, with the coefficients at `zeros` set to exactly zero."""
        parameters = self.transform @ z
        coef = parameters[1:]
        if zeros is not None:
            coef[zeros] = 0.0
        intercept = parameters[0] + (self.y_shift - (0.0 if self.shift is None else self.shift @ coef))
        if self.factor is None:
            return Solution(coef[:, None], np.array([intercept]), evidence)
        evidence = replace(evidence, rank=self.factor.rank, condition=self.factor.condition)
        return Solution(coef[:, None], np.array([intercept]), evidence, self.factor.minimum_norm.groups)


@dataclass(frozen=True, kw_only=True)
class StandardisedData(Coordinates):
    """Rows in memory with their coordinates. `targets` and `weights` cover the rows of positive weight."""

    data: Dataset
    targets: np.ndarray
    weights: np.ndarray

    @property
    def coordinates(self) -> Coordinates:
        """The same coordinates without the rows."""
        return Coordinates(**{field.name: getattr(self, field.name) for field in fields(Coordinates)})

    def implicit_matrix(self, positions: np.ndarray | None = None) -> ImplicitMatrix:
        """The rows of `Z`, or those at `positions` among the rows of positive weight."""
        rows = positions
        if self.data.count < self.data.n_rows:
            used = np.asarray(self.data.used_rows())
            rows = used if positions is None else used[positions]
        return ImplicitMatrix(
            self.data.design, self.shift, rows, self.transform, self.condition > WHITEN_FIRST
        )

    def matrix(self, positions: np.ndarray | None = None) -> DenseMatrix | ImplicitMatrix:
        """The same rows, stored if they are few or take no more room than two Hessians."""
        implicit = self.implicit_matrix(positions)
        small = implicit.count * self.size <= DENSE_CELLS or implicit.count <= 2 * self.size
        return implicit.dense() if small and self.factor else implicit

    def sample(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Some rows to find a start from, the same on every run, with weights that stand for all rows."""
        positions = np.sort(np.random.default_rng(0).choice(len(self.targets), count, replace=False))
        return positions, self.weights[positions] * (self.weights.sum() / self.weights[positions].sum())

    def squared_gram(self) -> np.ndarray:
        """`Z.T @ diag(weights**2) @ Z`."""
        return self.gram() if self.data.weights is None else self.matrix().gram(self.weights**2)


def used_weights(data: Dataset) -> np.ndarray:
    """The positive weights, or ones if there are no weights."""
    return np.ones(data.count) if data.weights is None else data.weights[data.used_rows()]


def shifted_targets(data: Dataset, y_shift: float) -> np.ndarray:
    """The targets of the rows of positive weight, less `y_shift`."""
    return np.subtract(data.targets[data.used_rows(), 0], y_shift, dtype=np.float64)


def upper_median(values: np.ndarray) -> float:
    """A median that is one of the values."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def centre_and_spread(data: Data, intercept: bool) -> tuple[float, float]:
    """A median of the targets (zero without an intercept), and the median distance of the others from it.

    The spread is zero only if every target equals the centre.
    """
    stride = data.count // TARGET_SAMPLE + 1

    def some_targets(part: Dataset) -> list[np.ndarray]:
        targets = part.targets[part.used_rows(), 0]
        if not np.isfinite(targets).all():
            part.require_finite()
        if stride > 1:  # At random, as a fixed stride could fall in step with a fault that recurs.
            targets = targets[
                np.random.default_rng(0).integers(len(targets), size=len(targets) // stride + 1)
            ]
        return [targets.astype(np.float64)]

    def median_distance(part: Dataset) -> list[float]:
        distances = np.abs(shifted_targets(part, centre))
        return [float(np.median(distances[distances > 0]))] if distances.any() else []

    targets = np.concatenate(data.reduce(some_targets))
    centre = upper_median(targets) if intercept else 0.0
    distances = np.abs(targets[targets != centre] - centre)
    if not len(distances):
        distances = np.array(data.reduce(median_distance))
    return centre, upper_median(distances) if len(distances) else 0.0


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


def whitened_coordinates(
    data: Data, intercept: bool, ridge: Any = 0.0, l1: np.ndarray | None = None
) -> Coordinates:
    """Coordinates from the least-squares factor of the design and its penalties.

    Of several fits that differ only among collinear columns, they can express only the shortest.
    """
    p = data.n_features
    if p > MOST_COLUMNS:
        raise DataError(f"{p:,} columns is past the limit of {MOST_COLUMNS:,} for this fit; use fewer.")
    if np.ndim(ridge) < 2 and np.any(np.less(ridge, 0)):
        raise RegressoError("A penalty must be 0 or more.")
    y_shift, spread = centre_and_spread(data, intercept)
    factor = basis = factorise(data, intercept)
    # The loss bends like least squares divided by the noise, so the ridge is scaled up to match.
    ridge_scale = (spread or 1.0) ** 0.5
    is_uniform = np.ndim(ridge) == 0 and l1 is None
    if not is_uniform:
        root = _penalty_root(ridge, p)
        l1_rows = np.empty((0, p)) if l1 is None else np.diag(l1)[l1 > 0] / factor.weight**0.5
        stacked = np.vstack([factor.root(), ridge_scale * root, l1_rows, np.zeros((1, p))])
        basis = factorise(Dataset(stacked, np.zeros(len(stacked))), False)
    minimum_norm = basis.minimum_norm
    R = basis.R
    orthogonal = l1 is None and not np.any(ridge)
    slopes = minimum_norm.expand(minimum_norm.whiten(invert_upper(R)))
    if is_uniform and ridge:
        with np.errstate(over="ignore"):
            orthogonal = ridge_scale**2 * ridge * np.einsum("ij,ij->", slopes, slopes) < FAINT
        if not orthogonal:
            shortest = minimum_norm.expand(minimum_norm.whiten(np.eye(basis.rank)))
            R = triangle(np.vstack([R, ridge_scale * ridge**0.5 * shortest]))
            slopes = shortest @ invert_upper(R)
    transform = np.zeros((p + 1, intercept + basis.rank))
    np.multiply(slopes, factor.weight**0.5, out=transform[1:, int(intercept) :])
    if intercept:
        transform[0] = -factor.offset[:p] @ transform[1:]
        transform[0, 0] = 1.0
    rooted = ridge**0.5 * transform[1:] if is_uniform else root @ transform[1:]
    shift = factor.shift[:p] if intercept and factor.shift[:p].any() else None
    return Coordinates(
        intercept, shift, y_shift, spread, transform, rooted.T @ rooted,
        triangular_condition(R), factor, bool(orthogonal),
    )  # fmt: skip


def scaled_coordinates(data: Dataset, intercept: bool, ridge: Any) -> Coordinates:
    """For more columns than can be factored: each is centred and scaled alone."""
    y_shift, spread = centre_and_spread(data, intercept)
    shift = data.x_shift(data.pilot) if intercept else None

    def sums(_: Dataset, rows: RowIndex) -> np.ndarray:
        block = data.design.block(rows, shift)
        shares = (np.ones(block.shape[0]) if data.weights is None else data.weights[rows]) / weight
        return np.array([shares @ block, shares @ (block * block)])

    weight = used_weights(data).sum()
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
    return Coordinates(intercept, shift, y_shift, spread, transform.tocsr(), penalty)
