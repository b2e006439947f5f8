"""Quantile regression as a linear or quadratic programme, by Mehrotra's predictor-corrector method.

A residual is `over - under`, both positive. Its multiplier lies between the loss's two slopes, `up` below the
upper and `down` above the lower. At the minimum `over * up = under * down = 0` (Portnoy and Koenker 1997).
On the central path those products all equal the barrier parameter `mu`, which the method drives to zero.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regresso.linalg.factor import EPS
from regresso.linear.reweighting.line_search import share_of_step
from regresso.linear.reweighting.matrices import DenseMatrix, Matrix

# A step stops this share of the way to the nearest bound, so that every slack stays positive.
INSIDE = 0.99
# After this many steps in a row that the bounds cut to under this share, the iterate is centred afresh.
MOST_BLOCKED = 3
SHORT_STEP = 0.3
# Centring aims at this share of the mean complementarity, so that it makes progress too.
CENTRING_SHARE = 0.1
# Centring need not be exact, so it is cut off after this many Newton steps.
CENTRING_STEPS = 30
# The first `mu` is at least this share of a usual row's weighted spread, so a good start is not on the bounds.
LEAST_START = 0.1
# `mu` stays above this share of the multipliers' imbalance: a gap that closed first would leave them no room.
IMBALANCE_SHARE = 1e-2
# The imbalance is a share of that at the start, which is large, so it may end at this many times the tolerance.
IMBALANCE_SLACK = 100
# Light rows settle last, so the gap is set by the least weight, but by none under this share of the usual one.
LIGHTEST = 1e-3
# When most rows lie on the fit, a typical residual is taken to be this share of the fit's magnitude.
LEAST_RESIDUAL = 1e-4
# A step under this share of a full one may have been cut short by rounding, so a gap of that size then suffices.
STALLED_STEP = 0.8
# The error allowed in a sum of residuals, and in a single one, relative to the terms that cancel in them.
SUM_ERROR = 16 * EPS
RESIDUAL_ERROR = 64 * EPS
# The rows on the fit do not fix a direction whose eigenvalue is under this share of their largest.
VERTEX_RANK = 1e-12


class StackedMatrix(Matrix):
    """The rows of one matrix above those of another."""

    def __init__(self, upper: Matrix, lower: Matrix) -> None:
        self._upper = upper
        self._lower = lower
        self.count = upper.count + lower.count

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

    The first `n_data` rows set the scale of the tolerances. The others stand for an L1 penalty, or for all
    the rows on one side of the fit.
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


def _step_to_boundary(*pairs: tuple[np.ndarray, np.ndarray]) -> float:
    """The share of a step that keeps each of these positive values positive."""
    steepest = max(-float((change / value).min()) for value, change in pairs)
    return INSIDE / max(steepest, INSIDE)


def _central_slacks(residuals: np.ndarray, weights: np.ndarray, mu: float) -> tuple[np.ndarray, np.ndarray]:
    """`up` and `down` on the central path, where `over * up = under * down = mu`."""
    far = np.abs(residuals) * (weights / mu)
    near = weights * (2 / (2 + far + np.sqrt(far * far + 4)))
    return np.where(residuals > 0, near, weights - near), np.where(residuals > 0, weights - near, near)


def _centre(programme: Programme, z: np.ndarray, mu: float, budget: int) -> tuple[np.ndarray, int]:
    """Find the central path by Newton's method with every row held on it, so that no row can block a step."""
    matrix = programme.matrix
    weights = programme.weights
    hessian = 2 * programme.penalty
    upper_slopes = weights * programme.quantiles

    def slope(share: float) -> float:
        up, _ = _central_slacks(residuals - share * fitted, weights, mu)
        return float(step @ hessian @ (z + share * step) - (upper_slopes - up) @ fitted)

    for steps in range(1, budget + 1):
        residuals = programme.targets - matrix.matvec(z)
        up, down = _central_slacks(residuals, weights, mu)
        descent = matrix.rmatvec(upper_slopes - up) - hessian @ z
        step, _ = matrix.newton_system(1 / (mu / up**2 + mu / down**2), hessian, z)(upper_slopes - up, 0 * up)
        fitted = matrix.matvec(step)
        gain = float(descent @ step)
        share = share_of_step(slope, gain)
        z = z + share * step
        if gain < mu or not share:
            return z, steps
    return z, budget


