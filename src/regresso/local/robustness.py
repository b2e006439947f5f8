"""The weights with which a smoother's robust rounds discount outliers (Cleveland 1979)."""

import numpy as np

# Cleveland's choice: a residual of this many times the median residual gets no weight.
REJECTION_MEDIANS = 6
# What a smooth may lose to rounding, as shares of the target's spread and of its size.
SPREAD_ROUNDING = 1e-11
SIZE_ROUNDING = 1e-15


def median(values: np.ndarray) -> float:
    """As `np.median`, whose handling of its options would take a large share of a short smooth's time."""
    middle = len(values) // 2
    parted = np.partition(values, middle)
    return float(parted[middle] if len(values) % 2 else parted[middle] / 2 + parted[:middle].max() / 2)


def rounding_error(y: np.ndarray) -> float:
    """The size of residual that rounding alone may leave. Where most rows fit exactly, it must not count as misfit."""
    deviations = np.abs(y - median(y))
    return SPREAD_ROUNDING * (median(deviations) or deviations.mean()) + SIZE_ROUNDING * median(np.abs(y))


def bisquare_weights(residuals: np.ndarray, rounding: float) -> np.ndarray:
    """Tukey's bisquare weights, scaled by the median residual or, if that is smaller, by the `rounding` error."""
    sizes = np.abs(residuals)
    reach = REJECTION_MEDIANS * max(median(sizes), rounding)
    return (1 - (np.minimum(sizes, reach) / reach) ** 2) ** 2 if reach else np.ones(len(sizes))
