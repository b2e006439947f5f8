"""The page's charts, each with a title and a caption."""

import math
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from regresso.modelfile.plot_data import Counts, Errors
from regresso.present.curves import FitView, shown_range
from regresso.present.plot_data import ZERO_GAP
from regresso.present.summary import number
from regresso.present.views import (
    CurveView,
    LevelsView,
    MapSide,
    MapView,
    View,
    error_ceiling,
    is_over_degrees,
)
from regresso.report import scales
from regresso.report.canvas import WIDTH, Canvas
from regresso.report.scales import Scale, extent
from regresso.validation.curves import Curve

# Up to this many rows, a cell is shown as a dot in its middle. More would overlap, so cells are then shaded.
MOST_DOTS = 400
# An error curve marks its points only while they are few enough to tell apart.
MOST_MARKERS = 20
# A multiplier whose logarithm is smaller than this gets more digits, or it would read as 1.
SMALL_LOG_RATIO = 0.02


@dataclass
class Chart:
    title: str
    picture: Markup
    caption: str = ""


def _ramp(count: int, *stops: tuple[int, int, int]) -> list[str]:
    places = np.linspace(0, len(stops) - 1, count)
    channels = [np.interp(places, range(len(stops)), channel).round().astype(int) for channel in zip(*stops)]
    return [f"#{red:02x}{green:02x}{blue:02x}" for red, green, blue in zip(*channels)]


DIVERGING = _ramp(15, (24, 79, 149), (125, 175, 222), (238, 235, 228), (240, 160, 105), (176, 58, 22))
DENSITY = _ramp(8, (205, 222, 241), (84, 143, 204), (14, 52, 104))


def _chart(title: str, canvas: Canvas, caption: str = "") -> Chart:
    return Chart(title, canvas.finish(f"{title}. {caption}".strip()), caption)


def _effects(low: float, high: float, log_unit: float | None) -> Scale:
    return scales.ratios(low, high, log_unit) if log_unit else scales.linear(low, high, count=5)


def _effect(value: float, log_unit: float | None) -> str:
    if log_unit:
        digits = 3 if abs(value * log_unit) > SMALL_LOG_RATIO else 5
        return f"×{math.exp(min(value * log_unit, 700)):.{digits}g}"
    return ("−" if value < 0 else "+") + number(abs(value), 3)


def effect_chart(view: View, log_unit: float | None) -> Chart:
    """With `log_unit`, effects add on a logarithm to that unit, and are labelled as multipliers."""
    if isinstance(view, MapView):
        return _map(view, log_unit)
    return _curve(view, log_unit) if isinstance(view, CurveView) else _levels(view, log_unit)


def _with_bands(view: CurveView | LevelsView) -> tuple[float, float]:
    """A band that flares where rows are few may leave the chart, rather than flatten the effect."""
    low, high = extent(view.effect, 0.0)
    widths = (view.upper - view.lower)[np.isfinite(view.upper - view.lower)]
    room = max(high - low, float(np.median(widths)) if len(widths) else 0.0)
    return extent(np.clip([view.lower, view.upper], low - room, high + room), view.effect, 0.0, margin=0.07)


def _curve(view: CurveView, log_unit: float | None) -> Chart:
    low, high = _with_bands(view)
    up = _effects(low, high, log_unit)
    up.low -= (high - low) * 0.18 * bool(view.data)
    canvas = Canvas((scales.dates if view.is_date else scales.linear)(*extent(view.at), view.over), up)
    if view.data:
        canvas.bars(view.data.bins[0].points, view.data.rows, 0.15, "rows")
    canvas.line(view.at[[0, -1]], [0, 0], "zero")
    canvas.band(view.at, view.lower, view.upper, "band")
    canvas.line(view.at, view.effect, "line")
    caption = "" if view.if_missing is None else f"Where it is missing: {_effect(view.if_missing, log_unit)}."
    return _chart(view.name, canvas, caption)


