"""Four ways to find the held-out root mean squared error of ridge penalties, for one target.

- `leave_one_out` is exact, and costs one decomposition and a pass, but needs independent rows.
- `folds_by_moments` needs only the pass that made the moments, so it suits long tables and streams.
- `folds_by_paths` keeps every digit, and works in the dual where the columns' moments would be too large.
- `folds_by_iteration` decomposes nothing, which suits thousands of sparse columns.
"""

import math
from functools import partial

import numpy as np

from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.moments import FoldMoments, Moments, complements
from regresso.linear.ridge.moments import FoldFit, MomentPath, above_rounding, fold_fit, pooled_errors
from regresso.linear.ridge.path import RidgePath, ridge_path
from regresso.linear.ridge.tuning import COARSE, Scorer, Scores
from regresso.runtime.threads import parallel_map
from regresso.validation.crossing import choices_of_others, crossed_errors
from regresso.validation.curves import pooled
from regresso.validation.folds import Splits, affordable_folds, scored_splits

# Iteration runs as many folds as hold out this many rows, within the limits below: more rows give a steadier
# choice, but each fold costs a fit for every penalty. A standard error needs two folds.
SCORED_ROWS = 8000
FEWEST_ITERATED_FOLDS, MOST_ITERATED_FOLDS = 2, 10


