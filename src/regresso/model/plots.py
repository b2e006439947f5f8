"""Matplotlib figures of a model's effects and of its error curves."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from regresso.errors import RegressoError
from regresso.model.contents import Contents
from regresso.model.views import axes_of, axis, effect_curve, on_grid
from regresso.validation.curves import Curve

MOST_PANELS = 12
MOST_LEVELS = 20
BLUE, ORANGE = "#1f5fa8", "#d9730d"


def _text(label: object) -> str:
    """Dollar signs would start Matplotlib's mathematics."""
    return str(label).replace("$", r"\$")


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    across = min(max(count, 1), 3)
    down = max(1, -(-count // across))
    figure = Figure(figsize=(4.4 * across, 3.2 * down), layout="constrained")
    panels = [figure.add_subplot(down, across, at + 1) for at in range(count)]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _draw_curve(panel: Axes, contents: Contents, name: str) -> None:
    curve = effect_curve(contents, name, 0.95)
    if isinstance(curve["value"], list):
        order = np.argsort(curve["effect"])
        order = (
            order
            if len(order) <= MOST_LEVELS
            else np.append(order[: MOST_LEVELS // 2], order[-MOST_LEVELS // 2 :])
        )
        reach = np.nan_to_num(curve["upper"] - curve["effect"])[order]
        panel.errorbar(
            curve["effect"][order], np.arange(len(order)), xerr=reach, fmt="o", color=BLUE, markersize=4
        )
        panel.set_yticks(np.arange(len(order)), [_text(curve["value"][at][:24]) for at in order], fontsize=8)
        panel.axvline(0, color="0.8", zorder=0)
        return
    panel.fill_between(curve["value"], curve["lower"], curve["upper"], color=BLUE, alpha=0.2, linewidth=0)
    panel.plot(curve["value"], curve["effect"], color=BLUE)
    panel.axhline(0, color="0.8", zorder=0)
    if curve["value"].dtype.kind == "M":
        panel.tick_params(axis="x", labelrotation=30)


def _draw_map(panel: Axes, contents: Contents, name: str) -> None:
    """The first two arguments; any others are held at their first level or their middle."""
    effects = contents.predictor.named[name]
    arguments = axes_of(effects)
    grids = [axis(contents, factor, argument, 120) for factor, argument in arguments]
    held = [0 if isinstance(shown, list) else len(at) // 2 for at, shown in grids[2:]]
    values = on_grid(effects, [at for at, _ in grids[:2]] + [at[[k]] for (at, _), k in zip(grids[2:], held)])
    places = [np.arange(len(shown)) if isinstance(shown, list) else shown for _, shown in grids[:2]]
    reach = np.quantile(np.abs(values), 0.99) or 1.0
    mesh = panel.pcolormesh(
        *places, values.reshape(values.shape[:2]).T, cmap="RdBu_r", vmin=-reach, vmax=reach, rasterized=True
    )
    panel.figure.colorbar(mesh, ax=panel)
    for side, place, (_, shown), (_, argument) in zip((panel.xaxis, panel.yaxis), places, grids, arguments):
        side.set_label_text(_text(argument))
        if isinstance(shown, list) and len(shown) <= MOST_LEVELS:
            side.set_ticks(place, [_text(label[:12]) for label in shown], fontsize=8)
    if places[0].dtype.kind != "f":
        panel.tick_params(axis="x", labelrotation=30)
    for (_, argument), (_, shown), k in zip(arguments[2:], grids[2:], held):
        at = f"{shown[k]:.3g}" if isinstance(shown[k], float) else shown[k]
        panel.set_xlabel(f"{panel.get_xlabel()}, at {_text(argument)} = {_text(at)}")


def plot_model(contents: Contents, what: str) -> Figure:
    if what == "validation":
        if not contents.curves:
            raise RegressoError(
                "No degree or penalty was tuned by cross-validation. Fit `poly(x)`, ridge or the lasso."
            )
        return plot_curves(contents.curves)
    if what != "effects":
        raise RegressoError(f"There is no `{what}` plot; choose `effects` or `validation`.")
    terms = contents.terms[:MOST_PANELS]
    figure, panels = _panels(len(terms))
    for panel, term in zip(panels, terms):
        is_joint = len(axes_of(contents.predictor.named[term.name])) > 1
        (_draw_map if is_joint else _draw_curve)(panel, contents, term.name)
        panel.set_title(_text(term.name), loc="left", fontsize=11)
    figure.suptitle(
        _text(f"Effects on {contents.predictor.link.describe(contents.target.name)}, with 95% bands")
    )
    return figure


def plot_curves(curves: Sequence[Curve]) -> Figure:
    """Errors along each curve and, where it has them, the size of the coefficients."""
    sized = [curve for curve in curves if curve.coefficient_norm is not None]
    figure, panels = _panels(len(curves) + len(sized))
    for panel, curve in zip(panels, curves):
        error, reach = curve.validation_rmse, curve.validation_stderr
        panel.fill_between(
            curve.values, np.maximum(error - reach, 0), error + reach, color=ORANGE, alpha=0.2, linewidth=0
        )
        panel.plot(curve.values, error, ".-", color=ORANGE, label="validation")
        panel.plot(curve.values, curve.train_rmse, ".-", color=BLUE, label="training")
        panel.set(
            ylabel="RMSE",
            ylim=(
                0,
                1.1 * min((error + reach).max(), 3 * max(np.median(error), curve.train_rmse.max())) or 1,
            ),
        )
        panel.legend(frameon=False)
    for panel, curve in zip(panels[len(curves) :], sized):
        assert curve.coefficient_norm is not None
        panel.plot(curve.values, curve.coefficient_norm, ".-", color=BLUE)
        panel.set(
            ylabel="length of the coefficients",
            yscale="log" if curve.coefficient_norm.min() > 0 else "linear",
        )
    for panel, curve in zip(panels, [*curves, *sized]):
        panel.set(xlabel=_text(curve.over), xscale="linear" if curve.over.startswith("degree") else "log")
        if curve.chosen is not None:
            panel.axvline(curve.chosen, color="0.6", linestyle=":")
    return figure
