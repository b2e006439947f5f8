"""Quantile regression: `sum(w * r * (quantile - (r < 0))) + l1 @ abs(coef) + coef @ ridge @ coef`.

`r = y - b - X @ coef`. On many rows, a sample locates the fit; rows well above it then act as one row,
as do those well below, and the answer stands once no row has changed side (Portnoy and Koenker 1997).
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, special

from regresso.errors import RegressoError
from regresso.linalg.dataset import Dataset
from regresso.linalg.factor import EPS
from regresso.linear.robust.fit import (
    RobustFit,
    sandwich,
    scale_and_outliers,
    unknown_covariance,
    weighted_quantile,
)
from regresso.linear.robust.newton import solver_of
from regresso.linear.robust.quantile_interior import Minimum, Programme, loss_change, minimise, onto_vertex
from regresso.linear.robust.rows import Held, Streamed
from regresso.linear.robust.space import Space, whitened_space
from regresso.linear.solution import Evidence
from regresso.runtime.threads import serial_blas

TOLERANCE, SAMPLE_TOLERANCE = 1e-11, 1e-3
# Fewer rows than this are solved all at once.
MANY_ROWS = 5000
MAX_ITER = 500


@dataclass(frozen=True)
class QuantileFit(RobustFit):
    """`slopes` holds the dual solution: each counted row's weight times the loss's slope there."""

    slopes: np.ndarray


@dataclass
class _Search:
    space: Space
    matrix: Held | Streamed
    quantile: float
    l1: np.ndarray
    budget: int
    steps: int = 0
    solver: str = "interior point"

    def __post_init__(self) -> None:
        # Each penalised coefficient is a row with target zero, scaled like the data's rows.
        rows = self.space.transform[1:][self.l1 > 0]
        lengths = np.linalg.norm(rows, axis=1)
        self.l1_rows, self._l1_weights = rows / lengths[:, None], 2 * self.l1[self.l1 > 0] * lengths

    def programme(self, positions: np.ndarray | None = None, weights: np.ndarray | None = None) -> Programme:
        space, chosen = self.space, slice(None) if positions is None else positions
        matrix = self.matrix if positions is None else space.matrix(positions)
        return Programme(
            matrix, space.targets[chosen], space.weights[chosen] if weights is None else weights,
            np.full(matrix.count, self.quantile), matrix.count, space.penalty, space.spread,
        )  # fmt: skip

    def solve(self, programme: Programme, z: np.ndarray, tolerance: float = TOLERANCE) -> Minimum:
        programme = programme.with_rows(self.l1_rows, 0.0, self._l1_weights, 0.5)
        found = minimise(programme, z, tolerance, self.budget)
        self.steps += found.steps
        exact = found.converged and tolerance == TOLERANCE
        return replace(found, z=onto_vertex(programme, found)) if exact else found

    def run(self) -> Minimum:
        space, n = self.space, self.matrix.count
        z = np.zeros(space.size)
        rarer = min(self.quantile, 1 - self.quantile)
        count = int(max((space.size * n) ** (2 / 3) / 4, 10 * space.size / rarer))
        if n > max(MANY_ROWS, 6 * count):
            z = self.solve(self.programme(*space.sample(count)), z, SAMPLE_TOLERANCE).z
            if found := self._on_band(*self._nearer(z, 3 * count)):
                self.solver += " on the rows near the fit"
                return found
        return self.solve(self.programme(), z)

    def _nearer(self, z: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, int]:
        """Newton steps on all rows, whose loss is nearly smooth. Each leaves fewer than `count` in doubt."""
        space, rows, weights = self.space, self.l1_rows, self.space.weights
        residuals = space.targets - self.matrix.fitted(z)
        near = np.argpartition(np.abs(residuals), count // 2)[: count // 2]
        if (width := np.abs(residuals[near]).max()) <= 1e-6 * space.magnitude(z):
            return z, residuals, count
        solve = solver_of(space.matrix(near).gram(weights[near]) / (2 * width) + 2 * space.penalty)
        for _ in range(3):
            pull = self.matrix.gather(weights * (self.quantile - (residuals < 0))) - 2 * space.penalty @ z
            step = solve(pull - (self._l1_weights / 2 * np.sign(rows @ z)) @ rows)
            change = -self.matrix.fitted(step)
            rise = loss_change(residuals, change, weights, self.quantile) + step @ space.penalty @ (
                2 * z + step
            )
            if rise + self._l1_weights / 2 @ (np.abs(rows @ (z + step)) - np.abs(rows @ z)) >= 0:
                break
            z, residuals, count = z + step, residuals + change, count * 5 // 8
        return z, residuals, count

    def _on_band(self, z: np.ndarray, residuals: np.ndarray, count: int) -> Minimum | None:
        """The minimum from the `count` or more rows whose side is in doubt, or None if most are."""
        space, n = self.space, self.matrix.count
        above, distances = residuals > 0, np.abs(residuals) / (self.matrix.lengths() + EPS)
        band = np.zeros(n, dtype=bool)
        band[np.argpartition(distances, count)[:count]] = True
        while len(positions := band.nonzero()[0]) < n / 2:
            shares = np.array([above & ~band, ~(above | band)]) * space.weights
            totals = shares.sum(axis=1)
            shares, totals = shares[totals > 0], totals[totals > 0]
            rows, targets = self.matrix.gather(shares) / totals[:, None], shares @ space.targets / totals
            found = self.solve(self.programme(positions).with_rows(rows, targets, totals, self.quantile), z)
            residuals = space.targets - self.matrix.fitted(found.z)
            crossed = (np.where(above, -residuals, residuals) > 64 * EPS * space.magnitude(found.z)) & ~band
            if not (wrong := np.count_nonzero(crossed)) or not found.converged:
                slopes = (found.slopes[len(positions) :][: len(totals)] / totals) @ shares
                slopes[positions] = found.slopes[: len(positions)]
                return replace(found, slopes=slopes)
            if wrong < len(positions) / 4:
                band, z = band | crossed, found.z
            elif (count := 2 * count) < n / 2:
                band[np.argpartition(distances, count)[:count]] = True
            else:
                break
        return None


def quantile_regression(
    data: Dataset,
    quantile: float = 0.5,
    l1: Any = 0.0,
    ridge: Any = 0.0,
    *,
    intercept: bool = True,
    max_iter: int = MAX_ITER,
) -> QuantileFit:
    """The fit for a dataset with one target. `l1` is a number or one per column; `ridge` may be a matrix too.

    Where a range of intercepts is equally good it takes the middle, as a median does.
    """
    if not 0 < quantile < 1:
        raise RegressoError(f"The quantile must be above 0 and below 1; got {quantile!r}.")
    l1 = np.broadcast_to(np.asarray(l1, dtype=np.float64), data.n_features)
    if not (np.isfinite(l1) & (l1 >= 0)).all():
        raise RegressoError("A penalty must be finite and 0 or more.")
    space = whitened_space(data, bool(intercept), ridge, l1 if l1.any() else None)
    with serial_blas():
        search = _Search(space, space.matrix(), quantile, l1, max_iter)
        if space.spread and space.size:
            found = search.run()
        else:
            slopes = np.zeros(data.count) if space.size else space.weights * (quantile - (space.targets < 0))
            found = Minimum(np.zeros(space.size), np.ones(len(l1), dtype=bool), slopes, 0.0, 0, True)
        at_zero = found.exact[len(found.exact) - len(search.l1_rows) :] & found.converged
        at_zero &= space.effects(found.z)[l1 > 0] <= 1e-10 * space.magnitude(found.z)
        z, residuals = found.z.copy(), space.targets - search.matrix.fitted(found.z)
        if intercept:
            z[0] += (middle := _middle(residuals, space, quantile, z))
            residuals -= middle
        evidence = Evidence(
            search.solver, "the loss is piecewise linear",
            duality_gap=found.gap, iterations=search.steps, converged=found.converged,
        )  # fmt: skip
        zeros = l1.nonzero()[0][at_zero]
        free = linalg.qr(search.l1_rows[at_zero].T)[0][:, len(zeros) :] if len(zeros) else None
        covariance = _covariance(search, z, residuals, free)
        covariance[zeros + 1] = covariance[:, zeros + 1] = 0.0
        return QuantileFit(
            space.solution(z, evidence, zeros), covariance,
            *scale_and_outliers(space, z, residuals, space.size - len(zeros)),
            residuals, found.slopes[: data.count],
        )  # fmt: skip


def _middle(residuals: np.ndarray, space: Space, quantile: float, z: np.ndarray) -> float:
    """How far the intercept is from the middle of the range that is equally good."""
    weight, noise = space.weights.sum(), 1e-13 * space.magnitude(z)
    for below in (residuals < -noise, residuals <= noise):
        if abs(space.weights @ below - quantile * weight) < 1e-13 * weight and 0 < below.sum() < len(below):
            return float(residuals[below].max() + residuals[~below].min()) / 2
    return 0.0


def _covariance(search: _Search, z: np.ndarray, residuals: np.ndarray, free: np.ndarray | None) -> np.ndarray:
    """Powell's (1991) kernel sandwich with Hall and Sheather's bandwidth, which allows uneven noise."""
    space, quantile, n = search.space, search.quantile, len(residuals)
    fitted = space.size if free is None else free.shape[1]
    if n <= fitted:
        return unknown_covariance(space.data)
    weights, x = space.weights, special.ndtri(quantile)
    density = np.exp(-x * x / 2) / (2 * np.pi) ** 0.5
    effective = weights.sum() ** 2 / (weights @ weights)
    share = (1.5 * (special.ndtri(0.975) * density) ** 2 / (2 * x * x + 1) / effective) ** (1 / 3)
    share = min(share, quantile, 1 - quantile)
    # The window holds that share of the rows on each side, beside those that the fit passes through.
    distances = np.abs(residuals)
    uneven = None if space.data.weights is None else weights
    width = weighted_quantile(distances, uneven, min(2 * share, 0.45) * (1 - fitted / n) + (fitted + 0.5) / n)
    if not width > 1e-12 * space.magnitude(z):  # So many rows are tied with the fit that it cannot move.
        return np.zeros_like(unknown_covariance(space.data))
    near = np.flatnonzero(distances <= width)
    kernel = weights[near] * max(1 - fitted / len(near), 1 / len(near)) / 2
    bread = space.matrix(near).gram(kernel) + 2 * width * space.penalty
    meat = quantile * (1 - quantile) * space.squared_gram()
    return sandwich(space, bread, meat, free) * width * width
