"""Charts of the errors: on held-out rows from the model's counts, and on training rows where those are at hand."""

import numpy as np
from scipy.special import ndtri

from regresso.errors import counted
from regresso.modelfile.plot_data import Counts, Errors
from regresso.objectives.objective import ObjectiveRecord
from regresso.present.training_rows import Residuals
from regresso.report import scales
from regresso.report.chart import Bars, Cells, Chart, Dots, Line, Mark
from regresso.report.charts.fits import balance, counted_dots
from regresso.report.scales import extent, figures

# Up to this many rows, a cell is shown as a dot in its middle. More would overlap, so cells are then shaded.
MOST_DOTS = 400
# One blue, ever less transparent, reads on a light page and on a dark one.
DENSITY = [f"#2a74c9{opacity:02x}" for opacity in np.linspace(80, 255, 8).round().astype(int)]
# Rows that fall in one cell of a grid this fine are drawn as one dot.
THINNING_CELLS = 90
# Cook's distance is customarily called large above this.
HIGH_INFLUENCE = 0.5


def _shaded(counts: Counts) -> list[Mark]:
    depth = np.log(np.maximum(counts.rows, 1)) / np.log(max(counts.rows.max(), 8))
    shades = np.where(counts.rows > 0, np.rint(depth * (len(DENSITY) - 1)), -1)
    return [Cells(counts.bins[0].points, counts.bins[1].points, shades.astype(int), DENSITY)]


def _far_rows(errors: Errors) -> str:
    if errors.beyond is None:
        return ""
    largest = (
        f" The largest miss is about {figures(np.array([errors.largest]), 2)[0]}." if errors.largest else ""
    )
    return f" Orange dots: {counted(int(errors.beyond[3].sum()), 'row')} far out, held at the edge.{largest}"


def error_charts(errors: Errors, target: str, quantile: float | None = None) -> list[Chart]:
    (along, own), rows, predicted = (
        errors.by_prediction.bins,
        errors.by_prediction.rows,
        f"predicted {target}",
    )
    across, misses = scales.linear(*extent(along.points), predicted), "actual − predicted"
    actual = Chart(
        "Predicted against actual", across, scales.linear(*extent(along.points), f"actual {target}"), []
    )
    residuals = Chart("Residuals", across, scales.linear(*extent(own.points, 0.0), misses), [])
    if rows.sum() <= MOST_DOTS:
        # The errors have finer bins than the target, so each dot keeps its distance from the diagonal.
        i, j = rows.nonzero()
        x, y, more = along.centres[i], own.centres[j], "Rows are grouped on a grid; larger dots hold more."
        actual.marks, residuals.marks = counted_dots(x, x + y, rows[i, j]), counted_dots(x, y, rows[i, j])
        actual.up = scales.linear(*extent(along.points, x + y, margin=0.02), actual.up.title)
        texts = [f"predicted about {a}, off by about {b}" for a, b in zip(figures(x, 3), figures(y, 2))]
        actual.tips, residuals.tips = list(zip(x, x + y, texts)), list(zip(x, y, texts))
    else:
        actual.marks, residuals.marks = _shaded(errors.actual), _shaded(errors.by_prediction)
        more = "Stronger colours hold more rows."
    counts, far = rows.sum(axis=0), _far_rows(errors)
    if errors.beyond is not None:
        i, j, k = errors.beyond[:3].astype(np.intp)
        actual.marks += counted_dots(
            along.centres[i], errors.actual.bins[1].centres[j], errors.beyond[3], "held"
        )
        residuals.marks += counted_dots(along.centres[i], own.centres[k], errors.beyond[3], "held")
    actual.marks.append(Line(along.points[[0, -1]], along.points[[0, -1]], "ideal"))
    actual.caption = (
        f"Perfect predictions lie on the dashed line. {more}" + " The far rows are orange." * bool(far)
    )
    residuals.level(0)
    residuals.caption = balance(quantile) or "They should centre on zero all along."
    if profile := errors.profile:
        lines = [(profile.low, "ideal"), (profile.high, "ideal"), (profile.mean, "line held")]
        residuals.marks += [Line(profile.at, values, style) for values, style in lines]
        residuals.caption += " The solid line is the average; 80% of errors lie between the dashed ones."
        parts = zip(figures(profile.at, 3), *figures(np.array([profile.mean, profile.low, profile.high]), 3))
        texts = [f"near {at}: off by {mean} on average ({low} to {high})" for at, mean, low, high in parts]
        residuals.tips += zip(profile.at, profile.mean, texts)
        actual.tips += zip(profile.at, profile.at + profile.mean, texts)
    residuals.caption += far
    shares = 100 * counts / (counts.sum() or 1)
    up = scales.linear(0, 1.05 * (shares.max() or 1), "% of rows")
    caption = "Above zero, the prediction was too low." + " The far rows are left out." * bool(far)
    bars: list[Mark] = [Bars(own.points, counts, 1 / 1.05, "columns"), Line([0, 0], [0, up.high], "zero")]
    spread = Chart("Spread of the residuals", scales.linear(*extent(own.points), misses), up, bars, caption)
    edges = figures(own.points, 3)
    texts = [f"{low} to {high}: {share:.1f}% of rows" for low, high, share in zip(edges, edges[1:], shares)]
    spread.tips = list(zip(own.centres, shares, texts))
    return [actual, residuals, spread]


