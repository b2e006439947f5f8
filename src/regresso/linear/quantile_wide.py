"""Quantile regression with an L1 penalty on many columns, of which few enter: solve on a working set."""

from dataclasses import replace

import numpy as np

from regresso.linalg.dataset import Dataset
from regresso.linear.lasso_columns import by_columns, products, take_columns
from regresso.linear.quantile import MAX_ITER, QuantileFit, quantile_regression
from regresso.linear.robust_rows import MOST_COLUMNS

# Up to this many columns, one fit to all of them is quicker than several to some.
FEW_COLUMNS = 300


def quantile_lasso(
    data: Dataset, quantile: float, l1: float, *, intercept: bool = True, max_iter: int = MAX_ITER
) -> QuantileFit:
    """`quantile_regression`, adding columns until the dual solution shows that no other would enter."""
    p = data.n_features
    if p <= FEW_COLUMNS or not l1 or (data.count > 10 * p and p <= MOST_COLUMNS):
        return quantile_regression(data, quantile, l1, intercept=intercept, max_iter=max_iter)
    design, slopes = by_columns(data.design), np.zeros((1, data.n_rows))
    design.require_finite()
    columns, steps = np.arange(1), 0
    while True:
        part = Dataset(take_columns(design, columns, slice(None)).T, data.targets, data.weights)
        fit = quantile_regression(part, quantile, l1, intercept=intercept, max_iter=max_iter)
        slopes[0, data.used_rows()], steps = fit.slopes, steps + fit.solution.evidence.iterations
        pulls = np.abs(products(design, slopes)[0])
        pulls[columns] = 0.0
        wanted = min(np.count_nonzero(pulls > l1), max(50, int(np.count_nonzero(fit.solution.coef))))
        if not (wanted and fit.solution.evidence.converged):
            break
        columns = np.union1d(columns, np.argsort(-pulls)[:wanted])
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
