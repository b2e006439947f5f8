"""The loops that grow one tree. They share a file because Numba's cache notices edits to no other.

A histogram has a row of four lanes for each bin: the weighted sum of the targets, the weight, the number of
rows, and one spare, which holds the bin's number once the occupied bins are gathered into a list.

Loops over rows read each bin up to `AHEAD` rows early, so that no store waits for the loads that give its address.

The kernels allocate nothing. `Grower` gives them these arrays:

- `rows`: the training rows, ordered so that each node's are together.
- `lanes`: for each place in `rows`, that row as four lanes, ready to be added to a histogram.
- `scratch`: one column's histogram, which is cleared after each use. `seen` has a bit for each of its bins.
- `occupied`: the list of a column's occupied bins, and `keys` to sort them by.
- `pool`: for a sparse table, the histogram that `Entries` describes; otherwise empty.
- `nodes` and `stats`: each node's whole and real numbers. `frontier` lists the leaves that could be split.
- `pending`: the levels of each leaf's best split, which move to `levels` when the split is made.

A monotone tree also has `signs`, one for each column, and `bounds`, the least and greatest value of each node. A split
on a signed column gives its children bounds that meet between their values, so that every leaf on one side is
at most every leaf on the other, however the tree is pruned. Both are None otherwise, and Numba compiles their code out.

So it does for `criterion`, which is None for the squared error of one target. Any other loss is scored from the rows,
in the arrays that `Criterion` describes, and the histograms only list and count the bins. SQUARES is then that loss,
and MEAN the first target's value. Such a tree always has `signs` and `bounds`, so that it is compiled only once.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from regresso.runtime.jit import kernel
from regresso.trees.criteria import ABSOLUTE, POISSON
from regresso.trees.nodes import BY_LEVEL, LARGEST, LEAF

SUM, WEIGHT, COUNT, BIN = range(4)
# The columns of `nodes`. A node's rows are `rows[START:STOP]`, its histogram is number SLOT, and its right child
# follows its LEFT. CUT is the last bin that goes left or, for a split by level, where its LEVELS bins are listed.
START, STOP, DEPTH, SLOT, LEFT, COLUMN, CUT, MISSING_RIGHT, LEVELS = range(9)
# The columns of `stats`. MASS is the total weight, and GAIN is what the best split takes off the sum of SQUARES.
MEAN, MASS, SQUARES, GAIN, THRESHOLD = range(5)
# The columns of a criterion's `links`.
BEFORE, AFTER = range(2)
# Gains closer than this share of a node's sum of squares are tied, so that rounding never picks a split.
TIE = 1e-12
# A side with less than this share of its node's weight could be rounding error, and is not split off.
LEAST_MASS_SHARE = 1e-13
# Dividing k levels of pure noise gains about 2k / pi variances. A cut in a number gains about three, as five levels
# do, so a column of levels is charged only for those beyond five.
GAIN_PER_LEVEL = 0.64
FREE_LEVELS = 5
# A split that gains no more than chance keeps this share of its gain, so it is taken only if there is no other.
LAST_RESORT = 1e-3
# Where most targets are equal, no cut moves a median and none gains anything. Taking the first would peel off one bin
# after another, so a cut is credited with this many ties, times the product of its sides' shares of the weight.
EVEN_CUT = 100.0
# The constants of Knuth's linear congruential generator, which draws the columns to try.
MULTIPLIER = 6364136223846793005
INCREMENT = 1442695040888963407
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

# On a small node, counting references would cost more than the work, and so would passing dozens of arguments.
inner = kernel(no_cpython_wrapper=True, _nrt=False)
inlined = kernel(no_cpython_wrapper=True, _nrt=False, forceinline=True)


@inner
def _describe(criterion: Any, rows: Any, start: Any, stop: Any, weights: Any, at: Any) -> float:
    """Fill in the `values`, `centres`, `terms` and `masses` of node number `at`, and return its loss."""
    y, terms, n_targets = criterion.y, criterion.terms, criterion.y.shape[1]
    loss = 0.0
    for target in range(n_targets):
        order = criterion.ranked[target] if criterion.kind == ABSOLUTE else rows
        first = y[order[start], target] if criterion.kind != POISSON else 0.0
        total = mass = 0.0
        is_constant = True
        for i in range(start, stop):
            total += weights[order[i]] * (y[order[i], target] - first)
            mass += weights[order[i]]
            is_constant &= y[order[i], target] == y[order[start], target]
        centre = y[order[start], target] if is_constant else first + total / mass
        if criterion.kind == ABSOLUTE:
            middle, below = start, weights[order[start]]
            while below < mass * (0.5 - TIE):
                middle += U(1)
                below += weights[order[middle]]
            # With exactly half of the weight on each side of a gap, the median is midway across it.
            beyond = middle + U(below <= mass * (0.5 + TIE))
            centre = y[order[middle], target] / 2 + y[order[beyond], target] / 2
        criterion.values[at, target] = criterion.centres[target] = centre
        for i in range(start, stop):
            weight, value = weights[order[i]], y[order[i], target]
            if criterion.kind == ABSOLUTE:
                terms[i, target], criterion.masses[i, target] = value - centre, weight
                loss += weight * abs(value - centre)
            elif criterion.kind == POISSON:
                terms[i, target] = weight * value
                loss += weight * ((value * np.log(value / centre) if value else 0.0) - (value - centre))
            else:
                terms[i, target] = weight * (value - centre)
                loss += terms[i, target] * (value - centre)
    return loss / n_targets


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
        stats[SQUARES] = squares = _describe(criterion, rows, start, stop, weights, at)
        stats[MEAN] = criterion.centres[0]
    return squares / mass * squared_weights / mass


@inner
def _add_rows(codes: Any, rows: Any, start: Any, stop: Any, lanes: Any, table: Any, seen: Any) -> Any:
    """Add rows to a column's histogram.

    Unless `seen` is empty, their bins are marked in it, and the result has a bit for each of its words in use.
    """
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
    subtrahend: Any,
    bins: Any,
    columns: Any,
    rows: Any,
    start: Any,
    stop: Any,
    lanes: Any,
    seen: Any,
) -> None:
    """Subtract one histogram of all columns from another, and add the rows `start:stop`.

    A smaller child subtracts its own, which clears it, and adds its rows. The larger one subtracts the smaller's
    from their parent's, and adds no rows.
    """
    codes, offsets, _, _, _ = bins
    for i in range(columns.size):
        for code in range(U(offsets[columns[i]]), U(offsets[columns[i] + 1])):
            _subtract(histogram, code, subtrahend, code)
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
def _gather(table: Any, seen: Any, words: Any, occupied: Any, clears: bool) -> Any:
    """List the bins that hold rows. A small node has marked them, which spares it a visit to every bin."""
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
                _copy(occupied, count, table, code)
                if clears:
                    _clear(table, code, table, code)
                occupied[count, BIN] = np.int64(code)
                count += U(1)
    return count


@inner
def _sort(occupied: Any, keys: Any, low: Any, high: Any) -> None:
    """A Shell sort of `occupied[low:high]` by `keys`. The last row of `occupied` is spare."""
    gap, spare = high - low, U(occupied.shape[0] - 1)
    while gap > U(1):
        gap = (gap * U(5) + U(6)) // U(11)
        for i in range(low + gap, high):
            key = keys[i]
            _copy(occupied, spare, occupied, i)
            while i >= low + gap and keys[i - gap] > key:
                keys[i] = keys[i - gap]
                _copy(occupied, i, occupied, i - gap)
                i -= gap
            keys[i] = key
            _copy(occupied, i, occupied, spare)


@inlined
def _tally(criterion: Any, codes: Any, rows: Any, start: Any, stop: Any, occupied: Any, count: Any) -> None:
    """Fill a column's `sums` or, for medians, list each bin's rows. A list ends in the node's number of rows."""
    sums, terms, heads, n_targets = criterion.sums, criterion.terms, criterion.heads, U(criterion.y.shape[1])
    if criterion.kind == ABSOLUTE:
        for target in range(n_targets):
            for i in range(count):
                heads[U(occupied[i, BIN]), target] = stop - start
            for i in range(stop - start):
                code = codes[criterion.ranked[target, start + i]]
                criterion.chain[i, target], heads[code, target] = heads[code, target], i
        return
    for i in range(count):
        for target in range(n_targets):
            sums[U(occupied[i, BIN]), target] = 0.0
    for i in range(start, stop):
        code = codes[rows[i]]
        for target in range(n_targets):
            sums[code, target] += terms[i, target]


