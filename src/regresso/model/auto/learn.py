"""The automatic model, from rows to a predictor."""

from collections.abc import Mapping
from dataclasses import replace as changed
from functools import partial

import numpy as np
from msgspec.structs import replace

from regresso.errors import DataError, listing
from regresso.model.additive import Additive, Effect
from regresso.model.auto.forecast import forecast_tail
from regresso.model.auto.scale import Scale, badness, corrected, links_for, misfit
from regresso.model.auto.search import Search
from regresso.model.auto.variables import Variable, variables_of
from regresso.model.effects import describe, effects_of
from regresso.model.learned import Details, Learned
from regresso.model.link import Link
from regresso.model.options import Options
from regresso.model.rows import KEPT_ROWS, Rows
from regresso.model.schema import Known

MOST_VARIABLES = 5000
# Without interactions there is little to find, and fewer rows find it.
ADDITIVE_ROWS = 30_000


def learn_auto(
    known: Mapping[str, Known], options: Options, rows: Rows, earlier: Search | None = None
) -> Learned:
    """Terms and smoothness are chosen on a sample of many rows; the coefficients always come from all."""
    if len(known) > MOST_VARIABLES:
        raise DataError(
            f"The automatic model takes up to {MOST_VARIABLES:,} columns, not {len(known):,}. Use the ridge or lasso model."
        )
    if not 1e-100 < (np.abs(rows.target).max() or 1.0) < 1e100:
        raise DataError(
            "The automatic model needs a target between 1e-100 and 1e100 in size. Change its units."
        )
    most_pairs = None if options.interactions == "auto" else int(options.interactions)
    sample = rows.sample(ADDITIVE_ROWS if most_pairs == 0 else KEPT_ROWS)
    if (
        earlier is None
        or earlier.scale.link.transform not in [link.transform for link in links_for(rows)]
        or rows.target.min() + earlier.scale.link.shift <= 0 < (earlier.scale.link.transform == "log")
    ):
        variables = variables_of(known, sample, options.time, options.group)
        search = _best_start(sample, rows, variables, options, most_pairs)
        search.explore()
        if sample is not rows:
            search = search.moved_to(rows)
    else:
        search = earlier.moved_to(rows)
    fit, link = search.fit, search.scale.link
    effects = effects_of(fit)
    if options.time:
        effects = [
            _with_forecast(effect, search) if effect.term.name == options.time else effect
            for effect in effects
        ]
    checked = rows.sample(ADDITIVE_ROWS)
    total = Additive(fit.intercept, tuple(effects), link).total(checked.inputs, checked.count)
    left = link.forward(checked.target) - total
    share = min(sum(fit.degrees_of_freedom().values()) + 1, 0.8 * rows.count) / rows.count
    if options.loss.name == "squared":
        link = corrected(link, checked, total - left * share / (1 - share), curved=not options.time)
    if link.transform != "identity" and not options.time:
        link = replace(link, ceiling=float(rows.target.max() + np.ptp(rows.target) / 2))
    predictor = Additive(fit.intercept, tuple(effects), link)

    def details() -> Details:
        robust = None if options.loss.name == "squared" else link.forward(rows.target) - fit.fitted
        found = describe(fit, known, robust)
        unused = [name for name in known if name not in predictor.columns()]
        return changed(found, notes=[f"Dropped {listing(unused)}: no sign of an effect."] * bool(unused))

    return Learned(
        predictor, details, fit.expected_error(), partial(learn_auto, known, options, earlier=search)
    )


def _best_start(
    sample: Rows, rows: Rows, variables: list[Variable], options: Options, most_pairs: int | None
) -> Search:
    """The additive model on each candidate scale; the one that predicts the target's own values best goes on."""
    first = Search(sample, variables, Scale(Link()), options.loss, most_pairs)
    scales = [Scale(link) for link in links_for(rows)[1:]]
    searches = [first.start(), *(first.rescaled(scale).start() for scale in scales)]
    if not scales:
        return first
    scores = np.array(
        [
            badness(search.scale, search.fit, options.loss) + 0.002 * (search is not first)
            for search in searches
        ]
    )
    if rows.target.min() > 0:
        # Errors alone are a noisy judge of near ties. A pile of zeros would fool this one.
        misfits = np.array([misfit(search.scale, search.fit) for search in searches])
        scores += 0.02 * np.clip(misfits - misfits[0], -1, 1)
    logged = searches[-1]
    sizes = np.abs(logged.fit.target - logged.fit.fitted)
    if (
        options.loss.name == "squared"
        and sizes.std()
        and logged.fit.fitted.std()
        and np.corrcoef(sizes, logged.fit.fitted)[0, 1] < -0.12
    ):
        tilted = logged.rescaled(Scale(logged.scale.link, tilted=True)).start()
        scores[-1], searches[-1] = min(
            (scores[-1], logged),
            (
                scores[-1]
                + badness(tilted.scale, tilted.fit, options.loss)
                - badness(logged.scale, logged.fit, options.loss),
                tilted,
            ),
            key=lambda pair: pair[0],
        )
    return searches[int(scores.argmin())]


def _with_forecast(trend: Effect, search: Search) -> Effect:
    rows, fit = search.rows, search.fit
    times = trend.term.arguments[0].evaluate(rows.inputs)
    tail = forecast_tail(trend, times, fit.target - fit.fitted + trend.values(rows.inputs), rows.shares())
    return replace(trend, tails=(*trend.tails[:1], tail))
