"""Choosing the lasso's penalty by cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regresso.errors import DataError
from regresso.linalg.dataset import Dataset
from regresso.linalg.moments import Moments, complements, total
from regresso.linalg.threads import parallel_map, pieces
from regresso.linear.lasso import lasso_problem, penalty_grid, solve_at, suits_moments
from regresso.linear.lasso_columns import by_columns, take_columns
from regresso.linear.lasso_problem import MAX_ITER, Path
from regresso.linear.ridge_search import Split, partition_labels
from regresso.linear.solution import Solution

# The moments of all folds are held at once up to this many cells.
MOST_CELLS = 2**25
# Below this many columns a fold is mostly Python, and threads would only queue for the interpreter.
THREADED_COLUMNS = 200


@dataclass(frozen=True)
class LassoSearch:
    """`errors` holds held-out mean squared errors by L1 ratio, penalty and fold; `alphas` the first two.

    `best` indexes both. `path` is that of all rows at the best L1 ratio, and `solution` its best point;
    the solution counts as converged only if every fold did.
    """

    l1_ratios: np.ndarray
    alphas: np.ndarray
    errors: np.ndarray
    best: tuple[int, int]
    path: Path
    solution: Solution

    @property
    def alpha(self) -> float:
        return float(self.alphas[self.best])

    def curve(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At the best L1 ratio: the penalties, the mean error over folds and its standard error."""
        return self.alphas[self.best[0]], *mean_and_error(self.errors[self.best[0]])

    @property
    def alpha_1se(self) -> float:
        """The largest penalty whose error is within one standard error of the least."""
        alphas, mean, error = self.curve()
        return float(alphas[np.argmax(mean <= (mean + error)[self.best[1]])])


def mean_and_error(errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return errors.mean(axis=1), errors.std(axis=1) / max(errors.shape[1] - 1, 1) ** 0.5


def scored_splits(data: Dataset, folds: np.ndarray | Sequence[Split]) -> list[Split]:
    """Training and test rows, from labels or as given, without the folds that have nothing to score."""
    if isinstance(folds, np.ndarray):
        folds = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(folds.max() + 1)]
    splits = [(np.asarray(train), np.asarray(test)) for train, test in folds]
    if data.weights is not None:
        splits = [(train, test[data.weights[test] > 0]) for train, test in splits]
    splits = [split for split in splits if len(split[1])]
    if not splits or not all(len(train) for train, _ in splits):
        raise DataError("Cross-validation needs training rows and test rows in each fold; check the folds.")
    return splits


def _labels(folds: np.ndarray | Sequence[Split], n_rows: int) -> np.ndarray | None:
    return folds if isinstance(folds, np.ndarray) else partition_labels(folds, n_rows)


def _held_out_error(data: Dataset, path: Path, test: np.ndarray) -> np.ndarray:
    weights = np.ones(len(test)) if data.weights is None else data.weights[test]
    squares = np.zeros(len(path.alphas))
    for piece in pieces(slice(0, len(test)), 8192):
        errors = data.targets[test[piece]] - path.intercepts
        if len(path.columns):
            errors -= take_columns(data.design, path.columns, test[piece]).T @ path.values
        squares += weights[piece] @ np.square(errors)
    return squares / weights.sum()


def cross_validated_lasso(
    data: Dataset,
    folds: np.ndarray | Sequence[Split],
    factors: Any = None,
    *,
    l1_ratios: Sequence[float] = (1.0,),
    alphas: int | np.ndarray = 100,
    eps: float | None = None,
    intercept: bool = True,
    positive: bool = False,
    max_iter: int = MAX_ITER,
) -> LassoSearch:
    """Fit at the penalty with the least mean held-out error.

    `folds` is an array of each row's fold, counted from 0, or a list of training and test rows. `alphas`
    is a list, or the length of a grid that ends at `eps` times its start: 1e-4 on tall data, 1e-2 on wide.
    """
    options: dict[str, Any] = {"intercept": intercept, "positive": positive}
    tall = suits_moments(data)
    data = data if tall else Dataset(by_columns(data.design), data.targets, data.weights)
    parts: list[Moments] = []
    labels = _labels(folds, data.n_rows) if tall else None
    if labels is not None and (count := int(labels.max()) + 1) * data.n_features**2 < MOST_CELLS:
        parts = [part for part in data.fold_moments(labels, count) if part.count]
    problem = lasso_problem(data, factors, moments=total(parts) if parts else None, **options)
    if isinstance(alphas, np.ndarray):
        grids = np.tile(np.sort(alphas)[::-1].astype(np.float64), (len(l1_ratios), 1))
    else:
        largest, eps = problem.largest_alpha(), eps or (1e-4 if data.count > data.n_features else 1e-2)
        grids = np.array([penalty_grid(largest, ratio, alphas, eps) for ratio in l1_ratios])

    def score(fold: tuple[Any, Any]) -> tuple[list[np.ndarray], bool]:
        train, test = fold
        by_moments = isinstance(train, Moments)
        rows = data if by_moments else data.restricted(train)
        part = lasso_problem(rows, factors, moments=train if by_moments else None, **options)
        errors: list[np.ndarray] = []
        converged = True
        for ratio, grid in zip(l1_ratios, grids):
            if errors:
                part.restart(np.zeros(data.n_features))
            path = part.path(grid, ratio, max_iter)
            converged &= bool(path.converged.all())
            errors.append(
                test.squared_error(path.coefficients(), train if intercept else None) / test.weight
                if by_moments
                else _held_out_error(data, path, test)
            )
        return errors, converged

    pairs: list[Any] = list(zip(complements(parts), parts)) if len(parts) > 1 else scored_splits(data, folds)
    scored = parallel_map(score, pairs) if data.n_features >= THREADED_COLUMNS else list(map(score, pairs))
    errors = np.stack([errors for errors, _ in scored], axis=-1)
    row, column = map(int, np.unravel_index(errors.mean(axis=2).argmin(), grids.shape))
    path = problem.path(grids[row], l1_ratios[row], max_iter)
    problem.restart(path.coefficients()[:, column])
    solution = solve_at(problem, grids[row, column], l1_ratios[row], max_iter)
    converged = solution.evidence.converged and all(done for _, done in scored)
    solution = replace(solution, evidence=replace(solution.evidence, converged=converged))
    return LassoSearch(np.array(l1_ratios), grids, errors, (row, column), path, solution)
