"""`RidgeCV`."""

from collections.abc import Callable
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import check_scoring
from sklearn.utils.validation import check_is_fitted

from regresso.checks import check_choice, check_number
from regresso.errors import RegressoError
from regresso.estimators.base import LinearRegressor
from regresso.estimators.inputs.folds import folds_of
from regresso.estimators.linear.grid_ends import warn_at_end
from regresso.estimators.linear.least_squares import ridge_per_target
from regresso.estimators.linear.path_plots import NAMED_LINES, plot_curve, plot_path
from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.moments import Moments
from regresso.linear.lasso.columns import take_columns
from regresso.linear.least_squares.direct import least_squares
from regresso.linear.ridge.path import RidgePath, ridge_path
from regresso.linear.ridge.scorers import FoldPaths
from regresso.linear.ridge.tuning import Scorer, Scores, tune
from regresso.runtime.devices import to_host
from regresso.validation.folds import Splits

# Maps penalties to scikit-learn's scores, where greater is better: a row for each penalty, and a column for
# each target or one for all. Where there are folds, they are an axis before those.
Scoring = Callable[[np.ndarray], np.ndarray]
# The fit keeps no rows, so it must keep the path to draw it. To cost little beside the fit, that has only so many
# columns, and fewer if many targets would take it past so many cells.
PATH_COLUMNS, PATH_CELLS = 500, 2**20


class _Predictions(RegressorMixin, BaseEstimator):
    """Lets a scorer judge predictions that are already made."""

    def predict(self, predictions: np.ndarray) -> np.ndarray:
        return predictions


