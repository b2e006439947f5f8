"""What every exact search for the nearest rows shares, and the one by brute force."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from regresso.errors import DataError
from regresso.linalg.designs.design import densify
from regresso.runtime.threads import parallel_map, pieces

Found = tuple[np.ndarray, np.ndarray]  # Distances and rows, nearest first.

TILE = 1024
PIECE_CELLS = 2**16


def as_rows(X: Any) -> Any:
    """Float64 rows: a C-ordered array, or a CSR array with sorted, distinct columns."""
    if not sparse.issparse(X):
        return np.require(X, np.float64, ("C", "W"))
    X = sparse.csr_array(X, dtype=np.float64, copy=True)
    X.sum_duplicates()
    return X


class Search:
    """Brute force under any metric that SciPy knows, and the base of the faster searches."""

    piece = 256

    def __init__(self, points: Any, metric: Any = "euclidean", **options: Any) -> None:
        self.points, self.metric, self.options = points, metric, options

    def distances(self, queries: Any, tile: slice) -> np.ndarray:
        points = self.points[tile]
        if self.metric == "cosine" and not self.options:  # A row of zeros is at right angles to all others.
            one, other = (rows * _inverse_lengths(rows)[:, None] for rows in (queries, points))
            return np.clip(1 - densify(one @ other.T), 0.0, 2.0)
        from scipy.spatial.distance import cdist

        return cdist(densify(queries), densify(points), self.metric, **self.options)

    def _nearest(self, queries: Any, count: int) -> Found:
        tiles = pieces(slice(0, self.points.shape[0]), TILE)
        distances, rows = np.zeros((queries.shape[0], 0)), np.zeros((queries.shape[0], 0), dtype=np.int64)
        for tile in tiles:
            new = self.distances(queries, tile)
            distances = np.hstack([distances, new])
            rows = np.hstack([rows, np.broadcast_to(np.arange(tile.start, tile.stop), new.shape)])
            if distances.shape[1] > count:
                kept = distances.argpartition(count - 1, axis=1)[:, :count]
                distances, rows = np.take_along_axis(distances, kept, 1), np.take_along_axis(rows, kept, 1)
        return in_order(distances, rows)

    def nearest(self, queries: Any, count: int) -> Found:
        found = self._nearest(queries, count)
        if not np.isfinite(found[0][:, -1]).all():
            raise DataError(
                "A distance between rows overflows or is undefined; rescale X, or change the metric."
            )
        return found

    def order(self, queries: Any) -> np.ndarray:
        """An order in which successive queries are quick to answer."""
        return np.arange(queries.shape[0])

    def each(self, work: Callable[[np.ndarray], Any], queries: Any, count: int) -> None:
        """Call `work` with the numbers of a few queries at a time, on all threads."""
        order, size = self.order(queries), max(1, min(self.piece, PIECE_CELLS // count))
        parallel_map(lambda piece: work(order[piece]), pieces(slice(0, len(order)), size))

    def query(self, queries: Any, count: int) -> Found:
        distances, rows = (
            np.empty((queries.shape[0], count)),
            np.empty((queries.shape[0], count), dtype=np.int64),
        )

        def fill(chosen: np.ndarray) -> None:
            distances[chosen], rows[chosen] = self.nearest(queries[chosen], count)

        self.each(fill, queries, count)
        return distances, rows


def _inverse_lengths(rows: Any) -> np.ndarray:
    squares = (rows * rows).sum(axis=1)
    return np.where(squares > 0, squares, 1.0) ** -0.5


def in_order(distances: np.ndarray, rows: np.ndarray) -> Found:
    order = np.lexsort((rows, distances), axis=1)
    return np.take_along_axis(distances, order, 1), np.take_along_axis(rows, order, 1)


def roots(totals: np.ndarray, power: float) -> np.ndarray:
    """Distances, from sums of powers of gaps or for an infinite power the largest gap."""
    return totals ** (1 / power) if 1 != power < np.inf else totals
