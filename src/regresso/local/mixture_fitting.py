"""Fitting a Gaussian mixture by expectation-maximisation, and choosing its size."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from regresso.checks import check_number
from regresso.errors import DataError
from regresso.linalg.arrays import centres_and_scales, some_rows
from regresso.local.mixture import LEAST_PIECE_ROWS, PIECE_CELLS, Mixture
from regresso.local.neighbours import training_rows
from regresso.runtime.threads import map_pieces, parallel_map, pieces, serial_blas
from regresso.validation.folds import split_rows

# Each component has a covariance matrix, whose cost grows as the cube of the columns.
MOST_COLUMNS = 500
# The numbers of components that are tried, on at most this many rows. All rows then refine the winner.
SIZES = (2, 3, 4, 6, 8, 12, 16, 24, 32)
SEARCH_ROWS = 6_000
# Sizes are compared on this share of the rows. With fewer rows than this it could not judge, so one component is used.
HELD_OUT_SHARE = 0.2
LEAST_ROWS_TO_CHOOSE = 20
# The search stops after this many sizes in a row have failed. But the first components may all go to clusters in X
# that say nothing of y, so on so few rows that it is cheap, every size is tried.
PATIENCE = 3
CHEAP_ROWS = 3_000
# One held-out row may add at most this to a log-likelihood ratio, so that an outlier cannot choose the size.
MOST_LOG_RATIO = 10.0

# EM finds a local optimum, so several starts take a few steps each, and only the best goes on.
STARTS = 4
TRIAL_STEPS = 8
# Starts favour rows far from the earlier ones, but no more than at this quantile, or outliers would be chosen.
FAVOURED_QUANTILE = 0.98
# Each component is given one row's worth of PRIOR times the reference variances, and FLOOR times them on top, so
# that it cannot collapse on to a few rows or on to one value of a discrete column.
PRIOR = 0.05
FLOOR = 1e-4
# A component that holds less than this many rows' weight describes a single row, and is dropped.
LEAST_COMPONENT_ROWS = 1.5
# A row's log share of a component is at least this far below its largest, which keeps products clear of underflow.
LEAST_LOG_SHARE = -200.0
# These keep a covariance positive definite when columns are collinear, or the target is fitted exactly.
JITTER = 1e-10
LEAST_NOISE = 1e-15
LEAST_REFERENCE_VARIANCE = 1e-8


class Components(NamedTuple):
    """As in `Mixture`. While several mixtures are fitted at once, each array has a first axis for them."""

    shares: np.ndarray
    means: np.ndarray
    whiteners: np.ndarray

    def select(self, index: np.ndarray | slice | int | None) -> "Components":
        """Index the first axis of each array."""
        return Components(*(array[index] for array in self))


def _whitener(covariance: np.ndarray) -> np.ndarray:
    return solve_triangular(
        np.linalg.cholesky(covariance), np.eye(len(covariance)), lower=True, check_finite=False
    )


def _single_component(table: np.ndarray, weights: np.ndarray) -> Components:
    """One component for a centred table. It is solved from the rows with no prior, so it is exactly least squares."""
    n_rows, width = table.shape
    weighted = table * np.sqrt(weights / weights.sum())[:, None]
    X, y = weighted[:, :-1], weighted[:, -1]
    coef, _, rank, _ = np.linalg.lstsq(X, y, rcond=None)
    variance = np.sum((y - X @ coef) ** 2) * n_rows / max(n_rows - rank - 1, 1)
    whitener = _whitener(weighted.T @ weighted + JITTER * np.eye(width))
    whitener[-1] = np.r_[-coef, 1.0] / max(np.sqrt(variance), LEAST_NOISE)
    return Components(np.ones(1), np.zeros((1, width)), whitener[None])


class _ExpectationMaximisation:
    """EM on a standardised table whose last column is the target. `noise` is the spread that least squares leaves.

    The axes of its arrays are s for starts, k for components, j for columns and i for rows.
    """

    def __init__(
        self, table: np.ndarray, weights: np.ndarray, noise: float, max_iter: int, tol: float
    ) -> None:
        self.table = table
        self.columns = np.ascontiguousarray(table.T)
        self.weights = weights / weights.mean()
        self.max_iter = max_iter
        self.tol = tol
        # The variances by which the prior and the floor are scaled.
        self.reference = np.diag(np.r_[np.ones(table.shape[1] - 1), max(noise**2, LEAST_REFERENCE_VARIANCE)])
        self.lower_triangle = np.tri(table.shape[1])

    def starts(self, count: int, seed: int) -> Components:
        """`STARTS` mixtures of round components, at rows drawn far from each other as in k-means++."""
        width, n_rows = self.columns.shape
        gaps = np.ones((STARTS, n_rows))  # Each row's squared distance to the nearest mean so far.
        means = np.empty((STARTS, count, width))
        streams = [np.random.default_rng([seed, count, number]).random(count) for number in range(STARTS)]
        squares = np.einsum("ji,ji->i", self.columns, self.columns)
        for turn, draws in enumerate(np.transpose(streams)[..., None]):
            most = np.quantile(gaps, FAVOURED_QUANTILE, axis=1, keepdims=True)
            chances = (self.weights * np.minimum(gaps, most) + 1e-300).cumsum(axis=1)
            rows = (chances < draws * chances[:, -1:]).sum(axis=1)
            means[:, turn] = self.table[rows]
            new = np.abs(squares + squares[rows, None] - 2 * means[:, turn] @ self.columns)
            gaps = np.minimum(gaps, new) if turn else new
        whiteners = np.tile(2 * np.eye(width), (STARTS, count, 1, 1))
        return Components(np.full((STARTS, count), 1 / count), means, whiteners)

    def _expect(self, mixtures: Components) -> list[np.ndarray]:
        """The E step: each component's weight, and its first and second moments about its present mean.

        Last comes each mixture's log-likelihood.
        """
        shares, means, whiteners = mixtures
        log_peaks = np.log(shares + 1e-300) + np.log(np.einsum("skii->ski", whiteners)).sum(axis=2)
        log_peaks[shares == 0] = -np.inf

        def sums(rows: slice) -> tuple[np.ndarray, ...]:
            offsets = self.columns[:, rows] - means[..., None]
            white = whiteners @ offsets
            logs = log_peaks[..., None] - np.einsum("skji,skji->ski", white, white) / 2
            top = logs.max(axis=1, keepdims=True)
            responsibilities = np.exp(np.maximum(logs - top, LEAST_LOG_SHARE))
            total = responsibilities.sum(axis=1, keepdims=True)
            responsibilities *= self.weights[rows] / total
            weighted = np.multiply(offsets, responsibilities[:, :, None], out=white)
            return (
                responsibilities.sum(axis=2),
                (offsets @ responsibilities[..., None])[..., 0],
                weighted @ offsets.swapaxes(2, 3),
                (top + np.log(total))[:, 0] @ self.weights[rows],
            )

        size = max(LEAST_PIECE_ROWS, PIECE_CELLS // means.size)
        by_piece = map_pieces(sums, len(self.table), size, cells_per_item=4 * means.size)
        return [np.sum(each, axis=0) for each in zip(*by_piece)]

    def step(self, mixtures: Components) -> tuple[Components, np.ndarray]:
        """One EM step for several mixtures at once, and their mean log-likelihoods before it."""
        totals, first_moments, second_moments, log_likelihoods = self._expect(mixtures)
        # A dropped component keeps its place with a share of zero. The heaviest is never dropped.
        shares = totals * (totals >= np.minimum(LEAST_COMPONENT_ROWS, totals.max(axis=1, keepdims=True)))
        totals = np.where(shares > 0, totals, 1.0)[..., None, None]
        moves = first_moments[..., None] / totals
        covariances = (second_moments + PRIOR * self.reference) / totals - moves * moves.swapaxes(2, 3)
        covariances += FLOOR * self.reference
        covariances[shares == 0] = self.reference
        whiteners = np.linalg.inv(np.linalg.cholesky(covariances)) * self.lower_triangle
        shares = shares / shares.sum(axis=1, keepdims=True)
        return Components(shares, mixtures.means + moves[..., 0], whiteners), log_likelihoods / len(
            self.table
        )

    def iterate(self, mixtures: Components, max_iter: int) -> tuple[Components, float, int]:
        """The likeliest of the mixtures after at most `max_iter` steps, its log-likelihood, and the steps taken."""
        log_likelihoods = np.array(-np.inf)
        gains = np.array(np.inf)
        steps = 0
        while steps < max_iter and np.abs(gains).max() >= self.tol:
            mixtures, reached = self.step(mixtures)
            gains = reached - log_likelihoods
            log_likelihoods = reached
            steps += 1
        best = mixtures.select(int(log_likelihoods.argmax()))
        return best.select(best.shares > 0), log_likelihoods.max(), steps

    def refine(self, mixture: Components) -> tuple[Components, int]:
        """One mixture, taken to convergence, and the steps that took."""
        mixture, _, steps = self.iterate(mixture.select(None), self.max_iter)
        return mixture, steps

    def fit(self, count: int, seed: int) -> Components:
        """A mixture of at most `count` components."""
        starts = self.starts(count, seed)

        def trial(some: slice) -> tuple[Components, float, int]:
            return self.iterate(starts.select(some), min(TRIAL_STEPS, self.max_iter))

        # On a small table the cost is in the calls, which the starts can share. On a large one each takes a thread.
        is_small = count * self.table.size < PIECE_CELLS // 2
        batches = pieces(slice(0, STARTS), STARTS if is_small else 1)
        best, _, _ = max(parallel_map(trial, batches), key=lambda result: result[1])
        return self.refine(best)[0]


def _best_size(
    table: np.ndarray, weights: np.ndarray, noise: float, seed: int, max_iter: int, tol: float
) -> Components | None:
    """The mixture under which some held-out targets are likeliest, or None if one component is."""
    # The rows come shuffled, so they are split in their order. A second shuffle by the same seed would undo the first.
    share = int(HELD_OUT_SHARE * len(table)) / len(table)
    held_rows, train_rows = split_rows(len(table), (share, 1 - share), times=np.arange(len(table)))
    held, train = table[held_rows], table[train_rows]
    held_shares = weights[held_rows] / weights[held_rows].sum()
    train_weights = weights[train_rows]
    width = table.shape[1]

    def log_densities(components: Components) -> np.ndarray:
        return Mixture(np.zeros(width), np.ones(width), *components).log_densities(held[:, :-1], held[:, -1])

    mean = np.average(train, axis=0, weights=train_weights)
    best = None
    best_densities = log_densities(_single_component(train - mean, train_weights)._replace(means=mean[None]))
    em = _ExpectationMaximisation(train, train_weights, noise, max_iter, tol)
    patience = len(SIZES) if len(train) <= CHEAP_ROWS else PATIENCE
    misses = 0
    for count in SIZES:
        # Each component needs a few more rows than columns, or its covariance is mostly the prior.
        if misses == patience or count * (width + 3) > len(train):
            break
        candidate = em.fit(count, seed)
        densities = log_densities(candidate)
        gains = np.clip(densities - best_densities, -MOST_LOG_RATIO, MOST_LOG_RATIO)
        gain = held_shares @ gains
        stderr = np.sqrt(held_shares**2 @ (gains - gain) ** 2)
        if gain > stderr:
            best, best_densities = candidate, densities
            misses = 0
        else:
            misses += 1
    return best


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
        single = _single_component(table, weights)
        noise = 1 / single.whiteners[0, -1, -1]
        rows = np.random.default_rng(seed).permutation(some_rows(weights, SEARCH_ROWS, seed))
        found = None
        if n_components is None and len(rows) >= LEAST_ROWS_TO_CHOOSE:
            found = _best_size(table[rows], weights[rows], noise, seed, max_iter, tol)
        elif n_components is not None and n_components > 1:
            on_sample = _ExpectationMaximisation(table[rows], weights[rows], noise, max_iter, tol)
            found = on_sample.fit(n_components, seed)
        if found is None:
            return Mixture(centres, scales, *single)
        found, steps = _ExpectationMaximisation(table, weights, noise, max_iter, tol).refine(found)
        return Mixture(centres, scales, *found, steps)
