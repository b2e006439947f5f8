"""Any loss with any penalty: `sum(w * loss(y - b - X @ coef)) / sum(w) + penalty(coef)`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from regresso.errors import RegressoError, listing
from regresso.linalg.dataset import Dataset
from regresso.linalg.factor import Factor, factorise
from regresso.linear.centred import Centred, OperatorDesign
from regresso.linear.general.descent import MOST_NEWTON_COLUMNS, by_multipliers, descend
from regresso.linear.general.problem import ScaledProblem
from regresso.linear.least_squares.direct import LARGEST_FACTOR, least_squares
from regresso.linear.least_squares.iterative import MOST_ITERATIONS, iterative_least_squares
from regresso.linear.robust.quantile import quantile_regression
from regresso.linear.robust.quantile_wide import quantile_lasso
from regresso.linear.sgd.descent import Settings, stochastic_fit
from regresso.linear.solution import Evidence, Solution, intercepts
from regresso.objectives import L1, L2, Absolute, ElasticNet, Loss, Penalty, Quantile, Squared
from regresso.optimize import METHODS
from regresso.runtime.threads import serial_blas

SOLVERS = ("auto", "direct", "matrix-free", "active-set", "interior-point", *METHODS, "multipliers", "sgd")
# By default descent stops at this scaled gradient, and stochastic gradient at this share of the objective.
TOLERANCE, SGD_TOLERANCE = 1e-9, 1e-8
# A loss that is not convex starts from a median fit, which needs only this tolerance.
START_TOLERANCE = 1e-4
# The interior-point method factorises a matrix in every step, which repays itself up to this order.
MOST_INTERIOR_ORDER = 4 * MOST_NEWTON_COLUMNS
# With this many rows to a column, a triangular factor is so much smaller than the rows that it is worth making.
FACTORED_ROWS_TO_A_COLUMN = 4
# Accelerated gradient needs about 20 iterations for each unit of condition; past this, Newton steps win.
FIRST_ORDER_CONDITION = 10.0


def fit_linear(
    data: Dataset,
    loss: Loss,
    penalty: Penalty,
    solver: str = "auto",
    *,
    intercept: bool = True,
    tol: float | None = None,
    max_iter: int | None = None,
    seed: Any = 0,
) -> Solution:
    """The minimiser for a dataset with one target; a local one if the loss is not convex."""
    penalty.check(data.n_features)
    task = _Task(data, loss, penalty, intercept, tol, max_iter, seed)
    if solver != "auto":
        if objection := task.objection(solver):
            suitable = [name for name in SOLVERS if not task.objection(name)]
            raise RegressoError(f"The solver `{solver}` {objection}. Choose from {listing(suitable)}.")
        return task.solve(solver, "it was asked for")
    solver, reason = task.choose()
    solution = task.solve(solver, reason)
    if solver in METHODS and not solution.evidence.converged and max_iter is None:
        second = task.solve("multipliers", f"{solver} did not converge")
        return second if second.evidence.converged else solution
    return solution


@dataclass(frozen=True)
class _Task:
    data: Dataset
    loss: Loss
    penalty: Penalty
    intercept: bool
    tol: float | None
    max_iter: int | None
    seed: Any

    def objection(self, solver: str) -> str | None:
        """Why `solver` does not suit, if it does not."""
        # Exact types, as a subclass may have changed the formula.
        is_net, is_squared = type(self.penalty) in (L1, L2, ElasticNet), type(self.loss) is Squared
        rules = (
            (
                ("direct", "matrix-free"),
                is_squared and is_net and self.penalty.smooth,
                "needs the squared loss, with an L2 penalty or none",
            ),
            (("active-set",), is_squared and is_net, "needs the squared loss with an elastic-net penalty"),
            (
                ("interior-point",),
                type(self.loss) in (Absolute, Quantile) and is_net,
                "needs the absolute or quantile loss, with an L1, L2 or elastic-net penalty or none",
            ),
            (METHODS, self.loss.smooth, "needs a smooth loss"),
            (("cg", "newton", "lbfgs", "hessian-free"), self.penalty.smooth, "needs a smooth penalty"),
            (
                ("newton",),
                self.data.n_features <= LARGEST_FACTOR,
                f"needs {LARGEST_FACTOR:,} columns or fewer",
            ),
            (("multipliers",), self.loss.smooth or self.loss.convex, "needs a loss that is smooth or convex"),
            (
                ("direct", "active-set", "interior-point", "sgd"),
                self._has_rows,
                "needs a matrix, not an operator",
            ),
        )
        return next((why for solvers, holds, why in rules if solver in solvers and not holds), None)

    @property
    def _has_rows(self) -> bool:
        return not isinstance(self.data.design, OperatorDesign)

    @property
    def _is_lasso(self) -> bool:
        return isinstance(self.penalty, ElasticNet) and self.penalty.l1 > 0 and not self.penalty.l2

    def choose(self) -> tuple[str, str]:
        p = self.data.n_features
        few = p <= MOST_NEWTON_COLUMNS and self._has_rows
        if not self.objection("direct"):
            return "direct", ""
        if not self.objection("matrix-free"):
            return "matrix-free", "X is an operator"
        if not self.objection("active-set"):
            return "active-set", "the loss is squared and the penalty is the lasso or elastic net"
        order = min(p, self.data.count) if self._is_lasso else p
        if not self.objection("interior-point") and order <= MOST_INTERIOR_ORDER:
            return "interior-point", "the loss is piecewise linear"
        if not self.loss.smooth:
            return "multipliers" if self.loss.convex else "sgd", "the loss has a kink"
        if self.penalty.smooth:
            if few:
                return "newton", f"the objective is smooth, and a Hessian of {p:,} columns is cheap"
            return "lbfgs", f"the objective is smooth, and a Hessian of {p:,} columns would be costly"
        if not few:
            return "accelerated", f"the penalty has kinks, and a Hessian of {p:,} columns would be costly"
        with serial_blas():
            gram = self._problem.for_prox().gram(1.0)[1:, 1:]
        values = np.linalg.eigvalsh(gram)[np.count_nonzero(gram.diagonal() == 0) :]
        condition = (values[-1] / max(values[0], 1e-16 * values[-1])) ** 0.5 if len(values) else 1.0
        reason = f"the penalty has kinks, and the scaled condition is about {condition:.2g}"
        return "accelerated" if condition < FIRST_ORDER_CONDITION else "multipliers", reason

    @cached_property
    def _factor(self) -> Factor | None:
        """Under the squared loss, the rows of a triangular factor stand for all those of a long table."""
        p = self.data.n_features
        if (
            type(self.loss) is Squared
            and self._has_rows
            and p <= MOST_NEWTON_COLUMNS
            and self.data.count > FACTORED_ROWS_TO_A_COLUMN * p
        ):
            factor = factorise(self.data, self.intercept)
            return factor if factor.rank else None
        return None

    @cached_property
    def _problem(self) -> ScaledProblem:
        if not (factor := self._factor):
            return ScaledProblem.of(Centred(self.data, self.intercept), self.loss, self.penalty)
        unit = (factor.rank / factor.weight) ** 0.5
        rows = Dataset(factor.root() * unit, factor.qty * unit)
        return ScaledProblem.of(Centred(rows, False), self.loss, self.penalty)

    def solve(self, solver: str, reason: str) -> Solution:
        if solver in (*METHODS, "multipliers"):
            solution = self._by_descent(solver)
        elif solver == "sgd":
            settings = Settings(
                tol=SGD_TOLERANCE if self.tol is None else self.tol, max_epochs=self.max_iter or 1000
            )
            rng, start = np.random.default_rng(self.seed), self._start()
            solution = stochastic_fit(
                self.data, self.loss, self.penalty, self.intercept, settings, rng, start
            )[0]
        else:
            solution = self._by_specialist(solver)
        if solver == "direct":
            return solution
        return replace(solution, evidence=replace(solution.evidence, reason=reason))

    def _by_specialist(self, solver: str) -> Solution:
        data, penalty, intercept = self.data, self.penalty, self.intercept
        assert isinstance(penalty, ElasticNet)
        weight = data.weight
        budget: dict[str, Any] = {} if self.max_iter is None else {"max_iter": self.max_iter}
        if solver == "direct":
            return least_squares(data, penalty.l2 * weight, intercept=intercept)
        if solver == "matrix-free":
            return iterative_least_squares(data, penalty.l2 * weight, intercept=intercept, **budget)
        if solver == "active-set":
            from regresso.linear.lasso.elastic_net import elastic_net

            return elastic_net(data, penalty.alpha, penalty.l1_ratio, intercept=intercept, **budget)
        quantile, weight = (
            (self.loss.quantile, weight) if isinstance(self.loss, Quantile) else (0.5, weight / 2)
        )
        l1, ridge = penalty.l1 * weight, penalty.l2 * weight / 2
        if self._is_lasso:
            return quantile_lasso(data, quantile, l1, intercept=intercept, **budget).solution
        return quantile_regression(data, quantile, l1, ridge, intercept=intercept, **budget).solution

    def _start(self) -> Solution | None:
        """A loss that is not convex starts from the median fit, which outliers have not dragged away."""
        if self.loss.convex:
            return None
        stiffness = float(self.penalty.stiffness(self.data.n_features).min())
        return fit_linear(self.data, Absolute(), L2(stiffness), intercept=self.intercept, tol=START_TOLERANCE)

    def _by_descent(self, solver: str) -> Solution:
        problem, start = self._problem, self._start()
        z = (
            np.zeros(len(problem.scale))
            if start is None
            else problem.variables(start.coef[:, 0], start.intercept[0])
        )
        tol = TOLERANCE if self.tol is None else self.tol
        budget = self.max_iter or (500 if solver == "newton" else MOST_ITERATIONS)
        with serial_blas():
            if solver == "multipliers":
                found = by_multipliers(problem, z, tol, budget)
            else:
                found = descend(problem, z, solver, tol, budget)
        evidence = Evidence(
            solver,
            "",
            gradient_norm=found.gradient_norm,
            iterations=found.iterations,
            converged=found.converged,
        )
        coef = found.coef[:, None] + 0.0
        if self._factor:
            return Solution(coef, intercepts(self._factor.shift, self._factor.offset, coef), evidence)
        return Solution(coef, np.array([problem.intercept(found.z, found.coef)]), evidence)
