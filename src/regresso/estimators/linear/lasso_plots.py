"""Plots of a lasso path and of its cross-validation curve."""

from typing import Any

import numpy as np
from scipy import sparse

# Matplotlib's colours repeat after this many lines, so the rest are grey and unnamed.
NAMED_LINES = 10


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
    """Draw the first two results of `lasso_path`, naming the columns that enter first. Return the axes."""
    alphas, entries = np.asarray(alphas), sparse.coo_array(coefs)
    ax = _axes(ax, alphas, "coefficient")
    used, rows = np.unique(entries.row, return_inverse=True)
    lines = sparse.coo_array((entries.data, (rows, entries.col)), shape=(len(used), len(alphas))).toarray()
    order = np.argsort(-np.where(lines != 0, alphas, 0).max(axis=1, initial=0), kind="stable")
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
    error: np.ndarray,
    best: float,
    simplest: float,
    ax: Any,
    measure: str,
) -> Any:
    ax = _axes(ax, alphas, f"held-out {measure}")
    ax.plot(alphas, mean, label="mean over folds")
    ax.fill_between(alphas, mean - error, mean + error, alpha=0.25, label="one standard error")
    ax.axvline(best, color="black", linestyle="--", linewidth=1, label="least error")
    ax.axvline(simplest, color="black", linestyle=":", linewidth=1, label="simplest within one error")
    ax.legend(fontsize="small")
    return ax
