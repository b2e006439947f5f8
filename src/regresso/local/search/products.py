"""Searching many columns, or sparse ones, by matrix products."""

from typing import Any

import numpy as np
from scipy import sparse

from regresso.linalg.designs.design import densify
from regresso.local.search.base import TILE, Found, Search, as_rows, in_order, roots
from regresso.runtime.threads import pieces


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
        sample = None if self.is_sparse else np.sort(points[:: len(points) // 32 + 1], axis=0)
        self.centre = 0.0 if sample is None else sample[len(sample) // 2]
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
        from regresso.local.search.brute_kernels import keep_nearest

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
        return in_order(roots(nearest, self.power), found)
