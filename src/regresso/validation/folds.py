"""Dividing rows for validation: at random, by group, or forward in time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from regresso.errors import DataError, RegressoError
from regresso.linalg.dataset import Dataset
from regresso.linalg.moments import FoldMoments


@dataclass(frozen=True)
class Folds:
    """`labels` gives each row's fold. Going `forward`, fold 0 only trains, and each other is tested on its past."""

    labels: np.ndarray
    count: int
    forward: bool = False

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for fold in range(self.forward, self.count):
            train = self.labels < fold if self.forward else self.labels != fold
            yield train.nonzero()[0], (self.labels == fold).nonzero()[0]

    def moments(self, data: Dataset) -> FoldMoments:
        return FoldMoments(data.fold_moments(self.labels, self.count), self.forward)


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
    n_rows: int, count: int, seed: int = 0, groups: np.ndarray | None = None, times: np.ndarray | None = None
) -> Folds:
    """Up to `count` test folds. In time, they divide about the later half of the rows."""
    places = _progress(n_rows, seed, groups, times)
    # A short series keeps more for training, so that even the first fold has seen its seasons.
    start = min(0.5 + 9 / n_rows, 0.75)
    labels = np.floor(
        places * count if times is None else np.maximum((places - start) / (1 - start) * count + 1, 0)
    ).astype(np.int32)
    if groups is not None and times is None and len(np.unique(groups)) <= count:
        labels = np.unique(groups, return_inverse=True)[1]
    used = np.bincount(labels) > 0
    if used.sum() < 2:
        what = "times" if times is not None else "rows" if groups is None else "groups"
        raise DataError(f"Validation needs at least two different {what}, and there is one.")
    return Folds((np.cumsum(used, dtype=np.int32) - 1)[labels], int(used.sum()), forward=times is not None)


def split_rows(
    n_rows: int,
    shares: Sequence[float],
    seed: int = 0,
    groups: np.ndarray | None = None,
    times: np.ndarray | None = None,
) -> list[np.ndarray]:
    """The rows of each share. In time, earlier shares come first."""
    if len(shares) < 2 or min(shares) <= 0 or not abs(sum(shares) - 1) < 1e-9:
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
