"""Summaries of the training data and of the held-out errors, for the report. None of them is a training row.

All are taken from a sample of the rows. Bins have round edges, and are fewer where the rows are few.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from regresso.assess.scores import HeldOut
from regresso.data.rows import Rows, stratified
from regresso.data.schema import ColumnSchema
from regresso.modelfile.plot_data import Bins, Counts, Errors, PlotData, Profile, Scatter
from regresso.modelfile.results import TermSummary
from regresso.predictors.ensemble import Predictor
from regresso.predictors.nonlinear import Nonlinear
from regresso.present.exposure import gather_exposure
from regresso.terms.term import Term

# The counts come from this many rows: enough for a histogram, and quick beside any fit.
SAMPLE_ROWS = 5000
# Data are kept for as many terms as the report and the plot draw.
MOST_TERMS = 12
# One side of a map has room for the labels of this many levels.
MOST_MAP_LEVELS = 12
# An argument that a map holds constant is cut into about this many bins, and held in the fullest.
HELD_ARGUMENT_BINS = 8
# Partial dependence predicts this many rows at this many values each, so their product sets its cost.
DEPENDENCE_ROWS = 200
DEPENDENCE_POINTS = 20
# The errors' profile has at most this many points, each from enough rows for a 10th and a 90th percentile.
MOST_PROFILE_POINTS = 16
LEAST_PROFILE_ROWS = 30
# With fewer rows than this, correlations and percentiles of the errors are too rough to report.
LEAST_ROWS = 20
# Columns whose correlation is larger than this are reported as standing in for each other.
HIGH_CORRELATION = 0.9
# Correlations are taken among this many leading columns, on this many rows, to keep them cheap for a wide table.
CORRELATED_COLUMNS = 64
CORRELATED_ROWS = 500
# Bins are fitted to all but one in this many values at each end, and so ignore far outliers.
OUTLIER_RARITY = 200
# A curve's data are counted in about so many bins along its column, and so many of the residuals.
SCATTER_BINS = 120, 32
# Its axis is logarithmic if its positive values span this factor, and half of them lie in this share of their range.
LOG_SPAN, LOG_CROWDING = 30, 0.15
# There, zeros stand this share of the axis to the left of the rest.
ZERO_GAP = 0.12


def round_step(least: float, choices: Sequence[float] = (1, 2, 2.5, 4, 5, 10)) -> float:
    """The smallest round number that is at least `least`."""
    power = 10.0 ** math.floor(math.log10(least))
    return next((choice * power for choice in choices if choice * power >= least), 10 * power)


def even_bins(x: np.ndarray, count: int) -> Bins:
    """About `count` bins. They stop short of a few far outliers, which would squeeze all else into one."""
    x = x.astype(np.float64)
    x = np.sort(x[np.abs(x) < 1e300])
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
    edges = np.array([float(f"{k * step - shift:.15g}") for k in range(first - 1, last + 3)])
    start = int(np.searchsorted(edges, low, "right")) - 1
    return Bins(edges[start : max(int(np.searchsorted(edges, high)), start + 1) + 1])


def _level_bins(positions: np.ndarray, size: int, most: int) -> Bins:
    """The `most` commonest of `size` levels."""
    counts = np.bincount(positions[positions >= 0], minlength=size)
    return Bins(np.sort(np.argsort(-counts, kind="stable")[:most]).astype(np.float64), levels=True)


def _resolution(rows: int, dimensions: int) -> int:
    """The number of bins along each side. It grows with the rows, so that few bins are empty by chance."""
    return int(np.clip(2 * rows**0.5, 6, 48) if dimensions == 1 else np.clip(1.6 * rows ** (1 / 3), 4, 28))


def _coverage(term: Term, inputs: Mapping[str, np.ndarray]) -> Counts:
    """How many rows lie in each part of a term's chart."""
    bins, columns = [], []
    for factor in term.factors:
        for x in (argument.evaluate(inputs) for argument in factor.arguments):
            if factor.basis.shape == "levels":
                x = factor.basis.positions(x)
                size = len(factor.basis.levels)
                bins.append(_level_bins(x, size, size if len(term.arguments) == 1 else MOST_MAP_LEVELS))
            else:
                bins.append(
                    even_bins(
                        x, _resolution(len(x), len(term.arguments)) if len(bins) < 2 else HELD_ARGUMENT_BINS
                    )
                )
            columns.append(x)
    usual = [int(Counts.of([b], [x]).rows.argmax()) for b, x in zip(bins[2:], columns[2:])]
    near = bins[2].places(columns[2]) == usual[0] if usual else slice(None)
    others = [float(b.centres[at]) for b, at in zip(bins[2:], usual)]
    return Counts.of(bins[:2], [x[near] for x in columns[:2]], others)


def _dependence(
    predictor: Predictor, column: ColumnSchema, inputs: Mapping[str, np.ndarray]
) -> tuple[Counts, Profile]:
    """A column's counts, and the partial dependence of predictions on it."""
    x = inputs[column.name]
    if column.levels:
        x = np.nan_to_num(x, nan=-1).astype(np.intp)
        bins = _level_bins(x, len(column.levels), DEPENDENCE_POINTS)
        at = bins.points
    else:
        bins = even_bins(x, _resolution(len(x), 1))
        low, high = np.clip(bins.points[[0, -1]], *column.range or (0, 0))
        at = np.unique(np.linspace(low, high, DEPENDENCE_POINTS))
    few = _thinned(inputs, DEPENDENCE_ROWS)
    count = len(few[column.name])
    varied = {name: np.tile(values, len(at)) for name, values in few.items()} | {
        column.name: at.repeat(count)
    }
    moves = predictor.predict(varied, len(at) * count).reshape(len(at), count)
    # Each row is measured from its own average over the values that the column takes.
    nearest = np.searchsorted(at[1:] / 2 + at[:-1] / 2, x[np.isin(x, at) if column.levels else x == x])
    moves -= np.bincount(nearest, minlength=len(at)) @ moves / max(len(nearest), 1)
    return Counts.of([bins], [x]), _profile(at, moves)


