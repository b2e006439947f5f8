"""Searching many columns, or sparse ones, by matrix products."""

from typing import Any

import numpy as np
from scipy import sparse

from regresso.linalg.designs.design import densify
from regresso.local.search.base import (
    TILE_ROWS,
    Found,
    NeighbourSearch,
    as_rows,
    distances_from_totals,
    nearest_first,
)
from regresso.runtime.threads import pieces

# The centre only has to lie among the rows, so it is the median of about this many.
CENTRE_ROWS = 32
# The scale is held within these limits, so that its square neither underflows nor overflows.
UNIT_RANGE = (1e-150, 1e150)
# A query whose scaled square is larger could overflow float32, so its products are ignored.
LARGEST_SQUARE = 1e60
# Each bound is lowered by this much, to cover terms that underflow in float32.
UNDERFLOW = 1e-30
# The first tile's points are dealt into this many groups, whose least rough distances suggest a first cutoff.
GROUPS = 64
NO_GUESSES = np.zeros(0, dtype=np.float32)


def _guesses(rough: np.ndarray, count: int) -> np.ndarray:
    """For each query, a rough distance within which lie `count` points and few more."""
    depth = rough.shape[1] // GROUPS
    if depth < 2 or count > GROUPS:
        return NO_GUESSES
    least = np.fmin.reduce(rough[:, : depth * GROUPS].reshape(len(rough), depth, GROUPS), axis=1)
    return np.fmin(np.sort(least, axis=1)[:, count - 1], np.float32(np.inf))


def _flat_rows(rows: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows as the kernel takes them: values, columns and starts as in CSR, with no columns if they are dense."""
    if sparse.issparse(rows):
        return rows.data, rows.indices.astype(np.int64), rows.indptr.astype(np.int64)
    return rows.ravel(), np.zeros(0, dtype=np.int64), np.arange(len(rows) + 1) * rows.shape[1]


class ProductSearch(NeighbourSearch):
    """Brute force by matrix products, which only rule rows out: every distance kept is measured directly.

    Expanding the square loses digits, all of them beside a timestamp, so each product comes with a bound
    on its error. That also lets dense products run in float32.
    """

    def __init__(self, points: Any, power: float = 2.0) -> None:
        self.power = power
        self.flat = _flat_rows(points)
        self.is_sparse = sparse.issparse(points)
        self.tiles = list(pieces(slice(0, points.shape[0]), TILE_ROWS))
        if self.is_sparse:  # Centring would fill the zeros.
            reach = abs(points).max()
        else:
            sample = np.sort(points[:: len(points) // CENTRE_ROWS + 1], axis=0)
            self.centre = sample[len(sample) // 2]
            reach = np.abs(np.array([points.min(0), points.max(0)]) - self.centre).max()
        self.unit = float(np.clip(reach, *UNIT_RANGE))
        # Squared lengths are shrunk by the most that rounding could add, so |a|² - 2 a·b + |b|² is a lower bound.
        # A sparse product is made in float64, and rounded only once.
        roundings = 1 if self.is_sparse else points.shape[1] + 4
        self.shrink = 1 - 4 * roundings * float(np.finfo(np.float32).eps)
        self.factors = [self._factor(points[tile]) for tile in self.tiles]

    def _scaled(self, rows: Any) -> tuple[Any, np.ndarray]:
        """The scaled rows, and their shrunken squared lengths."""
        scaled = rows / self.unit if self.is_sparse else (rows - self.centre) / self.unit
        return scaled, self.shrink * (scaled * scaled).sum(axis=1)

    def _factor(self, rows: Any) -> Any:
        """What a query `a` is multiplied by to give `|b|² - 2 a·b` for each of these rows `b`."""
        scaled, squares = self._scaled(rows)
        if self.is_sparse:
            return (-2 * scaled.T).tocsr(), squares
        return np.vstack([-2 * scaled.T, squares], dtype=np.float32)

    def _nearest(self, queries: Any, count: int) -> Found:
        from regresso.local.search.brute_kernels import keep_nearest

        queries = as_rows(sparse.csr_array(queries) if self.is_sparse else densify(queries))
        flat = _flat_rows(queries)
        n_queries = queries.shape[0]
        nearest = np.full((n_queries, count), np.inf)
        found = np.zeros((n_queries, count), dtype=np.int64)
        with np.errstate(over="ignore", invalid="ignore"):
            scaled, floors = self._scaled(queries)
            # Products say nothing about another metric, nor about a query that overflows them.
            floors = np.where((floors < LARGEST_SQUARE) & (self.power == 2), floors - UNDERFLOW, -np.inf)
            if not self.is_sparse:
                scaled = np.column_stack([scaled, np.ones(n_queries)]).astype(np.float32)
            for tile, factor in zip(self.tiles, self.factors):
                if self.is_sparse:
                    matrix, squares = factor
                    rough = ((scaled @ matrix).toarray() + squares).astype(np.float32)
                else:
                    rough = scaled @ factor
                guesses = NO_GUESSES if tile.start else _guesses(rough, count)
                keep_nearest(
                    rough,
                    guesses,
                    floors,
                    self.unit**2,
                    flat,
                    self.flat,
                    tile.start,
                    self.power,
                    nearest,
                    found,
                )
        return nearest_first(distances_from_totals(nearest, self.power), found)