@dataclass
class _Iterate:
    """The primal and dual variables, started on the central path at `first_mu`.

    At the start the multipliers do not balance. `infeasible` is the share of that imbalance that is left.
    """

    programme: Programme
    z: np.ndarray
    first_mu: float

    def __post_init__(self) -> None:
        self.residuals = self.programme.targets - self.programme.matrix.matvec(self.z)
        self.up, self.down = _central_slacks(self.residuals, self.programme.weights, self.first_mu)
        self.over, self.under = self.first_mu / self.up, self.first_mu / self.down
        self.infeasible = 1.0
        self.upper_slopes = self.programme.weights * self.programme.quantiles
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
        matrix = self.programme.matrix
        over, under, up, down = self.over, self.under, self.up, self.down
        gap = self.gap
        over_rate, under_rate = over / up, under / down
        solve = matrix.newton_system(1 / (over_rate + under_rate), 2 * self.programme.penalty, self.z)
        slopes = self.upper_slopes - up
        wanted = self.residuals
        over_aim, under_aim = -over, -under
        for is_predictor in (True, False):
            step, rise = solve(slopes, wanted)
            d_over, d_under = over_aim + over_rate * rise, under_aim - under_rate * rise
            dual, primal = (
                _step_to_boundary((up, -rise), (down, rise)),
                _step_to_boundary((over, d_over), (under, d_under)),
            )
            if self._is_quadratic:
                dual = primal = min(dual, primal)
            if is_predictor:
                moved = dual * rise
                left = (over + primal * d_over) @ (up - moved) + (under + primal * d_under) @ (down + moved)
                mu = min(left / gap, 1.0) ** 3 * gap / (2 * matrix.count)
                mu = max(mu, IMBALANCE_SHARE * self.first_mu * self.infeasible * (1 - dual))
                damped = min(primal, dual) * rise  # After a short step, the whole second-order term misleads.
                upper, lower = (mu + d_over * damped) / up, (mu - d_under * damped) / down
                wanted = self.residuals - upper + lower
                over_aim, under_aim = upper - over, lower - under
        self.z = self.z + primal * step
        self.over, self.under = over + primal * d_over, under + primal * d_under
        self.up, self.down = up - dual * rise, down + dual * rise
        self.infeasible *= 1 - dual
        self._before = over, under, up, down
        # Fresh residuals undo drift, but near the end their rounding would be larger than the slacks.
        fresh, kept = self.programme.targets - matrix.matvec(self.z), self.over - self.under
        noise = RESIDUAL_ERROR * (np.abs(self.programme.targets) + self.programme.magnitude(self.z))
        self.residuals = np.where(np.abs(fresh - kept) > noise, fresh, kept)
        return min(primal, dual)


def minimise(programme: Programme, z: np.ndarray, tolerance: float, budget: int) -> Minimum:
    """Step from `z` until each row's share of the duality gap is `tolerance` of a typical residual."""
    n = programme.matrix.count
    data = slice(programme.n_data)
    weights = programme.weights[data]
    usual_weight = float(np.median(weights))
    sizes = np.abs(programme.targets - programme.matrix.matvec(z))[data]
    at = _Iterate(programme, z, max(np.mean(weights * sizes), LEAST_START * programme.spread * usual_weight))
    allowed = tolerance * n * max(programme.weights.min(), LIGHTEST * usual_weight)
    steps = blocked = 0
    typical = np.inf
    share = 1.0
    while True:
        if steps == budget or at.gap <= allowed * typical:  # A median is costly, so it is renewed only here.
            typical = float(np.median(np.abs(at.residuals[data])))
            typical = max(typical, LEAST_RESIDUAL * programme.magnitude(at.z))
        # When many rows lie on the fit, their residuals are rounding, and the steps stall short of the tolerance.
        rounding = SUM_ERROR * programme.magnitude(at.z) * weights.sum() if share < STALLED_STEP else 0.0
        is_balanced = at.infeasible <= IMBALANCE_SLACK * tolerance
        converged = is_balanced and at.gap <= max(allowed * typical, rounding)
        if converged or steps == budget:
            break
        if blocked < MOST_BLOCKED:
            share = at.advance()
            steps += 1
            blocked = blocked + 1 if share < SHORT_STEP else 0
        else:
            mu = CENTRING_SHARE * at.gap / (2 * n)
            z, taken = _centre(programme, at.z, mu, min(budget - steps, CENTRING_STEPS))
            at = _Iterate(programme, z, mu)
            steps += taken
            blocked = 0
    return Minimum(at.z, at.exact(), at.upper_slopes - at.up, at.gap, steps, bool(converged))


def loss_change(residuals: np.ndarray, change: np.ndarray, weights: np.ndarray, quantiles: Any) -> float:
    """The rise of the loss when the residuals change.

    It is summed row by row, as a gross outlier would drown the difference of two totals.
    """
    below = residuals + change < 0
    crossed = np.flatnonzero(below != (residuals < 0))
    return float(weights @ (change * (quantiles - below)) - weights[crossed] @ np.abs(residuals[crossed]))


def onto_vertex(programme: Programme, minimum: Minimum) -> np.ndarray:
    """The nearest point that passes exactly through the rows that the minimum does, unless that is worse."""
    matrix = programme.matrix
    z = minimum.z
    before = programme.targets - matrix.matvec(z)
    values, vectors = np.linalg.eigh(matrix.gram(minimum.exact.astype(np.float64)))
    kept = values > VERTEX_RANK * values.max(initial=0.0)
    step = vectors[:, kept] @ (matrix.rmatvec(before * minimum.exact) @ vectors[:, kept] / values[kept])
    rise = loss_change(before, -matrix.matvec(step), programme.weights, programme.quantiles)
    rise += step @ programme.penalty @ (2 * z + step)
    rounding = SUM_ERROR * programme.magnitude(z) * (programme.weights @ minimum.exact)
    return z + step if rise <= minimum.gap + rounding else z
