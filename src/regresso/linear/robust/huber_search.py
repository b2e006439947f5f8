"""Searching for Huber's fit and its scale together, by Newton's method or, on many columns, L-BFGS."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from regresso.linalg.factor import EPS
from regresso.linear.robust.coordinates import StandardisedData
from regresso.linear.robust.matrices import DenseMatrix, Matrix
from regresso.linear.robust.newton import share_of_step, solver_of
from regresso.optimize.directions import Memory

# When most rows are fitted exactly the best scale is zero; it stops at this share of the fitted values.
LEAST_SCALE = 1e-12
# The scale may shrink only once the fit is within this share of it from the best fit at that scale.
CAUGHT_UP = 0.02
# So many steps of L-BFGS count as one against the budget.
CHEAP_STEPS = 10


@dataclass
class Search:
    """The search on some rows. Halving the objective makes `psi`, the clipped residual, its slope."""

    space: StandardisedData
    matrix: Matrix
    targets: np.ndarray
    weights: np.ndarray
    epsilon: float
    z: np.ndarray
    scale: float
    # Rows in the linear zone have no curvature. This share of that of their quadratic bound is lent to them:
    # 1 gives reweighted least squares, which is safe, and 0 Newton's method, which is fast.
    damping: float
    steps: int = 0
    slope: float = 0.0

    def __post_init__(self) -> None:
        self.weight = float(self.weights.sum())
        self.refresh()

    def refresh(self) -> None:
        self.residuals = self.targets - self.matrix.matvec(self.z) if self.z.any() else self.targets.copy()

    def lbfgs(self, tolerance: float, budget: int) -> bool:
        """Two passes a step and no Hessian. It gives up where it slows, as when most rows lie on the fit."""
        memory, window = Memory(len(self.z) + 1), max(20, len(self.z) // 40)
        gradient, slopes, done = self._gradient(), [np.inf], False
        while len(slopes) <= budget * CHEAP_STEPS:
            # Curvature goes as one over the scale, so gradients times the scale keep old pairs valid.
            step = memory.direction(gradient * (self.scale / self.weight))
            gain = max(-float(gradient @ step), 0.0)
            self.slope = (gain / self.weight / self.scale) ** 0.5
            slopes.append(min(self.slope, slopes[-1]))
            if done := max(self.slope, float(np.linalg.norm(gradient)) / self.weight) <= tolerance:
                break
            is_slow = len(slopes) > 2 * window and slopes[-1] > slopes[-window] / 2
            if is_slow or self.scale < 1e-6 * self.space.magnitude(self.z):
                break
            cut = self.scale / max(self.scale, -2 * step[-1])
            step *= cut * (share := self._advance(cut * step[:-1], cut * step[-1], cut * gain))
            before, gradient = gradient, self._gradient()
            memory.remember(step, (gradient - before) * (self.scale / self.weight))
            if not share:
                break
        self.steps += -(-(len(slopes) - 1) // CHEAP_STEPS)
        return done

    def _gradient(self) -> np.ndarray:
        psi = self._psi(self.residuals, self.scale)
        weighted = self.weights * psi
        in_z = self.space.penalty @ self.z - self.matrix.rmatvec(weighted)
        return np.append(in_z, (self.weight - weighted @ psi) / 2)

    def newton(self, tolerance: float, budget: int) -> bool:
        fresh_at, moved, shrink = self.scale, np.inf, 0.1
        while self.steps < budget:
            self.steps += 1
            magnitude = self.space.magnitude(self.z)
            psi = self._psi(self.residuals, self.scale)
            weighted = self.weights * psi
            # Near the end few rows change zone, so on many rows the last Hessian still serves.
            if moved > 1e-2 or isinstance(self.matrix, DenseMatrix) or self.steps % 6 == 0:
                pull, solve, coupling, along, stiffness = self._curvature(psi, weighted)
            else:
                pull = self.matrix.rmatvec(weighted)
            pull = pull - self.space.penalty @ self.z
            push = (weighted @ psi - self.weight) / 2
            step = solve(pull)
            change = (push - coupling @ step) / stiffness
            # A scale that shrank before the fit had caught up would leave it among the loss's kinks.
            behind = pull @ step > CAUGHT_UP**2 * self.weight * self.scale
            least = max((1.0 if behind else shrink) * self.scale, LEAST_SCALE * magnitude) - self.scale
            clipped, change = change < least, min(max(change, least), 9 * self.scale)
            step = step - change * along
            gain = max(float(pull @ step + push * change), 0.0)
            self.slope = moved = float(gain / self.weight / self.scale) ** 0.5
            done = moved <= max(tolerance, 16 * EPS * magnitude / self.scale) and change > -self.scale / 2
            if done and not isinstance(self.matrix, DenseMatrix):
                return True
            share = self._advance(step, change, gain)
            if done:
                return True
            self.damping = max(self.damping / 30, 1e-10) if share > 0.7 else min(self.damping * 5, 1.0)
            shrink = max(shrink / 3, 1e-3) if clipped and share == 1 and not behind else 0.1
            moved = moved if share == 1 else np.inf
            if self.scale < 1e-3 * fresh_at:  # The updates' rounding is no longer small beside the scale.
                fresh_at = self.scale
                self.refresh()
        return False

    def _psi(self, residuals: np.ndarray, scale: float) -> np.ndarray:
        psi = residuals * (1 / scale)
        return np.clip(psi, -self.epsilon, self.epsilon, out=psi)

    def _curvature(
        self, psi: np.ndarray, weighted: np.ndarray
    ) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray], np.ndarray, np.ndarray, float]:
        """`weighted @ Z`, and the Hessian in `z` and the scale with `z` eliminated."""
        bend = np.maximum(np.abs(self.residuals), self.epsilon * self.scale)
        outside = bend > self.epsilon * self.scale
        np.divide(self.epsilon * self.weights, bend, out=bend)
        bend *= ~outside + self.damping * outside
        both = np.empty((2, len(psi)))
        both[0] = weighted
        np.multiply(bend, psi, out=both[1])
        pull, coupling = self.matrix.rmatvec(both)
        if self.space.factor:
            solve = solver_of(self.matrix.gram(bend) + self.space.penalty)
        else:
            solve = _iterative_solver(self.matrix, bend, self.space.penalty)
        along, own = solve(coupling), float(both[1] @ psi)
        return pull, solve, coupling, along, max(own - coupling @ along, 1e-13 * own, 1e-30 / self.scale)

    def _advance(self, step: np.ndarray, change: float, gain: float) -> float:
        """Take as much of a step as gains, and return that share."""
        fitted, bent = self.matrix.matvec(step), self.space.penalty @ step

        def slope(share: float) -> float:
            psi = self._psi(self.residuals - share * fitted, self.scale + share * change)
            weighted = self.weights * psi
            ridge = bent @ (self.z + share * step)
            return float(ridge - weighted @ fitted + change * (self.weight - weighted @ psi) / 2)

        share = share_of_step(slope, gain)
        self.z, self.scale = self.z + share * step, self.scale + share * change
        self.residuals -= share * fitted
        return share


def _iterative_solver(matrix: Matrix, bend: np.ndarray, penalty: Any) -> Callable[[np.ndarray], np.ndarray]:
    from scipy.sparse.linalg import LinearOperator, cg

    def times(z: np.ndarray) -> np.ndarray:
        return matrix.rmatvec(bend * matrix.matvec(z)) + penalty @ z

    hessian = LinearOperator(penalty.shape, times, dtype=np.float64)
    return lambda right: cg(hessian, right, rtol=1e-6, maxiter=300)[0]
