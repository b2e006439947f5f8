"""What every exact search for the nearest rows shares, and the one by brute force."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from regresso.errors import DataError
from regresso.linalg.designs.design import densify
from regresso.runtime.threads import parallel_map, pieces

Found = tuple[np.ndarray, np.ndarray]  # Distances and rows, nearest first.

# Queries meet this many training rows at a time, which keeps their table of distances in the cache.
TILE_ROWS = 1024
# The queries that are answered together have at most this many neighbours in all, which bounds their memory.
PIECE_CELLS = 2**16


def as_rows(X: Any) -> Any:
    """Float64 rows: a C-ordered array, or a CSR array with sorted, distinct columns."""
    if not sparse.issparse(X):
        return np.require(X, np.float64, ("C", "W"))
    X = sparse.csr_array(X, dtype=np.float64, copy=True)
    X.sum_duplicates()
    return X


class NeighbourSearch:
    """Brute force under any metric that SciPy knows, and the base of the faster searches."""

    queries_at_once = 256  # More would cost fewer calls, but each needs a row of distances to a tile.

    def __init__(self, points: Any, metric: Any = "euclidean", **options: Any) -> None:
        self.points = points
        self.metric = metric
        self.options = options

    def distances(self, queries: Any, tile: slice) -> np.ndarray:
        """The distance from each query to each point of a tile."""
        points = self.points[tile]
        if self.metric == "cosine" and not self.options:  # A row of zeros is at right angles to all others.
            one, other = (rows * _inverse_lengths(rows)[:, None] for rows in (queries, points))
            return np.clip(1 - densify(one @ other.T), 0.0, 2.0)
        from scipy.spatial.distance import cdist

        return cdist(densify(queries), densify(points), self.metric, **self.options)

    def _nearest(self, queries: Any, count: int) -> Found:
        tiles = pieces(slice(0, self.points.shape[0]), TILE_ROWS)
        distances = np.zeros((queries.shape[0], 0))
        rows = np.zeros((queries.shape[0], 0), dtype=np.int64)
        for tile in tiles:
            new = self.distances(queries, tile)
            distances = np.hstack([distances, new])
            rows = np.hstack([rows, np.broadcast_to(np.arange(tile.start, tile.stop), new.shape)])
            if distances.shape[1] > count:
                kept = distances.argpartition(count - 1, axis=1)[:, :count]
                distances, rows = np.take_along_axis(distances, kept, 1), np.take_along_axis(rows, kept, 1)
        return nearest_first(distances, rows)

    def nearest(self, queries: Any, count: int) -> Found:
        """The `count` nearest points to each of a few queries, found on this thread."""
        found = self._nearest(queries, count)
        if not np.isfinite(found[0][:, -1]).all():
            raise DataError(
                "A distance between rows overflows or is undefined; rescale X, or change the metric."
            )
        return found

    def order(self, queries: Any) -> np.ndarray:
        """An order in which successive queries are quick to answer."""
        return np.arange(queries.shape[0])

    def map_queries(self, work: Callable[[np.ndarray], Any], queries: Any, count: int) -> None:
        """Call `work` with the numbers of a few queries at a time, on all threads."""
        order = self.order(queries)
        size = max(1, min(self.queries_at_once, PIECE_CELLS // count))
        parallel_map(lambda piece: work(order[piece]), pieces(slice(0, len(order)), size))

    def query(self, queries: Any, count: int) -> Found:
        """As `nearest`, for any number of queries, on all threads."""
        distances = np.empty((queries.shape[0], count))
        rows = np.empty((queries.shape[0], count), dtype=np.int64)

        def fill(chosen: np.ndarray) -> None:
            distances[chosen], rows[chosen] = self.nearest(queries[chosen], count)

        self.map_queries(fill, queries, count)
        return distances, rows


def _inverse_lengths(rows: Any) -> np.ndarray:
    squares = (rows * rows).sum(axis=1)
    return np.where(squares > 0, squares, 1.0) ** -0.5


def nearest_first(distances: np.ndarray, rows: np.ndarray) -> Found:
    """Each query's neighbours, nearest first. Of two that tie, the earlier row comes first."""
    order = np.lexsort((rows, distances), axis=1)
    order += order.shape[1] * np.arange(len(order))[:, None]
    return distances.take(order), rows.take(order)


def distances_from_totals(totals: np.ndarray, power: float) -> np.ndarray:
    """Distances, from sums of powers of gaps or for an infinite power the largest gap."""
    return totals if power in (1, np.inf) else totals ** (1 / power)
