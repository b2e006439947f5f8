"""The loops that grow one tree of boosting, on the histograms of `fixed_point`, in whose unit all sums are kept.

With few leaves, it is quicker to label each row with its leaf than to keep each leaf's rows together. A split
relabels its smaller side, many rows to an instruction, and only that side's rows are listed and added up. The rows
that were not drawn are labelled too, so none has to walk down the finished tree.

The kernels allocate nothing. `ResidualGrower` gives them these arrays:

- `labels`: each row's leaf. `frontier` has each leaf's node, and `means` its value. `drawn` has a bit for each row.
- `histograms`: one for each of the first leaves, and two spare ones for the rest.
- `rows` and `terms`: the rows of one leaf, and what each adds to a histogram. `scratch` is zero between uses.
- `limits`: for each leaf, the most that each column could gain. The greatest serves as the leaf's GAIN, and its
  COLUMN is UNSETTLED, until no other leaf promises more. Only then is its split found.
- `nodes`, `stats`, `listing` and `levels`: as in `grow`. START and
  STOP only count its rows. `sums` has its cells in the two planes, and `extras` the columns that are named below.
"""

import math
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros

from regresso.runtime.jit import U, inlined, inner, kernel
from regresso.trees.kernels.cuts import midway, node_totals, try_column, within
from regresso.trees.kernels.fixed_point import (
    EXACT_BITS,
    WORD,
    bin_totals,
    fill_dense,
    fill_sparse,
    gain_limits,
    matches,
    unpacked,
)
from regresso.trees.kernels.flatten import NO_PRUNING, flatten
from regresso.trees.kernels.layout import (
    BIN,
    COLUMN,
    COUNT,
    CUT,
    GAIN,
    LEFT,
    LEVELS,
    MASS,
    MEAN,
    MISSING_RIGHT,
    START,
    STOP,
    SUM,
    THRESHOLD,
    TIE,
    WEIGHT,
)
from regresso.trees.splits import LARGEST

# The columns of `extras`: the bounds on a node's value, that value, and its rows' weighted squares and squared weights.
LOW, HIGH, VALUE, RAW_SQUARES, SQUARED_WEIGHTS = range(5)
EXTRA_COLUMNS = 5
UNSETTLED = -1
# Each level's mean residual is shrunk by this many rows of the node's, or rare levels would be ordered by noise.
LEVEL_PRIOR = 10.0
# Residuals whose sizes sum to less than this count as zero, so that the inverse of their unit cannot overflow.
LEAST_TOTAL = 1e-200


@kernel(no_cpython_wrapper=True, _nrt=False, fastmath={"reassoc"})
def _inverse_unit(residuals: Any, weights: Any, sum_bits: int) -> float:
    """A power of two, times which the sizes of all the weighted residuals sum to what a cell can hold."""
    total = LEAST_TOTAL
    for row in range(U(residuals.size)):
        total += weights[row] * abs(residuals[row])
    return math.ldexp(1.0, sum_bits - 1 - math.frexp(total * (1 + 1e-6))[1])


