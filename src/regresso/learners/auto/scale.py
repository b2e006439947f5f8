"""Choosing the target's transform, and correcting for it so that predictions are means."""

import dataclasses
from dataclasses import dataclass
from functools import partial

import numpy as np
from msgspec.structs import replace

from regresso.data.rows import Response, Rows
from regresso.data.training import Training
from regresso.learners.auto.edges import OddRows
from regresso.learners.terms.model_term import ModelTerm, smoothness_prior
from regresso.learners.terms.problem import Problem
from regresso.learners.terms.smooth import MOST_LEVERAGE, SmoothFit, SumOfTerms, fit_smooth
from regresso.objectives.family import Family
from regresso.objectives.objective import Objective
from regresso.predictors.transform import TargetTransform
from regresso.terms.expression import column
from regresso.terms.term import Factor, Term
from regresso.validation.scores import root_mean_square

# Fewer rows cannot tell scales apart, and over a smaller ratio of greatest to least every transform is a line.
LEAST_ROWS, LEAST_RATIO = 15, 1.5
# A target with zeros is shifted by this quantile of its other values before its log is taken.
SHIFT_QUANTILE = 0.02
# Weights in proportion to the prediction have this share of the average added, so that no row counts for nothing.
WEIGHT_FLOOR = 0.1
# Errors shrink as the fit grows if their sizes and the fit have a correlation below this.
SHRINKING_ERRORS = -0.12
# In the correction, no row counts for more than one at this quantile of the predictions.
HEAVIEST_QUANTILE = 0.98
# The correction may bend, as a spline of so many functions, given so many rows and a log Bayes factor this large.
BEND_FUNCTIONS, BEND_ROWS, BEND_EVIDENCE = 12, 60, 4
# With more noise than this share of the variance, leaving a row out moves its total against its target, and a
# bending correction would learn that.
BEND_NOISE = 0.7
# Scales are compared on this many rows.
COMPARED_ROWS = 20_000
# Errors under this share of the target's range are all as good as none.
EXACT = 1e-7
# Where scales are compared by deviance, no prediction is nearer to a limit than this share of the mean.
LEAST_MEAN_SHARE = 0.01
# Predictions are balanced to this share of the total, in up to so many of Newton's steps. A stream is spared
# the pass that would check a step under the third share.
BALANCED, BALANCING_PASSES, NEARLY_BALANCED = 1e-9, 8, 0.02
# The slope of the predictions is taken over this share of the fit's deviation.
BALANCING_STEP = 1e-4


@dataclass(frozen=True)
class Scale:
    """A transform, and whether rows are weighted by the size of their prediction, as counts are on a log scale."""

    transform: TargetTransform
    size_weighted: bool = False

    def response(self, training: Training, earlier: SumOfTerms | None) -> Response:
        """Weights by size follow an `earlier` fit, and average 1 on the sample."""
        if not self.size_weighted or earlier is None:
            return self.transform.response
        transform = self.transform
        top = transform.forward(np.array(training.target_range()))[1]

        def sizes(part: Rows) -> np.ndarray:
            return transform.slope(np.minimum(earlier(part), top))

        own = sizes(training.sample)
        typical = np.average(own, weights=training.sample.weights)
        known = {} if training.is_streamed else {training.sample: own}

        def response(part: Rows) -> tuple[np.ndarray, np.ndarray]:
            size = known[part] if part in known else sizes(part)
            weights = (size / typical + WEIGHT_FLOOR) / (1 + WEIGHT_FLOOR)
            return transform.forward(part.target), weights if part.weights is None else weights * part.weights

        return response


def transforms_for(training: Training) -> list[TargetTransform]:
    """Those to try beside none: only where the target is never negative, and varies enough for it to matter."""
    y, (low, high) = training.sample.target, training.target_range()
    if len(y) < LEAST_ROWS or low < 0 or high < LEAST_RATIO * low or len(np.unique(y[:5000])) < 3:
        return []
    shift = 0.0 if low > 0 else float(np.quantile(y[y > 0], SHIFT_QUANTILE, method="lower"))
    return [TargetTransform("sqrt"), TargetTransform("log", shift)]


def corrected(
    transform: TargetTransform, rows: Rows, total: np.ndarray, curved: bool, odd: OddRows | None = None
) -> TargetTransform:
    """Fit the transform's correction to totals that were predicted without each row's own target.

    With `curved` it may bend, which also catches a target that saturates or is capped. `odd` rows count
    towards its level, so that predictions keep their total, but not towards its bend.
    """
    left = transform.forward(rows.target) - total
    transform = replace(transform, noise=root_mean_square(left, rows.weights) ** 2)
    slope = transform.slope(total)
    gaps = (rows.target - transform.predict(total)) / slope
    # Weights in proportion to the slope make the errors sum to zero in the target's own units.
    weights = np.minimum(slope, np.quantile(slope, HEAVIEST_QUANTILE)) * rows.shares()
    if curved and rows.count >= BEND_ROWS and transform.noise < BEND_NOISE * np.var(total + left):
        points = Training.in_memory(
            Rows({"total": total}, gaps, odd.weights(rows, weights) if odd else weights)
        )
        spline = points.distribution(column("total")).spline(BEND_FUNCTIONS, 1)
        term = Term("total", (Factor((column("total"),), spline),))
        fit = fit_smooth(Problem(points, [ModelTerm(term, smoothness_prior(term, points))]), 6)
        if not fit.posterior.weakest([0], lambda dropped: np.array([BEND_EVIDENCE])):
            level = fit.intercept + np.average(gaps - fit.fitted, weights=weights)
            return replace(transform, spline=spline, correction=fit.coef + level)
    if transform.function == "identity" and not odd:
        return transform
    return replace(transform, correction=np.array([np.average(gaps, weights=weights)]))


