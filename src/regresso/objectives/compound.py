"""Tweedie's distribution for a power between 1 and 2: the sum of a Poisson number of gamma amounts.

An amount has the `shape` `(2 - power) / (power - 1)`, and `mean**(2 - power) / (dispersion * (2 - power))` of
them are expected. The density is a series over that number (Dunn and Smyth 2005).
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from regresso.runtime.threads import pieces

# A series is summed at these steps from its largest term, which reach over nine deviations on either side.
STEPS = np.arange(-26.0, 38.0)
# A wide bell of terms is summed at strides of this share of its deviation, which is exact to rounding.
STRIDE = 0.75
# Series are summed for this many rows at a time.
SERIES_ROWS = 2048
# A quantile, and the likelihood that a power is chosen by, read the series at this many points.
GRID = 128
# An estimated power stays within these bounds, as rounded amounts have a likelihood without bound at 1.
POWER_BOUNDS, POWER_TOLERANCE = (1.05, 1.95), 1e-4
# The dispersion is sought within this log of the mean deviance.
DISPERSION_REACH = 6.0
# So many halvings find a quantile to seven digits.
HALVINGS = 28


def _shape(power: float) -> float:
    return (2 - power) / (power - 1)


def expected_count(mean: np.ndarray, dispersion: np.ndarray | float, power: float) -> np.ndarray:
    return mean ** (2 - power) / (dispersion * (2 - power))


def _counts_about(peak: np.ndarray, deviation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A row of counts for each bell, and the stride between them."""
    stride = np.maximum(np.floor(STRIDE * deviation), 1.0)[:, None]
    first = np.maximum(np.round(peak)[:, None] + STEPS[0] * stride, 1.0)
    return first + (STEPS - STEPS[0]) * stride, stride


def log_series(peak: np.ndarray, power: float) -> np.ndarray:
    """`log(y * density(y))` where the mean is `y` itself, and `peak` amounts are expected."""
    shape, found = _shape(power), np.empty(len(peak))
    for rows in pieces(slice(0, len(peak)), SERIES_ROWS):
        counts, stride = _counts_about(peak[rows], np.sqrt(peak[rows] * (power - 1)))
        rate = (1 + shape) * np.log(peak[rows]) + shape * np.log(shape)
        terms = counts * rate[:, None] - special.gammaln(counts + 1) - special.gammaln(counts * shape)
        largest = terms.max(axis=1)
        sums = (np.exp(terms - largest[:, None]) * stride).sum(axis=1)
        found[rows] = largest + np.log(sums) - (1 + shape) * peak[rows]
    return found


def best_power(y: np.ndarray, weights: np.ndarray, deviance: Callable[[float], float]) -> float:
    """The power with the highest likelihood at its own best dispersion, given the total `deviance` at any power."""
    from scipy.optimize import minimize_scalar

    log_y, log_weights = np.log(y[y > 0]), np.log(weights[y > 0])

    def profile(power: float) -> float:
        total = max(deviance(power), 1e-9 * float(weights @ y ** (2 - power)))
        points, shares = _binned((2 - power) * log_y + log_weights - np.log(2 - power))

        def cost(log_dispersion: float) -> float:
            series = log_series(np.exp(points - log_dispersion), power)
            return total / 2 * np.exp(-log_dispersion) - shares @ series

        middle = np.log(total / len(log_y))
        bounds = middle - DISPERSION_REACH, middle + DISPERSION_REACH
        return float(minimize_scalar(cost, bounds=bounds, options={"xatol": 1e-5}).fun)

    return float(minimize_scalar(profile, bounds=POWER_BOUNDS, options={"xatol": POWER_TOLERANCE}).x)


def _binned(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points and weights that sum a smooth function of the `values`, by interpolating parabolas."""
    if len(values) <= GRID:
        return values, np.ones(len(values))
    low, width = values.min(), np.ptp(values) / (GRID - 1) or 1.0
    places = (values - low) / width
    nearest = np.round(places).clip(1, GRID - 2).astype(np.intp)
    t = places - nearest
    parts = {-1: t * (t - 1) / 2, 0: 1 - t * t, 1: t * (t + 1) / 2}
    shares = np.sum([np.bincount(nearest + side, part, GRID) for side, part in parts.items()], axis=0)
    return low + width * np.arange(GRID), shares


def relative_quantile(share: float, count: np.ndarray, power: float) -> np.ndarray:
    """A quantile over the mean, where `count` amounts are expected. Many rows are interpolated."""
    found, is_positive = np.zeros(count.shape), np.exp(-count) < share
    wanted = count[is_positive]
    if len(wanted) <= 2 * GRID:
        found[is_positive] = _bisected(share, wanted, power)
        return found
    # The quantile leaves zero steeply, so the grid is even in the log of the distance from where it does.
    distances = np.log(np.maximum(wanted + np.log(share), 1e-9))
    grid = np.linspace(distances.min(), distances.max(), 2 * GRID)
    found[is_positive] = np.interp(distances, grid, _bisected(share, np.exp(grid) - np.log(share), power))
    return found


def _bisected(share: float, count: np.ndarray, power: float) -> np.ndarray:
    shape = _shape(power)
    counts, _ = _counts_about(count, np.sqrt(count))
    chances = special.softmax(counts * np.log(count)[:, None] - special.gammaln(counts + 1), axis=1)
    chances *= -np.expm1(-count)[:, None]
    # Cantelli's inequality bounds the quantile.
    deviation = np.sqrt((1 + 1 / shape) / count)
    low = np.maximum(1 - deviation * ((1 - share) / share) ** 0.5, 0.0)
    high = 1 + deviation * (share / (1 - share)) ** 0.5
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        below = special.gammainc(counts * shape, (middle * count * shape)[:, None])
        is_enough = np.exp(-count) + (chances * below).sum(axis=1) >= share
        low, high = np.where(is_enough, low, middle), np.where(is_enough, middle, high)
    return high
