"""Least squares within an L1 or L2 ball: the penalised fit whose coefficients have the ball's radius."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq

from regresso.errors import RegressoError
from regresso.linalg.dataset import Dataset
from regresso.linalg.factor import EPS, column_norms
from regresso.linear.lasso.elastic_net import lasso_problem, solve_at
from regresso.linear.lasso.problem import MAX_ITER
from regresso.linear.lasso.search import cross_validated_lasso
from regresso.linear.ridge.path import ridge_path
from regresso.linear.ridge.scorers import FoldPaths
from regresso.linear.ridge.tuning import Scorer, Scores, tune
from regresso.linear.solution import Solution
from regresso.validation.folds import Splits

# The search for an L1 penalty divides it by this, or more while no sign changes, until the fit leaves the ball.
STRIDE = 4.0
# This share of the largest penalty is below rounding even for a column whose spread is 1e-20 of another's.
LEAST_SHARE = 1e-36


@dataclass(frozen=True)
class BallFit:
    """`alpha` is the lasso (L1) or ridge (L2) penalty with the same fit, or 0 if the ball does not bind.

    After cross-validation, `errors` holds the held-out mean squared error of each of `radii` by fold.
    """

    solution: Solution
    radius: float
    alpha: float
    radii: np.ndarray | None = None
    errors: np.ndarray | None = None


def _require_radius(radius: float) -> None:
    if not radius >= 0:
        raise RegressoError(f"The radius must be 0 or more; got {radius!r}.")


def _signs_differ(one: Solution, other: Solution) -> bool:
    return bool((np.sign(one.coef) != np.sign(other.coef)).any())


def within_l1(data: Dataset, radius: float, *, intercept: bool = True, max_iter: int = MAX_ITER) -> BallFit:
    """Minimise `sum(w * (y - b - X @ coef)**2)` subject to `sum(abs(coef)) <= radius`."""
    _require_radius(radius)
    problem = lasso_problem(data, intercept=intercept)
    high = problem.largest_alpha()
    inside = solve_at(problem, high, max_iter=max_iter)
    if not (radius and high):
        return BallFit(inside, radius, high)
    least, stride = high * LEAST_SHARE, STRIDE
    while True:
        low = max(high / stride, least)
        outside = solve_at(problem, low, max_iter=max_iter)
        if np.abs(outside.coef).sum() >= radius:
            break
        if low <= least:
            return BallFit(outside, radius, 0.0)
        stride = STRIDE if _signs_differ(inside, outside) else stride * stride
        high, inside = low, outside
    # Between two fits with the same signs the path is a straight line; bisect until the ends are such.
    while high > STRIDE * low > 0 or (high - low > 64 * EPS * high and _signs_differ(inside, outside)):
        middle = low**0.5 * high**0.5 if low else high / 2
        found = solve_at(problem, middle, max_iter=max_iter)
        if np.abs(found.coef).sum() >= radius:
            low, outside = middle, found
        else:
            high, inside = middle, found
    near, far = np.abs(inside.coef).sum(), np.abs(outside.coef).sum()
    share = (radius - near) / (far - near)
    solution = replace(
        outside if inside.evidence.converged else inside,
        coef=inside.coef + share * (outside.coef - inside.coef),
        intercept=inside.intercept + share * (outside.intercept - inside.intercept),
    )
    return BallFit(solution, radius, float(high + share * (low - high)))


def within_l2(data: Dataset, radius: float, *, intercept: bool = True) -> BallFit:
    """Minimise `sum(w * (y - b - X @ coef)**2)` subject to `sqrt(sum(coef**2)) <= radius`."""
    _require_radius(radius)
    path = ridge_path(data, intercept)
    correlations = np.sqrt(path.squares) * path.projected[:, 0]

    def length(alpha: float) -> float:
        return float(column_norms((correlations / (path.squares + alpha))[:, None])[0])

    if length(0.0) <= radius:
        return BallFit(path.solve(0.0), radius, 0.0)
    if not radius:
        mean = np.average(data.targets[:, 0], weights=data.weights) if intercept else 0.0
        empty = replace(path.solve(0.0), coef=np.zeros((data.n_features, 1)), intercept=np.array([mean]))
        return BallFit(empty, radius, np.inf)
    # The reciprocal of the length is nearly linear in the penalty (Moré and Sorensen 1983).
    most = 2 * float(column_norms(correlations[:, None])[0]) / radius
    alpha = brentq(lambda alpha: radius / length(alpha) - 1, 0.0, most, xtol=1e-300, maxiter=2000)
    return BallFit(path.solve(alpha), radius, alpha)


def cross_validated_l1(
    data: Dataset, folds: Splits, *, intercept: bool = True, max_iter: int = MAX_ITER
) -> BallFit:
    """The radius of the lasso whose penalty has the least held-out error."""
    search = cross_validated_lasso(data, folds, intercept=intercept, max_iter=max_iter)
    solution = search.solution
    radii = np.abs(search.path.values).sum(axis=0)
    return BallFit(solution, float(np.abs(solution.coef).sum()), search.alpha, radii, search.errors[0])


def cross_validated_l2(data: Dataset, folds: Splits, *, intercept: bool = True) -> BallFit:
    """The radius of the ridge whose penalty has the least held-out error."""
    path = ridge_path(data, intercept)
    fold_paths = FoldPaths(data, folds, intercept)

    def errors(alphas: np.ndarray) -> np.ndarray:
        return fold_paths.test_squares(alphas).T / fold_paths.test_weights

    tuned = tune(Scorer(lambda alphas: Scores.of_losses(errors(alphas).mean(axis=1)), path.squares))
    alpha = float(tuned.alphas[tuned.best[0]])
    solution = path.solve(alpha)
    radii = column_norms(path.coefficients(tuned.alphas)[:, :, 0])
    return BallFit(solution, float(column_norms(solution.coef)[0]), alpha, radii, errors(tuned.alphas))
