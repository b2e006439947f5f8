"""The lasso and the elastic net, by the solver that suits the data's shape. `problem.py` states the objective."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from regresso.errors import RegressoError
from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.designs.design import DenseDesign, RowIndex, SparseDesign
from regresso.linalg.moments import Moments
from regresso.linear.lasso.problem import MAX_ITER, Path, Problem, check_factors, require_in_range
from regresso.linear.least_squares.direct import LARGEST_FACTOR, least_squares
from regresso.linear.solution import Evidence, Solution

# All cross products are worth having for this many columns, and for the second number on tall data.
FEW_COLUMNS, MOST_COLUMNS = 200, 2000
# From this many, one fit first tries working sets: if it needs few columns, their cross products cost less.
SCREENED_COLUMNS = 600
# A dense working set is a copy of its columns, so that attempt gives up once it needs this share of them.
SCREENED_SHARE = 0.25
# With this many dense rows to a column, a pass outweighs the cross products, and twice `MOST_COLUMNS` are worth it.
VERY_TALL = 10


class TallProblem(Problem):
    """The elastic net from the moments, at a cost that does not grow with the rows."""

    solver = "active set"
    reason = "the cross products of all columns are small"

    def __init__(
        self, data: Data, moments: Moments, factors: np.ndarray, intercept: bool, positive: bool
    ) -> None:
        from regresso.linear.lasso.gram import GramSolver

        self.factors, self.intercept, self.positive = factors, intercept, positive
        self._data = data
        moments = moments if intercept else moments.about_zero()
        self._shift, self._offset, self._weight = moments.shift, moments.offset, moments.weight
        gram, xy = moments.xx / moments.weight, moments.xy[:, 0] / moments.weight
        require_in_range(moments.cross.diagonal() / moments.weight, np.append(xy, 0.0))
        self._solver = GramSolver(gram, xy, float(moments.yy[0, 0]) / moments.weight, positive)

    def like(self, data: Dataset) -> Problem:
        return lasso_problem(data, self.factors, intercept=self.intercept, positive=self.positive)

    def largest_alpha(self) -> float:
        self._solver.fit_unpenalised(self.factors)
        return self._strongest(self._solver.gradient)

    def restart(self, coef: np.ndarray) -> None:
        self._solver.restart(coef)

    def path(self, alphas: np.ndarray, l1_ratio: float = 1.0, max_iter: int = MAX_ITER) -> Path:
        points = [self._solver.solve(self.factors, alpha, l1_ratio, max_iter) for alpha in alphas.tolist()]
        mean = self._shift + self._offset
        return self._assemble(alphas, np.arange(len(self.factors)), points, mean[:-1], mean[-1])

    def refine(self) -> bool:
        if not self._solver.is_ill_conditioned():
            return False
        coef, shift, offset = self._solver.coef, self._shift, self._offset

        def gradient(part: Dataset, rows: RowIndex) -> np.ndarray:
            block = part.design.block(rows, part.x_shift(shift))
            residuals = (part.targets[rows, 0] - shift[-1]) - block @ coef - (offset[-1] - offset[:-1] @ coef)
            weighted = residuals if part.weights is None else residuals * part.weights[rows]
            return block.T @ weighted - offset[:-1] * weighted.sum()

        self._solver.correct(self._data.sum_blocks(gradient) / self._weight)
        return True


def suits_moments(data: Dataset) -> bool:
    p = data.n_features
    very_tall = data.count > VERY_TALL * p and not data.design.is_sparse
    return p <= FEW_COLUMNS or (data.count > p and p <= MOST_COLUMNS * (2 if very_tall else 1))


def lasso_problem(
    data: Data,
    factors: Any = None,
    *,
    intercept: bool = True,
    positive: bool = False,
    moments: Moments | None = None,
    tol: float | None = None,
) -> Problem:
    """The problem for a dataset with one target, in the form that suits its shape."""
    factors = check_factors(factors, data.n_features)
    if moments is not None or not isinstance(data, Dataset) or suits_moments(data):
        return TallProblem(data, moments or data.moments(), factors, bool(intercept), bool(positive))
    from regresso.linear.lasso.pool import Pool
    from regresso.linear.lasso.pooled import PooledProblem, suits_pool
    from regresso.linear.lasso.wide import WideProblem

    if isinstance(data.design, DenseDesign) and suits_pool(data.design):
        return PooledProblem(data, Pool(data.design, factors, bool(intercept), bool(positive)), tol)
    return WideProblem(data, factors, bool(intercept), bool(positive), tol)


def penalty_grid(largest: float, l1_ratio: float, count: int, eps: float) -> np.ndarray:
    """`count` penalties, from the one that empties the model down to `eps` times that."""
    if not l1_ratio:
        raise RegressoError("No penalty empties the model when `l1_ratio` is 0; give `alphas` as a list.")
    if not largest:
        return np.full(count, np.finfo(np.float64).resolution)
    return np.geomspace(largest / l1_ratio, largest / l1_ratio * eps, count)


def solve_at(problem: Problem, alpha: float, l1_ratio: float = 1.0, max_iter: int = MAX_ITER) -> Solution:
    """The fit at one penalty, refined against the rows if its columns are ill-conditioned."""
    path = problem.path(np.array([alpha], dtype=np.float64), l1_ratio, max_iter)
    iterations = int(path.iterations[0])
    path, steps = problem.refined(path, l1_ratio, max_iter)
    evidence = Evidence(
        problem.solver + " with refinement" * bool(steps), problem.reason,
        duality_gap=float(path.gaps[0]), iterations=iterations, converged=bool(path.converged[0]),
    )  # fmt: skip
    return Solution(path.coefficients(), path.intercepts, evidence)


def elastic_net(
    data: Data,
    alpha: float,
    l1_ratio: float = 1.0,
    *,
    factors: Any = None,
    intercept: bool = True,
    positive: bool = False,
    start: np.ndarray | None = None,
    max_iter: int = MAX_ITER,
    tol: float | None = None,
) -> Solution:
    """The minimiser for a dataset with one target. A column whose factor is zero is not penalised."""
    plain_ridge = not alpha or (not l1_ratio and factors is None)
    if plain_ridge and min(data.count, data.n_features) <= LARGEST_FACTOR:
        check_factors(factors, data.n_features)
        solution = least_squares(data, float(alpha * data.weight), intercept=intercept, positive=positive)
        return replace(solution, evidence=replace(solution.evidence, duality_gap=0.0))

    def solved(problem: Problem) -> Solution:
        if start is not None:
            problem.restart(np.asarray(start, dtype=np.float64))
        return solve_at(problem, alpha, l1_ratio, max_iter)

    p = data.n_features
    is_stored = isinstance(getattr(data, "design", None), DenseDesign | SparseDesign)
    if is_stored and isinstance(data, Dataset) and p >= SCREENED_COLUMNS and suits_moments(data):
        from regresso.linear.lasso.wide import TooManyColumns, WideProblem

        limit = np.inf if data.design.is_sparse else SCREENED_SHARE * p
        with suppress(TooManyColumns):
            return solved(
                WideProblem(data, check_factors(factors, p), bool(intercept), bool(positive), tol, limit)
            )
    return solved(lasso_problem(data, factors, intercept=intercept, positive=positive, tol=tol))