def _thinned(chart: Chart, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """One row from each occupied cell of a grid, so that every lone row is kept."""
    cells = [np.rint(scale.share(own) * THINNING_CELLS) for scale, own in [(chart.across, x), (chart.up, y)]]
    return np.unique(cells[0] * 2 * THINNING_CELLS + cells[1], return_index=True)[1]


def _quantiles(scaled: np.ndarray, is_family: bool) -> Chart:
    y = np.sort(scaled[np.isfinite(scaled)])
    x = ndtri((np.arange(len(y)) + 0.5) / len(y))
    caption = "Residuals in standard deviations, against those of normal noise. " + (
        "A family's are skewed by nature, so look only for rows that stand apart."
        if is_family
        else "Ends that leave the dashed line mean heavy tails or outliers."
    )
    sides = (
        scales.linear(*extent(x, margin=0.04), "normal quantile"),
        scales.linear(*extent(y, x, margin=0.04), "residual"),
    )
    chart = Chart("Normal Q-Q plot", *sides, [Line(x[[0, -1]], x[[0, -1]], "ideal")], caption)
    x, y = x[chosen := _thinned(chart, x, y)], y[chosen]
    chart.marks.append(Dots(x, y, "one"))
    chart.tips = [(a, b, f"{b:.2f}, where {a:.2f} is expected") for a, b in zip(x, y)]
    return chart


def _leverage(leverage: np.ndarray, scaled: np.ndarray, cooks: np.ndarray) -> Chart:
    x, y, cooks = leverage, np.nan_to_num(scaled), np.nan_to_num(cooks, nan=np.inf)
    caption = (
        "Leverage is how unusual a row's columns are, from 0 to 1. A row far to the right and far from zero pulls the "
        f"fit; orange ones have a Cook's distance above {HIGH_INFLUENCE:g}, or alone decide a coefficient."
    )
    sides = (
        scales.linear(*extent(x, 0.0, margin=0.04), "leverage", 5),
        scales.linear(*extent(y, margin=0.05), "residual"),
    )
    chart = Chart("Leverage", *sides, [], caption)
    is_high = (cooks > HIGH_INFLUENCE) & (np.isfinite(cooks) | (x > 0.99))
    chosen = _thinned(chart, x, y)
    chart.marks += [Dots(x[chosen], y[chosen], "one"), Dots(x[is_high], y[is_high], "held")]
    chart.level(0)
    chosen = np.union1d(chosen[:: len(chosen) // MOST_DOTS + 1], np.argsort(-cooks)[: MOST_DOTS // 10])
    chart.tips = [(x[at], y[at], f"leverage {x[at]:.3g}, residual {y[at]:.2f}") for at in chosen]
    return chart


def residual_charts(found: Residuals, objective: ObjectiveRecord) -> list[Chart]:
    if np.isfinite(found.scaled).sum() < 3:
        return []
    # A high or low quantile lies to one side on purpose, and takes no account of the noise's shape.
    charts = [] if balance(objective.quantile) else [_quantiles(found.scaled, objective.is_family)]
    if found.leverage is not None and found.cooks_distance is not None:
        charts.append(_leverage(found.leverage, found.scaled, found.cooks_distance))
    return charts
