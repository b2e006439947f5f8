"""`LinearModel`."""

from typing import Any, Self

import numpy as np
from scipy.sparse.linalg import LinearOperator

from regresso import objectives
from regresso.checks import check_choice, check_number
from regresso.errors import DataError, RegressoError, suggest
from regresso.estimators.base import LinearRegressor
from regresso.linear.centred import OperatorDesign
from regresso.linear.general.solvers import SOLVERS, fit_linear
from regresso.objectives import Loss, Penalty

LOSSES: dict[str, Any] = {
    "squared": objectives.Squared,
    "squared_error": objectives.Squared,
    "absolute": objectives.Absolute,
    "huber": objectives.Huber,
    "quantile": objectives.Quantile,
    "epsilon_insensitive": objectives.EpsilonInsensitive,
    "squared_epsilon_insensitive": objectives.SquaredEpsilonInsensitive,
    "log_cosh": objectives.LogCosh,
    "cauchy": objectives.Cauchy,
}


def as_loss(loss: Any) -> Loss:
    """From a `Loss`, or a name with its number if it has one: "huber:2.5"."""
    if isinstance(loss, Loss):
        return loss
    if not isinstance(loss, str):
        raise RegressoError(
            f"`loss` must be a name or an instance of `regresso.objectives.Loss`; got {loss!r}."
        )
    name, colon, number = loss.partition(":")
    if name not in LOSSES:
        raise RegressoError(f"There is no loss `{name}`. {suggest(name, LOSSES)}")
    try:
        return LOSSES[name](*[float(number)] if colon else [])
    except RegressoError:
        raise
    except (TypeError, ValueError):
        raise RegressoError(
            f"The loss `{name}` cannot take `{number}`; write it like `quantile:0.9`."
        ) from None


def as_penalty(penalty: Any, alpha: float, l1_ratio: float) -> Penalty:
    if isinstance(penalty, Penalty):
        return penalty
    ratios = {None: 0.0, "l2": 0.0, "l1": 1.0, "elasticnet": l1_ratio}
    if not (penalty is None or isinstance(penalty, str)) or penalty not in ratios:
        raise RegressoError(
            '`penalty` must be None, "l2", "l1", "elasticnet" or an instance of '
            f"`regresso.objectives.Penalty`; got {penalty!r}."
        )
    check_number("alpha", alpha)
    return objectives.ElasticNet(0.0 if penalty is None else alpha, ratios[penalty])


class LinearModel(LinearRegressor):
    """Minimises `sum(w * loss(y - intercept - X @ coef)) / sum(w) + penalty(coef)`.

    `loss` and `penalty` are objects from `regresso.objectives`, subclasses of your own, or names; `alpha`
    and `l1_ratio` belong to a penalty given by name. X may be an array, a sparse matrix or a SciPy
    `LinearOperator`. `evidence_` says which solver ran, why, and whether it converged.
    """

    def __init__(
        self,
        loss: Loss | str = "squared",
        penalty: Penalty | str | None = None,
        solver: str = "auto",
        *,
        alpha: float = 1.0,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        tol: float | None = None,
        max_iter: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.loss = loss
        self.penalty = penalty
        self.solver = solver
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def _features(self, X: Any, *, reset: bool) -> Any:
        if not isinstance(X, LinearOperator):
            return super()._features(X, reset=reset)
        super()._features(np.zeros((1, X.shape[1])), reset=reset)
        if not X.shape[0]:
            raise DataError("The operator has no rows.")
        return OperatorDesign(X) if reset else X

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        loss, penalty = as_loss(self.loss), as_penalty(self.penalty, self.alpha, self.l1_ratio)
        check_choice("solver", self.solver, SOLVERS)
        check_choice("fit_intercept", self.fit_intercept, (True, False))
        if self.tol is not None:
            check_number("tol", self.tol)
        if self.max_iter is not None:
            check_number("max_iter", self.max_iter, 1, whole=True)
        data, y = self._dataset(X, y, sample_weight)
        solution = fit_linear(
            data, loss, penalty, self.solver,
            intercept=bool(self.fit_intercept), tol=self.tol, max_iter=self.max_iter, seed=self.random_state,
        )  # fmt: skip
        self._keep(solution, y)
        self.solver_, self.n_iter_ = solution.evidence.solver, max(1, solution.evidence.iterations)
        return self

    def objective(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The value that `fit` minimises, at the fitted coefficients."""
        prediction = self.predict(X)
        losses = as_loss(self.loss).value(self._targets(y, len(prediction)) - prediction)
        penalty = as_penalty(self.penalty, self.alpha, self.l1_ratio)
        return float(np.average(losses, weights=sample_weight) + penalty.value(self.coef_))