class RidgeCV(LinearRegressor):
    """`Ridge` with `alpha` chosen by cross-validation, all penalties coming from one decomposition.

    `alphas=None` starts a grid from the data's own scale and grows it until the best penalty is inside;
    a grid that you give is kept, with a warning if the best is at its end. `cv` is None for exact leave-one-out,
    `"gcv"` for generalised cross-validation, or anything that scikit-learn takes. With `positive=True` each penalty
    needs its own fit, and `cv=None` means 5 folds. `gcv_mode` is accepted for scikit-learn's sake.

    Attributes beyond scikit-learn's: `alphas_`, the grid that was scored, `scores_` and `evidence_`. `coef_path_`
    has a column for each of `alphas_`, and a row for each of `path_columns_`: all of X's columns, or of very many
    those with the largest coefficients. Several targets are an axis before those.
    """

    _multi_output = _any_storage = True
    # With metadata routing on, `groups` reaches `fit` unasked, as it reaches scikit-learn's splitter.
    __metadata_request__fit: ClassVar = {"groups": True}
    alpha_: Any
    best_score_: Any

    def __init__(
        self,
        alphas: Any = None,
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
        positive: bool = False,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.scoring = scoring
        self.cv = cv
        self.gcv_mode = gcv_mode
        self.store_cv_results = store_cv_results
        self.alpha_per_target = alpha_per_target
        self.positive = positive

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """`groups` goes to the splitter in `cv`."""
        by_rows = self.cv is None and not self.positive
        by_gcv = isinstance(self.cv, str) and self.cv == "gcv"
        alphas = self._check_arguments(by_rows, by_gcv)
        needs_rows = self.scoring is not None or self.store_cv_results
        data, y = self._data(X, y, sample_weight, in_parts=not needs_rows)
        path = ridge_path(data, self.fit_intercept)
        if by_gcv:
            scoring = self._from_squares(path.generalised_cross_validation, data)
        elif by_rows:
            scoring = self._leave_one_out(path)
        else:
            splits = folds_of(self.cv, data.n_rows, y, groups)
            scoring = self._folds(data if self.positive else path.narrowed(), splits)

        def score(grid: np.ndarray) -> Scores:
            found = scoring(grid)
            mean = found.mean(axis=0) if found.ndim == 3 else found
            scores = Scores.of_losses(np.fmin(-mean, np.inf))  # NaN is the worst.
            if found.ndim == 3:
                with np.errstate(invalid="ignore"):
                    return scores._replace(stderr=found.std(axis=0) / max(len(found) - 1, 1) ** 0.5)
            return scores

        tuned = tune(Scorer(score, path.squares), alphas)
        best = tuned.alphas[tuned.best]
        several = len(best) > 1
        # The tuner lists its own grid from the largest penalty down, and `alphas_` ascends.
        shown = slice(None, None, -1 if alphas is None else 1)
        scores = -tuned.scores.validation[shown]
        self.alphas_ = tuned.alphas[shown]
        self.scores_ = scores if several else scores[:, 0]
        self.alpha_ = best if several else float(best[0])
        self.best_score_ = scores.max(axis=0) if several else float(scores.max())
        if self.store_cv_results:
            self.cv_results_ = self._row_results(path).reshape(*y.shape, -1)
        if several or self.positive:
            solution = ridge_per_target(data, best, self.fit_intercept, self.positive)
        else:
            solution = path.solve(best[0])
        self._keep(solution, y)
        self._keep_path(path, solution.coef)
        self._stderrs = None if by_rows or by_gcv else tuned.scores.stderr[shown]
        if alphas is not None:
            warn_at_end(self, alphas, -scores)
        return self

    def _keep_path(self, path: RidgePath, coef: np.ndarray) -> None:
        most = max(NAMED_LINES, min(PATH_COLUMNS, PATH_CELLS // (len(self.alphas_) * coef.shape[1])))
        columns = None
        if len(coef) > most:
            columns = np.sort(np.argpartition(-np.abs(coef).max(axis=1), most)[:most])
        self.path_columns_ = np.arange(len(coef)) if columns is None else columns
        if self.positive:
            found = _positive_path(path, self.alphas_)[self.path_columns_]
        elif columns is None:
            found = path.coefficients(self.alphas_)
        else:
            found = path.some_coefficients(self.alphas_, columns, take_columns)
        self.coef_path_ = found[:, :, 0] if coef.shape[1] == 1 else found.transpose(2, 0, 1)

    def _shown(self, target: int) -> tuple[np.ndarray, int, float]:
        """The order of the penalties, and a target's column among the scores and its chosen penalty."""
        check_is_fitted(self)
        check_number(
            "target", target, 0, len(self.coef_path_) - 1 if self.coef_path_.ndim == 3 else 0, whole=True
        )
        column = target if np.ndim(self.alpha_) else 0
        return self.alphas_.argsort(), column, float(np.ravel(self.alpha_)[column])

    def plot_path(self, ax: Any = None, target: int = 0) -> Any:
        """Draw each coefficient of one target against the penalty, and return the Matplotlib axes."""
        order, _, chosen = self._shown(target)
        coefs = self.coef_path_[target] if self.coef_path_.ndim == 3 else self.coef_path_
        names = np.array(self._feature_names())[self.path_columns_]
        ax = plot_path(self.alphas_[order], coefs[:, order], names, chosen=chosen, ax=ax)
        if self.coef_path_.ndim == 3 and len(self.coef_path_) > 1:
            ax.set_ylabel(f"coefficient for target {target}")
        return ax

    def plot_cv(self, ax: Any = None, target: int = 0) -> Any:
        """Draw the held-out error or score against the penalty, and return the Matplotlib axes.

        The targets have one curve, unless `alpha_per_target` gives each its own.
        """
        order, column, chosen = self._shown(target)
        curve = self.scores_.reshape(len(order), -1)[order, column]
        error = None if self._stderrs is None else self._stderrs[order, column]
        measure = self.scoring if isinstance(self.scoring, str) else "score"
        if self.scoring is None:
            curve, measure = (-curve, "mean squared error") if error is None else (curve, "R²")
        if np.ndim(self.alpha_):
            measure += f" of target {target}"
        return plot_curve(self.alphas_[order], curve, error, chosen, None, ax, measure)

    def _check_arguments(self, by_rows: bool, by_gcv: bool) -> np.ndarray | None:
        for flag in ("fit_intercept", "store_cv_results", "alpha_per_target", "positive"):
            check_choice(flag, getattr(self, flag), (True, False))
        if self.store_cv_results and not by_rows:
            raise RegressoError(
                "cv!=None and store_cv_results=True are incompatible: rows have leave-one-out results only."
            )
        if by_gcv and (self.positive or self.scoring is not None):
            raise RegressoError(
                'cv="gcv" takes neither `positive` nor `scoring`; give `cv` a number of folds.'
            )
        if self.alphas is None:
            return None
        if not np.size(alphas := to_host(self.alphas)):
            raise RegressoError(
                "`alphas` is empty; give at least one penalty, or None for an automatic grid."
            )
        for position, alpha in enumerate(np.ravel(alphas).tolist()):
            check_number(f"alphas[{position}]", alpha, strict=by_rows or by_gcv)
        return np.array(alphas, dtype=np.float64).ravel()

    def _pooled(self, scores: np.ndarray) -> np.ndarray:
        return scores if self.alpha_per_target else scores.mean(axis=1, keepdims=True)

    def _from_squares(self, squares: Callable[[np.ndarray], np.ndarray], data: Data) -> Scoring:
        return lambda alphas: self._pooled(-squares(alphas) / data.n_rows)

    def _scored(self, data: Any, rows: Any, errors: np.ndarray) -> np.ndarray:
        """The user's score for each penalty, from `errors` by row, penalty and target."""
        scorer, truth = check_scoring(None, self.scoring), data.targets[rows]
        weights = {} if data.weights is None else {"sample_weight": data.weights[rows]}
        parts: Any = range(data.n_targets) if self.alpha_per_target or data.n_targets == 1 else [slice(None)]
        return np.array(
            [
                [
                    scorer(_Predictions(), (truth - error)[:, part], truth[:, part], **weights)
                    for part in parts
                ]
                for error in errors.transpose(1, 0, 2)
            ]
        )

    def _leave_one_out(self, path: RidgePath) -> Scoring:
        if self.scoring is None:
            return self._from_squares(path.leave_one_out, path.data)
        return lambda alphas: self._scored(path.data, slice(None), _row_errors(path, alphas))

    def _row_results(self, path: RidgePath) -> np.ndarray:
        errors, data = _row_errors(path, self.alphas_).transpose(0, 2, 1), cast(Dataset, path.data)
        if self.scoring is not None:
            return data.targets[:, :, None] - errors
        return errors**2 * (1.0 if data.weights is None else data.weights[:, None, None])

    def _folds(self, data: Data, splits: Splits) -> Scoring:
        """Each fold's score, which by default is R² as in scikit-learn."""
        folds = FoldPaths(data, splits, self.fit_intercept)
        whole, *parts = (rows.reduce(_target_moments) for rows in (data, *folds.tests))
        # R² is undefined on a fold whose targets are all equal; measure those against all rows instead.
        spreads = [
            np.where(
                own.yy.diagonal() > 0, own.yy.diagonal(), whole.yy.diagonal() * own.weight / whole.weight
            )
            for own in parts
        ]

        def of_fold(fold: int, alphas: np.ndarray) -> np.ndarray:
            path = folds.paths[fold]
            coef = _positive_path(path, alphas) if self.positive else path.coefficients(alphas)
            if self.scoring is not None:
                rows = folds.test_rows[fold]
                return self._scored(data, rows, to_host(path.errors(coef, cast(Dataset, data), rows)))
            squares = path.squares_on(folds.tests[fold], coef)
            return self._pooled(1 - squares / np.where(spreads[fold] > 0, spreads[fold], 1))

        return lambda alphas: np.array([of_fold(fold, alphas) for fold in range(len(folds.paths))])


def _target_moments(part: Dataset) -> Moments:
    return Dataset(np.empty((part.n_rows, 0)), part.targets, part.weights).moments()


def _row_errors(path: RidgePath, alphas: np.ndarray) -> np.ndarray:
    data = cast(Dataset, path.data)
    errors = np.zeros((data.n_rows, len(alphas), data.n_targets))
    path.leave_one_out(alphas, errors)
    if data.weights is not None:
        errors /= np.sqrt(np.where(data.weights > 0, data.weights, 1.0))[:, None, None]
    return errors


def _positive_path(path: RidgePath, alphas: np.ndarray) -> np.ndarray:
    fits = (
        least_squares(path.data, alpha, intercept=path.centred, positive=True, factor=path.factor)
        for alpha in alphas
    )
    return np.stack([fit.coef for fit in fits], axis=1)
