"""Searching k-d trees."""

from functools import partial
from typing import Any

import numpy as np
from scipy.spatial import cKDTree

from regresso.linalg.designs.design import densify
from regresso.local.search.base import Found, Search, as_rows, in_order, roots

CACHED_CELLS = 2**17
MOST_RANKED = 256  # The kernel sorts by counting, which is quadratic.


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


class CompiledTreeSearch(TreeSearch):
    """A tree of our own for the powers 1, 2 and infinity. It is several times faster, but has to load Numba."""

    def __init__(self, points: np.ndarray, power: float = 2.0) -> None:
        from regresso.local.search.tree_kernels import START, STOP, build

        n_rows, n_columns = points.shape
        leaf = min(24 * n_columns, 512)
        columns, rows = points.T.copy(), np.arange(n_rows)
        # If lopsided splits use up the nodes, the leaves that remain are larger.
        nodes = np.zeros((8 * n_rows // leaf + 1, 3), dtype=np.uint32)
        nodes[0, STOP], boxes = n_rows, np.empty((len(nodes), 2, n_columns))
        count = build(columns, rows, leaf, nodes, boxes, np.empty(n_rows + 1, dtype=np.uint32))
        self.power, self.tree = float(power), (columns, rows, nodes[:count].copy(), boxes[:count].copy())
        self.largest_leaf = int((nodes[:, STOP] - nodes[:, START])[nodes[:, -1] == 0].max())

    def _nearest(self, queries: Any, count: int) -> Found:
        from regresso.local.search.tree_kernels import search

        queries, depth, room = (
            as_rows(densify(queries)),
            len(self.tree[2]) + 1,
            2 * count + self.largest_leaf + 4,
        )
        work = (
            np.empty(depth, np.uint32),
            np.empty(depth),
            np.empty(room),
            np.empty(room),
            np.empty(room, np.uint32),
        )
        nearest, found = (
            np.full((len(queries), count), np.inf),
            np.zeros((len(queries), count), dtype=np.int64),
        )
        search(self.tree, queries, self.power, count <= MOST_RANKED, work, nearest, found)
        nearest = roots(nearest, self.power)
        return (nearest, found) if count <= MOST_RANKED else in_order(nearest, found)
