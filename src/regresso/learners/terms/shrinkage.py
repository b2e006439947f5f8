"""Ridge and the lasso on a table's terms, with their penalty chosen by cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from regresso.data.rows import Response, Rows
from regresso.learners.formula.degrees import tuning_folds
from regresso.learners.options import Options
from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.designs.design import SparseDesign
from regresso.linalg.moments import FoldMoments, Moments
from regresso.linear.least_squares.direct import least_squares
from regresso.linear.ridge.path import RidgePath, ridge_path
from regresso.linear.ridge.search import fold_paths, grow_grid
from regresso.linear.solution import Solution
from regresso.runtime.threads import parallel_map
from regresso.terms.term import Term
from regresso.validation.curves import Curve, choose, fold_errors, pooled
from regresso.validation.folds import Folds

# Past this many columns, mostly of levels, decomposing their cross products costs more than iterating.
DECOMPOSED_COLUMNS = 1000
SCORED_ROWS = 8000
# With this many rows, and so many to a column, folds choose as well as leave-one-out and need only their moments.
MANY_ROWS, MANY_TO_A_COLUMN = 20_000, 50


@dataclass(frozen=True)
class Shrunk:
    """`freedom` does not count the intercept. `moments` are the data's, if they were made."""

    solution: Solution
    penalty: float
    freedom: float
    curve: Curve | None = None
    moments: Moments | None = None


def _freedom(squares: np.ndarray, alpha: float) -> float:
    squares = squares[squares > 1e-13 * squares.max(initial=0.0)]
    return float((squares / (squares + alpha)).sum())


