"""Huber regression with its scale, by Newton's method on the jointly convex objective (Owen 2007).

`sum(w * scale * (1 + H((y - b - X @ coef) / scale))) + coef @ ridge @ coef`, where `H(t)` is `t**2`
up to `epsilon` and `2 * epsilon * abs(t) - epsilon**2` beyond.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from regresso.errors import RegressoError
from regresso.linalg.dataset import Dataset
from regresso.linalg.design import Rows
from regresso.linalg.dual import Dual
from regresso.linalg.factor import EPS
from regresso.linalg.threads import serial_blas
from regresso.linear.robust_fit import RobustFit, sandwich, scale_and_outliers, unknown_covariance
from regresso.linear.robust_newton import share_of_step, solver_of
from regresso.linear.robust_rows import Held, Matrix, Space, row_terms, whitened_space
from regresso.linear.solution import Evidence, Solution

# The fit has converged when a Newton step moves it by this share of the scale.
TOLERANCE = 1e-8
# When most rows are fitted exactly the best scale is zero; it stops at this share of the fitted values.
LEAST_SCALE = 1e-12
# Past this many columns, Newton steps come from conjugate gradients.
MOST_FACTORED = 3000
# The scale may shrink only once the fit is within this share of it from the best fit at that scale.
CAUGHT_UP = 0.02
MAX_ITER = 100


@dataclass(frozen=True)
class HuberFit(RobustFit):
    """`huber_scale` is the objective's own: the loss is linear beyond `epsilon` times it."""

    huber_scale: float


@dataclass
class _Newton:
    """The search on some rows. Halving the objective makes `psi`, the clipped residual, its slope."""

    space: Space
    matrix: Matrix
    targets: np.ndarray
    weights: np.ndarray
    epsilon: float
    z: np.ndarray
    scale: float
    # Rows in the linear zone have no curvature. This share of that of their quadratic bound is lent to them:
    # 1 gives reweighted least squares, which is safe, and 0 Newton's method, which is fast.
    damping: float = 1e-2
    steps: int = 0
    slope: float = 0.0

    def run(self, tolerance: float, budget: int) -> bool:
        self.residuals, self.weight = self.targets - self.matrix.fitted(self.z), float(self.weights.sum())
        fresh_at, moved, shrink = self.scale, np.inf, 0.1
        while self.steps < budget:
            self.steps += 1
            magnitude = self.space.magnitude(self.z)
            psi = self._psi(self.residuals, self.scale)
            weighted = self.weights * psi
            # Near the end few rows change zone, so on many rows the last Hessian still serves.
            if moved > 1e-2 or isinstance(self.matrix, Held) or self.steps % 6 == 0:
                pull, solve, coupling, along, stiffness = self._curvature(psi, weighted)
            else:
                pull = self.matrix.gather(weighted)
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
            if done and not isinstance(self.matrix, Held):
                return True
            fitted = self.matrix.fitted(step)
            share = self._search(step, change, fitted, gain)
            self.z, self.scale = self.z + share * step, self.scale + share * change
            self.residuals -= share * fitted
            if done:
                return True
            self.damping = max(self.damping / 30, 1e-10) if share > 0.7 else min(self.damping * 5, 1.0)
            shrink = max(shrink / 3, 1e-3) if clipped and share == 1 and not behind else 0.1
            moved = moved if share == 1 else np.inf
            if self.scale < 1e-3 * fresh_at:  # The updates' rounding is no longer small beside the scale.
                self.residuals, fresh_at = self.targets - self.matrix.fitted(self.z), self.scale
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
        pull, coupling = self.matrix.gather(both)
        if self.space.factor:
            solve = solver_of(self.matrix.gram(bend) + self.space.penalty)
        else:
            solve = _iterative_solver(self.matrix, bend, self.space.penalty)
        along, own = solve(coupling), float(both[1] @ psi)
        return pull, solve, coupling, along, max(own - coupling @ along, 1e-13 * own, 1e-30 / self.scale)

    def _search(self, step: np.ndarray, change: float, fitted: np.ndarray, gain: float) -> float:
        bent = self.space.penalty @ step

        def slope(share: float) -> float:
            psi = self._psi(self.residuals - share * fitted, self.scale + share * change)
            weighted = self.weights * psi
            ridge = bent @ (self.z + share * step)
            return float(ridge - weighted @ fitted + change * (self.weight - weighted @ psi) / 2)

        return share_of_step(slope, gain)


def _iterative_solver(matrix: Matrix, bend: np.ndarray, penalty: Any) -> Callable[[np.ndarray], np.ndarray]:
    from scipy.sparse.linalg import LinearOperator, cg

    def times(z: np.ndarray) -> np.ndarray:
        return matrix.gather(bend * matrix.fitted(z)) + penalty @ z

    hessian = LinearOperator(penalty.shape, times, dtype=np.float64)
    return lambda right: cg(hessian, right, rtol=1e-6, maxiter=300)[0]


