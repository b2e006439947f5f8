"""Standard errors that do not assume equal, independent noise: the `meat` of a `Covariance`.

In the coordinates `U` of a covariance, it is `inv(H) @ root(G)`, where `H` is the Hessian of the fit's objective
and `G` the covariance of its gradient. Both are sums over the rows, so they can be taken part by part.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from regresso import notes
from regresso.errors import RegressoError
from regresso.inference.covariance import Covariance
from regresso.inference.errors import Errors
from regresso.linalg.arrays import distinct_places
from regresso.linalg.cholesky import solver_of
from regresso.linalg.dataset import Dataset
from regresso.linalg.designs.design import RowIndex, densify
from regresso.notes import Note

# A row whose leverage is this close to 1 decides a coefficient alone, and its residual says nothing of its noise.
SOLE_SLACK = 1e-10
# A direction with under this share of the greatest curvature has none but rounding.
FLAT_SHARE = 1e-10
# Over so many rows, a compiled loop sums clusters so much faster that it is worth loading.
COMPILED_ROWS = 200_000
# With fewer clusters than this, tests are known to reject too often (Cameron and Miller 2015).
FEW_CLUSTERS = 20
# Newey and West's errors hold a sum for each time and coefficient: 400 MB of them at most.
MOST_TIME_CELLS = 50_000_000
# Lazarus, Lewis, Stock and Watson (2018) take so many lags for each root of the number of times. A t distribution
# with the second figure times that number over the lags then has Kiefer and Vogelsang's (2005) critical value.
LAGS_PER_ROOT, DOF_PER_WINDOW = 1.3, 0.8


@dataclass(frozen=True)
class Scores:
    """A part with the weights that the covariance was made with. Its rows' gradients are `weights * scores * U`.

    `groups` are the columns to cluster by, and `order` has each row's time or else its position.
    """

    part: Dataset
    scores: np.ndarray
    groups: list[np.ndarray]
    order: np.ndarray | None
    curvatures: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        return self.part.weighted(np.ones(self.part.n_rows))


# One pass: the sum, over the parts of a fit's rows, of some work on their scores.
SumOverRows = Callable[[Callable[[Scores], Any]], Any]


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

    @property
    def squares(self) -> np.ndarray:
        return self.sums.T @ self.sums


def gram(covariance: Covariance, part: Dataset, weights: np.ndarray) -> np.ndarray:
    """`U.T @ diag(weights) @ U`."""

    def of_block(_: Dataset, rows: RowIndex) -> np.ndarray:
        U = covariance.whitened(part.design, rows)
        return U.T @ (U * weights[rows, None])

    return part.sum_blocks(of_block, covariance.block_rows)


def _hc3_variance(covariance: Covariance, of_fit: Covariance, own: Scores) -> np.ndarray:
    """MacKinnon and White's (1985) `G`. It is NaN if a row has leverage 1."""
    part = own.part

    def of_block(_: Dataset, rows: RowIndex) -> np.ndarray:
        roots = part.root_weights(rows)
        U = of_fit.whitened(part.design, rows, roots)
        slack = 1 - np.square(U).sum(axis=1)
        inflated = own.scores[rows] / np.where(slack > SOLE_SLACK, slack, np.nan)
        U = U if covariance is of_fit else covariance.whitened(part.design, rows, roots)
        U *= (inflated if roots is None else inflated * roots)[:, None]
        return U.T @ U

    return part.sum_blocks(of_block, covariance.block_rows)


def _cluster_sums(covariance: Covariance, own: Scores, keys: np.ndarray) -> ClusterSums:
    """The columns are summed first and whitened afterwards, as the clusters are fewer than the rows."""
    (clusters, members), part = distinct_places(keys), own.part
    weighted, shift = part.weighted(own.scores), np.where(part.design.shiftable, covariance.centre, 0.0)

    def of_blocks(blocks: Iterator[RowIndex]) -> np.ndarray:
        sums = np.zeros((1 + len(shift), len(clusters)))
        for rows in blocks:
            block = densify(part.design.block(rows, shift if shift.any() else None))
            _add_by_place(members[rows], weighted[rows], [np.ones(len(block)), *block.T], sums, part.n_rows)
        return sums

    first, *others = part.map_blocks(of_blocks, covariance.block_rows)
    sums = sum(others, first)
    slopes = covariance.bread.T @ sums[1:] - np.outer((covariance.centre - shift) @ covariance.bread, sums[0])
    return ClusterSums(clusters, np.vstack([covariance.level * sums[0], slopes]).T)


