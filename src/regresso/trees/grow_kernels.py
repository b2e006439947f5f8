"""The loops that grow one tree.

A histogram has a row of four lanes for each bin: the weighted sum of the targets, the weight, the number of
rows, and one spare, which holds the bin's number once the occupied bins are gathered into a list.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from regresso.linalg.jit import kernel
from regresso.trees.nodes import LARGEST

SUM, WEIGHT, COUNT, BIN = range(4)
# The fields of a node. Its rows are `rows[START:STOP]`; its right child follows its left.
START, STOP, DEPTH, SLOT, LEFT, COLUMN, CUT, MISSING_RIGHT, LEVELS = range(9)
MEAN, MASS, GAIN, THRESHOLD = range(4)
# Gains closer than this share of a node's sum of squares are tied, so that rounding never picks a split.
TIE = 1e-12
U = np.uint64  # An unsigned index needs no check for wrapping around.


@intrinsic
def _add_lanes(_: Any, table: Any, row: Any, source: Any, source_row: Any) -> Any:
    """`table[row] += source[source_row]` as one vector operation, which the compiler does not find itself."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def address(at: int) -> Any:
            data = context.make_array(signature.args[at])(context, builder, arguments[at]).data
            lanes = builder.bitcast(data, ir.VectorType(ir.DoubleType(), 4).as_pointer())
            return builder.gep(lanes, [arguments[at + 1]])

        total = builder.fadd(builder.load(address(0), align=8), builder.load(address(2), align=8))
        builder.store(total, address(0), align=8)

    return types.void(table, types.uint64, source, types.uint64), build


inner = kernel(no_cpython_wrapper=True, _nrt=False)  # Counting references costs more than a small node.


@inner
def _load(
    rows: Any, start: int, stop: int, y: Any, weights: Any, lanes: Any
) -> tuple[float, float, float, float]:
    """Put a node's rows in `lanes`. Returns their mean, weight, sum of squares and the noise in a level's gain."""
    first = y[rows[start]]
    total = mass = squares = heavy = 0.0
    for i in range(U(start), U(stop)):
        weight, target = weights[rows[i]], y[rows[i]]
        lanes[i, SUM], lanes[i, WEIGHT], lanes[i, COUNT], lanes[i, BIN] = weight * target, weight, 1.0, 0.0
        pull = weight * (target - first)
        total += pull
        mass += weight
        squares += pull * (target - first)
        heavy += weight * weight
    squares = max(squares - total * total / mass, 0.0)
    return first + total / mass, mass, squares, squares / mass * heavy / mass


@inner
def _gather_rows(
    codes: Any, rows: Any, start: int, stop: int, lanes: Any, scratch: Any, seen: Any, found: Any
) -> int:
    """List a column's occupied bins in `found`. Marking them saves a small node from visiting every bin."""
    if stop - start > 64 * len(seen):
        for i in range(U(start), U(stop)):
            _add_lanes(scratch, U(codes[rows[i]]), lanes, i)
        seen[:] = ~U(0)
    else:
        for i in range(U(start), U(stop)):
            code = U(codes[rows[i]])
            _add_lanes(scratch, code, lanes, i)
            seen[code >> U(6)] |= U(1) << (code & U(63))
    count = U(0)
    for word in range(U(len(seen))):
        bits, seen[word] = seen[word], U(0)
        while bits:
            code = U(word) * U(64) + U(trailing_zeros(bits))
            bits &= bits - U(1)
            for lane in range(4):
                found[count, lane], scratch[code, lane] = scratch[code, lane], 0.0
            found[count, BIN] = np.int64(code)
            count += U(found[count, COUNT] > 0)
    return np.int64(count)  # type: ignore[return-value]


@inner
def _gather_histogram(histogram: Any, found: Any) -> int:
    count = U(0)
    for code in range(len(histogram)):
        for lane in range(3):
            found[count, lane] = histogram[code, lane]
        found[count, BIN] = code
        count += U(histogram[code, COUNT] > 0)
    return np.int64(count)  # type: ignore[return-value]


@inner
def _fill_histogram(
    codes: Any, offsets: Any, columns: Any, rows: Any, start: int, stop: int, lanes: Any, histogram: Any
) -> None:
    for column in columns:
        histogram[offsets[column] : offsets[column + 1]] = 0.0
    # Two columns at a time share the loads of a row, and overlap their waits on a busy bin.
    for at in range(0, len(columns) - 1, 2):
        one, other = codes[columns[at]], codes[columns[at + 1]]
        base, other_base = U(offsets[columns[at]]), U(offsets[columns[at + 1]])
        for i in range(U(start), U(stop)):
            code, other_code = U(one[rows[i]]), U(other[rows[i]])
            _add_lanes(histogram, base + code, lanes, i)
            _add_lanes(histogram, other_base + other_code, lanes, i)
    if len(columns) % 2:
        one, base = codes[columns[-1]], U(offsets[columns[-1]])
        for i in range(U(start), U(stop)):
            _add_lanes(histogram, base + U(one[rows[i]]), lanes, i)


