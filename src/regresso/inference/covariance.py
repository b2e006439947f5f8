"""Leverage and the covariance of least-squares coefficients, from the factor that fitted them.

A *root* has a row for the intercept and one per column, and `root @ root.T` is a covariance.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from regresso.linalg.dataset import Dataset
from regresso.linalg.designs.design import Design, Rows
from regresso.linalg.factor import Factor, invert_upper
from regresso.runtime.threads import map_pieces


@dataclass(frozen=True)
class ClusterSums:
    """A row of `sums` for each of the `clusters`."""

    clusters: np.ndarray
    sums: np.ndarray

    def __add__(self, other: "ClusterSums") -> "ClusterSums":
        clusters = np.union1d(self.clusters, other.clusters)
        sums = np.zeros((len(clusters), self.sums.shape[1]))
        for own in (self, other):
            sums[np.searchsorted(clusters, own.clusters)] += own.sums
        return ClusterSums(clusters, sums)


@dataclass(frozen=True)
class Influence:
    """`U = sqrt(w) * [level, (X - shift - offset) @ slopes]` has orthonormal columns that span the fit."""

    level: float
    shift: np.ndarray
    offset: np.ndarray
    slopes: np.ndarray

    @classmethod
    def of(cls, factor: Factor) -> "Influence":
        shared, p = factor.minimum_norm, factor.n_features
        slopes = shared.expand(shared.whiten(invert_upper(factor.R)))
        return cls(factor.centred / factor.weight**0.5, factor.shift[:p], factor.offset[:p], slopes)

    @property
    def centre(self) -> np.ndarray:
        return self.shift + self.offset

    @property
    def root(self) -> np.ndarray:
        top = np.append(self.level, -self.centre @ self.slopes)
        return np.block([[top], [np.zeros((len(self.slopes), 1)), self.slopes]])

    @property
    def _block_rows(self) -> int:
        return int(np.clip(2**20 // (len(self.slopes) + 1), 256, 8192))

    def _rows(self, design: Design, rows: Rows, scale: np.ndarray | None = None) -> np.ndarray:
        slopes = design.block(rows, self.shift if self.shift.any() else None) @ self.slopes
        U = np.column_stack([np.full(len(slopes), self.level), slopes - self.offset @ self.slopes])
        return U if scale is None else U * scale[:, None]

    def leverage(self, design: Design, rows: np.ndarray | None = None) -> np.ndarray:
        """Of all rows or some, for each unit of their weight."""

        def of_piece(piece: slice) -> np.ndarray:
            U = self._rows(design, piece if rows is None else rows[piece])
            return np.einsum("ij,ij->i", U, U)

        count = design.shape[0] if rows is None else len(rows)
        return np.concatenate(map_pieces(of_piece, count, self._block_rows, design.cells_per_row))

    def hc3_meat(self, part: Dataset, residuals: np.ndarray) -> np.ndarray:
        """The sum behind MacKinnon and White's (1985) estimate. It is NaN if a row has leverage 1."""

        def of_block(_: Dataset, rows: Rows) -> np.ndarray:
            scale = part.root_weights(rows)
            U = self._rows(part.design, rows, scale)
            slack = 1 - np.square(U).sum(axis=1)
            U *= (residuals[rows] * (1 if scale is None else scale) / np.where(slack > 1e-10, slack, np.nan))[
                :, None
            ]
            return U.T @ U

        return part.sum_blocks(of_block, self._block_rows)

    def hc3_root(self, meat: np.ndarray) -> np.ndarray | None:
        return self.root @ matrix_root(meat) if np.isfinite(meat).all() else None

    def cluster_sums(self, part: Dataset, residuals: np.ndarray, groups: np.ndarray | None) -> ClusterSums:
        assert groups is not None
        clusters, members = np.unique(groups, return_inverse=True)
        weighted = residuals if part.weights is None else residuals * part.weights

        def of_blocks(blocks: Iterator[Rows]) -> np.ndarray:
            sums = np.zeros((len(clusters), 1 + self.slopes.shape[1]))
            for rows in blocks:
                np.add.at(sums, members[rows], self._rows(part.design, rows, weighted[rows]))
            return sums

        return ClusterSums(clusters, np.sum(part.map_blocks(of_blocks, self._block_rows), axis=0))

    def cluster_root(self, found: ClusterSums, n_rows: int) -> np.ndarray | None:
        """Liang and Zeger's (1986), with the usual small-sample factor."""
        count, used = len(found.clusters), self.slopes.shape[1] + bool(self.level)
        if count < 2 or n_rows <= used:
            return None
        factor = count / (count - 1) * (n_rows - 1) / (n_rows - used)
        return self.root @ matrix_root(found.sums.T @ found.sums) * factor**0.5


def matrix_root(covariance: np.ndarray) -> np.ndarray:
    scale = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
    squares, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    return scale[:, None] * vectors * np.sqrt(np.maximum(squares, 0))