@inner
def _level_keys(criterion: Any, start: Any, occupied: Any, count: Any, keys: Any) -> None:
    """Key the levels by their means or medians, in the target where those differ most."""
    offsets, widest = criterion.cuts[:, 0], -1.0
    for target in range(criterion.y.shape[1]):
        spread = 0.0
        for i in range(count):
            code, weight = U(occupied[i, BIN]), occupied[i, WEIGHT]
            if criterion.kind == ABSOLUTE:
                place, above = criterion.heads[code, target], 0.0
                while above < weight * (0.5 - TIE):
                    above += criterion.masses[start + place, target]
                    offsets[i], place = criterion.terms[start + place, target], criterion.chain[place, target]
            else:
                offsets[i] = criterion.sums[code, target] / weight
                offsets[i] -= criterion.centres[target] * (criterion.kind == POISSON)
            spread += weight * offsets[i] * offsets[i]
        if spread > widest:
            widest = spread
            for i in range(count):
                keys[i] = offsets[i]


@inlined
def _nth_bin(step: Any, side: Any, first: Any, count: Any) -> Any:
    """The place in `occupied` that is `step` from the left end, or for `side` 1 the right. `first` wraps round."""
    place = first + (count - U(1) - step if side else step)
    return place if place < count else U(0)


@inlined
def _score_means(criterion: Any, occupied: Any, first: Any, count: Any) -> None:
    """Fill `cuts` where a side's value is its mean. A Poisson side must have a positive one."""
    cuts, n_targets = criterion.cuts, U(criterion.y.shape[1])
    for cut in range(count):
        cuts[cut, 0] = 0.0
    for target in range(n_targets):
        centre = criterion.centres[target]
        # Each side is summed from its own end, so that a sum of zeros is exactly zero.
        for side in range(U(2)):
            total = weight = 0.0
            for step in range(count - U(1)):
                place = _nth_bin(step, side, first, count)
                total += criterion.sums[U(occupied[place, BIN]), target]
                weight += occupied[place, WEIGHT]
                offset = total / weight
                gain = total * offset
                if criterion.kind == POISSON:
                    gain = total * np.log(offset / centre) - weight * (offset - centre) if total else -np.inf
                    offset -= centre
                cut = count - U(2) - step if side else step
                cuts[cut, 0] += gain
                cuts[cut, U(1) + side] = offset


