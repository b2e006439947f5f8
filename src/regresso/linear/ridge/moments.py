"""Ridge from moments alone, which scores penalties on every fold without another pass over the rows.

Cross products square the condition, so these fits serve to rank settings. The chosen one is fitted again in
full precision.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from regresso.linalg.moments import Moments
from regresso.validation.curves import pooled

# An eigenvalue of the cross products under this share of the largest is rounding.
LEAST_EIGENVALUE = 1e-13


def above_rounding(squares: np.ndarray) -> np.ndarray:
    """A mask of the eigenvalues that can be told from zero."""
    return squares > LEAST_EIGENVALUE * squares.max(initial=0.0)


class MomentPath:
    """The ridge fits of one target at any penalties, from one eigendecomposition of the cross products.

    `rescaled` columns make the rank independent of their units. That would change what a penalty means, so it
    suits only the fit without one.
    """

    def __init__(self, train: Moments, rescaled: bool = False) -> None:
        scale = np.sqrt(np.maximum(train.xx.diagonal(), 1e-300)) if rescaled else np.ones(train.n_features)
        squares, vectors = np.linalg.eigh(train.xx / np.outer(scale, scale))
        kept = above_rounding(squares)
        self._squares = squares[kept]
        self._vectors = vectors[:, kept] / scale[:, None]
        self._projected = self._vectors.T @ train.xy

    def coefficients(self, alphas: np.ndarray) -> np.ndarray:
        """A row for each feature and a column for each penalty."""
        return self._vectors @ (self._projected / (self._squares[:, None] + alphas))


def ridge_from_moments(train: Moments, alphas: np.ndarray) -> np.ndarray:
    """Coefficients, with a row for each feature and a column for each penalty."""
    return MomentPath(train, rescaled=not alphas.any()).coefficients(alphas)


class FoldFit(NamedTuple):
    """One fold's weighted sums of squared errors and its coefficients' norm, by penalty, and its rows' weights."""

    train_squares: np.ndarray
    test_squares: np.ndarray
    norms: np.ndarray
    train_weight: float
    test_weight: float


def fold_fit(train: Moments, test: Moments, coef: np.ndarray, intercept: bool) -> FoldFit:
    """The errors of each column of `coef`, which was fitted to `train`."""
    centre = train if intercept else None
    return FoldFit(
        train.squared_error(coef, centre),
        test.squared_error(coef, centre),
        np.linalg.norm(coef, axis=0),
        train.weight,
        test.weight,
    )


def pooled_errors(folds: Iterable[FoldFit]) -> np.ndarray:
    """Training RMSE, validation RMSE, its standard error and the coefficients' norm (axis 0), by penalty."""
    train_squares, test_squares, norms, train_weights, test_weights = map(np.array, zip(*folds))
    train_rmse, _ = pooled(train_squares, train_weights)
    return np.array([train_rmse, *pooled(test_squares, test_weights), norms.mean(axis=0)])


def fold_errors(
    splits: list[tuple[Moments, Moments]], columns: np.ndarray, alphas: np.ndarray, intercept: bool
) -> np.ndarray:
    """The `pooled_errors` of ridge on some of the columns, given each fold's training and test moments."""

    def fit(train: Moments, test: Moments) -> FoldFit:
        coef = ridge_from_moments(train if intercept else train.about_zero(), alphas)
        return fold_fit(train, test, coef, intercept)

    return pooled_errors(fit(train.select(columns), test.select(columns)) for train, test in splits)
