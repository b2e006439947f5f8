"""The loops that grow one tree. They share a file because Numba's cache notices edits to no other.

A histogram has a row of four lanes for each bin: the weighted sum of the targets, the weight, the number of
rows, and one spare, which holds the bin's number once the occupied bins are gathered into a list.

Loops over rows read each bin up to `AHEAD` rows early, so that no store waits for the loads that give its address.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from regresso.runtime.jit import kernel
from regresso.trees.nodes import BY_LEVEL, LARGEST, LEAF

SUM, WEIGHT, COUNT, BIN = range(4)
# The fields of a node. Its rows are `rows[START:STOP]`; its right child follows its left.
START, STOP, DEPTH, SLOT, LEFT, COLUMN, CUT, MISSING_RIGHT, LEVELS = range(9)
MEAN, MASS, SQUARES, GAIN, THRESHOLD = range(5)
# Gains closer than this share of a node's sum of squares are tied, so that rounding never picks a split.
TIE = 1e-12
AHEAD = 4
U = np.uint64  # An unsigned index needs no check for wrapping around.
LANES = ir.VectorType(ir.DoubleType(), 4)


def _lanewise(operation: Any) -> Any:
    """`table[row] = operation(table[row], source[source_row])` on vectors, which the compiler does not find."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def address(at: int) -> Any:
            data = context.make_array(signature.args[at])(context, builder, arguments[at]).data
            return builder.gep(builder.bitcast(data, LANES.as_pointer()), [arguments[at + 1]])

        operands = (builder.load(address(at), align=8) for at in (0, 2))
        builder.store(operation(builder, *operands), address(0), align=8)

    return intrinsic(
        lambda _, table, row, source, source_row: (
            types.void(table, types.uint64, source, types.uint64),
            build,
        )
    )


_add = _lanewise(ir.IRBuilder.fadd)
_subtract = _lanewise(ir.IRBuilder.fsub)
_copy = _lanewise(lambda _, old, new: new)
_clear = _lanewise(lambda *_: ir.Constant(LANES, None))

inner = kernel(no_cpython_wrapper=True, _nrt=False)  # Counting references costs more than a small node.
inlined = kernel(
    no_cpython_wrapper=True, _nrt=False, forceinline=True
)  # So does passing dozens of arguments.


@inlined
def _load(rows: Any, start: Any, stop: Any, y: Any, weights: Any, lanes: Any, facts: Any) -> float:
    """Put a node's rows in `lanes` and its sums in `facts`. Returns the noise in a level's gain."""
    first = y[rows[start]]
    total = mass = squares = heavy = 0.0
    for i in range(start, stop):
        weight, target = weights[rows[i]], y[rows[i]]
        lanes[i, SUM], lanes[i, WEIGHT] = weight * target, weight
        pull = weight * (target - first)
        total += pull
        mass += weight
        squares += pull * (target - first)
        heavy += weight * weight
    squares -= total * total / mass
    facts[MEAN], facts[MASS], facts[SQUARES], facts[GAIN] = first + total / mass, mass, squares, -1.0
    return squares / mass * heavy / mass


@inner
def _add_rows(codes: Any, rows: Any, start: Any, stop: Any, lanes: Any, table: Any, seen: Any) -> Any:
    """Add rows to a column's histogram. Unless `seen` is empty, mark their bins there, and return its used words."""
    words = U(0)
    code, b, c, d = (
        codes[rows[start]],
        codes[rows[start + U(1)]],
        codes[rows[start + U(2)]],
        codes[rows[start + U(3)]],
    )
    for i in range(start, stop):
        _add(table, code, lanes, i)
        if seen.size:
            word = U(code) >> U(6)
            seen[word] |= U(1) << (code & U(63))
            words |= U(1) << (word & U(63))
        code, b, c, d = b, c, d, codes[rows[i + U(AHEAD)]]
    return words


