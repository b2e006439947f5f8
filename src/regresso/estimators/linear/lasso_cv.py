"""`LassoCV` and `ElasticNetCV`."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from regresso.checks import check_number
from regresso.errors import RegressoError
from regresso.estimators.inputs.folds import folds_of
from regresso.estimators.linear.grid_ends import warn_at_end
from regresso.estimators.linear.lasso import SparseRegressor, check_alphas, enet_path, lasso_path
from regresso.estimators.linear.path_plots import plot_curve, plot_path
from regresso.linear.lasso.problem import check_factors
from regresso.linear.lasso.search import LassoSearch, cross_validated_lasso
from regresso.runtime.devices import to_host


def check_ratios(l1_ratio: Any) -> list[float]:
    if not (ratios := np.ravel(to_host(l1_ratio)).tolist()):
        raise RegressoError("`l1_ratio` is empty; give at least one number from 0 to 1.")
    for ratio in ratios:
        check_number("l1_ratio", ratio, 0.0, 1.0)
    return ratios


class SearchedPath:
    """What an estimator shows of the penalties that it searched."""

    _measure = "mean squared error"
    penalty_factor: Any

    def _keep_search(self, search: LassoSearch, ratios: list[float], alphas: int | np.ndarray) -> None:
        self._path, self._curve = search.path, search.curve()
        self.alpha_, self.alpha_1se_, self.l1_ratio_ = search.alpha, search.alpha_1se, ratios[search.best[0]]
        self.alphas_ = search.alphas if len(ratios) > 1 and isinstance(alphas, int) else search.alphas[0]
        if not isinstance(alphas, int):
            penalised = check_factors(to_host(self.penalty_factor), search.path.n_features) > 0
            is_empty = not search.solution.coef[penalised].any()
            warn_at_end(self, *self._curve[:2], is_empty, stacklevel=4)

    @property
    def coef_path_(self) -> np.ndarray:
        check_is_fitted(self)
        return self._path.coefficients()

    def plot_path(self, ax: Any = None) -> Any:
        """Draw each coefficient against the penalty, and return the Matplotlib axes."""
        check_is_fitted(self)
        names = vars(self).get("feature_names_in_")
        return plot_path(
            self._path.alphas, self._path.sparse_coefficients(), names, chosen=self.alpha_, ax=ax
        )

    def plot_cv(self, ax: Any = None) -> Any:
        """Draw the held-out error against the penalty, and return the Matplotlib axes."""
        check_is_fitted(self)
        return plot_curve(*self._curve, self.alpha_, self.alpha_1se_, ax, self._measure)


class ElasticNetCV(SearchedPath, SparseRegressor):
    """`ElasticNet` with `alpha`, and `l1_ratio` if it is a list, chosen by cross-validation.

    `alphas` is a list of penalties, or the length of a grid from the one that empties the model down to
    `eps` times that. `precompute`, `copy_X`, `verbose`, `n_jobs`, `random_state` and `selection`
    are accepted for scikit-learn's sake.

    Attributes beyond scikit-learn's: `alpha_1se_`, the largest penalty within a standard error of the
    best; `coef_path_`, a column for each penalty at the chosen `l1_ratio`; and `evidence_`.
    """

    path = staticmethod(enet_path)
    __metadata_request__fit: ClassVar = {"groups": True}  # As in RidgeCV.

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        eps: float = 1e-3,
        alphas: Any = 100,
        n_alphas: int | None = None,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float | None = None,
        cv: Any = None,
        copy_X: bool = True,
        verbose: int = 0,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        penalty_factor: Any = None,
    ) -> None:
        self.l1_ratio = l1_ratio
        self.eps = eps
        self.alphas = alphas
        self.n_alphas = n_alphas
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.max_iter = max_iter
        self.tol = tol
        self.cv = cv
        self.copy_X = copy_X
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.positive = positive
        self.random_state = random_state
        self.selection = selection
        self.penalty_factor = penalty_factor

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """`groups` goes to the splitter in `cv`."""
        self._check_options()
        ratios = check_ratios(self.l1_ratio)
        alphas = check_alphas(self.alphas, self.eps)
        if self.n_alphas is not None and isinstance(alphas, int):
            alphas = check_alphas(self.n_alphas, self.eps)
        data, y = self._data(X, y, sample_weight)
        folds = folds_of(self.cv, data.n_rows, y, groups)
        search = cross_validated_lasso(
            data, folds, to_host(self.penalty_factor), l1_ratios=ratios, alphas=alphas,
            eps=self.eps, intercept=self.fit_intercept, positive=self.positive, max_iter=self.max_iter, tol=self.tol,
        )  # fmt: skip
        self._keep(search.solution, y)
        self._keep_search(search, ratios, alphas)
        self.mse_path_ = np.squeeze(search.errors)
        self.dual_gap_, self.n_iter_ = self.evidence_.duality_gap, max(1, self.evidence_.iterations)
        return self


class LassoCV(ElasticNetCV):
    """`Lasso` with `alpha` chosen by cross-validation: `ElasticNetCV` with `l1_ratio=1`."""

    path = staticmethod(lasso_path)

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = 100,
        n_alphas: int | None = None,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float | None = None,
        copy_X: bool = True,
        cv: Any = None,
        verbose: int = 0,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        penalty_factor: Any = None,
    ) -> None:
        super().__init__(
            l1_ratio=1.0, eps=eps, alphas=alphas, n_alphas=n_alphas, fit_intercept=fit_intercept,
            precompute=precompute, max_iter=max_iter, tol=tol, cv=cv, copy_X=copy_X, verbose=verbose,
            n_jobs=n_jobs, positive=positive, random_state=random_state, selection=selection,
            penalty_factor=penalty_factor,
        )  # fmt: skip
