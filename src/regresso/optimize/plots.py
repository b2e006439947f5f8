"""Several runs in one picture."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from regresso.checks import check_choice
from regresso.errors import RegressoError
from regresso.optimize.arguments import as_value
from regresso.optimize.result import Result

Runs = Result | Sequence[Result] | Mapping[str, Result]


def _labelled(runs: Runs) -> list[tuple[str, Result]]:
    if isinstance(runs, Mapping):
        named = list(runs.items())
    else:
        named = [(run.method, run) for run in ([runs] if isinstance(runs, Result) else runs)]
    if not named or not all(len(run.trace) for _, run in named):
        raise RegressoError("There is nothing to plot; pass results that have at least a finite start.")
    return [(name if run.converged else f"{name} ({run.status})", run) for name, run in named]


def _axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def plot_traces(runs: Runs, y: str = "fun", x: str = "iterations", ax: Any = None) -> Any:
    """Plot each run's height above the lowest value found, or its "grad_norm". Return the axes.

    `runs` is a result, a list of them, or a dictionary by label. `x` may also be "evaluations" or "seconds".
    """
    check_choice("y", y, ("fun", "grad_norm"))
    check_choice("x", x, ("iterations", "evaluations", "seconds"))
    named, ax = _labelled(runs), _axes(ax)
    lowest = min(run.fun for _, run in named) if y == "fun" else 0.0
    for label, run in named:
        heights = np.array(getattr(run.trace, y)) - lowest
        along = np.arange(len(heights)) if x == "iterations" else getattr(run.trace, x)
        ax.plot(along, np.where(heights > 0, heights, np.nan), label=label)
    ax.set(xlabel=x, ylabel="objective above the lowest found" if y == "fun" else "gradient", yscale="log")
    ax.legend()
    return ax


def plot_paths(fun: Callable[..., Any], runs: Runs, ax: Any = None) -> Any:
    """Draw each run's path over the contours of `fun`, which takes two variables. Return the axes."""
    named = _labelled(runs)
    if any(len(run.x) != 2 for _, run in named):
        raise RegressoError("Paths need a function of two variables; use `plot_traces` for others.")
    ax = _axes(ax)
    # A run that flew off must not set the frame.
    framed = np.vstack([run.trace.x if run.status not in ("diverged", "unbounded", "nan") else run.trace.x[:2]
                        for _, run in named])  # fmt: skip
    low, high = np.nanmin(framed, axis=0), np.nanmax(framed, axis=0)
    margin = 0.15 * np.where(high > low, high - low, (high - low).max() or 1.0)
    across, up = np.linspace(low - margin, high + margin, 120).T
    with np.errstate(all="ignore"):
        heights = np.ma.masked_invalid([[as_value(fun(np.array([a, b]))) for a in across] for b in up])
    levels = np.unique(np.quantile(heights.compressed(), np.linspace(0.04, 1, 16) ** 2))
    ax.contour(across, up, heights, levels, colors="0.8", linewidths=0.7)
    for label, run in named:
        ax.plot(*np.transpose(run.trace.x), ".-", markersize=3, linewidth=1, label=label)
    ax.set(xlim=across[[0, -1]], ylim=up[[0, -1]], xlabel="x[0]", ylabel="x[1]")
    ax.legend()
    return ax