@inner
def _score_medians(
    criterion: Any, start: Any, stop: Any, occupied: Any, first: Any, count: Any, loss: float
) -> None:
    """Fill `cuts` where a side's value is its median. The node's own `loss` is a mean over the targets.

    A side starts as all the rows, in a ring sorted by target, and loses a bin at a time. Its median moves only a few
    links for each, so that no cut needs a sort or a search. Place `end` closes the ring.
    """
    cuts, links, end, n_targets = criterion.cuts, criterion.links, stop - start, U(criterion.y.shape[1])
    terms, masses = criterion.terms[start:stop], criterion.masses[start:stop]
    for cut in range(count):
        cuts[cut, 0] = loss * n_targets
    for target in range(n_targets):
        for side in range(U(2)):
            total = mass = total_below = mass_below = 0.0
            for i in range(end):
                links[i, AFTER], links[i + U(1), BEFORE] = i + U(1), i
                total += masses[i, target] * terms[i, target]
                mass += masses[i, target]
            links[end, AFTER], links[0, BEFORE] = 0, end
            middle = U(0)
            for step in range(count - U(1)):
                place = _nth_bin(step, U(1) - side, first, count)
                row = U(criterion.heads[U(occupied[place, BIN]), target])
                while row != end:
                    weight, before, after = masses[row, target], links[row, BEFORE], links[row, AFTER]
                    term = weight * terms[row, target]
                    total, mass = total - term, mass - weight
                    total_below -= term * (row < middle)
                    mass_below -= weight * (row < middle)
                    middle = U(after) if row == middle else middle
                    links[before, AFTER], links[after, BEFORE] = after, before
                    row = U(criterion.chain[row, target])
                half = mass * (0.5 - TIE)
                while links[middle, BEFORE] != end and (middle == end or mass_below >= half):
                    middle = U(links[middle, BEFORE])
                    total_below -= masses[middle, target] * terms[middle, target]
                    mass_below -= masses[middle, target]
                while links[middle, AFTER] != end and mass_below + masses[middle, target] < half:
                    total_below += masses[middle, target] * terms[middle, target]
                    mass_below += masses[middle, target]
                    middle = U(links[middle, AFTER])
                median, beyond = terms[middle, target], U(links[middle, AFTER])
                cut = step if side else count - U(2) - step
                cuts[cut, 0] -= total - 2 * total_below + median * (2 * mass_below - mass)
                is_even = beyond != end and mass_below + masses[middle, target] <= mass - half
                cuts[cut, U(1) + side] = median / 2 + terms[beyond, target] / 2 if is_even else median


