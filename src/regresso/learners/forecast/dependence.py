"""What the errors of a fit say of series: which are noisy, how long errors last, and which effects are only drift."""

import numpy as np

from regresso.learners.forecast.panel import Panel
from regresso.learners.forecast.states import States

# The rows of one series count for at most this many times those of another, or this many times less.
MOST_PRECISION = 30.0
# A shock counts only as far as this many deviations.
SHOCK_DEVIATIONS = 3.0
# Rows whose errors are alike are worth fewer than their number: by this power of what theory says of their mean.
# Terms that vary from row to row suffer less than a mean does.
DEPENDENCE_POWER = 0.5
# An effect is spurious if changes show it at under this many standard errors.
SPURIOUS_STDERRS = 2.0
# Errors last if their changes have under this many times their variance. Independent ones have twice.
LASTING_VARIANCE = 1.5


def precisions(panel: Panel, residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row, that of its series, relative to a usual one."""
    variances = panel.by_series(weights * residuals**2, np.ones(len(weights)))
    usual = float(np.median(variances)) or 1.0
    return usual / np.clip(variances, usual / MOST_PRECISION, usual * MOST_PRECISION)[panel.series]


def robust_weights(states: States) -> np.ndarray:
    """The rows' weights, lowered for noisy series and for shocks. A holiday is a shock too, so none is left out."""
    panel, weights = states.panel, states.panel.weights
    residuals = states.transform.forward(panel.rows.target) - states.base - states.own
    size = np.sqrt(panel.by_series(residuals**2, weights * states.is_usual))[panel.series]
    excess = np.abs(residuals) / (SHOCK_DEVIATIONS * size + 1e-300)
    weights = weights / np.where(states.is_usual, 1.0, np.clip(excess, 1, 1e3))
    return weights * precisions(panel, residuals, weights)


def design_effect(panel: Panel, scores: np.ndarray, share: float) -> float:
    """For a `share` of the rows, from each row's weighted residual. Those of one step are summed."""
    scores = np.clip(scores, *np.quantile(scores, [0.01, 0.99]))
    sums = np.bincount(panel.step, scores - scores.mean())
    products = np.fft.irfft(np.abs(np.fft.rfft(sums, 2 * len(sums))) ** 2)[: len(sums) // 10 + 1]
    lasting = products[: np.append(products <= 0, True).argmax()]
    of_mean = (2 * lasting.sum() - products[0]) / (scores.var() * len(scores) + 1e-300)
    return float((1 + share * max(of_mean - 1, 0.0)) ** DEPENDENCE_POWER)


def dormancy(residuals: np.ndarray, information: np.ndarray) -> float:
    """By how much a family's dispersion is understated.

    Zeros at a mean of nearly nothing fit exactly, so the more there are, the more every effect seems to be real.
    Weighted by their information, such rows drop out.
    """
    squares = information * residuals**2
    return max(float(np.average(squares, weights=information) / (squares.mean() + 1e-300)), 1.0)


def is_spurious(panel: Panel, effect: np.ndarray, left: np.ndarray) -> bool:
    """Two wandering series seem related by chance, but their changes do not (Granger and Newbold 1974).

    `left` is what all terms leave of the target, this `effect` among them.
    """
    x, y = (np.diff(panel.means(values)) for values in (effect, left + effect))
    x, y = x[x == x], y[x == x]
    if len(x) < 10 or not x.var():
        return False
    x, y = x - x.mean(), y - y.mean()
    slope = x @ y / (x @ x)
    margin = SPURIOUS_STDERRS * np.sqrt(np.square(x * (y - slope * x)).sum()) / (x @ x)
    # Where errors last, changes are the better evidence. Otherwise they must plainly contradict the effect.
    errors_last = np.var(y - x) < LASTING_VARIANCE * np.nanvar(panel.means(left))
    return bool(slope < (margin if errors_last else min(margin, 1 - margin)))
