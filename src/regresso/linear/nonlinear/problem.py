"""Minimising `|y - f(theta)|**2` within bounds: the problem, and what one pass tells of it at a point."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.linalg import lapack

from regresso.linalg.factor import EPS

# With columns of length 1, a singular value under this is rounding, and its direction is not determined.
RANK_TOLERANCE = 1e-11
# A change within so many roundings of the fitted values is no change.
ROUNDINGS = 16


def lengths(matrix: np.ndarray) -> np.ndarray:
    """Of the columns. Their squares could overflow, as a parameter's units are anything."""
    return np.hypot.reduce(matrix, axis=0, initial=0.0)


def length(vector: np.ndarray) -> float:
    return math.hypot(*vector.tolist())


@cache
def _below_diagonal(size: int) -> np.ndarray:
    return np.tri(size, k=-1, dtype=bool)


def triangular_factor(matrix: np.ndarray) -> np.ndarray:
    """The square `R` of a QR factorisation, however few the rows. It may overwrite the matrix."""
    size = matrix.shape[1]
    factor = np.zeros((size, size))
    factor[: len(matrix)] = lapack.dgeqrf(matrix, overwrite_a=True)[0][:size]
    factor[_below_diagonal(size)] = 0.0
    return factor


def determined(matrix: np.ndarray, scale: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """An orthonormal basis `U` of the columns' span, and the shortest `B` for which `matrix @ B` is `U`.

    Columns are first divided by their `scale`, or their lengths, so the rank does not depend on their units.
    """
    if not matrix.shape[1]:
        return matrix, np.empty((0, 0))
    scale = lengths(matrix) if scale is None else scale
    scale = np.where(scale > 1e-290, scale, np.inf)
    left, values, right, _ = lapack.dgesvd(matrix / scale, full_matrices=False)
    rank = np.count_nonzero(values > RANK_TOLERANCE)
    return left[:, :rank], right[:rank].T / values[:rank] / scale[:, None]


class Linearisation:
    """At `theta`, the triangular `factor` of the weighted `[J, y - f]`, where `J` is the Jacobian.

    It stands in for the rows: any step changes its residuals' length as it would change theirs, to first order.
    `size` is that length, and `lengths` are those of the Jacobian's columns. `target_size` is the length of the
    weighted `y`, or of any larger constant that `f` adds.
    """

    def __init__(self, theta: np.ndarray, factor: np.ndarray, target_size: float) -> None:
        self.theta, self.factor, self.target_size = theta, factor, target_size
        self.jacobian, self.residuals = factor[:, :-1], factor[:, -1]
        self.size, self.lengths = length(self.residuals), lengths(self.jacobian)
        self._spans: dict[bytes, tuple[np.ndarray, np.ndarray]] = {}

    @cached_property
    def rounding(self) -> float:
        """Of the residuals' length, from the size of the terms that cancel in them."""
        return ROUNDINGS * EPS * (self.target_size + float(self.lengths @ np.abs(self.theta)))

    def span(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What `determined` gives for the `chosen` parameters' columns. It is kept, as several steps ask for it."""
        if (key := chosen.tobytes()) not in self._spans:
            self._spans[key] = determined(self.jacobian.compress(chosen, 1), self.lengths[chosen])
        return self._spans[key]


@dataclass(frozen=True)
class Problem:
    """`linearise` makes a pass, and gives None where `f` is undefined in some row.

    `f` is linear in the parameters that `linear` marks. One whose bounds are equal is fixed.
    """

    linearise: Callable[[np.ndarray], Linearisation | None]
    lower: np.ndarray
    upper: np.ndarray
    linear: np.ndarray

    @cached_property
    def is_bounded(self) -> bool:
        """Does a bound limit any parameter that is not fixed?"""
        ends = zip(self.lower.tolist(), self.upper.tolist())
        return any(low < high and (low > -math.inf or high < math.inf) for low, high in ends)

    @cached_property
    def movable(self) -> np.ndarray:
        return self.lower < self.upper

    def holding(self, at: int, value: float) -> "Problem":
        lower, upper = self.lower.copy(), self.upper.copy()
        lower[at] = upper[at] = value
        return Problem(self.linearise, lower, upper, self.linear)

    def clipped(self, theta: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(theta, self.lower), self.upper)

    def blocked(self, theta: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """The parameters that are at a bound, and that the direction would take past it."""
        return np.where(direction > 0, theta >= self.upper, (direction < 0) & (theta <= self.lower))

    def free(self, point: Linearisation) -> np.ndarray:
        """The parameters that no bound holds in place."""
        if not self.is_bounded:
            return self.movable
        downhill = point.residuals / (point.size or 1.0) @ point.jacobian
        return self.movable & ~self.blocked(point.theta, downhill)

    def gauss_newton(self, point: Linearisation) -> tuple[np.ndarray, float]:
        """The step of the free parameters that is best to first order, and how far it moves the fitted values."""
        free, step = self.free(point), np.zeros(len(point.theta))
        basis, inverse = point.span(free)
        explained = point.residuals @ basis
        step[free] = inverse @ explained
        return step, length(explained)
