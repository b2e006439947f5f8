"""Scoring cuts by any loss but the squared error of one target, in the arrays that `Criterion` describes."""

from typing import Any

import numpy as np

from regresso.runtime.jit import U, inlined, inner
from regresso.trees.criteria import ABSOLUTE, POISSON
from regresso.trees.kernels.layout import BIN, TIE, WEIGHT

# The columns of a criterion's `links`.
BEFORE, AFTER = range(2)


@inner
def describe(criterion: Any, rows: Any, start: Any, stop: Any, weights: Any, at: Any) -> float:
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
def tally(criterion: Any, codes: Any, rows: Any, start: Any, stop: Any, occupied: Any, count: Any) -> None:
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
def level_keys(criterion: Any, start: Any, occupied: Any, count: Any, keys: Any) -> None:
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
def score_means(criterion: Any, occupied: Any, first: Any, count: Any) -> None:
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
def score_medians(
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
def scored_gain(criterion: Any, cut: Any, room: Any, sign: int, least: float) -> float:
    """The gain in `cuts`, or `least`. It is minus infinity if a `sign` finds a side out of order or of `room`."""
    gain, left, right = criterion.cuts[cut, 0], criterion.cuts[cut, 1], criterion.cuts[cut, 2]
    is_inside = (room[0] <= left) & (left <= room[1]) & (room[0] <= right) & (right <= room[1])
    if gain == -np.inf or (sign and not is_inside) or sign * (right - left) < 0.0:
        return -np.inf
    gain /= criterion.y.shape[1]
    return gain if gain > least else least
