"""The elastic-net objective, and what its solvers have in common.

`sum(w * (y - b - X @ coef)**2) / (2 * sum(w))
+ alpha * sum(factors * (l1_ratio * abs(coef) + (1 - l1_ratio) / 2 * coef**2))`
"""

import math
import mmap
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from regresso.errors import DataError, RegressoError
from regresso.linalg.dataset import Dataset
from regresso.linalg.factor import SMALLEST
from regresso.runtime.threads import parallel_map

# The default limit on the rounds for one penalty is scikit-learn's.
MAX_ITER = 1000
# Each refinement of an ill-conditioned fit costs a pass over the rows, and there are at most this many.
REFINEMENTS = 3
# NumPy asks for huge pages under arrays of this many bytes or more.
HUGE_PAGES_FROM = 2**22
# Below this many columns a path is mostly Python, and threads would only queue for the interpreter.
THREADED_COLUMNS = 200


def map_problems(work: Callable[[Any], Any], items: Iterable[Any], n_features: int) -> list[Any]:
    return parallel_map(work, items) if n_features >= THREADED_COLUMNS else list(map(work, items))


def check_factors(factors: Any, n_features: int) -> np.ndarray:
    """One finite, non-negative penalty factor per column; None means all ones."""
    if factors is None:
        return np.broadcast_to(1.0, n_features)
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
        """A row per feature and a column per penalty. Rows of zeros take no memory until they are written."""
        coef = _untouched_zeros(self.n_features, len(self.alphas))
        coef[self.columns] = self.values
        return coef

    def sparse_coefficients(self) -> Any:
        rows, places = self.values.nonzero()
        entries = self.values[rows, places], (self.columns[rows], places)
        return sparse.csc_array(entries, shape=(self.n_features, len(self.alphas)))

    def at(self, place: int) -> "Path":
        """The fit at one of the penalties."""
        used, one = self.values[:, place] != 0, slice(place, place + 1)
        return Path(
            self.alphas[one], self.n_features, self.columns[used], self.values[used, one],
            self.intercepts[one], self.gaps[one], self.iterations[one], self.converged[one],
        )  # fmt: skip

    @staticmethod
    def joined(paths: list["Path"]) -> "Path":
        if len(paths) == 1:
            return paths[0]
        alphas, *others = (
            np.concatenate([getattr(path, name) for path in paths])
            for name in ("alphas", "intercepts", "gaps", "iterations", "converged")
        )
        columns = np.unique(np.concatenate([path.columns for path in paths]))
        values = np.zeros((len(columns), len(alphas)))
        end = 0
        for path in paths:
            start, end = end, end + len(path.alphas)
            values[columns.searchsorted(path.columns), start:end] = path.values
        return Path(alphas, paths[0].n_features, columns, values, *others)


def _untouched_zeros(*shape: int) -> np.ndarray:
    """NumPy asks for huge pages under a large array, where one number written would cost 2 MB."""
    if (size := 8 * math.prod(shape)) < HUGE_PAGES_FROM:
        return np.zeros(shape)
    memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # Only some systems have huge pages.
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(memory).reshape(shape)


@dataclass(frozen=True)
class Point:
    """The fit at one penalty, over the columns that its solver held."""

    coef: np.ndarray
    gap: float
    iterations: int
    converged: bool


def feasible_slope(gradient: np.ndarray, positive: bool) -> np.ndarray:
    """How fast the loss falls as a zero coefficient moves, in the best direction that it may take."""
    return gradient if positive else np.abs(gradient)


class Problem(ABC):
    """One dataset with its penalty factors. Each path starts where the last one ended."""

    factors: np.ndarray
    intercept: bool
    positive: bool
    solver: str
    reason: str
    shares_passes = False  # Does `paths` read the data less often than a `path` for each problem would?

    @abstractmethod
    def like(self, data: Dataset) -> "Problem":
        """The same problem with other weights on the rows."""

    @abstractmethod
    def largest_alpha(self) -> float:
        """The least lasso penalty that makes every penalised coefficient zero."""

    @abstractmethod
    def restart(self, coef: np.ndarray) -> None:
        """Continue from `coef`."""

    @abstractmethod
    def path(self, alphas: np.ndarray, l1_ratio: float = 1.0, max_iter: int = MAX_ITER) -> Path:
        """The fits at `alphas`, which descend. `max_iter` bounds the rounds spent on each."""

    @staticmethod
    def paths(problems: list[Any], alphas: np.ndarray, l1_ratio: float, max_iter: int) -> list[Path]:
        """The paths of problems that are alike."""
        return map_problems(
            lambda problem: problem.path(alphas, l1_ratio, max_iter), problems, len(problems[0].factors)
        )

    def refine(self) -> bool:
        """Correct the cross products by the rows' own residuals, if they have lost digits of the last fit."""
        return False

    def refined(self, path: Path, l1_ratio: float, max_iter: int) -> tuple[Path, int]:
        """Refine `path`, which holds only the last fit, if it is ill-conditioned. Return it and the steps taken."""
        steps = 0
        while steps < REFINEMENTS and path.converged[0] and self.refine():
            path = self.path(path.alphas, l1_ratio, max_iter)
            steps += 1
        return path, steps

    def _strongest(self, gradient: np.ndarray) -> float:
        penalised = self.factors > 0
        return float(
            (feasible_slope(gradient, self.positive)[penalised] / self.factors[penalised]).max(initial=0.0)
        )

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
