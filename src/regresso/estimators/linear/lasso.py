"""`Lasso`, `ElasticNet` and their paths."""

import sys
import warnings
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from regresso.checks import check_choice, check_number
from regresso.errors import RegressoError
from regresso.estimators.base import LinearRegressor
from regresso.linalg.dataset import Data
from regresso.linalg.designs.design import WIDE_COLUMNS, DenseDesign
from regresso.linear.lasso.columns import ColumnMajorDesign, take_columns
from regresso.linear.lasso.elastic_net import elastic_net, lasso_problem, penalty_grid
from regresso.runtime.devices import to_host

# A sparse matrix of up to this many cells fits faster as a dense one.
DENSE_CELLS = 2**17
# `predict` copies out the model's columns of a wide array only if they are at most this share and so many cells.
PICKED_SHARE, PICKED_CELLS = 1 / 16, 2**24


def check_alphas(alphas: Any, eps: float) -> int | np.ndarray:
    """The length of an automatic grid, or the penalties in descending order."""
    check_number("eps", eps, strict=True)
    if alphas is None:
        return 100
    if isinstance(alphas, Integral):
        check_number("alphas", alphas, 1, whole=True)
        return int(alphas)
    if not np.size(alphas := to_host(alphas)):
        raise RegressoError("`alphas` is empty; give at least one penalty, or a number of them.")
    for position, alpha in enumerate(np.ravel(alphas).tolist()):
        check_number(f"alphas[{position}]", alpha)
    return np.sort(np.ravel(alphas).astype(np.float64))[::-1]


class SparseRegressor(LinearRegressor):
    """A regressor whose solver reads a sparse matrix by columns."""

    fit_intercept: bool
    max_iter: int

    def _features(self, X: Any, *, reset: bool) -> Any:
        X = super()._features(X, reset=reset)
        if not (reset and sparse.issparse(X)):
            return X
        return X.toarray() if X.shape[0] * X.shape[1] <= DENSE_CELLS else ColumnMajorDesign(X)

    def _check_options(self) -> None:
        check_choice("fit_intercept", self.fit_intercept, (True, False))
        check_choice("positive", getattr(self, "positive", False), (True, False))
        check_choice("selection", getattr(self, "selection", "cyclic"), ("cyclic", "random"))
        check_number("max_iter", self.max_iter, 1, whole=True)
        if (tol := getattr(self, "tol", None)) is not None:
            check_number("tol", tol)

    def predict(self, X: Any) -> Any:
        """Of a wide integer array, which can hide no NaN, only the columns in the model are read."""
        is_wide = isinstance(X, np.ndarray) and X.dtype.kind in "iub" and X.shape[1:] > (WIDE_COLUMNS,)
        if is_wide and not np.ma.isMaskedArray(X) and {"coef_", "n_features_in_"} <= vars(self).keys():
            coef = np.asarray(self.coef_).T
            if len(used := np.unique(coef.nonzero()[0])) * len(X) <= min(PICKED_SHARE * X.size, PICKED_CELLS):
                design = DenseDesign(self._features(X, reset=False))
                return take_columns(design, used, slice(None)).T @ coef[used] + self.intercept_
        return super().predict(X)

    @property
    def sparse_coef_(self) -> Any:
        return sparse.csr_matrix(np.atleast_2d(self.coef_))


def enet_path(
    X: Any,
    y: Any,
    *,
    l1_ratio: float = 0.5,
    eps: float = 1e-3,
    n_alphas: int | None = None,
    alphas: Any = None,
    coef_init: Any = None,
    return_n_iter: bool = False,
    positive: bool = False,
    max_iter: int = 1000,
    tol: float | None = None,
    fit_intercept: bool = False,
    sample_weight: Any = None,
    penalty_factor: Any = None,
    sparse_output: bool = False,
    **unneeded: Any,
) -> tuple[np.ndarray, ...]:
    """`ElasticNet` at many penalties: `alphas` in descending order, `coefs` (a column each) and duality gaps.

    As in scikit-learn there is no intercept, unless `fit_intercept=True`; the intercepts then come fourth.
    With `sparse_output=True`, `coefs` is a SciPy CSC array.
    scikit-learn's other arguments are accepted and not needed.

    If y has columns, the targets are fitted together, and a column of X is in the model for all or for none. `coefs`
    and the intercepts then have a first axis of targets, and sparse `coefs` are a list.
    """
    known = {"precompute", "Xy", "copy_X", "verbose", "check_input", "selection", "random_state"}
    if unknown := sorted(unneeded.keys() - known):
        raise RegressoError(f"Unexpected parameters in params: {unknown}.")
    check_number("l1_ratio", l1_ratio, 0.0, 1.0)
    grid = check_alphas(n_alphas if alphas is None else alphas, eps)
    model = ElasticNet(fit_intercept=fit_intercept, positive=positive, max_iter=max_iter, tol=tol)
    model._check_options()
    data, y = model._data(X, y, sample_weight)
    if data.n_targets > 1:
        from regresso.linear.lasso.multi_task import MultiTaskProblem

        if positive:
            raise RegressoError("`positive=True` takes one target; call the path once for each column of y.")
        problem: Any = MultiTaskProblem(data, to_host(penalty_factor), bool(fit_intercept), tol)
    else:
        problem = lasso_problem(
            data, to_host(penalty_factor), intercept=fit_intercept, positive=positive, tol=tol
        )
    if not isinstance(grid, np.ndarray):
        grid = penalty_grid(problem.largest_alpha(), l1_ratio, grid, eps)
    if coef_init is not None:
        starts = _starts(coef_init, data)
        problem.restart(starts.T if data.n_targets > 1 else starts[0])
    found = problem.path(grid, l1_ratio, max_iter)
    paths = found if data.n_targets > 1 else [found]
    path = paths[0]
    if unfinished := np.count_nonzero(~path.converged):
        message = (
            f"The path did not converge at {unfinished} of its penalties; raise `max_iter` ({max_iter})."
        )
        is_relayed = sys._getframe(1).f_code is lasso_path.__code__
        warnings.warn(message, ConvergenceWarning, stacklevel=2 + is_relayed)
    coefs: Any = [each.sparse_coefficients() if sparse_output else each.coefficients() for each in paths]
    if y.ndim == 1:
        coefs, intercepts = coefs[0], path.intercepts
    else:
        coefs, intercepts = (
            coefs if sparse_output else np.array(coefs),
            np.array([p.intercepts for p in paths]),
        )
    extras: list[Any] = [intercepts] * bool(fit_intercept) + [path.iterations.tolist()] * return_n_iter
    return grid, coefs, path.gaps, *extras


