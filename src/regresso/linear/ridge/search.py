"""Choosing a ridge penalty: K-fold scores along a path, and a grid that grows to hold the best one."""

from collections.abc import Callable, Sequence

import numpy as np

from regresso.errors import DataError
from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.moments import complements
from regresso.linear.ridge.path import RidgePath, ridge_path

Split = tuple[np.ndarray, np.ndarray]

STEPS_PER_DECADE = 4
# This many decades beyond the spectrum, a penalty no longer changes the fit.
MARGIN_DECADES = 6


def partition_labels(splits: Sequence[Split], n_rows: int) -> np.ndarray | None:
    """Each row's fold, if the test sets share out the rows and each trains on the rest."""
    labels = np.full(n_rows, -1, dtype=np.int32)
    for fold, (_, test) in enumerate(splits):
        labels[test] = fold
    covered = len(splits) > 1 and labels.min() >= 0 and sum(len(test) for _, test in splits) == n_rows
    rests = (
        np.array_equal(np.bincount(train, minlength=n_rows), labels != k)
        for k, (train, _) in enumerate(splits)
    )
    return labels if covered and all(rests) else None


def scored_splits(data: Data, folds: np.ndarray | Sequence[Split]) -> list[Split]:
    """Training and test rows, from labels or as given, without the folds that have nothing to score."""
    if isinstance(folds, np.ndarray):
        folds = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(folds.max() + 1)]
    splits = [(np.asarray(train), np.asarray(test)) for train, test in folds]
    if isinstance(data, Dataset) and data.weights is not None:
        splits = [(train, test[data.weights[test] > 0]) for train, test in splits]
    splits = [split for split in splits if len(split[1])]
    if not splits or not all(len(train) for train, _ in splits):
        raise DataError("Cross-validation needs training rows and test rows in each fold; check the folds.")
    return splits


def fold_paths(data: Data, splits: Sequence[Split], intercept: bool) -> list[RidgePath]:
    """The path of each split's training rows."""
    small = len(splits) * data.n_features**2 < 2**25 and data.count > data.n_features
    labels = partition_labels(splits, data.n_rows) if small else None
    moments = None if labels is None else complements(data.fold_moments(labels, len(splits)))
    return [
        ridge_path(data.restricted(train), intercept, moments[fold] if moments else None)
        for fold, (train, _) in enumerate(splits)
    ]


def grow_grid(
    losses: Callable[[np.ndarray], np.ndarray], squares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Penalties and their `losses` (a row each), extended until every column's best is inside or settled.

    The grid starts across the design's squared singular values, where penalties take effect, whatever the units.
    """
    if not len(squares):
        return np.ones(1), losses(np.ones(1))
    ends = (
        np.clip(np.log10(np.clip([squares.min(), squares.max()], 1e-290, None)), -290, 290) * STEPS_PER_DECADE
    )
    low, high = int(np.floor(ends[0] + 0.01)), int(np.ceil(ends[1] - 0.01))
    # Tall data wants a penalty far below its spectrum, so the first look reaches further that way.
    steps = np.arange(low - 5 * STEPS_PER_DECADE, high + STEPS_PER_DECADE + 1)
    floor, ceiling = low - 2 * MARGIN_DECADES * STEPS_PER_DECADE, high + MARGIN_DECADES * STEPS_PER_DECADE
    found = losses(10.0 ** (steps / STEPS_PER_DECADE))
    more = np.arange(1, 3 * STEPS_PER_DECADE + 1)
    while True:
        best = found.argmin(axis=0)
        if (best == 0).any() and steps[0] > floor:
            added = steps[0] - more
        elif (best == len(steps) - 1).any() and steps[-1] < ceiling:
            added = steps[-1] + more
        else:
            return 10.0 ** (steps / STEPS_PER_DECADE), found
        steps, found = (
            np.append(steps, added),
            np.concatenate([found, losses(10.0 ** (added / STEPS_PER_DECADE))]),
        )
        steps, found = np.sort(steps), found[np.argsort(steps)]
