"""The automatic model, from rows to a predictor."""

import dataclasses
from functools import partial

import numpy as np
from msgspec.structs import replace

from regresso import notes
from regresso.data.designs import KEPT_ROWS
from regresso.data.training import Training
from regresso.errors import DataError
from regresso.learners.auto.holes import holes_of
from regresso.learners.auto.scale import (
    Scale,
    box_cox_criterion,
    corrected,
    is_noisier_when_small,
    log_loo_error,
    transforms_for,
)
from regresso.learners.auto.search import TermSearch
from regresso.learners.auto.variables import Variable, variables_of
from regresso.learners.details import Details
from regresso.learners.forecast.trend import forecast_tail
from regresso.learners.learned import Learned
from regresso.learners.task import Task
from regresso.learners.terms.describe import describe
from regresso.learners.terms.effects import effects_of
from regresso.learners.terms.smooth import MOST_LEVERAGE, SmoothFit
from regresso.predictors.additive import Additive, Effect
from regresso.predictors.transform import TargetTransform
from regresso.terms.expression import column

# Every column is at least a line in one factorisation, whose time grows with the cube of their number.
MOST_VARIABLES = 5000
# The squares of a target beyond this size, or below its inverse, would leave too little range for their sums.
LARGEST_TARGET = 1e100
# Without interactions there is little to find, and fewer rows find it.
ADDITIVE_ROWS = 30_000
# A transform must lower the error by this share to be worth explaining.
TRANSFORM_COST = 0.002
# Errors alone are a noisy judge of near ties, so Box and Cox's criterion may count for up to this share of them.
BOX_COX_WEIGHT = 0.02
# Undoing a log magnifies a stray input, so predictions stop this many ranges above the largest target. A law
# made of straight lines and levels has earned more trust.
CEILING_RANGES, STRAIGHT_CEILING_RANGES = 0.5, 10


def learn_auto(task: Task, training: Training, earlier: TermSearch | None = None) -> Learned:
    """Terms are chosen on a sample of many rows, or taken from an `earlier` search; all rows are then fitted."""
    options, ends = task.options, np.array(training.target_range())
    if len(task.schemas) > MOST_VARIABLES:
        raise DataError(
            f"The automatic model takes up to {MOST_VARIABLES:,} columns. Use the ridge or lasso model."
        )
    if not 1 / LARGEST_TARGET < (np.abs(ends).max() or 1.0) < LARGEST_TARGET:
        raise DataError(
            "The automatic model needs a target between 1e-100 and 1e100 in size. Change its units."
        )
    if earlier and earlier.scale.transform.admits(ends).all():
        search = earlier
    else:
        search = _best_start(task, training)
        if not options.keep_extremes:
            search.doubt_odd_rows()
        search.replace_opposites()
        search.explore()
    if search.training is not training:
        search = search.without_fit()
        search = search.moved_to(training, variables_of(task.schemas, training, options.time, options.group))
        if not options.keep_extremes:
            search.doubt_odd_rows()
    search.pair_rare_levels()
    fit, trend = search.fit, (Variable(column(options.time), "trend"),) if options.time else None
    effects = tuple(
        _with_forecast(effect, fit) if term.identity == trend else effect
        for term, effect in zip(fit.problem.terms, effects_of(fit))
    )
    predictor = Additive(
        fit.intercept, effects, _final_transform(search, bool(options.time)), holes_of(fit, search.variables)
    )

    def details() -> Details:
        found, used = describe(fit, effects, task.schemas, "bayesian"), set(predictor.columns())
        if unused := [name for name in task.schemas if name not in used]:
            found.notes.append(notes.without_effect(unused))
        if search.odd:
            found.notes.append(
                notes.odd_rows(len(search.odd), (str(v.expression) for v in search.odd.variables))
            )
        return found

    return Learned(
        predictor, details, fit.expected_error(), partial(learn_auto, task, earlier=search.without_fit())
    )


def _best_start(task: Task, training: Training) -> TermSearch:
    """The additive model on each candidate scale; the one that predicts the target's own values best goes on."""
    options, objective = task.options, task.options.objective
    most_pairs = None if options.interactions == "auto" else int(options.interactions)
    sample = training.weighted_subsample(ADDITIVE_ROWS if most_pairs == 0 else KEPT_ROWS)
    variables = variables_of(task.schemas, sample, options.time, options.group)
    first = TermSearch(sample, variables, Scale(TargetTransform()), objective, most_pairs).start()
    transforms = transforms_for(training) if objective.is_unit_free else []
    searches = [first, *(dataclasses.replace(first, scale=Scale(own)).start(first) for own in transforms)]
    if not transforms:
        return first
    logged, criteria = searches[-1], [box_cox_criterion(search.fit) for search in searches]
    if objective.predicts_mean and is_noisier_when_small(logged.fit):
        scale = Scale(logged.scale.transform, size_weighted=True)
        searches.append(
            dataclasses.replace(logged, scale=scale, earlier=logged.fit.sum_of_terms()).start(first)
        )
        criteria.append(criteria[-1])
    scores = np.array(
        [log_loo_error(search.fit) + TRANSFORM_COST * (search is not first) for search in searches]
    )
    if training.target_range()[0] > 0:  # A pile of zeros would fool the criterion.
        scores += BOX_COX_WEIGHT * np.clip(np.array(criteria) - criteria[0], -1, 1)
    return searches[int(scores.argmin())]


def _final_transform(search: TermSearch, is_forecast: bool) -> TargetTransform:
    training, fit, transform = search.training, search.fit, search.scale.transform
    if search.objective.predicts_mean:
        sample = training.rows(ADDITIVE_ROWS)
        total = fit.sum_of_terms()(sample)
        # Leaving a row out would move its total away from its target by about this much.
        leverage = min(fit.freedom / training.count, MOST_LEVERAGE)
        total -= (transform.forward(sample.target) - total) * leverage / (1 - leverage)
        transform = corrected(transform, sample, total, curved=not is_forecast, odd=search.odd)
    if transform.function == "identity" or is_forecast:
        return transform
    is_straight = not any(choice.can_bend(training) for choice in search.choices.values())
    low, high = training.target_range()
    return replace(
        transform, ceiling=high + (high - low) * (STRAIGHT_CEILING_RANGES if is_straight else CEILING_RANGES)
    )


def _with_forecast(trend: Effect, fit: SmoothFit) -> Effect:
    training, time = fit.problem.training, trend.term.arguments[0]
    rows = training.sample
    without_others = fit.working_residuals + trend.values(rows.inputs)
    span = training.distribution(time).values[[0, -1]].tolist()
    tail = forecast_tail(trend, time.evaluate(rows.inputs), without_others, rows.shares(), span)
    return replace(trend, tails=(*trend.tails[:1], tail))
