"""The loops that build a k-d tree and search it.

Points are held a column at a time, so that a leaf's distances are a few vector operations. A node holds the
points `START:STOP` and the number of its `LEFT` child, or 0 in a leaf; the right child is the next node. A node's
box holds the least and greatest value of each column among its points.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from regresso.runtime.jit import U, inlined, inner, kernel

START, STOP, LEFT = range(3)


@kernel(_nrt=False, fastmath={"nnan", "nsz", "reassoc"})
def build(columns: Any, rows: Any, leaf: int, nodes: Any, boxes: Any, misplaced: Any) -> int:
    """Split nodes at the mean of their widest column, reordering `columns` and `rows`. Returns how many there are."""
    at, count = 0, 1
    while at < count:
        start, stop = U(nodes[at, START]), U(nodes[at, STOP])
        widest, width, cut = 0, 0.0, 0.0
        for j in range(columns.shape[0]):
            low = high = columns[j, start]
            mean, share = 0.0, 1.0 / (stop - start)
            for i in range(start, stop):
                x = columns[j, i]
                low, high, mean = x if x < low else low, x if x > high else high, mean + share * x
            boxes[at, 0, j], boxes[at, 1, j] = low, high
            if high - low > width:
                widest, width, cut = j, high - low, mean if low <= mean < high else low
        if width and stop - start > leaf and count + 2 <= nodes.shape[0]:
            middle, wrong = start, U(0)
            for i in range(start, stop):
                middle += U(columns[widest, i] <= cut)
            # List the points on the wrong side. Each side has equally many, so the list's halves change places.
            for i in range(start, stop):
                misplaced[wrong] = i
                wrong += U((columns[widest, i] <= cut) != (i < middle))
            half = wrong >> U(1)
            for j in range(columns.shape[0] + 1):
                for i in range(half):
                    one, other = misplaced[i], misplaced[half + i]
                    if j < columns.shape[0]:
                        columns[j, one], columns[j, other] = columns[j, other], columns[j, one]
                    else:
                        rows[one], rows[other] = rows[other], rows[one]
            nodes[at, LEFT], nodes[count, START], nodes[count + 1, STOP] = count, start, stop
            nodes[count, STOP] = nodes[count + 1, START] = middle
            count += 2
        at += 1
    return count


@inner
def _select(distances: Any, places: Any, held: Any, count: Any) -> float:
    """Keep the least `count` of the first `held` distances, and return a bound that no dropped one is under.

    The bound is found by bisection, since counting runs on vectors, and a quickselect's swaps would not.
    """
    low, high, within = -5e-324, 0.0, held
    for i in range(held):
        high = distances[i] if distances[i] > high else high
    while within > count:
        middle, inside = low + (high - low) / 2, U(0)
        if middle <= low or middle >= high:
            break
        for i in range(held):
            inside += U(distances[i] <= middle)
        low, high, within = (middle, high, within) if inside < count else (low, middle, inside)
    kept = U(0)
    distance, second, third = distances[0], distances[1], distances[2]
    for i in range(held):
        distances[kept], places[kept] = distance, places[i]
        kept += U(distance <= high)
        if within > count and distance == high:  # Too many tie for the last place.
            kept, within = kept - U(1), within - U(1)
        distance, second, third = second, third, distances[i + U(3)]  # Early, so that no store waits.
    return high


@inlined
def _added(total: float, gap: float, power: float) -> float:
    """A total with one more column's gap: added as a square or as a size, or for an infinite power the larger."""
    size = abs(gap)
    return (
        total + gap * gap
        if power == 2.0
        else total + size
        if power == 1.0
        else size
        if size > total
        else total
    )


@inner
def _measure(columns: Any, start: Any, size: Any, query: Any, power: float, totals: Any) -> None:
    """Fill `totals` for a leaf's points. Taking two columns at a time halves the passes over it."""
    n_columns = U(columns.shape[0])
    for i in range(size):
        totals[i] = _added(0.0, query[0] - columns[0, start + i], power) if n_columns & U(1) else 0.0
    for j in range(n_columns & U(1), n_columns, U(2)):
        x, z = query[j], query[j + U(1)]
        for i in range(size):
            total = _added(totals[i], x - columns[j, start + i], power)
            totals[i] = _added(total, z - columns[j + U(1), start + i], power)


@kernel(_nrt=False)
def search(tree: Any, queries: Any, power: float, sorts: bool, work: Any, nearest: Any, found: Any) -> None:
    """Fill `found` with each query's nearest rows, and `nearest` with `sum(abs(gaps) ** power)` or the largest gap.

    Points within the `cutoff` are collected as they come, and cut back to the nearest only now and then.
    """
    columns, rows, nodes, boxes = tree
    stack, bounds, totals, distances, places = work
    count = U(nearest.shape[1])
    for q in range(U(queries.shape[0])):
        stack[0], bounds[0], top = 0, 0.0, U(1)
        cutoff, held, room = np.inf, U(0), count
        while top:
            top -= U(1)
            if bounds[top] >= cutoff:
                continue
            start, size, left = nodes[stack[top], START], U(nodes[stack[top], STOP]), nodes[stack[top], LEFT]
            if left:  # Stack both children with the distances to their boxes, the nearer on top.
                one = other = 0.0
                for j in range(U(columns.shape[0])):
                    x = queries[q, j]
                    one = _added(one, x - min(max(x, boxes[left, 0, j]), boxes[left, 1, j]), power)
                    other = _added(
                        other, x - min(max(x, boxes[left + U(1), 0, j]), boxes[left + U(1), 1, j]), power
                    )
                is_nearer = U(one <= other)
                stack[top], stack[top + U(1)] = left + is_nearer, left + U(1) - is_nearer
                bounds[top], bounds[top + U(1)] = max(one, other), min(one, other)
                top += U(2)
                continue
            size -= start
            _measure(columns, start, size, queries[q], power, totals)
            # Mark the points within the cutoff as bits, 64 at a time, which takes no branch for those outside.
            for word in range((size + U(63)) >> U(6)):
                bits, base = U(0), word << U(6)
                for i in range(min(U(64), size - base)):
                    bits |= U(totals[base + i] < cutoff) << i
                while bits:
                    hit = base + U(trailing_zeros(bits))
                    distances[held], places[held] = totals[hit], start + hit
                    bits, held = bits & (bits - U(1)), held + U(1)
            if held >= room:
                cutoff, held, room = (
                    _select(distances, places, held, count),
                    count,
                    count + (count >> U(1)) + U(1),
                )
        if held < count:  # The distances overflow.
            continue
        _select(distances, places, held, count)
        for i in range(count):  # A neighbour's rank is the number of those nearer.
            rank = U(0) if sorts else i
            for j in range(count * U(sorts)):
                rank += U((distances[j] < distances[i]) | ((distances[j] == distances[i]) & (j < i)))
            nearest[q, rank], found[q, rank] = distances[i], rows[places[i]]
