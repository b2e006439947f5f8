"""Quantile regression with an L1 penalty on many columns, of which few enter: solve on a working set."""

from dataclasses import replace

import numpy as np

from regresso.linalg.dataset import Dataset
from regresso.linalg.designs.design import DenseDesign, Design
from regresso.linear.lasso.columns import by_columns, products, take_columns
from regresso.linear.robust.coordinates import MOST_COLUMNS
from regresso.linear.robust.quantile import MAX_ITER, QuantileFit, quantile_regression
from regresso.linear.robust.quantile_screen import rough_fit
from regresso.linear.robust.quantile_search import MANY_ROWS
from regresso.runtime.threads import blas_for_order

# Up to this many columns, one fit to all of them is quicker than several to some.
FEW_COLUMNS = 100
FIRST_COLUMNS = 50
LOOSE, TIGHT = 1e-2, 1e-6
ROUGH_STEPS = 40


def _pulls(design: Design, data: Dataset, slopes: np.ndarray) -> np.ndarray:
    """A column enters if this passes the penalty."""
    spread = np.zeros((1, data.n_rows))
    spread[0, data.used_rows()] = slopes[: data.count]
    is_dense = isinstance(
        design, DenseDesign
    )  # For one vector, a sparse kernel would not repay loading Numba.
    return np.abs(products(design, spread)[0] if is_dense else design.rmatvec(spread[0]))


def _grown(columns: np.ndarray, pulls: np.ndarray, l1: float) -> np.ndarray:
    """`columns` with those that would enter and as many runners-up, to at most twice the number."""
    outside = pulls.copy()
    outside[columns] = 0.0
    wanted = min(2 * np.count_nonzero(outside > l1), max(FIRST_COLUMNS, len(columns)))
    return np.union1d(columns, np.argsort(-outside)[:wanted])


def _screen(design: Design, data: Dataset, quantile: float, l1: float, intercept: bool) -> np.ndarray:
    """The columns that rough fits find. The exact fit checks the choice, so it need only be good."""
    columns, tolerance = np.arange(1), LOOSE
    while True:
        with blas_for_order(max(min(len(columns), data.count), FEW_COLUMNS)), np.errstate(all="ignore"):
            taken = take_columns(design, columns, data.used_rows())
            found = rough_fit(data, taken, quantile, l1, intercept, tolerance, ROUGH_STEPS)
            pulls = _pulls(design, data, found.slopes)
        added = len(grown := _grown(columns, pulls, l1)) - len(columns)
        if min(len(grown), data.count) > MOST_COLUMNS or (not added and tolerance == TIGHT):
            return np.union1d(np.flatnonzero(pulls > 0.99 * l1), [pulls.argmax()])
        columns, tolerance = grown, LOOSE if added > len(columns) / 4 else TIGHT


def quantile_lasso(
    data: Dataset, quantile: float, l1: float, *, intercept: bool = True, max_iter: int = MAX_ITER
) -> QuantileFit:
    """`quantile_regression`, adding columns until the dual solution shows that no other would enter."""
    p = data.n_features
    if p <= FEW_COLUMNS or not l1:
        return quantile_regression(data, quantile, l1, intercept=intercept, max_iter=max_iter)
    design, steps = by_columns(data.design), 0
    design.require_finite()
    is_tall = data.count > max(MANY_ROWS, 10 * p)  # Then an exact fit reads few rows, and is the quicker.
    columns = np.arange(1) if is_tall else _screen(design, data, quantile, l1, bool(intercept))
    while True:
        if is_tall and 2 * len(columns) > p and p <= MOST_COLUMNS:  # Their copy would rival X.
            return quantile_regression(data, quantile, l1, intercept=intercept, max_iter=max_iter)
        part = Dataset(take_columns(design, columns, slice(None)).T, data.targets, data.weights)
        fit = quantile_regression(part, quantile, l1, intercept=intercept, max_iter=max_iter)
        grown = _grown(columns, _pulls(design, data, fit.slopes), l1)
        steps += fit.solution.evidence.iterations
        if len(grown) == len(columns) or not fit.solution.evidence.converged:
            break
        columns = grown
    coef, covariance = np.zeros((p, 1)), None
    coef[columns] = fit.solution.coef
    if p <= MOST_COLUMNS:
        covariance, kept = np.zeros((p + 1, p + 1)), np.append(0, columns + 1)
        covariance[np.ix_(kept, kept)] = fit.covariance
    evidence = replace(
        fit.solution.evidence,
        solver="working sets, interior point",
        rank=None,
        condition=None,
        iterations=steps,
    )
    solution = replace(fit.solution, coef=coef, evidence=evidence, groups=[])
    return replace(fit, solution=solution, covariance=covariance)
