"""Painting charts as a Matplotlib figure."""

import io
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from regresso.errors import RegressoError, printable
from regresso.modelfile.record import ModelRecord
from regresso.report.chart import Band, Bars, Cells, Chart, Dots, Line
from regresso.report.charts import tuning
from regresso.report.charts.selection import Selection
from regresso.report.scales import Scale, distinct, shortened, thinned
from regresso.validation.curves import Curve

# Four rows of three panels still fit on a page.
MOST_PANELS = 12
# Labels along the foot of a chart are slanted if they have more characters than this in all.
MOST_LEVEL_CHARACTERS = 40
BLUE, ORANGE = "#1f5fa8", "#d9730d"
LINE_COLOURS = BLUE, ORANGE, "#1a8f6e", "#a04fb5", "#6b7480", "#c23b52", "#a38a00"
# What each word of a style means, as `page.css` has it for the page. Later words override earlier ones.
STYLES: dict[str, dict[str, Any]] = {
    "dot": {"markersize": 5, "markeredgewidth": 0},
    "zero": {"color": "0.6", "linewidth": 0.8},
    "average": {"color": "0.6", "linewidth": 0.9, "linestyle": "--"},
    "ideal": {"color": ORANGE, "linewidth": 1.1, "linestyle": "--"},
    "whisker": {"alpha": 0.4, "linewidth": 2.5},
    "band": {"alpha": 0.18},
    "rows": {"color": "0.88"},
    "thin": {"linewidth": 1.0},
    "held": {"color": ORANGE},
    "data": {"color": "0.25"},
    "one": {"markersize": 4.5, "alpha": 0.6},
    "few": {"markersize": 6.5, "alpha": 0.7},
    "many": {"markersize": 8.5, "alpha": 0.8},
    "small": {"markersize": 2},
    "crowded": {"alpha": 0.3},
    **{f"s{at}": {"color": colour} for at, colour in enumerate(LINE_COLOURS)},
}


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook draws a plain figure only once pyplot has been used."""
        self.savefig(stream := io.BytesIO(), format="png")
        return stream.getvalue()


def _text(label: str) -> str:
    """Dollar signs would start Matplotlib's mathematics."""
    return printable(label).replace("$", r"\$")


def _look(style: str) -> dict[str, Any]:
    return {"color": BLUE} | {
        key: value for word in style.split() for key, value in STYLES.get(word, {}).items()
    }


def _placed(scale: Scale, values: Any) -> np.ndarray:
    """An axis keeps the column's own units, so that a caller can draw more on it."""
    values = np.asarray(values, dtype=np.float64)
    return np.exp(values) if scale.is_log else values


def _label(side: Axis, scale: Scale) -> None:
    ticks = thinned(scale.ticks) if side is side.axes.xaxis and not scale.is_labels else scale.ticks
    labels = [_text(label) for _, label in ticks]
    is_crowded = side is side.axes.xaxis and scale.is_labels and sum(map(len, labels)) > MOST_LEVEL_CHARACTERS
    slant: dict[str, Any] = {"rotation": 35, "ha": "right"} if is_crowded else {}
    side.set_ticks(
        _placed(scale, [at for at, _ in ticks]), labels, fontsize=8 if scale.is_labels else 9, **slant
    )
    side.set_ticks([], minor=True)
    side.set_label_text(_text(shortened(scale.title, 44)))


def _cells(panel: Axes, cells: Cells) -> None:
    colours = ListedColormap(cells.colours)
    shades = np.ma.masked_less(cells.shades.T, 0)
    panel.pcolormesh(cells.x_edges, cells.y_edges, shades, cmap=colours, vmin=-0.5, vmax=colours.N - 0.5)
    if cells.key:
        bar = panel.figure.colorbar(ScalarMappable(cmap=colours), cax=panel.inset_axes((1.02, 0, 0.04, 1)))
        bar.set_ticks([0, 1], labels=cells.key)


def _paint(panel: Axes, chart: Chart) -> None:
    across, up = chart.across, chart.up
    panel.set(xscale="log" if across.is_log else "linear", yscale="log" if up.is_log else "linear")
    for mark in chart.marks:
        if isinstance(mark, Line):
            panel.plot(_placed(across, mark.x), _placed(up, mark.y), **_look(mark.style))
        elif isinstance(mark, Dots):
            panel.plot(_placed(across, mark.x), _placed(up, mark.y), "o", **_look(f"dot {mark.style}"))
        elif isinstance(mark, Band):
            panel.fill_between(
                _placed(across, mark.x), mark.lower, mark.upper, linewidth=0, **_look(mark.style)
            )
        elif isinstance(mark, Bars):
            heights = mark.share * np.append(mark.counts, 0) / (mark.counts.max() or 1)
            edges, foot = _placed(across, mark.edges), panel.get_xaxis_transform()
            panel.fill_between(edges, heights, step="post", linewidth=0, transform=foot, **_look(mark.style))
        else:
            _cells(panel, mark)
    _label(panel.xaxis, across)
    _label(panel.yaxis, up)
    panel.set(xlim=_placed(across, [across.low, across.high]), ylim=_placed(up, [up.low, up.high]))
    panel.spines[["top", "right"]].set_visible(False)
    panel.set_title(_text(shortened(chart.title, 48)), loc="left", fontsize=11)
    if chart.legend:
        handles = [Line2D([], [], color=_look(style)["color"]) for _, style in chart.legend]
        labels = map(_text, distinct([label for label, _ in chart.legend], 28))
        panel.legend(handles, list(labels), frameon=False, fontsize=8)


def figure_of(charts: Sequence[Chart], title: str = "") -> Figure:
    across = min(max(len(charts), 1), 3)
    down = max(1, -(-len(charts) // across))
    figure = _Figure(figsize=(max(4.4 * across, 7.5), 3.3 * down + 0.4), layout="constrained")
    for at, chart in enumerate(charts):
        _paint(figure.add_subplot(down, across, at + 1), chart)
    figure.suptitle(textwrap.fill(_text(title), max(50 * across, 80)))
    return figure


def plot_curves(curves: Sequence[Curve]) -> Figure:
    """Errors along each curve and, where it has them, the size of the coefficients."""
    sizes = [tuning.size_chart(curve) for curve in curves if curve.coefficient_norm is not None]
    return figure_of([*map(tuning.error_chart, curves), *sizes])


def plot_model(record: ModelRecord, what: str) -> Figure:
    if what == "validation":
        if not record.curves:
            raise RegressoError(
                "No degree or penalty was tuned by cross-validation. Fit `poly(x)`, ridge or the lasso."
            )
        return plot_curves(record.curves)
    if what != "effects":
        raise RegressoError(f"There is no `{what}` plot; choose `effects` or `validation`.")
    with np.errstate(all="ignore"):  # Charts leave out what is undefined.
        return figure_of(*Selection(record).for_figure(MOST_PANELS))
