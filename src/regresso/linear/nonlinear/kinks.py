"""A minimum at which the curve has no derivative, as where the bend of a broken line falls on a row."""

import numpy as np

from regresso.linear.nonlinear.polish import CONVERGED_OFFSET, Minimum, polish
from regresso.linear.nonlinear.problem import Linearisation, Problem
from regresso.linear.nonlinear.trust_region import descend

MOST_STEPS = 30
# The held parameter is tried this share of its Gauss-Newton step to each side.
NUDGE = 1e-4


def on_a_kink(problem: Problem, point: Linearisation, tolerance: float) -> Minimum | None:
    """If the others converge with one parameter held, and moving that one either way gains nothing."""
    # Among many rows, the point may still be several kinks short of the one that holds it.
    point = descend(problem, point.theta, CONVERGED_OFFSET, MOST_STEPS)[0] or point
    if (found := polish(problem, point, tolerance)).converged:
        return found
    step = problem.gauss_newton(point)[0]

    def best_with(at: int, value: float) -> Linearisation | None:
        held = problem.holding(at, value)
        return descend(held, held.clipped(point.theta), CONVERGED_OFFSET, MOST_STEPS)[0]

    for at in np.flatnonzero(~problem.linear & (step != 0)).tolist():
        value = float(point.theta[at])
        middle, *sides = (best_with(at, value + side * NUDGE * step[at]) for side in (0, -1, 1))
        if middle and all(side is None or side.size > middle.size - middle.rounding for side in sides):
            found = polish(problem.holding(at, value), middle, tolerance)
            if found.is_within(max(tolerance, CONVERGED_OFFSET)):
                return found
            # Another knot may lie on a row too.
            return on_a_kink(problem.holding(at, value), found.point, tolerance)
    return None
