"""Fitting a Gaussian mixture by expectation-maximisation, and choosing its size."""

import numpy as np
from scipy.linalg import solve_triangular

from regresso.checks import check_number
from regresso.errors import DataError
from regresso.linalg.rows import centres_and_scales, some_rows
from regresso.linalg.threads import map_pieces, parallel_map, serial_blas
from regresso.local.mixture import PIECE_CELLS, Mixture
from regresso.local.neighbours import training_rows

SIZES = (2, 3, 4, 6, 8, 12, 16, 24, 32)
SEARCH_ROWS, MOST_COLUMNS = 6_000, 500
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
        self.least = np.r_[np.ones(table.shape[1] - 1), max(noise**2, 1e-8)]

    def start(self, count: int, rng: np.random.Generator) -> Parts:
        """Round components at rows drawn far from each other, as in k-means++."""
        gaps, means = np.ones(len(self.table)), []
        for turn in range(count):
            chances = self.weights * np.minimum(gaps, np.quantile(gaps, 0.98)) + 1e-300
            means.append(self.table[rng.choice(len(gaps), p=chances / chances.sum())])
            gaps = np.minimum(gaps if turn else np.inf, ((self.table - means[-1]) ** 2).sum(axis=1))
        return (
            np.full(count, 1 / count),
            np.array(means),
            np.tile(2 * np.eye(len(self.columns)), (count, 1, 1)),
        )

    def step(self, parts: Parts) -> tuple[Parts, float]:
        """The next parts, and the mean log-likelihood of these."""
        shares, means, whiteners = parts
        levels = np.log(shares) + np.log(np.einsum("kii->ki", whiteners)).sum(axis=1)

        def sums(rows: slice) -> tuple[np.ndarray, ...]:
            offsets = self.columns[:, rows] - means[:, :, None]
            white = whiteners @ offsets
            logs = levels[:, None] - np.einsum("kji,kji->ki", white, white) / 2
            top = logs.max(axis=0)
            claims = np.exp(np.maximum(logs - top, -200.0))
            total = claims.sum(axis=0)
            claims *= self.weights[rows] / total
            pulled = np.multiply(offsets, claims[:, None], out=white)
            fit = self.weights[rows] @ (top + np.log(total))
            return claims.sum(axis=1), pulled.sum(axis=2), pulled @ offsets.transpose(0, 2, 1), fit

        by_piece = map_pieces(sums, len(self.table), max(64, PIECE_CELLS // means.size), 4 * means.size)
        masses, moves, squares, fit = (np.sum(part, axis=0) for part in zip(*by_piece))
        kept = masses >= min(1.5, masses.max())
        masses, moves, squares = masses[kept], moves[kept] / masses[kept, None], squares[kept]
        squares -= masses[:, None, None] * moves[:, :, None] * moves[:, None, :]
        covariances = (squares + PRIOR * np.diag(self.least)) / masses[:, None, None] + FLOOR * np.diag(
            self.least
        )
        whiteners = np.tril(np.linalg.inv(np.linalg.cholesky(covariances)))
        return (masses / masses.sum(), means[kept] + moves, whiteners), fit / len(self.table)

    def climb(self, parts: Parts, max_iter: int, tol: float) -> tuple[Parts, float, int]:
        fit, gain, steps = -np.inf, np.inf, 0
        while steps < max_iter and abs(gain) >= tol:
            parts, reached = self.step(parts)
            fit, gain, steps = reached, reached - fit, steps + 1
        return parts, fit, steps

    def solve(self, count: int, seed: int, max_iter: int, tol: float) -> Parts:
        """Four starts take a few steps each, and the best goes on."""

        def trial(number: int) -> tuple[Parts, float, int]:
            return self.climb(
                self.start(count, np.random.default_rng([seed, count, number])), min(8, max_iter), tol
            )

        best = max(parallel_map(trial, range(4)), key=lambda result: result[1])[0]
        return self.climb(best, max_iter, tol)[0]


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
            held, train = rows[: len(rows) // 5], rows[len(rows) // 5 :]

            def scores(parts: Parts) -> np.ndarray:
                return Mixture(centres, scales, *parts).log_densities(table[held, :-1], table[held, -1])

            middle = np.average(table[train], axis=0, weights=weights[train])
            share, _, whitener = _single(table[train] - middle, weights[train])
            best, misses = scores((share, middle[None], whitener)), 0
            problem, shares = (
                _Problem(table[train], weights[train], noise),
                weights[held] / weights[held].sum(),
            )
            # The first components may all go to clusters in X that say nothing of y, so look on where that is cheap.
            patience = len(SIZES) if len(train) <= 3000 else 3
            for count in SIZES:
                if misses == patience or count * (table.shape[1] + 3) > len(train):
                    break
                found = problem.solve(count, seed, max_iter, tol)
                gains, misses = np.clip(scores(found) - best, -MOST_SAY, MOST_SAY), misses + 1
                # A larger mixture must win by more than a standard error.
                if shares @ gains > np.sqrt(shares**2 @ (gains - shares @ gains) ** 2):
                    parts, best, misses = found, scores(found), 0
        elif n_components is not None and n_components > 1:
            parts = _Problem(table[rows], weights[rows], noise).solve(n_components, seed, max_iter, tol)
        if parts is None:
            return Mixture(centres, scales, *single)
        parts, _, steps = _Problem(table, weights, noise).climb(parts, max_iter, tol)
        return Mixture(centres, scales, *parts, steps)
