"""Quantile regression: `sum(w * r * (quantile - (r < 0))) + l1 @ abs(coef) + coef @ ridge @ coef`.

`r = y - b - X @ coef`. `quantile_search` finds the minimum; this file adds what a fit reports beside it.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, special

from regresso.errors import RegressoError
from regresso.inference.sandwich import with_pooled_curvature
from regresso.linalg.dataset import Data, Dataset
from regresso.linear.reweighting.coordinates import StandardisedData, whitened_coordinates
from regresso.linear.robust.fit import (
    FIT_ACCURACY,
    RobustFit,
    sandwich,
    scale_and_outliers,
    unknown_covariance,
    weighted_quantile,
)
from regresso.linear.robust.quantile_search import QuantileSolver
from regresso.linear.solution import Solution
from regresso.runtime.threads import serial_blas

# Interior-point steps for one programme. Tens are usual, so this many mean that it has stalled.
MAX_ITER = 500
# A window under this share of the residuals' size, or of the fit's, holds only rows that are tied with the fit.
TIED_WINDOW = 1e-12
# The quantile of the residuals' sizes that stands for them: above most ties, and below rare gross outliers.
LARGE_RESIDUAL = 0.95
# On few rows Hall and Sheather's window would reach into the tails, so it holds at most this share of them.
WIDEST_WINDOW = 0.45


@dataclass(frozen=True)
class QuantileFit(RobustFit):
    """`slopes` holds the dual solution: each counted row's weight times the loss's slope there."""

    slopes: np.ndarray


def _check_quantile(quantile: float) -> None:
    if not 0 < quantile < 1:
        raise RegressoError(f"The quantile must be above 0 and below 1; got {quantile!r}.")


def quantile_solution(data: Data, quantile: float, intercept: bool) -> Solution:
    """The exact fit without a penalty, for rows in memory or in parts, with the least-squares `factor`.

    Rows in parts are read in a few passes and never held whole. If the fit cannot be found within that
    bound on memory, it raises a `DataError`.
    """
    _check_quantile(quantile)
    coordinates = whitened_coordinates(data, bool(intercept))
    with serial_blas():
        solver = QuantileSolver(data, coordinates, quantile, np.zeros(data.n_features), MAX_ITER)
        found = solver.run()
        z = found.z.copy()
        if intercept:
            z[0] += solver.intercept_to_middle(found.z)
    return replace(coordinates.solution(z, solver.evidence(found)), factor=coordinates.factor)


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
    _check_quantile(quantile)
    l1 = np.broadcast_to(np.asarray(l1, dtype=np.float64), data.n_features)
    if not (np.isfinite(l1) & (l1 >= 0)).all():
        raise RegressoError("A penalty must be finite and 0 or more.")
    coordinates = whitened_coordinates(data, bool(intercept), ridge, l1 if l1.any() else None)
    with serial_blas():
        solver = QuantileSolver(data, coordinates, quantile, l1, max_iter)
        assert solver.in_memory is not None
        rows = solver.in_memory.rows
        found = solver.run()
        z = found.z.copy()
        residuals = solver.in_memory.residuals(found.z)
        if intercept and (move := solver.intercept_to_middle(found.z)):
            z[0] += move
            residuals = residuals - move
        # A coefficient is zero if the fit passes through its penalty's row. Those rows come last.
        at_zero = found.exact[len(found.exact) - len(solver.l1_rows) :] & found.converged
        at_zero &= rows.effects(found.z)[l1 > 0] <= FIT_ACCURACY * rows.magnitude(found.z)
        zeros = l1.nonzero()[0][at_zero]
        free = linalg.qr(solver.l1_rows[at_zero].T)[0][:, len(zeros) :] if len(zeros) else None
        covariance = _covariance(rows, quantile, z, residuals, free)
        covariance[zeros + 1] = covariance[:, zeros + 1] = 0.0
        scale, outliers = scale_and_outliers(rows, z, residuals, rows.size - len(zeros))
        solution = rows.solution(z, solver.evidence(found), zeros)
        return QuantileFit(solution, covariance, scale, outliers, residuals, solver.slopes)


def powell_window(
    residuals: np.ndarray,
    weights: np.ndarray | None,
    quantile: float,
    fitted: int,
    count: int,
    rounding: float | None = None,
) -> tuple[float, float]:
    """The half-width `h` and height `k` of Powell's (1991) kernel, with Hall and Sheather's bandwidth.

    A row's estimated density at the fit is `k * (abs(r) <= h)`. `residuals` may be a sample of the `count`
    rows, and the fit has `fitted` parameters. Both results are zero if ties, or too few rows, leave no window.
    Residuals up to `rounding` are ties. By default it is judged from the large residuals, which cannot tell
    when nearly every row is tied, so give it if the size of the fitted values is known.
    """
    if count <= fitted:
        return 0.0, 0.0
    rows_per_residual = count / len(residuals)
    effective = count if weights is None else weights.sum() ** 2 / (weights @ weights) * rows_per_residual
    x = special.ndtri(quantile)
    density = np.exp(-x * x / 2) / (2 * np.pi) ** 0.5
    share = (1.5 * (special.ndtri(0.975) * density) ** 2 / (2 * x * x + 1) / effective) ** (1 / 3)
    share = min(share, quantile, 1 - quantile)
    # The window holds that share of the rows on each side, beside those that the fit passes through.
    inside = min(2 * share, WIDEST_WINDOW) * (1 - fitted / count) + (fitted + 0.5) / count
    distances = np.abs(residuals)
    width = weighted_quantile(distances, weights, inside)
    if rounding is None:
        rounding = TIED_WINDOW * weighted_quantile(distances, None, LARGE_RESIDUAL)
    if not width > rounding:
        return 0.0, 0.0
    n_inside = np.count_nonzero(distances <= width) * rows_per_residual
    return width, float(max(1 - fitted / n_inside, 1 / n_inside) / (2 * width))


def _covariance(
    rows: StandardisedData, quantile: float, z: np.ndarray, residuals: np.ndarray, free: np.ndarray | None
) -> np.ndarray:
    """Powell's kernel sandwich, which allows noise that varies with X, kept in the span of `free`."""
    fitted = rows.size if free is None else free.shape[1]
    if len(residuals) <= fitted:
        return unknown_covariance(rows.data)
    weights = None if rows.data.weights is None else rows.weights
    width, height = powell_window(
        residuals, weights, quantile, fitted, len(residuals), TIED_WINDOW * rows.magnitude(z)
    )
    if not width:  # So many rows are tied with the fit that it cannot move.
        return np.zeros_like(unknown_covariance(rows.data))
    near = np.flatnonzero(np.abs(residuals) <= width)
    # The Hessian is multiplied by the width, so that extreme units of the target stay within range.
    bread = rows.matrix(near).gram(rows.weights[near] * (height * width)) + 2 * width * rows.penalty
    if free is None and rows.orthogonal:
        bread = with_pooled_curvature(bread)
    meat = quantile * (1 - quantile) * rows.squared_gram()
    return sandwich(rows, bread, meat, free) * width * width
