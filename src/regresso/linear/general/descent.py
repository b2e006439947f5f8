"""Solving a `ScaledProblem` by `minimize`: as it stands, or through smooth envelopes where it has kinks."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regresso.linear.general.problem import ScaledProblem
from regresso.objectives import Squared
from regresso.objectives.envelopes import LossEnvelope, PenaltyEnvelope
from regresso.optimize import minimize

# Up to this many columns, forming and factorising the Hessian repays itself.
MOST_NEWTON_COLUMNS = 500
# The method of multipliers gives up after this many rounds, or so many in a row that do not converge.
MOST_ROUNDS, MOST_FAILURES = 60, 3
# Envelopes start this wide and narrow to the second. Narrow ones need fewer rounds, but each is harder.
WIDEST, NARROWEST = 0.3, 1e-6
# A round is solved only to this share of the last one's gap, and for at most so many iterations.
ROUND_TOLERANCE, ROUND_ITERATIONS = 1e-4, 300
# Where the loss is straight, the Hessian is damped by this share of the gradient.
DAMPING = 1e-3
# Columns that share one scale hide the gradient of the small ones, which may be at most this in their own.
LOOSEST_GRADIENT = 1e-5


@dataclass(frozen=True)
class Descent:
    z: np.ndarray
    coef: np.ndarray
    gradient_norm: float
    iterations: int
    converged: bool


def descend(problem: ScaledProblem, z: np.ndarray, method: str, tol: float, max_iter: int) -> Descent:
    """For a smooth loss. A penalty with kinks needs "gd" or "accelerated"."""
    options: dict[str, Any] = {}
    if not problem.penalty.smooth:
        shared = problem.for_prox()
        z = np.append(z[0], problem.coefficients(z) / shared.scale[1:])
        original, problem = problem, shared
        options["penalty"] = shared
    elif method in ("newton", "hessian-free"):
        options = _second_order(problem, method)
    result = minimize(
        problem.value_and_gradient,
        z,
        True,
        method=method,
        tol=tol,
        max_iter=max_iter,
        escape=None,
        rescale=False,
        **options,
    )
    coef, norm, converged = problem.coefficients(result.x), result.grad_norm, result.converged
    if not problem.penalty.smooth:
        # Undo the rounding of the scaling at a bound, and judge the gradient in each column's own scale.
        coef = problem.penalty.prox(coef, problem.penalty.shared_steps(np.full(len(coef), 1e-300)))
        norm *= float((original.scale[1:] / problem.scale[1:]).max())
    return Descent(result.x, coef, norm, result.iterations, converged and norm <= max(tol, LOOSEST_GRADIENT))


def _second_order(problem: ScaledProblem, method: str) -> dict[str, Any]:
    """Where a loss is straight its Hessian is singular, so it is damped by the gradient, which fades."""

    def damping(z: np.ndarray) -> float:
        is_curved = type(problem.loss) is Squared
        return 0.0 if is_curved else DAMPING * min(1.0, np.abs(problem.value_and_gradient(z)[1]).max())

    if method == "newton":
        return {"hess": lambda z: problem.hessian(z) + damping(z) * np.eye(len(z))}
    return {"hessp": lambda z, v: problem.hessian_product(z, v) + damping(z) * v}


def by_multipliers(problem: ScaledProblem, z: np.ndarray, tol: float, max_iter: int) -> Descent:
    """The method of multipliers (Rockafellar 1976), for any convex loss and penalty.

    Each round minimises their envelopes, then shifts the envelopes by the slopes found and narrows them.
    The answer becomes exact while they still have some width.
    """
    method = "newton" if len(z) <= MOST_NEWTON_COLUMNS + 1 else "hessian-free"
    steps = problem.penalty.shared_steps(problem.scale[1:] ** 2 / problem.size)
    row_slopes, coef_slopes = np.zeros_like(problem.targets), np.zeros(len(z) - 1)
    width = WIDEST
    gap = 1.0
    spent = failures = 0
    for _ in range(MOST_ROUNDS):
        loss = LossEnvelope(problem.loss, width * problem.spread**2 / problem.size, row_slopes)
        penalty = PenaltyEnvelope(problem.penalty, width * steps, coef_slopes)
        smoothed = replace(
            problem,
            loss=loss if problem.loss.convex else problem.loss,
            penalty=problem.penalty if problem.penalty.smooth else penalty,
        )
        found = descend(
            smoothed, z, method, max(tol, ROUND_TOLERANCE * gap), min(ROUND_ITERATIONS, max_iter - spent)
        )
        z, coef = found.z, found.coef
        spent += found.iterations
        gap = 0.0
        if problem.loss.convex:
            row_slopes = loss.slope(problem.residuals(z))
            gap = loss.width * float(np.abs(row_slopes - loss.multipliers).max()) / problem.spread
        if not problem.penalty.smooth:
            coef_slopes, coef = penalty.gradient(coef), penalty.nearest(coef)
            gap = max(gap, float(np.abs((coef - found.coef) / problem.scale[1:]).max()))
        error = max(gap, found.gradient_norm)
        done = gap <= tol and found.gradient_norm <= 100 * tol
        failures = 0 if found.converged else failures + 1
        if done or spent >= max_iter or failures == MOST_FAILURES:
            break
        width = max(width / 4, NARROWEST) if found.converged and gap > tol else width
    return Descent(z, coef, error, spent, done)
