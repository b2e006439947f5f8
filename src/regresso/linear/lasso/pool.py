"""A pool: the columns of a very wide array that come nearest to entering a lasso fit, in the array's own type.

A fit leaves column `x` at zero if `abs(x @ unit) <= bound * factor`, where `unit` is its weighted residuals
scaled to length 1. So `unit` can move by `(bound * factor - abs(x @ unit)) / norm(x)` before `x` enters.
One pass keeps the columns with the least such margin, and learns the least margin of those it leaves out.
"""

from dataclasses import dataclass

import numpy as np

from regresso.linalg.designs.design import DenseDesign
from regresso.linear.lasso.columns import copy_columns
from regresso.linear.lasso.problem import feasible_slope, require_in_range
from regresso.runtime.mapped import release_pages
from regresso.runtime.threads import map_pieces, pieces

# A pool starts with at most this much memory, so many columns and one in so many of all. A larger one needs
# fewer passes over the array, but each fit on it takes longer.
MOST_BYTES, MOST_COLUMNS, ONE_COLUMN_IN = 2**29, 2**17, 12
# A thread bounds the margins of this many columns at a time, which keeps its products in cache.
PIECE_COLUMNS = 4096
# Residuals along a path lie near a few directions, and a pass multiplies by those alone. What that leaves out
# comes off the margins, so it is held to this share of a random column's correlation, `1 / sqrt(rows)`.
LEFT_OUT = 0.25


@dataclass(frozen=True)
class Duals:
    """The dual points of some fits: each one's residuals scaled to length 1, and its penalty on that scale."""

    units: np.ndarray
    bounds: np.ndarray

    def __getitem__(self, fits: slice) -> "Duals":
        return Duals(self.units[fits], self.bounds[fits])

    @staticmethod
    def joined(parts: list["Duals"]) -> "Duals":
        return Duals(np.vstack([part.units for part in parts]), np.hstack([part.bounds for part in parts]))


