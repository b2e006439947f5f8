"""Polynomials fitted around each query with Gaussian weights. Degree 0 is the Nadaraya-Watson average."""

from dataclasses import dataclass
from math import comb

import numpy as np

from regresso.local.points import Points
from regresso.local.search.metrics import minkowski_search
from regresso.records import Record, require
from regresso.runtime.threads import parallel_map, pieces

MOST_TERMS = 500
# A single column with more distinct values is merged into cells, of which a query weighs the nearest.
EXACT_POINTS, CELLS_PER_BANDWIDTH, WINDOW = 4096, 16, 224
FARTHEST = 1e50  # In bandwidths; its fourth power is still a number.
PIECE_CELLS = 2**17


def count_terms(n_columns: int, degree: int) -> int:
    return comb(n_columns + degree, degree)


class Kernel(Record, frozen=True):
    """How rows are weighted: by `exp(-sum(((x - query) / bandwidths)**2) / 2)`.

    Where the `least`-th nearest point is more than `reach` bandwidths away, the bandwidths grow until it is not.
    If `most` is positive, only that many points are weighed. `ridge` is the number of rows' worth of evidence
    that the polynomial is flat. If `farthest` is positive, the polynomial is followed for at most that many
    standard deviations of the weighted points.
    """

    degree: int
    bandwidths: np.ndarray
    least: int = 0
    reach: float = 4.0
    most: int = 0
    ridge: float = 0.0
    farthest: float = 0.0

    def __post_init__(self) -> None:
        require(self.bandwidths.ndim == 1 and (self.bandwidths > 0).all(), "a bandwidth is not positive")
        require(0 <= self.degree <= 2 and self.terms <= MOST_TERMS, "the local polynomial is too large")
        require(
            min(self.least, self.most, self.ridge, self.farthest) >= 0 < self.reach,
            "a kernel's setting is negative",
        )

    @property
    def terms(self) -> int:
        return count_terms(len(self.bandwidths), self.degree)