@inner
def _list_rows(labels: Any, label: Any, drawn: Any, rows: Any) -> Any:
    """List the rows of a leaf, and return their number. Only those that were `drawn` count, unless that is empty."""
    count = U(0)
    for word in range(U(labels.size // WORD)):
        first = word * U(WORD)
        bits = matches(labels, first, label) & (drawn[word] if drawn.size else ~U(0))
        while bits:
            rows[count] = first + U(trailing_zeros(bits))
            bits &= bits - U(1)
            count += U(1)
    return count


@inner
def _fill(
    histogram: Any,
    label: Any,
    labels: Any,
    offsets: Any,
    table: Any,
    sample: Any,
    adding: Any,
    units: Any,
) -> Any:
    """Make a leaf's histogram from its rows. Returns their number, and the sums of its first plane and its last."""
    codes, groups, entries, weights = table
    rows, terms, scratch = adding
    residuals, drawn, columns = sample
    sum_bits, inverse = units
    count = _list_rows(labels, label, drawn, rows)
    total = mass = 0
    for at in range(histogram.shape[0]):
        plane, mass = histogram[at], 0
        for i in range(count):
            weight = weights[rows[i]] if histogram.shape[0] > 1 else 1.0
            terms[i] = (
                np.int64(weight) if at else np.int64(weight * residuals[rows[i]] * inverse) + (1 << sum_bits)
            )
            mass += terms[i]
        total = total if at else mass
        if groups.size:
            fill_dense(plane, offsets, codes, groups, columns, rows, terms[:count], scratch)
        else:
            fill_sparse(plane, offsets, entries, rows, terms[:count], scratch)
    return count, total, mass


@inner
def _add_squares(extras: Any, rows: Any, residuals: Any, weights: Any, inverse: float) -> None:
    squares = squared_weights = 0.0
    for i in range(U(rows.size)):
        weight, residual = weights[rows[i]], residuals[rows[i]] * inverse
        squares += weight * residual * residual
        squared_weights += weight * weight
    extras[RAW_SQUARES], extras[SQUARED_WEIGHTS] = squares, squared_weights


@inlined
def _least_gain(stats: Any) -> float:
    """Up to this, a gain could be rounding error in a leaf of equal residuals."""
    return (TIE * stats[MEAN]) ** 2 * stats[MASS]


@inner
def _settle(
    histogram: Any,
    bins: Any,
    signs: Any,
    node: Any,
    stats: Any,
    extras: Any,
    limits: Any,
    min_leaf: float,
    sum_bits: int,
    listing: Any,
) -> None:
    """Find a leaf's best split. After the most promising column, few others have `limits` that could beat it."""
    offsets, _, _ = bins
    occupied = listing[0]
    mean, mass = stats[MEAN], stats[MASS]
    totals = node_totals(node, stats, min_leaf, 0.0, (extras[LOW], extras[HIGH]))
    noise = max(extras[RAW_SQUARES] / mass - mean * mean, 0.0) * extras[SQUARED_WEIGHTS] / mass
    favourite = 0
    while limits[favourite] < stats[GAIN]:
        favourite += 1
    best, tie, stats[GAIN], node[COLUMN] = _least_gain(stats), TIE * stats[GAIN], 0.0, 0
    for turn in range(-1, limits.size):
        column = favourite if turn < 0 else turn
        if turn == favourite or limits[column] <= best + tie:
            continue
        cells = histogram[0][offsets[column] : offsets[column + 1]]
        masses = histogram[-1][offsets[column] : offsets[column + 1]]
        count = U(0)
        for code in range(U(cells.size)):
            cell, weight = bin_totals(cells, masses, code)
            occupied[count, SUM], occupied[count, WEIGHT], occupied[count, COUNT] = unpacked(
                cell, weight, sum_bits, histogram.shape[0] > 1
            )
            occupied[count, BIN] = np.int64(code)
            count += U(cell != 0)
        if count > U(1):
            scores = best, _least_gain(stats), tie, noise, LEVEL_PRIOR
            best = try_column(bins, column, listing, count, node, stats, totals, scores, signs, None)


@inlined
def _snap(node: Any, stats: Any, ranges: Any) -> None:
    """Move a threshold that falls inside a bin to its nearer edge, so that every row's bin decides its side.

    It can fall there because the bin holds none of the leaf's drawn rows.
    """
    if stats[THRESHOLD] == LARGEST:
        node[CUT] = ranges.shape[0] - 1
        return
    while ranges[node[CUT] + 1, 0] / 2 + ranges[node[CUT] + 1, 1] / 2 < stats[THRESHOLD]:
        node[CUT] += 1
    below, above = ranges[node[CUT], 1], ranges[node[CUT] + 1, 0]
    if not below <= stats[THRESHOLD] < above:
        stats[THRESHOLD] = midway(below, above)


@inner
def _relabel(
    labels: Any, codes: Any, old: Any, new: Any, cut: Any, missing_right: Any, moves_right: Any
) -> None:
    """Give the rows on one side of a cut a `new` label. The narrow types let more rows share an instruction."""
    for row in range(U(codes.size)):
        code, label = codes[row], labels[row]
        goes_right = (code > cut) | ((code == np.uint16(0)) & missing_right)
        labels[row] = new if (label == old) & (goes_right == moves_right) else label


@inner
def _relabel_levels(
    labels: Any,
    codes: Any,
    old: Any,
    new: Any,
    levels: Any,
    moves_right: Any,
    rows: Any,
    listed: Any,
    drawn: Any,
) -> None:
    for code in levels:
        listed[code] = True
    for i in range(_list_rows(labels, old, drawn[:0], rows)):
        if rows[i] < codes.size:  # The labels are padded to whole words.
            labels[rows[i]] = old + (new - old) * (listed[codes[rows[i]]] != moves_right)
    for code in levels:
        listed[code] = False


@inlined
def _begin(
    at: int, start: int, cells: Any, bounds: Any, store: Any, sum_bits: int, is_weighted: bool
) -> None:
    """Make node number `at` a leaf with these two `cells`, which promises no gain yet."""
    nodes, stats, sums, extras, _, _ = store
    total, mass, count = unpacked(cells[0], cells[1], sum_bits, is_weighted)
    sums[at, 0], sums[at, 1] = cells
    nodes[at, START], nodes[at, STOP], nodes[at, LEFT], nodes[at, COLUMN] = (
        start,
        start + int(count),
        0,
        UNSETTLED,
    )
    stats[at, MEAN], stats[at, MASS], stats[at, GAIN] = total / mass, mass, 0.0
    extras[at, LOW], extras[at, HIGH], extras[at, VALUE] = bounds[0], bounds[1], within(total / mass, bounds)


@inner
def _divide(
    at: int,
    left: int,
    histogram: Any,
    bins: Any,
    signs: Any,
    store: Any,
    pending: Any,
    used: int,
    sum_bits: int,
) -> int:
    """Make a settled leaf's children, at `left` and after it. Returns the number of `levels` now used."""
    offsets, ranges, categorical = bins
    nodes, stats, sums, extras, _, levels = store
    node, column = nodes[at], nodes[at, COLUMN]
    cells, masses = histogram[0][offsets[column] :], histogram[-1][offsets[column] :]
    if categorical[column]:
        total = mass = 0
        for i in range(node[LEVELS]):
            levels[used + i] = pending[node[START] + i]
            cell, weight = bin_totals(cells, masses, U(levels[used + i]))
            total, mass = total + cell, mass + weight
        node[CUT], used = used, used + node[LEVELS]
    else:
        _snap(node, stats[at], ranges[offsets[column] : offsets[column + 1]])
        total = cells[node[CUT]] - node[MISSING_RIGHT] * cells[0]
        mass = masses[node[CUT]] - node[MISSING_RIGHT] * masses[0]
    node[LEFT], start, bounds = left, np.int64(node[START]), (extras[at, LOW], extras[at, HIGH])
    for child in range(left, left + 2):
        _begin(child, start, (total, mass), bounds, store, sum_bits, histogram.shape[0] > 1)
        start, total, mass = nodes[child, STOP], sums[at, 0] - total, sums[at, 1] - mass
    if signs is not None and signs[column] and stats[at, THRESHOLD] < LARGEST:
        # Residuals are mostly noise, for which the bound between the sides is best left midway.
        lower, upper = left + (signs[column] < 0), left + (signs[column] > 0)
        level = within(extras[lower, VALUE] / 2 + extras[upper, VALUE] / 2, bounds)
        extras[lower, HIGH] = extras[upper, LOW] = level
        extras[lower, VALUE], extras[upper, VALUE] = (
            min(extras[lower, VALUE], level),
            max(extras[upper, VALUE], level),
        )
    return used


@inner
def _appraise(
    histogram: Any,
    bins: Any,
    columns: Any,
    node: Any,
    stats: Any,
    limits: Any,
    min_leaf: float,
    sum_bits: int,
) -> None:
    if node[STOP] - node[START] >= 2 * min_leaf:
        totals = node_totals(node, stats, min_leaf, 0.0, (-np.inf, np.inf))
        stats[GAIN] = gain_limits(histogram, bins, columns, totals, sum_bits, limits)


@kernel(_nrt=False)
def grow(
    bins: Any, table: Any, signs: Any, sizes: Any, sample: Any, work: Any, store: Any, leaves: Any, flat: Any
) -> tuple[int, int]:
    """Grow a tree, best split first, and flatten it. Returns its numbers of nodes and of entries for levels."""
    offsets, _, categorical = bins
    codes, _, _, weights = table
    max_leaves, min_leaf = sizes
    residuals, drawn, columns = sample
    histograms, adding, limits, listing, listed = work
    rows, pending = adding[0], listing[3]
    nodes, stats, _, extras, frontier, levels = store
    labels, means = leaves
    label_of = labels.dtype.type
    sum_bits = min(EXACT_BITS, np.int64(leading_zeros(residuals.size + 1)) - 1)
    inverse = _inverse_unit(residuals, weights, sum_bits)
    units, spare = (sum_bits, inverse), histograms.shape[0] - 2

    for row in range(U(labels.size)):
        labels[row] = 0
    n_leaves, used = np.int64(1), np.int64(0)
    count, total, mass = _fill(histograms[0], label_of(0), labels, offsets, table, sample, adding, units)
    frontier[0] = 0
    _begin(frontier[0], used, (total, mass), (-np.inf, np.inf), store, sum_bits, histograms.shape[1] > 1)
    if levels.size:  # Only splits by level need to know the noise.
        _add_squares(extras[0], rows[:count], residuals, weights, inverse)
    _appraise(histograms[0], bins, columns, nodes[0], stats[0], limits[0], min_leaf, sum_bits)
    in_spare = 0  # The leaf whose histogram is in the first spare slot, if it has no slot of its own.
    while n_leaves < max_leaves:
        label = 0
        for other in range(n_leaves):
            label = other if stats[frontier[other], GAIN] > stats[frontier[label], GAIN] else label
        at, histogram = frontier[label], histograms[min(label, spare)]
        node = nodes[at]
        if not stats[at, GAIN]:
            break
        if label >= spare and label != in_spare:
            _fill(histogram, label_of(label), labels, offsets, table, sample, adding, units)
            in_spare = label
        if node[COLUMN] == UNSETTLED:
            _settle(
                histogram,
                bins,
                signs,
                node,
                stats[at],
                extras[at],
                limits[label],
                min_leaf,
                sum_bits,
                listing,
            )
            continue

        left, new, listed_from = 2 * n_leaves - 1, n_leaves, used
        used = _divide(at, left, histogram, bins, signs, store, pending, used, sum_bits)
        moves_right = node[STOP] - nodes[left, STOP] < nodes[left, STOP] - node[START]
        smaller, larger = left + moves_right, left + 1 - moves_right
        frontier[new], frontier[label], n_leaves = smaller, larger, n_leaves + 1
        if categorical[node[COLUMN]]:
            _relabel_levels(
                labels,
                codes[node[COLUMN]],
                label_of(label),
                label_of(new),
                levels[listed_from:used],
                moves_right,
                rows,
                listed,
                drawn,
            )
        else:
            _relabel(
                labels,
                codes[node[COLUMN]],
                label_of(label),
                label_of(new),
                np.uint16(node[CUT]),
                node[MISSING_RIGHT] > 0,
                moves_right,
            )
        if n_leaves == max_leaves or nodes[larger, STOP] - nodes[larger, START] < 2 * min_leaf:
            continue

        own = histograms[new if new < spare else spare + 1]
        count, _, _ = _fill(own, label_of(new), labels, offsets, table, sample, adding, units)
        for plane in range(own.shape[0]):
            for cell in range(U(own.shape[1])):
                histogram[plane, cell] -= own[plane, cell]
        if levels.size:
            _add_squares(extras[smaller], rows[:count], residuals, weights, inverse)
            for each in (RAW_SQUARES, SQUARED_WEIGHTS):
                extras[larger, each] = max(extras[at, each] - extras[smaller, each], 0.0)
        _appraise(own, bins, columns, nodes[smaller], stats[smaller], limits[new], min_leaf, sum_bits)
        _appraise(histogram, bins, columns, nodes[larger], stats[larger], limits[label], min_leaf, sum_bits)

    for label in range(n_leaves):
        means[label] = stats[frontier[label], MEAN] = extras[frontier[label], VALUE] / inverse
    scale, tree, worth, order, gains = flat
    return flatten(
        nodes[: 2 * n_leaves - 1],
        stats,
        levels,
        categorical,
        (0.0, scale, NO_PRUNING),
        worth,
        order,
        tree,
        gains,
    )


@kernel(_nrt=False)
def take_step(residuals: Any, labels: Any, means: Any, rate: float) -> None:
    for row in range(U(residuals.size)):
        residuals[row] -= rate * means[labels[row]]
