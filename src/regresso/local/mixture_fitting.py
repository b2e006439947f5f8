"""Fitting a Gaussian mixture by expectation-maximisation, and choosing its size."""

from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from regresso.checks import check_number
from regresso.errors import DataError
from regresso.linalg.arrays import centres_and_scales, some_rows
from regresso.local.mixture import PIECE_CELLS, Mixture
from regresso.local.neighbours import training_rows
from regresso.runtime.threads import map_pieces, parallel_map, pieces, serial_blas

SIZES = (2, 3, 4, 6, 8, 12, 16, 24, 32)
STARTS, SEARCH_ROWS, MOST_COLUMNS = 4, 6_000, 500
# Each component is given one row's worth of these variances, and never less than the floor, so that it
# cannot collapse on to a few rows or on to one value of a discrete column.
PRIOR, FLOOR = 0.05, 1e-4
MOST_SAY = 10.0  # The log-likelihood ratio that one held-out row may add, lest an outlier choose the size.

Parts = tuple[np.ndarray, np.ndarray, np.ndarray]  # Shares, means and whiteners.


def _whitener(covariance: np.ndarray) -> np.ndarray:
    return solve_triangular(
        np.linalg.cholesky(covariance), np.eye(len(covariance)), lower=True, check_finite=False
    )


def _single(table: np.ndarray, weights: np.ndarray) -> Parts:
    """One component, which is least squares. It is solved from the rows, and with no prior."""
    rooted, width = table * np.sqrt(weights / weights.sum())[:, None], table.shape[1]
    coef, _, rank, _ = np.linalg.lstsq(rooted[:, :-1], rooted[:, -1], rcond=None)
    variance = (
        np.sum((rooted[:, -1] - rooted[:, :-1] @ coef) ** 2) * len(table) / max(len(table) - rank - 1, 1)
    )
    whitener = _whitener(rooted.T @ rooted + 1e-10 * np.eye(width))
    whitener[-1] = np.r_[-coef, 1.0] / max(np.sqrt(variance), 1e-15)
    return np.ones(1), np.zeros((1, width)), whitener[None]


