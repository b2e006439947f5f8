"""Cleveland's robust locally weighted regression, computed exactly at every point."""

from typing import Any

import numpy as np

from regresso.checks import check_number
from regresso.errors import DataError
from regresso.linalg.designs.design import DenseDesign
from regresso.local.robustness import bisquare_weights, median, rounding_error
from regresso.runtime.threads import parallel_map, pieces

# Queries are given to threads in pieces of a fixed size, so that rounding does not depend on their number.
PIECE_QUERIES = 16_384
# A product such as 0.29 * 100 falls just short of its whole number, and would lose a row.
SIZE_ROUNDING = 1e-10
# A window's farthest rows get no weight, so it takes this many to be sure of two that do.
LEAST_WIDENED_WINDOW = 4


def _column(values: Any, name: str) -> np.ndarray:
    """The values as a checked float64 vector. Dates count from the first, which keeps their digits."""
    try:
        column = np.asarray(values)
        if column.dtype.kind in "mM" and column.size:
            column = np.where(np.isnat(column), np.nan, (column - column.flat[0]).astype(np.int64))
        column = column.astype(np.float64, casting="same_kind" if column.dtype.kind == "c" else "unsafe")
        if np.ma.is_masked(values):
            column[values.mask] = np.nan
    except (TypeError, ValueError) as error:
        raise DataError(f"`{name}` must hold real numbers: {error}.") from error
    if not column.size or column.shape not in ((column.size,), (column.size, 1)):
        raise DataError(f"`{name}` must be one column of numbers; it has shape {column.shape}.")
    if not np.isfinite(column).all():
        DenseDesign(column.reshape(-1, 1)).require_finite(name)
    return column.ravel()


class _Windows:
    """For each query, the rows of the sorted `x` that lie within the distance of its `size` nearest."""

    def __init__(self, x: np.ndarray, queries: np.ndarray, size: int) -> None:
        self.x = x
        self.queries = queries
        size = min(size, len(x))
        # A window moves on by a row where the query passes the midpoint of its first row and the next one outside.
        self.starts = np.searchsorted(x[: len(x) - size] / 2 + x[size:] / 2, queries)
        self.stops = self.starts + size
        self.radii = np.maximum(queries - x[self.starts], x[self.stops - 1] - queries)
        # Rows tied at a window's edge have no weight, unless they are the whole window.
        if (tied := self.radii == 0).any():
            self.starts[tied] = np.searchsorted(x, queries[tied], "left")
            self.stops[tied] = np.searchsorted(x, queries[tied], "right")

    def smooth(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        from regresso.local.lowess_kernels import smooth

        out = np.empty(len(self.queries))
        by_query = self.queries, self.starts, self.stops, self.radii, out

        def fill(piece: slice) -> None:
            smooth(self.x, y, weights, *[array[piece] for array in by_query])

        parallel_map(fill, pieces(slice(0, len(out)), PIECE_QUERIES))
        return out


def lowess(x: Any, y: Any, frac: float = 2 / 3, iterations: int = 3) -> np.ndarray:
    """The smoothed values of `y`, in the order given.

    Each comes from a line through the nearest share `frac` of the points, with tricube weights.
    `iterations` robust rounds then discount the points with large residuals.
    """
    check_number("frac", frac, 0.0, 1.0)
    check_number("iterations", iterations, whole=True)
    x, y = _column(x, "x"), _column(y, "y")
    if len(x) != len(y):
        raise DataError(f"`x` and `y` must be equally long; they have {len(x):,} and {len(y):,} values.")
    order = np.argsort(x)
    x, y = x[order], y[order]
    level = median(y)
    centred = y - level  # Sums of a target far from zero would lose the digits of its spread.
    # Rows that share an x share one fit.
    is_new = np.concatenate([[True], x[1:] != x[:-1]])
    queries = x[is_new]
    members = np.cumsum(is_new) - 1
    size = max(2, int(frac * len(x) + SIZE_ROUNDING))
    windows = _Windows(x, queries, size)
    fitted = windows.smooth(centred, np.ones(len(x)))
    rounding = rounding_error(y)
    for _ in range(iterations):
        weights = bisquare_weights(centred - fitted[members], rounding)
        previous = fitted
        fitted = windows.smooth(centred, weights)
        if (empty := np.isnan(fitted)).any():
            # An outlier can discredit its whole window. Reach past it, to the nearest rows that still count.
            kept = weights > 0
            wider_windows = _Windows(x[kept], queries[empty], max(size, LEAST_WIDENED_WINDOW))
            wider = wider_windows.smooth(centred[kept], weights[kept])
            fitted[empty] = np.where(np.isnan(wider), previous[empty], wider)
    result = np.empty(len(x))
    result[order] = fitted[members] + level
    return result
