"""The best split of a node on one column, given that column's histogram."""

from typing import Any

import numpy as np

from regresso.runtime.jit import U, inlined, inner
from regresso.trees.criteria import ABSOLUTE
from regresso.trees.kernels.layout import (
    BIN,
    COLUMN,
    COUNT,
    CUT,
    GAIN,
    LEVELS,
    MASS,
    MEAN,
    MISSING_RIGHT,
    SQUARES,
    START,
    STOP,
    SUM,
    THRESHOLD,
    TIE,
    WEIGHT,
    aligned_lanes,
    copy_lanes,
)
from regresso.trees.kernels.losses import level_keys, score_means, score_medians, scored_gain
from regresso.trees.splits import LARGEST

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
# More levels than this are dealt into buckets before they are sorted, with this many buckets to a level.
FEW_LEVELS, BUCKETS_PER_LEVEL = 12, 3


def listing_memory(longest: int, n_rows: int) -> tuple[np.ndarray, ...]:
    """The arrays in which one column of up to `longest` bins is searched.

    `occupied` lists the bins that hold rows, and `keys` orders them; their second halves and the `buckets` serve the
    sort. `pending` keeps, from each node's START, the levels that go left at its best split.
    """
    occupied, keys = aligned_lanes(2 * longest + 1), np.empty(2 * longest)
    return occupied, keys, np.empty(BUCKETS_PER_LEVEL * longest + 1, np.uint32), np.empty(n_rows, np.uint16)


@inlined
def _bucket(offset: float, scale: float, last: Any) -> Any:
    return U(np.int64(offset * scale)) if offset * scale < last else last


@inner
def _deal(occupied: Any, keys: Any, buckets: Any, low: Any, high: Any) -> Any:
    """Order `occupied[low:high]` by equal intervals of `keys`, and return the most that fell into one."""
    least = most = keys[low]
    for i in range(low, high):
        least, most = keys[i] if keys[i] < least else least, keys[i] if keys[i] > most else most
    last, half = U(BUCKETS_PER_LEVEL) * (high - low), U(keys.size >> 1)
    scale = last / (most - least)
    if not 0.0 < scale < np.inf:
        return high - low
    for bucket in range(last + U(1)):
        buckets[bucket] = 0
    for i in range(low, high):
        keys[half + i] = keys[i]
        copy_lanes(occupied, half + i, occupied, i)
        buckets[_bucket(keys[i] - least, scale, last)] += 1
    place, fullest = low, U(0)
    for bucket in range(last + U(1)):
        size = U(buckets[bucket])
        buckets[bucket], place, fullest = place, place + size, size if size > fullest else fullest
    for i in range(half + low, half + high):
        bucket = _bucket(keys[i] - least, scale, last)
        place = U(buckets[bucket])
        keys[place], buckets[bucket] = keys[i], place + U(1)
        copy_lanes(occupied, place, occupied, i)
    return fullest


@inner
def _sort(occupied: Any, keys: Any, buckets: Any, low: Any, high: Any) -> None:
    """A Shell sort of `occupied[low:high]` by `keys`. Once dealt, nothing is further from its place than a bucket."""
    gap = _deal(occupied, keys, buckets, low, high) if high - low > U(FEW_LEVELS) else high - low
    spare = U(occupied.shape[0] - 1)
    while gap > U(1):
        gap = (gap * U(5) + U(6)) // U(11)
        for i in range(low + gap, high):
            key = keys[i]
            copy_lanes(occupied, spare, occupied, i)
            while i >= low + gap and keys[i - gap] > key:
                keys[i] = keys[i - gap]
                copy_lanes(occupied, i, occupied, i - gap)
                i -= gap
            keys[i] = key
            copy_lanes(occupied, i, occupied, spare)


@inlined
def within(value: float, bounds: Any) -> float:
    return bounds[0] if value < bounds[0] else bounds[1] if value > bounds[1] else value


@inlined
def _bounded_gain(total: float, weight: float, mass: float, room: Any, sign: int) -> float:
    """The gain of a cut whose sides must keep within `room` of the node's mean, and in the order of `sign`.

    It never exceeds the free gain. It is minus infinity if the sides are out of order, or held at the same bound.
    """
    rest = mass - weight
    own, left, right = within(0.0, room), within(total / weight, room), within(-total / rest, room)
    if sign * (right - left) < 0.0 or (left == right and total != 0.0):
        return -np.inf
    return left * (2 * total - left * weight) - right * (2 * total + right * rest) + own * own * mass


