"""From a start to near a minimum: Levenberg and Marquardt's steps in a trust region, as Moré (1978) has them.

Parameters that enter linearly are solved for at every trial, and take no part in the steps (variable projection:
Golub and Pereyra 1973, with Kaufman's 1975 Jacobian). The others are measured by how far they move the fitted values,
so their units make no difference.
"""

import math

import numpy as np
from scipy.linalg import lapack

from regresso.linear.nonlinear.problem import Linearisation, Problem, determined, length, lengths

# A step is taken if it gains this share of what it promised. The region shrinks below the second share, and grows
# above the third.
ENOUGH_GAIN, POOR_GAIN, GOOD_GAIN = 1e-4, 0.25, 0.75
# The damped step may be longer than the radius by this share.
RADIUS_SLACK = 0.1
# A parameter may have lost nearly all its effect. Its scale over that is cut here, so that it can be squared.
MOST_STRETCH = 1e100
# The first step may change the parameters by about this share. A bolder one more often lands in another valley.
FIRST_STEP = 0.1


def _best_linear(problem: Problem, point: Linearisation, solved: np.ndarray) -> tuple[np.ndarray, float]:
    """The parameters with the best values of the `solved` ones, and the residuals' length that they leave."""
    columns, scale = point.jacobian[:, solved], point.lengths[solved]
    basis, inverse = point.span(solved)
    step, theta = inverse @ (point.residuals @ basis), point.theta.copy()
    lower, upper = (problem.lower - theta)[solved], (problem.upper - theta)[solved]
    if problem.is_bounded and ((step < lower) | (step > upper)).any():
        from scipy.optimize import lsq_linear

        unit = (point.size or 1.0) / np.where(scale > 1e-290, scale, 1.0)
        found = lsq_linear(
            columns * (unit / (point.size or 1.0)),
            point.residuals / (point.size or 1.0),
            (lower / unit, upper / unit),
            method="bvls",
        )
        step = np.select([found.active_mask < 0, found.active_mask > 0], [lower, upper], found.x * unit)
    theta[solved] += step
    return problem.clipped(theta), length(point.residuals - columns @ step)


def settled(
    problem: Problem, theta: np.ndarray, solved: np.ndarray, most: float = math.inf
) -> Linearisation | None:
    """At `theta`, but with the best values of the `solved` parameters. None if the residuals stay above `most`."""
    if not solved.any():
        return problem.linearise(theta)
    # Their old values may be off by many powers of ten, and a correction to those would cancel every digit.
    if (point := problem.linearise(np.where(solved, 0.0, theta))) is None:
        return None
    theta, size = _best_linear(problem, point, solved)
    return problem.linearise(theta) if size <= most + point.rounding else None


class _Model:
    """The residuals to first order in the `stepped` parameters, once the `solved` ones have followed them."""

    def __init__(self, point: Linearisation, stepped: np.ndarray, solved: np.ndarray) -> None:
        basis = point.span(solved)[0]
        left = point.factor - basis @ (basis.T @ point.factor)
        self.stepped, self.jacobian, self.residuals = stepped, left[:, :-1], left[:, -1]
        self._basis, self._inverse = determined(self.jacobian[:, stepped], point.lengths[stepped])
        self._explained = self.residuals @ self._basis
        self.offset = length(self._explained)

    def step(self, scale: np.ndarray, radius: float) -> np.ndarray:
        """The best of those for which `scale * step` is no longer than the radius."""
        step = np.zeros(len(scale))
        step[self.stepped] = self._inverse @ self._explained
        if length(scale * step) <= radius:
            return step
        # The step is `inverse @ c`, for the `c` nearest to `explained` whose scaled step is short enough.
        scaled = np.clip(scale[self.stepped, None] * self._inverse, -MOST_STRETCH, MOST_STRETCH)
        _, stretches, turn, _ = lapack.dgesvd(scaled, full_matrices=False)
        wanted, squares, damping = turn @ self._explained / radius, np.square(stretches), 0.0
        for _ in range(50):
            # The inverse of the step's length is nearly linear in the damping, so Newton's method is quick.
            shrink = 1 / (1 + damping * squares)
            moves = stretches * wanted * shrink
            if not (size := length(moves)) > 1 + RADIUS_SLACK:
                break
            damping += (size - 1) / (np.square(moves / size) @ (squares * shrink))
        step[self.stepped] = self._inverse @ (radius * wanted * shrink @ turn)
        # Where the stretches span very many powers of ten, rounding can leave the step too long.
        return step / max(length(scale * step) / ((1 + RADIUS_SLACK) * radius), 1.0)

    def gain(self, step: np.ndarray, size: float) -> float:
        """By what share the step should lower the sum of squares, whose root is `size`."""
        move = self.jacobian @ step / size
        return float(move @ (2 * self.residuals / size - move))


def descend(
    problem: Problem, theta: np.ndarray, tolerance: float, most_steps: int, separate: bool = True
) -> tuple[Linearisation | None, int]:
    """The last point and the number of steps. None if the curve is undefined at the start.

    It stops once the next step would move the fit by under `tolerance` of the residuals, or no step gains.
    Unless the linear parameters are `separate`, they are stepped like the others.
    """
    solved = problem.linear & problem.movable & separate
    if (point := settled(problem, theta, solved)) is None:
        return None, 0
    scale, radius = np.zeros(len(theta)), 0.0
    for steps in range(most_steps):
        free = problem.free(point)
        model = _Model(point, free & ~solved, free & solved)
        if model.offset <= max(tolerance * point.size, point.rounding):
            return point, steps
        # A parameter that has lost its effect keeps its old scale, or it would be free to run off.
        scale = np.maximum(scale, lengths(model.jacobian) * model.stepped)
        radius = radius or FIRST_STEP * length(scale * point.theta) or point.size
        while radius:
            step = model.step(scale, radius)
            if problem.is_bounded and (blocked := problem.blocked(point.theta, step)).any():
                model = _Model(point, model.stepped & ~blocked, free & solved)
                continue
            if not model.gain(step, point.size) * point.size > point.rounding / 8:
                return point, steps
            theta = problem.clipped(point.theta + step)
            promised = model.gain(theta - point.theta, point.size)
            trial = settled(problem, theta, solved, point.size) if promised > 0 else None
            gained = 0.0
            if trial and trial.size < point.size:
                gained = (1 - (trial.size / point.size) ** 2) / promised
            if gained < POOR_GAIN:
                radius = length(scale * step) / (2 if gained else 4)
            elif gained > GOOD_GAIN:
                radius = max(radius, 2 * length(scale * step))
            if trial and gained > ENOUGH_GAIN:
                point = trial
                break
            if (
                0 < promised < tolerance**2
            ):  # As at a kink. A full step that promised so little would end it too.
                return point, steps
        else:
            return point, steps
    return point, most_steps
