"""Tricube-weighted lines through sliding windows, in time that does not grow with the window.

On either side of a query the tricube is a polynomial of degree 9, so a window's weighted sums follow from its
power sums, and those slide. Powers are taken about a centre that moves with the queries, which keeps them near 1.
"""

from typing import Any

import numpy as np

from regresso.runtime.jit import inner, kernel

# A line needs the weighted sums of 1, x and x², so the powers run from 0 to 9 + 2.
POWERS = 12
# How far, in radii, the queries that share power sums may spread. Further would save work and lose digits.
DRIFT = 0.25
# Power sums cost more to set up than they save for a run of so few queries, or a window of so few rows.
FEW_QUERIES = 12
FEW_ROWS = 160
# Sliding sums are differences, which cancel. They are trusted only where the window's weight, and its weighted
# sum of squares in radii, exceed this share of all the weight added so far, plus this floor.
TRUSTED = 1e-3
TRUSTED_FLOOR = 1e-6
# A smaller weight counts as none, so that rounding at a window's edge cannot decide a line.
NEGLIGIBLE = 1e-12
# Below this variance of x, in radii, a slope would be rounding error, and the weighted mean is used.
LEAST_VARIANCE = 1e-24


@inner
def _tricube(u: float, weight: float) -> float:
    closeness = 1 - abs(u) * u * u
    weight *= closeness * closeness * closeness
    return weight if weight > NEGLIGIBLE else 0.0


@kernel(no_cpython_wrapper=True, _nrt=False, fastmath={"reassoc"})
def _direct(x: Any, y: Any, weights: Any, start: int, stop: int, query: float, radius: float) -> float:
    """One window's line at `query`; NaN unless two rows have weight, or one at the query itself."""
    total_weight = x_mean = y_mean = xx = xy = 0.0
    count, unit = 0, radius if radius else 1.0
    for i in range(np.uint64(start), np.uint64(stop)):
        u = (x[i] - query) / unit
        weight = _tricube(u, weights[i])
        count += (weight > 0) * (1 + (u == 0))
        total_weight, x_mean, y_mean = total_weight + weight, x_mean + weight * u, y_mean + weight * y[i]
    if count < 2:
        return np.nan
    x_mean, y_mean = x_mean / total_weight, y_mean / total_weight
    for i in range(np.uint64(start), np.uint64(stop)):
        u = (x[i] - query) / unit
        weighted_offset = _tricube(u, weights[i]) * (u - x_mean)
        xx, xy = xx + weighted_offset * (u - x_mean), xy + weighted_offset * (y[i] - y_mean)
    return y_mean - x_mean * xy / xx if xx > LEAST_VARIANCE * total_weight else y_mean


@inner
def _slide(
    sums: Any, x: Any, y: Any, weights: Any, start: int, stop: int, centre: float, unit: float
) -> None:
    """Add the rows `start:stop` to the power sums: those of the weights in column 0, and of the targets in 1."""
    for i in range(start, stop):
        term, t = weights[i], (x[i] - centre) / unit
        for power in range(POWERS):
            sums[power, 0] += term
            sums[power, 1] += term * y[i]
            term *= t


@inner
def _from_sums(running: Any, moments: Any, shift: float, stretch: float) -> float:
    """The line at a query that lies `shift` from the centre, or NaN if the sums have lost too many digits.

    `running` holds the power sums up to the window's start, the query and the window's end. `moments` is working
    memory: its first two lanes are for the rows left of the query, and the others for those on its right.
    """
    for power in range(POWERS):
        for lane in range(2):
            moments[power, lane] = running[1, power, lane] - running[0, power, lane]
            moments[power, 2 + lane] = running[2, power, lane] - running[1, power, lane]
    for sweep in range(1, POWERS):  # The binomial theorem moves the origin to the query.
        for power in range(POWERS - 1, sweep - 1, -1):
            for lane in range(4):
                moments[power, lane] -= shift * moments[power - 1, lane]
    factor = 1.0  # Change the unit to this query's own radius.
    for power in range(POWERS):
        for lane in range(4):
            moments[power, lane] *= factor
        factor *= stretch
    # The tricube is 1 - 3|u|³ + 3u⁶ - |u|⁹, whose odd terms change sign from one side to the other.
    for power in range(3):
        for lane in range(2):
            even = moments[power, lane] + moments[power, 2 + lane]
            even += 3 * (moments[power + 6, lane] + moments[power + 6, 2 + lane])
            odd = moments[power + 9, lane] - moments[power + 9, 2 + lane]
            moments[power, lane] = even + odd + 3 * (moments[power + 3, lane] - moments[power + 3, 2 + lane])
    total_weight = moments[0, 0]
    x_mean, y_mean = moments[1, 0] / total_weight, moments[0, 1] / total_weight
    xx = moments[2, 0] - moments[1, 0] * x_mean
    if not min(total_weight, xx) > TRUSTED * running[2, 0, 0] + TRUSTED_FLOOR:
        return np.nan
    return y_mean - x_mean * (moments[1, 1] - moments[1, 0] * y_mean) / xx


@kernel
def smooth(x: Any, y: Any, weights: Any, queries: Any, starts: Any, stops: Any, radii: Any, out: Any) -> None:
    """Fit sorted, distinct `queries`, each from the rows `starts:stops` of the sorted `x`."""
    running, moments = np.empty((3, POWERS, 2)), np.empty((POWERS, 4))
    first = 0
    while first < len(queries):
        unit, last = radii[first], first + 1
        while last < len(queries) and queries[last] - queries[first] < DRIFT * unit:
            last += 1
        slides = last - first > FEW_QUERIES and stops[first] - starts[first] > FEW_ROWS
        centre = queries[first] / 2 + queries[last - 1] / 2
        running[:] = 0.0
        start = middle = stop = starts[first]
        for at in range(first, last):
            out[at] = np.nan
            if slides:
                reached = middle
                while reached < stops[at] and x[reached] <= queries[at]:
                    reached += 1
                _slide(running[0], x, y, weights, start, starts[at], centre, unit)
                _slide(running[1], x, y, weights, middle, reached, centre, unit)
                _slide(running[2], x, y, weights, stop, stops[at], centre, unit)
                start, middle, stop = starts[at], reached, stops[at]
                out[at] = _from_sums(running, moments, (queries[at] - centre) / unit, unit / radii[at])
            if np.isnan(out[at]):
                out[at] = _direct(x, y, weights, starts[at], stops[at], queries[at], radii[at])
        first = last