class _Problem:
    def __init__(self, table: np.ndarray, weights: np.ndarray, noise: float) -> None:
        self.table, self.weights = table, weights / weights.mean()
        self.columns = np.ascontiguousarray(table.T)
        self.least = np.diag(np.r_[np.ones(table.shape[1] - 1), max(noise**2, 1e-8)])
        self.lower = np.tri(table.shape[1])

    def start(self, count: int, seed: int) -> Parts:
        """`STARTS` mixtures of round components, at rows drawn far from each other as in k-means++."""
        width, n_rows = self.columns.shape
        gaps, means = np.ones((STARTS, n_rows)), np.empty((STARTS, count, width))
        streams = [np.random.default_rng([seed, count, number]).random(count) for number in range(STARTS)]
        squares = np.einsum("ji,ji->i", self.columns, self.columns)
        for turn, draws in enumerate(np.transpose(streams)[..., None]):
            most = np.quantile(gaps, 0.98, axis=1, keepdims=True)  # Outliers get no special favour.
            chances = (self.weights * np.minimum(gaps, most) + 1e-300).cumsum(axis=1)
            rows = (chances < draws * chances[:, -1:]).sum(axis=1)
            means[:, turn] = self.table[rows]
            new = np.abs(squares + squares[rows, None] - 2 * means[:, turn] @ self.columns)
            gaps = np.minimum(gaps, new) if turn else new
        return np.full((STARTS, count), 1 / count), means, np.tile(2 * np.eye(width), (STARTS, count, 1, 1))

    def step(self, parts: Parts) -> tuple[Parts, np.ndarray]:
        """For several mixtures at once, the next parts and the mean log-likelihood of these."""
        shares, means, whiteners = parts
        levels = np.log(shares + 1e-300) + np.log(np.einsum("skii->ski", whiteners)).sum(axis=2)
        levels[shares == 0] = -np.inf

        def sums(rows: slice) -> tuple[np.ndarray, ...]:
            offsets = self.columns[:, rows] - means[..., None]
            white = whiteners @ offsets
            logs = levels[..., None] - np.einsum("skji,skji->ski", white, white) / 2
            top = logs.max(axis=1, keepdims=True)
            claims = np.exp(np.maximum(logs - top, -200.0))
            total = claims.sum(axis=1, keepdims=True)
            claims *= self.weights[rows] / total
            pulled = np.multiply(offsets, claims[:, :, None], out=white)
            fits = (top + np.log(total))[:, 0] @ self.weights[rows]
            return (
                claims.sum(axis=2),
                (offsets @ claims[..., None])[..., 0],
                pulled @ offsets.swapaxes(2, 3),
                fits,
            )

        by_piece = map_pieces(sums, len(self.table), max(64, PIECE_CELLS // means.size), 4 * means.size)
        masses, moves, squares, fits = (np.sum(part, axis=0) for part in zip(*by_piece))
        shares = masses * (masses >= np.minimum(1.5, masses.max(axis=1, keepdims=True)))
        masses = np.where(shares > 0, masses, 1.0)[..., None, None]  # A component that lost its rows is idle.
        moves = moves[..., None] / masses
        covariances = (
            (squares + PRIOR * self.least) / masses - moves * moves.swapaxes(2, 3) + FLOOR * self.least
        )
        covariances[shares == 0] = self.least
        whiteners = np.linalg.inv(np.linalg.cholesky(covariances)) * self.lower
        return (shares / shares.sum(axis=1, keepdims=True), means + moves[..., 0], whiteners), fits / len(
            self.table
        )

    def climb(self, parts: Parts, max_iter: int, tol: float) -> tuple[Parts, float, int]:
        """The likeliest of the mixtures after at most `max_iter` steps, its log-likelihood and the steps."""
        fits, gains, steps = np.array(-np.inf), np.array(np.inf), 0
        while steps < max_iter and np.abs(gains).max() >= tol:
            parts, reached = self.step(parts)
            fits, gains, steps = reached, reached - fits, steps + 1
        shares, means, whiteners = (part[fits.argmax()] for part in parts)
        return (shares[shares > 0], means[shares > 0], whiteners[shares > 0]), fits.max(), steps

    def finish(self, parts: Parts, max_iter: int, tol: float) -> tuple[Parts, float, int]:
        shares, means, whiteners = parts
        return self.climb((shares[None], means[None], whiteners[None]), max_iter, tol)

    def solve(self, count: int, seed: int, max_iter: int, tol: float) -> Parts:
        """The starts take a few steps each, and the best goes on."""
        shares, means, whiteners = self.start(count, seed)

        def trial(some: slice) -> tuple[Parts, float, int]:
            return self.climb((shares[some], means[some], whiteners[some]), min(8, max_iter), tol)

        # On a small table the cost is in the calls, which the starts can share.
        batches = pieces(slice(0, STARTS), STARTS if count * self.table.size < PIECE_CELLS // 2 else 1)
        best = max(parallel_map(trial, batches), key=lambda result: result[1])[0]
        return self.finish(best, max_iter, tol)[0]


def _best_size(table: np.ndarray, weights: np.ndarray, noise: float, *settings: Any) -> Parts | None:
    """The mixture under which the first fifth of the targets is likeliest, or None if one component is."""
    (held, train), (shares, weights) = (np.split(each, [len(table) // 5]) for each in (table, weights))
    shares, width = shares / shares.sum(), table.shape[1]

    def scores(parts: Parts) -> np.ndarray:
        return Mixture(np.zeros(width), np.ones(width), *parts).log_densities(held[:, :-1], held[:, -1])

    middle = np.average(train, axis=0, weights=weights)
    share, _, whitener = _single(train - middle, weights)
    problem, parts, best, misses = (
        _Problem(train, weights, noise),
        None,
        scores((share, middle[None], whitener)),
        0,
    )
    # The first components may all go to clusters in X that say nothing of y, so look on where that is cheap.
    patience = len(SIZES) if len(train) <= 3000 else 3
    for count in SIZES:
        if misses == patience or count * (width + 3) > len(train):
            break
        reached = scores(found := problem.solve(count, *settings))
        gains, misses = np.clip(reached - best, -MOST_SAY, MOST_SAY), misses + 1
        # A larger mixture must win by more than a standard error.
        if shares @ gains > np.sqrt(shares**2 @ (gains - shares @ gains) ** 2):
            parts, best, misses = found, reached, 0
    return parts


def fit_mixture(
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None = None,
    seed: int = 0,
    *,
    n_components: int | None = None,
    max_iter: int = 100,
    tol: float = 1e-3,
) -> Mixture:
    """Without `n_components`, the number is that under which a held-out fifth of the targets is likeliest."""
    check_number("max_iter", max_iter, 1, whole=True)
    check_number("tol", tol)
    if X.shape[-1] > MOST_COLUMNS:
        raise DataError(
            f"A Gaussian mixture takes at most {MOST_COLUMNS} columns, and X has {X.shape[-1]:,}; drop some."
        )
    X, y, weights = training_rows(X, y, weights)
    if n_components is not None:
        check_number("n_components", n_components, 1, whole=True)
        if n_components > len(y):
            raise DataError(
                f"{n_components} components need as many rows, and n_samples = {len(y)}; ask for fewer."
            )
    table = np.column_stack([X, y])
    centres, scales = centres_and_scales(table, weights)
    table = (table - centres) / scales
    with serial_blas():
        single = _single(table, weights)
        noise, parts = 1 / single[2][0, -1, -1], None
        rows = np.random.default_rng(seed).permutation(some_rows(weights, SEARCH_ROWS, seed))
        if n_components is None and len(rows) >= 20:
            parts = _best_size(table[rows], weights[rows], noise, seed, max_iter, tol)
        elif n_components is not None and n_components > 1:
            parts = _Problem(table[rows], weights[rows], noise).solve(n_components, seed, max_iter, tol)
        if parts is None:
            return Mixture(centres, scales, *single)
        parts, _, steps = _Problem(table, weights, noise).finish(parts, max_iter, tol)
        return Mixture(centres, scales, *parts, steps)
