"""Minimising `sum(w * loss(y, fitted))` plus a quadratic penalty, by passes over the rows.

Each step solves a penalised least-squares problem for the rows' scores. At first the system's own Hessian
serves, corrected by the steps so far (L-BFGS), which costs only products with the design. If that is slow, the
rows are reweighted by the loss's curvature at every step, which is Newton's method. A search along each step
keeps the objective falling. A step has an entry for each variable, and a last one for the objective's scale.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from regresso.linalg.factor import EPS
from regresso.linear.reweighting.derivatives import Point
from regresso.linear.reweighting.line_search import share_of_step
from regresso.linear.reweighting.system import Fitted, System

# L-BFGS corrects the Hessian by this many of the latest steps.
REMEMBERED_STEPS = 20
# So many steps without a new Hessian count as one against the budget.
CHEAP_STEPS = 10
# A move within so many roundings of the fitted values is no move.
ROUNDINGS = 16
# When most rows are fitted exactly the best scale is zero. It stops at this share of the fitted values' size.
LEAST_SCALE = 1e-12
# One step may shrink the scale to this share of itself, or grow it by the inverse. L-BFGS, whose steps are less
# sure, may only halve it.
SCALE_FLOOR = 0.1
# A scale that shrank before the fit had caught up would leave the fit among the loss's kinks. So in Newton's
# method it may shrink only once the fit is within this share of it from the best fit at that scale.
CAUGHT_UP = 0.02
# A Newton step of which this share was taken has earned less damping, and any other gets more.
GOOD_SHARE, LESS_DAMPING, MORE_DAMPING, LEAST_DAMPING = 0.7, 1 / 30, 5, 1e-10
# Where the loss is straight, a step may be lengthened by up to this factor.
LONGEST_SHARE = 2.0**20


@dataclass(frozen=True)
class Minimum:
    """`move` is the size of the step that was still to take, as a share of the `noise`."""

    point: Point
    move: float
    noise: float
    steps: float
    converged: bool
    reweighted: bool


class History:
    """The latest steps and the changes of the gradient over them, by which L-BFGS corrects a Hessian."""

    def __init__(self) -> None:
        self._pairs: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=REMEMBERED_STEPS)

    def remember(self, step: np.ndarray, change: np.ndarray) -> None:
        if (bend := float(step @ change)) > 0:
            self._pairs.append((step, change, bend))
        else:
            self._pairs.clear()

    def solve(self, right: np.ndarray, uncorrected: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Nocedal's two-loop recursion, around a solver for the Hessian."""
        left, shares = right.copy(), []
        for step, change, bend in reversed(self._pairs):
            shares.append(step @ left / bend)
            left -= shares[-1] * change
        found = uncorrected(left)
        for (step, change, bend), share in zip(self._pairs, reversed(shares)):
            found += (share - change @ found / bend) * step
        return found


