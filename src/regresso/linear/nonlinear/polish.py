"""The last digits of a minimum.

A sum of squares is flat there, so comparing its values finds only half of the digits. Gauss-Newton steps find the rest,
as they go by the gradient. Where residuals are large they shrink slowly or not at all, so the latest steps are
extrapolated to the point at which they would vanish (Anderson 1965).
"""

from dataclasses import dataclass

import numpy as np

from regresso.linear.nonlinear.problem import ROUNDINGS, Linearisation, Problem, determined

# A fit has converged if the step that is left would move it by under this share of the residuals. That is Bates and
# Watts's (1981) relative offset.
CONVERGED_OFFSET = 1e-6
MOST_STEPS = 40
# A step that changes no nonlinear parameter by more than this share is taken on trust.
SHORT_STEP = 1e-5
# Polishing ends after so many steps in a row that came no nearer.
PATIENCE = 3


@dataclass(frozen=True)
class Minimum:
    """From `point`, Gauss-Newton's `step` is left to take. It would move the fitted values by `move`."""

    point: Linearisation
    step: np.ndarray
    move: float
    steps: int = 0

    @classmethod
    def at(cls, problem: Problem, point: Linearisation, steps: int = 0) -> "Minimum":
        return cls(point, *problem.gauss_newton(point), steps)

    def is_within(self, tolerance: float) -> bool:
        return self.move <= max(tolerance * self.point.size, self.point.rounding)

    def last_stepped(self, problem: Problem) -> np.ndarray:
        """The parameters after the step, if it is so short that no pass is needed to show that it gains."""
        theta = self.point.theta
        is_short = problem.linear | (np.abs(self.step) <= SHORT_STEP * np.abs(theta))
        return problem.clipped(theta + self.step) if is_short.all() else theta

    @property
    def converged(self) -> bool:
        return self.is_within(CONVERGED_OFFSET)


def _extrapolated(history: list[Minimum]) -> np.ndarray:
    last, earlier = history[-1], history[-1 - len(history[-1].step) : -1]
    target = last.point.theta + last.step
    if not earlier:
        return target
    changes = np.array([own.step - last.step for own in earlier])
    basis, inverse = determined(last.point.jacobian @ changes.T)
    shares = inverse @ (last.point.jacobian @ last.step @ basis)
    return target - shares @ (np.array([own.point.theta - last.point.theta for own in earlier]) + changes)


def polish(problem: Problem, point: Linearisation, tolerance: float, patience: int = PATIENCE) -> Minimum:
    """Go on while the steps shrink, until one moves the fit by under `tolerance` of the residuals."""
    history = [best := Minimum.at(problem, point)]
    idle = 0
    while best.move > tolerance * best.point.size and idle < patience and len(history) <= MOST_STEPS:
        trial = problem.linearise(problem.clipped(_extrapolated(history)))
        if trial is None or trial.size > point.size + point.rounding:
            break
        history.append(found := Minimum.at(problem, trial, len(history)))
        best, idle = (found, 0) if found.move < best.move else (best, idle + 1)
        if idle and best.move <= best.point.rounding / ROUNDINGS:
            break
    return best
