"""A mixture of Gaussians over inputs and target, and the target's distribution that it implies for given inputs."""

from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp, ndtr, ndtri

from regresso.errors import RegressoError
from regresso.local.neighbours import checked_queries
from regresso.records import Record, require
from regresso.runtime.threads import map_pieces

# Rows are taken this many cells at a time, which keeps the working arrays in the cache.
PIECE_CELLS = 2**16
# A piece has at least this many rows, or a wide mixture would spend its time in calls.
LEAST_PIECE_ROWS = 64
# Inputs are clipped at this many standard deviations, so that their squares are still finite.
FARTHEST = 1e100
# A component with less than this share of the tail's probability cannot move a quantile in float64.
NEGLIGIBLE = 1e-17
# This many halvings narrow a quantile to about 3e-14 of the gap between the components' own.
BISECTIONS = 45


class Mixture(Record, frozen=True, tag="gaussian"):
    """The components are over standardised columns, `([x, y] - centres) / scales`.

    Each has a share, a mean, and a lower-triangular `whitener` W, for which `W @ (row - mean)` is standard normal.
    The target comes last, so W's last row holds the component's regression and its noise.
    """

    centres: np.ndarray
    scales: np.ndarray
    shares: np.ndarray
    means: np.ndarray
    whiteners: np.ndarray
    iterations: int = 1

    def __post_init__(self) -> None:
        count = self.shares.size
        width = self.centres.size
        require(
            width > 1 and self.centres.shape == self.scales.shape == (width,), "the mixture has no columns"
        )
        require(
            count and self.shares.ndim == 1 and self.shares.min() > 0 < self.scales.min(),
            "a share is not positive",
        )
        require(
            self.means.shape == (count, width) and self.whiteners.shape == (count, width, width),
            "a component has the wrong size",
        )
        require((np.einsum("kii->ki", self.whiteners) > 0).all(), "a component has no spread")

    def components(self, Z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For standardised inputs, a row per component: its log share, and the target's mean and spread in it."""
        logs, means = np.empty((2, len(self.shares), len(Z)))
        for k, (mean, whitener) in enumerate(zip(self.means, self.whiteners)):
            white = whitener[:, :-1] @ (Z - mean[:-1]).T
            logs[k] = np.log(self.shares[k]) + np.log(whitener.diagonal()[:-1]).sum()
            logs[k] -= np.einsum("ji,ji->i", white[:-1], white[:-1]) / 2
            means[k] = mean[-1] - white[-1] / whitener[-1, -1]
        logs -= logs.max(axis=0)
        return logs - np.log(np.exp(logs).sum(axis=0)), means, 1 / self.whiteners[:, -1, -1:]

    def log_densities(self, Z: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The log densities of standardised targets given standardised inputs, up to a constant."""
        logs, means, spreads = self.components(Z)
        return logsumexp(logs - ((y - means) / spreads) ** 2 / 2 - np.log(spreads), axis=0)

    def _map_rows(
        self, X: np.ndarray, work: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """`work(shares, means, spreads)` of the components at each row, scaled back to the target's units."""
        X = checked_queries(X, len(self.centres) - 1)

        def of_piece(rows: slice) -> np.ndarray:
            Z = np.clip((X[rows] - self.centres[:-1]) / self.scales[:-1], -FARTHEST, FARTHEST)
            logs, means, spreads = self.components(Z)
            return self.scales[-1] * work(np.exp(logs), means, spreads)

        size = max(LEAST_PIECE_ROWS, PIECE_CELLS // max(self.means.shape))
        return np.concatenate(map_pieces(of_piece, len(X), size, self.means.size) or [np.zeros(0)])

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.centres[-1] + self._map_rows(X, lambda shares, means, _: (shares * means).sum(axis=0))

    def spread(self, X: np.ndarray) -> np.ndarray:
        """The target's conditional standard deviation."""

        def spread(shares: np.ndarray, means: np.ndarray, spreads: np.ndarray) -> np.ndarray:
            return np.sqrt((shares * (spreads**2 + (means - (shares * means).sum(axis=0)) ** 2)).sum(axis=0))

        return self._map_rows(X, spread)

    def quantile(self, X: np.ndarray, level: float) -> np.ndarray:
        if not 0 < level < 1:
            raise RegressoError(f"A quantile must be above 0 and below 1; got {level!r}.")
        sign, tail = (1, level) if level <= 0.5 else (-1, 1 - level)  # The lower tail keeps its digits.

        def bisect(shares: np.ndarray, means: np.ndarray, spreads: np.ndarray) -> np.ndarray:
            # The mixture's quantile lies between those of its components.
            own = np.where(shares > NEGLIGIBLE * tail, sign * means + spreads * ndtri(tail), np.nan)
            low, high = np.nanmin(own, axis=0), np.nanmax(own, axis=0)
            for _ in range(BISECTIONS if len(means) > 1 else 0):
                middle = (low + high) / 2
                below = (shares * ndtr((middle - sign * means) / spreads)).sum(axis=0) < tail
                low, high = np.where(below, middle, low), np.where(below, high, middle)
            return sign * (low + high) / 2

        return self.centres[-1] + self._map_rows(X, bisect)
