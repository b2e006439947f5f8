"""Random forests."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from regresso.linalg.arrays import some_rows
from regresso.records import Record, require
from regresso.runtime.threads import parallel_map, spans
from regresso.trees.binning import MAX_BINS, Bins, bin_columns
from regresso.trees.limits import Limits, Targets
from regresso.trees.nodes import Arrays, Nodes, join, shares

PILOT_ROWS, PILOT_TREES = 5_000, 24
ROWS_PER_UNIT_OF_LEAF = 10_000  # Tuned leaves grow with the table, which bounds the size of a saved forest.


class Forest(Record, frozen=True, tag="forest"):
    """The mean of trees. Each had leaves of `min_leaf` rows or more, and tried `tries` columns at a split."""

    nodes: Nodes
    importances: np.ndarray
    min_leaf: int
    tries: int

    def __post_init__(self) -> None:
        require(self.importances.shape == (self.nodes.n_columns,), "there is not one importance per column")

    def predict(self, X: Any) -> np.ndarray:
        return self.nodes.walk(X)[0] / len(self.nodes.sizes)


@dataclass(frozen=True)
class ForestFit:
    """A forest, and for each tree the packed bits of the training rows that it drew, and its columns' gains."""

    forest: Forest
    in_bag: np.ndarray
    gains: np.ndarray

    def out_of_bag(self, X: Any) -> np.ndarray:
        """Each training row's prediction by the trees that did not draw it; NaN if every tree did."""
        votes = np.full(X.shape[0], len(self.in_bag))
        for bits in self.in_bag:
            votes -= np.unpackbits(bits, count=len(votes))
        return self.forest.nodes.walk(X, self.in_bag)[0] / np.where(votes, votes, np.nan)


def _grow(
    bins: Bins, targets: Targets, limits: Limits, n_trees: int, draws: int | None, seed: int
) -> ForestFit:
    from regresso.trees.growing import Grower

    rows, n_columns = np.flatnonzero(targets.weights), len(bins.codes)
    # Columns always come in a random order, or the first would win every tie, and small nodes are full of ties.
    limits = replace(limits, tries=limits.tries or n_columns)

    def grow_one(grower: Grower, tree: int) -> tuple[Arrays, np.ndarray, np.ndarray]:
        rng = np.random.default_rng([seed, tree])  # A stream for each tree, whichever thread grows it.
        weights = targets.weights
        if draws:
            weights = weights * np.bincount(rows[rng.integers(len(rows), size=draws)], minlength=len(weights))
        grown = grower.grow(
            targets.values, weights, int(rng.integers(2**63)), None, targets.centre, targets.scale
        )
        return grown.arrays, grown.gains, np.packbits(weights > 0)

    def grow_many(span: slice) -> list[tuple[Arrays, np.ndarray, np.ndarray]]:
        grower = Grower(bins, limits)
        return [grow_one(grower, tree) for tree in range(span.start, span.stop)]

    trees: list[tuple[Arrays, np.ndarray, np.ndarray]] = []
    batch = max(len(spans(n_trees, 200 * len(rows))), 2**20 // len(rows))  # Short enough to heed Ctrl-C.
    while len(trees) < n_trees:
        done = len(trees)
        parts = spans(min(2 * batch, n_trees - done), 200 * len(rows))
        for part in parallel_map(grow_many, [slice(done + s.start, done + s.stop) for s in parts]):
            trees += part
    arrays, gains, in_bag = zip(*trees)
    importances = shares(np.sum(gains, axis=0))
    forest = Forest(join(n_columns, arrays), importances, limits.min_leaf, limits.tries or n_columns)
    return ForestFit(forest, np.array(in_bag), np.array(gains))


def _tuned(X: np.ndarray, bins: Bins, targets: Targets, seed: int) -> Limits:
    """The leaf size and number of tries with the least out-of-bag error, in small forests on some of the rows."""
    rows = some_rows(targets.weights, PILOT_ROWS, seed)
    X, bins = X[rows], bins.of_rows(rows)
    pilot = Targets(targets.values[rows], targets.weights[rows], 0.0, 1.0)
    n_trees = PILOT_TREES * int(np.clip(PILOT_ROWS // len(rows), 1, 3)) // 2

    @cache
    def error(limits: Limits) -> float:
        # The product of two forests' errors estimates the square for an endless forest, without their noise.
        fits = (_grow(bins, pilot, limits, n_trees, len(rows), seed + half) for half in (1, 2))
        one, other = (fit.out_of_bag(X) - pilot.values for fit in fits)
        return float(np.nansum(pilot.weights * one * other))

    tries = sorted({max(1, round(share * X.shape[1])) for share in (0.2, 0.4, 0.7)} | {min(X.shape[1], 3)})
    best = min((Limits(min_leaf=3, tries=count) for count in tries), key=error)
    best = min((replace(best, min_leaf=size) for size in (1, 3, 8, 20)), key=error)
    return replace(best, min_leaf=max(best.min_leaf, len(targets.values) // ROWS_PER_UNIT_OF_LEAF))


def grow_forest(
    X: Any,
    y: np.ndarray,
    weights: np.ndarray | None = None,
    seed: int = 0,
    *,
    categorical: np.ndarray | None = None,
    limits: Limits | None = None,
    n_trees: int = 100,
    sample: float | None = 1.0,
    max_bins: int = MAX_BINS,
) -> ForestFit:
    """Each tree draws the share `sample` of the rows with replacement, or for None takes them all.

    Without `limits`, they are tuned.
    """
    targets = Targets.of(X, y, weights)
    bins = bin_columns(X, targets.weights, categorical, max_bins)
    limits = _tuned(X, bins, targets, seed) if limits is None else targets.rescaled(limits)
    draws = None if sample is None else max(1, round(sample * np.count_nonzero(targets.weights)))
    return _grow(bins, targets, limits, n_trees, draws, seed)


def fit_forest(
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None = None,
    seed: int = 0,
    *,
    categorical: np.ndarray | None = None,
) -> Forest:
    """A tuned forest. `grow_forest` has the settings and the out-of-bag predictions."""
    return grow_forest(X, y, weights, seed, categorical=categorical).forest
