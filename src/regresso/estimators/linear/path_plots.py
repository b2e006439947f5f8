"""Plots of a path of penalties and of its cross-validation curve."""

from typing import Any

import numpy as np
from scipy import sparse

# Matplotlib's colours repeat after this many lines, so the rest are grey and unnamed.
NAMED_LINES = 10
LENGTH = "length of the coefficients"


def _axes(ax: Any, alphas: np.ndarray, label: str) -> Any:
    """Axes on which the penalty falls, and so the model grows, to the right."""
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(layout="constrained")
    ax.set(xscale="log" if (alphas > 0).all() else "linear", xlabel="penalty (alpha)", ylabel=label)
    ax.xaxis.set_inverted(True)
    return ax


def plot_path(
    alphas: Any, coefs: Any, names: Any = None, *, chosen: float | None = None, ax: Any = None
) -> Any:
    """Draw the first two results of `lasso_path`, naming the columns that enter first. Return the axes.

    Of columns that enter together the largest are named. Of several targets, each column's length is drawn.
    """
    label = "coefficient"
    if isinstance(coefs, list) and sparse.issparse(coefs[0]):
        coefs, label = sparse.csc_array(sum(each.power(2) for each in coefs)).sqrt(), LENGTH
    elif np.ndim(coefs) == 3:
        coefs, label = (coefs[0], label) if len(coefs) == 1 else (np.linalg.norm(coefs, axis=0), LENGTH)
    alphas, entries = np.asarray(alphas), sparse.coo_array(coefs)
    ax = _axes(ax, alphas, label)
    used, rows = np.unique(entries.row, return_inverse=True)
    lines = sparse.coo_array((entries.data, (rows, entries.col)), shape=(len(used), len(alphas))).toarray()
    sizes = np.abs(lines[:, np.abs(alphas - (chosen or 0.0)).argmin()])
    order = np.lexsort([-sizes, -np.where(lines != 0, alphas, 0).max(axis=1, initial=0)])
    if len(used) > NAMED_LINES:
        ax.plot(alphas, lines[order[NAMED_LINES:]].T, color="0.75", linewidth=0.6)
    for row in order[:NAMED_LINES]:
        name = f"x{used[row]}" if names is None else str(names[used[row]])
        ax.plot(alphas, lines[row], label=name.replace("$", r"\$"))
    if chosen is not None:
        ax.axvline(chosen, color="black", linestyle="--", linewidth=1, label="chosen penalty")
    if len(used) or chosen is not None:
        ax.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def plot_curve(
    alphas: np.ndarray,
    mean: np.ndarray,
    error: np.ndarray | None,
    best: float,
    simplest: float | None,
    ax: Any,
    measure: str,
) -> Any:
    ax = _axes(ax, alphas, f"held-out {measure}")
    ax.plot(alphas, mean, label="leaving out one row at a time" if error is None else "mean over folds")
    if error is not None:
        ax.fill_between(alphas, mean - error, mean + error, alpha=0.25, label="one standard error")
    ax.axvline(best, color="black", linestyle="--", linewidth=1, label="best")
    if simplest is not None:
        ax.axvline(simplest, color="black", linestyle=":", linewidth=1, label="simplest within one error")
    ax.legend(fontsize="small")
    return ax
