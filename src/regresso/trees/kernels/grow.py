"""The loops that grow one tree of any size, by keeping the rows of each node together.

Loops over rows read each bin up to `AHEAD` rows early, so that no store waits for the loads that give its address.

The kernels allocate nothing. `Grower` gives them these arrays:

- `rows`: the training rows, ordered so that each node's are together.
- `lanes`: for each place in `rows`, that row as four lanes, ready to be added to a histogram.
- `scratch`: one column's histogram, which is cleared after each use.
- `placing` and `listing`: what `placing_memory` and `listing_memory` describe.
- `pool`: for a sparse table, the histogram that `Entries` describes; otherwise empty.
- `nodes` and `stats`: each node's whole and real numbers. `frontier` lists the leaves that could be split.
- `levels`: those that go left at each split by level.

A monotone tree also has `signs`, one for each column, and `bounds`, the least and greatest value of each node. A split
on a signed column gives its children bounds that meet between their values, so that every leaf on one side is
at most every leaf on the other, however the tree is pruned. Both are None otherwise, and Numba compiles their code out.

So it does for `criterion`, which is None for the squared error of one target. Any other loss is scored from the rows,
in the arrays that `Criterion` describes, and the histograms only list and count the bins. SQUARES is then that loss,
and MEAN the first target's value. Such a tree always has `signs` and `bounds`, so that it is compiled only once.
"""

from typing import Any

import numpy as np

from regresso.runtime.jit import U, inlined, inner, kernel
from regresso.trees.kernels.cuts import best_cut, node_totals, try_column, within
from regresso.trees.kernels.layout import (
    COLUMN,
    COUNT,
    CUT,
    DEPTH,
    GAIN,
    LEFT,
    LEVELS,
    MASS,
    MEAN,
    MISSING_RIGHT,
    SLOT,
    SQUARES,
    START,
    STOP,
    SUM,
    THRESHOLD,
    TIE,
    WEIGHT,
    add_lanes,
    clear_lanes,
    copy_lanes,
    subtract_lanes,
)
from regresso.trees.kernels.listing import list_histogram, list_rows
from regresso.trees.kernels.losses import describe, tally
from regresso.trees.splits import LARGEST

# The constants of Knuth's linear congruential generator, which draws the columns to try.
MULTIPLIER = 6364136223846793005
INCREMENT = 1442695040888963407
AHEAD = 4
# In a monotone tree, this many passes over a split's rows improve the bound between its sides.
BOUND_STEPS = 2
# A column's bins are listed from its histogram if they are this few, plus one for each of the node's rows. A histogram
# that is already filled may have more for each.
FEW_BINS, MOST_BINS_PER_ROW = 16, 8


@inlined
def _load(
    rows: Any, start: Any, stop: Any, y: Any, weights: Any, lanes: Any, stats: Any, criterion: Any, at: Any
) -> float:
    """Put a node's rows in `lanes` and its sums in `stats`. Returns what one level of pure noise would gain."""
    first = y[rows[start]]  # Squares are taken about one of the targets, so that they do not cancel.
    total = mass = squares = squared_weights = 0.0
    for i in range(start, stop):
        weight, target = weights[rows[i]], y[rows[i]]
        lanes[i, SUM], lanes[i, WEIGHT] = weight * target, weight
        deviation = weight * (target - first)
        total += deviation
        mass += weight
        squares += deviation * (target - first)
        squared_weights += weight * weight
    squares -= total * total / mass
    stats[MEAN], stats[MASS], stats[SQUARES], stats[GAIN] = first + total / mass, mass, squares, -1.0
    if criterion is not None:
        stats[SQUARES] = squares = describe(criterion, rows, start, stop, weights, at)
        stats[MEAN] = criterion.centres[0]
    return squares / mass * squared_weights / mass


@inner
def _add_rows(codes: Any, rows: Any, start: Any, stop: Any, lanes: Any, table: Any) -> None:
    """Add rows to a column's histogram."""
    code, b, c, d = (
        codes[rows[start]],
        codes[rows[start + U(1)]],
        codes[rows[start + U(2)]],
        codes[rows[start + U(3)]],
    )
    for i in range(start, stop):
        add_lanes(table, code, lanes, i)
        code, b, c, d = b, c, d, codes[rows[i + U(AHEAD)]]