class Pool:
    """`radius` is the least margin outside the pool at the last pass, and `arrived` marks what that brought."""

    def __init__(self, design: DenseDesign, factors: np.ndarray, intercept: bool, positive: bool) -> None:
        self.whole = design
        self.factors, self.intercept, self.positive = factors, intercept, positive
        n_rows, width = design.shape
        self.columns, self._store = np.empty(0, dtype=np.int64), np.empty((0, n_rows), design.array.dtype)
        self._checked = Duals(np.empty((0, n_rows)), np.empty(0))
        self.radius, self.arrived = 0.0, np.empty(0, dtype=bool)
        self.grow(
            max(1, min(MOST_BYTES // (n_rows * design.array.itemsize), MOST_COLUMNS, width // ONE_COLUMN_IN))
        )

    @property
    def design(self) -> DenseDesign:
        return DenseDesign(self._store.T)

    def require_finite(self) -> None:
        """Name a missing value by its place in the array, and not in the pool."""
        if self._store.dtype.kind == "f" and not np.isfinite([self._store.min(), self._store.max()]).all():
            self.whole.require_finite()

    def grow(self, size: int) -> None:
        old, size = len(self.columns), min(size, self.whole.shape[1])
        more = np.setdiff1d(np.arange(size), self.columns)[: size - old]
        held, self._store = self._store, np.empty((size, self._store.shape[1]), self._store.dtype)
        self._store[:old], self.columns = held, np.append(self.columns, more)
        self._load(np.arange(old, size), more)

    def include(self, columns: np.ndarray) -> None:
        """Hold these distinct `columns`, with as much room again for others."""
        if 2 * len(columns) > len(self.columns) < self.whole.shape[1]:
            self.grow(3 * len(columns))
        if len(missing := np.setdiff1d(columns, self.columns)):
            self._load(np.flatnonzero(~np.isin(self.columns, columns))[: len(missing)], missing)
            self.radius = min(self.radius, 0.0)  # The columns that made way have no known margin.

    def _load(self, slots: np.ndarray, columns: np.ndarray) -> None:
        self.columns[slots] = columns
        copy_columns(self.whole, columns, slice(None), self._store, slots)

    def distances(self, duals: Duals) -> np.ndarray:
        """How far each fit is from those of the last pass. Within `radius`, no outside column would enter."""
        units, bounds = self._checked.units, self._checked.bounds[:, None]
        gaps = (unit * (bounds / bound) - units for unit, bound in zip(duals.units, duals.bounds))
        return np.array([np.linalg.norm(gap, axis=1).min(initial=np.inf) for gap in gaps])

    def refresh(self, paths: list[Duals], kept: np.ndarray, exact: bool) -> None:
        """Pass over the array for the fits of all `paths`. The columns in `kept` stay whatever their margin."""
        solved_on = self.columns.copy()
        self.include(kept)
        bounds = _MarginBounds(self, paths, exact)
        before = np.sort(self.columns)
        margins = bounds.margins(self._store.T, self.factors[self.columns])
        margins[np.isin(self.columns, kept)] = -np.inf
        self.radius = np.inf
        size = len(before)
        for block in pieces(slice(0, self.whole.shape[1]), size):
            found = bounds.margins(self.whole.array[:, block], self.factors[block])
            found[before[slice(*before.searchsorted([block.start, block.stop]))] - block.start] = np.inf
            near = found < margins.max()
            both, candidates = np.append(margins, found[near]), np.flatnonzero(near)
            out = np.argsort(both, kind="stable")[size:]
            self.radius = min(self.radius, found[~near].min(initial=np.inf), both[out].min(initial=np.inf))
            slots, admitted = out[out < size], np.delete(candidates, out[out >= size] - size)
            margins[slots] = found[admitted]
            self._load(slots, admitted + block.start)
            release_pages(self.whole.mapping)
        self._checked = Duals.joined(paths)
        self.arrived = ~np.isin(self.columns, solved_on)


class _MarginBounds:
    """Lower bounds on the columns' margins, which allow for the directions left out and for rounding."""

    def __init__(self, pool: Pool, paths: list[Duals], exact: bool) -> None:
        self._pool = pool
        duals = Duals.joined(paths)
        dtype = pool.design.array.dtype
        n_rows = duals.units.shape[1]
        left, values, directions = np.linalg.svd(duals.units, full_matrices=False)
        mixes = left * values
        tails = np.sqrt(np.cumsum(mixes[:, ::-1] ** 2, axis=1))[:, ::-1]
        rank = len(values) if exact else np.count_nonzero(tails.max(axis=0) > LEFT_OUT / n_rows**0.5)
        self._mixes, self._bounds = mixes[:, :rank], duals.bounds[:, None]
        self._left_out = np.linalg.norm(mixes[:, rank:], axis=1, keepdims=True)
        # Single precision holds short integers exactly, and is twice as fast.
        single = dtype.kind != "f" and dtype.itemsize <= 2 and not exact
        self._basis = np.vstack([directions[:rank], np.ones(n_rows)]).astype("f4" if single else "f8")

    def margins(self, block: np.ndarray, factors: np.ndarray) -> np.ndarray:
        def of_piece(piece: slice) -> np.ndarray:
            with np.errstate(invalid="ignore", over="ignore"):
                return self._margins(block[:, piece], factors[piece])

        return np.concatenate(map_pieces(of_piece, block.shape[1], PIECE_COLUMNS, len(block)))

    def _margins(self, block: np.ndarray, factors: np.ndarray) -> np.ndarray:
        n_rows, dtype = len(block), self._basis.dtype
        by_rows = abs(block.strides[1]) < abs(block.strides[0])
        height, width = (64, PIECE_COLUMNS) if by_rows else (min(n_rows, 2048), 2**17 // min(n_rows, 2048))
        found = np.zeros((len(self._basis) + 1, block.shape[1]), dtype)
        for columns in pieces(slice(0, block.shape[1]), width):
            for rows in pieces(slice(0, n_rows), height):
                tile = block[rows, columns].astype(dtype, copy=False)
                found[:-1, columns] += self._basis[:, rows] @ tile
                found[-1, columns] += np.einsum("ij,ij->j", tile, tile)
        sums, squares = found[-2:].astype(np.float64)
        if not np.isfinite(squares).all():
            self._pool.whole.require_finite()
            require_in_range(squares, sums)
        rounding = (height + n_rows / height + 2) * float(np.finfo(dtype).eps) / 2
        spread = np.maximum(squares - self._pool.intercept * sums**2 / n_rows, 0)
        lengths = np.sqrt(spread + 4 * rounding * squares) + 1e-300
        room = self._bounds * factors - feasible_slope(self._mixes @ found[:-2], self._pool.positive)
        room -= self._left_out * lengths
        allowance = rounding * np.abs(self._mixes).sum(axis=1).max() * np.sqrt(squares)
        return (room.min(axis=0) - allowance) / lengths
