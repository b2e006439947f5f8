"""Whole numbers that are only names, as those of shops and postcodes are."""

import numpy as np

from regresso.data.rows import Rows

# Among fewer values a correlation of 0.4 could go unseen, and a curve can give each its own coefficient anyway.
LEAST_VALUES = 40
# With fewer rows to a value, too few repeat to show the size of the noise.
ROWS_PER_VALUE = 1.5
# The typical value's mean must vary this many times as much as noise alone would make it. One value that stands
# out, as a count of zero often does, is not enough.
LEAST_VARIANCE_RATIO = 3
# The median of the square of a standard normal variable.
MEDIAN_SQUARE = 0.455
# A correlation of so many standard errors shows that the order matters.
ORDERED = 2.5


def behaves_as_codes(x: np.ndarray, rows: Rows) -> bool:
    """Does the target differ among the values of `x`, with no trend and no likeness between neighbours?"""
    present = ~np.isnan(x)
    if (x[present] % 1).any():
        return False
    _, members, counts = np.unique(x[present], return_inverse=True, return_counts=True)
    if not LEAST_VALUES <= len(counts) <= len(members) / ROWS_PER_VALUE:
        return False
    # A few far targets would give their own values jagged means.
    y = np.clip(rows.target[present], *np.quantile(rows.target, [0.02, 0.98]))
    means = np.bincount(members, y) / counts
    noise = np.square(y - means[members]).sum() / (len(y) - len(counts))
    squares = counts * np.square(means - np.median(means))
    if np.median(squares) <= LEAST_VARIANCE_RATIO * MEDIAN_SQUARE * noise:
        return False
    # Each mean is standardised by its own variance, so that rare values do not drown the pattern of common ones.
    variances = np.median(squares / counts) / MEDIAN_SQUARE + noise / counts
    scores = (means - np.average(means, weights=1 / variances)) / np.sqrt(variances)
    neighbours = scores[1:] @ scores[:-1] / (scores @ scores)
    trend = np.corrcoef(scores, np.arange(len(scores)))[0, 1]
    return bool(max(neighbours, abs(trend)) < ORDERED / len(scores) ** 0.5)