def _levels(view: LevelsView, log_unit: float | None) -> Chart:
    shares = view.shares
    places = len(view.labels) - 0.5 - np.arange(len(view.labels))
    across = _effects(*_with_bands(view), log_unit)
    canvas = Canvas(across, scales.categories(view.labels[::-1]), 14 if shares is None else 44, "x", 14)
    canvas.line([0, 0], [0, len(places)], "zero")
    for place, lower, upper in zip(places, view.lower, view.upper):
        canvas.line([lower, upper], [place, place], "whisker")
    canvas.dots(view.effect, places, "fit")
    if shares is not None:
        canvas.text(WIDTH - 2, 10, "rows", "end")
        for place, share in zip(places, shares):
            label = f"{share:.0%}" if share >= 0.01 else "<1%"
            canvas.text(WIDTH - 2, canvas.top + float(canvas.y(place)) + 4, label, "end")
    is_cut = view.total > len(places)
    return _chart(view.name, canvas, f"The highest and lowest of {view.total:,} levels." * is_cut)


def _side(side: MapSide, longest: int) -> Scale:
    if side.labels:
        return scales.categories(side.labels, side.name, longest)
    return (scales.dates if side.is_date else scales.linear)(*extent(side.edges), side.name)


def _map(view: MapView, log_unit: float | None) -> Chart:
    canvas = Canvas(_side(view.across, 10), _side(view.up, 12), grid="", top=26)
    half = len(DIVERGING) // 2
    shades = np.nan_to_num(np.rint(np.clip(view.values / view.reach, -1, 1) * half) + half, nan=-1)
    canvas.cells(view.across.edges, view.up.edges, shades.astype(int), DIVERGING)
    start = canvas.left + canvas.width / 2 - 4 * len(DIVERGING)
    canvas.outside += [
        f'<path class="cells" fill="{colour}" d="M{start + 8 * at:g} 6h8v10h-8z"/>'
        for at, colour in enumerate(DIVERGING)
    ]
    canvas.text(start - 5, 15, _effect(-view.reach, log_unit), "end")
    canvas.text(start + 8 * len(DIVERGING) + 5, 15, _effect(view.reach, log_unit), "start")
    return _chart(view.name, canvas, f"At {view.held_at}." if view.held_at else "")


def _counted_dots(canvas: Canvas, x: np.ndarray, y: np.ndarray, rows: np.ndarray, kind: str = "") -> None:
    for style, chosen in [("one", rows == 1), ("few", (rows > 1) & (rows < 5)), ("many", rows >= 5)]:
        canvas.dots(x[chosen], y[chosen], f"{style} {kind}".strip())


def _along_curve(view: FitView) -> Scale:
    scatter, ends = view.scatter, extent(view.at, margin=0.03)
    if not scatter.is_log:
        return (scales.dates if view.is_date else scales.linear)(*ends, view.column)
    across = scales.logarithmic(*ends, view.column)
    if scatter.zero_at is not None:
        least = scatter.zero_at + ZERO_GAP / 2 * np.ptp(view.at)
        across.ticks = [(scatter.zero_at, "0"), *(tick for tick in across.ticks if tick[0] > least)]
    return across


def _kind_of_dots(view: FitView) -> str:
    return "data" if len(view.x) <= MOST_DOTS else "data crowded"


def _through_data(view: FitView) -> Canvas:
    canvas = Canvas(_along_curve(view), scales.linear(*extent(shown_range(view), margin=0.05), view.target))
    canvas.band(view.at, view.lower, view.upper, "band")
    _counted_dots(canvas, view.x, view.y, view.counts, _kind_of_dots(view))
    canvas.line(view.at, view.curve, "line")
    return canvas


def plate_charts(fits: list[tuple[str, FitView]]) -> list[Chart]:
    return [_chart(label, _through_data(view)) for label, view in fits]


def fit_charts(view: FitView) -> list[Chart]:
    """A curve through its data, and its residuals along the same axis."""
    across, fit = _along_curve(view), _through_data(view)
    up = scales.linear(*extent(view.residuals, -view.residuals, margin=0.05), f"residual of {view.scale}")
    residuals = Canvas(across, up)
    residuals.line([across.low, across.high], [0, 0], "zero")
    _counted_dots(residuals, view.x, view.residuals, view.counts, _kind_of_dots(view))
    band = "The band is the curve's 95% interval. " * bool(np.isfinite(view.lower).any())
    return [
        _chart(
            "The curve through the data",
            fit,
            f"{band}Rows are grouped on a fine grid; larger dots hold more.",
        ),
        _chart(
            "Its residuals", residuals, "A run of them on one side means that the curve has the wrong shape."
        ),
    ]