@inner
def _update(
    histogram: Any,
    less: Any,
    bins: Any,
    columns: Any,
    rows: Any,
    start: Any,
    stop: Any,
    lanes: Any,
    seen: Any,
) -> None:
    """Take `less` from every column's histogram, which clears it if they are the same, and add some rows."""
    codes, offsets, _, _, _ = bins
    for i in range(columns.size):
        for code in range(U(offsets[columns[i]]), U(offsets[columns[i] + 1])):
            _subtract(histogram, code, less, code)
    odd = columns.size & 1
    if odd:
        _add_rows(codes[columns[0]], rows, start, stop, lanes, histogram[offsets[columns[0]] :], seen[:0])
    # Two columns at a time share the loads of a row, and overlap their waits on a busy bin.
    for at in range(odd, columns.size, 2):
        one, table = codes[columns[at]], histogram[offsets[columns[at]] :]
        other, other_table = codes[columns[at + 1]], histogram[offsets[columns[at + 1]] :]
        row, ahead = rows[start], rows[start + U(1)]
        code, other_code, c, d = one[row], other[row], one[ahead], other[ahead]
        for i in range(start, stop):
            ahead = rows[i + U(2)]
            _add(table, code, lanes, i)
            _add(other_table, other_code, lanes, i)
            code, other_code, c, d = c, d, one[ahead], other[ahead]


@inner
def _pool_rows(entries: Any, rows: Any, start: Any, stop: Any, lanes: Any, pool: Any, clears: bool) -> None:
    """Add rows to the cells of `pool` that their `Entries` name, or clear those cells again."""
    starts, cells, _ = entries
    for i in range(start, stop):
        for entry in range(starts[rows[i]], starts[rows[i] + U(1)]):
            if clears:
                _clear(pool, cells[entry], lanes, i)
            else:
                _add(pool, cells[entry], lanes, i)


@inlined
def _gather(table: Any, seen: Any, words: Any, found: Any, clears: bool) -> Any:
    """List the occupied bins in `found`. A small node has marked them, which spares it a visit to every bin."""
    count, size = U(0), U(table.shape[0])
    if not words:
        for base in range(U(0), size, U(64)):
            bits, word = U(0), U(base) >> U(6)
            for bit in range(U(64) if base + U(64) < size else size - base):
                bits |= U(table[base + bit, COUNT] > 0.0) << bit
            seen[word] = bits
            words |= U(1) << (word & U(63))
    for block in range((size + U(4095)) >> U(12)):
        rest = words
        while rest:
            word = (block << U(6)) + U(trailing_zeros(rest))
            rest &= rest - U(1)
            bits, seen[word] = seen[word], U(0)
            while bits:
                code = (word << U(6)) + U(trailing_zeros(bits))
                bits &= bits - U(1)
                _copy(found, count, table, code)
                if clears:
                    _clear(table, code, table, code)
                found[count, BIN] = np.int64(code)
                count += U(1)
    return count


@inner
def _sort(found: Any, keys: Any, low: Any, high: Any) -> None:
    """A Shell sort of `found[low:high]` by `keys`. The last row of `found` is spare."""
    gap, spare = high - low, U(found.shape[0] - 1)
    while gap > U(1):
        gap = (gap * U(5) + U(6)) // U(11)
        for i in range(low + gap, high):
            key = keys[i]
            _copy(found, spare, found, i)
            while i >= low + gap and keys[i - gap] > key:
                keys[i] = keys[i - gap]
                _copy(found, i, found, i - gap)
                i -= gap
            keys[i] = key
            _copy(found, i, found, spare)


@inlined
def _best_cut(
    found: Any, first: Any, stop: Any, node: Any, best: float, tie: float
) -> tuple[float, Any, float]:
    """The gain of the best cut of `found[first:stop]` if it beats `best`, its last bin and its left weight."""
    mean, mass, n_rows, min_leaf, min_mass = node
    total = weight = count = left_mass = 0.0
    cut, bar = first, (best + tie) / mass
    for i in range(first, stop):
        total += found[i, SUM] - mean * found[i, WEIGHT]
        weight += found[i, WEIGHT]
        count += found[i, COUNT]
        balance = weight * (mass - weight)
        if total * total > bar * balance and (
            (count >= min_leaf)
            & (n_rows - count >= min_leaf)
            & (weight >= min_mass)
            & (mass - weight >= min_mass)
        ):
            best, cut, left_mass = total * total * mass / balance, i, weight
            bar = (best + tie) / mass
    return best, cut, left_mass


