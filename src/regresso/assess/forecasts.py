"""Validation in time: where the folds start, and the error by horizon beside that of the naive forecasts."""

import numpy as np
from msgspec.structs import replace

from regresso.assess.scores import HeldOut
from regresso.data.rows import Rows
from regresso.learners.forecast.keys import combined
from regresso.learners.forecast.panel import DORMANT, Panel
from regresso.learners.forecast.season import LEAST_CYCLES
from regresso.modelfile.results import Validation
from regresso.terms.expression import YEAR
from regresso.validation.scores import ForecastScores, root_mean_square

# Folds wait for this many cycles of the longest season, but not past the second share of the time.
KNOWN_CYCLES, LATEST_START = 2.0, 0.8
# The error is given for about this many ranges of horizons.
HORIZONS = 6


def first_origin(panel: Panel) -> float:
    """Before this time a fold would miss a season that the final model has, and overstate its error."""
    from regresso.learners.auto.variables import CYCLES, NYQUIST

    first, span, step = panel.times[0], panel.times[-1] - panel.times[0], panel.grid.step
    cycles = [(panel.season.length * step, LEAST_CYCLES)] if panel.season else []
    if panel.time.type.kind == "date":
        cycles += [(length, least) for _, _, length, least in CYCLES.values() if step < NYQUIST * length]
    waits = [
        max(least * length + step, min(KNOWN_CYCLES * length, LATEST_START * span))
        for length, least in cycles
        if least * length + 2 * step < span
    ]
    return float(first + max(waits, default=0.0))


def _lags(panel: Panel) -> list[int]:
    """The naive forecast repeats the last value, and a seasonal one the last day, week, month or year."""
    lengths = [panel.season.length] if panel.season else []
    if panel.time.type.kind == "date":
        lengths += [
            days / panel.grid.step for days in ([YEAR / 12, YEAR] if panel.grid.months else [1, 7, 364, 365])
        ]
    return sorted({1, *(round(length) for length in lengths if 1 < length < panel.shape[1])})


def _naive(
    values: np.ndarray, lag: int, series: np.ndarray, steps: np.ndarray, origins: np.ndarray
) -> np.ndarray:
    """The latest value up to each origin that is a whole number of lags before its step, or NaN."""
    length = values.shape[1]
    known = np.pad(
        np.where(values == values, np.arange(length), -1), ((0, 0), (0, -length % lag)), mode="constant"
    )
    latest = np.maximum.accumulate(known.reshape(len(values), -1, lag), axis=1).reshape(len(values), -1)
    back = steps + (origins - steps) // lag * lag
    places = np.where((back >= 0) & (series >= 0), latest[series, np.clip(back, 0, length - 1)], -1)
    return np.where(places >= 0, values[series, places], np.nan)


def _series_of(rows: Rows, panel: Panel) -> np.ndarray:
    """Each row's series, or -1."""
    count = panel.shape[0]
    keys = (np.append(panel.rows.inputs[name][panel.firsts], rows.inputs[name]) for name in panel.keys)
    codes = combined(keys, count + rows.count)
    series = np.full(codes.max() + 1, -1)
    series[codes[:count]] = np.arange(count)
    return series[codes[count:]]


def while_selling(held: HeldOut, sample: Rows, panel: Panel) -> HeldOut | None:
    """Without the forecasts of nearly nothing. A launch or a reopening misses them by any factor at all.

    None if that leaves under half of the sales.
    """
    rows, means = sample.take(held.rows), panel.by_series(panel.rows.target, panel.weights)
    chosen = held.predictions >= DORMANT * np.append(means, 0.0)[_series_of(rows, panel)]
    if 2 * np.count_nonzero(rows.target[chosen]) < np.count_nonzero(rows.target):
        return None
    return HeldOut(held.rows[chosen], held.predictions[chosen], held.doubt[chosen], held.ahead[chosen])


def with_forecast_scores(
    validation: Validation, panel: Panel, sample: Rows, held: HeldOut, scored: np.ndarray
) -> Validation:
    """Where a series has no past to repeat, the naive forecasts are the model's own."""
    rows, grid, values = sample.take(held.rows), panel.grid, panel.means(panel.rows.target)
    assert rows.times is not None
    steps, origins = (
        grid.numbers(times) + panel.shape[1] - 1 for times in (rows.times, rows.times - held.ahead)
    )
    series, weights = _series_of(rows, panel), rows.weights_of_totals()
    # Where a step has many rows, its mean would hold some of those that are forecast.
    origins = np.minimum(origins, steps - 1)

    def error(predictions: np.ndarray, chosen: np.ndarray) -> float:
        errors = rows.as_totals(rows.target - predictions)[chosen]
        return root_mean_square(errors, None if weights is None else weights[chosen])

    naive: dict[int, np.ndarray] = {}
    for lag in _lags(panel):
        found = _naive(values, lag, series, steps, origins)
        naive[lag] = np.where(found == found, found, naive.get(1, held.predictions))
    lag = min(naive, key=lambda lag: error(naive[lag], scored))
    horizons = steps - origins
    edges = np.unique(np.rint(np.geomspace(1, horizons.max(), HORIZONS)))
    ranges = [own for at in range(len(edges)) if (own := np.searchsorted(edges, horizons) == at).any()]
    scores = ForecastScores(
        lag,
        int(horizons[scored].max()),
        tuple(int(horizons[own].max()) for own in ranges),
        tuple(error(held.predictions, own) for own in ranges),
        tuple(error(naive[lag], own) for own in ranges),
    )
    return replace(validation, baseline_rmse=error(naive[lag], scored), forecast=scores)