class Loop:
    """One search from a `point`, where the rows' loss has this mean `curvature`."""

    def __init__(self, system: System, point: Point, curvature: float) -> None:
        self.system = system
        self._scale_when_evaluated = point.scale or 1.0
        self._curvature_times_scale = curvature * (point.scale or 1.0)
        self._history = History()
        self._damping = 1.0
        self._scale_floor = SCALE_FLOOR
        self._arrive(point, point.descent(system))

    def _arrive(self, point: Point, gradient: tuple[np.ndarray, float]) -> None:
        self.point = point
        self._descent, self._squares = gradient
        self._magnitude = self.system.magnitude(point.fitted.z)
        # The curvature of a loss with a scale goes as one over that scale.
        self._curvature = self._curvature_times_scale / (point.scale or 1.0)

    def run(self, tolerance: float, budget: float) -> Minimum:
        """Step until the next step would move the fit by less than `tolerance` of the noise."""
        system, steps = self.system, 0
        most_cheap = np.inf if system.cheap_steps is None else system.cheap_steps
        while True:
            is_newton = steps >= most_cheap
            spent = min(steps, most_cheap) / CHEAP_STEPS + max(steps - most_cheap, 0)
            step = self._newton_step() if is_newton else self._quasi_newton_step()
            gain = max(float(self._descent @ step), 0.0)
            noise = (self._squares / system.data.weight) ** 0.5 / self._curvature
            move = (gain * self._curvature / self._squares) ** 0.5 if self._squares else 0.0
            is_small = move <= tolerance or move * noise <= ROUNDINGS * EPS * self._magnitude
            is_small = is_small or (is_newton and self._is_flat(gain))
            if is_small and 2 * step[-1] >= -(self.point.scale or 0.0):
                # Newton's last step doubles the digits, so it is worth its product with the design.
                last = (
                    self.point.moved(Fitted.of(system, step[:-1]), step[-1], 1.0) if is_newton else self.point
                )
                return Minimum(last, move, noise, spent, True, is_newton)
            if spent >= budget:
                return Minimum(self.point, move, noise, spent, False, is_newton)
            before = self._descent / self._curvature
            share = self._advance(step, gain)
            steps += 1
            if is_newton:
                factor = LESS_DAMPING if share > GOOD_SHARE else MORE_DAMPING
                self._damping = min(max(self._damping * factor, LEAST_DAMPING), 1.0)
            else:
                # Divided by the curvature, earlier gradients still hold when the scale has changed.
                self._history.remember(share * step, before - self._descent / self._curvature)
                self._damping = min(move, 1.0)

    def _is_flat(self, gain: float) -> bool:
        """At the least scale the loss has only kinks. A free step that gains only rounding is along a plateau."""
        rounding = ROUNDINGS * EPS * self._magnitude * self.system.data.weight
        is_kinked = (self.point.scale or np.inf) < 2 * LEAST_SCALE * self._magnitude
        return bool(is_kinked and self._damping <= LEAST_DAMPING and gain <= rounding)

    def _lowest_change(self, share: float) -> float:
        """The most negative change of the scale that leaves `share` of it."""
        scale = self.point.scale or 0.0
        return min(max(share * scale, LEAST_SCALE * self._magnitude) - scale, 0.0)

    def _quasi_newton_step(self) -> np.ndarray:
        found = self._history.solve(
            self._descent / self._curvature,
            lambda left: np.append(self.system.solve(left[:-1]), left[-1] / self.system.data.weight),
        )
        lowest = self._lowest_change(0.5)
        if found[-1] >= lowest:
            return found
        return found * (lowest / found[-1]) if lowest else np.append(found[:-1], 0.0)

    def _newton_step(self) -> np.ndarray:
        system, point, descent, scale = self.system, self.point, self._descent, self.point.scale
        weights = point.newton_weights(system, self._damping)
        solve = system.reweighted(weights)
        step = solve(descent[:-1])
        if scale is None:
            return np.append(step, 0.0)
        # The scale's step comes from its own equation, once the variables are eliminated from it.
        row = point.scale_curvature(system, weights)
        along = solve(row[:-1])
        stiffness = max(row[-1] - row[:-1] @ along, 1e-13 * row[-1], 1e-30 / scale)
        change = (descent[-1] - row[:-1] @ step) / stiffness
        is_behind = descent[:-1] @ step > CAUGHT_UP**2 * system.data.weight * scale
        lowest = self._lowest_change(1.0 if is_behind else self._scale_floor)
        # A scale that keeps asking to shrink is on its way to zero, and is let go faster.
        keeps_shrinking = change < lowest and not is_behind
        self._scale_floor = max(self._scale_floor / 3, SCALE_FLOOR**3) if keeps_shrinking else SCALE_FLOOR
        change = min(max(change, lowest), (1 / SCALE_FLOOR - 1) * scale)
        return np.concatenate([step - change * along, [change]])

    def _advance(self, step: np.ndarray, gain: float) -> float:
        """Take as much of a step as gains, and return that share. The slope along it starts at `-gain`."""
        system, start, change = self.system, self.point, Fitted.of(self.system, step[:-1])
        # The whole step is nearly always right, and the gradient that shows it is then the next step's.
        point = start.moved(change, step[-1], 1.0)
        gradient = point.descent(system)

        def slope(share: float) -> float:
            if share == 1:
                return -float(gradient[0] @ step)
            return start.moved(change, step[-1], share).slope(system, change, step[-1])

        longest = self._lowest_change(SCALE_FLOOR) / step[-1] if step[-1] < 0 else LONGEST_SHARE
        share = share_of_step(slope, gain, min(longest, LONGEST_SHARE))
        if share != 1:
            point = start.moved(change, step[-1], share)
        # Held fitted values are updated step by step. Their rounding must stay small beside a shrinking scale.
        is_stale = (point.scale or np.inf) < SCALE_FLOOR**3 * self._scale_when_evaluated
        if is_stale:
            self._scale_when_evaluated = point.scale or 1.0
            point = Point(point.objective, Fitted.of(system, point.fitted.z))
        self._arrive(point, point.descent(system) if is_stale or share != 1 else gradient)
        return share