def _profile(at: np.ndarray, values: np.ndarray) -> Profile:
    """`values` has a row for each of `at`."""
    ordered = np.sort(np.nan_to_num(values), axis=1)
    cut = values.shape[1] // 10
    # Each percentile averages two neighbouring values, so that neither is one row's.
    low, high = (ordered.take([k - 1, k], 1, mode="wrap").mean(axis=1) for k in (max(cut, 1), -max(cut, 1)))
    return Profile(at, (ordered / values.shape[1]).sum(axis=1), low, high)


def _thinned(inputs: Mapping[str, np.ndarray], most: int) -> dict[str, np.ndarray]:
    count = len(next(iter(inputs.values())))
    chosen = np.arange(min(most, count)) * count // min(most, count)
    return {name: x[chosen] for name, x in inputs.items()}


def _correlated_groups(inputs: Mapping[str, np.ndarray]) -> tuple[tuple[str, ...], ...]:
    """Groups of highly correlated columns."""
    if len(inputs) < 2 or len(next(iter(inputs.values()))) < LEAST_ROWS:
        return ()
    X = np.array(list(_thinned(inputs, CORRELATED_ROWS).values()), dtype=np.float64)
    with np.errstate(all="ignore"):
        present = ~np.isnan(X)
        X = np.nan_to_num(X - np.nansum(X, axis=1, keepdims=True) / present.sum(axis=1, keepdims=True))
        close = np.abs(np.corrcoef(X)) > HIGH_CORRELATION
    groups = []
    left = np.ones(len(X), dtype=bool)
    for at in range(len(X)):
        if left[at] and (members := close[at] & left).sum() > 1:
            groups.append(tuple(name for name, member in zip(inputs, members) if member))
            left &= ~members
    return tuple(groups)


def _errors(held: HeldOut, rows: Rows) -> Errors:
    chosen = np.arange(len(held.rows))
    if held.ahead.any():  # A row was forecast from several origins; the scores count the nearest.
        chosen = np.argsort(held.ahead, kind="stable")
        chosen = chosen[np.unique(held.rows[chosen], return_index=True)[1]]
    chosen = chosen[:: len(chosen) // (2 * SAMPLE_ROWS) + 1]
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
    if len(chosen) >= LEAST_ROWS:
        half, most = (float(f"{size:.3g}") for size in np.quantile(np.nan_to_num(np.abs(errors)), [0.5, 0.9]))
        sizes = half, most
    return Errors(
        Counts.of([shared, shared], [predicted, actual]),
        Counts.of([shared, even_bins(errors, count)], [predicted, errors]),
        profile,
        sizes,
    )


def _scatter(curve: Nonlinear, name: str, rows: Rows) -> Scatter:
    x = rows.inputs[name].astype(np.float64)
    residuals = np.subtract(*curve.fitted_scale(rows.inputs, rows.target, rows.count))
    positive, zero_at = x[x > 0], None
    is_log = bool(x.min() >= 0 < x.max() and np.median(positive) < LOG_CROWDING * x.max())
    if is_log := is_log and bool(x.max() > LOG_SPAN * positive.min()):
        logs = np.log(positive)
        zero_at = round(float(logs.min() - ZERO_GAP * np.ptp(logs)), 1) if len(positive) < len(x) else None
        x = np.full(len(x), zero_at or 0.0)
        x[rows.inputs[name] > 0] = logs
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
) -> PlotData:
    """`terms` come most important first."""
    by_name = {column.name: column for column in schemas}
    chosen = stratified(rows.count, SAMPLE_ROWS, seed)
    leading = [term.name for term in terms[:MOST_TERMS]]
    coverage = {}
    dependence = {}
    if additive := predictor.additive:
        shown = [additive.named[name][0].term for name in leading]
        # Only the columns that are drawn are gathered, as a table may have thousands.
        drawn = list(dict.fromkeys(name for term in shown for name in term.columns()))
        inputs = {name: rows.inputs[name][chosen] for name in drawn}
        coverage = {term.name: _coverage(term, inputs) for term in shown}
    else:
        drawn = leading
        inputs = {name: rows.inputs[name][chosen] for name in predictor.columns()}
        for name in drawn:
            coverage[name], dependence[name] = _dependence(predictor, by_name[name], inputs)
    numbers = {name: inputs[name] for name in drawn[:CORRELATED_COLUMNS] if by_name[name].type.kind != "text"}
    errors = _errors(held, rows) if held else None
    summed = gather_exposure(rows, seed, by_name, additive) if additive else None
    is_plain_curve = predictor.curve and list(numbers) == predictor.columns() and len(numbers) == 1
    scatter = _scatter(predictor.curve, drawn[0], rows.take(chosen)) if is_plain_curve else None
    return PlotData(len(chosen), coverage, dependence, errors, _correlated_groups(numbers), summed, scatter)
