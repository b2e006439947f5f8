"""Summaries of the training data and of the held-out errors, for the report. None of them is a training row.

All are taken from a sample of the rows. Bins have round edges, and are fewer where the rows are few.
"""

import math
from collections.abc import Sequence

import numpy as np

from regresso.assess.scores import HeldOut
from regresso.data.rows import Rows, stratified
from regresso.data.schema import ColumnSchema
from regresso.modelfile.plot_data import Bins, Counts, Errors, History, PlotData, Profile, Scatter
from regresso.modelfile.results import TermSummary
from regresso.predictors.ensemble import Predictor
from regresso.present.exposure import gather_exposure
from regresso.present.profiles.population import LEAST_GROUP, gather_population, level_columns
from regresso.present.rounding import is_crowded_near_zero, round_step
from regresso.records import rounded
from regresso.terms.term import Term

# The counts come from this many rows: enough for a histogram, and quick beside any fit.
SAMPLE_ROWS = 5000
# Maps are looked for among this many leading terms.
MOST_TERMS = 12
# The errors' profile has at most this many points, each from enough rows for a 10th and a 90th percentile.
MOST_PROFILE_POINTS = 16
LEAST_PROFILE_ROWS = 30
# With fewer rows than this, percentiles of the errors are too rough to report.
LEAST_ROWS = 20
# However many rows were held out, this many of the largest errors are among those that are counted.
LARGEST_ERRORS = 10
# A series' history is kept for this many of its latest rows.
HISTORY_ROWS = 600
# Bins are fitted to all but one in this many values at each end, and so ignore far outliers.
OUTLIER_RARITY = 200
# The data of a model of one column are counted in about so many bins along its column, and so many of the residuals.
SCATTER_BINS = 120, 32
# If its axis is logarithmic, zeros stand this share of it to the left of the rest.
ZERO_GAP = 0.12


