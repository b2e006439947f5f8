"""Ridge and the lasso on a table's terms, with their penalty chosen by cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.designs.design import SparseDesign
from regresso.linalg.moments import FoldMoments, Moments
from regresso.linear.least_squares.direct import least_squares
from regresso.linear.ridge import scorers
from regresso.linear.ridge.path import ridge_path
from regresso.linear.ridge.tuning import Scorer, tune
from regresso.linear.solution import Solution
from regresso.validation.crossing import CrossedErrors, crossed_errors
from regresso.validation.curves import Curve, choose
from regresso.validation.folds import Folds, Splits

if TYPE_CHECKING:
    from regresso.linear.lasso.search import LassoSearch

# Past this many columns, mostly of levels, decomposing their cross products costs more than iterating.
DECOMPOSED_COLUMNS = 1000
# With this many rows, and so many to a column, folds choose as well as leave-one-out and need only their moments.
MANY_ROWS, MANY_TO_A_COLUMN = 20_000, 50
# With this many rows to a column, the solvers work from moments, and so do not come back to the design.
TALL_ROWS_TO_A_COLUMN = 20
# Errors within this share of the least differ only by rounding, and the largest of their penalties is chosen.
TIES = 1e-10
# The lasso's grid ends at these shares of the penalty that empties the model. With many columns the far end
# is slow and seldom wanted. Rare levels, though, want a tiny penalty, so with few the grid may be lengthened.
GRID_ENDS_WHEN_WIDE = (1e-3,)
GRID_ENDS_WHEN_TALL = (1e-4, 1e-7)
# It is lengthened if the best is among its last few penalties, and its tail's error still falls by this factor.
LAST_FEW, TAIL, STILL_FALLING = 3, 10, 1.001
# Training errors are only drawn, and so many rows give them well enough.
TRAINING_ERROR_ROWS = 20_000
# A ridge penalty this large leaves little but the intercept, which is the model for rows too few to divide.
EMPTYING_PENALTY = 1e12


@dataclass(frozen=True)
class Tuning:
    """What choosing a penalty needs to know about the rows. Each function is called only if it is needed."""

    folds: Callable[[], Folds] | None  # Of the rows in memory; None if they cannot be divided.
    moments: Callable[[], FoldMoments]  # Of those folds over all rows, in one pass, also for a stream.
    sample: Callable[[], Dataset]  # Up to 20,000 rows, for training errors.
    independent: bool  # The rows have no groups and no time.
    asked: int | str | None  # The user's `folds`: a count, "loo" or None.
    one_se: bool
    crosses: bool = False  # The folds are to give held-out errors too.


@dataclass(frozen=True)
class Shrunk:
    """`freedom` does not count the intercept. `moments` are the data's, if they were made."""

    solution: Solution
    penalty: float
    freedom: float
    curve: Curve | None = None
    moments: Moments | None = None
    crossed: CrossedErrors | None = None


def _is_tall(data: Data) -> bool:
    return data.count >= TALL_ROWS_TO_A_COLUMN * data.n_features


def stored(data: Data) -> Data:
    """Solvers for many columns come back to the design very often, so it is computed only once."""
    if not isinstance(data, Dataset):
        return data
    is_dense = isinstance(data.design.block(slice(0, 1)), np.ndarray)
    if is_dense and _is_tall(data):
        return data
    return data.with_design(data.design.block(slice(0, data.n_rows)))


def ridge(data: Data, penalty: float | None, intercept: bool, tuning: Tuning) -> Shrunk:
    """Ridge at `penalty` or, if that is None, at the one with the least held-out error."""
    data = stored(data)
    if tuning.folds is None:
        return _ridge_by_path(data, penalty, intercept, tuning)
    if not isinstance(data, Dataset):
        return _ridge_by_moments(data, penalty, intercept, tuning)
    is_sparse = isinstance(data.design, SparseDesign) and data.design.is_sparse
    if is_sparse and min(data.count, data.n_features) > DECOMPOSED_COLUMNS:
        return _ridge_by_iteration(data, penalty, intercept, tuning)
    if data.count > max(MANY_ROWS, MANY_TO_A_COLUMN * data.n_features) and tuning.asked != "loo":
        return _ridge_by_moments(data, penalty, intercept, tuning)
    return _ridge_by_path(data, penalty, intercept, tuning)


def _tuned(scorer: Scorer, tuning: Tuning) -> tuple[float, Curve, CrossedErrors | None]:
    tuned = tune(scorer, one_se=tuning.one_se, ties=TIES)
    crossed = partial(scorer.crossed, tuned.alphas) if scorer.crossed and tuning.crosses else None
    return float(tuned.alphas[tuned.best[0]]), tuned.curve(), crossed


def _freedom(spectrum: np.ndarray, penalty: float) -> float:
    return float((spectrum / (spectrum + penalty)).sum())


