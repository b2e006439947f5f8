"""scikit-learn's `cv` argument, as the folds that the fitting functions take."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from regresso.checks import check_number
from regresso.errors import DataError
from regresso.runtime.devices import to_host
from regresso.validation.folds import Splits, consecutive_folds

# scikit-learn reads `cv=None` as this many folds.
DEFAULT_FOLDS = 5


def fold_count(cv: Any) -> int:
    """The number of folds that a `cv` of None or a number asks for."""
    count = DEFAULT_FOLDS if cv is None else cv
    check_number("cv", count, 2, whole=True)
    return int(count)


def folds_of(cv: Any, n_rows: int, y: Any, groups: Any) -> Splits:
    """The folds that scikit-learn would make.

    Those of a plain number are made as a label for each row, since listing their rows would outlast a tall fit.
    """
    if groups is None and (cv is None or isinstance(cv, Integral)):
        count = fold_count(cv)
        if count > n_rows:
            raise DataError(f"Cannot make {count} folds of n_samples={n_rows} rows; lower `cv`.")
        return consecutive_folds(n_rows, count)
    splits = check_cv(cv).split(np.empty((n_rows, 0)), to_host(y), to_host(groups))
    positions = np.arange(n_rows)  # Indexing by it turns masks into row numbers.
    return [(positions[train], positions[test]) for train, test in splits]
