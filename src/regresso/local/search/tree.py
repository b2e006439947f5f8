"""Searching k-d trees."""

from typing import Any

import numpy as np

from regresso.linalg.designs.design import densify
from regresso.local.search.base import Found, NeighbourSearch, as_rows, distances_from_totals, nearest_first

# Fewer rows than this stay in the cache in any order, so they are not sorted along a curve.
LEAST_SORTED_ROWS = 2048
# The curve covers the middle of a sample of about this many rows, so that outliers do not stretch its cells.
CURVE_SAMPLE_ROWS = 512
CURVE_QUANTILES = (0.01, 0.99)
# NumPy sorts keys of this many bits by radix, in linear time.
KEY_BITS = 16
# Larger leaves mean fewer nodes to visit and more rows to measure. More columns favour them, as boxes exclude less.
FEW_COLUMNS = 3
SCIPY_LEAF_ROWS = (16, 32)  # For few columns, and for more.
LEAF_ROWS_PER_COLUMN = 24
MOST_LEAF_ROWS = 512
# The kernel sorts neighbours by counting, which is quadratic, so NumPy sorts them if there are more.
MOST_RANKED = 256


def _curve_order(points: np.ndarray) -> np.ndarray:
    """Rows along a Z-order curve, so that those near each other in space are near in memory."""
    if len(points) < LEAST_SORTED_ROWS:
        return np.arange(len(points))
    low, high = np.quantile(points[:: len(points) // CURVE_SAMPLE_ROWS], CURVE_QUANTILES, axis=0)
    widths = high - low
    halved = []
    for _ in range(KEY_BITS):  # Each bit of the key, from the highest, halves the column that is then widest.
        halved.append(int(widths.argmax()))
        widths[halved[-1]] /= 2
    keys = np.zeros(len(points), dtype=np.uint16)
    for column in {column for column in halved if widths[column] > 0}:
        bits = [KEY_BITS - 1 - turn for turn in range(KEY_BITS) if halved[turn] == column]
        cells = np.arange(2 ** len(bits))
        # Each cell's number, with its binary digits moved to this column's bits of the key.
        cell_keys = sum((cells >> digit & 1) << bit for digit, bit in enumerate(reversed(bits)))
        places = (np.clip(points[:, column], low[column], high[column]) - low[column]) / widths[column]
        keys |= np.asarray(cell_keys, dtype=np.uint16).take(places.astype(np.int32), mode="clip")
    return np.argsort(keys, kind="stable")


class TreeSearch(NeighbourSearch):
    """SciPy's k-d tree, with rows and queries both in spatial order: most of its time goes on cache misses."""

    queries_at_once = 2048  # A tree holds no table of distances, so it can take more than brute force.

    def __init__(self, points: np.ndarray, power: float = 2.0) -> None:
        self.power = power
        self.rows = _curve_order(points)
        small, large = SCIPY_LEAF_ROWS
        from scipy.spatial import cKDTree

        self.tree = cKDTree(
            points.take(self.rows, axis=0),
            leafsize=small if points.shape[1] <= FEW_COLUMNS else large,
            compact_nodes=False,
            balanced_tree=False,
        )

    def order(self, queries: Any) -> np.ndarray:
        return _curve_order(densify(queries))

    def _nearest(self, queries: Any, count: int) -> Found:
        distances, rows = self.tree.query(densify(queries), count, p=self.power)
        return distances.reshape(-1, count), self.rows.take(rows.reshape(-1, count), mode="clip")


class CompiledTreeSearch(TreeSearch):
    """A tree of our own for the powers 1, 2 and infinity. It is several times faster, but has to load Numba."""

    def __init__(self, points: np.ndarray, power: float = 2.0) -> None:
        from regresso.local.search.tree_kernels import LEFT, START, STOP, build

        n_rows, n_columns = points.shape
        leaf = min(LEAF_ROWS_PER_COLUMN * n_columns, MOST_LEAF_ROWS)
        columns = points.T.copy()
        rows = np.arange(n_rows)
        # Even splits need at most half of these nodes. If lopsided ones use them up, the last leaves are larger.
        nodes = np.zeros((8 * n_rows // leaf + 1, 3), dtype=np.uint32)
        nodes[0, STOP] = n_rows
        boxes = np.empty((len(nodes), 2, n_columns))
        count = build(columns, rows, leaf, nodes, boxes, np.empty(n_rows + 1, dtype=np.uint32))
        self.power = float(power)
        self.tree = columns, rows, nodes[:count].copy(), boxes[:count].copy()
        self.n_nodes = count
        self.largest_leaf = int((nodes[:, STOP] - nodes[:, START])[nodes[:, LEFT] == 0].max())

    def _nearest(self, queries: Any, count: int) -> Found:
        from regresso.local.search.tree_kernels import search

        queries = as_rows(densify(queries))
        # The kernel allocates nothing. It needs a stack of nodes with their bounds, and room for the candidates
        # that it holds, one leaf's more, and a few that it reads ahead.
        depth = self.n_nodes + 1
        room = 2 * count + self.largest_leaf + 4
        work = (
            np.empty(depth, np.uint32),
            np.empty(depth),
            np.empty(room),
            np.empty(room),
            np.empty(room, np.uint32),
        )
        nearest = np.full((len(queries), count), np.inf)
        found = np.zeros((len(queries), count), dtype=np.int64)
        search(self.tree, queries, self.power, count <= MOST_RANKED, work, nearest, found)
        nearest = distances_from_totals(nearest, self.power)
        return (nearest, found) if count <= MOST_RANKED else nearest_first(nearest, found)
