"""Dividing rows for validation: at random, by group, forward in time, or in consecutive runs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from regresso.errors import DataError, RegressoError
from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.moments import FoldMoments

# The numbers of the training rows, and those of the test rows.
Split = tuple[np.ndarray, np.ndarray]

# In time, testing starts this many rows after the middle, but no later than the given share of the rows.
# A short series so keeps more for training, and even its first fold has seen the seasons.
ROWS_PAST_MIDDLE, LATEST_START = 9, 0.75
# The shares of a split may miss a sum of 1 by this much, as decimal fractions are rounded.
SHARE_ROUNDING = 1e-9
# The moments of all folds are held at once only while they have fewer cells than this: 256 MB.
MOST_MOMENT_CELLS = 2**25


@dataclass(frozen=True)
class Folds:
    """`labels` gives each row's fold. Going `forward`, fold 0 only trains, and each other is tested on its past."""

    labels: np.ndarray
    count: int
    forward: bool = False

    def __iter__(self) -> Iterator[Split]:
        for fold in range(self.forward, self.count):
            train = self.labels < fold if self.forward else self.labels != fold
            yield train.nonzero()[0], (self.labels == fold).nonzero()[0]

    def moments(self, data: Data) -> FoldMoments:
        return FoldMoments(data.fold_moments(self.labels, self.count), self.forward)


# Folds by label, or any list of training and test rows, such as a scikit-learn splitter gives.
Splits = Folds | Sequence[Split]


def _progress(n_rows: int, seed: int, groups: np.ndarray | None, times: np.ndarray | None) -> np.ndarray:
    """Each row's place from 0 to 1, in time or at random. Rows of one moment, or one group, share a place."""
    keys = groups if times is None else times
    if keys is None:
        return (np.random.default_rng(seed).permutation(n_rows) + 0.5) / n_rows
    _, members, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    order = np.random.default_rng(seed).permutation(len(sizes)) if times is None else np.arange(len(sizes))
    places = np.empty(len(sizes))
    places[order] = (np.cumsum(sizes[order]) - sizes[order] / 2) / n_rows
    return places[members]


def make_folds(
    n_rows: int,
    count: int,
    seed: int = 0,
    groups: np.ndarray | None = None,
    times: np.ndarray | None = None,
    origin: float = -np.inf,
) -> Folds:
    """Up to `count` test folds. In time, they divide about the later half of the rows, but none up to `origin`."""
    places = _progress(n_rows, seed, groups, times)
    if times is None:
        labels = np.floor(places * count).astype(np.int32)
    else:
        start = min(0.5 + ROWS_PAST_MIDDLE / n_rows, LATEST_START)
        start = max(start, float(np.mean(times <= origin))) if origin < times.max() else start
        start = min(start, places.max())
        labels = np.floor(np.maximum((places - start) / (1 - start) * count + 1, 0)).astype(np.int32)
    if groups is not None and times is None and len(np.unique(groups)) <= count:
        labels = np.unique(groups, return_inverse=True)[1]
    used = np.bincount(labels) > 0
    if used.sum() < 2:
        what = "times" if times is not None else "rows" if groups is None else "groups"
        raise DataError(f"Validation needs at least two different {what}, and there is one.")
    return Folds((np.cumsum(used, dtype=np.int32) - 1)[labels], int(used.sum()), forward=times is not None)


def consecutive_folds(n_rows: int, count: int, order: np.ndarray | None = None) -> Folds:
    """Equal runs of the rows, taken in `order` if one is given. These are the folds of scikit-learn's `KFold`."""
    sizes = n_rows // count + (np.arange(count) < n_rows % count)
    runs = np.repeat(np.arange(count, dtype=np.int32), sizes)
    if order is None:
        return Folds(runs, count)
    labels = np.empty_like(runs)
    labels[order] = runs
    return Folds(labels, count)


def hold_out(rows: np.ndarray, share: float, rng: np.random.Generator) -> Split:
    """`rows` in random order, as training rows and a test `share` that is rounded up."""
    shuffled = rng.permutation(rows)
    count = math.ceil(share * len(rows))
    return shuffled[count:], shuffled[:count]


def split_rows(
    n_rows: int,
    shares: Sequence[float],
    seed: int = 0,
    groups: np.ndarray | None = None,
    times: np.ndarray | None = None,
) -> list[np.ndarray]:
    """The rows of each share. In time, earlier shares come first."""
    if len(shares) < 2 or min(shares) <= 0 or not abs(sum(shares) - 1) < SHARE_ROUNDING:
        raise RegressoError(
            f"The shares of a split must be two or more positive numbers that sum to 1; got {shares}."
        )
    labels = np.searchsorted(np.cumsum(shares)[:-1], _progress(n_rows, seed, groups, times))
    parts = [(labels == part).nonzero()[0] for part in range(len(shares))]
    if not all(map(len, parts)):
        raise DataError(
            "A part of the split would be empty: there are too few rows, groups or times for these shares."
        )
    return parts


def scored_splits(data: Data, splits: Splits) -> list[Split]:
    """The splits without test rows of weight zero, and without the folds that then have nothing to score."""
    listed = [(np.asarray(train), np.asarray(test)) for train, test in splits]
    if isinstance(data, Dataset) and data.weights is not None:
        listed = [(train, test[data.weights[test] > 0]) for train, test in listed]
    listed = [(train, test) for train, test in listed if len(test)]
    if not listed or not all(len(train) for train, _ in listed):
        raise DataError("Cross-validation needs training rows and test rows in each fold; check the folds.")
    return listed


def affordable_folds(data: Data, splits: Splits) -> Folds | None:
    """The splits as labels, by which one pass gives the moments of every fold.

    None if those moments would take too much memory, or if no labels describe the splits.
    """
    count = splits.count if isinstance(splits, Folds) else len(splits)
    if count * data.n_features**2 >= MOST_MOMENT_CELLS:
        return None
    return splits if isinstance(splits, Folds) else _labelled(splits, data.n_rows)


def _labelled(splits: Sequence[Split], n_rows: int) -> Folds | None:
    """None unless the test sets share out the rows, and each fold trains on all the others."""
    if len(splits) < 2 or sum(len(test) for _, test in splits) != n_rows:
        return None
    labels = np.full(n_rows, -1, dtype=np.int32)
    for fold, (_, test) in enumerate(splits):
        labels[test] = fold
    trains_on_the_rest = (
        np.array_equal(np.bincount(train, minlength=n_rows), labels != fold)
        for fold, (train, _) in enumerate(splits)
    )
    return Folds(labels, len(splits)) if labels.min() >= 0 and all(trains_on_the_rest) else None