@inner
def _update(
    histogram: Any,
    subtrahend: Any,
    bins: Any,
    columns: Any,
    rows: Any,
    start: Any,
    stop: Any,
    lanes: Any,
) -> None:
    """Subtract one histogram of all columns from another, and add the rows `start:stop`.

    A smaller child subtracts its own, which clears it, and adds its rows. The larger one subtracts the smaller's
    from their parent's, and adds no rows.
    """
    codes, offsets, _, _, _ = bins
    for i in range(columns.size):
        for code in range(U(offsets[columns[i]]), U(offsets[columns[i] + 1])):
            subtract_lanes(histogram, code, subtrahend, code)
    odd = columns.size & 1
    if odd:
        _add_rows(codes[columns[0]], rows, start, stop, lanes, histogram[offsets[columns[0]] :])
    # Two columns at a time share the loads of a row, and overlap their waits on a busy bin.
    for at in range(odd, columns.size, 2):
        one, table = codes[columns[at]], histogram[offsets[columns[at]] :]
        other, other_table = codes[columns[at + 1]], histogram[offsets[columns[at + 1]] :]
        row, ahead = rows[start], rows[start + U(1)]
        code, other_code, c, d = one[row], other[row], one[ahead], other[ahead]
        for i in range(start, stop):
            ahead = rows[i + U(2)]
            add_lanes(table, code, lanes, i)
            add_lanes(other_table, other_code, lanes, i)
            code, other_code, c, d = c, d, one[ahead], other[ahead]


@inner
def _pool_rows(entries: Any, rows: Any, start: Any, stop: Any, lanes: Any, pool: Any, clears: bool) -> None:
    """Add rows to the cells of `pool` that their `Entries` name, or clear those cells again."""
    starts, cells, _ = entries
    for i in range(start, stop):
        for entry in range(starts[rows[i]], starts[rows[i] + U(1)]):
            if clears:
                clear_lanes(pool, cells[entry], lanes, i)
            else:
                add_lanes(pool, cells[entry], lanes, i)


@inlined
def _beyond(rows: Any, y: Any, weights: Any, node: Any, level: float, side: float) -> tuple[float, float]:
    """The weighted sum of a node's targets that are above `level`, or below it if `side` is -1, and their weight."""
    total = mass = 0.0
    for i in range(U(node[START]), U(node[STOP])):
        weight = weights[rows[i]] * (side * (y[rows[i]] - level) > 0.0)
        total += weight * y[rows[i]]
        mass += weight
    return total, mass


@inner
def _pass_bounds(
    rows: Any,
    y: Any,
    weights: Any,
    nodes: Any,
    bounds: Any,
    parent: Any,
    sign: int,
    criterion: Any,
) -> None:
    """Give a node's two children their bounds.

    Under a `sign` they meet between the children's values. From the midpoint, Newton steps move towards the level
    that the targets on both sides overshoot least, in squares. Under another `criterion` they meet midway.
    """
    left = nodes[parent, LEFT]
    for child in range(left, left + 2):
        bounds[child, 0], bounds[child, 1] = bounds[parent, 0], bounds[parent, 1]
    if not sign:
        return
    lower, upper = left + (sign < 0), left + (sign > 0)
    if criterion is not None:
        for child in range(left, left + 2):
            describe(criterion, rows, U(nodes[child, START]), U(nodes[child, STOP]), weights, child)
        level = criterion.values[lower, 0] / 2 + criterion.values[upper, 0] / 2
        bounds[lower, 1] = bounds[upper, 0] = within(level, bounds[parent])
        return
    total, mass = _beyond(rows, y, weights, nodes[lower], -np.inf, 1.0)
    other_total, other_mass = _beyond(rows, y, weights, nodes[upper], np.inf, -1.0)
    values = within(total / mass, bounds[parent]), within(other_total / other_mass, bounds[parent])
    level = values[0] / 2 + values[1] / 2
    for _ in range(BOUND_STEPS):
        total, mass = _beyond(rows, y, weights, nodes[lower], level, 1.0)
        other_total, other_mass = _beyond(rows, y, weights, nodes[upper], level, -1.0)
        if mass + other_mass:
            level = within((total + other_total) / (mass + other_mass), values)
    bounds[lower, 1] = bounds[upper, 0] = within(level, bounds[parent])


