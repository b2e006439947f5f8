"""`LinearRegression` and `Ridge`."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from regresso.checks import check_choice, check_number
from regresso.errors import RegressoError
from regresso.estimators.base import LinearRegressor
from regresso.linalg.data import Data
from regresso.linear.direct import least_squares
from regresso.linear.solution import Solution

SCIKIT_LEARN_SOLVERS = ("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")


class LinearRegression(LinearRegressor):
    """Least squares: the shortest `coef` that minimises `sum(w * (y - intercept - X @ coef)**2)`.

    The rank and the fitted values do not depend on the columns' units or offsets. `copy_X`, `tol` and
    `n_jobs` are accepted for scikit-learn's sake: X is never changed, and even the matrix-free solver
    for large sparse X runs to full accuracy.

    Attributes beyond scikit-learn's: `dependent_columns_`, a list of names for each set of collinear
    columns, and `evidence_`, which holds the solver, the condition and the estimated error.
    """

    _multi_output = True

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        check_choice("fit_intercept", self.fit_intercept, (True, False))
        check_choice("positive", self.positive, (True, False))
        data, y = self._data(X, y, sample_weight)
        solution = least_squares(data, intercept=self.fit_intercept, positive=self.positive)
        self._keep(solution, y)
        if y.ndim == 2:
            self.coef_ = solution.coef.T
        self.rank_ = solution.evidence.rank
        names = self._feature_names() if solution.groups else []
        self.dependent_columns_ = [[names[column] for column in group] for group in solution.groups]
        self._root = solution.factor.root() if solution.factor else solution.root
        self._n_singular = min(data.n_rows, data.n_features)
        return self

    @property
    def singular_(self) -> np.ndarray:
        """The singular values of the centred X, computed on request."""
        if getattr(self, "_root", None) is None:
            raise AttributeError("`singular_` is known only after a fit by a direct solver.")
        values = np.linalg.svd(np.asarray(self._root), compute_uv=False)[: self.rank_]
        return np.pad(values, (0, self._n_singular - len(values)))


class Ridge(LinearRegressor):
    """Minimises `sum(w * (y - intercept - X @ coef)**2) + alpha * sum(coef**2)`.

    `alpha` is a number, or one per target. The solver is chosen from the data, as `evidence_` explains;
    `copy_X`, `max_iter`, `tol`, `solver` and `random_state` are accepted for scikit-learn's sake.
    """

    _multi_output = True

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        check_choice("fit_intercept", self.fit_intercept, (True, False))
        check_choice("positive", self.positive, (True, False))
        check_choice("solver", self.solver, SCIKIT_LEARN_SOLVERS)
        alphas = np.ravel(self.alpha)
        for alpha in alphas.tolist():
            check_number("alpha", alpha)
        data, y = self._data(X, y, sample_weight)
        if len(alphas) not in (1, data.n_targets):
            raise RegressoError(
                f"Number of targets and number of penalties do not correspond: {data.n_targets} != {len(alphas)}."
            )
        solution = ridge_per_target(data, alphas, self.fit_intercept, self.positive)
        self._keep(solution, y)
        self.solver_ = solution.evidence.solver
        self.n_iter_ = np.full(data.n_targets, max(1, solution.evidence.iterations))
        return self


def ridge_per_target(data: Data, alphas: np.ndarray, intercept: bool, positive: bool) -> Solution:
    """Ridge with one penalty, or one for each target; targets that share a penalty share a solve."""
    if len(alphas) == 1 or np.ptp(alphas) == 0:
        return least_squares(data, float(alphas[0]), intercept=intercept, positive=positive)
    coef, constants = np.empty((data.n_features, data.n_targets)), np.empty(data.n_targets)
    for alpha in np.unique(alphas)[::-1]:
        chosen = alphas == alpha
        part = data.with_targets(chosen)
        solution = least_squares(part, float(alpha), intercept=intercept, positive=positive)
        coef[:, chosen], constants[chosen] = solution.coef, solution.intercept
    return replace(solution, coef=coef, intercept=constants, low=None)
