"""Leverage and the covariance of least-squares coefficients, from the factor that fitted them.

A *root* has a row for the intercept and one per column, and `root @ root.T` is a covariance.
"""

from collections.abc import Iterator

import numpy as np

from regresso.linalg.dataset import Dataset
from regresso.linalg.design import Rows
from regresso.linalg.factor import Factor, invert_upper


class Influence:
    """`U = sqrt(w) * [1, X] @ root` has orthonormal columns that span the fit."""

    def __init__(self, data: Dataset, factor: Factor) -> None:
        self.data, self.factor = data, factor
        shared, p = factor.minimum_norm, data.n_features
        self.slopes = shared.expand(shared.whiten(invert_upper(factor.R)))
        self._size = min(data.design.block_rows, max(256, 2**21 // (p + 1)))
        self.centre = factor.shift[:p] + factor.offset[:p]
        self.level = factor.centred / factor.weight**0.5
        self.root = np.block(
            [[np.array([[self.level]]), -self.centre[None] @ self.slopes], [np.zeros((p, 1)), self.slopes]]
        )

    def _rows(self, rows: Rows) -> np.ndarray:
        p = self.data.n_features
        slopes = self.data.design.block(rows, self.data.x_shift(self.factor.shift)) @ self.slopes
        U = np.column_stack([np.full(len(slopes), self.level), slopes - self.factor.offset[:p] @ self.slopes])
        scale = self.data.root_weights(rows)
        return U if scale is None else U * scale[:, None]

    def leverage(self, rows: np.ndarray) -> np.ndarray:
        size = self._size
        return np.concatenate(
            [np.square(self._rows(rows[at : at + size])).sum(axis=1) for at in range(0, len(rows), size)]
        )

    def hc3_root(self, residuals: np.ndarray) -> np.ndarray | None:
        """MacKinnon and White's (1985), for weighted residuals. None if a row has leverage 1."""

        def of_block(_: Dataset, rows: Rows) -> np.ndarray:
            U = self._rows(rows)
            slack = 1 - np.square(U).sum(axis=1)
            U *= (residuals[rows] / np.where(slack > 1e-10, slack, np.nan))[:, None]
            return U.T @ U

        meat = self.data.sum_blocks(of_block, self._size)
        return self.root @ matrix_root(meat) if np.isfinite(meat).all() else None

    def cluster_root(self, residuals: np.ndarray, clusters: np.ndarray) -> np.ndarray | None:
        """Liang and Zeger's (1986), with the usual small-sample factor. `clusters` count from 0."""
        count, n, used = int(clusters.max()) + 1, self.data.count, self.factor.rank + self.factor.centred

        def of_blocks(blocks: Iterator[Rows]) -> np.ndarray:
            sums = np.zeros((count, self.root.shape[1]))
            for rows in blocks:
                np.add.at(sums, clusters[rows], self._rows(rows) * residuals[rows, None])
            return sums

        if count < 2 or n <= used:
            return None
        sums = np.sum(self.data.map_blocks(of_blocks, self._size), axis=0)
        return self.root @ matrix_root(sums.T @ sums) * (count / (count - 1) * (n - 1) / (n - used)) ** 0.5


def matrix_root(covariance: np.ndarray) -> np.ndarray:
    scale = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
    squares, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    return scale[:, None] * vectors * np.sqrt(np.maximum(squares, 0))