def lasso_path(X: Any, y: Any, **options: Any) -> tuple[np.ndarray, ...]:
    """`Lasso` at many penalties: `enet_path` with `l1_ratio=1`."""
    return enet_path(X, y, l1_ratio=1.0, **options)


def _starts(coef: Any, data: Data) -> np.ndarray:
    starts = np.atleast_2d(np.asarray(to_host(coef), dtype=np.float64))
    if starts.shape != (data.n_targets, data.n_features) or not np.isfinite(starts).all():
        raise RegressoError(
            f"A warm start needs {data.n_features} finite coefficients for each of {data.n_targets} targets; "
            f"got an array of shape {np.shape(coef)}."
        )
    return starts


class ElasticNet(SparseRegressor):
    """Minimises `sum(w * (y - intercept - X @ coef)**2) / (2 * sum(w))` plus
    `alpha * sum(penalty_factor * (l1_ratio * abs(coef) + (1 - l1_ratio) / 2 * coef**2))`.

    `penalty_factor` has one entry per column, and zero leaves a column unpenalised. `precompute`,
    `copy_X`, `random_state` and `selection` are accepted for scikit-learn's sake: X is never changed.
    `evidence_` names the solver and holds the duality gap.

    The fit runs to the minimum. Where that takes iteration, as with many sparse columns in the model, a `tol` ends it
    once the duality gap is under `tol` times the target's mean square, as in scikit-learn.
    """

    _multi_output = True
    path = staticmethod(enet_path)
    dual_gap_: Any
    n_iter_: Any

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: Any = False,
        max_iter: int = 1000,
        copy_X: bool = True,
        tol: float | None = None,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        penalty_factor: Any = None,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.max_iter = max_iter
        self.copy_X = copy_X
        self.tol = tol
        self.warm_start = warm_start
        self.positive = positive
        self.random_state = random_state
        self.selection = selection
        self.penalty_factor = penalty_factor

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        check_number("alpha", self.alpha)
        check_number("l1_ratio", self.l1_ratio, 0.0, 1.0)
        self._check_options()
        data, y = self._data(X, y, sample_weight)
        warm = self.warm_start and "coef_" in vars(self)
        starts = _starts(self.coef_, data) if warm else [None] * data.n_targets
        fits = [
            elastic_net(
                data.with_targets(target), self.alpha, self.l1_ratio,
                factors=to_host(self.penalty_factor), intercept=self.fit_intercept, positive=self.positive,
                start=start, max_iter=self.max_iter, tol=self.tol,
            )
            for target, start in zip(np.eye(data.n_targets, dtype=bool), starts)
        ]  # fmt: skip
        worst = min(fits, key=lambda fit: fit.evidence.converged)
        if len(fits) > 1:
            coef, constants = np.hstack([fit.coef for fit in fits]), np.hstack([f.intercept for f in fits])
            worst = replace(worst, coef=coef, intercept=constants)
        self._keep(worst, y)
        gaps = [fit.evidence.duality_gap for fit in fits]
        steps = [max(1, fit.evidence.iterations) for fit in fits]
        self.dual_gap_, self.n_iter_ = (gaps[0], steps[0]) if len(fits) == 1 else (np.array(gaps), steps)
        return self


class Lasso(ElasticNet):
    """`ElasticNet` with `l1_ratio=1`, so that the penalty is `alpha * sum(penalty_factor * abs(coef))`."""

    path = staticmethod(lasso_path)

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: Any = False,
        copy_X: bool = True,
        max_iter: int = 1000,
        tol: float | None = None,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        penalty_factor: Any = None,
    ) -> None:
        super().__init__(
            alpha, l1_ratio=1.0, fit_intercept=fit_intercept, precompute=precompute, max_iter=max_iter,
            copy_X=copy_X, tol=tol, warm_start=warm_start, positive=positive, random_state=random_state,
            selection=selection, penalty_factor=penalty_factor,
        )  # fmt: skip
