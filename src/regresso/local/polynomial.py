"""Polynomials fitted around each query with Gaussian weights. Degree 0 is the Nadaraya-Watson average."""

from dataclasses import dataclass
from math import comb

import numpy as np

from regresso.local.points import Points
from regresso.local.search.metrics import minkowski_search
from regresso.records import Record, require
from regresso.runtime.threads import parallel_map, pieces

# Each query solves a system with a row for each term, at a cost that grows as their cube.
MOST_TERMS = 500
# Weighing every point costs points x queries, so a single column with more distinct values is merged into cells.
EXACT_POINTS = 4096
# Finer cells are closer to the exact formula, and need a longer window.
CELLS_PER_BANDWIDTH = 16
# A query weighs this many cells: seven bandwidths on either side, beyond which a weight is negligible.
WINDOW = 224
# Offsets are clipped at this many bandwidths, so that their fourth power is still finite.
FARTHEST = 1e50
# Queries are fitted this many cells at a time, which keeps the working arrays in the cache.
PIECE_CELLS = 2**17
# The exponential of anything less is close to underflow, where it is slow.
LEAST_EXPONENT = -700
# Each term's variance is raised by these shares of itself and of the largest, so that the system can be solved.
OWN_JITTER = 1e-12
SHARED_JITTER = 1e-15
# If no term varies more than this, there is only one point nearby, and the polynomial is flat.
LEAST_VARIANCE = 1e-100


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
    """Training rows, with their distinct `points` and each column's centre and scale.

    `weights` are precisions, and robust rounds multiply them by `robust_weights`.
    """

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    robust_weights: np.ndarray
    points: Points
    centres: np.ndarray
    scales: np.ndarray


def _monomials(offsets: np.ndarray, degree: int) -> np.ndarray:
    """The polynomial's terms other than the constant. The second axis holds the columns, and then the terms."""
    if degree == 1:
        return offsets
    one, other = np.triu_indices(offsets.shape[1])
    return np.concatenate([offsets, offsets[:, one] * offsets[:, other]], axis=1)


