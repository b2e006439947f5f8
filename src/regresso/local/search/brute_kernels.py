"""The loop that picks the nearest rows out of a tile of rough distances."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from regresso.runtime.jit import U, inlined, kernel

# Rough distances are compared this many at a time, as vectors, since most runs hold no candidate.
RUN = 32
# A cutoff is raised by this share before it is rounded to float32, so that rounding never lowers it.
ROUNDING = 2.0**-22


@kernel(no_cpython_wrapper=True, _nrt=False, fastmath={"reassoc", "contract"})
def _dense_square(one: Any, other: Any) -> float:
    """The squared Euclidean distance between two dense rows."""
    total = 0.0
    for j in range(len(one)):
        total += (one[j] - other[j]) ** 2
    return total


@inlined
def _distance(queries: Any, query: int, points: Any, point: int, power: float) -> float:
    """`sum(abs(a - b) ** power)` between rows held as CSR arrays; dense rows come with no column numbers."""
    (a, a_columns, a_starts), (b, b_columns, b_starts) = queries, points
    i, i_stop, j, j_stop = a_starts[query], a_starts[query + 1], b_starts[point], b_starts[point + 1]
    if len(b_columns) < len(b):
        return _dense_square(a[i:i_stop], b[j:j_stop])
    total = 0.0
    while i < i_stop or j < j_stop:
        takes_a = j == j_stop or (i < i_stop and a_columns[i] <= b_columns[j])
        takes_b = i == i_stop or (j < j_stop and b_columns[j] <= a_columns[i])
        gap = abs((a[i] if takes_a else 0.0) - (b[j] if takes_b else 0.0))
        i, j = i + takes_a, j + takes_b
        if power == np.inf:
            total = max(total, gap)
        else:
            total += gap * gap if power == 2 else gap if power == 1 else gap**power
    return total


@inlined
def _between(row: Any, start: Any, size: Any, done: Any, cutoff: Any) -> Any:
    """A bit for each of `size` entries from `start` that is above `done` and not above `cutoff`, or is NaN."""
    bits = np.uint32(0)
    for j in range(size):
        is_between = (not row[start + j] > cutoff) & (not row[start + j] <= done)
        bits = np.uint32(bits | np.uint32(is_between) << j)
    return bits


@inlined
def _cutoff(exact: float, limit: Any) -> Any:
    rounded = np.float32(exact + ROUNDING * abs(exact))
    return rounded if rounded < limit else limit


@inlined
def _replace_farthest(heap: Any, places: Any, distance: float, place: int) -> None:
    at, size = U(0), U(len(heap))
    while U(2) * at + U(1) < size:
        child = U(2) * at + U(1)
        child += U(heap[min(child + U(1), size - U(1))] > heap[child])
        if heap[child] <= distance:
            break
        heap[at], places[at] = heap[child], places[child]
        at = child
    heap[at], places[at] = distance, place


@kernel(_nrt=False)
def keep_nearest(
    rough: Any,
    guesses: Any,
    floors: Any,
    unit: float,
    queries: Any,
    points: Any,
    first: int,
    power: float,
    nearest: Any,
    found: Any,
) -> None:
    """Update each query's heap of `nearest` distances with the points from `first` on.

    `(rough[query, point] + floors[query]) * unit` is never above a distance, so it rules most points out;
    the rest are measured exactly. The heap has its largest distance first, and `found` holds its points.
    Given `guesses`, points whose rough distance is within their query's go first, so that few others need measuring.
    """
    for query in range(len(rough)):
        row, heap, places = rough[query], nearest[query], found[query]
        done = np.float32(np.nan)  # No comparison holds with it, so no point counts as done.
        for turn in range(2 if len(guesses) else 1):
            limit = guesses[query] if len(guesses) and not turn else np.float32(np.inf)
            cutoff = _cutoff(heap[0] / unit - floors[query], limit)
            for run in range(U((len(row) + RUN - 1) // RUN)):
                start = run * U(RUN)
                if start + U(RUN) <= U(len(row)):  # A constant size is unrolled.
                    bits = _between(row, start, U(RUN), done, cutoff)
                else:
                    bits = _between(row, start, U(len(row)) - start, done, cutoff)
                while bits:
                    j = np.int64(start + U(trailing_zeros(bits)))
                    bits = np.uint32(bits & (bits - np.uint32(1)))
                    if row[j] > cutoff or (turn and row[j] != row[j]):  # The first turn took any NaN.
                        continue
                    distance = _distance(queries, query, points, first + j, power)
                    if distance < heap[0]:
                        _replace_farthest(heap, places, distance, first + j)
                        cutoff = _cutoff(heap[0] / unit - floors[query], limit)
            done = limit
