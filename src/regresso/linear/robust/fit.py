"""What a robust fit reports beside its coefficients: the noise, the outliers and the covariance."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from regresso.linalg.cholesky import solver_of
from regresso.linalg.dataset import Dataset
from regresso.linalg.factor import EPS
from regresso.linear.reweighting.coordinates import Coordinates, StandardisedData
from regresso.linear.solution import Solution

# The chance that Gaussian noise alone makes any row of a table an outlier.
FALSE_ALARM = 0.01
# The scale is that of the residuals within this many first estimates of it.
TRIM = 3.0
# The variance of a standard Gaussian that is trimmed there.
_TRIMMED_VARIANCE = 1 - TRIM * np.exp(-(TRIM**2) / 2) * (2 / np.pi) ** 0.5 / special.erf(TRIM / 2**0.5)
# Residuals under this share of the fit's magnitude may be the solver's error, so they mark no outlier.
FIT_ACCURACY = 1e-10


@dataclass(frozen=True)
class RobustFit:
    """`covariance` is that of `[intercept, coef]`: NaN if the rows are too few, None if the columns too many.

    `scale` estimates the standard deviation of the sound rows' noise, and `outliers` lists the rows whose
    residuals such noise would not explain. `residuals` has one entry for each row of positive weight.
    """

    solution: Solution
    covariance: np.ndarray | None
    scale: float
    outliers: np.ndarray
    residuals: np.ndarray

    @property
    def stderr(self) -> np.ndarray:
        if self.covariance is None:
            return np.full(len(self.solution.coef) + 1, np.nan)
        return np.sqrt(np.maximum(self.covariance.diagonal(), 0))


def weighted_quantile(values: np.ndarray, weights: np.ndarray | None, share: float) -> float:
    """The smallest of the values that has more than `share` of the weight at or below it."""
    if weights is None:
        position = min(int(share * len(values)), len(values) - 1)
        return float(np.partition(values, position)[position])
    order = np.argsort(values)
    below = np.cumsum(weights[order])
    return float(values[order[min(np.searchsorted(below, share * below[-1], "right"), len(order) - 1)]])


def outlier_rule(
    residuals: np.ndarray, weights: np.ndarray | None, fitted: int, count: int, rounding: float
) -> tuple[float, float, float]:
    """The median residual, the noise scale, and the distance from that median beyond which a row is an outlier.

    The scale is a trimmed deviation about the median, and the distance its Bonferroni bound for `count` rows,
    of which `residuals` may be a sample. The fit has `fitted` parameters. No distance up to `rounding` marks an
    outlier. With no more rows than parameters the scale is NaN and the distance infinite.
    """
    median = weighted_quantile(residuals, weights, 0.5)
    if count <= fitted:
        return median, np.nan, np.inf
    distances = np.abs(residuals - median)
    # The fit can zero as many residuals as it has parameters, so the first estimate is the median of the rest.
    first = weighted_quantile(distances, weights, (count + fitted - 1) / (2 * count)) / special.ndtri(0.75)
    kept = distances <= max(TRIM * first, rounding)
    n_kept = np.count_nonzero(kept) * (count / len(residuals))
    freedom = max(n_kept - fitted, 1)
    unit = max(first, rounding) or 1.0  # Dividing by it keeps the squares within range.
    scaled = distances[kept] / unit
    square = np.average(scaled * scaled, weights=None if weights is None else weights[kept])
    scale = unit * float(square * n_kept / freedom / _TRIMMED_VARIANCE) ** 0.5
    return median, scale, float(max(-special.stdtrit(freedom, FALSE_ALARM / (2 * count)) * scale, rounding))


def scale_and_outliers(
    rows: StandardisedData, z: np.ndarray, residuals: np.ndarray, fitted: int
) -> tuple[float, np.ndarray]:
    """The noise scale of the fit `z`, and the positions of the rows that `outlier_rule` marks."""
    rounding = FIT_ACCURACY * rows.magnitude(z) + 4 * EPS * abs(rows.y_shift)
    if rows.shift is not None:
        rounding += 4 * EPS * np.abs(rows.shift) @ np.abs(rows.transform @ z)[1:]
    weights = None if rows.data.weights is None else rows.weights
    median, scale, bound = outlier_rule(residuals, weights, fitted, len(residuals), rounding)
    return scale, np.arange(rows.data.n_rows)[rows.data.used_rows()][np.abs(residuals - median) > bound]


def sandwich(
    coordinates: Coordinates, bread: np.ndarray, meat: np.ndarray, free: np.ndarray | None = None
) -> np.ndarray:
    """The covariance of `[intercept, coef]` from the Hessian and score of `z`, kept in the span of `free`."""
    transform = coordinates.uncentred()
    if free is not None:
        transform, bread, meat = transform @ free, free.T @ bread @ free, free.T @ meat @ free
    influence = solver_of(bread)(transform.T)
    return influence.T @ meat @ influence


def unknown_covariance(data: Dataset) -> np.ndarray:
    return np.full((data.n_features + 1,) * 2, np.nan)
