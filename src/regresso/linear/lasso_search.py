"""Choosing the lasso's penalty by cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regresso.linalg.data import Data
from regresso.linalg.dataset import Dataset
from regresso.linalg.moments import FoldMoments, Moments
from regresso.linalg.threads import parallel_map, pieces
from regresso.linear.lasso import lasso_problem, penalty_grid, solve_at, suits_moments
from regresso.linear.lasso_columns import by_columns, take_columns
from regresso.linear.lasso_problem import MAX_ITER, Path
from regresso.linear.ridge_search import Split, partition_labels, scored_splits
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


def _fold_moments(data: Data, folds: np.ndarray | Sequence[Split]) -> FoldMoments | None:
    labels = folds if isinstance(folds, np.ndarray) else partition_labels(folds, data.n_rows)
    if labels is None or (count := int(labels.max()) + 1) * data.n_features**2 >= MOST_CELLS:
        return None
    found = FoldMoments(data.fold_moments(labels, count))
    return found if len(found.folds) > 1 else None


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
    data: Data,
    folds: np.ndarray | Sequence[Split] | FoldMoments,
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

    `folds` is an array of each row's fold, counted from 0, a list of training and test rows, or the folds'
    moments. `alphas` is a list, or the length of a grid that ends at `eps` times its start: 1e-4 on tall data,
    1e-2 on wide.
    """
    options: dict[str, Any] = {"intercept": intercept, "positive": positive}
    if isinstance(data, Dataset) and not isinstance(folds, FoldMoments) and not suits_moments(data):
        data = Dataset(by_columns(data.design), data.targets, data.weights)
    elif not isinstance(folds, FoldMoments):
        folds = _fold_moments(data, folds) or folds
    moments = folds.whole if isinstance(folds, FoldMoments) else None
    problem = lasso_problem(data, factors, moments=moments, **options)
    if isinstance(alphas, np.ndarray):
        grids = np.tile(np.sort(alphas)[::-1].astype(np.float64), (len(l1_ratios), 1))
    else:
        largest, eps = problem.largest_alpha(), eps or (1e-4 if data.count > data.n_features else 1e-2)
        grids = np.array([penalty_grid(largest, ratio, alphas, eps) for ratio in l1_ratios])

    def score(fold: tuple[Any, Any]) -> tuple[list[np.ndarray], bool]:
        train, test = fold
        rows = data
        if not isinstance(train, Moments):
            rows = data.restricted(train)
            train, test = (
                (None, test)
                if isinstance(data, Dataset)
                else (rows.moments(), data.restricted(test).moments())
            )
        part = lasso_problem(rows, factors, moments=train, **options)
        errors: list[np.ndarray] = []
        converged = True
        for ratio, grid in zip(l1_ratios, grids):
            if errors:
                part.restart(np.zeros(data.n_features))
            path = part.path(grid, ratio, max_iter)
            converged &= bool(path.converged.all())
            errors.append(
                _held_out_error(data, path, test)
                if train is None and isinstance(data, Dataset)
                else test.squared_error(path.coefficients(), train if intercept else None) / test.weight
            )
        return errors, converged

    pairs: list[Any] = folds.splits() if isinstance(folds, FoldMoments) else scored_splits(data, folds)
    scored = parallel_map(score, pairs) if data.n_features >= THREADED_COLUMNS else list(map(score, pairs))
    errors = np.stack([errors for errors, _ in scored], axis=-1)
    row, column = map(int, np.unravel_index(errors.mean(axis=2).argmin(), grids.shape))
    path = problem.path(grids[row], l1_ratios[row], max_iter)
    problem.restart(path.coefficients()[:, column])
    solution = solve_at(problem, grids[row, column], l1_ratios[row], max_iter)
    converged = solution.evidence.converged and all(done for _, done in scored)
    solution = replace(solution, evidence=replace(solution.evidence, converged=converged))
    return LassoSearch(np.array(l1_ratios), grids, errors, (row, column), path, solution)