@inlined
def _scored_gain(criterion: Any, cut: Any, room: Any, sign: int, least: float) -> float:
    """The gain in `cuts`, or `least`. It is minus infinity if a `sign` finds a side out of order or of `room`."""
    gain, left, right = criterion.cuts[cut, 0], criterion.cuts[cut, 1], criterion.cuts[cut, 2]
    is_inside = (room[0] <= left) & (left <= room[1]) & (room[0] <= right) & (right <= room[1])
    if gain == -np.inf or (sign and not is_inside) or sign * (right - left) < 0.0:
        return -np.inf
    gain /= criterion.y.shape[1]
    return gain if gain > least else least


@inlined
def _within(value: float, bounds: Any) -> float:
    return bounds[0] if value < bounds[0] else bounds[1] if value > bounds[1] else value


@inlined
def _bounded_gain(total: float, weight: float, mass: float, room: Any, sign: int) -> float:
    """The gain of a cut whose sides must keep within `room` of the node's mean, and in the order of `sign`.

    It never exceeds the free gain. It is minus infinity if the sides are out of order, or held at the same bound.
    """
    rest = mass - weight
    own, left, right = _within(0.0, room), _within(total / weight, room), _within(-total / rest, room)
    if sign * (right - left) < 0.0 or (left == right and total != 0.0):
        return -np.inf
    return left * (2 * total - left * weight) - right * (2 * total + right * rest) + own * own * mass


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
    steps: int,
    criterion: Any,
) -> None:
    """Give a node's two children their bounds.

    Under a `sign` they meet between the children's values. From the midpoint, Newton `steps` move towards the level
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
            _describe(criterion, rows, U(nodes[child, START]), U(nodes[child, STOP]), weights, child)
        level = criterion.values[lower, 0] / 2 + criterion.values[upper, 0] / 2
        bounds[lower, 1] = bounds[upper, 0] = _within(level, bounds[parent])
        return
    total, mass = _beyond(rows, y, weights, nodes[lower], -np.inf, 1.0)
    other_total, other_mass = _beyond(rows, y, weights, nodes[upper], np.inf, -1.0)
    values = _within(total / mass, bounds[parent]), _within(other_total / other_mass, bounds[parent])
    level = values[0] / 2 + values[1] / 2
    for _ in range(steps):
        total, mass = _beyond(rows, y, weights, nodes[lower], level, 1.0)
        other_total, other_mass = _beyond(rows, y, weights, nodes[upper], level, -1.0)
        if mass + other_mass:
            level = _within((total + other_total) / (mass + other_mass), values)
    bounds[lower, 1] = bounds[upper, 0] = _within(level, bounds[parent])


@inlined
def _best_cut(
    occupied: Any,
    first: Any,
    stop: Any,
    node: Any,
    best: float,
    tie: float,
    signs: Any,
    column: Any,
    criterion: Any,
) -> tuple[float, Any, float]:
    """The best cut of `occupied[first:stop]`: its gain, the place of its last bin, and the weight on its left.

    If no cut beats `best` by more than `tie`, that weight is zero.
    """
    mean, mass, n_rows, min_leaf, min_mass, room = node
    total = weight = count = left_mass = 0.0
    cut, cutoff = first, (best + tie) / mass
    for i in range(first, stop):
        total += occupied[i, SUM] - mean * occupied[i, WEIGHT]
        weight += occupied[i, WEIGHT]
        count += occupied[i, COUNT]
        # The gain is total² * mass / balance, which is compared without dividing.
        balance = weight * (mass - weight)
        if ((criterion is not None) | (total * total > cutoff * balance)) and (
            (count >= min_leaf)
            & (n_rows - count >= min_leaf)
            & (weight >= min_mass)
            & (mass - weight >= min_mass)
        ):
            gain = total * total * mass / balance
            if signs is not None:
                parts_missing = i == U(0) and occupied[0, BIN] == 0.0  # Missing values have no order to keep.
                sign = 0 if parts_missing else signs[column]
                if criterion is None:
                    gain = _bounded_gain(total, weight, mass, room, sign)
                else:
                    gain = _scored_gain(
                        criterion, i - first, room, sign, EVEN_CUT * tie * balance / (mass * mass)
                    )
                if gain <= best + tie:
                    continue
            best, cut, left_mass = gain, i, weight
            cutoff = (best + tie) / mass
    return best, cut, left_mass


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
    """Write a node's best split into it. The levels that go left are kept in `pending`, beside its rows."""
    codes, offsets, ranges, categorical, entries = bins
    lanes, scratch, seen, occupied, keys, pending, random_state, pool = work
    _, _, min_leaf, min_mass, _, _, tries, level_prior, _ = limits
    start, stop, mean, mass, squares = U(node[START]), U(node[STOP]), stats[MEAN], stats[MASS], stats[SQUARES]
    n_rows = np.int64(stop - start)
    least_mass = LEAST_MASS_SHARE * mass
    least_mass = min_mass if min_mass > least_mass else least_mass
    node_totals = mean, mass, float(n_rows), min_leaf, least_mass, (room[0] - mean, room[1] - mean)
    best = -squares
    tie = TIE * squares
    tried = 0
    n_columns = U(columns.size)
    # `pool` has a total for each of the table's columns, though `columns` may list only some of them.
    all_columns = offsets.size - 1
    totals = offsets[all_columns]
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
            if not pool[totals + column, COUNT]:
                continue
            # The commonest bin holds all the node's rows, less those that have an entry in this column.
            _copy(pool, entries[2][column], pool, totals + all_columns)
            _subtract(pool, entries[2][column], pool, totals + column)
        base, size = offsets[column], offsets[column + 1] - offsets[column]
        words = U(0)
        table = histogram[base : base + size] if histogram.size else scratch[:size]
        # Few columns beat the best so far, and that shows without gathering their bins.
        is_plain = (histogram.size > 0) & (pool.size == 0) & (not categorical[column])
        if (
            is_plain
            and not table[0, COUNT]
            and not _best_cut(table, U(1), U(size - 1), node_totals, best, tie, signs, column, criterion)[2]
        ):
            continue
        if not histogram.size:
            words = _add_rows(
                codes[column], rows, start, stop, lanes, table, seen[: seen.size * (n_rows < size)]
            )
        count = _gather(table, seen, words, occupied, not histogram.size)
        if count < U(2):
            continue
        chance_gain = 0.0
        has_missing = occupied[0, BIN] == 0.0
        if criterion is not None:
            _tally(criterion, codes[column], rows, start, stop, occupied, count)
        if categorical[column]:
            for i in range(count):  # Each level's mean is drawn towards the node's.
                keys[i] = (occupied[i, SUM] - mean * occupied[i, WEIGHT]) / (
                    occupied[i, WEIGHT] + level_prior * mass / n_rows
                )
            if criterion is not None:
                _level_keys(criterion, start, occupied, count, keys)
            _sort(occupied, keys, U(0), count)
            chance_gain = GAIN_PER_LEVEL * (count - float(FREE_LEVELS)) * noise * (count > U(FREE_LEVELS))
            has_missing = False  # Among levels, missing is one more.
        # Missing values are in the first bin. They go left if the search starts there, and right if it starts after.
        for first in range(U(1 + has_missing)):
            to_beat = -squares if chance_gain else best
            if criterion is not None:
                if criterion.kind == ABSOLUTE:
                    _score_medians(criterion, start, stop, occupied, first, count, squares)
                else:
                    _score_means(criterion, occupied, first, count)
            gain, cut, left_mass = _best_cut(
                occupied, first, count - U(1) + first, node_totals, to_beat, tie, signs, column, criterion
            )
            score = gain - chance_gain if chance_gain < (1 - LAST_RESORT) * gain else LAST_RESORT * gain
            if not left_mass or (chance_gain and score <= best + tie):
                continue
            best, stats[GAIN], node[COLUMN] = score, gain, column
            node[MISSING_RIGHT] = first == U(1) if has_missing else left_mass <= mass * (0.5 + TIE)
            if categorical[column]:
                # The lighter side is listed and goes left, so levels that this node never met join the heavier.
                low, high = (U(0), cut + U(1)) if node[MISSING_RIGHT] else (cut + U(1), count)
                for i in range(low, high):
                    keys[i] = occupied[i, BIN]
                _sort(occupied, keys, low, high)
                for i in range(low, high):
                    pending[start + i - low] = np.int64(keys[i])
                node[LEVELS], node[MISSING_RIGHT] = high - low, keys[low] > 0.0
                continue
            node[CUT] = np.int64(occupied[cut, BIN])
            if not node[CUT] or cut + U(1) == count:  # The split parts missing values from all others.
                node[CUT], node[MISSING_RIGHT], stats[THRESHOLD] = size, 1, LARGEST
            else:
                below, above = (
                    ranges[base + node[CUT], 1],
                    ranges[base + np.int64(occupied[cut + U(1), BIN]), 0],
                )
                middle = below / 2 + above / 2
                stats[THRESHOLD] = middle if middle < above else below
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
    max_depth, max_leaves, _, _, min_split, min_gain, _, _, bound_steps = limits
    nodes, stats, frontier, levels, listed, spare = store
    lanes, _, seen, _, _, pending, _, _ = work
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
                    seen,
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
                value = _within(node_stats[MEAN], bounds[at])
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
            _pass_bounds(rows, y, weights, nodes, bounds, split, sign, bound_steps, criterion)


@kernel(_nrt=False)
def flatten(
    nodes: Any,
    stats: Any,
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
    # Children come after their parents, so going backwards finds what each branch gains beyond its price.
    for at in range(nodes.shape[0] - 1, -1, -1):
        left = nodes[at, LEFT]
        net = stats[at, GAIN] - price + worth[left] + worth[left + 1] if left else 0.0
        worth[at] = net if net > 0.0 else 0.0
    order[0] = 0
    count = 1
    used = at = 0
    while at < count:
        node, node_stats = nodes[order[at]], stats[order[at]]
        splits[at], values[at] = LEAF, centre + scale * node_stats[MEAN]
        if worth[order[at]]:
            column = node[COLUMN]
            splits[at], values[at] = 4 * column + node[MISSING_RIGHT], node_stats[THRESHOLD]
            order[count], order[count + 1] = node[LEFT], node[LEFT] + 1
            gains[column] += node_stats[GAIN]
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
