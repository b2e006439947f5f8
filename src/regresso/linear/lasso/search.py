"""Choosing the lasso's penalty by cross-validation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.moments import FoldMoments, Moments
from regresso.linear.lasso.columns import by_columns, take_columns
from regresso.linear.lasso.elastic_net import (
    TallProblem,
    lasso_problem,
    penalty_grid,
    solve_at,
    suits_moments,
)
from regresso.linear.lasso.problem import MAX_ITER, Path, Problem, map_problems
from regresso.linear.solution import Solution
from regresso.runtime.threads import pieces
from regresso.validation.folds import Splits, affordable_folds, scored_splits

# So many folds may go down the penalties in step, and to stop early they look at the error this often.
MOST_TOGETHER, STRETCH = 20, 4
# The error has turned once the penalty is this many times below the best, and the error this many above.
TURNED_SPAN, TURNED_RISE = 3.0, 1.02
# A grid ends at these shares of its start by default. On wide data, smaller penalties are slow and interpolate.
TALL_GRID_END, WIDE_GRID_END = 1e-4, 1e-2

# A fold's problem, and the held-out mean squared errors of a path.
Fold = tuple[Problem, Callable[[Path], np.ndarray]]


@dataclass(frozen=True)
class LassoSearch:
    """`errors` holds held-out mean squared errors by L1 ratio, penalty and fold; `alphas` the first two.

    `best` indexes both. `path` is that of all rows at the best L1 ratio, and `solution` its best point;
    the solution counts as converged only if every fold did. `fold_paths` are those of the first L1 ratio, if kept.
    """

    l1_ratios: np.ndarray
    alphas: np.ndarray
    errors: np.ndarray
    best: tuple[int, int]
    path: Path
    solution: Solution
    fold_paths: list[Path] = field(default_factory=list, kw_only=True)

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


def _fold_moments(data: Data, splits: Splits) -> FoldMoments | None:
    folds = affordable_folds(data, splits)
    if folds is None:
        return None
    found = folds.moments(data)
    return found if len(found.folds) > 1 else None


def _held_out_error(data: Dataset, test: np.ndarray, path: Path) -> np.ndarray:
    weights = np.ones(len(test)) if data.weights is None else data.weights[test]
    squares = np.zeros(len(path.alphas))
    for piece in pieces(slice(0, len(test)), 8192):
        errors = data.targets[test[piece]] - path.intercepts
        if len(path.columns):
            errors -= take_columns(data.design, path.columns, test[piece]).T @ path.values
        squares += weights[piece] @ np.square(errors)
    return squares / weights.sum()


def _error_from_moments(test: Moments, trained_on: Moments | None, path: Path) -> np.ndarray:
    return test.squared_error(path.coefficients(), trained_on) / test.weight


def _without(data: Dataset, whole: Moments, train: np.ndarray, test: np.ndarray) -> Moments | None:
    """A fold's training moments from those of all rows, where all folds' are too large to hold at once."""
    is_rest = np.array_equal(np.bincount(np.append(train, test)), np.ones(data.n_rows))
    return whole.without(data.restricted(test).moments()) if is_rest and len(test) < len(train) else None


def _fold(data: Data, whole: Problem, moments: Moments | None, pair: tuple[Any, Any]) -> Fold:
    """A fold's problem and the way to score it, from its training and test rows or their moments."""
    train, test = pair
    if not isinstance(train, Moments):
        rows = data.restricted(train)
        if isinstance(data, Dataset) and moments and (shared := _without(data, moments, train, test)):
            problem = TallProblem(rows, shared, whole.factors, whole.intercept, whole.positive)
            return problem, partial(_held_out_error, data, test)
        if isinstance(data, Dataset) and isinstance(rows, Dataset):
            return whole.like(rows), partial(_held_out_error, data, test)
        data, train, test = rows, rows.moments(), data.restricted(test).moments()
    problem = TallProblem(data, train, whole.factors, whole.intercept, whole.positive)
    return problem, partial(_error_from_moments, test, train if whole.intercept else None)


def has_turned(alphas: np.ndarray, errors: np.ndarray) -> bool:
    mean = errors.mean(axis=1)
    best = mean.argmin()
    return bool(alphas[best] >= TURNED_SPAN * alphas[len(mean) - 1] and mean[-1] > TURNED_RISE * mean[best])


