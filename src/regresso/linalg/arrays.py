"""Training rows as plain arrays, for the methods that need the rows themselves and not their moments."""

from typing import Any

import numpy as np

from regresso.errors import DataError
from regresso.linalg.dataset import check_weights
from regresso.linalg.designs.design import DenseDesign

# Whole numbers are sorted by marking a table, if that is at most this many times as long as they are many.
TABLE_ENTRIES_PER_VALUE = 4


def targets_and_weights(X: Any, y: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Finite float64 targets, and a weight for each row, 1 by default."""
    if X.ndim != 2 or 0 in X.shape or len(y) != X.shape[0]:
        raise DataError(f"X has shape {X.shape} and y {y.shape}; both need the same rows, and X a column.")
    DenseDesign(y.reshape(len(y), -1)).require_finite("y")
    weights = check_weights(weights, len(y))
    return np.ascontiguousarray(y, dtype=np.float64), np.ones(len(y)) if weights is None else weights.copy()


def centres_and_scales(X: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's weighted mean and standard deviation, ignoring NaN. A constant column has the scale 1."""
    centres, scales = np.zeros(X.shape[1]), np.ones(X.shape[1])
    for j, column in enumerate(X.T):
        used = (weights > 0) & ~np.isnan(column)
        if used.any():
            values, shares = column[used].astype(np.float64), weights[used] / weights[used].sum()
            centres[j] = values[0] + shares @ (values - values[0])
            if largest := np.abs(values - centres[j]).max():
                scales[j] = largest * np.sqrt(shares @ ((values - centres[j]) / largest) ** 2) or 1.0
    return centres, scales


def some_rows(weights: np.ndarray, most: int, seed: int) -> np.ndarray:
    """The rows of positive weight, or a random `most` of them, in order."""
    rows = np.flatnonzero(weights)
    return (
        rows if len(rows) <= most else np.sort(np.random.default_rng(seed).choice(rows, most, replace=False))
    )


def count_distinct(values: np.ndarray) -> int:
    """The number of different values, in an array that is not empty."""
    ordered = np.sort(values)
    return 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))


def whole_steps(x: np.ndarray) -> tuple[float, np.ndarray] | None:
    """The least value and each one's distance from it, if these are whole and small enough to index a table."""
    if x.dtype not in (np.float64, np.int64, np.int32) or not len(x):
        return None
    low = float(x.min())
    if not float(x.max()) - low < TABLE_ENTRIES_PER_VALUE * len(x):
        return None
    distances = x if low == 0 else x - x.dtype.type(low)
    steps = distances.astype(np.intp, copy=False)
    return (low, steps) if x.dtype.kind == "i" or np.array_equal(steps, distances) else None


def _marked(steps: np.ndarray) -> np.ndarray:
    is_present = np.zeros(int(steps.max()) + 1, dtype=bool)
    is_present[steps] = True
    return is_present


def distinct_values(x: np.ndarray) -> np.ndarray:
    """As `np.unique`, but without a sort for codes and identifiers."""
    found = whole_steps(x)
    return np.unique(x) if found is None else _marked(found[1]).nonzero()[0] + found[0]


def distinct_places(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same, with the place of each value among them."""
    if (found := whole_steps(x)) is None:
        return np.unique(x, return_inverse=True)
    (low, steps), is_present = found, _marked(found[1])
    places = steps if is_present.all() else (np.cumsum(is_present) - 1).take(steps)
    return is_present.nonzero()[0] + low, places
