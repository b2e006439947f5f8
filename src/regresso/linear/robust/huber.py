"""Huber regression with its scale, in which the objective is jointly convex (Owen 2007).

`sum(w * scale * (1 + H((y - b - X @ coef) / scale))) + coef @ ridge @ coef`, where `H(t)` is `t**2`
up to `epsilon` and `2 * epsilon * abs(t) - epsilon**2` beyond.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regresso.errors import RegressoError
from regresso.linalg.dataset import Dataset
from regresso.linalg.dual import Dual
from regresso.linear.robust.coordinates import StandardisedData, scaled_data, whitened_data
from regresso.linear.robust.fit import RobustFit, sandwich, scale_and_outliers, unknown_covariance
from regresso.linear.robust.huber_search import Search
from regresso.linear.solution import Evidence, Solution
from regresso.runtime.threads import blas_for_order, serial_blas

# The fit has converged when a step moves it by this share of the scale.
TOLERANCE = 1e-8
# Past this many columns, all the steps of L-BFGS cost less than a few Hessians.
FEW_COLUMNS = 64
# Past this many columns, Newton steps come from conjugate gradients.
MOST_FACTORED = 3000
MAX_ITER = 100


@dataclass(frozen=True)
class HuberFit(RobustFit):
    """`huber_scale` is the objective's own: the loss is linear beyond `epsilon` times it."""

    huber_scale: float


def huber(
    data: Dataset,
    epsilon: float = 1.35,
    ridge: Any = 0.0,
    *,
    intercept: bool = True,
    max_iter: int = MAX_ITER,
) -> HuberFit:
    """The fit for a dataset with one target. `ridge` is a number, one per column, or a matrix.

    Inside the quadratic zone the loss is the sum of squares divided by `huber_scale`, so a least-squares
    penalty `P` has the same effect here as `ridge = P / huber_scale`.
    """
    if not 1 <= epsilon < np.inf:
        raise RegressoError(f"Huber's `epsilon` must be at least 1; got {epsilon!r}.")
    many = data.n_features > MOST_FACTORED and np.ndim(ridge) < 2
    wide = (
        np.ndim(ridge) == 0
        and 1 < data.count <= MOST_FACTORED
        and data.n_features > max(data.count, FEW_COLUMNS)
    )
    if wide and (fit := _in_row_space(Dual(data, bool(intercept)), data, epsilon, ridge, max_iter)):
        return fit if many else replace(fit, covariance=unknown_covariance(data))
    space = (scaled_data if many else whitened_data)(data, bool(intercept), ridge)
    with blas_for_order(space.size) if space.size > FEW_COLUMNS else serial_blas():
        search, solver, converged = _start(space, epsilon), "newton", not space.spread
        # With fewer rows than this the scale goes to zero, or nearly, which L-BFGS cannot follow.
        if not converged and FEW_COLUMNS < space.size < data.count / 2:
            solver, converged = "lbfgs", search.lbfgs(TOLERANCE, min(space.size // 16, max_iter // 2))
        if not converged:
            solver = "newton" + " with conjugate gradients" * many
            converged = search.newton(TOLERANCE, max_iter)
        evidence = Evidence(
            solver, "the loss and its scale are jointly convex",
            gradient_norm=search.slope, iterations=search.steps, converged=converged,
        )  # fmt: skip
        return HuberFit(
            space.solution(search.z, evidence), None if many else _covariance(search),
            *scale_and_outliers(space, search.z, search.residuals, space.size),
            search.residuals, search.scale,
        )  # fmt: skip


def _in_row_space(dual: Dual, data: Dataset, epsilon: float, ridge: float, max_iter: int) -> HuberFit | None:
    """The ridge keeps `coef` among the rows' combinations. None if their cross products have lost some."""
    if not np.isfinite(dual.gram).all():
        return None
    squares, left = np.linalg.eigh(dual.gram)
    kept = squares > 1e-9 * squares[-1]
    lost = dual.coefficients(left[:, ~kept].sum(axis=1, keepdims=True))
    if np.linalg.norm(lost) > 1e-11 * squares[-1] ** 0.5:
        return None
    lengths, used = np.sqrt(squares[kept]), data.used_rows()
    columns, roots = np.zeros((data.n_rows, len(lengths))), data.root_weights(used)
    columns[used] = left[:, kept] * lengths / (1.0 if roots is None else roots[:, None])
    reduced = Dataset(columns, data.targets, data.weights)
    fit = huber(reduced, epsilon, ridge, intercept=dual.centred, max_iter=max_iter)
    coef = dual.coefficients(left[:, kept] @ (fit.solution.coef / lengths[:, None]))
    constant = fit.solution.intercept - (dual.shift + dual.offset)[: len(coef)] @ coef
    return replace(fit, solution=Solution(coef, constant, fit.solution.evidence), covariance=None)


def _start(space: StandardisedData, epsilon: float) -> Search:
    """Begin from the fit to a sample if rows are many, or else with a step of reweighted least squares."""
    count, start = max(20_000, 100 * space.size), (np.zeros(space.size), space.spread, 1.0)
    if space.spread and space.data.count > 4 * count:
        positions, weights = space.sample(count)
        pilot = Search(space, space.matrix(positions), space.targets[positions], weights, epsilon, *start)
        if (space.size > FEW_COLUMNS and pilot.lbfgs(1e-3, 4)) or pilot.newton(1e-3, 30):
            start = pilot.z, pilot.scale, 1e-4
    return Search(space, space.matrix(), space.targets, space.weights, epsilon, *start)


def _covariance(search: Search) -> np.ndarray:
    """Huber's (1981, section 7.6) estimate, with its correction for small samples."""
    space, weights, n = search.space, search.weights, search.matrix.count
    if n <= space.size:
        return unknown_covariance(space.data)
    if not search.scale:
        return np.zeros_like(unknown_covariance(space.data))
    bound = search.epsilon * search.scale
    inside = max(weights @ (np.abs(search.residuals) <= bound) / weights.sum(), 1 / n)
    scores = weights * np.clip(search.residuals / search.scale, -search.epsilon, search.epsilon)
    variance = scores @ scores / (weights @ weights) * n / (n - space.size)
    correction = 1 + space.size / n * (1 - inside) / inside
    unit = correction * search.scale
    if space.orthogonal:
        influence = space.uncentred() * (unit * variance**0.5 / (inside * search.weight))
        if space.data.weights is None:
            return influence @ influence.T * n
        return influence @ space.squared_gram() @ influence.T
    bread = inside * space.gram() + search.scale * space.penalty
    return sandwich(space, bread, space.squared_gram() * variance) * unit * unit
