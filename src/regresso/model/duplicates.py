"""Rows that were copied, rather than observed again."""

import numpy as np

from regresso.model.rows import Rows

MOST_ROWS = 200_000


def _mixed(state: np.ndarray, values: np.ndarray) -> np.ndarray:
    state = (state ^ (values.astype(np.float64) + 0.0).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    state ^= state >> np.uint64(29)
    state *= np.uint64(0xBF58476D1CE4E5B9)
    return state ^ (state >> np.uint64(32))


def merge_copies(rows: Rows) -> Rows:
    """Turn copies of a row into its weight, so that none can vouch for a fit to its twin.

    Rows count as copies only if equal predictors nearly always bring an equal target, and few times each:
    otherwise they are the honest repeats of a table with few distinct values.
    """
    if rows.count > MOST_ROWS:
        return rows
    state = np.zeros(rows.count, dtype=np.uint64)
    for values in (*rows.inputs.values(), *(keys for keys in (rows.groups, rows.times) if keys is not None)):
        state = _mixed(state, values)
    settings = len(np.unique(state))
    if settings == rows.count:
        return rows
    _, first, members = np.unique(_mixed(state, rows.target), return_index=True, return_inverse=True)
    if len(first) == rows.count or settings < 0.98 * len(first) or rows.count > 5 * len(first):
        return rows
    merged, weights = rows.take(np.sort(first)), np.bincount(members, rows.shares())[np.argsort(first)]
    merged.weights = weights / weights.mean()
    return merged