@dataclass
class Shrinkage:
    """`data` is that of the `rows`, with these `terms` and this `response`. A `penalty` of None is tuned."""

    data: Data
    rows: Rows
    terms: list[Term]
    response: Response
    options: Options
    intercept: bool

    def __post_init__(self) -> None:
        """Solvers for many columns come back to the design very often, so it is computed only once."""
        data, self._is_tall = self.data, self.data.count >= 20 * self.data.n_features
        if isinstance(data, Dataset):
            is_sparse = not isinstance(data.design.block(slice(0, 1)), np.ndarray)
            if is_sparse or not self._is_tall:
                self.data = Dataset(data.design.block(slice(0, data.n_rows)), data.targets, data.weights)

    def _folds(self) -> Folds:
        return tuning_folds(self.rows, self.options, self.data.n_features)

    def _fold_moments(self) -> FoldMoments:
        return self.rows.fold_moments(self.terms, self.response, self._folds())

    def _curve(self, alphas: np.ndarray, errors: np.ndarray) -> Curve:
        """Of errors that differ only by rounding, the one with the largest penalty is chosen."""
        best = choose(errors[1], errors[2], self.options.one_se, floor=1e-10 * errors[1].min())
        return Curve.of("penalty", alphas, errors, best)

    def ridge(self, penalty: float | None) -> Shrunk:
        data = self.data
        if not self.rows.can_fold():
            return self._ridge_by_path(penalty)
        is_large = min(data.count, data.n_features) > DECOMPOSED_COLUMNS
        if (
            is_large
            and isinstance(data, Dataset)
            and data.design.is_sparse
            and isinstance(data.design, SparseDesign)
        ):
            return self._ridge_by_iteration(data, penalty)
        has_many = data.count > max(MANY_ROWS, MANY_TO_A_COLUMN * data.n_features)
        if self.rows.whole or (has_many and self.options.folds != "loo"):
            return self._ridge_by_moments(penalty)
        return self._ridge_by_path(penalty)

    def _ridge_by_moments(self, penalty: float | None) -> Shrunk:
        data, curve = self.data, None
        if penalty is None:
            folds = self._fold_moments()
            alphas = 10 ** np.arange(np.ceil(np.log10(data.count)) + 4, -8, -0.25)
            curve = self._curve(
                alphas, fold_errors(folds.splits(), np.arange(data.n_features), alphas, self.intercept)
            )
        moments, alpha = folds.whole if curve else data.moments(), (curve.chosen if curve else penalty) or 0.0
        solution = least_squares(data, alpha, intercept=self.intercept, moments=moments)
        squares = np.linalg.eigvalsh((moments if self.intercept else moments.about_zero()).xx)
        return Shrunk(solution, alpha, _freedom(squares, alpha), curve, moments)

    def _ridge_by_path(self, penalty: float | None) -> Shrunk:
        """By exact leave-one-out where rows are independent, and otherwise by the rows' folds."""
        path, curve, stderrs = ridge_path(self.data, self.intercept), None, dict[float, float]()
        if penalty is None:
            errors = self._path_errors(path)

            def losses(grid: np.ndarray) -> np.ndarray:
                rmse, stderr = errors(grid)
                stderrs.update(zip(grid.tolist(), stderr))
                return rmse[:, None]

            alphas, found = (values[::-1] for values in grow_grid(losses, path.squares))
            trained = np.sqrt(path.squared_errors(alphas)[:, 0] / self.data.count)
            norms = np.linalg.norm(path.coefficients(alphas)[:, :, 0], axis=0)
            curve = self._curve(
                alphas, np.array([trained, found[:, 0], [stderrs[a] for a in alphas.tolist()], norms])
            )
        alpha = (curve.chosen if curve else penalty) or 0.0
        freedom = float(path.degrees_of_freedom(np.array([alpha]))[0]) - self.intercept
        return Shrunk(path.solve(alpha), alpha, freedom, curve)

    def _path_errors(self, path: RidgePath) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
        """From penalties to their RMSEs and the standard errors of those."""
        rows, options, data = self.rows, self.options, self.data
        independent = rows.groups is None and rows.times is None
        if not rows.can_fold() or (independent and not options.one_se and options.folds in (None, "loo")):
            return lambda alphas: (
                np.sqrt(np.nan_to_num(path.leave_one_out(alphas)[:, 0]) / data.count),
                0 * alphas,
            )
        splits = list(self._folds())
        paths, tests = fold_paths(data, splits, self.intercept), [data.restricted(test) for _, test in splits]

        def by_folds(alphas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            squares = [
                own.squares_on(test, own.coefficients(alphas))[:, 0] for own, test in zip(paths, tests)
            ]
            return pooled(np.array(squares), np.array([test.weight for test in tests]))

        return by_folds

    def _ridge_by_iteration(self, data: Dataset, penalty: float | None) -> Shrunk:
        """The degrees of freedom are those of orthogonal columns, which the levels of one column are."""
        weights = np.ones(data.n_rows) if data.weights is None else data.weights
        curve = self._iterated_curve(data, weights) if penalty is None else None
        alpha, matrix = (curve.chosen if curve else penalty) or 0.0, data.design.block(slice(0, data.n_rows))
        squares = weights @ (matrix * matrix) - self.intercept * (weights @ matrix) ** 2 / data.weight
        solution = least_squares(data, alpha, intercept=self.intercept)
        return Shrunk(solution, alpha, min(_freedom(squares, alpha), data.count - 1), curve)

    def _iterated_curve(self, data: Dataset, weights: np.ndarray) -> Curve:
        """By as many folds as score enough rows, lowering the penalty until the error has turned."""
        from regresso.linear.least_squares.iterative import iterative_least_squares

        splits = list(self._folds())[::-1]
        splits = splits[: max(2, -(-SCORED_ROWS // len(splits[0][1])))][:10]

        def of_fold(alpha: float, split: tuple[np.ndarray, np.ndarray]) -> list[float]:
            fit = iterative_least_squares(data.restricted(split[0]), alpha, intercept=self.intercept)
            squares = weights * np.square(data.targets - data.design.matvec(fit.coef) - fit.intercept)[:, 0]
            return [*(squares[rows].sum() for rows in split), float(np.linalg.norm(fit.coef))]

        sizes = np.array([[weights[rows].sum() for rows in split] for split in splits]).T
        alphas, found = 10 ** np.arange(np.ceil(np.log10(data.count)) + 1, -3, -0.5), []
        for alpha in alphas:
            trained, tested, norms = np.array(parallel_map(partial(of_fold, alpha), splits)).T
            found.append([pooled(trained, sizes[0])[0], *pooled(tested, sizes[1]), norms.mean()])
            if alpha < 1 and np.argmin([errors[1] for errors in found]) < len(found) - 2:
                break
        return self._curve(alphas[: len(found)], np.array(found).T)

    def lasso(self, penalty: float | None) -> Shrunk:
        from regresso.linear.lasso.elastic_net import elastic_net

        if penalty is None and not self.rows.can_fold():
            return Shrunk(least_squares(self.data, 1e12, intercept=self.intercept), 0.0, 0)
        curve, solution, moments = self._lasso_curve() if penalty is None else (None, None, None)
        alpha = (curve.chosen if curve else penalty) or 0.0
        solution = solution or elastic_net(self.data, alpha, intercept=self.intercept)
        return Shrunk(solution, alpha, int(np.count_nonzero(solution.coef)), curve, moments)

    def _lasso_curve(self) -> tuple[Curve, Solution | None, Moments | None]:
        """With the solution at the chosen penalty, and the data's moments, if the search made them."""
        from regresso.linear.lasso.search import cross_validated_lasso

        data, folds = self.data, self._folds()
        reduced = self._fold_moments() if self.rows.whole else None
        given = reduced or (list(folds) if folds.forward else folds.labels)
        # With many columns the path's far end is slow and seldom wanted. Rare levels, though, want a tiny penalty.
        for eps in (1e-4, 1e-7) if data.count > data.n_features else (1e-3,):
            search = cross_validated_lasso(
                data, given, eps=eps, intercept=self.intercept, stop_early=not self._is_tall
            )
            alphas, mean, spread = search.curve()
            if search.best[1] < len(alphas) - 3 or mean[-10:].max() < 1.001 * mean[-1]:
                break
        coef, sample = search.path.coefficients(), self.rows.sample(20_000)
        own = sample.dataset(self.terms, self.response)
        trained = sample.shares() @ np.square(own.targets - own.design.matvec(coef) - search.path.intercepts)
        errors = [trained**0.5, mean**0.5, spread / (2 * mean**0.5 + 1e-300), np.linalg.norm(coef, axis=0)]
        curve = self._curve(alphas, np.array(errors))
        return (
            curve,
            search.solution if curve.chosen == search.alpha else None,
            reduced.whole if reduced else None,
        )
