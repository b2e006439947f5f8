"""Charts of the average prediction along one column, or two."""

import numpy as np

from regresso.present.profiles.leading import MOST_GROUPS, ColumnView
from regresso.present.profiles.pairs import LinesView, MapView
from regresso.present.profiles.variable import MONTHS, Variable
from regresso.report import scales
from regresso.report.chart import Band, Bars, Cells, Chart, Dots, Line, ramp
from regresso.report.scales import Scale, extent, figures

DIVERGING = ramp(15, (24, 79, 149), (125, 175, 222), (238, 235, 228), (240, 160, 105), (176, 58, 22))
# A map's colours span these quantiles of its cells, so that a few extreme ones do not wash out the rest.
COLOUR_QUANTILES = 0.02, 0.98
# The rows beneath a curve are shown in about so many bars, which take this share of the chart.
BARS, BARS_SHARE = 30, 0.13
# A profile is straight if it stays within this share of its range of the line between its ends.
LEAST_BEND = 0.02
# Bands would hide each other among more lines than this.
MOST_BANDED = 3
# The days of the year on which the months start.
MONTH_STARTS = np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30])


def _listed(names: list[str], most: int = 4) -> str:
    shown = names if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1} others"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def with_companions(names: list[str]) -> str:
    return f"with {_listed(names)}" if names else ""


def _moving(names: list[str]) -> str:
    return f"Moving along: {_listed(names, 6)}." if names else ""


def _along(variable: Variable, at: np.ndarray, may_be_log: bool) -> Scale:
    low, high = extent(at)
    if variable.is_date:
        return scales.dates(low, high, variable.name)
    if variable.cycle == "day_of_year":
        return Scale(low, high, list(zip(MONTH_STARTS.tolist(), MONTHS)))
    if variable.cycle == "hour":
        return Scale(low, high, [(hour, f"{hour:02}:00") for hour in range(0, 25, 6) if hour <= high])
    if may_be_log and low > 0 and variable.is_skewed:
        return scales.logarithmic(np.log(low), np.log(high), variable.name)
    found = scales.linear(low, high, variable.name)
    if variable.marginal.step == 1 and high - low >= 1:
        found.ticks = [tick for tick in found.ticks if float(tick[0]).is_integer()]
    return found


def _is_bent(at: np.ndarray, values: np.ndarray) -> bool:
    """A straight line is kept off a logarithmic axis, where it would look like a curve."""
    chord = np.interp(at, at[[0, -1]], values[[0, -1]])
    return not np.abs(values - chord).max() <= LEAST_BEND * np.ptp(values)


def _places(scale: Scale, values: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(values, 1e-300)) if scale.is_log else values


def _predictions(bands: np.ndarray, *more: float) -> tuple[float, float]:
    """A band that flares where rows are few may leave the chart, rather than flatten the profile."""
    low, high = extent(bands[0], *more)
    widths = (bands[2] - bands[1])[np.isfinite(bands[2] - bands[1])]
    room = max((high - low) / 2, float(np.median(widths)) if len(widths) else 0.0)
    return extent(np.clip(bands[1:], low - room, high + room), bands[0], *more, margin=0.06)


def _tips(labels: list[str], bands: np.ndarray) -> list[str]:
    return [f"{label}: {text}" for label, text in zip(labels, scales.with_bounds(bands))]


