"""Huber regression with its scale, in which the objective is jointly convex (Owen 2007).

`sum(w * scale * (1 + H((y - b - X @ coef) / scale))) + coef @ ridge @ coef`, where `H(t)` is `t**2`
up to `epsilon` and `2 * epsilon * abs(t) - epsilon**2` beyond.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regresso.errors import RegressoError
from regresso.inference.sandwich import equal_noise_deviation, equal_noise_sums
from regresso.linalg.dataset import Dataset
from regresso.linalg.dual import Dual
from regresso.linear.reweighting.coordinates import StandardisedData
from regresso.linear.reweighting.linear import (
    FEW_COLUMNS,
    MAX_ITER,
    MOST_FACTORED,
    coordinates_for,
    minimise_linear,
)
from regresso.linear.robust.fit import RobustFit, sandwich, scale_and_outliers, unknown_covariance
from regresso.linear.solution import Solution
from regresso.objectives.residual import HuberObjective

# Eigenvalues of the rows' cross products under this share of the largest are taken for zero. That is checked: the
# directions that go with them may reach only the second share of the longest.
NULL_SHARE, LOST_SHARE = 1e-9, 1e-11


@dataclass(frozen=True)
class HuberFit(RobustFit):
    """`huber_scale` is the objective's own: the loss is linear beyond `epsilon` times it."""

    huber_scale: float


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
    wide = (
        np.ndim(ridge) == 0
        and 1 < data.count <= MOST_FACTORED
        and data.n_features > max(data.count, FEW_COLUMNS)
    )
    if wide and (fit := _in_row_space(Dual(data, bool(intercept)), data, epsilon, ridge, max_iter)):
        return fit if many else replace(fit, covariance=unknown_covariance(data))
    rows = coordinates_for(data, bool(intercept), ridge).apply(data)
    point, evidence = minimise_linear(HuberObjective(epsilon=epsilon), data, rows, max_iter)
    z, fitted, objective = point.fitted.z, point.fitted(data), point.objective
    assert isinstance(objective, HuberObjective)
    residuals = rows.targets - fitted
    covariance = _covariance(rows, objective, fitted) if rows.factor else None
    scale, outliers = scale_and_outliers(rows, z, residuals, rows.size)
    return HuberFit(rows.solution(z, evidence), covariance, scale, outliers, residuals, objective.scale)


def _in_row_space(dual: Dual, data: Dataset, epsilon: float, ridge: float, max_iter: int) -> HuberFit | None:
    """The ridge keeps `coef` among the rows' combinations. None if their cross products have lost some."""
    if not np.isfinite(dual.gram).all():
        return None
    squares, left = np.linalg.eigh(dual.gram)
    kept = squares > NULL_SHARE * squares[-1]
    lost = dual.coefficients(left[:, ~kept].sum(axis=1, keepdims=True))
    if np.linalg.norm(lost) > LOST_SHARE * squares[-1] ** 0.5:
        return None
    lengths, used = np.sqrt(squares[kept]), data.used_rows()
    columns, roots = np.zeros((data.n_rows, len(lengths))), data.root_weights(used)
    columns[used] = left[:, kept] * lengths / (1.0 if roots is None else roots[:, None])
    reduced = Dataset(columns, data.targets, data.weights)
    fit = huber(reduced, epsilon, ridge, intercept=dual.centred, max_iter=max_iter)
    coef = dual.coefficients(left[:, kept] @ (fit.solution.coef / lengths[:, None]))
    constant = fit.solution.intercept - (dual.shift + dual.offset)[: len(coef)] @ coef
    return replace(fit, solution=Solution(coef, constant, fit.solution.evidence), covariance=None)


def _covariance(rows: StandardisedData, objective: HuberObjective, fitted: np.ndarray) -> np.ndarray:
    if len(fitted) <= rows.size:
        return unknown_covariance(rows.data)
    if not objective.scale:
        return np.zeros_like(unknown_covariance(rows.data))
    scores, curvatures = objective.score(rows.targets, fitted), objective.curvature(rows.targets, fitted)
    deviation = equal_noise_deviation(
        equal_noise_sums(rows.weights, scores, curvatures), len(fitted), rows.size
    )
    weight = rows.weights.sum()
    if rows.orthogonal:
        influence = rows.uncentred() * (deviation / weight)
        if rows.data.weights is None:
            return influence @ influence.T * weight
        return influence @ rows.squared_gram() @ influence.T
    bread = rows.gram() + rows.penalty * (weight / (rows.weights @ curvatures))
    return sandwich(rows, bread, rows.squared_gram()) * deviation * deviation