def _ridge_by_path(data: Data, penalty: float | None, intercept: bool, tuning: Tuning) -> Shrunk:
    """Tune by exact leave-one-out, unless the rows' dependence or the user's options call for folds."""
    path = ridge_path(data, intercept)
    curve = crossed = None
    if penalty is None:
        suits_loo = tuning.independent and not tuning.one_se and tuning.asked in (None, "loo")
        if tuning.folds is None or suits_loo:
            scorer = scorers.leave_one_out(path, keep=tuning.crosses)
        else:
            scorer = scorers.folds_by_paths(path, tuning.folds())
        penalty, curve, crossed = _tuned(scorer, tuning)
    return Shrunk(path.solve(penalty), penalty, _freedom(path.squares, penalty), curve, crossed=crossed)


def _ridge_by_moments(data: Data, penalty: float | None, intercept: bool, tuning: Tuning) -> Shrunk:
    curve = crossed = None
    if penalty is None:
        folds = tuning.moments()
        rows = (
            (data, tuning.folds()) if isinstance(data, Dataset) and tuning.folds and tuning.crosses else None
        )
        scorer = scorers.folds_by_moments(folds, intercept, rows)
        penalty, curve, crossed = _tuned(scorer, tuning)
        moments = folds.whole
        spectrum = scorer.spectrum
    else:
        moments = data.moments()
        spectrum = scorers.moment_spectrum(moments, intercept)
    solution = least_squares(data, penalty, intercept=intercept, moments=moments)
    return Shrunk(solution, penalty, _freedom(spectrum, penalty), curve, moments, crossed)


def _ridge_by_iteration(data: Dataset, penalty: float | None, intercept: bool, tuning: Tuning) -> Shrunk:
    """Nothing is decomposed, so the degrees of freedom are those of orthogonal columns."""
    curve = crossed = None
    if penalty is None:
        assert tuning.folds is not None
        penalty, curve, crossed = _tuned(scorers.folds_by_iteration(data, tuning.folds(), intercept), tuning)
    freedom = min(_freedom(scorers.orthogonal_spectrum(data, intercept), penalty), data.count - 1)
    return Shrunk(least_squares(data, penalty, intercept=intercept), penalty, freedom, curve, crossed=crossed)


def lasso(data: Data, penalty: float | None, intercept: bool, tuning: Tuning) -> Shrunk:
    """The lasso at `penalty` or, if that is None, at the one with the least held-out error."""
    from regresso.linear.lasso.elastic_net import elastic_net

    data = stored(data)
    solution = curve = moments = crossed = None
    if penalty is None:
        if tuning.folds is None:
            return Shrunk(least_squares(data, EMPTYING_PENALTY, intercept=intercept), 0.0, 0)
        folds = tuning.folds() if isinstance(data, Dataset) else tuning.moments()
        search = _lasso_search(data, folds, intercept, tuning.crosses)
        if tuning.crosses and isinstance(data, Dataset) and isinstance(folds, Folds):
            crossed = partial(_crossed_lasso, data, folds, search)
        curve = _lasso_curve(search, tuning)
        penalty = curve.chosen or 0.0
        solution = search.solution if penalty == search.alpha else None
        moments = folds.whole if isinstance(folds, FoldMoments) else None
    solution = solution or elastic_net(data, penalty, intercept=intercept)
    return Shrunk(solution, penalty, int(np.count_nonzero(solution.coef)), curve, moments, crossed)


def _lasso_search(data: Data, folds: Splits | FoldMoments, intercept: bool, keep: bool) -> "LassoSearch":
    from regresso.linear.lasso.search import cross_validated_lasso

    for end in GRID_ENDS_WHEN_TALL if data.count > data.n_features else GRID_ENDS_WHEN_WIDE:
        search = cross_validated_lasso(
            data, folds, eps=end, intercept=intercept, stop_early=not _is_tall(data), keep_folds=keep
        )
        alphas, errors, _ = search.curve()
        is_inside = search.best[1] < len(alphas) - LAST_FEW
        if is_inside or errors[-TAIL:].max() < STILL_FALLING * errors[-1]:
            break
    return search


def _crossed_lasso(data: Dataset, folds: Folds, search: "LassoSearch") -> tuple[np.ndarray, np.ndarray]:
    def fit_of(fold: int, at: int) -> tuple[np.ndarray, float]:
        fit = search.fold_paths[fold].at(at)
        return fit.coefficients()[:, 0], fit.intercepts[0]

    return crossed_errors(data, [test for _, test in folds], search.errors[0].T, fit_of)


def _lasso_curve(search: "LassoSearch", tuning: Tuning) -> Curve:
    """The search's mean squared errors as root mean squared ones, beside those of the fits on a sample."""
    alphas, mean_squares, their_stderr = search.curve()
    rmse = np.sqrt(mean_squares)
    stderr = their_stderr / (2 * rmse + 1e-300)
    coef = search.path.coefficients()
    sample = tuning.sample()
    residuals = sample.targets - sample.design.matvec(coef) - search.path.intercepts
    weights = np.ones(sample.n_rows) if sample.weights is None else sample.weights
    train_rmse = np.sqrt(weights @ np.square(residuals) / sample.weight)
    best = choose(rmse, stderr, tuning.one_se, floor=TIES * rmse.min())
    return Curve.of(
        "penalty", alphas, np.array([train_rmse, rmse, stderr, np.linalg.norm(coef, axis=0)]), best
    )


SOLVERS = {"ridge": ridge, "lasso": lasso}
