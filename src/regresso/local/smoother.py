"""Kernel and local-polynomial regression."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from regresso.checks import check_choice, check_number
from regresso.errors import DataError, RegressoError
from regresso.linalg.arrays import centres_and_scales
from regresso.local.bandwidth import plain_kernel, tuned_kernel
from regresso.local.neighbours import checked_queries, require_rows, training_rows
from regresso.local.points import Points
from regresso.local.polynomial import MOST_TERMS, Kernel, LocalFits, Sample, count_terms
from regresso.local.robustness import bisquare_weights, rounding_error
from regresso.records import Record, require

# The noise is estimated from at most this many rows, since each costs a fit and more would change it little.
NOISE_ROWS = 5_000


def _sample(X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[Sample, float, float]:
    """The rows with the target standardised, and its centre and scale."""
    (level,), (scale,) = centres_and_scales(y[:, None], weights)
    centres, scales = centres_and_scales(X, weights)
    sample = Sample(
        X, (y - level) / scale, weights / weights.max(), np.ones(len(y)), Points.of(X), centres, scales
    )
    return sample, level, scale


class Smoother(Record, frozen=True, tag="local"):
    """A local polynomial, which is fitted anew around each query.

    `rows` holds the training rows, one after another, and `trust` the weights that robust rounds gave them.
    """

    rows: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    kernel: Kernel
    trust: np.ndarray | None = None

    def __post_init__(self) -> None:
        require_rows(self.rows, self.y, self.weights)
        require(
            len(self.rows) == len(self.y) * len(self.kernel.bandwidths),
            "there is not one bandwidth per column",
        )
        if (trust := self.trust) is not None:
            require(
                trust.shape == self.y.shape and trust.min() >= 0 < trust.max(), "the robust weights are wrong"
            )

    @cached_property
    def _fits(self) -> tuple[LocalFits, float, float]:
        sample, level, scale = _sample(self.rows.reshape(len(self.y), -1), self.y, self.weights)
        if self.trust is not None:
            sample = replace(sample, robust_weights=self.trust)
        return LocalFits(sample, self.kernel), level, scale

    def predict(self, X: np.ndarray) -> np.ndarray:
        fits, level, scale = self._fits
        return level + scale * fits.at(checked_queries(X, len(self.kernel.bandwidths)))[0]

    def predict_with_errors(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The fitted values and their standard errors, which leave out the smoother's bias."""
        fits, level, scale = self._fits
        values, variances = fits.at(checked_queries(X, len(self.kernel.bandwidths)))
        return level + scale * values, scale * np.sqrt(self._noise_variance * variances)

    @cached_property
    def _noise_variance(self) -> float:
        """From leave-one-out residuals, each of which holds the noise and the variance of its own prediction."""
        sample = self._fits[0].sample
        rows = np.flatnonzero(sample.robust_weights)
        if len(rows) < 2:
            return np.nan
        rows = rows[:: len(rows) // NOISE_ROWS + 1]
        values, variances = self._fits[0].left_out(rows)
        return float(np.mean((sample.y[rows] - values) ** 2 / (1 / sample.weights[rows] + variances)))

    def leave_one_out(self) -> np.ndarray:
        """For each training row of positive weight, the prediction from all the others."""
        if len(self.y) < 2:
            raise DataError("Leaving one row out needs two rows, and there is one.")
        fits, level, scale = self._fits
        return level + scale * fits.left_out(np.arange(len(self.y)))[0]


def _bandwidths(bandwidth: Any, n_columns: int) -> np.ndarray:
    values = np.atleast_1d(bandwidth)
    if (
        values.dtype.kind not in "fiu"
        or values.shape not in ((1,), (n_columns,))
        or not ((values > 0) & (values < np.inf)).all()
    ):
        raise RegressoError(
            f"`bandwidth` must be 'auto', a positive number, or one per column ({n_columns}); got {bandwidth!r}."
        )
    return values * np.ones(n_columns)


def fit_smoother(
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None = None,
    seed: int = 0,
    *,
    degree: int = 1,
    bandwidth: Any = None,
    iterations: int = 0,
) -> Smoother:
    """A local polynomial after `iterations` robust rounds. Without a `bandwidth`, leave-one-out chooses one."""
    check_choice("degree", degree, (0, 1, 2))
    check_number("iterations", iterations, whole=True)
    degree = int(degree)
    if (terms := count_terms(X.shape[-1], degree)) > MOST_TERMS:
        raise DataError(
            f"A local polynomial of degree {degree} in {X.shape[-1]:,} columns has {terms:,} terms, and the limit "
            f"is {MOST_TERMS}. Lower the degree or drop columns."
        )
    X, y, weights = training_rows(X, y, weights)
    sample, _, scale = _sample(X, y, weights)
    is_tuned = bandwidth is None
    kernel = (
        tuned_kernel(sample, degree, seed)
        if is_tuned
        else plain_kernel(degree, _bandwidths(bandwidth, X.shape[1]))
    )
    rounds = iterations if len(y) > kernel.terms + 1 else 0
    for turn in range(rounds):
        # A narrow kernel follows an outlier, so each row is judged by the fit without it.
        residuals = scale * (sample.y - LocalFits(sample, kernel).left_out(np.arange(len(y)))[0])
        sample = replace(
            sample, robust_weights=bisquare_weights(residuals * np.sqrt(sample.weights), rounding_error(y))
        )
        # Outliers distorted the first tuning, so it is repeated once, when two rounds have discounted them.
        if is_tuned and turn == min(1, rounds - 1):
            kernel = tuned_kernel(sample, degree, seed)
    return Smoother(X.ravel(), y, weights, kernel, sample.robust_weights if rounds else None)
