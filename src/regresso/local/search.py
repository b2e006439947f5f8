"""Exact searches for the nearest rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from regresso.errors import DataError
from regresso.linalg.design import densify
from regresso.linalg.threads import parallel_map, pieces

Found = tuple[np.ndarray, np.ndarray]  # Distances and rows, nearest first.

MOST_TREE_COLUMNS = 8  # Above this a tree may visit most rows, and brute force is tried against it.
TILE = 1024
CACHED_CELLS = 2**17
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
        return _in_order(distances, rows)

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


def _in_order(distances: np.ndarray, rows: np.ndarray) -> Found:
    order = np.lexsort((rows, distances), axis=1)
    return np.take_along_axis(distances, order, 1), np.take_along_axis(rows, order, 1)


def _curve_order(points: np.ndarray) -> np.ndarray:
    """Rows along a Z-order curve, so that those near each other in space are near in memory."""
    if len(points) < 2048:
        return np.arange(len(points))
    low, high = np.quantile(points[:: len(points) // 512], [0.01, 0.99], axis=0)
    widths, keys = high - low, np.zeros(len(points), dtype=np.uint16)
    turns = []
    for _ in range(16):  # Each bit of the key halves the column that is then widest.
        turns.append(int(widths.argmax()))
        widths[turns[-1]] /= 2
    for column in {column for column in turns if widths[column] > 0}:
        bits = [15 - turn for turn in range(16) if turns[turn] == column]
        cells = np.arange(2 ** len(bits))
        spread = sum((cells >> digit & 1) << bit for digit, bit in enumerate(reversed(bits)))
        places = (np.clip(points[:, column], low[column], high[column]) - low[column]) / widths[column]
        keys |= np.asarray(spread, dtype=np.uint16).take(places.astype(np.int32), mode="clip")
    return np.argsort(keys, kind="stable")


class TreeSearch(Search):
    """SciPy's k-d tree, with rows and queries both in spatial order: most of its time goes on cache misses."""

    piece = 2048

    def __init__(self, points: np.ndarray, power: float = 2.0) -> None:
        self.power, self.rows = power, _curve_order(points)
        leaf = 16 if points.shape[1] < 4 else 32
        build = partial(cKDTree, leafsize=leaf, compact_nodes=False, balanced_tree=False)
        self.tree = build(points.take(self.rows, axis=0))
        if points.shape[1] >= 4 and points.size > CACHED_CELLS:
            # A query visits many leaves, so it pays to build again with each leaf's rows side by side.
            self.rows = self.rows[self.tree.indices]
            self.tree = build(points.take(self.rows, axis=0))

    def order(self, queries: Any) -> np.ndarray:
        return _curve_order(densify(queries))

    def _nearest(self, queries: Any, count: int) -> Found:
        distances, rows = self.tree.query(densify(queries), count, p=self.power)
        return distances.reshape(-1, count), self.rows.take(rows.reshape(-1, count), mode="clip")


def _stored(rows: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if sparse.issparse(rows):
        return rows.data, rows.indices.astype(np.int64), rows.indptr.astype(np.int64)
    return rows.ravel(), np.zeros(0, dtype=np.int64), np.arange(len(rows) + 1) * rows.shape[1]


class ProductSearch(Search):
    """Brute force by matrix products, which only rule rows out: every distance kept is measured directly.

    Expanding the square loses digits, all of them beside a timestamp, so each product comes with a bound
    on its error. That also lets dense products run in float32.
    """

    def __init__(self, points: Any, power: float = 2.0) -> None:
        self.power, self.stored, self.is_sparse = power, _stored(points), sparse.issparse(points)
        self.tiles = list(pieces(slice(0, points.shape[0]), TILE))
        self.centre = 0.0 if self.is_sparse else np.median(points[:: len(points) // 256 + 1], axis=0)
        reach = (
            abs(points).max()
            if self.is_sparse
            else np.abs(np.array([points.min(0), points.max(0)]) - self.centre).max()
        )
        self.unit = float(np.clip(reach, 1e-150, 1e150))
        self.shrink = 1 - 4 * (1 if self.is_sparse else points.shape[1] + 4) * float(np.finfo(np.float32).eps)
        self.factors = [self._factor(points[tile]) for tile in self.tiles]

    def _scaled(self, rows: Any) -> tuple[Any, np.ndarray]:
        scaled = rows / self.unit if self.is_sparse else (rows - self.centre) / self.unit
        return scaled, self.shrink * (scaled * scaled).sum(axis=1)

    def _factor(self, rows: Any) -> Any:
        scaled, squares = self._scaled(rows)
        if self.is_sparse:
            return (-2 * scaled.T).tocsr(), squares
        return np.vstack([-2 * scaled.T, squares], dtype=np.float32)

    def _nearest(self, queries: Any, count: int) -> Found:
        from regresso.local.brute_kernels import keep_nearest

        queries = as_rows(sparse.csr_array(queries) if self.is_sparse else densify(queries))
        stored, n_queries = _stored(queries), queries.shape[0]
        nearest, found = np.full((n_queries, count), np.inf), np.zeros((n_queries, count), dtype=np.int64)
        with np.errstate(over="ignore", invalid="ignore"):
            scaled, floors = self._scaled(queries)
            # Products say nothing about another metric, nor about a query that overflows them.
            floors = np.where((floors < 1e60) & (self.power == 2), floors - 1e-30, -np.inf)
            if not self.is_sparse:
                scaled = np.column_stack([scaled, np.ones(n_queries)]).astype(np.float32)
            for tile, factor in zip(self.tiles, self.factors):
                rough = (
                    ((scaled @ factor[0]).toarray() + factor[1]).astype(np.float32)
                    if self.is_sparse
                    else scaled @ factor
                )
                keep_nearest(
                    rough, floors, self.unit**2, stored, self.stored, tile.start, self.power, nearest, found
                )
        return _in_order(nearest ** (1 / self.power) if self.power < np.inf else nearest, found)


def minkowski_search(points: Any, power: float = 2.0, algorithm: str = "auto") -> Search:
    """The quickest exact search for `points`, as `as_rows` gives them."""
    if sparse.issparse(points):
        return ProductSearch(points, float(power))
    if power >= 1 and algorithm != "brute" and (algorithm != "auto" or power != 2 or _suits_a_tree(points)):
        return TreeSearch(points, power)
    return ProductSearch(points) if power == 2 else Search(points, "minkowski", p=power)


def _suits_a_tree(points: np.ndarray) -> bool:
    """Whether the rows are too few to matter, or lie near a surface of few dimensions."""
    n_rows, n_columns = points.shape
    if n_columns <= MOST_TREE_COLUMNS or points.size < 5_000:
        return True
    if n_columns > 64 or n_rows < 4_000:
        return False
    # In d dimensions the 10th neighbour is (10 / j) ** (1 / d) times as far as the j-th (Levina and Bickel 2004).
    sample = points[:: n_rows // 2_000]
    distances = np.sort(cdist(sample[:: len(sample) // 64], sample), axis=1)[:, 1:11]
    distances = distances[distances[:, 0] > 0]
    growth = np.log(distances[:, -1:] / distances[:, :-1]).mean() if len(distances) else 1.0
    return bool(growth * 0.45 * np.log2(n_rows) > 1)
