"""Matplotlib figures of a model's effects and of its error curves."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from regresso.errors import RegressoError, printable
from regresso.modelfile.record import ModelRecord
from regresso.present.curves import FitView, fit_view, group_fits, shown_range
from regresso.present.groups import group_count
from regresso.present.plot_data import ZERO_GAP
from regresso.present.views import (
    CurveView,
    LevelsView,
    MapView,
    as_dates,
    effect_scale,
    error_ceiling,
    has_bands,
    is_over_degrees,
    leading_views,
    shortened,
)
from regresso.validation.curves import Curve

# Four rows of three panels still fit on a page.
MOST_PANELS = 12
# Labels along the foot of a map are slanted if they have more characters than this in all.
MOST_LEVEL_CHARACTERS = 30
BLUE, ORANGE = "#1f5fa8", "#d9730d"


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook draws a plain figure only once pyplot has been used."""
        self.savefig(stream := io.BytesIO(), format="png")
        return stream.getvalue()


def _text(label: object) -> str:
    """Dollar signs would start Matplotlib's mathematics."""
    return printable(str(label)).replace("$", r"\$")


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    across = min(max(count, 1), 3)
    down = max(1, -(-count // across))
    figure = _Figure(figsize=(4.4 * across, 3.2 * down), layout="constrained")
    panels = [figure.add_subplot(down, across, at + 1) for at in range(count)]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _placed(side: Axis, values: np.ndarray, is_date: bool) -> np.ndarray:
    if not is_date:
        return values
    side.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
    side.set_major_formatter(ConciseDateFormatter(locator))
    return as_dates(values)


def _draw_levels(panel: Axes, view: LevelsView) -> None:
    places = np.arange(len(view.labels))
    panel.hlines(places, view.lower, view.upper, color=BLUE)
    panel.plot(view.effect, places, "o", color=BLUE, markersize=4)
    panel.set_yticks(places, [_text(shortened(label, 24)) for label in view.labels], fontsize=8)
    panel.set_ylim(len(places) - 0.5, -0.5)
    panel.axvline(0, color="0.8", zorder=0)
    panel.locator_params("x", nbins=4)
    if view.total > len(places):
        panel.set_xlabel(f"{len(places)} of {view.total:,} levels")


def _draw_curve(panel: Axes, view: CurveView) -> None:
    at = _placed(panel.xaxis, view.at, view.is_date)
    panel.fill_between(at, view.lower, view.upper, color=BLUE, alpha=0.2, linewidth=0)
    panel.plot(at, view.effect, color=BLUE)
    panel.axhline(0, color="0.8", zorder=0)
    if view.data and view.data.rows.any():
        edges = _placed(panel.xaxis, view.data.bins[0].points, view.is_date)
        heights = 0.15 * np.append(view.data.rows, 0) / view.data.rows.max()
        low, high = panel.get_ylim()
        panel.set_ylim(low - 0.16 * (high - low), high)  # Room for the rows, below the curve.
        foot = panel.get_xaxis_transform()
        panel.fill_between(edges, heights, step="post", color="0.88", linewidth=0, zorder=0, transform=foot)


def _draw_map(panel: Axes, view: MapView) -> None:
    sides = [(panel.xaxis, view.across), (panel.yaxis, view.up)]
    edges = [_placed(line, side.edges, side.is_date and not side.labels) for line, side in sides]
    mesh = panel.pcolormesh(*edges, view.values.T, cmap="RdBu_r", vmin=-view.reach, vmax=view.reach)
    panel.figure.colorbar(mesh, ax=panel)
    panel.set_facecolor("0.85")
    for line, side in sides:
        line.set_label_text(_text(side.name))
        if side.labels:
            turn = 30 if side is view.across and sum(map(len, side.labels)) > MOST_LEVEL_CHARACTERS else 0
            labels = [_text(shortened(label, 14)) for label in side.labels]
            line.set_ticks(side.edges[1:] - 0.5, labels, fontsize=8, rotation=turn)
    if view.held_at:
        panel.set_xlabel(f"{panel.get_xlabel()}, at {_text(shortened(view.held_at, 60))}")


def _along(panel: Axes, view: FitView, places: np.ndarray) -> np.ndarray:
    return np.exp(places) if view.scatter.is_log else _placed(panel.xaxis, places, view.is_date)


def _draw_data(panel: Axes, view: FitView, values: np.ndarray, label: str) -> None:
    """Points along a curve's axis."""
    sizes = (
        22 * np.sqrt(view.counts / view.counts.max(initial=1)) * min(1.0, (100 / max(len(values), 1)) ** 0.5)
    )
    panel.scatter(_along(panel, view, view.x), values, sizes, color="0.25", alpha=0.7, linewidths=0)
    panel.set(xlabel=_text(shortened(view.column, 60)), ylabel=_text(shortened(label, 40)))
    panel.spines[["top", "right"]].set_visible(False)
    if view.scatter.is_log:
        panel.set_xscale("log")
    if (zero_at := view.scatter.zero_at) is not None:
        least, most = np.exp(zero_at + ZERO_GAP / 2 * np.ptp(view.at)), panel.get_xlim()[1]
        ticks = [tick for tick in panel.get_xticks() if least < tick < most]
        panel.set_xticks([np.exp(zero_at), *ticks], ["0", *(f"{tick:g}" for tick in ticks)])
        panel.set_xticks([], minor=True)


def _draw_fit(panel: Axes, view: FitView) -> None:
    at = _along(panel, view, view.at)
    panel.fill_between(at, view.lower, view.upper, color=BLUE, alpha=0.2, linewidth=0)
    panel.plot(at, view.curve, color=BLUE, zorder=3)
    _draw_data(panel, view, view.y, view.target)
    low, high = np.nanmin(shown_range(view)), np.nanmax(shown_range(view))
    if high - low > 1e-12 * abs(high):
        panel.set_ylim(low - (high - low) / 20, high + (high - low) / 20)


def _plot_fit(view: FitView) -> Figure:
    """The curve through the data, and under it the residuals."""
    figure = _Figure(figsize=(6.4, 5.2), layout="constrained")
    top, foot = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    _draw_fit(top, view)
    foot.axhline(0, color="0.8", zorder=0)
    _draw_data(foot, view, view.residuals, "residual")
    top.set_xlabel("")
    band = ", with a 95% band" * bool(np.isfinite(view.lower).any())
    figure.suptitle(_text(shortened(f"{view.target} against {view.column}", 50) + band))
    return figure


def _plot_plate(fits: list[tuple[str, FitView]], count: int) -> Figure:
    figure, panels = _panels(len(fits))
    for panel, (label, view) in zip(panels, fits):
        _draw_fit(panel, view)
        panel.set_title(_text(shortened(label, 48)), loc="left", fontsize=11)
    figure.suptitle(
        "Each group's curve" if len(fits) == count else f"The first {len(fits)} of {count:,} curves"
    )
    return figure


def plot_model(record: ModelRecord, what: str) -> Figure:
    if what == "validation":
        if not record.curves:
            raise RegressoError(
                "No degree or penalty was tuned by cross-validation. Fit `poly(x)`, ridge or the lasso."
            )
        return plot_curves(record.curves)
    if what != "effects":
        raise RegressoError(f"There is no `{what}` plot; choose `effects` or `validation`.")
    if fit := fit_view(record):
        return _plot_fit(fit)
    if fits := group_fits(record, MOST_PANELS):
        return _plot_plate(fits, group_count(record))
    views = leading_views(record, MOST_PANELS)
    figure, panels = _panels(len(views))
    for panel, view in zip(panels, views):
        if isinstance(view, CurveView):
            _draw_curve(panel, view)
        elif isinstance(view, LevelsView):
            _draw_levels(panel, view)
        else:
            _draw_map(panel, view)
        panel.set_title(_text(shortened(view.name, 48)), loc="left", fontsize=11)
    bands = "with the middle 80% of rows" if record.plot_data.dependence else "with 95% bands"
    figure.suptitle(_text(f"Effects on {effect_scale(record)}" + f", {bands}" * has_bands(views)))
    return figure


def plot_curves(curves: Sequence[Curve]) -> Figure:
    """Errors along each curve and, where it has them, the size of the coefficients."""
    sized = [curve for curve in curves if curve.coefficient_norm is not None]
    figure, panels = _panels(len(curves) + len(sized))
    for panel, curve in zip(panels, curves):
        error, reach = curve.errors.validation, curve.errors.stderr
        panel.fill_between(
            curve.values, np.maximum(error - reach, 0), error + reach, color=ORANGE, alpha=0.2, linewidth=0
        )
        panel.plot(curve.values, error, ".-", color=ORANGE, label="validation")
        panel.plot(curve.values, curve.errors.train, ".-", color=BLUE, label="training")
        panel.set(ylabel=_text(curve.errors.measure), ylim=(0, error_ceiling(curve)))
        panel.legend(frameon=False)
    for panel, curve in zip(panels[len(curves) :], sized):
        assert curve.coefficient_norm is not None
        panel.plot(curve.values, curve.coefficient_norm, ".-", color=BLUE)
        panel.set(
            ylabel="length of the coefficients",
            yscale="log" if curve.coefficient_norm.min() > 0 else "linear",
        )
    for panel, curve in zip(panels, [*curves, *sized]):
        panel.set(xlabel=_text(curve.over), xscale="linear" if is_over_degrees(curve) else "log")
        if curve.chosen is not None:
            panel.axvline(curve.chosen, color="0.6", linestyle=":")
    return figure
