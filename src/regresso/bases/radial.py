"""Gaussian bumps."""

from typing import TYPE_CHECKING

import numpy as np

from regresso.bases.base import BaseBasis
from regresso.linalg.designs.terms import Values
from regresso.records import require

if TYPE_CHECKING:
    from regresso.graph import Node

# Writing |x - c|² as |x|² - 2 x·c + |c|² allows a matrix product, but cancels digits. It is used only while every
# centre's |c|², in widths, is below this, which loses at most three.
MOST_EXPANDED = 1e3
# Centres are placed among about this many rows, which bounds the time spent sorting.
CENTRE_ROWS = 4096
# The default width, in median distances between neighbouring centres: wide enough for the bumps to overlap.
WIDTH_IN_GAPS = 1.5
# `exp` is slow where it underflows, just below this.
LEAST_EXPONENT = -700.0
# An export takes a bump below exp(this) for zero, so that a product of a few bumps cannot underflow.
LEAST_EXPORTED_EXPONENT = -200


class Radial(BaseBasis, frozen=True, tag="radial"):
    """`exp(-sum(((x - centre) / widths)**2) / 2)` for each row of `centres`."""

    centres: np.ndarray
    widths: np.ndarray

    def __post_init__(self) -> None:
        require(
            self.centres.ndim == 2 and self.centres.shape[1:] == self.widths.shape,
            "centres and widths differ",
        )
        require((self.widths > 0).all(), "a radial width is not positive")

    @classmethod
    def of(cls, columns: list[np.ndarray], count: int, width: float = 1.0) -> "Radial":
        """Centres follow the rows; `width` counts typical gaps between centres."""
        from scipy.spatial.distance import cdist

        points = np.array([x[:: len(x) // CENTRE_ROWS + 1] for x in columns], np.float64)
        mean, spread = points.mean(axis=1), points.std(axis=1)
        spread[spread == 0] = 1.0
        points = (points - mean[:, None]) / spread[:, None]
        # Repeated rows are found by projecting onto a slanted line, as numbers sort faster than rows do.
        slanted = (points * np.exp(np.arange(len(points)) / -len(points))[:, None]).sum(axis=0)
        points = points.T[np.unique(slanted, return_index=True)[1]]
        # Each centre averages several points, so that a model file holds no training row.
        centres = _cell_means(points, max(1, min(count, len(points) // 2)))
        nearest = min(1, len(centres) - 1)
        gap = WIDTH_IN_GAPS * np.median(np.partition(cdist(centres, centres), nearest)[:, nearest]) or 1.0
        return cls(mean + centres * spread, width * gap * spread)

    @property
    def size(self) -> int:
        return len(self.centres)

    has_coefficients = False

    @property
    def arity(self) -> int:
        return len(self.widths)

    def evaluate(self, *columns: np.ndarray) -> Values:
        out = np.empty((self.size, len(columns[0])))
        self.fill(np.array(columns, np.float64), out)
        return Values(out)

    def fill(self, X: np.ndarray, out: np.ndarray) -> None:
        """`X` is inputs by rows, and `out` columns by rows."""
        middle = self.centres[self.size // 2]
        scale = self.widths * 2**0.5
        points = (X - middle[:, None]) / scale[:, None]
        centres = (self.centres - middle) / scale
        squares = np.einsum("ij,ij->i", centres, centres)
        if squares.max() < MOST_EXPANDED:
            np.matmul(2 * centres, points, out=out)
            out -= squares[:, None]
            out -= np.einsum("ij,ij->j", points, points)
            np.exp(out, out=out)
            return
        exponents = np.zeros(out.shape)
        for x, along, unit in zip(X, self.centres.T, scale):
            apart = x - along[:, None]
            exponents -= np.square(np.multiply(apart, 1 / unit, out=apart), out=apart)
        # Most rows are far from most of these centres, and `exp` is slow where it underflows.
        np.exp(np.maximum(exponents, LEAST_EXPONENT, out=exponents), out=exponents)
        np.subtract(exponents, np.exp(LEAST_EXPONENT), out=out)

    def export_columns(self, *arguments: "Node") -> "list[Node]":
        from regresso.graph import exp, node, total

        bumps = []
        for centre in self.centres:
            apart = [(x - at) / width for x, at, width in zip(arguments, centre, self.widths)]
            bumps.append(exp(total(node("power", d, 2) for d in apart) * -0.5, LEAST_EXPORTED_EXPONENT))
        return bumps


def _cell_means(points: np.ndarray, count: int) -> np.ndarray:
    """Split the points into `count` groups of near-equal size, halving each across its widest direction."""
    # Each cell has `sizes` points, and is yet to be split into `shares` groups.
    sizes, shares = np.array([len(points)]), np.array([count])
    while True:
        starts = sizes.cumsum() - sizes
        cell = np.arange(len(sizes)).repeat(sizes)
        means = np.add.reduceat(points, starts) / sizes[:, None]
        if len(sizes) == count:
            return means
        widest = np.add.reduceat(np.square(points - means[cell]), starts).argmax(axis=1)
        points = points[np.lexsort((points[np.arange(len(points)), widest[cell]], cell))]
        whole = np.array([sizes, shares])
        first = np.array([sizes * (shares // 2) // shares, shares // 2])
        halves = np.stack([first, whole - first], axis=2).reshape(2, -1)
        sizes, shares = halves[:, halves[1] > 0]