@inlined
def midway(below: float, above: float) -> float:
    """A threshold that parts two values, even if they are neighbouring floats."""
    middle = below / 2 + above / 2
    return middle if middle < above else below


@inlined
def node_totals(node: Any, stats: Any, min_leaf: float, min_mass: float, bounds: Any) -> Any:
    """What every cut of a node is measured against. The last entry is the room that `bounds` leave about its mean."""
    mean, mass = stats[MEAN], stats[MASS]
    least_mass = min_mass if min_mass > LEAST_MASS_SHARE * mass else LEAST_MASS_SHARE * mass
    return (
        mean,
        mass,
        float(node[STOP] - node[START]),
        min_leaf,
        least_mass,
        (bounds[0] - mean, bounds[1] - mean),
    )


@inlined
def best_cut(
    occupied: Any,
    first: Any,
    stop: Any,
    totals: Any,
    best: float,
    tie: float,
    signs: Any,
    column: Any,
    criterion: Any,
) -> tuple[float, Any, float]:
    """The best cut of `occupied[first:stop]`: its gain, the place of its last bin, and the weight on its left.

    If no cut beats `best` by more than `tie`, that weight is zero.
    """
    mean, mass, n_rows, min_leaf, min_mass, room = totals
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
                    gain = scored_gain(
                        criterion, i - first, room, sign, EVEN_CUT * tie * balance / (mass * mass)
                    )
                if gain <= best + tie:
                    continue
            best, cut, left_mass = gain, i, weight
            cutoff = (best + tie) / mass
    return best, cut, left_mass


@inlined
def try_column(
    bins: Any,
    column: Any,
    listing: Any,
    count: Any,
    node: Any,
    stats: Any,
    totals: Any,
    scores: Any,
    signs: Any,
    criterion: Any,
) -> float:
    """Write a column's best split into the node if it beats the `best` score so far, and return the better score.

    The column's first `count` bins in `occupied` are those that hold rows, of which there must be two.
    `noise` is what one level of pure noise would gain.
    """
    offsets, ranges, categorical = bins
    occupied, keys, buckets, pending = listing
    best, least_gain, tie, noise, level_prior = scores
    mean, mass, n_rows, _, _, _ = totals
    start, stop = U(node[START]), U(node[STOP])
    base, size = offsets[column], offsets[column + 1] - offsets[column]
    chance_gain = 0.0
    has_missing = occupied[0, BIN] == 0.0
    if categorical[column]:
        for i in range(count):  # Each level's mean is drawn towards the node's.
            keys[i] = (occupied[i, SUM] - mean * occupied[i, WEIGHT]) / (
                occupied[i, WEIGHT] + level_prior * mass / n_rows
            )
        if criterion is not None:
            level_keys(criterion, start, occupied, count, keys)
        _sort(occupied, keys, buckets, U(0), count)
        chance_gain = GAIN_PER_LEVEL * (count - float(FREE_LEVELS)) * noise * (count > U(FREE_LEVELS))
        has_missing = False  # Among levels, missing is one more.
    # Missing values are in the first bin. They go left if the search starts there, and right if it starts after.
    for first in range(U(1 + has_missing)):
        to_beat = least_gain if chance_gain else best
        if criterion is not None:
            if criterion.kind == ABSOLUTE:
                score_medians(criterion, start, stop, occupied, first, count, stats[SQUARES])
            else:
                score_means(criterion, occupied, first, count)
        gain, cut, left_mass = best_cut(
            occupied, first, count - U(1) + first, totals, to_beat, tie, signs, column, criterion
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
            _sort(occupied, keys, buckets, low, high)
            for i in range(low, high):
                pending[start + i - low] = np.int64(keys[i])
            node[LEVELS], node[MISSING_RIGHT] = high - low, keys[low] > 0.0
            continue
        node[CUT] = np.int64(occupied[cut, BIN])
        if not node[CUT] or cut + U(1) == count:  # The split parts missing values from all others.
            node[CUT], node[MISSING_RIGHT], stats[THRESHOLD] = size, 1, LARGEST
        else:
            stats[THRESHOLD] = midway(
                ranges[base + node[CUT], -1], ranges[base + np.int64(occupied[cut + U(1), BIN]), 0]
            )
    return best
