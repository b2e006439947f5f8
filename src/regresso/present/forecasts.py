"""A series' history and its forecast, ready to draw."""

from dataclasses import dataclass

import numpy as np

from regresso.data.rows import Rows
from regresso.modelfile.record import ModelRecord
from regresso.modelfile.timeline import Timeline
from regresso.present.groups import first_groups, group_count
from regresso.present.plot_data import HISTORY_ROWS
from regresso.present.profiles.columns import open_times, variables_of

# The share of what comes that a forecast's band should hold, as in `Model.forecast`.
LEVEL = 0.9
# The forecast takes about this share of a chart, and the history at least that many times its length.
AHEAD_SHARE, LEAST_PAST = 0.2, 4
# Of many series, the largest are found among this many.
MOST_COMPARED = 20_000


@dataclass
class ForecastView:
    """`fitted` is the model's account of the `past` times, and `bands` has the forecast and its bounds.

    The `actual` values and their times are rows if `is_exact`, and otherwise averages of a few. `held` are the other
    columns, whose values were not known and were taken to be usual.
    """

    label: str
    time: str
    is_date: bool
    past: np.ndarray
    fitted: np.ndarray
    future: np.ndarray
    bands: np.ndarray
    actual: tuple[np.ndarray, np.ndarray] | None
    is_exact: bool
    held: list[str]


def _window(record: ModelRecord, timeline: Timeline) -> tuple[np.ndarray, np.ndarray]:
    """The times to draw, past and future."""
    scores, start = record.validation and record.validation.forecast, timeline.time.range
    known = -int(timeline.grid.numbers(np.array(start[:1]))[0]) if start else HISTORY_ROWS
    # A season must take enough of the chart to be seen.
    steps = min(known, HISTORY_ROWS - 1, max(12 * scores.lag, 100) if scores and scores.lag > 1 else known)
    ahead = int(AHEAD_SHARE * steps)
    ahead = min(ahead, scores.horizons[-1]) if scores and scores.horizons else ahead
    ahead = max(ahead, min(steps // LEAST_PAST, 2 * scores.lag if scores else 0), min(steps, 3), 1)
    return open_times(timeline, -steps, 0), open_times(timeline, 1, ahead)


def _actual(
    record: ModelRecord, timeline: Timeline, series: dict[str, float], rows: Rows | None, start: float
) -> tuple[np.ndarray, np.ndarray] | None:
    if rows is None or rows.times is None:
        history = record.plot_data.history if timeline.count == 1 else None
        if history is None:
            return None
        return history.times[history.times >= start], history.means[history.times >= start]
    is_own = rows.times >= start
    for name in (column.name for column in timeline.columns[: timeline.keys] if column.name in rows.inputs):
        x = rows.inputs[name]
        is_own &= x == series[name] if series[name] == series[name] else np.isnan(x)
    times, members = np.unique(rows.times[is_own], return_inverse=True)
    if len(times) > 2 * HISTORY_ROWS:  # Rows that lie anywhere in a step are averaged over it.
        steps, members = np.unique(timeline.grid.numbers(rows.times[is_own]), return_inverse=True)
        times = timeline.grid.times(steps)
    return times, np.bincount(members, rows.as_totals(rows.target)[is_own]) / np.bincount(members)


def _views(
    record: ModelRecord, timeline: Timeline, rows: Rows | None, most: int, label: str
) -> list[ForecastView]:
    fixed, time, (past, future) = timeline.values(), timeline.time.name, _window(record, timeline)
    usual = {name: own.usual() for name, own in variables_of(record).items() if name not in (time, *fixed)}

    def inputs_of(series: dict[str, np.ndarray], times: np.ndarray) -> dict[str, np.ndarray]:
        columns = usual | series | {time: times}
        return {
            name: np.broadcast_to(values, times.shape).astype(np.float64) for name, values in columns.items()
        }

    count = min(timeline.count, MOST_COMPARED)
    latest = inputs_of({name: x[:count] for name, x in fixed.items()}, np.full(count, future[0]))
    amount, views = usual.get(record.exposure or "", 1.0), []
    for place in np.argsort(-np.nan_to_num(record.predictor.predict(latest, count)), kind="stable")[:most]:
        series = {name: values[place] for name, values in fixed.items()}
        inputs = inputs_of(series, future)
        bands = np.full((3, len(future)), np.nan)
        bands[0] = record.predictor.predict(inputs, len(future))
        if own := record.intervals:
            weights = np.full(len(future), amount) if record.exposure and not record.weights else None
            found = own.bounds(record.predictor, record.covariance, inputs, bands[0], LEVEL, weights)
            bands[1:] = record.predictor.transform.limited(np.array(found))
        keys = [column.label(series[column.name]) for column in timeline.columns[: timeline.keys]]
        views.append(
            ForecastView(
                ", ".join(filter(None, [label, *keys])), time, timeline.time.type.kind == "date",
                past, amount * record.predictor.predict(inputs_of(series, past), len(past)), future, amount * bands,
                _actual(record, timeline, series, rows, past[0]), rows is not None, list(usual),
            )
        )  # fmt: skip
    return views


def forecast_views(record: ModelRecord, rows: Rows | None, most: int) -> tuple[list[ForecastView], int]:
    """Of the series with the largest forecasts, or of the first groups; and the number of all. `rows` are all rows."""
    if record.timeline and not record.groups:
        return _views(record, record.timeline, rows, most, ""), record.timeline.count
    views, count = [], 0
    for place, (label, own) in enumerate(first_groups(record, most)):
        if own.timeline:
            is_own = rows and record.predictor.places(rows.inputs) == place  # type: ignore[union-attr]
            views += _views(own, own.timeline, rows and rows.take(is_own), 1, label)  # type: ignore[arg-type]
            count = max(count, own.timeline.count * group_count(record))
    return views, count