def _add_by_place(
    places: np.ndarray, weights: np.ndarray, columns: list[np.ndarray], sums: np.ndarray, n_rows: int
) -> None:
    if n_rows < COMPILED_ROWS:
        for column, own in zip(columns, sums):
            np.add.at(own, places, weights * column)
        return
    from regresso.linalg.designs.term_kernels import scatter

    places, weights = places.astype(np.uint32), np.ascontiguousarray(weights)
    for column, own in zip(columns, sums):
        scatter(places, np.ascontiguousarray(column), weights, own)


def _clustered(covariance: Covariance, over_rows: SumOverRows) -> tuple[np.ndarray, int, bool]:
    """Liang and Zeger's (1986) `G`, or both ways Cameron, Gelbach and Miller's (2011).

    With it come the fewest clusters, and whether it had to be repaired.
    """

    def of_part(own: Scores) -> np.ndarray:
        # A complex number holds a pair exactly, and sorts.
        keys = (
            own.groups
            if len(own.groups) == 1
            else [*own.groups, own.groups[0] + 1j * own.groups[1].astype(float)]
        )
        return np.array([_cluster_sums(covariance, own, values) for values in keys], dtype=object)

    first, *others = over_rows(of_part)
    if not others:
        return first.squares, len(first.clusters), False
    second, both = others
    whole, count = first.squares + second.squares, min(len(first.clusters), len(second.clusters))
    values, vectors = np.linalg.eigh(np.nan_to_num(whole))
    is_used = values > FLAT_SHARE * values[-1]
    root, inverse = (vectors[:, is_used] * values[is_used] ** power for power in (0.5, -0.5))
    shares, turn = np.linalg.eigh(inverse.T @ np.nan_to_num(whole - both.squares) @ inverse)
    if shares.min(initial=0.0) >= 0:
        return whole - both.squares, count, False
    # Few clusters can leave a variance negative. Setting it to zero would make any test there significant, so no
    # direction gets less than it would have were the rows independent, which is half of the two ways' sum.
    root = root @ turn * np.sqrt(np.maximum(shares, 0.5))
    return root @ root.T, count, True


def _newey_west(
    covariance: Covariance, over_rows: SumOverRows, lags: int | None
) -> tuple[np.ndarray, float, int]:
    """`G`, its degrees of freedom and the lags. Rows of one time are summed, as by Driscoll and Kraay (1998)."""
    most = MOST_TIME_CELLS // (1 + covariance.rank)

    def of_part(own: Scores) -> _Times:
        order = np.arange(own.part.n_rows) if own.order is None else own.order
        return _Times(_cluster_sums(covariance, own, order), most)

    sums = over_rows(of_part).found.sums
    count = len(sums)
    if lags is not None and lags >= count:
        raise RegressoError(
            f"Newey-West errors with {lags:,} lags need more than the {count:,} times that there are."
        )
    width = min(math.ceil(LAGS_PER_ROOT * count**0.5), count) if lags is None else lags + 1
    # Bartlett's weights are those with which the sums over all windows of this width hold each pair of times.
    padded = np.cumsum(np.pad(sums, [(width, width - 1), (0, 0)]), axis=0)
    windows = padded[width:] - padded[:-width]
    dof = max(DOF_PER_WINDOW * count / width, 1.0) if lags is None else count - 1
    return windows.T @ windows / (width if count > 1 else np.nan), dof, width - 1


