"""Quantile regression as a linear or quadratic programme, by Mehrotra's predictor-corrector method.

A residual is `over - under`. Its multiplier lies between the loss's two slopes, `up` below the upper
and `down` above the lower; at the minimum `over * up = under * down = 0` (Portnoy and Koenker 1997).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from regresso.linalg.factor import EPS
from regresso.linear.robust_rows import Held, Matrix, Space, solver_of

# A step stops this share of the way to the nearest bound.
INSIDE = 0.9995


class Stacked(Matrix):
    def __init__(self, upper: Matrix, lower: Matrix) -> None:
        self._upper, self._lower, self.count = upper, lower, upper.count + lower.count

    def fitted(self, z: np.ndarray) -> np.ndarray:
        return np.concatenate([self._upper.fitted(z), self._lower.fitted(z)])

    def gather(self, values: np.ndarray) -> np.ndarray:
        split = self._upper.count
        return self._upper.gather(values[:split]) + self._lower.gather(values[split:])

    def gram(self, weights: np.ndarray) -> np.ndarray:
        split = self._upper.count
        return self._upper.gram(weights[:split]) + self._lower.gram(weights[split:])


@dataclass(frozen=True)
class Programme:
    """Minimise `sum(weights * r * (quantiles - (r < 0))) + z @ space.penalty @ z`, `r = targets - Z @ z`.

    The first `n_data` rows are the data's; the others stand for an L1 penalty or for many rows at once.
    """

    space: Space
    matrix: Matrix
    targets: np.ndarray
    weights: np.ndarray
    quantiles: np.ndarray
    n_data: int

    def with_rows(self, rows: np.ndarray, targets: Any, weights: np.ndarray, quantile: float) -> "Programme":
        if not len(rows):
            return self
        matrix = self.matrix
        return Programme(
            self.space,
            Held(np.hstack([matrix.transposed, rows.T]))
            if isinstance(matrix, Held)
            else Stacked(matrix, Held(rows.T)),
            np.append(self.targets, np.broadcast_to(targets, len(rows))),
            np.append(self.weights, weights),
            np.append(self.quantiles, np.full(len(rows), quantile)),
            self.n_data,
        )


@dataclass(frozen=True)
class Minimum:
    """`exact` marks the rows that the fit passes through, and `slopes` holds each row's multiplier."""

    z: np.ndarray
    exact: np.ndarray
    slopes: np.ndarray
    gap: float
    steps: int
    converged: bool


def _reach(*pairs: tuple[np.ndarray, np.ndarray]) -> float:
    """The share of a step that keeps each of these positive values positive."""
    steepest = max(-float((change / value).min()) for value, change in pairs)
    return INSIDE / max(steepest, INSIDE)


def minimise(programme: Programme, z: np.ndarray, tolerance: float, budget: int) -> Minimum:
    """Go on until each row's share of the duality gap is `tolerance` of a typical residual."""
    matrix, weights, n, data = programme.matrix, programme.weights, programme.matrix.count, programme.n_data
    space, hessian = programme.space, 2 * programme.space.penalty
    coupled, top = bool(hessian.any()), weights * programme.quantiles
    residuals = programme.targets - matrix.fitted(z)
    usual_weight = float(np.median(weights[:data]))
    # Start each row on the central path, so that rows of any size are equally far from their bounds.
    level = max(float(weights[:data] @ np.abs(residuals[:data])) / data, 1e-6 * space.spread * usual_weight)
    far = np.abs(residuals) * weights / level
    near = weights * (2 / (2 + far + np.hypot(far, 2)))
    up, down = np.where(residuals > 0, near, weights - near), np.where(residuals > 0, weights - near, near)
    over, under = level / up, level / down
    steps, infeasible, typical = 0, 1.0, np.inf
    while True:
        gap = float(over @ up + under @ down)
        if infeasible < tolerance**0.5 or steps == budget:
            typical = max(float(np.median(np.abs(residuals[:data]))), 1e-4 * space.magnitude(z))
        converged = infeasible <= 100 * tolerance and gap <= tolerance * n * usual_weight * typical
        if converged or steps == budget:
            break
        steps += 1
        over_rate, under_rate = over / up, under / down
        spring = 1 / (over_rate + under_rate)
        solve, slopes, restoring = solver_of(matrix.gram(spring) + hessian), top - up, hessian @ z
        wanted, over_aim, under_aim = residuals, -over, -under
        for is_predictor in (True, False):
            step = solve(matrix.gather(slopes + spring * wanted) - restoring)
            rise = spring * (wanted - matrix.fitted(step))
            d_over, d_under = over_aim + over_rate * rise, under_aim - under_rate * rise
            dual, primal = _reach((up, -rise), (down, rise)), _reach((over, d_over), (under, d_under))
            if coupled:
                dual = primal = min(dual, primal)
            if is_predictor:
                moved = dual * rise
                left = (over + primal * d_over) @ (up - moved) + (under + primal * d_under) @ (down + moved)
                level = min(left / gap, 1.0) ** 3 * gap / (2 * n)
                upper, lower = (level + d_over * rise) / up, (level - d_under * rise) / down
                wanted, over_aim, under_aim = residuals - upper + lower, upper - over, lower - under
        z, over, under = z + primal * step, over + primal * d_over, under + primal * d_under
        up, down, infeasible = up - dual * rise, down + dual * rise, infeasible * (1 - dual)
        residuals = programme.targets - matrix.fitted(z)
    exact = (over + under) * weights < typical * np.minimum(up, down)
    return Minimum(z, exact, top - up, gap, steps, converged)


def onto_vertex(programme: Programme, minimum: Minimum) -> np.ndarray:
    """The nearest point that passes exactly through the rows that the minimum does, unless that is worse."""
    matrix, z = programme.matrix, minimum.z
    before = programme.targets - matrix.fitted(z)
    values, vectors = np.linalg.eigh(matrix.gram(minimum.exact.astype(np.float64)))
    kept = values > 1e-12 * values.max(initial=0.0)
    step = vectors[:, kept] @ (matrix.gather(before * minimum.exact) @ vectors[:, kept] / values[kept])
    change = -matrix.fitted(step)
    after = before + change
    # Summed from the changes, as a gross outlier would drown the difference of two objectives.
    rises = change * (programme.quantiles - (after < 0)) + np.abs(before) * ((after < 0) != (before < 0))
    rise = programme.weights @ rises + step @ programme.space.penalty @ (2 * z + step)
    noise = 16 * EPS * programme.space.magnitude(z) * (programme.weights @ minimum.exact)
    return z + step if rise <= minimum.gap + noise else z
