"""Quantile regression as a linear or quadratic programme, by Mehrotra's predictor-corrector method.

A residual is `over - under`. Its multiplier lies between the loss's two slopes, `up` below the upper
and `down` above the lower; at the minimum `over * up = under * down = 0` (Portnoy and Koenker 1997).
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regresso.linalg.factor import EPS
from regresso.linear.robust.matrices import DenseMatrix, Matrix
from regresso.linear.robust.newton import share_of_step

# A step stops this share of the way to the nearest bound.
INSIDE = 0.99
# After this many short steps in a row, the search is creeping along the bounds and is centred afresh.
MOST_BLOCKED, SHORT_STEP = 3, 0.3


class StackedMatrix(Matrix):
    def __init__(self, upper: Matrix, lower: Matrix) -> None:
        self._upper, self._lower, self.count = upper, lower, upper.count + lower.count

    def matvec(self, z: np.ndarray) -> np.ndarray:
        return np.concatenate([self._upper.matvec(z), self._lower.matvec(z)])

    def rmatvec(self, values: np.ndarray) -> np.ndarray:
        split = self._upper.count
        return self._upper.rmatvec(values[:split]) + self._lower.rmatvec(values[split:])

    def gram(self, weights: np.ndarray) -> np.ndarray:
        split = self._upper.count
        return self._upper.gram(weights[:split]) + self._lower.gram(weights[split:])


@dataclass(frozen=True)
class Programme:
    """Minimise `sum(weights * r * (quantiles - (r < 0))) + z @ penalty @ z`, `r = targets - Z @ z`.

    The first `n_data` rows are the data's; the others stand for an L1 penalty or for many rows at once.
    """

    matrix: Matrix
    targets: np.ndarray
    weights: np.ndarray
    quantiles: np.ndarray
    n_data: int
    penalty: Any
    spread: float

    def magnitude(self, z: np.ndarray) -> float:
        return float(np.linalg.norm(z)) + self.spread

    def with_rows(self, rows: np.ndarray, targets: Any, weights: np.ndarray, quantile: float) -> "Programme":
        if not len(rows):
            return self
        matrix = self.matrix
        return replace(
            self,
            matrix=DenseMatrix(np.hstack([matrix.transposed, rows.T]))
            if isinstance(matrix, DenseMatrix)
            else StackedMatrix(matrix, DenseMatrix(rows.T)),
            targets=np.append(self.targets, np.broadcast_to(targets, len(rows))),
            weights=np.append(self.weights, weights),
            quantiles=np.append(self.quantiles, np.full(len(rows), quantile)),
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


def _on_path(residuals: np.ndarray, weights: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """`up` and `down` on the central path, where `over * up = under * down = level`."""
    far = np.abs(residuals) * (weights / level)
    near = weights * (2 / (2 + far + np.sqrt(far * far + 4)))
    return np.where(residuals > 0, near, weights - near), np.where(residuals > 0, weights - near, near)


def _centre(programme: Programme, z: np.ndarray, level: float, budget: int) -> tuple[np.ndarray, int]:
    """Find the central path by Newton's method with every row held on it, so that no row can block a step."""
    matrix, weights, hessian = programme.matrix, programme.weights, 2 * programme.penalty
    top = weights * programme.quantiles

    def slope(share: float) -> float:
        up, _ = _on_path(residuals - share * fitted, weights, level)
        return float(step @ hessian @ (z + share * step) - (top - up) @ fitted)

    for steps in range(1, budget + 1):
        residuals = programme.targets - matrix.matvec(z)
        up, down = _on_path(residuals, weights, level)
        pull = matrix.rmatvec(top - up) - hessian @ z
        step, _ = matrix.newton_system(1 / (level / up**2 + level / down**2), hessian, z)(top - up, 0 * up)
        fitted, gain = matrix.matvec(step), float(pull @ step)
        z = z + (share := share_of_step(slope, gain)) * step
        if gain < level or not share:
            return z, steps
    return z, budget


