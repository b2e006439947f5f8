"""The held-out errors of a tuned penalty, from the folds that tuned it.

Each fold is scored at the penalty that the other folds choose. Their models saw its rows, so this is a little
kinder than tuning again without them: by about one degree of freedom, which matters only among few rows.
"""

from collections.abc import Callable, Sequence

import numpy as np

from regresso.linalg.dataset import Dataset

# Gives the positions of the rows that were held out, and their errors.
CrossedErrors = Callable[[], tuple[np.ndarray, np.ndarray]]


def choices_of_others(squares: np.ndarray) -> np.ndarray:
    """For each fold, the place of the penalty with the least of the others' `squares`, by fold and penalty."""
    return (squares.sum(axis=0) - squares).argmin(axis=1)


def crossed_errors(
    data: Dataset,
    tests: Sequence[np.ndarray],
    squares: np.ndarray,
    fit_of: Callable[[int, int], tuple[np.ndarray, float]],
) -> tuple[np.ndarray, np.ndarray]:
    """`fit_of` a fold and a penalty's place gives the coefficients and intercept that were fitted without it."""
    coef, intercepts = zip(*(fit_of(*pair) for pair in enumerate(choices_of_others(squares).tolist())))
    folds = np.full(data.n_rows, -1)
    for fold, test in enumerate(tests):
        folds[test] = fold
    rows = (folds >= 0).nonzero()[0]
    fitted = data.design.matvec(np.column_stack(coef))[rows, folds[rows]] + np.array(intercepts)[folds[rows]]
    return rows, data.targets[rows, 0] - fitted
