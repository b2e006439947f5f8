"""The weights with which a smoother's robust rounds discount outliers (Cleveland 1979)."""

import numpy as np


def bisquare_weights(residuals: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Zero from six times the median residual outwards."""
    sizes = np.abs(residuals)
    # Where most rows are fitted exactly the median is rounding error, which must not count as misfit.
    deviations = np.abs(y - np.median(y))
    rounding = 1e-11 * (np.median(deviations) or deviations.mean()) + 1e-15 * np.median(np.abs(y))
    reach = 6 * max(np.median(sizes), rounding)
    return (1 - (np.minimum(sizes, reach) / reach) ** 2) ** 2 if reach else np.ones(len(y))