def log_loo_error(fit: SmoothFit, measure: Objective, odd: OddRows) -> float:
    """The log of the approximate leave-one-out error in the target's own units, or of the root of its deviance."""
    problem, objective = fit.problem, fit.problem.objective
    rows, chosen = problem.training.rows(COMPARED_ROWS), problem.training.positions(COMPARED_ROWS)
    rows = dataclasses.replace(rows, weights=odd.weights(rows, rows.weights))
    leverage = fit.rough_leverage(COMPARED_ROWS)
    total = fit.fitted[chosen] - fit.working_residuals[chosen] * leverage / (1 - leverage)
    total = np.clip(total, fit.fitted.min(), fit.fitted.max())
    transform = TargetTransform.of_link(objective) if problem.aim.family else problem.transform
    if objective.predicts_mean and not transform.is_link:
        transform = corrected(transform, rows, total, curved=True)
    predictions = transform.predict(total)
    if isinstance(measure, Family):
        # A mean at the very end of the range would give one row an endless deviance.
        margin = LEAST_MEAN_SHARE * rows.shares() @ rows.target
        predictions = np.clip(predictions, margin, measure.target_range.high - margin)
        return float(np.log(measure.mean_loss(rows.target, predictions, rows.weights) + 1e-300) / 2)
    error = measure.error(measure.mean_loss(rows.target, predictions, rows.weights))
    return float(np.log(error + EXACT * np.ptp(rows.target) + 1e-300))


def balanced(fit: SmoothFit, transform: TargetTransform) -> SmoothFit:
    """With its intercept moved until the predictions for the training rows add up to their targets."""
    training, total, shift = fit.problem.training, fit.sum_of_terms(), 0.0
    known = {} if training.is_streamed else {training.sample: fit.fitted}
    step = BALANCING_STEP * (float(fit.fitted.std()) or 1.0)

    def sums(shift: float, rows: Rows) -> np.ndarray:
        z = (known[rows] if rows in known else total(rows)) + shift
        here = transform.predict(z)
        values = np.array(
            [rows.target - here, (transform.predict(z + step) - here) / step, np.abs(rows.target)]
        )
        return values.sum(axis=1) if rows.weights is None else values @ rows.weights

    for _ in range(BALANCING_PASSES):
        short, slope, size = training.reduce(partial(sums, shift))
        if not slope > 0 or abs(short) <= BALANCED * size:
            break
        # Under a log the predictions are in proportion to the exponential of the shift.
        shift += np.log1p(max(short / slope, -0.9)) if transform.function == "log" else short / slope
        if training.is_streamed and abs(short) < NEARLY_BALANCED * size:
            break
    return (
        dataclasses.replace(
            fit,
            solution=dataclasses.replace(fit.solution, intercept=fit.solution.intercept + shift),
            moments=None,
        )
        if shift
        else fit
    )


def design_effect(fit: SmoothFit) -> float:
    """How many times more the scores vary than they would if the rows' weights in the fit were their precisions."""
    weights = fit.working_sample.weighted(np.ones(len(fit.fitted)))
    weights, leverage = weights / weights.mean(), min(fit.freedom / fit.problem.training.count, MOST_LEVERAGE)
    # The fit leans towards heavy rows, which hides some of their noise.
    squares = weights * np.square(fit.working_residuals) * (1 + leverage * weights)
    return float(weights @ squares / squares.sum())


def box_cox_criterion(fit: SmoothFit, odd: OddRows) -> float:
    """Per row. It is lower where the residuals are nearer to equal normal noise."""
    transform, rows = fit.problem.transform, fit.problem.training.sample
    rows = dataclasses.replace(rows, weights=odd.weights(rows, rows.weights))
    z = transform.forward(rows.target)
    # A little noise keeps the slope of the square above zero.
    slope = replace(transform, noise=1e-3 * float(z.var())).slope(z)
    spread = root_mean_square(z - fit.fitted, rows.weights) + EXACT * np.ptp(z) + 1e-300
    return float(2 * np.log(spread) + 2 * np.average(np.log(slope), weights=rows.weights))


def is_noisier_when_small(fit: SmoothFit) -> bool:
    """Do the residuals shrink as the fit grows, as those of counts do on a log scale?"""
    sizes = np.abs(fit.working_residuals)
    return bool(sizes.std() and fit.fitted.std() and np.corrcoef(sizes, fit.fitted)[0, 1] < SHRINKING_ERRORS)