@inner
def _choose_split(
    bins: Any,
    columns: Any,
    rows: Any,
    node: Any,
    stats: Any,
    noise: float,
    limits: Any,
    work: Any,
    histogram: Any,
    signs: Any,
    room: Any,
    criterion: Any,
) -> None:
    """Write a node's best split into it."""
    codes, offsets, ranges, categorical, entries = bins
    lanes, scratch, placing, listing, random_state, pool = work
    occupied = listing[0]
    _, _, min_leaf, min_mass, _, _, tries = limits
    start, stop, squares = U(node[START]), U(node[STOP]), stats[SQUARES]
    n_rows = np.int64(stop - start)
    totals = node_totals(node, stats, min_leaf, min_mass, room)
    best = -squares
    tie = TIE * squares
    tried = 0
    n_columns = U(columns.size)
    n_bins = offsets[columns.size]
    if pool.size:
        histogram = pool
        _pool_rows(entries, rows, start, stop, lanes, pool, np.bool_(False))
    for at in range(n_columns):
        if tries:  # One step of a Fisher-Yates shuffle.
            random_state[0] = random_state[0] * U(MULTIPLIER) + U(INCREMENT)
            drawn = at + ((random_state[0] >> U(32)) * (n_columns - at) >> U(32))
            columns[at], columns[drawn] = columns[drawn], columns[at]
        column = columns[at]
        if pool.size:
            if not pool[n_bins + column, COUNT]:
                continue
            # The commonest bin holds all the node's rows, less those that have an entry in this column.
            copy_lanes(pool, entries[2][column], pool, n_bins + columns.size)
            subtract_lanes(pool, entries[2][column], pool, n_bins + column)
        base, size = offsets[column], offsets[column + 1] - offsets[column]
        table = histogram[base : base + size] if histogram.size else scratch[:size]
        # Few columns beat the best so far, and that shows without gathering their bins.
        is_plain = (histogram.size > 0) & (pool.size == 0) & (not categorical[column])
        if (
            is_plain
            and not table[0, COUNT]
            and not best_cut(table, U(1), U(size - 1), totals, best, tie, signs, column, criterion)[2]
        ):
            continue
        if size > FEW_BINS + n_rows * (MOST_BINS_PER_ROW if histogram.size else 1):
            count = list_rows(codes[column], size, rows, start, stop, lanes, placing, occupied)
        else:
            if not histogram.size:
                _add_rows(codes[column], rows, start, stop, lanes, table)
            count = list_histogram(table, occupied, not histogram.size)
        if count < U(2):
            continue
        if criterion is not None:
            tally(criterion, codes[column], rows, start, stop, occupied, count)
        best = try_column(
            (offsets, ranges, categorical),
            column,
            listing,
            count,
            node,
            stats,
            totals,
            (best, -squares, tie, noise, 0.0),
            signs,
            criterion,
        )
        tried += 1
        if tried == tries or best + tie >= squares:  # Nothing beats a split that leaves no error.
            break
    if pool.size:
        _pool_rows(entries, rows, start, stop, lanes, pool, np.bool_(True))


@inlined
def _partition(codes: Any, rows: Any, node: Any, levels: Any, listed: Any, spare: Any) -> Any:
    """Move the left child's rows to the front, keeping both sides in order. Returns where the right starts."""
    start, stop = U(node[START]), U(node[STOP])
    for i in range(U(levels.size)):
        listed[levels[i]] = 1
    # Where missing values go right, bin 0 wraps round to the largest number.
    left, right, shift = start, U(0), U(node[MISSING_RIGHT])
    cut = U(node[CUT]) - shift
    code, b, c, d = (
        codes[rows[start]],
        codes[rows[start + U(1)]],
        codes[rows[start + U(2)]],
        codes[rows[start + U(3)]],
    )
    for i in range(start, stop):
        goes_left = U(listed[code]) if levels.size else U(U(code) - shift <= cut)
        code, b, c, d = b, c, d, codes[rows[i + U(AHEAD)]]
        rows[left] = spare[right] = rows[i]
        left += goes_left
        right += U(1) - goes_left
    for i in range(right):
        rows[left + i] = spare[i]
    for i in range(U(levels.size)):
        listed[levels[i]] = 0
    return left