def leave_one_out(path: RidgePath, keep: bool = False) -> Scorer:
    """Each row is predicted from all the others. There are no folds, and so no standard error.

    To be crossed it must `keep` every row's error at every penalty.
    """
    data, kept = path.data, {}

    def score(alphas: np.ndarray) -> Scores:
        out = np.zeros((data.n_rows, len(alphas), 1)) if keep and isinstance(data, Dataset) else None
        squares = np.nan_to_num(path.leave_one_out(alphas, out)[:, 0])  # A single row has no others.
        kept.update({} if out is None else dict(zip(alphas, out[:, :, 0].T)))
        return _beside_fit(path, alphas, np.sqrt(squares / data.weight), np.zeros(len(alphas)))

    def crossed(alphas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        assert isinstance(data, Dataset)
        errors, rows = np.column_stack([kept[alpha] for alpha in alphas]), np.arange(data.n_rows)
        roots = 1.0 if data.weights is None else np.sqrt(data.weights)
        return rows, errors[rows, choices_of_others(np.square(errors))] / roots

    return Scorer(score, path.squares, crossed=crossed if keep else None)


class FoldPaths:
    """For each fold that has rows to score: their numbers, those rows as data, and the path of its training rows."""

    def __init__(self, data: Data, splits: Splits, intercept: bool) -> None:
        splits = scored_splits(data, splits)
        # One pass gives the moments of all folds, which spares each path a pass of its own.
        folds = affordable_folds(data, splits) if data.count > data.n_features else None
        moments = complements(data.fold_moments(folds.labels, folds.count)) if folds else None
        self.paths = [
            ridge_path(data.restricted(train), intercept, moments[fold] if moments else None)
            for fold, (train, _) in enumerate(splits)
        ]
        self.test_rows = [test for _, test in splits]
        self.tests = [data.restricted(rows) for rows in self.test_rows]

    @property
    def test_weights(self) -> np.ndarray:
        return np.array([test.weight for test in self.tests])

    def test_squares(self, alphas: np.ndarray) -> np.ndarray:
        """The first target's weighted sums of squared held-out errors, by fold and penalty."""
        pairs = zip(self.paths, self.tests)
        return np.array([path.squares_on(test, path.coefficients(alphas))[:, 0] for path, test in pairs])


def folds_by_paths(path: RidgePath, splits: Splits) -> Scorer:
    """Each fold has a path of its own. `path` is that of all rows."""
    folds = FoldPaths(path.data, splits, path.centred)

    def score(alphas: np.ndarray) -> Scores:
        return _beside_fit(path, alphas, *pooled(folds.test_squares(alphas), folds.test_weights))

    return Scorer(score, path.squares)


def _beside_fit(path: RidgePath, alphas: np.ndarray, rmse: np.ndarray, stderr: np.ndarray) -> Scores:
    """Held-out errors, with the training error and the coefficients' norm of the fit to all rows."""
    train_rmse = np.sqrt(path.squared_errors(alphas)[:, 0] / path.data.weight)
    norms = np.linalg.norm(path.coefficients(alphas)[:, :, 0], axis=0)
    return Scores(train_rmse, rmse, stderr, norms)


def moment_spectrum(moments: Moments, intercept: bool) -> np.ndarray:
    """The design's squared singular values, without those that are only rounding."""
    squares = np.linalg.eigvalsh((moments if intercept else moments.about_zero()).xx)
    return squares[above_rounding(squares)]


def folds_by_moments(
    folds: FoldMoments, intercept: bool, rows: tuple[Dataset, Splits] | None = None
) -> Scorer:
    """Each fold is both fitted and scored from moments. To be crossed it needs the `rows` and their folds."""
    spectrum = moment_spectrum(folds.whole, intercept)
    splits = folds.splits()
    paths = [MomentPath(train if intercept else train.about_zero()) for train, _ in splits]

    def fits(alphas: np.ndarray) -> list[FoldFit]:
        return [fold_fit(*split, path.coefficients(alphas), intercept) for split, path in zip(splits, paths)]

    def crossed(alphas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        def fit_of(fold: int, at: int) -> tuple[np.ndarray, float]:
            coef, mean = paths[fold].coefficients(alphas[at : at + 1])[:, 0], splits[fold][0].mean
            return coef, intercept * (mean[-1] - mean[:-1] @ coef)

        assert rows is not None
        squares = np.array([fit.test_squares for fit in fits(alphas)])
        return crossed_errors(rows[0], [test for _, test in rows[1]], squares, fit_of)

    return Scorer(
        lambda alphas: Scores(*pooled_errors(fits(alphas))), spectrum, crossed=crossed if rows else None
    )


def orthogonal_spectrum(data: Dataset, intercept: bool) -> np.ndarray:
    """The spectrum that a sparse design would have if its columns were orthogonal, as a column's levels are."""
    weights = np.ones(data.n_rows) if data.weights is None else data.weights
    matrix = data.design.block(slice(0, data.n_rows))
    squares = weights @ (matrix * matrix) - intercept * (weights @ matrix) ** 2 / data.weight
    return squares[above_rounding(squares)]


def folds_by_iteration(data: Dataset, splits: Splits, intercept: bool) -> Scorer:
    """Conjugate gradients fit each penalty on a few of the folds: the last, which in time have most past."""
    from regresso.linear.least_squares.iterative import iterative_least_squares

    weights = np.ones(data.n_rows) if data.weights is None else data.weights
    splits = scored_splits(data, splits)
    wanted = math.ceil(SCORED_ROWS / len(splits[-1][1]))
    used = splits[-min(max(wanted, FEWEST_ITERATED_FOLDS), MOST_ITERATED_FOLDS) :]

    kept: dict[tuple[int, float], tuple[float, np.ndarray, float]] = {}

    def fit(alphas: np.ndarray, fold: int) -> FoldFit:
        train, test = used[fold]
        training = data.restricted(train)
        train_squares, test_squares, norms = np.empty((3, len(alphas)))
        for at, alpha in enumerate(alphas):
            solution = iterative_least_squares(training, alpha, intercept=intercept)
            errors = data.targets - data.design.matvec(solution.coef) - solution.intercept
            squares = weights * np.square(errors[:, 0])
            train_squares[at] = squares[train].sum()
            test_squares[at] = squares[test].sum()
            norms[at] = np.linalg.norm(solution.coef)
            kept[fold, alpha] = test_squares[at], solution.coef[:, 0], solution.intercept[0]
        return FoldFit(train_squares, test_squares, norms, weights[train].sum(), weights[test].sum())

    def score(alphas: np.ndarray) -> Scores:
        return Scores(*pooled_errors(parallel_map(partial(fit, alphas), range(len(used)))))

    def crossed(alphas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        squares = np.array([[kept[fold, alpha][0] for alpha in alphas] for fold in range(len(used))])
        tests = [test for _, test in used]
        return crossed_errors(data, tests, squares, lambda fold, at: kept[fold, alphas[at]][1:])

    # The columns are levels and standardised numbers, whose sums of squares run from one row's weight to all.
    return Scorer(score, np.array([data.weight / data.count, data.weight]), COARSE, crossed)
