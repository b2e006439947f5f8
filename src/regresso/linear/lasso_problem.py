"""The elastic-net objective, and what its solvers have in common.

`sum(w * (y - b - X @ coef)**2) / (2 * sum(w))
+ alpha * sum(factors * (l1_ratio * abs(coef) + (1 - l1_ratio) / 2 * coef**2))`
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from regresso.errors import DataError, RegressoError
from regresso.linalg.factor import SMALLEST

MAX_ITER = 1000


def check_factors(factors: Any, n_features: int) -> np.ndarray:
    """One finite, non-negative penalty factor per column; None means all ones."""
    if factors is None:
        return np.ones(n_features)
    values = np.asarray(factors, dtype=np.float64)
    if values.shape != (n_features,):
        raise RegressoError(
            f"`penalty_factor` has shape {values.shape}, but one per column, ({n_features},), is needed."
        )
    if not (valid := np.isfinite(values) & (values >= 0)).all():
        column = int(valid.argmin())
        raise RegressoError(
            f"`penalty_factor` is {values[column]:g} for column {column}; it must be finite and 0 or more."
        )
    return values


def require_in_range(squares: np.ndarray, xy: np.ndarray) -> None:
    """Refuse columns whose sums of `squares` have overflowed or underflowed."""
    if not np.isfinite(squares).all() or ((squares < SMALLEST**2) & (xy != 0)).any():
        raise DataError(f"A column's spread lies outside {SMALLEST:g} to {1 / SMALLEST:g}; change its units.")


@dataclass(frozen=True)
class Path:
    """Fits at each of `alphas`. `values` has a row for each of `columns`; other coefficients are zero."""

    alphas: np.ndarray
    n_features: int
    columns: np.ndarray
    values: np.ndarray
    intercepts: np.ndarray
    gaps: np.ndarray
    iterations: np.ndarray
    converged: np.ndarray

    def coefficients(self) -> np.ndarray:
        """A row per feature and a column per penalty."""
        coef = np.zeros((self.n_features, len(self.alphas)))
        coef[self.columns] = self.values
        return coef


@dataclass(frozen=True)
class Point:
    """The fit at one penalty, over the columns that its solver held."""

    coef: np.ndarray
    gap: float
    iterations: int
    converged: bool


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

    @abstractmethod
    def restart(self, coef: np.ndarray) -> None:
        """Continue from `coef`."""

    @abstractmethod
    def minimise(self, l1: np.ndarray, ridge: np.ndarray, budget: int) -> tuple[int, bool]:
        """Move `coef` to the minimum for these penalties. Return the rounds taken, and if they sufficed."""

    def solve(self, factors: np.ndarray, alpha: float, l1_ratio: float, budget: int) -> Point:
        l1, ridge = factors * (alpha * l1_ratio), factors * (alpha * (1 - l1_ratio))
        iterations, converged = self.minimise(l1, ridge, budget)
        gap = _duality_gap(self.xy, self.yy, l1, ridge, self.positive, self.coef, self.gradient)
        return Point(self.coef.copy(), gap, iterations, converged)

    def fit_unpenalised(self, factors: np.ndarray) -> None:
        self.restart(np.zeros(len(factors)))
        self.minimise(np.where(factors > 0, np.inf, 0.0), np.zeros(len(factors)), MAX_ITER)


def _duality_gap(
    xy: np.ndarray,
    yy: float,
    l1: np.ndarray,
    ridge: np.ndarray,
    positive: bool,
    coef: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """The gap to the dual point that shrinks the residuals until feasible; the ridge counts as extra rows."""
    slope = gradient - ridge * coef
    bounded = l1 > 0
    excess = float((pull(slope, positive)[bounded] / l1[bounded]).max(initial=1.0))
    along = float(slope @ coef)
    squares = max(yy - float(xy @ coef) - along, 0.0)
    size = float(l1 @ np.abs(coef))
    gap = (1 - 1 / excess) ** 2 * squares / 2 + size - along / excess
    if len(curved := ridge.nonzero()[0]):  # Under a ridge the residuals themselves are feasible too.
        beyond = np.maximum(pull(gradient, positive) - l1, 0)[curved]
        gap = min(gap, size - along + float(beyond @ (beyond / ridge[curved]) - ridge @ coef**2) / 2)
    return max(gap, 0.0)


def pull(gradient: np.ndarray, positive: bool) -> np.ndarray:
    """How hard the residuals pull a zero coefficient in a direction that it may take."""
    return gradient if positive else np.abs(gradient)


class Problem(ABC):
    """One dataset with its penalty factors. Each path starts where the last one ended."""

    factors: np.ndarray
    positive: bool
    solver: str
    reason: str

    @abstractmethod
    def largest_alpha(self) -> float:
        """The least lasso penalty that makes every penalised coefficient zero."""

    @abstractmethod
    def restart(self, coef: np.ndarray) -> None:
        """Continue from `coef`."""

    @abstractmethod
    def path(self, alphas: np.ndarray, l1_ratio: float = 1.0, max_iter: int = MAX_ITER) -> Path:
        """The fits at `alphas`, which descend. `max_iter` bounds the rounds spent on each."""

    @abstractmethod
    def refine(self) -> bool:
        """Correct the cross products by the rows' own residuals, if they have lost digits of the last fit."""

    def _strongest(self, gradient: np.ndarray) -> float:
        penalised = self.factors > 0
        return float((pull(gradient, self.positive)[penalised] / self.factors[penalised]).max(initial=0.0))

    def _assemble(
        self, alphas: np.ndarray, columns: np.ndarray, points: list[Point], means: np.ndarray, y_mean: float
    ) -> Path:
        """Each point holds the first so many of `columns`, which have the `means`."""
        values = np.zeros((len(points), len(columns)))
        for row, point in zip(values, points):
            row[: len(point.coef)] = point.coef
        used = values.any(axis=0)
        return Path(
            alphas, len(self.factors), columns[used], values.T[used], y_mean - values @ means,
            np.array([point.gap for point in points]),
            np.array([point.iterations for point in points]),
            np.array([point.converged for point in points]),
        )  # fmt: skip
