"""Folds of a training table. They are drawn on its sample, and every other row follows the sample's next one."""

from collections.abc import Callable

import numpy as np

from regresso.data.rows import Rows
from regresso.data.training import Training, extent_of_parts
from regresso.linalg.dataset import Dataset
from regresso.linalg.moments import FoldMoments, add_each
from regresso.validation.folds import Folds, make_folds


def can_fold(rows: Rows) -> bool:
    keys = rows.groups if rows.times is None else rows.times
    return rows.count > 2 and (keys is None or keys.min() < keys.max())


def folds_of(rows: Rows, count: int, seed: int, origin: float = -np.inf) -> Folds:
    return make_folds(rows.count, count, seed, rows.groups, rows.times, origin)


def _fold_keys(rows: Rows) -> np.ndarray:
    return next(keys for keys in (rows.times, rows.groups, rows.positions) if keys is not None)


def extended(sample: Rows, labels: np.ndarray) -> Callable[[Rows], np.ndarray]:
    """Gives any row of a long table the label of the sample's next row in time, group or position."""
    keys, first = np.unique(_fold_keys(sample), return_index=True)
    by_key = labels[first]
    return lambda part: by_key[np.searchsorted(keys[:-1], _fold_keys(part))]


def restricted(training: Training, chosen: np.ndarray) -> Training:
    """The chosen rows of the sample, along with the rows of a long table that they stand for."""
    sample = training.sample.take(chosen)
    if not training.is_streamed:
        return Training.in_memory(sample, training.seed)
    is_kept = extended(training.sample, np.isin(np.arange(training.sample.count), chosen))
    parts = training.parts.map(lambda rows: rows.take(is_kept(rows)))
    return Training.streamed(sample, training.seed, parts, extent_of_parts(parts, training.extent.quantities))


def fold_moments(
    training: Training, sample: Dataset, dataset_of: Callable[[Rows], Dataset], folds: Folds
) -> FoldMoments:
    """Those of each fold over all rows, in one pass. The datasets are as `Training.data` takes them."""
    if not training.is_streamed:
        return folds.moments(sample)
    labels, count = extended(training.sample, folds.labels), folds.count
    found = training.reduce(lambda part: dataset_of(part).fold_moments(labels(part), count), add_each)
    return FoldMoments(found, folds.forward)
