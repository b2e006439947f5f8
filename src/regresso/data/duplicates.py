"""Rows that were copied, rather than observed again."""

import numpy as np

from regresso.data.rows import Rows
from regresso.linalg.arrays import count_distinct

MOST_ROWS = 200_000


def _mixed(state: np.ndarray, values: np.ndarray) -> np.ndarray:
    state = (state ^ (values.astype(np.float64) + 0.0).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    state ^= state >> np.uint64(29)
    state *= np.uint64(0xBF58476D1CE4E5B9)
    return state ^ (state >> np.uint64(32))


def _is_lookup(rows: Rows, distinct: np.ndarray) -> bool:
    """Is every column a code or a count, or does one such column name the row?"""
    whole = [x[distinct] for x in rows.inputs.values() if not (x[distinct] % 1 > 0).any()]
    return len(whole) == len(rows.inputs) or any(len(np.unique(x)) > 0.9 * len(distinct) for x in whole)


def merge_copies(rows: Rows) -> Rows:
    """Turn copies of a row into its weight, so that none can vouch for a fit to its twin.

    Rows count as copies only if equal predictors nearly always bring an equal target, and few times each.
    Otherwise they are honest repeats, as are those of a table that looks its target up by codes.
    """
    if rows.count > MOST_ROWS or rows.whole or count_distinct(rows.target) == rows.count:
        return rows
    state = np.zeros(rows.count, dtype=np.uint64)
    for values in (*rows.inputs.values(), *(keys for keys in (rows.groups, rows.times) if keys is not None)):
        state = _mixed(state, values)
    settings = count_distinct(state)
    if settings == rows.count:
        return rows
    _, first, members = np.unique(_mixed(state, rows.target), return_index=True, return_inverse=True)
    if len(first) == rows.count or settings < 0.98 * len(first) or rows.count > 5 * len(first):
        return rows
    if rows.count > 1.25 * len(first) and _is_lookup(rows, first):
        return rows
    merged, weights = rows.take(np.sort(first)), np.bincount(members, rows.shares())[np.argsort(first)]
    merged.weights = weights / weights.mean()
    return merged
