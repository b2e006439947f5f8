"""Loops over rows that belong to levels. `columns` is always columns by rows."""

import numpy as np

from regresso.runtime.jit import kernel


@kernel(inline="always")
def _slot(bits: np.uint64, shift: np.uint64) -> int:
    """Fibonacci hashing. A whole number's bits are all at the top, so they are first folded down."""
    return np.int64(((bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)) >> shift)  # type: ignore[return-value]


@kernel
def fill_table(bits: np.ndarray, shift: np.uint64, table: np.ndarray) -> None:
    """`table` starts as -1, and gets the place of each value."""
    for place in range(len(bits)):
        slot = _slot(bits[place], shift)
        while table[slot] >= 0:
            slot = (slot + 1) & (len(table) - 1)
        table[slot] = place


@kernel
def look_up(x: np.ndarray, values: np.ndarray, shift: np.uint64, table: np.ndarray, out: np.ndarray) -> None:
    """A value that is not there, as NaN never is, gets the place after the last."""
    last, place = np.nan, len(values)
    for i in range(len(x)):
        if x[i] != last:
            last = x[i] + 0.0
            slot = _slot(np.float64(last).view(np.uint64), shift)
            while table[slot] >= 0 and values[table[slot]] != last:
                slot = (slot + 1) & (len(table) - 1)
            place = table[slot] if table[slot] >= 0 else len(values)
        out[i] = place


@kernel
def add_by_level(codes: np.ndarray, columns: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
    """`sums` has a row for each level of every factor, and `codes` a row for each factor."""
    for factor in range(len(codes)):
        for i in range(columns.shape[1]):
            level, weight = codes[factor, i], weights[i]
            for j in range(len(columns)):
                sums[level, j] += weight * columns[j, i]


@kernel
def subtract_levels(codes: np.ndarray, effects: np.ndarray, columns: np.ndarray) -> None:
    for factor in range(len(codes)):
        for i in range(columns.shape[1]):
            level = codes[factor, i]
            for j in range(len(columns)):
                columns[j, i] -= effects[level, j]


@kernel
def merge_cells(
    codes: np.ndarray, weights: np.ndarray, counts: np.ndarray, n_first: int, n_levels: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort by the first factor, and add up a cell and the last one before it that has the same levels."""
    n_factors, n = codes.shape
    starts, is_sorted = np.zeros(n_first + 1, np.int64), True
    for i in range(n):
        starts[codes[0, i] + 1] += 1
        is_sorted &= i == 0 or codes[0, i] >= codes[0, i - 1]
    starts, order = np.cumsum(starts), np.empty(0 if is_sorted else n, np.int32)
    for i in range(len(order)):
        order[starts[codes[0, i]]] = i
        starts[codes[0, i]] += 1
    merged, sums, totals = np.empty((n, n_factors), np.int32), np.empty(n), np.empty(n, np.int32)
    latest, size, second = np.full(n_levels, -1, np.int32), 0, min(1, n_factors - 1)
    for at in range(n):
        i = at if is_sorted else order[at]
        cell = latest[codes[second, i]]
        is_same = cell >= 0
        for factor in range(n_factors):
            is_same = is_same and merged[cell, factor] == codes[factor, i]
        if not is_same:
            cell = latest[codes[second, i]] = size
            for factor in range(n_factors):
                merged[cell, factor] = codes[factor, i]
            sums[cell], totals[cell], size = 0.0, 0, size + 1
        sums[cell] += weights[i] if len(weights) else 1.0
        totals[cell] = min(totals[cell] + (counts[i] if len(counts) else 1), 2)
    return merged[:size].T.copy(), sums[:size].copy(), totals[:size].copy()


@kernel
def add_schur_product(
    codes: np.ndarray, weights: np.ndarray, starts: np.ndarray, values: np.ndarray, out: np.ndarray
) -> None:
    """The other factors' products with their effects, `values`, once those are centred within the first factor.

    The cells from each of `starts` to the next share a level of the first factor. `codes` are the other factors'.
    """
    width = values.shape[1]
    mean, own = np.empty(width), np.empty(width)
    for level in range(len(starts) - 1):
        mean[:], weight = 0.0, 0.0
        for cell in range(starts[level], starts[level + 1]):
            weight += weights[cell]
            for factor in range(len(codes)):
                for j in range(width):
                    mean[j] += weights[cell] * values[codes[factor, cell], j]
        for j in range(width):
            mean[j] /= weight
        for cell in range(starts[level], starts[level + 1]):
            for j in range(width):
                own[j] = -mean[j]
            for factor in range(len(codes)):
                for j in range(width):
                    own[j] += values[codes[factor, cell], j]
            for factor in range(len(codes)):
                for j in range(width):
                    out[codes[factor, cell], j] += weights[cell] * own[j]


@kernel
def add_moments(
    codes: np.ndarray, columns: np.ndarray, weights: np.ndarray, counts: np.ndarray, sums: np.ndarray
) -> None:
    """For each group, `sums` has its first row; and the upper triangle of the products of `[row - first, 1]`."""
    # Unsigned indexes spare every access the test for a negative one.
    width, one = np.uint64(len(columns)), np.uint64(1)
    row = np.ones(len(columns) + 1)
    for i in range(columns.shape[1]):
        g, at = np.uint64(codes[i]), width
        if counts[g] == 0:
            for j in range(width):
                sums[g, j] = columns[j, i]
        counts[g] += 1
        for j in range(width):
            row[j] = columns[j, i] - sums[g, j]
        for j in range(width + one):
            scaled = weights[i] * row[j]
            for k in range(j, width + one):
                sums[g, at] += scaled * row[k]
                at += one


@kernel
def factorise_each(cross: np.ndarray, floors: np.ndarray, R: np.ndarray, inverse: np.ndarray) -> None:
    """Cholesky factors and their inverses. A column with a pivot under its floor is left out, as zeros."""
    width = R.shape[1]
    for g in range(len(R)):
        for j in range(width):
            for k in range(j + 1):
                left = cross[g, k, j]
                for m in range(k):
                    left -= R[g, m, k] * R[g, m, j]
                if k < j:
                    R[g, k, j] = left * inverse[g, k, k]
                elif left > floors[g, j]:
                    R[g, j, j] = np.sqrt(left)
                    inverse[g, j, j] = 1 / R[g, j, j]
            for k in range(j):
                total = 0.0
                for m in range(k, j):
                    total += inverse[g, k, m] * R[g, m, j]
                inverse[g, k, j] = -total * inverse[g, j, j]


@kernel
def add_residual_sums(
    codes: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    centre: np.ndarray,
    coef: np.ndarray,
    residuals: np.ndarray,
    sums: np.ndarray,
) -> None:
    """The target is the last column. `sums` gets each group's products of its residuals with `[x, residual, 1]`."""
    p = len(columns) - 1
    for i in range(columns.shape[1]):
        g = codes[i]
        residual = columns[p, i] - centre[g, p]
        for j in range(p):
            residual -= (columns[j, i] - centre[g, j]) * coef[g, j]
        residuals[i], weighted = residual, residual * weights[i]
        for j in range(p):
            sums[g, j] += weighted * (columns[j, i] - centre[g, j])
        sums[g, p] += weighted * residual
        sums[g, p + 1] += weighted