def _density(counts: Counts, across: str, up: str) -> Canvas:
    x, y = counts.bins
    rows = counts.rows
    canvas = Canvas(scales.linear(*extent(x.points), across), scales.linear(*extent(y.points), up))
    if rows.sum() <= MOST_DOTS:
        i, j = rows.nonzero()
        _counted_dots(canvas, x.centres[i], y.centres[j], rows[i, j])
        return canvas
    depth = np.log(np.maximum(rows, 1)) / np.log(max(rows.max(), 8))
    shades = np.where(rows > 0, np.rint(depth * (len(DENSITY) - 1)), -1)
    canvas.cells(x.points, y.points, shades.astype(int), DENSITY)
    return canvas


def error_charts(errors: Errors, target: str) -> list[Chart]:
    is_dotted = errors.actual.rows.sum() <= MOST_DOTS
    predicted = f"predicted {target}"
    more = (
        "Rows are grouped on a grid; larger dots hold more." if is_dotted else "Darker cells hold more rows."
    )
    actual = _density(errors.actual, predicted, f"actual {target}")
    ends = errors.actual.bins[0].points[[0, -1]]
    actual.line(ends, ends, "ideal")
    residuals = _density(errors.by_prediction, predicted, "actual − predicted")
    caption = ""
    residuals.line(ends, [0, 0], "zero")
    if profile := errors.profile:
        for values, style in [(profile.low, "ideal"), (profile.high, "ideal"), (profile.mean, "line held")]:
            residuals.line(profile.at, values, style)
        caption = " The solid line is the average; 80% of errors lie between the dashed ones."
    edges = errors.by_prediction.bins[1].points
    counts = errors.by_prediction.rows.sum(axis=0)
    shares = scales.linear(0, 105 * (counts.max() or 1) / (counts.sum() or 1), "% of rows")
    histogram = Canvas(scales.linear(*extent(edges), "actual − predicted"), shares)
    histogram.bars(edges, counts, 1 / 1.05, "columns")
    histogram.line([0, 0], [0, shares.high], "zero")
    return [
        _chart("Predicted against actual", actual, f"Perfect predictions lie on the dashed line. {more}"),
        _chart("Residuals", residuals, f"They should centre on zero all along.{caption}"),
        _chart("Spread of the residuals", histogram, "Above zero, the prediction was too low."),
    ]


def error_curve(curve: Curve, title: str, caption: str) -> Chart:
    is_log = not is_over_degrees(curve) and bool((curve.values > 0).all())
    place = np.log if is_log else np.asarray
    at = place(curve.values)
    error, reach = curve.errors.validation, curve.errors.stderr
    across = (scales.logarithmic if is_log else scales.linear)(*extent(at, margin=0.04), curve.over)
    if is_over_degrees(curve):
        across.ticks = [tick for tick in across.ticks if tick[0].is_integer()]
    canvas = Canvas(
        across, scales.linear(0, error_ceiling(curve), f"error ({curve.errors.measure})", 5), top=22
    )
    canvas.band(at, error - reach, error + reach, "band held")
    for values, style, label, x in [
        (error, "held", "held-out rows", 6),
        (curve.errors.train, "fit", "training rows", 120),
    ]:
        canvas.line(at, values, f"line {style}")
        if len(at) <= MOST_MARKERS:
            canvas.dots(at, values, style)
        canvas.outside.append(f'<path class="line {style}" d="M{canvas.left + x:g} 8h14"/>')
        canvas.text(canvas.left + x + 19, 12, label, "start")
    if curve.chosen is not None and (curve.chosen > 0 or not is_log):
        canvas.line(place([curve.chosen] * 2), [0, canvas.up.high], "zero")
    return _chart(title, canvas, caption)
