"""The loop that picks the nearest rows out of a tile of rough distances."""

from typing import Any

import numpy as np

from regresso.runtime.jit import U, inlined, kernel

# Rough distances are compared this many at a time, as vectors, since most runs hold no candidate.
RUN = 32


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


@kernel(_nrt=False)
def keep_nearest(
    rough: Any,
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
    """
    size = nearest.shape[1]
    for query in range(len(rough)):
        row, heap, places = rough[query], nearest[query], found[query]
        cutoff = heap[0] / unit - floors[query]
        for start in range(0, len(row), RUN):
            stop, hits = min(start + RUN, len(row)), 0
            if stop - start == RUN:
                for j in range(RUN):
                    hits |= not row[U(start + j)] > cutoff
                if not hits:
                    continue
            for j in range(start, stop):
                if row[j] > cutoff:
                    continue
                distance = _distance(queries, query, points, first + j, power)
                if distance >= heap[0]:
                    continue
                at = 0  # Replace the farthest neighbour, and sift the new one down.
                while 2 * at + 1 < size:
                    child = 2 * at + 1
                    child += child + 1 < size and heap[child + 1] > heap[child]
                    if heap[child] <= distance:
                        break
                    heap[at], places[at] = heap[child], places[child]
                    at = child
                heap[at], places[at] = distance, first + j
                cutoff = heap[0] / unit - floors[query]
