"""Conjugate gradients, run down to rounding, for a system that may be singular."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal
from scipy.linalg.blas import daxpy

Product = Callable[[np.ndarray], np.ndarray]

GOAL = 1e-14
# Under this relative residual, a rise is more likely to be rounding in a null space than slow convergence.
NEAR_FLOOR = 1e-11


@dataclass(frozen=True)
class Run:
    """`residual` is relative. `condition` is that of the part of the system that the run has seen."""

    x: np.ndarray
    residual: float
    condition: float
    iterations: int


def conjugate_gradients(
    product: Product,
    right: np.ndarray,
    size: float,
    budget: int,
    project: Product | None = None,
    goal: float = GOAL,
) -> Run:
    """Solve `product(x) = right`, within the range of `project`, to a residual of `goal * size`."""
    x, residual, direction = np.zeros_like(right), right.copy(), right.copy()
    square = least = float(residual @ residual)
    best, kept = x, 0
    steps: list[float] = []
    ratios: list[float] = []
    near = (NEAR_FLOOR * size) ** 2
    while square > (goal * size) ** 2 and len(steps) < budget:
        image = product(direction)
        curvature = float(direction @ image)
        # A residual rises at most by the root of the condition, so a steep rise means there is no solution.
        if not curvature > 0 or square > least * (1e4 if least < near else 1e12):
            break
        steps.append(square / curvature)
        x, residual = daxpy(direction, x, a=steps[-1]), daxpy(image, residual, a=-steps[-1])
        if project is not None:
            residual = project(residual)
        previous, square = square, float(residual @ residual)
        ratios.append(square / previous)
        if square < least:
            best, least, kept = x.copy(), square, len(steps)
        direction *= ratios[-1]
        direction += residual
    if not kept:
        best = np.zeros_like(right)
    return Run(best, least**0.5 / (size or 1.0), _condition(steps[:kept], ratios[:kept]), len(steps))


def _condition(steps: list[float], ratios: list[float]) -> float:
    """From the extreme eigenvalues of the Lanczos matrix that the run's coefficients define."""
    if len(steps) < 2:
        return 1.0
    diagonal, ratio = 1 / np.array(steps), np.array(ratios[:-1])
    beside = np.sqrt(ratio) * diagonal[:-1]
    diagonal[1:] += ratio * diagonal[:-1]
    least, most = (
        eigvalsh_tridiagonal(diagonal, beside, select="i", select_range=(i, i))[0]
        for i in (0, len(steps) - 1)
    )
    return float(most / max(least, 1e-16 * most))