@kernel(_nrt=False)
def grow(
    bins: Any,
    columns: Any,
    rows: Any,
    y: Any,
    weights: Any,
    limits: Any,
    work: Any,
    store: Any,
    histograms: Any,
    signs: Any,
    bounds: Any,
    criterion: Any,
) -> tuple[int, int]:
    """Grow a tree into `store`, whose first node is ready. Returns the number of nodes and of `levels` used.

    The second is -1 if `levels` is too short. If there are `histograms`, one for each leaf, the larger child's is
    found by subtracting its sibling's from its parent's.
    """
    codes, _, _, categorical, _ = bins
    max_depth, max_leaves, _, _, min_split, min_gain, _ = limits
    nodes, stats, frontier, levels, listed, spare = store
    lanes, _, _, (_, _, _, pending), _, _ = work
    count = 1
    smaller = larger = 0  # The two newest nodes. At first both are the root.
    waiting = 0  # The length of `frontier`.
    used = 0
    while True:
        leaves, node = (count + 1) >> 1, nodes[larger]
        may_split = (
            (leaves < max_leaves) & (node[DEPTH] < max_depth) & (node[STOP] - node[START] >= min_split)
        )
        for turn in range(1 + (count > 1)):
            at = larger if turn else smaller
            node, node_stats, histogram = nodes[at], stats[at], lanes[:0]
            start, stop = U(node[START]), U(node[STOP])
            noise = _load(rows, start, stop, y, weights, lanes, node_stats, criterion, at)
            if may_split and histograms.size:
                if not turn:
                    node[SLOT] = leaves - 1
                histogram = histograms[node[SLOT]]
                _update(
                    histogram,
                    histograms[leaves - 1],
                    bins,
                    columns,
                    rows,
                    start,
                    start if turn else stop,
                    lanes,
                )
            if may_split & (node_stats[SQUARES] > 0.0) & (node[STOP] - node[START] >= min_split):
                room = (-np.inf, np.inf) if bounds is None else (bounds[at, 0], bounds[at, 1])
                _choose_split(
                    bins,
                    columns,
                    rows,
                    node,
                    node_stats,
                    noise,
                    limits,
                    work,
                    histogram,
                    signs,
                    room,
                    criterion,
                )
                frontier[waiting] = at
                waiting += node_stats[GAIN] >= min_gain
            if bounds is not None:
                value = within(node_stats[MEAN], bounds[at])
                if criterion is None:
                    node_stats[SQUARES] += node_stats[MASS] * (value - node_stats[MEAN]) ** 2
                node_stats[MEAN] = value
        if not waiting or leaves >= max_leaves:
            return count, used
        waiting -= 1
        if max_leaves < nodes[0, STOP]:  # Leaves are rationed, so the best split goes first.
            for i in range(waiting):
                if stats[frontier[i], GAIN] > stats[frontier[waiting], GAIN]:
                    frontier[i], frontier[waiting] = frontier[waiting], frontier[i]
        parent, listed_from = nodes[frontier[waiting]], used
        if categorical[parent[COLUMN]]:
            parent[CUT] = used
            used += parent[LEVELS]
            if used > levels.size:
                return count, -1
            for i in range(listed_from, used):
                levels[i] = pending[parent[START] + i - listed_from]
        middle = np.int64(
            _partition(codes[parent[COLUMN]], rows, parent, levels[listed_from:used], listed, spare)
        )
        if criterion is not None:
            for target in range(criterion.ranked.shape[0]):
                ranked = criterion.ranked[target]
                _partition(codes[parent[COLUMN]], ranked, parent, levels[listed_from:used], listed, spare)
        for at in range(count, count + 2):
            node = nodes[at]
            node[DEPTH], node[SLOT], node[LEFT] = parent[DEPTH] + 1, parent[SLOT], 0
            node[START], node[STOP] = (parent[START], middle) if at == count else (middle, parent[STOP])
        is_right_smaller = parent[STOP] - middle < middle - parent[START]
        parent[LEFT], smaller, larger = count, count + is_right_smaller, count + 1 - is_right_smaller
        count += 2
        if bounds is not None:
            split = frontier[waiting]
            sign = signs[parent[COLUMN]] * (stats[split, THRESHOLD] < LARGEST)
            _pass_bounds(rows, y, weights, nodes, bounds, split, sign, criterion)
