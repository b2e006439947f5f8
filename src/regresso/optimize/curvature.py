"""What kind of stationary point this is, and the way off it if it is no minimum."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from regresso.errors import RegressoError
from regresso.linalg.cholesky import cholesky, solve_cholesky
from regresso.optimize.arguments import as_point
from regresso.optimize.differences import EPS
from regresso.optimize.directions import equilibration
from regresso.optimize.problem import Point, Problem

# An eigenvalue of the scaled Hessian under this share of the largest may be rounding.
FLAT = 1e-9
# Curvature of this share of the largest is clear of the error in a Hessian that comes from differences.
CLEAR_CURVATURE = 1e-6
# Near a true minimum a Newton step is at most this share of the last; beside a flat point it shrinks slowly.
NEWTON_CONTRACTION = 0.1
# Lanczos steps end once the earlier vectors leave less than this share of the next, as it is then mostly error.
LEAST_NEW_SHARE = 1e-6


@dataclass(frozen=True)
class Curvature:
    """`kind` is "minimum", "maximum", "saddle", "undecided" or "not stationary".

    `eigenvalues` are the Hessian's, in rising order, and `direction` is a unit vector along which the
    function curves down, or else curves least.
    """

    kind: str
    eigenvalues: np.ndarray
    direction: np.ndarray

    def __str__(self) -> str:
        return self.kind


def classify(
    fun: Callable[..., Any], x: Any, grad: Any = None, hess: Any = None, hessp: Any = None, tol: float = 1e-4
) -> Curvature:
    """Name the stationary point that lies within about `tol` of `x`, from the curvature there.

    Curvature that is zero, or that vanishes at the stationary point itself, leaves it "undecided".
    """
    problem = Problem(fun, grad, hess, hessp)
    with np.errstate(all="ignore"):
        point = problem.point(as_point(x, "x"))
        if not np.isfinite(point.g).all():
            raise RegressoError("The function or its gradient is not finite at `x`; choose another point.")
        return examine(problem, point, tol)


def is_clear_minimum(problem: Problem, point: Point) -> bool:
    """A quick test that settles most runs: the curvature is well above zero, and Newton's steps collapse."""
    hessian = problem.hessian(point.x)
    factor = cholesky(hessian)
    hessian.flat[:: len(hessian) + 1] -= CLEAR_CURVATURE * max(1.0, *hessian.diagonal().tolist())
    if factor is None or cholesky(hessian, overwrite=True) is None:
        return False
    step = solve_cholesky(factor, point.g)
    following = solve_cholesky(factor, problem.gradient(point.x - step))
    return bool(following.dot(following) <= NEWTON_CONTRACTION**2 * step.dot(step))


def examine(problem: Problem, point: Point, tol: float = math.inf) -> Curvature:
    hessian = problem.hessian(point.x)
    if not np.isfinite(hessian).all():
        return Curvature("undecided", np.full(len(hessian), np.nan), np.eye(len(hessian))[0])
    scale = equilibration(hessian)
    values, vectors = np.linalg.eigh(hessian * np.outer(scale, scale))
    vectors *= scale[:, None]
    real = np.abs(values) > FLAT * np.abs(values).max()
    slopes = point.g @ vectors
    newton = -vectors[:, real] @ (slopes[real] / values[real])
    reach = tol * np.maximum(1.0, np.abs(point.x))
    flat_slope = np.abs(slopes[~real]) / np.linalg.norm(vectors[:, ~real], axis=0)
    is_stationary = (np.abs(newton) <= reach).all() and (flat_slope <= tol**2 * max(1.0, abs(point.f))).all()
    if is_stationary and real.any():
        real &= _persists(problem, point.x, newton, vectors, values)
    up, down = real & (values > 0), real & (values < 0)
    kinds = {
        "not stationary": not is_stationary,
        "minimum": up.all(),
        "maximum": down.all(),
        "saddle": up.any() and down.any(),
        "undecided": True,
    }
    direction = vectors[:, np.argmax(down) if down.any() else np.argmin(real)]
    kind = next(name for name, holds in kinds.items() if holds)
    return Curvature(kind, np.linalg.eigvalsh(hessian), direction / np.linalg.norm(direction))


def _persists(
    problem: Problem, x: np.ndarray, newton: np.ndarray, vectors: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Whether each curvature is much the same past the stationary point, and over a longer difference.

    Beside the flat point of `w**3` the curvature is positive, but only because we are beside it.
    """
    other = problem.hessian(x + 2 * newton, stretch=2.0)
    return np.abs(np.sum(vectors * (other @ vectors), axis=0) - values) < np.abs(values) / 2


def negative_curvature(problem: Problem, point: Point, most_steps: int) -> np.ndarray | None:
    """A direction of negative curvature, if a few Lanczos steps find one."""
    product, steps = problem.hessian_product(point), min(most_steps, len(point.x))
    basis, images = np.zeros((2, steps, len(point.x)))
    vector = np.random.default_rng(0).standard_normal(len(point.x))
    for turn in range(steps):
        before = math.sqrt(vector @ vector)
        vector = vector - (basis[:turn] @ vector) @ basis[:turn]
        if not (length := math.sqrt(vector @ vector)) > LEAST_NEW_SHARE * before:
            break
        basis[turn] = vector / length
        images[turn] = vector = product(basis[turn])
    small = basis @ images.T
    if not np.isfinite(small).all():
        return None
    values, vectors = np.linalg.eigh(small + small.T)
    return vectors[:, 0] @ basis if values[0] < -CLEAR_CURVATURE * np.abs(values).max() else None


def lower_along(problem: Problem, point: Point, direction: np.ndarray) -> Point | None:
    """A point either way along `direction` that is lower than the slope or rounding can explain."""
    reach, slope = max(1.0, float(np.abs(point.x).max())), abs(float(point.g @ direction))
    for size in reach * 0.25 ** np.arange(1, 9):
        for x in (point.x + size * direction, point.x - size * direction):
            value = problem.value(x)
            if value < point.f - 2 * slope * size - 4096 * EPS * abs(point.f) - EPS * size**2:
                return problem.point(x, value)
    return None