def cross_validated_lasso(
    data: Data,
    folds: Splits | FoldMoments,
    factors: Any = None,
    *,
    l1_ratios: Sequence[float] = (1.0,),
    alphas: int | np.ndarray = 100,
    eps: float | None = None,
    intercept: bool = True,
    positive: bool = False,
    max_iter: int = MAX_ITER,
    tol: float | None = None,
    stop_early: bool = False,
    keep_folds: bool = False,
) -> LassoSearch:
    """Fit at the penalty with the least mean held-out error.

    `folds` are labels, a list of training and test rows, or the folds' moments. `alphas` is a list, or the
    length of a grid that ends at `eps` times its start. With `stop_early`, one L1 ratio and up to
    `MOST_TOGETHER` folds, the penalties end where the error has clearly turned upwards.
    """
    if isinstance(data, Dataset) and not isinstance(folds, FoldMoments) and not suits_moments(data):
        data = Dataset(by_columns(data.design), data.targets, data.weights)
    elif not isinstance(folds, FoldMoments):
        folds = _fold_moments(data, folds) or folds
    moments = folds.whole if isinstance(folds, FoldMoments) else None
    if moments is None and isinstance(data, Dataset) and suits_moments(data):
        moments = data.moments()
    whole = lasso_problem(data, factors, moments=moments, intercept=intercept, positive=positive, tol=tol)
    if isinstance(alphas, np.ndarray):
        grids = np.tile(np.sort(alphas)[::-1].astype(np.float64), (len(l1_ratios), 1))
    else:
        largest = whole.largest_alpha()
        eps = eps or (TALL_GRID_END if data.count > data.n_features else WIDE_GRID_END)
        grids = np.array([penalty_grid(largest, ratio, alphas, eps) for ratio in l1_ratios])
    pairs: list[Any] = folds.splits() if isinstance(folds, FoldMoments) else scored_splits(data, folds)
    stop_early &= len(l1_ratios) == 1 and len(pairs) <= MOST_TOGETHER and not whole.shares_passes
    each = partial(map_problems, n_features=data.n_features)
    paths: list[Path] = []
    converged: list[bool] = []
    kept: dict[int, list[Path]] = {id(pair): [] for pair in pairs}

    def errors_in_step(group: list[Any]) -> list[np.ndarray]:
        """For each L1 ratio, by penalty and fold. The pair `None` stands for all rows, and fills `paths`."""
        parts = each(partial(_fold, data, whole, moments), [pair for pair in group if pair])
        problems = [problem for problem, _ in parts] + [whole] * (group[0] is None)
        by_ratio: list[np.ndarray] = []
        for ratio, grid in zip(l1_ratios, grids):
            for problem in problems if by_ratio else ():
                problem.restart(np.zeros(data.n_features))
            errors, stretches = np.empty((0, len(parts))), []
            for stretch in pieces(slice(0, len(grid)), STRETCH if stop_early else len(grid)):
                found = whole.paths(problems, grid[stretch], ratio, max_iter)
                scores = each(lambda job: job[0][1](job[1]), zip(parts, found))
                errors = np.vstack([errors, np.reshape(scores, (len(parts), len(grid[stretch]))).T])
                converged.extend(bool(path.converged.all()) for path in found[: len(parts)])
                stretches += found[len(parts) :]
                for pair, path in zip(filter(None, group), found) if keep_folds and not by_ratio else ():
                    kept[id(pair)].append(path)
                if stop_early and has_turned(grid, errors):
                    break
            by_ratio.append(errors)
            paths.extend([Path.joined(stretches)] if stretches else [])
        return by_ratio

    # Folds that go in step are all in memory at once, so they do only if that saves penalties or passes.
    jobs = [None, *pairs]
    if stop_early or whole.shares_passes:
        scored = [errors_in_step(jobs[group]) for group in pieces(slice(0, len(jobs)), MOST_TOGETHER + 1)]
    else:
        scored = each(errors_in_step, [[job] for job in jobs])
    errors = np.concatenate(scored, axis=-1)
    row, column = map(int, np.unravel_index(errors.mean(axis=2).argmin(), errors.shape[:2]))
    whole.restart(paths[row].at(column).coefficients()[:, 0])
    solution = solve_at(whole, grids[row, column], l1_ratios[row], max_iter)
    evidence = replace(solution.evidence, converged=solution.evidence.converged and all(converged))
    return LassoSearch(
        np.array(l1_ratios), grids[:, : errors.shape[1]], errors, (row, column), paths[row],
        replace(solution, evidence=evidence), fold_paths=[Path.joined(own) for own in kept.values() if own],
    )  # fmt: skip
