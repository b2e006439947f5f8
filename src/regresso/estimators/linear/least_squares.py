"""`LinearRegression` and `Ridge`."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from regresso.checks import check_choice, check_number
from regresso.errors import DataError, RegressoError
from regresso.estimators.base import LinearRegressor
from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.moments import Moments
from regresso.linalg.sufficient import SufficientStatistics, accumulate
from regresso.linear.least_squares.direct import ALWAYS_REFINE_CELLS, least_squares
from regresso.linear.least_squares.mixed import MIXED, UnfactoredRows
from regresso.linear.solution import Solution
from regresso.runtime.devices import to_host

SCIKIT_LEARN_SOLVERS = ("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")
# `fit` keeps its moments for `partial_fit` up to this many columns, where they take 2 MB.
KEPT_COLUMNS = 500
# `partial_fit` works on a dozen square matrices of this order, 200 MB each.
MOST_CHUNKED_COLUMNS = 5000


class _Direct(LinearRegressor):
    """A regressor that is solved by factorisation, from all rows at once or chunk by chunk."""

    _multi_output = _any_storage = True
    _seen: SufficientStatistics | Moments | None
    fit_intercept: bool
    positive: bool

    def _check_arguments(self) -> None:
        check_choice("fit_intercept", self.fit_intercept, (True, False))
        check_choice("positive", self.positive, (True, False))

    def _solve(self, data: Data | SufficientStatistics, y: Any) -> Solution:
        """Solve, and set the fitted attributes."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._check_arguments()
        self._seen = None
        data, y = self._data(X, y, sample_weight)
        moments = self._solve(data, y).moments
        self._seen = moments if max(data.n_features, data.n_targets) <= KEPT_COLUMNS else None
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The result is that of `fit` on all rows so far, and a call that fails changes nothing.

        After `fit` it continues from those rows, or raises an error if too little of them was kept.
        """
        before = dict(vars(self))
        try:
            self._add(X, y, sample_weight)
        except BaseException:
            self.__dict__ = before
            raise
        return self

    def _add(self, X: Any, y: Any, sample_weight: Any) -> None:
        self._check_arguments()
        resumed = "coef_" in vars(self)
        weightless = resumed and sample_weight is not None and not np.any(to_host(sample_weight))
        data, y = self._data(X, y, None if weightless else sample_weight, reset=not resumed)
        if data.n_features > MOST_CHUNKED_COLUMNS:
            raise DataError(
                f"`partial_fit` takes at most {MOST_CHUNKED_COLUMNS:,} columns, but X has {data.n_features:,}. "
                "Use `fit`, which reads a memory-mapped array in blocks, or `SGDRegressor`."
            )
        earlier = self._statistics() if resumed else None
        if earlier and earlier.n_targets != data.n_targets:
            raise DataError(f"y has {data.n_targets} targets, but the earlier rows had {earlier.n_targets}.")
        if not weightless:
            self._seen = accumulate(data, earlier, ALWAYS_REFINE_CELLS)
            self._solve(self._seen, y)

    def _statistics(self) -> SufficientStatistics:
        seen = vars(self).get("_seen")
        if statistics := SufficientStatistics.from_moments(seen) if isinstance(seen, Moments) else seen:
            return statistics
        raise RegressoError(
            "`partial_fit` cannot add to this model exactly: `fit` keeps enough of its rows only for one "
            f"penalty and up to {KEPT_COLUMNS} well-conditioned columns. Start from a new estimator, and give "
            "every chunk to `partial_fit`."
        )


class LinearRegression(_Direct):
    """Least squares: the shortest `coef` that minimises `sum(w * (y - intercept - X @ coef)**2)`.

    The rank and the fitted values do not depend on the columns' units or offsets. `copy_X`, `tol` and
    `n_jobs` are accepted for scikit-learn's sake: X is never changed, and even the matrix-free solver
    for large sparse X runs to full accuracy.

    Attributes beyond scikit-learn's: `dependent_columns_`, a list of names for each set of collinear
    columns, and `evidence_`, which holds the solver, the condition and the estimated error.
    """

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

    def _solve(self, data: Data | SufficientStatistics, y: Any) -> Solution:
        solution = least_squares(
            data, intercept=self.fit_intercept, positive=self.positive, last_digits=False, needs_factor=False
        )
        self._keep(solution, y, flat=False)
        self.rank_ = solution.evidence.rank
        names = self._feature_names() if solution.groups else []
        self.dependent_columns_ = [[names[column] for column in group] for group in solution.groups]
        self._root = solution.factor.root() if solution.factor else solution.root
        self._unfactored = None
        if isinstance(data, Dataset) and solution.evidence.solver == MIXED:
            self._unfactored = UnfactoredRows(data, self.fit_intercept, solution)
        self._n_singular = min(data.n_rows if isinstance(data, Data) else data.count, data.n_features)
        return solution

    def _finish_factor(self) -> None:
        if rows := vars(self).get("_unfactored"):
            self._root, self._unfactored = rows.root(), None

    def __getstate__(self) -> dict[str, Any]:
        self._finish_factor()  # A saved model holds no rows.
        return dict(super().__getstate__())

    @property
    def singular_(self) -> np.ndarray:
        """The singular values of the centred X, computed on request."""
        self._finish_factor()
        if getattr(self, "_root", None) is None:
            raise AttributeError(
                "`singular_` is known only after a fit by a direct solver. After one in mixed precision, "
                "ask for it before X is changed."
            )
        values = np.linalg.svd(np.asarray(self._root), compute_uv=False)[: self.rank_]
        return np.pad(values, (0, self._n_singular - len(values)))


class Ridge(_Direct):
    """Minimises `sum(w * (y - intercept - X @ coef)**2) + alpha * sum(coef**2)`.

    `alpha` is a number, or one per target. The solver is chosen from the data, as `evidence_` explains;
    `copy_X`, `max_iter`, `tol`, `solver` and `random_state` are accepted for scikit-learn's sake.
    """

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

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_choice("solver", self.solver, SCIKIT_LEARN_SOLVERS)
        for alpha in np.ravel(to_host(self.alpha)).tolist():
            check_number("alpha", alpha)

    def _solve(self, data: Data | SufficientStatistics, y: Any) -> Solution:
        alphas = np.ravel(to_host(self.alpha))
        if len(alphas) not in (1, data.n_targets):
            raise RegressoError(
                f"Number of targets and number of penalties do not correspond: {data.n_targets} != {len(alphas)}."
            )
        solution = ridge_per_target(data, alphas, self.fit_intercept, self.positive)
        self._keep(solution, y)
        self.solver_ = solution.evidence.solver
        self.n_iter_ = np.full(data.n_targets, max(1, solution.evidence.iterations))
        return solution


def ridge_per_target(
    data: Data | SufficientStatistics, alphas: np.ndarray, intercept: bool, positive: bool
) -> Solution:
    """Ridge with one penalty, or one for each target; targets that share a penalty share a solve."""
    if len(alphas) == 1 or np.ptp(alphas) == 0:
        return least_squares(
            data,
            float(alphas[0]),
            intercept=intercept,
            positive=positive,
            last_digits=False,
            needs_factor=False,
        )
    coef, constants = np.empty((data.n_features, data.n_targets)), np.empty(data.n_targets)
    for alpha in np.unique(alphas)[::-1]:
        chosen = alphas == alpha
        part = data.with_targets(chosen)
        solution = least_squares(
            part, float(alpha), intercept=intercept, positive=positive, last_digits=False, needs_factor=False
        )
        coef[:, chosen], constants[chosen] = solution.coef, solution.intercept
    return replace(solution, coef=coef, intercept=constants, low=None, moments=None)
