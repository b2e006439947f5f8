"""The weights with which a smoother's robust rounds discount outliers (Cleveland 1979)."""

import numpy as np


def median(values: np.ndarray) -> float:
    """`np.median` spends longer on its options than a short smooth takes."""
    middle = len(values) // 2
    parted = np.partition(values, middle)
    return float(parted[middle] if len(values) % 2 else parted[middle] / 2 + parted[:middle].max() / 2)


def rounding_error(y: np.ndarray) -> float:
    """Where most rows are fitted exactly, residuals of this size must not count as misfit."""
    deviations = np.abs(y - median(y))
    return 1e-11 * (median(deviations) or deviations.mean()) + 1e-15 * median(np.abs(y))


def bisquare_weights(residuals: np.ndarray, rounding: float) -> np.ndarray:
    """Zero from six times the median residual outwards."""
    sizes = np.abs(residuals)
    reach = 6 * max(median(sizes), rounding)
    return (1 - (np.minimum(sizes, reach) / reach) ** 2) ** 2 if reach else np.ones(len(sizes))