@inner
def _sort_levels(found: Any, count: int, mean: float, prior: float, keys: Any) -> None:
    """Order levels by their mean, drawn towards the node's by the weight `prior`: a Shell sort."""
    for i in range(count):
        keys[i] = (found[i, SUM] - mean * found[i, WEIGHT]) / (found[i, WEIGHT] + prior)
    gap = count
    while gap > 1:
        gap = max(1, gap * 5 // 11)
        for i in range(gap, count):
            while i >= gap and keys[i - gap] > keys[i]:
                keys[i], keys[i - gap] = keys[i - gap], keys[i]
                for lane in range(4):
                    found[i, lane], found[i - gap, lane] = found[i - gap, lane], found[i, lane]
                i -= gap


@inner
def _best_cut(
    found: Any,
    first: int,
    stop: int,
    node: tuple[float, float, float],
    min_leaf: float,
    min_mass: float,
    best: float,
    tie: float,
) -> tuple[float, int, float]:
    """The gain of the best cut of `found[first:stop]` if it beats `best`, its last bin and its left weight."""
    mean, mass, n_rows = node
    total = weight = count = left_mass = 0.0
    cut, bar = -1, (best + tie) / mass
    for i in range(U(first), U(stop)):
        total += found[i, SUM] - mean * found[i, WEIGHT]
        weight += found[i, WEIGHT]
        count += found[i, COUNT]
        balance = weight * (mass - weight)
        if total * total > bar * balance and (
            min(count, n_rows - count) >= min_leaf and min(weight, mass - weight) >= min_mass
        ):
            best, cut, left_mass = total * total * mass / balance, np.int64(i), weight  # type: ignore[assignment]
            bar = (best + tie) / mass
    return best, cut, left_mass


@inner
def _choose_split(
    bins: Any,
    columns: Any,
    rows: Any,
    node: Any,
    facts: Any,
    squares: float,
    noise: float,
    limits: Any,
    work: Any,
    histogram: Any,
) -> None:
    """Write a node's best split into it. The levels that go left are kept in `pending`, beside its rows."""
    codes, offsets, ranges, categorical = bins
    lanes, scratch, seen, found, keys, pending, state = work
    _, _, min_leaf, min_mass, _, _, tries, level_prior = limits
    start, stop, mass = node[START], node[STOP], facts[MASS]
    whole, min_mass = (facts[MEAN], mass, float(stop - start)), max(min_mass, 1e-13 * mass)
    best, tie, tried = -squares, TIE * squares, 0
    for at in range(len(columns)):
        if tries < len(columns):
            if tried >= tries:
                break
            state[0] = state[0] * U(6364136223846793005) + U(1442695040888963407)
            drawn = at + np.int64(((state[0] >> U(32)) * U(len(columns) - at)) >> U(32))
            columns[at], columns[drawn] = columns[drawn], columns[at]
        column = columns[at]
        base, size = offsets[column], offsets[column + 1] - offsets[column]
        if len(histogram):
            count = _gather_histogram(histogram[base : base + size], found)
        else:
            count = _gather_rows(
                codes[column], rows, start, stop, lanes, scratch, seen[: (size + 63) // 64], found
            )
        if count < 2:
            continue
        tried += 1
        if categorical[column]:
            _sort_levels(found, count, facts[MEAN], level_prior * mass / (stop - start), keys)
        # Dividing k levels of pure noise gains about 2k / pi variances, and a cut in a number about three.
        luck = 0.64 * max(count - 5, 0) * noise if categorical[column] else 0.0
        has_missing = not categorical[column] and found[0, BIN] == 0
        for first in range(
            1 + has_missing
        ):  # Missing values go left with the first bin, or right without it.
            gain, cut, left_mass = _best_cut(
                found, first, count, whole, min_leaf, min_mass, -squares if luck else best, tie
            )
            score = max(gain - luck, 1e-3 * gain)
            if cut < 0 or (luck and score <= best + tie):
                continue
            best, facts[GAIN], node[COLUMN] = score, gain, column
            node[MISSING_RIGHT] = first if has_missing else left_mass <= mass * (0.5 + TIE)
            if categorical[column]:
                # The lighter side is listed and goes left, so levels that this node never met join the heavier.
                low, high = (0, cut + 1) if node[MISSING_RIGHT] else (cut + 1, count)
                node[LEVELS], node[MISSING_RIGHT] = high - low, 1
                for i in range(low, high):
                    pending[start + i - low] = np.int64(found[i, BIN])
                    node[MISSING_RIGHT] &= found[i, BIN] > 0
                continue
            node[CUT] = np.int64(found[cut, BIN])
            if node[CUT] == 0 or cut == count - 1:
                node[CUT], node[MISSING_RIGHT], facts[THRESHOLD] = size, 1, LARGEST
            else:
                below, above = ranges[base + node[CUT], 1], ranges[base + np.int64(found[cut + 1, BIN]), 0]
                middle = below / 2 + above / 2
                facts[THRESHOLD] = middle if middle < above else below


@inner
def _partition(
    codes: Any, rows: Any, node: Any, is_categorical: bool, pending: Any, listed: Any, spare: Any
) -> int:
    """Move the left child's rows to the front, keeping both sides in order. Returns where the right starts."""
    start, stop = node[START], node[STOP]
    left, right = U(start), U(0)
    levels = pending[start : start + node[LEVELS] * is_categorical]
    for code in levels:
        listed[code] = 1
    # Where missing values go right, bin 0 wraps round to the largest number.
    shift = U(node[MISSING_RIGHT])
    cut = U(node[CUT]) - shift
    for i in range(U(start), U(stop)):
        row = rows[i]
        goes_left = U(listed[codes[row]]) if is_categorical else U(U(codes[row]) - shift <= cut)
        rows[left] = spare[right] = row
        left += goes_left
        right += U(1) - goes_left
    for i in range(right):
        rows[left + U(i)] = spare[i]
    for code in levels:
        listed[code] = 0
    return np.int64(left)  # type: ignore[return-value]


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
) -> tuple[int, int]:
    """Grow a tree on `rows` into `store`, and return how many nodes it has and how much of `levels` it used.

    With `histograms`, one for each leaf, the larger child's is its parent's less its sibling's.
    """
    codes, offsets, _, categorical = bins
    max_depth, max_leaves, min_leaf, _, min_split, min_gain, _, _ = limits
    nodes, facts, frontier, levels, listed, spare = store
    lanes, pending = work[0], work[5]
    nodes[0] = 0
    nodes[0, STOP] = len(rows)
    count, fresh, waiting, used = 1, 0, 0, 0
    while True:
        leaves = (count + 1) // 2
        sizes = nodes[fresh, STOP] - nodes[fresh, START], nodes[count - 1, STOP] - nodes[count - 1, START]
        smaller = fresh + (sizes[1] < sizes[0])
        may_split = (
            leaves < max_leaves
            and nodes[fresh, DEPTH] < max_depth
            and max(sizes) >= max(min_split, 2 * min_leaf)
        )
        for turn in range(count - fresh):
            at = smaller if turn == 0 else 2 * fresh + 1 - smaller
            node, fact = nodes[at], facts[at]
            fact[MEAN], fact[MASS], squares, noise = _load(rows, node[START], node[STOP], y, weights, lanes)
            fact[GAIN], fact[THRESHOLD] = -1.0, 0.0
            histogram = lanes[:0]
            if len(histograms) and may_split:
                if turn == 0:
                    node[SLOT] = leaves - 1
                    _fill_histogram(
                        codes, offsets, columns, rows, node[START], node[STOP], lanes, histograms[leaves - 1]
                    )
                histogram, sibling = histograms[node[SLOT]], histograms[leaves - 1]
                for column in columns[: len(columns) * turn]:
                    for code in range(U(offsets[column]), U(offsets[column + 1])):
                        for lane in range(4):
                            histogram[code, lane] -= sibling[code, lane]
            if may_split and squares > 0 and node[STOP] - node[START] >= max(min_split, 2 * min_leaf):
                _choose_split(bins, columns, rows, node, fact, squares, noise, limits, work, histogram)
                if fact[GAIN] >= min_gain:
                    frontier[waiting] = at
                    waiting += 1
        if not waiting or leaves >= max_leaves:
            return count, used
        waiting -= 1
        if max_leaves < len(rows):  # Leaves are rationed, so the best split goes first.
            for i in range(waiting):
                if facts[frontier[i], GAIN] > facts[frontier[waiting], GAIN]:
                    frontier[i], frontier[waiting] = frontier[waiting], frontier[i]
        parent = nodes[frontier[waiting]]
        is_categorical = categorical[parent[COLUMN]]
        if is_categorical:
            if used + parent[LEVELS] > len(levels):
                return count, -1
            for i in range(parent[LEVELS]):
                levels[used + i] = pending[parent[START] + i]
            parent[CUT] = used
            used += parent[LEVELS]
        middle = _partition(codes[parent[COLUMN]], rows, parent, is_categorical, pending, listed, spare)
        parent[LEFT] = fresh = count
        count += 2
        for at in range(fresh, count):
            nodes[at] = 0
            nodes[at, DEPTH], nodes[at, SLOT] = parent[DEPTH] + 1, parent[SLOT]
        nodes[fresh, START], nodes[fresh, STOP] = parent[START], middle
        nodes[fresh + 1, START], nodes[fresh + 1, STOP] = middle, parent[STOP]


@kernel(_nrt=False)
def prune(left: Any, gains: Any, price: float, worth: Any, order: Any) -> int:
    """List, breadth first, the nodes of the subtree with the least `squared error + price * leaves`.

    `worth` becomes positive for those that stay split.
    """
    for at in range(len(left) - 1, -1, -1):
        worth[at] = max(gains[at] - price + worth[left[at]] + worth[left[at] + 1], 0.0) if left[at] else 0.0
    order[0], count, at = 0, 1, 0
    while at < count:
        if worth[order[at]] > 0:
            order[count], order[count + 1] = left[order[at]], left[order[at]] + 1
            count += 2
        at += 1
    return count
