"""Choosing round points between which a curve is nearly straight."""

import heapq
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from regresso.present.rounding import roundest

# The curve is compared with its chords at this many places between neighbouring knots or points.
PROBES = 8
# A new point may lie wherever the error is at least this share of its worst, which leaves room for a round one.
NEAR_WORST = 0.8
# A stretch that holds no rows is still refined, as if it held this share of them.
LEAST_SHARE = 1e-3


def refined(
    curves: Callable[[np.ndarray], np.ndarray],
    points: np.ndarray,
    knots: np.ndarray,
    usual: np.ndarray,
    tolerance: Callable[[np.ndarray], np.ndarray | float],
    most: int,
    *,
    are_whole: bool = False,
    is_date: bool = False,
) -> np.ndarray:
    """`points` with more, up to `most`, until chords miss no curve by more than the `tolerance` at its values.

    `curves(x)` has a row for each of `x`, and may have corners at the `knots`. The worst stretch is split first,
    and counts for more the more of the `usual` values it holds.
    """
    usual = np.sort(usual)
    values = dict(zip(points.tolist(), curves(points)))
    waiting: list[tuple[float, float, float, tuple[float, float, float]]] = []

    def examine(left: float, right: float) -> None:
        frame = np.union1d([left, right], knots[(knots > left) & (knots < right)])
        x = np.interp(np.arange(PROBES * (len(frame) - 1) + 1) / PROBES, np.arange(len(frame)), frame)
        x = np.unique(np.r_[left, np.clip(np.rint(x) if are_whole else x, left, right), right])
        if len(x) < 3:
            return
        exact = curves(x[1:-1])
        chords = values[left] + np.outer((x[1:-1] - left) / (right - left), values[right] - values[left])
        misses = np.nan_to_num(np.abs(chords - exact) / tolerance(exact))
        errors = np.r_[0, misses.max(axis=1), 0]
        if errors[worst := errors.argmax()] > 1:
            lesser = np.flatnonzero(errors < NEAR_WORST * errors[worst])
            before, after = lesser[lesser < worst][-1], lesser[lesser > worst][0]
            low, high = (
                x[at] + (x[out] - x[at]) / 4 for at, out in ((before + 1, before), (after - 1, after))
            )
            share = np.ptp(np.searchsorted(usual, [left, right])) / max(len(usual), 1)
            urgency = errors[worst] * (share + LEAST_SHARE) ** 0.5
            heapq.heappush(waiting, (-urgency, left, right, (low, x[worst], high)))

    for left, right in pairwise(points.tolist()):
        examine(left, right)
    while waiting and len(values) < most:
        _, left, right, window = heapq.heappop(waiting)
        low, near, high = np.array(window)
        if left < (point := float(roundest(low, near, high, is_date))) < right:
            values[point] = curves(np.array([point]))[0]
            examine(left, point)
            examine(point, right)
    return np.array(sorted(values))
