"""A curve under a robust loss or a quantile's.

Many starts are taken downhill together, among them the user's and those that reweighted least squares finds. From the
lowest, fits of the tangent under the objective itself go to its minimum, each shortened if it gains nothing.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from regresso.data.rows import Rows
from regresso.data.training import Training
from regresso.learners.curves import search, starts
from regresso.learners.curves.knots import knots_of
from regresso.learners.curves.multistart import descended
from regresso.learners.curves.passes import Curve, problem_of
from regresso.learners.curves.poles import pole_of
from regresso.learners.curves.tangent import slope_sizes, tangent_of
from regresso.learners.terms.fitter import fit_terms
from regresso.linalg.factor import EPS
from regresso.linear.nonlinear.problem import ROUNDINGS
from regresso.linear.nonlinear.trust_region import GOOD_GAIN, POOR_GAIN
from regresso.objectives.objective import Objective

# While the valley is looked for, a row loses weight beyond so many median distances from the curve.
KEPT_DISTANCES = 2.0
REWEIGHTINGS = 4
MOST_STEPS, LEAST_SHARE = 150, 1e-9
# The fit has converged when a step moves it by this share of a typical residual.
TOLERANCE = 1e-7
# So many valleys are followed to their minima, of those whose loss is within this share of the lowest. Two starts
# are in one valley if their curves differ by under the third share of a typical residual.
FINALISTS, CLOSE_LOSS, SAME_VALLEY = 2, 0.01, 0.1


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


def _valleys(curve: Curve, training: Training) -> list[np.ndarray]:
    """One gross outlier can hold least squares in a valley of its own. So a second start distrusts far targets."""
    rows, found = training.sample, []
    y = curve.transform.forward(rows.target)
    for first in (training, _reweighted(training, y - np.median(y), power=2)):
        theta = search.search(curve, first, search.NEAR).point.theta
        for _ in range(REWEIGHTINGS):
            weighted = _reweighted(training, curve.residuals(theta, rows))
            if refit := search.resumed(curve, weighted, theta, search.NEAR):
                theta = refit.point.theta
        found.append(theta)
    return found


def _cost(curve: Curve, rows: Rows, objective: Objective, theta: np.ndarray) -> float:
    residuals = curve.residuals(theta, rows)
    is_defined = np.isfinite(residuals).all()
    return objective.mean_loss(residuals, np.zeros(rows.count), rows.weights) if is_defined else np.inf


def _candidates(curve: Curve, training: Training, objective: Objective) -> list[np.ndarray]:
    """The lowest first."""
    cost, few = partial(_cost, curve, training.sample, objective), training.rows(starts.SCORED_ROWS)
    valleys, given = sorted(_valleys(curve, training), key=cost), starts.given_start(curve)
    trusted = np.array([*valleys, *[given] * any(value is not None for value in curve.formula.start)])
    others = (
        [starts.own_grid(curve, few)]
        if curve.formula.name
        else [starts.scattered(own) for own in (given, valleys[0])]
    )
    others += [knot.moved(curve, valleys[0], few) for knot in knots_of(curve)]
    found = sorted([*trusted, *descended(curve, few, objective, trusted, np.vstack(others))], key=cost)
    # A pole can fit one far row exactly, and so lower the loss while it spoils the fit of most.
    smooth = next((at for at, theta in enumerate(found) if not pole_of(curve, theta, few)), 0)
    first, second = (np.median(np.abs(curve.residuals(found[at], training.sample))) for at in (0, smooth))
    return found[smooth:] if second < first else found


def _finalists(curve: Curve, training: Training, objective: Objective) -> list[np.ndarray]:
    rows, (best, *others) = training.sample, _candidates(curve, training, objective)
    chosen, cost = [best], partial(_cost, curve, rows, objective)
    residuals, most = curve.residuals(best, rows), (1 + CLOSE_LOSS) * cost(best)
    for theta in others:
        if len(chosen) == FINALISTS or not cost(theta) < most:
            break
        apart = np.abs(curve.residuals(theta, rows) - residuals).max()
        if apart > SAME_VALLEY * np.median(np.abs(residuals)) and not pole_of(curve, theta, rows):
            chosen.append(theta)
    return chosen


def _gain(curve: Curve, objective: Objective, before: np.ndarray, after: np.ndarray, rows: Rows) -> float:
    """Rows are compared one by one, as a gross outlier would drown the difference of two totals."""
    with np.errstate(all="ignore"):
        old, new = (
            objective.loss(curve.residuals(own, rows), np.zeros(rows.count)) for own in (before, after)
        )
        return float(np.sum(old - new) if rows.weights is None else rows.weights @ (old - new))


@dataclass(frozen=True)
class _Step:
    """It would turn the sample's residuals from `before` into `after`, were the curve linear."""

    change: np.ndarray
    before: np.ndarray
    after: np.ndarray
    objective: Objective


