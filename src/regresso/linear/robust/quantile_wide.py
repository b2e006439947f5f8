"""Quantile regression with an L1 penalty on many columns, of which few enter: solve on a working set."""

from dataclasses import replace

import numpy as np

from regresso.linalg.dataset import Dataset
from regresso.linalg.designs.design import DenseDesign, Design
from regresso.linear.lasso.columns import by_columns, products, take_columns
from regresso.linear.reweighting.coordinates import MOST_COLUMNS
from regresso.linear.robust.quantile import MAX_ITER, QuantileFit, quantile_regression
from regresso.linear.robust.quantile_screen import rough_fit
from regresso.linear.robust.quantile_search import MANY_ROWS
from regresso.runtime.threads import blas_for_order

# Up to this many columns, one fit to all of them is quicker than several to some.
FEW_COLUMNS = 100
# A working set may double in a round, or gain this many columns, so that a small one grows in few rounds.
FIRST_COLUMNS = 50
# Rough fits have the loose tolerance while the set grows by over `FAST_GROWTH`, as it is about to change anyway.
LOOSE = 1e-2
TIGHT = 1e-6
FAST_GROWTH = 1 / 4
# A rough fit only proposes columns, so it may stop after this many steps.
ROUGH_STEPS = 40
# A rough fit's scores are inexact, so a column is kept if its score reaches this share of the penalty.
NEARLY_ACTIVE = 0.99
# With this many rows for each column an exact fit reads few of the rows, and is quicker than rough ones.
TALL_ROWS_PER_COLUMN = 10


def _scores(design: Design, data: Dataset, slopes: np.ndarray) -> np.ndarray:
    """The size of the loss's gradient in each column. A column enters if this passes the penalty."""
    of_all_rows = np.zeros((1, data.n_rows))
    of_all_rows[0, data.used_rows()] = slopes[: data.count]
    if isinstance(design, DenseDesign):
        return np.abs(products(design, of_all_rows)[0])
    return np.abs(
        design.rmatvec(of_all_rows[0])
    )  # For one vector, a sparse kernel would not repay loading Numba.


def _grown(columns: np.ndarray, scores: np.ndarray, l1: float) -> np.ndarray:
    """`columns` with those that would enter and as many runners-up, to at most twice the number."""
    outside = scores.copy()
    outside[columns] = 0.0
    wanted = min(2 * np.count_nonzero(outside > l1), max(FIRST_COLUMNS, len(columns)))
    return np.union1d(columns, np.argsort(-outside)[:wanted])


def _screen(design: Design, data: Dataset, quantile: float, l1: float, intercept: bool) -> np.ndarray:
    """The columns that rough fits find. The exact fit checks the choice, so it need only be good."""
    columns = np.arange(1)
    tolerance = LOOSE
    while True:
        with blas_for_order(max(min(len(columns), data.count), FEW_COLUMNS)), np.errstate(all="ignore"):
            taken = take_columns(design, columns, data.used_rows())
            found = rough_fit(data, taken, quantile, l1, intercept, tolerance, ROUGH_STEPS)
            scores = _scores(design, data, found.slopes)
        grown = _grown(columns, scores, l1)
        added = len(grown) - len(columns)
        if min(len(grown), data.count) > MOST_COLUMNS or (not added and tolerance == TIGHT):
            return np.union1d(np.flatnonzero(scores > NEARLY_ACTIVE * l1), [scores.argmax()])
        tolerance = LOOSE if added > FAST_GROWTH * len(columns) else TIGHT
        columns = grown


def quantile_lasso(
    data: Dataset, quantile: float, l1: float, *, intercept: bool = True, max_iter: int = MAX_ITER
) -> QuantileFit:
    """`quantile_regression`, adding columns until the dual solution shows that no other would enter."""
    p = data.n_features
    if p <= FEW_COLUMNS or not l1:
        return quantile_regression(data, quantile, l1, intercept=intercept, max_iter=max_iter)
    design = by_columns(data.design)
    design.require_finite()
    is_tall = data.count > max(MANY_ROWS, TALL_ROWS_PER_COLUMN * p)
    columns = np.arange(1) if is_tall else _screen(design, data, quantile, l1, bool(intercept))
    steps = 0
    while True:
        # A copy of over half the columns would take nearly the memory of X, and save little time.
        if is_tall and 2 * len(columns) > p and p <= MOST_COLUMNS:
            return quantile_regression(data, quantile, l1, intercept=intercept, max_iter=max_iter)
        part = Dataset(take_columns(design, columns, slice(None)).T, data.targets, data.weights)
        fit = quantile_regression(part, quantile, l1, intercept=intercept, max_iter=max_iter)
        grown = _grown(columns, _scores(design, data, fit.slopes), l1)
        steps += fit.solution.evidence.iterations
        if len(grown) == len(columns) or not fit.solution.evidence.converged:
            break
        columns = grown
    coef = np.zeros((p, 1))
    coef[columns] = fit.solution.coef
    covariance = None
    if p <= MOST_COLUMNS:
        covariance = np.zeros((p + 1, p + 1))
        kept = np.append(0, columns + 1)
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