@inner
def _choose_split(
    bins: Any,
    columns: Any,
    rows: Any,
    node: Any,
    facts: Any,
    noise: float,
    limits: Any,
    work: Any,
    histogram: Any,
) -> None:
    """Write a node's best split into it. The levels that go left are kept in `pending`, beside its rows."""
    codes, offsets, ranges, categorical, entries = bins
    lanes, scratch, seen, found, keys, pending, state, pool = work
    _, _, min_leaf, min_mass, _, _, tries, level_prior = limits
    start, stop, mean, mass, squares = U(node[START]), U(node[STOP]), facts[MEAN], facts[MASS], facts[SQUARES]
    n_rows = np.int64(stop - start)
    whole = mean, mass, float(n_rows), min_leaf, min_mass if min_mass > 1e-13 * mass else 1e-13 * mass
    best, tie, tried, n_columns = -squares, TIE * squares, 0, U(columns.size)
    totals = offsets[n_columns]
    if pool.size:
        histogram = pool
        _pool_rows(entries, rows, start, stop, lanes, pool, np.bool_(False))
    for at in range(n_columns):
        if tries:
            state[0] = state[0] * U(6364136223846793005) + U(1442695040888963407)
            drawn = at + ((state[0] >> U(32)) * (n_columns - at) >> U(32))
            columns[at], columns[drawn] = columns[drawn], columns[at]
        column = columns[at]
        if pool.size:
            if not pool[totals + column, COUNT]:
                continue
            _copy(
                pool, entries[2][column], pool, totals + columns.size
            )  # The commonest bin has what is left.
            _subtract(pool, entries[2][column], pool, totals + column)
        base, size, words = offsets[column], offsets[column + 1] - offsets[column], U(0)
        table = histogram[base : base + size] if histogram.size else scratch[:size]
        # Few columns beat the best so far, and that shows without gathering their bins.
        is_plain = (histogram.size > 0) & (pool.size == 0) & (not categorical[column])
        if is_plain and not table[0, COUNT] and not _best_cut(table, U(1), U(size - 1), whole, best, tie)[2]:
            continue
        if not histogram.size:
            words = _add_rows(
                codes[column], rows, start, stop, lanes, table, seen[: seen.size * (n_rows < size)]
            )
        count = _gather(table, seen, words, found, not histogram.size)
        if count < U(2):
            continue
        luck, has_missing = 0.0, found[0, BIN] == 0.0
        if categorical[column]:
            for i in range(count):  # Each level's mean is drawn towards the node's.
                keys[i] = (found[i, SUM] - mean * found[i, WEIGHT]) / (
                    found[i, WEIGHT] + level_prior * mass / n_rows
                )
            _sort(found, keys, U(0), count)
            # Dividing k levels of pure noise gains about 2k / pi variances, and a cut in a number about three.
            luck, has_missing = 0.64 * (count - 5.0) * noise * (count > U(5)), False
        for first in range(
            U(1 + has_missing)
        ):  # Missing values go left with the first bin, or right without it.
            gain, cut, left_mass = _best_cut(
                found, first, count - U(1) + first, whole, -squares if luck else best, tie
            )
            score = gain - luck if luck < 0.999 * gain else 1e-3 * gain
            if not left_mass or (luck and score <= best + tie):
                continue
            best, facts[GAIN], node[COLUMN] = score, gain, column
            node[MISSING_RIGHT] = first == U(1) if has_missing else left_mass <= mass * (0.5 + TIE)
            if categorical[column]:
                # The lighter side is listed and goes left, so levels that this node never met join the heavier.
                low, high = (U(0), cut + U(1)) if node[MISSING_RIGHT] else (cut + U(1), count)
                for i in range(low, high):
                    keys[i] = found[i, BIN]
                _sort(found, keys, low, high)
                for i in range(low, high):
                    pending[start + i - low] = np.int64(keys[i])
                node[LEVELS], node[MISSING_RIGHT] = high - low, keys[low] > 0.0
                continue
            node[CUT] = np.int64(found[cut, BIN])
            if not node[CUT] or cut + U(1) == count:
                node[CUT], node[MISSING_RIGHT], facts[THRESHOLD] = size, 1, LARGEST
            else:
                below, above = ranges[base + node[CUT], 1], ranges[base + np.int64(found[cut + U(1), BIN]), 0]
                middle = below / 2 + above / 2
                facts[THRESHOLD] = middle if middle < above else below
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
) -> tuple[int, int]:
    """Grow a tree into `store`, whose first node is ready. Returns the number of nodes and of `levels` used.

    With `histograms`, one for each leaf, the larger child's is its parent's less its sibling's.
    """
    codes, _, _, categorical, _ = bins
    max_depth, max_leaves, _, _, min_split, min_gain, _, _ = limits
    nodes, facts, frontier, levels, listed, spare = store
    lanes, _, seen, _, _, pending, _, _ = work
    count, smaller, larger, waiting, used = 1, 0, 0, 0, 0
    while True:
        leaves, node = (count + 1) >> 1, nodes[larger]
        may_split = (
            (leaves < max_leaves) & (node[DEPTH] < max_depth) & (node[STOP] - node[START] >= min_split)
        )
        for turn in range(1 + (count > 1)):
            at = larger if turn else smaller
            node, fact, histogram = nodes[at], facts[at], lanes[:0]
            start, stop = U(node[START]), U(node[STOP])
            noise = _load(rows, start, stop, y, weights, lanes, fact)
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
                    seen,
                )
            if may_split & (fact[SQUARES] > 0.0) & (node[STOP] - node[START] >= min_split):
                _choose_split(bins, columns, rows, node, fact, noise, limits, work, histogram)
                frontier[waiting] = at
                waiting += fact[GAIN] >= min_gain
        if not waiting or leaves >= max_leaves:
            return count, used
        waiting -= 1
        if max_leaves < nodes[0, STOP]:  # Leaves are rationed, so the best split goes first.
            for i in range(waiting):
                if facts[frontier[i], GAIN] > facts[frontier[waiting], GAIN]:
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
        for at in range(count, count + 2):
            node = nodes[at]
            node[DEPTH], node[SLOT], node[LEFT] = parent[DEPTH] + 1, parent[SLOT], 0
            node[START], node[STOP] = (parent[START], middle) if at == count else (middle, parent[STOP])
        is_right_smaller = parent[STOP] - middle < middle - parent[START]
        parent[LEFT], smaller, larger = count, count + is_right_smaller, count + 1 - is_right_smaller
        count += 2


