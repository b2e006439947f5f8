"""What the solvers on a fixed set of columns have in common: their state, and the duality gap."""

from abc import ABC, abstractmethod

import numpy as np

from regresso.linalg.factor import EPS
from regresso.linear.lasso.problem import MAX_ITER, Point
from regresso.runtime.jit import kernel

# Unless a tolerance is given, iteration makes the gradient of a unit column right to this share of the target's
# length and of its own penalty.
OF_TARGET, OF_PENALTY = 1e-9, 1e-6
# No gradient is asked to be smaller than this share of the terms that were summed for it, which is rounding.
ROUNDING = 256 * EPS


def allowed_breach(tol: float | None, yy: float, penalty: float) -> float | None:
    """The share of its penalty by which each gradient may be out, if the duality gap may be `tol * yy`.

    That is scikit-learn's `tol`. A breach adds at most `breach**2 * yy / 2 + 2 * breach * penalty` to the gap,
    where `penalty` is the L1 term of the objective.
    """
    if tol is None:
        return None
    return min(tol**0.5, tol * yy / (4 * penalty)) if penalty > 0 else tol**0.5


def gradient_bounds(
    norms: np.ndarray, length: float, l1: np.ndarray, sizes: np.ndarray, breach: float | None
) -> np.ndarray:
    """The error allowed in each gradient, for a target of this `length` and coefficients of these `sizes`."""
    wanted = OF_TARGET * length * norms
    if breach is None:
        wanted = np.where(l1 > 0, np.minimum(wanted, OF_PENALTY * l1), wanted)
    else:
        wanted = np.where(l1 > 0, breach * np.minimum(l1, length * norms), wanted * (breach / OF_PENALTY))
    return np.maximum(wanted, ROUNDING * (length + norms @ sizes) * norms) + 1e-300


class Subproblem(ABC):
    """The objective on some columns, with `gradient = X.T @ residuals` kept in step with `coef`.

    Columns and targets are centred and carry the root of each row's share of the weight.
    """

    name: str
    xy: np.ndarray
    yy: float
    coef: np.ndarray
    gradient: np.ndarray
    positive: bool
    breach: float | None = None  # What a solver that iterates may leave: see `allowed_breach`.

    @abstractmethod
    def restart(self, coef: np.ndarray) -> None:
        """Continue from `coef`."""

    @abstractmethod
    def minimise(self, l1: np.ndarray, ridge: np.ndarray, budget: int) -> tuple[int, bool]:
        """Move `coef` to the minimum for these penalties. Return the rounds taken, and if they sufficed."""

    def solve(self, factors: np.ndarray, alpha: float, l1_ratio: float, budget: int) -> Point:
        l1, ridge = factors * (alpha * l1_ratio), factors * (alpha * (1 - l1_ratio))
        iterations, converged = self.minimise(l1, ridge, budget)
        gap = duality_gap(self.xy, self.yy, l1, ridge, self.positive, self.coef, self.gradient)
        return Point(self.coef.copy(), gap, iterations, converged)

    def fit_unpenalised(self, factors: np.ndarray) -> None:
        self.restart(np.zeros(len(factors)))
        self.minimise(np.where(factors > 0, np.inf, 0.0), np.zeros(len(factors)), MAX_ITER)


@kernel
def duality_gap(
    xy: np.ndarray,
    yy: float,
    l1: np.ndarray,
    ridge: np.ndarray,
    positive: bool,
    coef: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """The gap to the dual point that shrinks the residuals until feasible; the ridge counts as extra rows."""
    excess, explained, along, size, curved, has_ridge = 1.0, 0.0, 0.0, 0.0, 0.0, False
    for j in range(len(coef)):
        slope = gradient[j] - ridge[j] * coef[j]
        explained, along, size = (
            explained + xy[j] * coef[j],
            along + slope * coef[j],
            size + l1[j] * abs(coef[j]),
        )
        if l1[j] > 0:
            excess = max(excess, (slope if positive else abs(slope)) / l1[j])
        if ridge[j] > 0:
            beyond, has_ridge = max((gradient[j] if positive else abs(gradient[j])) - l1[j], 0.0), True
            curved += beyond * (beyond / ridge[j]) - ridge[j] * coef[j] * coef[j]
    shrunk = 1 - 1 / excess
    gap = shrunk * shrunk * max(yy - explained - along, 0.0) / 2 + size - along / excess
    if has_ridge:  # Under a ridge the residuals themselves are feasible too.
        gap = min(gap, size - along + curved / 2)
    return max(gap, 0.0)