class _Descent:
    """A step that fails is shortened, and the next begins from the `share` that served.

    A quantile's minimum can lie along an edge of its loss, and any share of a step to the next corner may overshoot
    that. So its steps are shortened by a penalty on their length instead, if the rows are in memory.
    """

    def __init__(self, curve: Curve, training: Training, objective: Objective) -> None:
        self.curve, self.training, self.objective = curve, training, objective
        self.lower, self.upper = np.array(curve.formula.lower), np.array(curve.formula.upper)
        self.is_damped = objective.quantile is not None and not training.is_streamed
        self.share, self.damping, self.most_offset = 1.0, 0.0, np.inf
        target = curve.transform.forward(training.sample.target)
        self.rounding = ROUNDINGS * EPS * float(np.median(np.abs(target)))

    def _of_free(self, theta: np.ndarray, free: np.ndarray) -> _Step:
        problem, units = tangent_of(self.curve, self.training, theta, free, self.objective)
        rows, objective = problem.sample, self.objective
        if self.damping:
            from regresso.linear.robust.quantile import quantile_regression

            assert objective.quantile is not None
            found = quantile_regression(rows, objective.quantile, 0.0, self.damping, intercept=False)
            coef = found.solution.coef[:, 0]
        else:
            fit = fit_terms(problem)
            coef, objective = fit.coef, fit.objective
        change, before = np.zeros(len(theta)), rows.targets[:, 0]
        change[free] = coef * units
        return _Step(change, before, before - rows.design.matvec(coef), objective)

    def step(self, theta: np.ndarray) -> _Step:
        """Of the parameters that it would not take past a bound."""
        free = self.curve.movable & (slope_sizes(self.curve, self.training, theta) > 0)
        while free.any():
            found = self._of_free(theta, free)
            blocked = ((found.change < 0) & (theta <= self.lower)) | (
                (found.change > 0) & (theta >= self.upper)
            )
            free &= ~blocked
            if not blocked.any():
                return found
        residuals = self.curve.residuals(theta, self.training.sample)
        return _Step(0 * theta, residuals, residuals, self.objective)

    def _moved(self, theta: np.ndarray, change: np.ndarray) -> np.ndarray:
        """By the share of a step, or as far as the first bound."""
        ends = np.where(change > 0, self.upper, self.lower)
        room = np.divide(ends - theta, change, out=np.full(len(theta), np.inf), where=change != 0)
        share = min(self.share, float(room.min()))
        return np.where(room == share, ends, theta + share * change)

    def _gain_at(self, theta: np.ndarray, trial: np.ndarray, step: _Step) -> float:
        if self.curve.offset(trial) > self.most_offset:
            return -np.inf
        return self.training.reduce(partial(_gain, self.curve, step.objective, theta, trial))

    def run(self, theta: np.ndarray) -> RobustCurve:
        rows = self.training.sample
        self.most_offset = self.curve.most_offset(theta, rows)
        for steps in range(MOST_STEPS):
            step = self.step(theta)
            move = float(rows.shares() @ np.abs(step.before - step.after))
            if move <= max(TOLERANCE * np.median(np.abs(step.after)), self.rounding):
                return RobustCurve(theta, step.change, True, steps)
            trial = self._moved(theta, step.change)
            gain = self._gain_at(theta, trial, step)
            if self.is_damped:
                losses = [step.objective.loss(own, 0 * own) for own in (step.before, step.after)]
                promised = rows.count * float(rows.shares() @ (losses[0] - losses[1]))
                if not gain > POOR_GAIN * promised:
                    self.damping = 4 * self.damping or max(promised / move / move, 1e-300)
                elif gain > GOOD_GAIN * promised:
                    self.damping /= 4
            while not (self.is_damped or gain > 0):
                self.share /= 2
                if self.share < LEAST_SHARE:
                    return RobustCurve(
                        theta, step.change, move <= search.NEAR * np.median(np.abs(step.after)), steps
                    )
                trial = self._moved(theta, step.change)
                gain = self._gain_at(theta, trial, step)
            theta, self.share = trial if gain > 0 else theta, min(4 * self.share, 1.0)
        return RobustCurve(theta, step.change, False, MOST_STEPS)


def _minimum(curve: Curve, training: Training, objective: Objective, theta: np.ndarray) -> RobustCurve:
    """A knot on a row, or a rise that is nearly a step, spoils every step that moves it. The rest then finish alone."""
    descent = _Descent(curve, training, objective)
    found, knots = descent.run(theta), [knot.at for knot in knots_of(curve)]
    held = curve.holding(np.isin(np.arange(len(theta)), knots) if knots else ~curve.linear, found.theta)
    if not held.movable.any() or (found.converged and not descent.damping):
        return found
    rest = _Descent(held, training, objective).run(found.theta)
    return replace(rest if knots else found, theta=rest.theta, steps=found.steps + rest.steps)


def robust_fit(
    curve: Curve, training: Training, objective: Objective, near: np.ndarray | None
) -> RobustCurve:
    if near is not None:
        return _minimum(curve, training, objective, near)
    few = training.subsample(search.SEARCH_ROWS)
    found = min(
        (_minimum(curve, few, objective, theta) for theta in _finalists(curve, few, objective)),
        key=lambda own: _cost(curve, few.sample, objective, own.theta),
    )
    exact = problem_of(curve, curve.through(found.theta, few.sample))
    if point := exact.linearise(found.theta):
        found = replace(found, theta=search.as_meant(curve, exact, point).theta)
    if few is training:
        return found
    if problem_of(curve, training).linearise(found.theta) is None:
        raise search.undefined(curve, found.theta, training)
    return _minimum(curve, training, objective, found.theta)
