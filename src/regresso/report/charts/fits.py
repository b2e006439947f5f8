"""A model of one column through its data, and a series with its forecast."""

import numpy as np

from regresso.present.curves import FitView, shown_range
from regresso.present.forecasts import LEVEL, ForecastView
from regresso.present.plot_data import ZERO_GAP
from regresso.present.rounding import as_dates
from regresso.report import scales
from regresso.report.chart import Band, Chart, Dots, Line, Mark
from regresso.report.scales import Scale, extent, figures

# More dots than this would hide each other, and are drawn fainter.
MOST_DOTS = 400
# A long curve gives its values at about this many points.
MOST_TIPS = 120


def counted_dots(x: np.ndarray, y: np.ndarray, rows: np.ndarray, kind: str = "") -> list[Mark]:
    """Larger where there are more rows."""
    sizes = [("one", rows == 1), ("few", (rows > 1) & (rows < 5)), ("many", rows >= 5)]
    return [Dots(x[chosen], y[chosen], f"{style} {kind}".strip()) for style, chosen in sizes if chosen.any()]


def balance(quantile: float | None) -> str:
    """What to expect of the residuals of a high or low quantile. Of any other fit it is empty."""
    return (
        ""
        if quantile in (None, 0.5)
        else f"All along, {100 * (quantile or 0):g}% of them should lie below zero."
    )


def _labels(values: np.ndarray, is_date: bool) -> list[str]:
    if not is_date:
        return figures(values, 5)
    is_daily = not (values % 1).any() or np.ptp(values) > 2 * len(values)
    return [
        text.replace("T", " ") for text in np.datetime_as_string(as_dates(values), "D" if is_daily else "m")
    ]


def _along_curve(view: FitView) -> Scale:
    scatter, ends = view.scatter, extent(view.at, margin=0.03)
    if not scatter.is_log:
        return (scales.dates if view.is_date else scales.linear)(*ends, view.column)
    across = scales.logarithmic(*ends, view.column)
    if scatter.zero_at is not None:
        least = scatter.zero_at + ZERO_GAP / 2 * np.ptp(view.at)
        across.ticks = [(scatter.zero_at, "0"), *(tick for tick in across.ticks if tick[0] > least)]
    return across


def _data(view: FitView, y: np.ndarray) -> list[Mark]:
    return counted_dots(view.x, y, view.counts, "data" if len(view.x) <= MOST_DOTS else "data crowded")


def through_data(view: FitView, title: str, caption: str = "") -> Chart:
    up = scales.linear(*extent(shown_range(view), margin=0.05), view.target)
    marks = [
        Band(view.at, view.lower, view.upper, "band"),
        *_data(view, view.y),
        Line(view.at, view.curve, "line"),
    ]
    few = slice(None, None, len(view.at) // MOST_TIPS + 1)
    labels = _labels(view.scatter.values(view.at[few]), view.is_date)
    values = scales.with_bounds(np.array([view.curve, view.lower, view.upper])[:, few])
    texts = (f"{x}: {y}" for x, y in zip(labels, values))
    return Chart(
        title, _along_curve(view), up, marks, caption, tips=list(zip(view.at[few], view.curve[few], texts))
    )


def fit_charts(view: FitView, quantile: float | None) -> list[Chart]:
    """A curve through its data, and its residuals along the same axis."""
    up = scales.linear(*extent(view.residuals, -view.residuals, margin=0.05), f"residual of {view.scale}")
    caption = balance(quantile) or "A run of them on one side means that the curve has the wrong shape."
    residuals = Chart("Its residuals", _along_curve(view), up, _data(view, view.residuals), caption)
    residuals.level(0)
    labels = _labels(view.scatter.values(view.x), view.is_date)
    tips = zip(view.x, view.residuals, (f"{x}: {y}" for x, y in zip(labels, figures(view.residuals, 2))))
    residuals.tips = list(tips)[:: len(labels) // MOST_DOTS + 1]
    caption = "The band is the curve's 95% interval. " * bool(np.isfinite(view.lower).any())
    caption += "Rows are grouped on a fine grid; larger dots hold more."
    caption += f" Not drawn: {view.undrawn:,} far out, or without a value." * bool(view.undrawn)
    return [through_data(view, "The curve through the data", caption), residuals]


def forecast_chart(view: ForecastView, target: str, is_alone: bool) -> Chart:
    times, values = view.actual or (view.past[:0], view.fitted[:0])
    has_rows = view.is_exact and len(times) > 1
    across = (scales.dates if view.is_date else scales.linear)(
        *extent(view.past, view.future), view.time, 15 if is_alone else 5
    )
    low, high = extent(values, view.bands[0], values if has_rows else view.fitted)
    reach = np.clip(view.bands, 2 * low - high, 2 * high - low)
    up = scales.linear(*extent(low, high, reach, margin=0.05), target, 5)
    chart = Chart(
        view.label or target,
        across,
        up,
        [Band(view.future, view.bands[1], view.bands[2], "band held")],
        wide=is_alone,
    )
    chart.upright(view.past[-1])
    if has_rows:
        chart.marks.append(Line(times, values, "line thin data"))
        chart.legend.append(("what happened", "data"))
    else:
        chart.marks += [Line(view.past, view.fitted, "line thin"), Dots(times, values, "small data")]
        chart.legend += [("the model's fit", "s0"), *[("averages of three rows", "data")] * bool(len(times))]
        times, values = view.past, view.fitted
    chart.marks += [
        Line(view.future, view.bands[0], "line held"),
        *[Dots(view.future, view.bands[0], "held")] * (len(view.future) < 4),
    ]
    chart.legend = [*chart.legend, (f"forecast, with its {LEVEL:.0%} band", "held")] * is_alone
    labels = _labels(np.append(times, view.future), view.is_date)
    texts = [*figures(values), *scales.with_bounds(view.bands)]
    points = zip(np.append(times, view.future), np.append(values, view.bands[0]), labels, texts)
    chart.tips = [(x, y, f"{label}: {text}") for x, y, label, text in points]
    return chart
