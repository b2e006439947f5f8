"""The automatic model, from rows to a predictor."""

import dataclasses
from collections.abc import Mapping
from functools import partial

import numpy as np
from msgspec.structs import replace

from regresso.data.rows import KEPT_ROWS, Rows
from regresso.data.schema import ColumnSchema
from regresso.errors import DataError, listing
from regresso.learners.auto.scale import (
    Scale,
    badness,
    corrected,
    is_noisier_when_small,
    misfit,
    transforms_for,
)
from regresso.learners.auto.search import Search
from regresso.learners.auto.variables import variables_of
from regresso.learners.forecast.trend import forecast_tail
from regresso.learners.learned import Details, Learned
from regresso.learners.options import Options
from regresso.learners.terms.effects import describe, effects_of
from regresso.predictors.additive import Additive, Effect
from regresso.predictors.transform import TargetTransform

MOST_VARIABLES = 5000
# Without interactions there is little to find, and fewer rows find it.
ADDITIVE_ROWS = 30_000
# A transform must lower the error by this share to be worth explaining.
TRANSFORM_COST = 0.002


def learn_auto(
    known: Mapping[str, ColumnSchema], options: Options, rows: Rows, earlier: Search | None = None
) -> Learned:
    """Terms are chosen on a sample of many rows, or taken from an `earlier` search; all rows are then fitted."""
    if len(known) > MOST_VARIABLES:
        raise DataError(
            f"The automatic model takes up to {MOST_VARIABLES:,} columns. Use the ridge or lasso model."
        )
    if not 1e-100 < (np.abs(ends := np.array(rows.target_range())).max() or 1.0) < 1e100:
        raise DataError(
            "The automatic model needs a target between 1e-100 and 1e100 in size. Change its units."
        )
    if earlier and earlier.scale.transform.admits(ends).all():
        search = earlier
    else:
        search = _best_start(known, options, rows)
        search.explore()
    if search.rows is not rows:
        search = search.without_fit()
        search = search.moved_to(rows, variables_of(known, rows, options.time, options.group))
    fit = search.fit
    effects = tuple(_with_forecast(e, search) if e.term.name == options.time else e for e in effects_of(fit))
    predictor = Additive(fit.intercept, effects, _final_transform(search, options))

    def details() -> Details:
        robust = (
            None if options.loss.name == "squared" else predictor.transform.forward(rows.target) - fit.fitted
        )
        unused = set(known) - set(predictor.columns())
        note = f"Dropped {listing(name for name in known if name in unused)}: no sign of an effect on the prediction."
        return dataclasses.replace(describe(fit, known, robust), notes=[note] if unused else [])

    return Learned(
        predictor,
        details,
        fit.expected_error(),
        partial(learn_auto, known, options, earlier=search.without_fit()),
    )


def _best_start(known: Mapping[str, ColumnSchema], options: Options, rows: Rows) -> Search:
    """The additive model on each candidate scale; the one that predicts the target's own values best goes on."""
    most_pairs = None if options.interactions == "auto" else int(options.interactions)
    sample = rows.sample(ADDITIVE_ROWS if most_pairs == 0 else KEPT_ROWS)
    variables = variables_of(known, sample, options.time, options.group)
    first = Search(sample, variables, Scale(TargetTransform()), options.loss, most_pairs).start()
    others = [
        dataclasses.replace(first, scale=Scale(transform)).start(first)
        for transform in transforms_for(rows)[1:]
    ]
    if not others:
        return first
    logged, searches = others[-1], [first, *others]
    misfits = [misfit(search.scale, search.fit) for search in searches]
    if options.loss.name == "squared" and is_noisier_when_small(logged.fit):
        tilted = Scale(logged.scale.transform, tilted=True)
        searches.append(
            dataclasses.replace(logged, scale=tilted, earlier=logged.fit.sum_of_terms()).start(first)
        )
        misfits.append(misfits[-1])
    scores = np.array(
        [badness(s.scale, s.fit, options.loss) + TRANSFORM_COST * (s is not first) for s in searches]
    )
    if rows.target_range()[0] > 0:
        # Errors alone are a noisy judge of near ties. A pile of zeros would fool this one.
        scores += 0.02 * np.clip(np.array(misfits) - misfits[0], -1, 1)
    return searches[int(scores.argmin())]


def _final_transform(search: Search, options: Options) -> TargetTransform:
    rows, fit, transform = search.rows, search.fit, search.scale.transform
    if options.loss.name == "squared":
        sample = rows.sample(ADDITIVE_ROWS)
        total = fit.sum_of_terms().total(sample.inputs, sample.count)
        # Leaving a row out would move its total away from its target by about this much.
        leverage = min(sum(fit.degrees_of_freedom().values()) + 1, 0.8 * rows.whole_count) / rows.whole_count
        total -= (transform.forward(sample.target) - total) * leverage / (1 - leverage)
        transform = corrected(transform, sample, total, curved=not options.time)
    if transform.function == "identity" or options.time:
        return transform
    # Undoing a log magnifies a stray input. A law made of straight lines and levels has earned more trust.
    straight = all(
        len(c.group) == 1 and not (c.grade and c.group[0].can_bend(rows)) for c in search.choices.values()
    )
    low, high = rows.target_range()
    return replace(transform, ceiling=high + (high - low) * (10 if straight else 0.5))


def _with_forecast(trend: Effect, search: Search) -> Effect:
    rows, fit = search.rows, search.fit
    times = trend.term.arguments[0].evaluate(rows.inputs)
    left = fit.target - fit.fitted + trend.values(rows.inputs)
    span = rows.distribution(trend.term.arguments[0]).values[[0, -1]].tolist()
    tail = forecast_tail(trend, times, left, rows.shares(), span)
    return replace(trend, tails=(*trend.tails[:1], tail))