@kernel(_nrt=False)
def flatten(
    nodes: Any,
    facts: Any,
    bins: Any,
    categorical: Any,
    scales: Any,
    worth: Any,
    order: Any,
    tree: Any,
    gains: Any,
) -> tuple[int, int]:
    """Write into `tree`, as `Nodes` stores it, the subtree with the least `squared error + price * leaves`.

    Returns the number of nodes and of levels written. `order` lists the nodes, and `gains` sums each column's.
    """
    centre, scale, price = scales
    splits, values, levels = tree
    for at in range(nodes.shape[0] - 1, -1, -1):
        left = nodes[at, LEFT]
        net = facts[at, GAIN] - price + worth[left] + worth[left + 1] if left else 0.0
        worth[at] = net if net > 0.0 else 0.0
    order[0], count, used, at = 0, 1, 0, 0
    while at < count:
        node, fact = nodes[order[at]], facts[order[at]]
        splits[at], values[at] = LEAF, centre + scale * fact[MEAN]
        if worth[order[at]]:
            column = node[COLUMN]
            splits[at], values[at] = 4 * column + node[MISSING_RIGHT], fact[THRESHOLD]
            order[count], order[count + 1] = node[LEFT], node[LEFT] + 1
            gains[column] += fact[GAIN]
            count += 2
            if categorical[column]:
                first, stop = node[CUT] + 1 - node[MISSING_RIGHT], node[CUT] + node[LEVELS]
                splits[at] += BY_LEVEL
                values[at], levels[used] = used, stop - first
                for i in range(first, stop):
                    levels[used + 1 + i - first] = bins[i] - 1
                used += 1 + stop - first
        at += 1
    return count, used
