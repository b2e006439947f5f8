"""A growing copy of some columns of a wide design, centred and weighted for a solver."""

from typing import Any

import numpy as np
from scipy import sparse

from regresso.linalg.dataset import Dataset
from regresso.linalg.designs.design import densify
from regresso.linear.lasso.columns import by_columns, products, take_columns
from regresso.linear.lasso.problem import require_in_range
from regresso.runtime.threads import pieces


class HeldColumns:
    """Rows carry the root of their share of the weight, and those of weight zero are left out.

    `stored` has a row for each of `columns`, and `targets` one for each target. Sparse columns cannot be centred,
    so `along` is each one's part along the intercept's unit column, which every product leaves out.
    """

    def __init__(self, data: Dataset, intercept: bool) -> None:
        if not np.isfinite(data.targets[data.used_rows()]).all():
            data.require_finite()
        self._design, self._intercept = by_columns(data.design), intercept
        self.is_sparse = data.design.is_sparse
        self._rows = slice(None) if data.count == data.n_rows else data.used_rows()
        weights = np.ones(data.count) if data.weights is None else data.weights[self._rows]
        self.roots = np.sqrt(weights / weights.sum())
        self.targets = data.targets[self._rows].T.astype(np.float64, order="C")
        self.y_means = self._centre(self.targets)
        self.columns = np.empty(0, dtype=np.int64)
        self.holds = np.zeros(data.n_features, dtype=bool)
        self.means, self.along, self.squares = np.empty(0), np.empty(0), np.empty(0)
        self.xy = np.empty((0, data.n_targets))
        self._store: Any = (sparse.csr_array if self.is_sparse else np.empty)((0, data.count))

    def __len__(self) -> int:
        return len(self.columns)

    @property
    def stored(self) -> Any:
        return self._store if self.is_sparse else self._store[: len(self)]

    def _centre(self, block: np.ndarray) -> np.ndarray:
        """Centre and weight each row of `block` in place, and return the means."""
        means = np.zeros(len(block))
        if self._intercept:
            # A column is first shifted by one of its own values, which makes a constant column exactly zero.
            means += block[:, self.roots.argmax()]
            block -= means[:, None]
            block -= (rest := block @ self.roots**2)[:, None]
            means += rest
        block *= self.roots
        return means

    def _centre_sparse(self, block: Any) -> tuple[Any, np.ndarray, np.ndarray]:
        """Centre only the mostly full columns: in the others, a mean cannot dwarf the spread."""
        if not self._intercept:
            block.data *= self.roots[block.indices]
            return block, np.zeros(block.shape[0]), np.zeros(block.shape[0])
        full = np.flatnonzero(np.diff(block.indptr) > block.shape[1] / 2)
        dense, means = block[full].toarray(), block @ self.roots**2
        block.data *= self.roots[block.indices]
        along = means.copy()
        if len(full):
            means[full], along[full] = self._centre(dense), 0.0
            order = np.arange(block.shape[0])
            order[full] = block.shape[0] + np.arange(len(full))
            block = sparse.vstack([block, sparse.csr_array(dense)], format="csr")[order]
        return block, means, along

    def add(self, columns: np.ndarray) -> int:
        """Take those of `columns` that are new, and return how many they are."""
        columns = np.sort(columns[~self.holds[columns]])
        if not len(columns):
            return 0
        block = take_columns(self._design, columns, self._rows)
        old, size = len(self), len(self) + len(columns)
        if self.is_sparse:
            block, means, along = self._centre_sparse(block)
            squares = block.power(2).sum(axis=1) - along**2
            self._store = sparse.vstack([self._store, block], format="csr")
        else:
            means, along = self._centre(block), np.zeros(len(columns))
            squares = np.einsum("ij,ij->i", block, block)
            if size > len(self._store):
                held, self._store = self.stored, np.empty((min(2 * size, len(self.holds)), block.shape[1]))
                self._store[:old] = held
            self._store[old:size] = block
        xy = block @ self.targets.T
        require_in_range(squares, xy.any(axis=1))
        self.holds[columns] = True
        self.columns, self.means = np.append(self.columns, columns), np.append(self.means, means)
        self.along, self.squares = np.append(self.along, along), np.append(self.squares, squares)
        self.xy = np.vstack([self.xy, xy])
        return len(columns)

    def keep(self, kept: np.ndarray) -> None:
        """Drop all but the dense columns at these ascending places."""
        for part in pieces(slice(0, len(kept)), 64):
            self._store[part] = self._store[kept[part]]
        self.holds[np.delete(self.columns, kept)] = False
        self.columns, self.means, self.xy = self.columns[kept], self.means[kept], self.xy[kept]
        self.along, self.squares = self.along[kept], self.squares[kept]

    def cross_products(self, left: Any, right: Any) -> np.ndarray:
        """Between the columns at two sets of places."""
        found = densify(self.stored[left] @ self.stored[right].T)
        return found - np.outer(self.along[left], self.along[right]) if self.along.any() else found

    def residuals(self, coef: np.ndarray) -> np.ndarray:
        """A row of residuals for each row of `coef`: fits to the one target, or a fit to each."""
        fitted = np.ascontiguousarray(coef @ self.stored)
        if self.along.any():
            fitted -= np.outer(coef @ self.along, self.roots)
        return np.subtract(self.targets, fitted, out=fitted)

    def weighted(self, residuals: np.ndarray) -> np.ndarray:
        """Residuals over all rows of the design, such that their products with its columns are the gradients."""
        weighted = residuals * self.roots
        if not isinstance(self._rows, slice):
            weighted, used = np.zeros((len(residuals), self._design.shape[0])), weighted
            weighted[:, self._rows] = used
        return weighted

    def gradients(self, residuals: np.ndarray) -> np.ndarray:
        """Of every column of the design, for each row of `residuals`."""
        return products(self._design, self.weighted(residuals))
