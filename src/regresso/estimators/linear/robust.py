"""`HuberRegressor` and `QuantileRegressor`."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from regresso.checks import check_choice, check_number
from regresso.errors import RegressoError
from regresso.estimators.base import LinearRegressor
from regresso.linear.robust.fit import RobustFit
from regresso.linear.robust.huber import huber
from regresso.linear.robust.quantile_wide import quantile_lasso

SCIKIT_LEARN_SOLVERS = ("highs", "highs-ds", "highs-ipm", "interior-point", "revised simplex")


class _RobustRegressor(LinearRegressor):
    def _keep_fit(self, fit: RobustFit, y: np.ndarray) -> None:
        self._keep(fit.solution, y)
        self.n_iter_ = max(1, self.evidence_.iterations)
        self.covariance_, self.intercept_stderr_, self.stderr_ = fit.covariance, fit.stderr[0], fit.stderr[1:]
        self.noise_scale_, self.outlier_rows_ = fit.scale, fit.outliers


class HuberRegressor(_RobustRegressor):
    """Minimises `sum(w * scale * (1 + H(residual / scale))) + alpha * sum(coef**2)`, over `scale` too.

    `H` is a square up to `epsilon` and linear beyond. `warm_start` and `tol` are accepted for
    scikit-learn's sake: the fit always runs to the minimum.

    `outliers_` marks the rows in the linear zone, as in scikit-learn; even clean data has many.
    Attributes beyond scikit-learn's: `outlier_rows_`, the rows too far out for noise of the size
    `noise_scale_`; `stderr_`, `intercept_stderr_`, `covariance_` (intercept first) and `evidence_`.
    """

    def __init__(
        self,
        *,
        epsilon: float = 1.35,
        max_iter: int = 100,
        alpha: float = 0.0001,
        warm_start: bool = False,
        fit_intercept: bool = True,
        tol: float = 1e-5,
    ) -> None:
        self.epsilon = epsilon
        self.max_iter = max_iter
        self.alpha = alpha
        self.warm_start = warm_start
        self.fit_intercept = fit_intercept
        self.tol = tol

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        check_number("epsilon", self.epsilon, 1.0)
        check_number("alpha", self.alpha)
        check_number("max_iter", self.max_iter, whole=True)
        check_choice("fit_intercept", self.fit_intercept, (True, False))
        data, y = self._dataset(X, y, sample_weight)
        fit = huber(data, self.epsilon, self.alpha, intercept=self.fit_intercept, max_iter=self.max_iter)
        self._keep_fit(fit, y)
        self.scale_ = fit.huber_scale
        residuals = fit.residuals
        if data.count < data.n_rows:
            residuals = y - data.design.matvec(self.coef_) - self.intercept_
        self.outliers_ = np.abs(residuals) > self.epsilon * self.scale_
        return self


class QuantileRegressor(_RobustRegressor):
    """Minimises `sum(w * r * (quantile - (r < 0))) / sum(w) + alpha * sum(abs(coef))` for residuals `r`.

    As in scikit-learn `alpha` is 1 by default; pass `alpha=0` for plain quantile regression. `solver` is
    accepted for scikit-learn's sake, and of `solver_options` only `maxiter` is read, in place of `max_iter`.

    Attributes beyond scikit-learn's: `outlier_rows_`, the rows too far out for noise of the size
    `noise_scale_`, and `outliers_`, the same as a mask; `stderr_`, `intercept_stderr_`, `covariance_`
    (intercept first) and `evidence_`.
    """

    def __init__(
        self,
        *,
        quantile: float = 0.5,
        alpha: float = 1.0,
        fit_intercept: bool = True,
        solver: str = "highs",
        solver_options: dict[str, Any] | None = None,
        max_iter: int = 500,
    ) -> None:
        self.quantile = quantile
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.solver_options = solver_options
        self.max_iter = max_iter

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if not isinstance(self.solver_options, Mapping | None):
            raise RegressoError(
                f"`solver_options` must be a dictionary or None; got {self.solver_options!r}."
            )
        max_iter = (self.solver_options or {}).get("maxiter", self.max_iter)
        check_number("quantile", self.quantile, 0.0, 1.0, strict=True)
        check_number("alpha", self.alpha)
        check_number("max_iter", max_iter, whole=True)
        check_choice("fit_intercept", self.fit_intercept, (True, False))
        check_choice("solver", self.solver, SCIKIT_LEARN_SOLVERS)
        data, y = self._dataset(X, y, sample_weight)
        l1 = self.alpha * data.weight
        fit = quantile_lasso(data, self.quantile, l1, intercept=self.fit_intercept, max_iter=max_iter)
        self._keep_fit(fit, y)
        self.outliers_ = np.zeros(data.n_rows, dtype=bool)
        self.outliers_[fit.outliers] = True
        return self
