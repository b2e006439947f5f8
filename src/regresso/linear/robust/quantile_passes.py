"""The passes over the rows that a quantile fit makes, each written for one part of them.

Every result adds to that of another part, and its size does not grow with the rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import add
from typing import Any

import numpy as np

from regresso.linalg.factor import EPS
from regresso.linear.reweighting.coordinates import DENSE_CELLS, StandardisedData
from regresso.linear.reweighting.matrices import DenseMatrix, ImplicitMatrix
from regresso.linear.robust.quantile_interior import loss_change
from regresso.runtime.threads import pieces

# A pass compares at most two fits, so a part remembers the residuals of that many.
REMEMBERED_FITS = 2


class Part:
    """Rows in one place, and what passes have computed of them.

    Rows in memory are one part that lasts through the fit. Any other part is made anew for each pass, and
    what is taken from it must be a copy, or it would keep the whole part alive.
    """

    def __init__(self, rows: StandardisedData, lasting: bool) -> None:
        self.rows = rows
        self.matrix = rows.matrix() if lasting else rows.implicit_matrix()
        self._lasting = lasting
        self._residuals: dict[bytes, np.ndarray] = {}
        self.assignment: Any = None  # The last one that a `Partition` made of these rows.

    @cached_property
    def lengths(self) -> np.ndarray:
        """The length of each row of `Z`, which bounds how far a change in `z` moves its residual."""
        return self.matrix.lengths() + EPS

    def residuals(self, z: np.ndarray) -> np.ndarray:
        if z.tobytes() not in self._residuals:
            self.remember(z, self.rows.targets - self.matrix.matvec(z))
        return self._residuals[z.tobytes()]

    def remember(self, z: np.ndarray, residuals: np.ndarray) -> None:
        if len(self._residuals) == REMEMBERED_FITS:
            del self._residuals[next(iter(self._residuals))]
        self._residuals[z.tobytes()] = residuals

    def whole(self) -> "RowSet":
        matrix = self.matrix if self._lasting else self.rows.implicit_matrix().dense()
        return RowSet([matrix], self.rows.targets, self.rows.weights)

    def take(self, positions: np.ndarray) -> "RowSet":
        """The rows at `positions` among those of positive weight."""
        rows = self.rows
        if not len(positions):
            matrix: DenseMatrix | ImplicitMatrix = DenseMatrix(np.empty((rows.size, 0)))
        else:
            matrix = rows.matrix(positions) if self._lasting else rows.implicit_matrix(positions).dense()
        return RowSet([matrix], rows.targets[positions], rows.weights[positions])

    def blocks(self, positions: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Slices of `positions`, each with its rows of `Z` as columns, small enough to hold densely."""
        for piece in pieces(slice(0, len(positions)), DENSE_CELLS // self.rows.size):
            yield piece, self.rows.implicit_matrix(positions[piece]).dense().transposed


@dataclass(frozen=True)
class RowSet:
    """Some rows of `Z`, in a matrix for each part that they came from."""

    matrices: list[Any]
    targets: np.ndarray
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.targets)

    def __add__(self, other: "RowSet") -> "RowSet":
        targets = np.append(self.targets, other.targets)
        return RowSet(self.matrices + other.matrices, targets, np.append(self.weights, other.weights))

    def matrix(self) -> DenseMatrix | ImplicitMatrix:
        if len(self.matrices) > 1:  # Joined in place, so that the pieces are freed.
            self.matrices[:] = [DenseMatrix(np.hstack([matrix.transposed for matrix in self.matrices]))]
        return self.matrices[0]


def add_fields(left: tuple, right: tuple) -> tuple:
    """Merge two parts' results, field by field."""
    return tuple(map(add, left, right))


def draw_sample(part: Part, per_row: float, per_weight: float) -> tuple[RowSet, list[np.ndarray]]:
    """A random sample that is the same on every run, and the chance that each of its rows had.

    A row's chance is the mean of three: `per_row`, `per_weight` times its weight, and the same times its
    relative leverage. So neither heavy rows nor rare levels are missed, and they cannot crowd out the rest.
    """
    rows = part.rows
    chances = np.square(part.lengths)
    chances += rows.size
    chances *= rows.weights
    chances *= per_weight / (3 * rows.size)
    chances += per_row / 3
    draws = np.random.default_rng([rows.data.start, len(chances)]).random(len(chances))
    positions = np.flatnonzero(draws < chances)
    return part.take(positions), [np.minimum(chances[positions], 1.0)]


def _descent(part: Part, z: np.ndarray, quantile: float) -> np.ndarray:
    return part.matrix.rmatvec(part.rows.weights * (quantile - (part.residuals(z) < 0)))


def newton_terms(part: Part, z: np.ndarray, quantile: float, width: float) -> tuple[np.ndarray, np.ndarray]:
    """The loss's negative gradient, and its Hessian once each row's kink is spread over `width` row lengths."""
    near = np.flatnonzero(np.abs(part.residuals(z)) <= width * part.lengths)
    hessian = np.zeros((len(z), len(z)))
    if len(near):
        hessian = part.rows.matrix(near).gram(part.rows.weights[near] / (2 * width * part.lengths[near]))
    return _descent(part, z, quantile), hessian


def try_step(
    part: Part, z: np.ndarray, step: np.ndarray, quantile: float, is_last: bool
) -> tuple[float, np.ndarray]:
    """How much a step raises the loss, and the negative gradient at its end unless no step will follow."""
    before = part.residuals(z)
    # The difference of two residuals would lose the step in the rounding of a gross outlier.
    change = -part.matrix.matvec(step)
    part.remember(z + step, before + change)
    rise = loss_change(before, change, part.rows.weights, quantile)
    return rise, np.empty(0) if is_last else _descent(part, z + step, quantile)


def neighbours(part: Part, z: np.ndarray, level: float) -> list[tuple[float, float]]:
    """The largest residual up to `level`, and the smallest above it."""
    residuals = part.residuals(z)
    below = residuals <= level
    return [(residuals[below].max(initial=-np.inf), residuals[~below].min(initial=np.inf))]