def _merge_into_cells(
    places: np.ndarray, members: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Merge one column's points into narrow cells. Returns each cell's weighted centre, and each row's cell."""
    x = places[members]
    width = min(1 / CELLS_PER_BANDWIDTH, np.ptp(x) / (WINDOW - 1)) or 1.0
    cells = np.unique(np.floor(places / width), return_inverse=True)[1][members]
    weights = weights + 1e-300  # A cell whose rows have no weight must not divide by zero.
    return (np.bincount(cells, weights * x) / np.bincount(cells, weights))[:, None], cells


class LocalFits:
    """The sample's distinct points, measured in bandwidths, ready to be fitted around any query.

    `totals` has three rows: each point's weight, its weighted sum of the targets, and the variance of that sum
    in units of the noise's. `members` gives each training row's point, or -1 if that has no weight.

    A trial during tuning only has to rank its kernel among others, so it merges cells sooner and takes the compiled
    search. A final fit does not, since that search may break a tie for the last place differently, which would move
    the predictions of saved models.
    """

    def __init__(self, sample: Sample, kernel: Kernel, is_trial: bool = False) -> None:
        self.sample = sample
        self.kernel = kernel
        self.row_weights = sample.weights * sample.robust_weights
        places = self._scaled(sample.points.X)
        members = sample.points.members
        self.is_window = places.shape[1] == 1 and len(places) > (2 * WINDOW if is_trial else EXACT_POINTS)
        if self.is_window:
            places, members = _merge_into_cells(places[:, 0], members, self.row_weights)
        totals = np.array(
            [
                np.bincount(members, self.row_weights * factor)
                for factor in (1.0, sample.y, sample.robust_weights)
            ]
        )
        counts = np.bincount(members, self.row_weights > 0)
        kept = np.flatnonzero(counts)
        self.members = np.where(counts > 0, np.cumsum(counts > 0) - 1, -1)[members]
        self.totals = totals[:, kept]
        self.counts = counts[kept]
        self.places = places[kept]
        self.columns = np.ascontiguousarray(self.places.T)
        self.n_weighed = min(len(kept), WINDOW if self.is_window else kernel.most or len(kept))
        needs_search = self.n_weighed < len(kept) and not self.is_window
        self.search = minkowski_search(self.places, compiled=is_trial) if needs_search else None

    def _scaled(self, X: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.clip((X - self.sample.centres) / self.kernel.bandwidths, -FARTHEST, FARTHEST)

    def _candidates(self, queries: np.ndarray) -> np.ndarray:
        """The points that each query weighs: the nearest, a window of cells, or all."""
        if self.search:
            return self.search.nearest(queries, self.n_weighed)[1]
        starts = np.zeros(len(queries), dtype=np.int64)
        if self.is_window:
            starts = np.searchsorted(self.columns[0], queries[:, 0]) - self.n_weighed // 2
        return np.clip(starts, 0, len(self.places) - self.n_weighed)[:, None] + np.arange(self.n_weighed)

    def _leave_out(
        self, rows: np.ndarray, found: np.ndarray, totals: np.ndarray, offsets: np.ndarray
    ) -> None:
        """Take each query's own row out of the `totals` and `offsets` of the points that were `found` for it."""
        queries, at = np.nonzero(
            found == np.where(self.row_weights[rows] > 0, self.members[rows], -1)[:, None]
        )
        own = rows[queries]
        before = totals[0, queries, at]
        is_shared = self.counts[self.members[own]] > 1
        parts = self.row_weights[own] * np.array(
            [np.ones(len(own)), self.sample.y[own], self.sample.robust_weights[own]]
        )
        totals[:, queries, at] = (totals[:, queries, at] - parts) * is_shared
        # A cell's centre moves away from the row that leaves it.
        offsets[queries, 0, at] *= before / np.where(
            totals[0, queries, at] > 0, totals[0, queries, at], before
        )

    def _kernel_weights(self, squares: np.ndarray) -> np.ndarray:
        """Kernel weights relative to the nearest point's, so that they cannot all underflow."""
        kernel = self.kernel
        width = -2.0
        if kernel.least:  # Widen the kernel until it reaches enough points.
            rank = max(0, min(kernel.least, squares.shape[1] - 1) - 1)
            needed = np.partition(squares, rank, axis=1)[:, rank : rank + 1] / kernel.reach**2
            width = -2 * np.maximum(needed, 1.0)
        squares -= squares.min(axis=1, keepdims=True)
        squares /= width
        return np.exp(squares, out=squares, where=squares > LEAST_EXPONENT).clip(0.0, out=squares)

    def _polynomial_factors(self, offsets: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """The factors that turn each point's share of the weighted mean into its share of the polynomial's value.

        They are `1 + (query - mean)' inverse(covariance) (terms - mean)`, where the mean and covariance are those
        of the polynomial's terms under the `shares`. `offsets` is overwritten.
        """
        kernel = self.kernel
        anchor = np.take_along_axis(offsets, shares.argmax(axis=1)[:, None, None], axis=2)
        # Terms are measured in bandwidths or, where those are wider, in standard deviations.
        units = np.maximum(kernel.bandwidths / self.sample.scales, 1.0)[:, None]
        # Measured from the heaviest point, a column that is constant nearby becomes exact zeros.
        offsets -= anchor
        offsets *= units
        terms = _monomials(offsets, kernel.degree)
        means = terms @ shares[:, :, None]
        terms -= means
        covariance = (terms * shares[:, None, :]) @ terms.transpose(0, 2, 1)
        variances = np.einsum("qtt->qt", covariance)
        largest = variances.max(axis=1, keepdims=True)
        # The sum of squared shares is one over the effective number of rows.
        penalty = kernel.ridge * np.einsum("qk,qk->q", shares, shares)[:, None]
        jitter = OWN_JITTER * variances + np.where(largest > LEAST_VARIANCE, SHARED_JITTER * largest, 1.0)
        variances += jitter + penalty  # This is a view of the covariance's diagonal.
        query = _monomials(-anchor * units, kernel.degree) - means
        slopes = np.linalg.solve(covariance, query)
        if kernel.farthest:  # Draw a distant query in, to that Mahalanobis distance.
            distances = np.sqrt(np.abs(query.transpose(0, 2, 1) @ slopes))
            slopes *= kernel.farthest / np.maximum(distances, kernel.farthest)
        return 1 + (slopes.transpose(0, 2, 1) @ terms)[:, 0]

    def _fit(self, queries: np.ndarray, left_out: np.ndarray | None) -> np.ndarray:
        """As `at`, for a few scaled queries. The axes are q for queries, j for columns and k for points."""
        found = self._candidates(queries)
        offsets = self.columns.take(found, axis=1).transpose(1, 0, 2) - queries[:, :, None]
        totals = self.totals.take(found, axis=1)
        if left_out is not None:
            self._leave_out(left_out, found, totals, offsets)
        point_weights, sums, sum_variances = totals
        squares = np.einsum("qjk,qjk->qk", offsets, offsets)
        if left_out is not None:
            squares[point_weights <= 0] = (
                1e300  # A point that lost its only row must not count as the nearest.
            )
        kernel_weights = self._kernel_weights(squares)
        total = np.einsum("qk,qk->q", kernel_weights, point_weights)
        kernel_weights /= np.where(total > 0, total, 1.0)[:, None]
        if self.kernel.degree:
            kernel_weights *= self._polynomial_factors(offsets, kernel_weights * point_weights)
        return np.array(
            [
                np.einsum("qk,qk->q", kernel_weights, sums),
                np.einsum("qk,qk,qk->q", kernel_weights, kernel_weights, sum_variances),
            ]
        )

    def at(self, X: np.ndarray, left_out: np.ndarray | None = None) -> np.ndarray:
        """Two rows: the fitted values, and their variances in units of the noise's at weight 1."""
        queries = self._scaled(X)
        out = np.empty((2, len(X)))
        order = self.search.order(queries) if self.search else np.arange(len(X))

        def fill(piece: slice) -> None:
            chosen = order[piece]
            out[:, chosen] = self._fit(queries[chosen], None if left_out is None else left_out[chosen])

        size = max(1, PIECE_CELLS // (self.n_weighed * (max(self.kernel.terms, X.shape[1]) + 3)))
        parallel_map(fill, pieces(slice(0, len(X)), size))
        return out

    def left_out(self, rows: np.ndarray) -> np.ndarray:
        """As `at`, for training rows, each without itself."""
        return self.at(self.sample.X[rows], rows)
