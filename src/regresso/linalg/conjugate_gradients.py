"""Conjugate gradients for a symmetric, positive semi-definite system that is known only by its products."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal

Product = Callable[[np.ndarray], np.ndarray]
# A run's step lengths, and the multiples of each direction that were carried into the next.
Recurrence = tuple[list[float], list[float]]

# The default relative residual is about as small as float64 products can make it.
GOAL = 1e-14
# Under this relative residual, a rise is more likely to be rounding in a null space than slow convergence.
NEAR_FLOOR = 1e-11
# A squared residual rises at most by the condition, so a steeper rise means that there is no solution.
# Near the floor there is little left to gain, and a milder rise ends the run.
MOST_RISE = 1e12
MOST_RISE_NEAR_FLOOR = 1e4
# Eigenvalues further apart than this cannot be told from those of a singular matrix.
LARGEST_CONDITION = 1e16


@dataclass(slots=True)
class Run:
    """The outcome of conjugate gradients. `residual` is the norm of that of `x`, relative to the given size."""

    x: np.ndarray
    residual: float
    iterations: int
    recurrences: list[Recurrence]

    @property
    def condition(self) -> float:
        """The condition of the part of the preconditioned system that the run saw, computed when it is read."""
        return max(_condition(*recurrence) for recurrence in self.recurrences)

    def after(self, earlier: "Run | None") -> "Run":
        """This result, with the iterations and the condition of an `earlier` run counted in."""
        if earlier is None:
            return self
        return replace(
            self,
            iterations=earlier.iterations + self.iterations,
            recurrences=earlier.recurrences + self.recurrences,
        )


def conjugate_gradients(
    product: Product,
    right: np.ndarray,
    size: float,
    budget: int,
    project: Product | None = None,
    goal: float = GOAL,
    *,
    precondition: Product | None = None,
    keep_last: bool = False,
    stop: Callable[[np.ndarray, np.ndarray], bool] | None = None,
) -> Run:
    """Solve `product(x) = right` from zero, to a residual of `goal * size` or for `budget` products.

    The run also ends at a direction without positive curvature, or when `stop(x, residual)` is true.
    `project` keeps the residual within a subspace, and `precondition` applies an approximate inverse.

    By default the iterate with the least residual is returned, because on a singular system rounding can
    make later ones diverge. With `precondition` or `keep_last` it is the last one, which has the least
    energy `x @ product(x) / 2 - x @ right`, and so is the best step for a caller that minimises.
    """
    keep_last = keep_last or precondition is not None
    x = best = np.zeros(len(right))
    residual = right
    square = best_square = float(residual.dot(residual))
    best_count = 0
    direction = scaled = residual if precondition is None else precondition(residual)
    weighted_square = square if precondition is None else float(residual.dot(scaled))
    steps: list[float] = []
    ratios: list[float] = []
    enough = (goal * size) ** 2
    near_floor = (NEAR_FLOOR * size) ** 2
    while square > enough and len(steps) < budget and not (stop and stop(x, residual)):
        if ratios:
            direction = ratios[-1] * direction + scaled
        image = product(direction)
        curvature = float(direction.dot(image))
        if not (curvature > 0 and weighted_square > 0):
            break
        step = weighted_square / curvature
        x = x + step * direction
        residual = -step * image + residual
        if project is not None:
            residual = project(residual)
        square = float(residual.dot(residual))
        scaled = residual if precondition is None else precondition(residual)
        previous = weighted_square
        weighted_square = square if precondition is None else float(residual.dot(scaled))
        steps.append(step)
        ratios.append(weighted_square / previous)
        if keep_last or square < best_square:
            best, best_square, best_count = x, square, len(steps)
        elif square > best_square * (MOST_RISE_NEAR_FLOOR if best_square < near_floor else MOST_RISE):
            break
    recurrence = steps[:best_count], ratios[:best_count]
    return Run(best, best_square**0.5 / (size or 1.0), len(steps), [recurrence])


def _condition(steps: list[float], ratios: list[float]) -> float:
    """The ratio of the extreme eigenvalues of the Lanczos matrix that a run's coefficients define."""
    if len(steps) < 2:
        return 1.0
    diagonal = 1 / np.array(steps)
    ratio = np.array(ratios[:-1])
    off_diagonal = np.sqrt(ratio) * diagonal[:-1]
    diagonal[1:] += ratio * diagonal[:-1]
    least, most = (
        eigvalsh_tridiagonal(diagonal, off_diagonal, select="i", select_range=(i, i))[0]
        for i in (0, len(steps) - 1)
    )
    return float(most / max(least, most / LARGEST_CONDITION))