def _scaled_space(data: Dataset, intercept: bool, ridge: Any) -> Space:
    """For many columns: each is centred and scaled alone."""
    y_shift, targets, weights, spread = row_terms(data, intercept)
    shift = data.x_shift(data.pilot) if intercept else None

    def sums(_: Dataset, rows: Rows) -> np.ndarray:
        block = data.design.block(rows, shift)
        shares = (np.ones(block.shape[0]) if data.weights is None else data.weights[rows]) / weight
        return np.array([shares @ block, shares @ (block * block)])

    weight = weights.sum()
    with np.errstate(invalid="ignore", over="ignore"):
        means, squares = data.sum_blocks(sums)
    if not np.isfinite(squares).all():
        data.require_finite()
    means *= intercept
    squares = np.maximum(squares - means**2, 0) + ridge * spread / weight
    inverse = np.divide(1.0, np.sqrt(squares), out=np.zeros(len(squares)), where=squares > 0)
    corner = sparse.csr_array([[float(intercept)]])
    transform = sparse.block_array([[corner, [-means * inverse]], [None, sparse.diags_array(inverse)]])
    penalty = sparse.diags_array(np.append(0.0, ridge * inverse**2))
    return Space(data, intercept, shift, y_shift, targets, weights, spread, transform.tocsr(), penalty)


def huber(
    data: Dataset,
    epsilon: float = 1.35,
    ridge: Any = 0.0,
    *,
    intercept: bool = True,
    max_iter: int = MAX_ITER,
) -> HuberFit:
    """The fit for a dataset with one target. `ridge` is a number, one per column, or a matrix.

    Inside the quadratic zone the loss is the sum of squares divided by `huber_scale`, so a least-squares
    penalty `P` has the same effect here as `ridge = P / huber_scale`.
    """
    if not 1 <= epsilon < np.inf:
        raise RegressoError(f"Huber's `epsilon` must be at least 1; got {epsilon!r}.")
    many = data.n_features > MOST_FACTORED and np.ndim(ridge) < 2
    wide = many and np.ndim(ridge) == 0 and 1 < data.count <= MOST_FACTORED
    if wide and (fit := _in_row_space(Dual(data, bool(intercept)), data, epsilon, ridge, max_iter)):
        return fit
    space = (_scaled_space if many else whitened_space)(data, bool(intercept), ridge)
    with serial_blas():
        search = _Newton(
            space, space.matrix(), space.targets, space.weights, epsilon, np.zeros(space.size), space.spread
        )
        search.residuals, converged = space.targets, True
        if space.spread:
            _start(search)
            converged = search.run(TOLERANCE, max_iter)
        evidence = Evidence(
            "newton" + " with conjugate gradients" * many, "the loss and its scale are jointly convex",
            gradient_norm=search.slope, iterations=search.steps, converged=converged,
        )  # fmt: skip
        return HuberFit(
            space.solution(search.z, evidence), None if many else _covariance(search),
            *scale_and_outliers(space, search.z, search.residuals, space.size),
            search.residuals, search.scale,
        )  # fmt: skip


def _in_row_space(dual: Dual, data: Dataset, epsilon: float, ridge: float, max_iter: int) -> HuberFit | None:
    """The ridge keeps `coef` among the rows' combinations. None if their cross products have lost some."""
    if not np.isfinite(dual.gram).all():
        return None
    squares, left = np.linalg.eigh(dual.gram)
    kept = squares > 1e-9 * squares[-1]
    lost = dual.coefficients(left[:, ~kept].sum(axis=1, keepdims=True))
    if np.linalg.norm(lost) > 1e-11 * squares[-1] ** 0.5:
        return None
    lengths, used = np.sqrt(squares[kept]), data.used_rows()
    columns, roots = np.zeros((data.n_rows, len(lengths))), data.root_weights(used)
    columns[used] = left[:, kept] * lengths / (1.0 if roots is None else roots[:, None])
    reduced = Dataset(columns, data.targets, data.weights)
    fit = huber(reduced, epsilon, ridge, intercept=dual.centred, max_iter=max_iter)
    coef = dual.coefficients(left[:, kept] @ (fit.solution.coef / lengths[:, None]))
    constant = fit.solution.intercept - (dual.shift + dual.offset)[: len(coef)] @ coef
    return replace(fit, solution=Solution(coef, constant, fit.solution.evidence), covariance=None)


def _start(search: _Newton) -> None:
    """Begin from the fit to a sample if rows are many, or else with a step of reweighted least squares."""
    space, count = search.space, max(20_000, 100 * search.space.size)
    search.damping = 1.0
    if search.matrix.count > 4 * count:
        positions, weights = space.sample(count)
        pilot = _Newton(
            space, space.matrix(positions), space.targets[positions], weights, search.epsilon,
            search.z, search.scale, 1.0,
        )  # fmt: skip
        if pilot.run(1e-3, 30):
            search.z, search.scale, search.damping = pilot.z, pilot.scale, 1e-4


def _covariance(search: _Newton) -> np.ndarray:
    """Huber's (1981, section 7.6) estimate, with its correction for small samples."""
    space, weights, n = search.space, search.weights, search.matrix.count
    if n <= space.size:
        return unknown_covariance(space)
    if not search.scale:
        return np.zeros_like(unknown_covariance(space))
    bound = search.epsilon * search.scale
    inside = max(weights @ (np.abs(search.residuals) <= bound) / weights.sum(), 1 / n)
    scores = weights * np.clip(search.residuals / search.scale, -search.epsilon, search.epsilon)
    variance = scores @ scores / (weights @ weights) * n / (n - space.size)
    correction = 1 + space.size / n * (1 - inside) / inside
    bread, unit = inside * space.gram() + search.scale * space.penalty, correction * search.scale
    return sandwich(space, bread, space.squared_gram() * variance) * unit * unit