def even_bins(x: np.ndarray, count: int) -> Bins:
    """About `count` bins. They stop short of a few far outliers, which would squeeze all else into one."""
    x = np.sort(x.astype(np.float64, copy=False))
    x = x[x.searchsorted(-1e300) : x.searchsorted(1e300)]
    if not len(x):
        return Bins(np.array([0.0, 1.0]))
    low, high = x[len(x) // OUTLIER_RARITY], x[-1 - len(x) // OUTLIER_RARITY]
    margin = (high - low) / 4 or np.inf
    low, high = max(x[0], low - margin), min(x[-1], high + margin)
    step = round_step(
        max((high - low) / count, 1e-12 * abs(high), 1e-290) if high > low else abs(high) / 9 or 1
    )
    shift = 0.0
    if step < 10 and not (x[:: len(x) // 100 + 1] % 1).any() and abs(high) < 1e12:
        step, shift = math.ceil(step), 0.5  # Whole numbers lie inside bins, the same number in each.
    first, last = math.floor((low + shift) / step), math.floor((high + shift) / step)
    edges = rounded(np.arange(first - 1, last + 3, dtype=np.float64) * step - shift, step / 100)
    start = int(np.searchsorted(edges, low, "right")) - 1
    return Bins(edges[start : max(int(np.searchsorted(edges, high)), start + 1) + 1])


def _coverage(term: Term, rows: Rows, chosen: np.ndarray) -> Counts:
    """How many rows lie in each part of a map. More rows get more bins, so that few are empty by chance."""
    columns = [argument.evaluate(rows.inputs, chosen) for argument in term.arguments]
    count = int(np.clip(1.6 * len(chosen) ** (1 / 3), 4, 28))
    return Counts.of([even_bins(x, count) for x in columns], columns)


def _may_be_mapped(term: Term) -> bool:
    """Whether it is a surface over two numbers. A product of two lines is better drawn as lines."""
    is_plain = all(argument.operation == "column" for argument in term.arguments)
    return is_plain and len(term.arguments) == 2 and not term.has_levels and term.size > 1


def _profile(at: np.ndarray, values: np.ndarray) -> Profile:
    """`values` has a row for each of `at`."""
    ordered = np.sort(values if np.isfinite(values).all() else np.nan_to_num(values), axis=1)
    cut = values.shape[1] // 10
    # Each percentile averages two neighbouring values, so that neither is one row's.
    low, high = (ordered.take([k - 1, k], 1, mode="wrap").mean(axis=1) for k in (max(cut, 1), -max(cut, 1)))
    return Profile(at, (ordered / values.shape[1]).sum(axis=1), low, high)


def _errors(held: HeldOut, rows: Rows) -> Errors:
    chosen = np.arange(len(held.rows))
    if held.ahead.any():  # A row was forecast from several origins; the scores count the nearest.
        chosen = np.argsort(held.ahead, kind="stable")
        chosen = chosen[np.unique(held.rows[chosen], return_index=True)[1]]
    if (stride := len(chosen) // (2 * SAMPLE_ROWS) + 1) > 1:
        places = held.rows[chosen]
        misses = np.abs(rows.as_totals(rows.target[places] - held.predictions[chosen], places))
        chosen = np.union1d(
            chosen[::stride], chosen[np.argpartition(-misses, LARGEST_ERRORS)[:LARGEST_ERRORS]]
        )
    places = held.rows[chosen]
    predicted, actual = (
        rows.as_totals(held.predictions[chosen], places),
        rows.as_totals(rows.target[places], places),
    )
    errors = actual - predicted
    count = int(np.clip(3 * len(chosen) ** 0.5, 20, 48))
    shared = even_bins(np.append(predicted, actual), count)
    profile = sizes = None
    if (groups := min(len(chosen) // LEAST_PROFILE_ROWS, MOST_PROFILE_POINTS)) > 1:
        order = np.argsort(predicted)[: len(chosen) // groups * groups].reshape(groups, -1)
        profile = _profile(np.nan_to_num(predicted[order].mean(axis=1)), errors[order])
    misses = np.sort(np.fmin(np.abs(errors), 1e300))
    if len(chosen) >= LEAST_ROWS:
        half, most = np.interp([0.5, 0.9], np.linspace(0, 1, len(misses)), misses).tolist()
        sizes = float(f"{half:.3g}"), float(f"{most:.3g}")
    own = even_bins(errors, count)
    counts = Counts.of([shared, shared], [predicted, actual]), Counts.of([shared, own], [predicted, errors])
    is_whole = min(counted.rows.sum() for counted in counts) == len(errors)
    beyond = None if is_whole else _beyond([shared, shared, own], [predicted, actual, errors])
    return Errors(*counts, profile, sizes, beyond, float(f"{misses[-1]:.2g}"))


def _beyond(bins: list[Bins], columns: list[np.ndarray]) -> np.ndarray | None:
    is_out = np.any([own.places(x) < 0 for own, x in zip(bins, columns)], axis=0) & ~np.isnan(columns[-1])
    nearest = [own.places(np.clip(x[is_out], *own.points[[0, -1]])) for own, x in zip(bins, columns)]
    return np.vstack(np.unique(nearest, axis=1, return_counts=True)) if is_out.any() else None


def _history(rows: Rows) -> History | None:
    """Only for a single series, all of whose latest rows are at hand."""
    if rows.times is None or rows.positions is not None or rows.count < 2 * LEAST_GROUP:
        return None
    count = min(rows.count, HISTORY_ROWS) // LEAST_GROUP * LEAST_GROUP
    latest = np.argpartition(-rows.times, count - 1)[:count]
    latest = latest[np.argsort(rows.times[latest])]
    if np.mean(np.diff(rows.times[latest]) > 0) < 0.9:
        return None
    columns = rows.times[latest], rows.as_totals(rows.target[latest], latest)
    return History(
        *((x / LEAST_GROUP).reshape(-1, LEAST_GROUP).sum(axis=1, dtype=np.float64) for x in columns)
    )


def _scatter(predictor: Predictor, name: str, rows: Rows) -> Scatter:
    x = rows.inputs[name].astype(np.float64)
    residuals = np.subtract(*predictor.fitted_scale(rows.inputs, rows.target, rows.count))
    if np.isnan(x).any():
        x, residuals = x[x == x], residuals[x == x]
    given = x
    positive, zero_at = x[x > 0], None
    is_log = bool(
        len(positive) and x.min() >= 0 and is_crowded_near_zero(positive.min(), np.median(positive), x.max())
    )
    if is_log:
        logs = np.log(positive)
        zero_at = round(float(logs.min() - ZERO_GAP * np.ptp(logs)), 1) if len(positive) < len(x) else None
        x = np.full(len(x), zero_at or 0.0)
        x[given > 0] = logs
    bins = [even_bins(x, SCATTER_BINS[0]), even_bins(residuals, SCATTER_BINS[1])]
    counts = Counts.of(bins, [x, residuals]).rows
    return Scatter(bins[0], bins[1], np.array([*counts.nonzero(), counts[counts > 0]]), is_log, zero_at)


def gather_plot_data(
    rows: Rows,
    seed: int,
    schemas: Sequence[ColumnSchema],
    predictor: Predictor,
    held: HeldOut | None,
    terms: Sequence[TermSummary],
    exposure: str | None = None,
) -> PlotData:
    """`terms` come most important first."""
    by_name, additive = {column.name: column for column in schemas}, predictor.additive
    chosen, columns = stratified(rows.count, SAMPLE_ROWS, seed), predictor.term_columns()
    ranked = list(
        dict.fromkeys([*(name for term in terms for name in columns[term.name]), *predictor.columns()])
    )
    leading = [additive.named[term.name][0].term for term in terms[:MOST_TERMS]] if additive else []
    has_scatter = (
        len(ranked) == 1 and rows.exposures is None and ranked[0] not in level_columns(predictor, by_name)
    )
    return PlotData(
        len(chosen),
        {term.name: _coverage(term, rows, chosen) for term in leading if _may_be_mapped(term)},
        errors=_errors(held, rows) if held else None,
        exposure=gather_exposure(rows, seed, by_name, additive) if additive else None,
        scatter=_scatter(predictor, ranked[0], rows.take(chosen)) if has_scatter else None,
        population=gather_population(
            rows, seed, by_name, predictor, ranked, [term.name for term in terms], exposure
        ),
        history=_history(rows),
    )