@dataclass(frozen=True)
class Sample:
    """Training rows. `weights` are precisions, and `trust` is what robust rounds multiply them by."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    trust: np.ndarray
    points: Points
    centres: np.ndarray
    scales: np.ndarray


def _monomials(offsets: np.ndarray, degree: int) -> np.ndarray:
    """The non-constant terms, along the axis that holds the columns, which is the second."""
    if degree == 1:
        return offsets
    one, other = np.triu_indices(offsets.shape[1])
    return np.concatenate([offsets, offsets[:, one] * offsets[:, other]], axis=1)


class LocalFits:
    """The sample's distinct points, measured in bandwidths, ready to be fitted around any query.

    A trial only has to rank its kernel among others, so it merges cells sooner and takes the faster search. That
    search may break a tie for the last place differently, which would move the predictions of saved models.
    """

    def __init__(self, sample: Sample, kernel: Kernel, is_trial: bool = False) -> None:
        self.sample, self.kernel = sample, kernel
        points, self.masses = sample.points, sample.weights * sample.trust
        self.places, self.members = self._scaled(points.X), points.members
        self.is_window = self.places.shape[1] == 1 and len(points) > (
            2 * WINDOW if is_trial else EXACT_POINTS
        )
        if self.is_window:
            x = self.places[self.members, 0]
            width = min(1 / CELLS_PER_BANDWIDTH, np.ptp(x) / (WINDOW - 1)) or 1.0
            self.members = np.unique(np.floor(self.places[:, 0] / width), return_inverse=True)[1][
                self.members
            ]
            pull = self.masses + 1e-300
            self.places = (np.bincount(self.members, pull * x) / np.bincount(self.members, pull))[:, None]
        totals = np.array(
            [np.bincount(self.members, self.masses * factor) for factor in (1.0, sample.y, sample.trust)]
        )
        counts = np.bincount(self.members, self.masses > 0)
        kept = np.flatnonzero(counts)
        self.members = np.where(counts > 0, np.cumsum(counts > 0) - 1, -1)[self.members]
        self.totals, self.counts, self.places = totals[:, kept], counts[kept], self.places[kept]
        self.columns = np.ascontiguousarray(self.places.T)
        self.size = min(len(kept), WINDOW if self.is_window else kernel.most or len(kept))
        searches = self.size < len(kept) and not self.is_window
        self.search = minkowski_search(self.places, compiled=is_trial) if searches else None

    def _scaled(self, X: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.clip((X - self.sample.centres) / self.kernel.bandwidths, -FARTHEST, FARTHEST)

    def _candidates(self, queries: np.ndarray) -> np.ndarray:
        if self.search:
            return self.search.nearest(queries, self.size)[1]
        starts = np.zeros(len(queries), dtype=np.int64)
        if self.is_window:
            starts = np.searchsorted(self.columns[0], queries[:, 0]) - self.size // 2
        return np.clip(starts, 0, len(self.places) - self.size)[:, None] + np.arange(self.size)

    def _leave_out(
        self, rows: np.ndarray, found: np.ndarray, totals: np.ndarray, offsets: np.ndarray
    ) -> None:
        queries, at = np.nonzero(found == np.where(self.masses[rows] > 0, self.members[rows], -1)[:, None])
        own = rows[queries]
        before, is_shared = totals[0, queries, at], self.counts[self.members[own]] > 1
        parts = self.masses[own] * np.array([np.ones(len(own)), self.sample.y[own], self.sample.trust[own]])
        totals[:, queries, at] = (totals[:, queries, at] - parts) * is_shared
        # A cell's centre moves away from the row that leaves it.
        offsets[queries, 0, at] *= before / np.where(
            totals[0, queries, at] > 0, totals[0, queries, at], before
        )

    def _closeness(self, squares: np.ndarray) -> np.ndarray:
        """Kernel weights relative to the nearest point's, so that they cannot all underflow."""
        kernel, width = self.kernel, -2.0
        if kernel.least:
            rank = max(0, min(kernel.least, squares.shape[1] - 1) - 1)
            needed = np.partition(squares, rank, axis=1)[:, rank : rank + 1] / kernel.reach**2
            width = -2 * np.maximum(needed, 1.0)
        squares -= squares.min(axis=1, keepdims=True)
        squares /= width
        return np.exp(squares, out=squares, where=squares > -700).clip(0.0, out=squares)

    def _tilt(self, offsets: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """What the polynomial multiplies each point's share of the average by."""
        kernel = self.kernel
        anchor = np.take_along_axis(offsets, shares.argmax(axis=1)[:, None, None], axis=2)
        units = np.maximum(kernel.bandwidths / self.sample.scales, 1.0)[:, None]
        offsets -= anchor  # A column that is constant nearby becomes exact zeros.
        offsets *= units
        terms = _monomials(offsets, kernel.degree)
        means = terms @ shares[:, :, None]
        terms -= means
        covariance = (terms * shares[:, None, :]) @ terms.transpose(0, 2, 1)
        variances = np.einsum("qtt->qt", covariance)
        largest = variances.max(axis=1, keepdims=True)
        flatness = kernel.ridge * np.einsum("qk,qk->q", shares, shares)[:, None]
        variances += 1e-12 * variances + np.where(largest > 1e-100, 1e-15 * largest, 1.0) + flatness
        query = _monomials(-anchor * units, kernel.degree) - means
        pull = np.linalg.solve(covariance, query)
        if kernel.farthest:
            distances = np.sqrt(np.abs(query.transpose(0, 2, 1) @ pull))
            pull *= kernel.farthest / np.maximum(distances, kernel.farthest)
        return 1 + (pull.transpose(0, 2, 1) @ terms)[:, 0]

    def _fit(self, queries: np.ndarray, left_out: np.ndarray | None) -> np.ndarray:
        found = self._candidates(queries)
        offsets = self.columns.take(found, axis=1).transpose(1, 0, 2) - queries[:, :, None]
        totals = self.totals.take(found, axis=1)
        if left_out is not None:
            self._leave_out(left_out, found, totals, offsets)
        masses, sums, spreads = totals
        squares = np.einsum("qjk,qjk->qk", offsets, offsets)
        if left_out is not None:
            squares[masses <= 0] = 1e300
        closeness = self._closeness(squares)
        total = np.einsum("qk,qk->q", closeness, masses)
        closeness /= np.where(total > 0, total, 1.0)[:, None]
        if self.kernel.degree:
            closeness *= self._tilt(offsets, closeness * masses)
        return np.array(
            [np.einsum("qk,qk->q", closeness, sums), np.einsum("qk,qk,qk->q", closeness, closeness, spreads)]
        )

    def at(self, X: np.ndarray, left_out: np.ndarray | None = None) -> np.ndarray:
        """Two rows: the fitted values, and their variances in units of the noise's at weight 1."""
        queries, out = self._scaled(X), np.empty((2, len(X)))
        order = self.search.order(queries) if self.search else np.arange(len(X))

        def fill(piece: slice) -> None:
            chosen = order[piece]
            out[:, chosen] = self._fit(queries[chosen], None if left_out is None else left_out[chosen])

        size = max(1, PIECE_CELLS // (self.size * (max(self.kernel.terms, X.shape[1]) + 3)))
        parallel_map(fill, pieces(slice(0, len(X)), size))
        return out

    def left_out(self, rows: np.ndarray) -> np.ndarray:
        """As `at`, for training rows, each without itself."""
        return self.at(self.sample.X[rows], rows)
