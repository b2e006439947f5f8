"""A curve under a robust loss or a quantile's.

Reweighted least squares finds the right valley, as it has the trust region. Fits of the tangent under the objective
itself then go to its minimum, each with a search along its step.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from regresso.data.rows import Rows
from regresso.data.training import Training
from regresso.learners.curves import search
from regresso.learners.curves.passes import Curve, problem_of
from regresso.learners.curves.tangent import tangent_fit
from regresso.learners.terms.fit import TermFit
from regresso.linalg.factor import EPS
from regresso.linear.nonlinear.problem import ROUNDINGS
from regresso.objectives.objective import Objective

# While the valley is looked for, a row loses weight beyond so many median distances from the curve.
KEPT_DISTANCES = 2.0
REWEIGHTINGS = 4
MOST_STEPS, MOST_HALVINGS = 100, 30
# The fit has converged when a step moves it by this share of a typical residual.
TOLERANCE = 1e-7
# A quantile's minimum can lie along an edge, which the steps overshoot for ever. It has been reached when one of them
# promises under this share of a single row's mean loss.
NEGLIGIBLE_GAIN = 1e-3


@dataclass(frozen=True)
class RobustCurve:
    """`step` is the last one that was asked for."""

    theta: np.ndarray
    step: np.ndarray
    converged: bool
    steps: int


def _reweighted(training: Training, residuals: np.ndarray, power: int = 1) -> Training:
    """With Huber's weights. Their square leaves a far row no pull at all."""
    rows, distances = training.sample, np.abs(residuals)
    reach = KEPT_DISTANCES * (float(np.median(distances)) or float(distances.mean())) or 1.0
    return Training.in_memory(
        replace(rows, weights=rows.shares() * (reach / np.maximum(distances, reach)) ** power)
    )


def _valley(curve: Curve, training: Training, objective: Objective) -> np.ndarray:
    """One gross outlier can hold least squares in a valley of its own. So a second start distrusts far targets."""
    rows, found = training.sample, []
    y = curve.transform.forward(rows.target)
    for first in (training, _reweighted(training, y - np.median(y), power=2)):
        theta = search.search(curve, first, search.NEAR).point.theta
        for _ in range(REWEIGHTINGS):
            weighted = _reweighted(training, curve.residuals(theta, rows))
            theta = (
                search.resumed(curve, weighted, theta, search.NEAR)
                or search.search(curve, weighted, search.NEAR)
            ).point.theta
        found.append(theta)
    return min(
        found, key=lambda theta: objective.mean_loss(curve.residuals(theta, rows), 0 * y, rows.weights)
    )


def _step(
    curve: Curve, training: Training, theta: np.ndarray, objective: Objective
) -> tuple[np.ndarray, TermFit]:
    """Of the parameters that it would not take past a bound."""
    free, formula = curve.movable.copy(), curve.formula
    while True:
        fit, step = tangent_fit(curve, training, theta, free, objective), np.zeros(len(theta))
        step[free] = fit.coef
        blocked = ((step < 0) & (theta <= formula.lower)) | ((step > 0) & (theta >= formula.upper))
        if not blocked.any() or blocked.sum() == free.sum():
            return step * ~blocked, fit
        free &= ~blocked


def _gain(curve: Curve, objective: Objective, before: np.ndarray, after: np.ndarray, rows: Rows) -> float:
    """Rows are compared one by one, as a gross outlier would drown the difference of two totals."""
    with np.errstate(all="ignore"):
        old, new = (
            objective.loss(curve.residuals(theta, rows), np.zeros(rows.count)) for theta in (before, after)
        )
        return float(np.sum(old - new) if rows.weights is None else rows.weights @ (old - new))


def descend_robustly(
    curve: Curve, training: Training, theta: np.ndarray, objective: Objective
) -> RobustCurve:
    rows, formula = training.sample, curve.formula
    rounding = ROUNDINGS * EPS * float(np.median(np.abs(curve.transform.forward(rows.target))))
    share = 1.0
    for steps in range(MOST_STEPS):
        step, fit = _step(curve, training, theta, objective)
        before, after, shares = fit.problem.sample.targets[:, 0], fit.residuals, rows.shares()
        if shares @ np.abs(before - after) <= max(TOLERANCE * np.median(np.abs(after)), rounding):
            return RobustCurve(theta, step, True, steps)
        with np.errstate(divide="ignore", invalid="ignore"):
            room = (np.where(step > 0, formula.upper, formula.lower) - theta) / step
        share = min(4 * share, 1.0, float(room[step != 0].min(initial=1.0)))
        for _ in range(MOST_HALVINGS):
            trial = np.where(
                room == share, np.where(step > 0, formula.upper, formula.lower), theta + share * step
            )
            if training.reduce(partial(_gain, curve, fit.objective, theta, trial)) > 0:
                break
            share /= 2
        else:
            break
        theta = trial
    losses = [fit.objective.loss(residuals, 0 * residuals) for residuals in (before, after)]
    promised = rows.count * float(shares @ (losses[0] - losses[1]))
    return RobustCurve(theta, step, promised <= NEGLIGIBLE_GAIN * float(np.median(losses[1])), steps)


def robust_fit(
    curve: Curve, training: Training, objective: Objective, near: np.ndarray | None
) -> RobustCurve:
    if near is not None:
        return descend_robustly(curve, training, near, objective)
    few = training.subsample(search.SEARCH_ROWS)
    found = descend_robustly(curve, few, _valley(curve, few, objective), objective)
    if few is training:
        return found
    if problem_of(curve, training).linearise(found.theta) is None:
        raise search.undefined(curve, found.theta, training)
    return descend_robustly(curve, training, found.theta, objective)
