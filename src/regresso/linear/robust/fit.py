"""What a robust fit reports beside its coefficients: the noise, the outliers and the covariance."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from regresso.linalg.dataset import Dataset
from regresso.linalg.factor import EPS
from regresso.linear.robust.newton import solver_of
from regresso.linear.robust.space import Space
from regresso.linear.solution import Solution

# The chance that Gaussian noise alone makes any row of a table an outlier.
FALSE_ALARM = 0.01
# The scale is that of the residuals within this many first estimates of it.
TRIM = 3.0
_TRIMMED_VARIANCE = 1 - TRIM * np.exp(-(TRIM**2) / 2) * (2 / np.pi) ** 0.5 / special.erf(TRIM / 2**0.5)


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
    if weights is None:
        position = min(int(share * len(values)), len(values) - 1)
        return float(np.partition(values, position)[position])
    order = np.argsort(values)
    below = np.cumsum(weights[order])
    return float(values[order[min(np.searchsorted(below, share * below[-1], "right"), len(order) - 1)]])


def scale_and_outliers(
    space: Space, z: np.ndarray, residuals: np.ndarray, fitted: int
) -> tuple[float, np.ndarray]:
    """A trimmed deviation about the median residual, and the rows beyond its Bonferroni bound.

    A fit with `fitted` parameters can zero as many residuals, so it starts from the median of the rest.
    """
    n, weights = len(residuals), None if space.data.weights is None else space.weights
    if n <= fitted:
        return np.nan, np.empty(0, dtype=np.intp)
    distances = np.abs(residuals - weighted_quantile(residuals, weights, 0.5))
    rounding = 1e-10 * space.magnitude(z) + 4 * EPS * abs(space.y_shift)
    if space.shift is not None:
        rounding += 4 * EPS * np.abs(space.shift) @ np.abs(space.transform @ z)[1:]
    first = weighted_quantile(distances, weights, (n + fitted - 1) / (2 * n)) / special.ndtri(0.75)
    sound = distances <= max(TRIM * first, rounding)
    count = int(np.count_nonzero(sound))
    freedom, unit = max(count - fitted, 1), max(first, rounding) or 1.0
    square = np.average(np.square(np.where(sound, distances, 0.0) / unit), weights=space.weights * sound)
    scale = unit * float(square * count / freedom / _TRIMMED_VARIANCE) ** 0.5
    bound = max(-special.stdtrit(freedom, FALSE_ALARM / (2 * n)) * scale, rounding)
    return scale, np.arange(space.data.n_rows)[space.data.used_rows()][distances > bound]


def sandwich(space: Space, bread: np.ndarray, meat: np.ndarray, free: np.ndarray | None = None) -> np.ndarray:
    """The covariance of `[intercept, coef]` from the Hessian and score of `z`, kept in the span of `free`."""
    transform = space.uncentred()
    if free is not None:
        transform, bread, meat = transform @ free, free.T @ bread @ free, free.T @ meat @ free
    influence = solver_of(bread)(transform.T)
    return influence.T @ meat @ influence


def unknown_covariance(data: Dataset) -> np.ndarray:
    return np.full((data.n_features + 1,) * 2, np.nan)