@dataclass
class _Iterate:
    """`infeasible` is the share that is left of the multipliers' imbalance at the `first` level."""

    programme: Programme
    z: np.ndarray
    first: float

    def __post_init__(self) -> None:
        self.residuals = self.programme.targets - self.programme.matrix.matvec(self.z)
        self.up, self.down = _on_path(self.residuals, self.programme.weights, self.first)
        self.over, self.under, self.infeasible = self.first / self.up, self.first / self.down, 1.0
        self.top = self.programme.weights * self.programme.quantiles
        self._before = self.over, self.under, self.up, self.down
        self._is_quadratic = self.programme.penalty.diagonal().any()

    def exact(self) -> np.ndarray:
        """Rows whose residual vanishes faster than its multiplier nears a bound (Tapia's indicator)."""
        over, under, up, down = self._before
        return (self.over + self.under) / (over + under) < np.minimum(self.up / up, self.down / down)

    @property
    def gap(self) -> float:
        return float(self.over @ self.up + self.under @ self.down)

    def advance(self) -> float:
        """Take a step, and return the share of it that the bounds allowed."""
        matrix, hessian = self.programme.matrix, 2 * self.programme.penalty
        over, under, up, down, gap = self.over, self.under, self.up, self.down, self.gap
        over_rate, under_rate = over / up, under / down
        settle, slopes = matrix.newton_system(1 / (over_rate + under_rate), hessian, self.z), self.top - up
        wanted, over_aim, under_aim = self.residuals, -over, -under
        for is_predictor in (True, False):
            step, rise = settle(slopes, wanted)
            d_over, d_under = over_aim + over_rate * rise, under_aim - under_rate * rise
            dual, primal = _reach((up, -rise), (down, rise)), _reach((over, d_over), (under, d_under))
            if self._is_quadratic:
                dual = primal = min(dual, primal)
            if is_predictor:
                moved = dual * rise
                left = (over + primal * d_over) @ (up - moved) + (under + primal * d_under) @ (down + moved)
                level = min(left / gap, 1.0) ** 3 * gap / (2 * matrix.count)
                # A gap that closed before the multipliers balance would leave no room to balance them.
                level = max(level, 1e-2 * self.first * self.infeasible * (1 - dual))
                bend = min(primal, dual) * rise  # After a short step, the whole second-order term misleads.
                upper, lower = (level + d_over * bend) / up, (level - d_under * bend) / down
                wanted, over_aim, under_aim = self.residuals - upper + lower, upper - over, lower - under
        self.z, self.over, self.under = (
            self.z + primal * step,
            over + primal * d_over,
            under + primal * d_under,
        )
        self.up, self.down = up - dual * rise, down + dual * rise
        self.infeasible *= 1 - dual
        self._before = over, under, up, down
        # Fresh residuals undo drift, but near the end their rounding would be larger than the slacks.
        fresh, kept = self.programme.targets - matrix.matvec(self.z), self.over - self.under
        noise = 64 * EPS * (np.abs(self.programme.targets) + self.programme.magnitude(self.z))
        self.residuals = np.where(np.abs(fresh - kept) > noise, fresh, kept)
        return min(primal, dual)


def minimise(programme: Programme, z: np.ndarray, tolerance: float, budget: int) -> Minimum:
    """Go on until each row's share of the duality gap is `tolerance` of a typical residual."""
    n, data = programme.matrix.count, slice(programme.n_data)
    usual_weight = float(np.median(programme.weights[data]))
    sizes = np.abs(programme.targets - programme.matrix.matvec(z))[data]
    at = _Iterate(
        programme, z, max(np.mean(programme.weights[data] * sizes), programme.spread * usual_weight / 10)
    )
    steps, blocked, typical, share = 0, 0, np.inf, 1.0
    allowed = tolerance * n * max(programme.weights.min(), 1e-3 * usual_weight)  # Light rows settle last.
    while True:
        if steps == budget or at.gap <= allowed * typical:
            typical = max(float(np.median(np.abs(at.residuals[data]))), 1e-4 * programme.magnitude(at.z))
        # When many rows lie on the fit, their residuals are rounding, and steps shorten before that is met.
        rounding = (
            16 * EPS * programme.magnitude(at.z) * programme.weights[data].sum() if share < 0.8 else 0.0
        )
        converged = at.infeasible <= 100 * tolerance and at.gap <= max(allowed * typical, rounding)
        if converged or steps == budget:
            break
        if blocked < MOST_BLOCKED:
            share, steps = at.advance(), steps + 1
            blocked = blocked + 1 if share < SHORT_STEP else 0
        else:
            level = at.gap / (2 * n) / 10
            z, taken = _centre(programme, at.z, level, min(budget - steps, 30))
            at, blocked, steps = _Iterate(programme, z, level), 0, steps + taken
    return Minimum(at.z, at.exact(), at.top - at.up, at.gap, steps, bool(converged))


def loss_change(residuals: np.ndarray, change: np.ndarray, weights: np.ndarray, quantiles: Any) -> float:
    """Summed row by row, as a gross outlier would drown the difference of two totals."""
    below = residuals + change < 0
    return float(weights @ (change * (quantiles - below) - np.abs(residuals) * (below != (residuals < 0))))


def onto_vertex(programme: Programme, minimum: Minimum) -> np.ndarray:
    """The nearest point that passes exactly through the rows that the minimum does, unless that is worse."""
    matrix, z = programme.matrix, minimum.z
    before = programme.targets - matrix.matvec(z)
    values, vectors = np.linalg.eigh(matrix.gram(minimum.exact.astype(np.float64)))
    kept = values > 1e-12 * values.max(initial=0.0)
    step = vectors[:, kept] @ (matrix.rmatvec(before * minimum.exact) @ vectors[:, kept] / values[kept])
    rise = loss_change(before, -matrix.matvec(step), programme.weights, programme.quantiles)
    rise += step @ programme.penalty @ (2 * z + step)
    noise = 16 * EPS * programme.magnitude(z) * (programme.weights @ minimum.exact)
    return z + step if rise <= minimum.gap + noise else z
