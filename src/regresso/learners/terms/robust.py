"""Penalised terms under Huber's loss or a quantile's.

Each Fisher-scoring step is a least-squares fit to the target `fitted + psi / mean(psi')`. The weights never
change, so the design is reduced once, and REML sees noise of just the size that the estimate has.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from regresso.data.rows import Response, Rows
from regresso.learners.options import Loss
from regresso.learners.terms.penalised import Part, PenalisedFit

HUBER_EPSILON = 1.345
MOST_STEPS = 40


def _deviation(residuals: np.ndarray) -> float:
    distances = np.abs(residuals - np.median(residuals))
    return float(np.median(distances) / ndtri(0.75) or np.mean(distances) or np.abs(residuals).max())


def outlying(residuals: np.ndarray) -> np.ndarray:
    """The rows that normal noise of the typical size would not explain (Bonferroni, at 5%)."""
    bound = -ndtri(0.025 / len(residuals)) * _deviation(residuals)
    return (np.abs(residuals - np.median(residuals)) > bound).nonzero()[0]


def _steps(loss: Loss, residuals: np.ndarray, fit: PenalisedFit) -> np.ndarray:
    if not (deviation := _deviation(residuals)):
        return residuals
    if loss.name == "huber":
        bound = HUBER_EPSILON * deviation
        return np.clip(residuals, -bound, bound) / max(np.mean(np.abs(residuals) <= bound), 0.5)
    # A step that suits the noisy rows would overshoot on the quiet ones, so it follows the local spread.
    sizes = np.minimum(np.abs(residuals - np.median(residuals)), 6 * deviation)
    local = np.maximum(sizes - fit.unexplained(sizes), 0.25 * sizes.mean()) + 1e-9 * deviation
    width = float(np.clip(1.5 * len(residuals) ** -(1 / 3), 0.05, 0.5))
    u = residuals / (local * width)
    density = np.average(np.exp(-np.square(np.clip(u / 2, -30, 30)) / 2), weights=fit.weights) / (
        2 * width * (2 * np.pi) ** 0.5
    )
    return local * (loss.quantile - ndtr(-u)) / max(density, 0.3 * min(loss.quantile, 1 - loss.quantile))


def fit_under(
    loss: Loss, rows: Rows, parts: list[Part], response: Response, steps: int,
    centred: bool = True, start: np.ndarray | None = None,
) -> PenalisedFit:  # fmt: skip
    """Fit with up to `steps` updates of the smoothness. `start` is an earlier fit's working target."""
    if loss.name == "squared":
        return PenalisedFit(rows, parts, centred, response).tune(steps)
    target, weights = response(rows)
    if start is None:
        low, high = np.quantile(target, [0.1, 0.9])
        start = np.clip(target, low - (high - low), high + (high - low))
    fit = PenalisedFit(rows, parts, centred, lambda _: (start, weights)).tune(min(steps, 2))
    for step in range(MOST_STEPS if steps > 2 else 6):
        before = fit.fitted
        pull = _steps(loss, target - before, fit)
        fit.retarget(before + pull)
        fit.tune(int(step % 2 == 1 and step < 2 * steps))
        if step > 1 and np.abs(fit.fitted - before).mean() < 0.002 * np.abs(pull).mean():
            break
    if loss.name == "quantile" and centred:
        shift = np.quantile(target - fit.fitted, loss.quantile, weights=rows.shares(), method="inverted_cdf")
        fit.intercept, fit.fitted = fit.intercept + float(shift), fit.fitted + shift
    return fit
