"""Tricube-weighted lines through sliding windows, in time that does not grow with the window.

On either side of a query the tricube is a polynomial of degree 9, so a window's weighted sums follow from its
power sums, and those slide. Powers are taken about a centre that moves with the queries, which keeps them near 1.
"""

from typing import Any

import numpy as np

from regresso.runtime.jit import kernel

POWERS = 12
DRIFT = 0.25  # How far, in radii, a query may lie from the centre of its power sums.
FEW_QUERIES, FEW_ROWS = 12, 160  # A run or a window this short is summed directly.
# Sliding sums are trusted where the weighted variance of x, in radii, is this share of what has been added.
TRUSTED = 1e-3
NEGLIGIBLE = 1e-12

inner = kernel(no_cpython_wrapper=True, _nrt=False)


@inner
def _tricube(u: float, weight: float) -> float:
    closeness = 1 - abs(u) * u * u
    weight *= closeness * closeness * closeness
    return weight if weight > NEGLIGIBLE else 0.0


@kernel(no_cpython_wrapper=True, _nrt=False, fastmath={"reassoc"})
def _direct(x: Any, y: Any, weights: Any, start: int, stop: int, query: float, radius: float) -> float:
    """One window's line at `query`; NaN unless two rows have weight, or one at the query itself."""
    mass = x_mean = y_mean = xx = xy = 0.0
    count, unit = 0, radius if radius else 1.0
    for i in range(np.uint64(start), np.uint64(stop)):
        u = (x[i] - query) / unit
        weight = _tricube(u, weights[i])
        count += (weight > 0) * (1 + (u == 0))
        mass, x_mean, y_mean = mass + weight, x_mean + weight * u, y_mean + weight * y[i]
    if count < 2:
        return np.nan
    x_mean, y_mean = x_mean / mass, y_mean / mass
    for i in range(np.uint64(start), np.uint64(stop)):
        u = (x[i] - query) / unit
        pull = _tricube(u, weights[i]) * (u - x_mean)
        xx, xy = xx + pull * (u - x_mean), xy + pull * (y[i] - y_mean)
    return y_mean - x_mean * xy / xx if xx > 1e-24 * mass else y_mean


@inner
def _slide(
    sums: Any, x: Any, y: Any, weights: Any, start: int, stop: int, centre: float, unit: float
) -> None:
    for i in range(start, stop):
        term, t = weights[i], (x[i] - centre) / unit
        for power in range(POWERS):
            sums[power, 0] += term
            sums[power, 1] += term * y[i]
            term *= t


@inner
def _from_sums(running: Any, moments: Any, shift: float, stretch: float) -> float:
    """The line at a query `shift` from the centre, from the power sums up to its window's start, middle and end."""
    for power in range(POWERS):
        for lane in range(2):
            moments[power, lane] = running[1, power, lane] - running[0, power, lane]
            moments[power, 2 + lane] = running[2, power, lane] - running[1, power, lane]
    for sweep in range(1, POWERS):  # The binomial theorem moves the origin to the query.
        for power in range(POWERS - 1, sweep - 1, -1):
            for lane in range(4):
                moments[power, lane] -= shift * moments[power - 1, lane]
    factor = 1.0
    for power in range(POWERS):
        for lane in range(4):
            moments[power, lane] *= factor
        factor *= stretch
    for power in range(3):
        for lane in range(2):
            even = moments[power, lane] + moments[power, 2 + lane]
            even += 3 * (moments[power + 6, lane] + moments[power + 6, 2 + lane])
            odd = moments[power + 9, lane] - moments[power + 9, 2 + lane]
            moments[power, lane] = even + odd + 3 * (moments[power + 3, lane] - moments[power + 3, 2 + lane])
    mass = moments[0, 0]
    x_mean, y_mean = moments[1, 0] / mass, moments[0, 1] / mass
    xx = moments[2, 0] - moments[1, 0] * x_mean
    if not min(mass, xx) > TRUSTED * running[2, 0, 0] + 1e-6:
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