@dataclass(frozen=True)
class _Times:
    """Sums by time, of which there may be only so many."""

    found: ClusterSums
    most: int

    def __post_init__(self) -> None:
        if len(self.found.clusters) > self.most:
            raise RegressoError(
                f"Newey-West errors for this model take at most {self.most:,} different times. "
                "Cluster by long stretches of time instead."
            )

    def __add__(self, other: "_Times") -> "_Times":
        return _Times(self.found + other.found, self.most)


@dataclass(frozen=True)
class Variance:
    """`G`, with the degrees of freedom of its t distribution and its name for people."""

    matrix: np.ndarray
    dof: float
    method: str
    notes: tuple[Note, ...] = ()


def variance_of(
    errors: Errors,
    covariance: Covariance,
    over_rows: SumOverRows,
    count: int,
    used: float,
    of_fit: Covariance | None = None,
) -> Variance:
    """Of any kind but the classical, for `count` rows on which the fit `used` so many degrees of freedom.

    Leverage is that `of_fit`, where that is not the `covariance` in whose coordinates the result is wanted.
    """
    left = count - used if count > used else np.nan
    if errors.kind == "cluster":
        squares, clusters, is_repaired = _clustered(covariance, over_rows)
        factor = clusters / (clusters - 1) * (count - 1) / left if clusters > 1 else np.nan
        said = [notes.few_clusters(clusters)] * (1 < clusters < FEW_CLUSTERS) + [
            notes.repaired_clusters()
        ] * is_repaired
        return Variance(factor * squares, clusters - 1, errors.kind, tuple(said))
    dof = max(count - used, 0)
    if errors.kind == "hac":
        squares, own_dof, lags = _newey_west(covariance, over_rows, errors.lags)
        return Variance(squares if count > used else squares * np.nan, min(dof, own_dof), f"hac:{lags}")
    if errors.kind == "hc3":
        return Variance(
            over_rows(lambda own: _hc3_variance(covariance, of_fit or covariance, own)), dof, errors.kind
        )
    squares = over_rows(lambda own: gram(covariance, own.part, np.square(own.part.weighted(own.scores))))
    return Variance(squares * (count / left), dof, errors.kind)


def equal_noise_sums(weights: np.ndarray, scores: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
    """What `equal_noise_deviation` needs of some rows. Those of several parts add."""
    sums = weights.sum(), weights @ curvatures, weights @ curvatures**2, weights @ weights
    return np.array([*sums, np.square(weights * scores).sum()])


def equal_noise_deviation(sums: np.ndarray, n_rows: int, used: float) -> float:
    """For a robust fit, what stands in for the noise's deviation (Huber 1981, section 7.6, with his correction)."""
    weight, curvature, curvature_squares, weight_squares, score_squares = sums.tolist()
    if n_rows <= used or not curvature > 0:
        return np.nan
    correction = 1 + used / n_rows * (curvature_squares * weight / curvature**2 - 1)
    variance = score_squares / weight_squares * n_rows / (n_rows - used)
    return correction * variance**0.5 * weight / curvature


def with_pooled_curvature(hessian: np.ndarray) -> np.ndarray:
    """For whitened columns. Where no row lies in the bend of the loss, as in a small level, the average stands in."""
    values, vectors = np.linalg.eigh(hessian)
    flat = vectors[:, values <= FLAT_SHARE * values[-1]]
    return hessian + values.mean() * (flat @ flat.T) if flat.size else hessian


def meat(variance: np.ndarray, hessian: np.ndarray | None = None) -> np.ndarray | None:
    """From `G`, and `H` unless it is the identity. None if they are undefined."""
    if not np.isfinite(variance).all():
        return None
    scale = np.sqrt(np.maximum(variance.diagonal(), 1e-300))
    squares, vectors = np.linalg.eigh(variance / np.outer(scale, scale))
    root = scale[:, None] * vectors * np.sqrt(np.maximum(squares, 0))
    if hessian is None:
        return root
    if not hessian.any():  # So many rows are tied with the fit that it cannot move.
        return 0 * root
    # Without an intercept the first coordinate is zero in every row.
    used = variance.diagonal() > 0
    root[used] = solver_of(with_pooled_curvature(hessian[np.ix_(used, used)]))(root[used])
    root[~used] = 0.0
    return root