def _rows(variable: Variable, across: Scale) -> Bars:
    """Whole numbers lie inside bars, the same number in each."""
    values, step = _places(across, variable.evenly(2000)), variable.marginal.step
    edges = np.linspace(across.low, across.high, BARS + 1)
    if step and not across.is_log:
        width = np.ceil((across.high - across.low) / BARS / step) * step
        edges = across.low - step / 2 + width * np.arange((across.high - across.low) // width + 2)
    places = np.searchsorted(edges[:-1], values[(edges[0] <= values) & (values <= edges[-1])], "right") - 1
    return Bars(edges, np.bincount(places, minlength=len(edges) - 1), BARS_SHARE, "rows")


def _quoted(view: ColumnView) -> str:
    """Two points of the profile, in words."""
    variable, values = view.variable, view.bands[0]
    if variable.cycle and np.isfinite(values).any():
        places = np.sort([np.nanargmin(values), np.nanargmax(values)])
    else:
        places = np.searchsorted(view.at, view.quoted)
    if places[0] == places[1] or not np.isfinite(values[places]).all():
        return ""
    (first, last), (start, end) = (
        figures(values[places], 3, like=values),
        map(variable.label, view.at[places]),
    )
    word = "on" if variable.is_date or variable.cycle == "day_of_year" else "at"
    opening = "The trend, without its cycles, is" if view.has_cycles else "On average it predicts"
    return f"{opening} {first} {word} {start}, and {last} {word} {end}."


def _curve(view: ColumnView, target: str, average: float) -> Chart:
    variable, across = view.variable, _along(view.variable, view.at, _is_bent(view.at, view.bands[0]))
    x, (low, high) = _places(across, view.at), _predictions(view.bands, average)
    up = scales.linear(low, high, target, 5)
    chart = Chart(
        variable.name,
        across,
        up,
        [Band(x, view.bands[1], view.bands[2], "band"), Line(x, view.bands[0], "line")],
    )
    if variable.is_counted:
        up.low -= (high - low) * BARS_SHARE
        chart.marks.insert(0, _rows(variable, across))
    chart.level(average, "average")
    chart.tips = list(zip(x, view.bands[0], _tips([variable.label(own) for own in view.at], view.bands)))
    missing = figures(np.array([np.nan if view.if_missing is None else view.if_missing]), 3, view.bands[0])[0]
    remarks = [_quoted(view), _moving(view.companions), f"Where it is missing: {missing}." * bool(missing)]
    chart.caption = " ".join(filter(None, remarks))
    return chart


def _ranked(view: ColumnView, target: str, average: float) -> Chart:
    """Levels down the side, the highest first."""
    variable, order = view.variable, np.argsort(np.nan_to_num(view.bands[0], nan=-np.inf), kind="stable")
    at, bands, places = view.at[order], view.bands[:, order], np.arange(len(order)) + 0.5
    labels = [variable.label(value) for value in at.tolist()]
    across = scales.linear(*_predictions(bands, average), target, 4)
    chart = Chart(variable.name, across, scales.categories(labels, longest=22), [], grid="x")
    chart.marks += [Line(ends, [place, place], "whisker") for place, ends in zip(places, bands[1:].T)]
    chart.marks.append(Dots(bands[0], places, "fit"))
    chart.upright(average, "average")
    chart.tips = list(zip(bands[0], places, _tips(labels, bands)))
    if variable.is_counted:
        shares = (f"{share:.0%}" if share >= 0.01 else "<1%" for share in variable.share_of(at))
        chart.margin = [(np.inf, "rows"), *zip(places, shares)]
    among = f" of the first {MOST_GROUPS}" * (variable.is_key and view.total > MOST_GROUPS)
    remarks = [
        "Each group's average, over its own rows." * variable.is_key,
        f"{len(at)} of {view.total:,} levels: the highest and the lowest{among}." * (view.total > len(at)),
    ]
    chart.caption = " ".join(filter(None, remarks))
    return chart


def _in_a_row(view: ColumnView, target: str, average: float) -> Chart:
    """Levels that have an order, such as months."""
    variable, places = view.variable, np.arange(len(view.at)) + 0.5
    labels = [variable.label(value) for value in view.at.tolist()]
    up = scales.linear(*_predictions(view.bands, average), target, 5)
    chart = Chart(variable.name, scales.in_a_row(labels, variable.name * (not variable.cycle)), up, [])
    chart.marks += [Line([place, place], ends, "whisker") for place, ends in zip(places, view.bands[1:].T)]
    chart.marks += [Line(places, view.bands[0], "line thin"), Dots(places, view.bands[0], "fit")]
    chart.level(average, "average")
    chart.tips = list(zip(places, view.bands[0], _tips(labels, view.bands)))
    return chart


def column_chart(view: ColumnView, target: str, average: float) -> Chart:
    variable = view.variable
    if variable.is_nominal or (variable.is_few and (view.total > len(view.at) or len(view.at) <= 2)):
        return _ranked(view, target, average)
    return (_in_a_row if variable.is_few else _curve)(view, target, average)


def _lines(view: LinesView, target: str) -> Chart:
    variable, by, (_, first, _) = view.variable, view.by, view.lines[0]
    is_by_place, order = variable.is_few and len(first) <= 2 * BARS, np.arange(len(first))
    if variable.is_nominal:
        order = np.argsort(np.nansum([bands[0] for _, _, bands in view.lines], axis=0), kind="stable")
    if is_by_place:
        labels = [variable.label(value) for value in first[order].tolist()]
        title = variable.name * (not variable.cycle)
        along = (
            scales.categories(labels, longest=22) if variable.is_nominal else scales.in_a_row(labels, title)
        )
    else:
        is_bent = any(_is_bent(at, bands[0]) for _, at, bands in view.lines)
        along = _along(variable, np.concatenate([at for _, at, _ in view.lines]), is_bent)
    is_banded = len(view.lines) <= MOST_BANDED and not is_by_place
    every = np.hstack([bands for _, _, bands in view.lines])
    predicted = scales.linear(*_predictions(every if is_banded else every[[0, 0, 0]]), target, 5)
    chart = Chart(f"{variable.name}, by {by.name}", along, predicted, [])
    if variable.is_nominal:  # Names read best down the side.
        chart.across, chart.up, chart.grid = predicted, along, "x"
    for number, (label, at, bands) in enumerate(view.lines):
        at, bands = (at[order], bands[:, order]) if is_by_place else (at, bands)
        places = np.arange(len(at)) + 0.5 if is_by_place else _places(along, at)
        x, y = (bands[0], places) if variable.is_nominal else (places, bands[0])
        chart.marks[:0] = [Band(places, bands[1], bands[2], f"band s{number}")] * is_banded
        chart.marks.append(Line(x, y, f"line s{number}" + " thin" * is_by_place))
        chart.marks += [Dots(x, y, f"s{number}")] * is_by_place
        chart.legend.append((label if by.schema.levels or by.cycle else f"{by.name} {label}", f"s{number}"))
        chart.tips += zip(x, y, _tips([f"{label}, {variable.label(own)}" for own in at], bands))
    counts = [(len(first), len(variable.grid()) * is_by_place, variable), (len(view.lines), view.total, by)]
    cut = [f"{shown} of the {total:,} levels of {own.name}." for shown, total, own in counts if shown < total]
    chart.caption = " ".join(filter(None, [*cut, _moving(view.companions)]))
    return chart


def _map(view: MapView, target: str) -> Chart:
    i, j = np.isfinite(view.values).nonzero()
    values, (x, y) = view.values[i, j], (own[1:] / 2 + own[:-1] / 2 for own in view.edges)
    low, high = extent(np.quantile(values, COLOUR_QUANTILES) if len(values) else [])
    shades = np.rint(np.clip((view.values - low) / (high - low), 0, 1) * (len(DIVERGING) - 1))
    first, last = figures(np.array([low, high]), 3)
    cells = Cells(*view.edges, np.nan_to_num(shades, nan=-1).astype(int), DIVERGING, (first, last))
    sides = (_along(own, edges, may_be_log=False) for own, edges in zip((view.across, view.up), view.edges))
    caption = f"Colours give the predicted {target}. Blank areas have few rows or none."
    chart = Chart(
        f"{view.across.name} and {view.up.name}", next(sides), next(sides), [cells], caption, grid=""
    )
    names = [
        [own.label(value)[:10] for value in at] if own.is_date else figures(at, 3)
        for own, at in zip((view.across, view.up), (x, y))
    ]
    chart.tips = [
        (x[a], y[b], f"{names[0][a]}, {names[1][b]}: {text}") for a, b, text in zip(i, j, figures(values))
    ]
    return chart


def pair_chart(view: LinesView | MapView, target: str) -> Chart:
    return _map(view, target) if isinstance(view, MapView) else _lines(view, target)
