"""Many starts, all taken downhill at once under a robust loss.

Such a loss has more minima than least squares, and its lowest may lie where least squares has none. The steps are
Levenberg and Marquardt's, with the weights of reweighted least squares. They need only show which valley is lowest.
"""

import numpy as np

from regresso.data.rows import Rows
from regresso.learners.curves.passes import Curve
from regresso.objectives.objective import Objective

# Every start takes so many steps in its linear parameters. The best so many then take the third figure in all.
LINEAR_STEPS, KEPT, STEPS = 8, 24, 40
# A row is weighted as if it lay at least a share of the typical residual from the curve. That goes from the first
# figure to the second, so that no row is fitted exactly before the others have had their say.
FIRST_FLOOR, LAST_FLOOR = 0.3, 1e-4
LEAST_DAMPING, FIRST_DAMPING, MOST_DAMPING = 1e-12, 1e-3, 100.0


class _Starts:
    """Each row of a `theta` is one start."""

    def __init__(self, curve: Curve, rows: Rows, objective: Objective, near: np.ndarray) -> None:
        self.curve, self.rows, self.y = curve, rows, curve.transform.forward(rows.target)
        residuals = curve.residuals(near, rows)
        self.objective, self.shares = objective.scaled_to(residuals, rows.weights), rows.shares()
        self.typical = float(np.median(np.abs(residuals))) or float(np.abs(residuals).mean()) or 1.0
        self.lower, self.upper = np.array(curve.formula.lower), np.array(curve.formula.upper)
        self.most_offset = curve.most_offset(near, rows)

    def _losses(self, residuals: np.ndarray) -> np.ndarray:
        return self.objective.loss(residuals.ravel(), np.zeros(residuals.size)).reshape(residuals.shape)

    def costs(self, theta: np.ndarray) -> np.ndarray:
        fitted = self.curve.function(())(theta.T[:, :, None], self.rows.inputs)[0]
        found = self._losses(self.y - fitted) @ self.shares
        return np.where(np.isfinite(found) & (self.curve.offset(theta) <= self.most_offset), found, np.inf)

    def _stepped(self, theta: np.ndarray, free: np.ndarray, floor: float, damping: np.ndarray) -> np.ndarray:
        *slopes, fitted = self.curve.function(self.curve.named(free))(theta.T[:, :, None], self.rows.inputs)
        residuals = self.y - fitted
        away = np.copysign(np.maximum(np.abs(residuals), floor), residuals)
        # The loss's slope over the residual, up to a factor that all rows share.
        weights = np.maximum(self._losses(1.01 * away) - self._losses(away), 0) / np.square(away / floor)
        roots = np.sqrt(weights * self.shares)
        columns = np.stack([slope * roots for slope in slopes], axis=1)
        units = np.maximum(np.abs(columns).max(axis=2), 1e-300)
        columns /= units[:, :, None]
        downhill = np.nan_to_num(columns @ (residuals * roots)[:, :, None])[:, :, 0]
        own = theta[:, free]
        can_move = np.where(downhill > 0, own < self.upper[free], own > self.lower[free])
        columns *= can_move[:, :, None]
        system = np.nan_to_num(columns @ columns.transpose(0, 2, 1))
        diagonal = np.einsum("ijj->ij", system)
        diagonal += damping[:, None] * np.maximum(diagonal, 1.0)
        trial = theta.copy()
        trial[:, free] += np.linalg.solve(system, (downhill * can_move)[:, :, None])[:, :, 0] / units
        return np.clip(trial, self.lower, self.upper)

    def descend(
        self, theta: np.ndarray, free: np.ndarray, floors: np.ndarray, first_damping: float
    ) -> np.ndarray:
        """It moves `theta`, and gives the costs."""
        costs, damping = self.costs(theta), np.full(len(theta), first_damping)
        for floor in floors.tolist() * bool(free.any()):
            trial = self._stepped(theta, free, floor * self.typical, damping)
            gains = (found := self.costs(trial)) < costs
            theta[gains], costs[gains] = trial[gains], found[gains]
            damping = np.clip(damping * np.where(gains, 0.2, 8.0), LEAST_DAMPING, MOST_DAMPING)
        return costs


def descended(
    curve: Curve, rows: Rows, objective: Objective, trusted: np.ndarray, others: np.ndarray
) -> np.ndarray:
    """Where the `trusted` starts lead, and the best of the `others`. The very first sets the scale of the loss."""
    starts = _Starts(curve, rows, objective, trusted[0])
    theta = np.clip(np.vstack([trusted, others]), starts.lower, starts.upper)
    costs = starts.descend(theta, curve.linear, np.geomspace(1.0, 0.03, LINEAR_STEPS), LEAST_DAMPING)
    costs[: len(trusted)] = -np.inf
    theta = theta[np.argsort(costs, kind="stable")[:KEPT]]
    costs = starts.descend(theta, curve.movable, np.geomspace(FIRST_FLOOR, LAST_FLOOR, STEPS), FIRST_DAMPING)
    return theta[np.isfinite(costs)]
