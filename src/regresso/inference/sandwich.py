"""Standard errors that do not assume equal, independent noise: the `meat` of a `Covariance`.

In the coordinates `U` of a covariance, it is `inv(H) @ root(G)`, where `H` is the Hessian of the fit's objective
and `G` the covariance of its gradient. Both are sums over the rows, so they can be taken part by part.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from regresso.inference.covariance import Covariance
from regresso.linalg.cholesky import solver_of
from regresso.linalg.dataset import Dataset
from regresso.linalg.designs.design import RowIndex

# A row whose leverage is this close to 1 decides a coefficient alone, and its residual says nothing of its noise.
SOLE_SLACK = 1e-10
# A direction with under this share of the greatest curvature has none but rounding.
FLAT_SHARE = 1e-10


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

    def variance(self, n_rows: int, used: float) -> np.ndarray:
        """Liang and Zeger's (1986) `G`, with the usual small-sample factor for `used` degrees of freedom."""
        count = len(self.clusters)
        factor = (
            count / (count - 1) * (n_rows - 1) / (n_rows - used) if count > 1 and n_rows > used else np.nan
        )
        return factor * (self.sums.T @ self.sums)


def gram(covariance: Covariance, part: Dataset, weights: np.ndarray) -> np.ndarray:
    """`U.T @ diag(weights) @ U`."""

    def of_block(_: Dataset, rows: RowIndex) -> np.ndarray:
        U = covariance.whitened(part.design, rows)
        return U.T @ (U * weights[rows, None])

    return part.sum_blocks(of_block, covariance.block_rows)


def hc3_variance(covariance: Covariance, part: Dataset, scores: np.ndarray) -> np.ndarray:
    """MacKinnon and White's (1985) `G`. It is NaN if a row has leverage 1."""

    def of_block(_: Dataset, rows: RowIndex) -> np.ndarray:
        roots = part.root_weights(rows)
        U = covariance.whitened(part.design, rows, roots)
        slack = 1 - np.square(U).sum(axis=1)
        inflated = scores[rows] / np.where(slack > SOLE_SLACK, slack, np.nan)
        U *= (inflated if roots is None else inflated * roots)[:, None]
        return U.T @ U

    return part.sum_blocks(of_block, covariance.block_rows)


def cluster_sums(
    covariance: Covariance, part: Dataset, scores: np.ndarray, groups: np.ndarray | None
) -> ClusterSums:
    assert groups is not None
    clusters, members = np.unique(groups, return_inverse=True)
    weighted = part.weighted(scores)

    def of_blocks(blocks: Iterator[RowIndex]) -> np.ndarray:
        sums = np.zeros((len(clusters), 1 + covariance.rank))
        for rows in blocks:
            np.add.at(sums, members[rows], covariance.whitened(part.design, rows, weighted[rows]))
        return sums

    return ClusterSums(clusters, np.sum(part.map_blocks(of_blocks, covariance.block_rows), axis=0))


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
