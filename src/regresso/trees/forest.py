"""Random forests."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from regresso.linalg.arrays import some_rows
from regresso.records import Record, require
from regresso.runtime.threads import parallel_map, spans
from regresso.trees.binning import Bins, bin_columns
from regresso.trees.criteria import SQUARED
from regresso.trees.limits import Limits, Targets
from regresso.trees.nodes import NO_SKIP, Nodes, Summaries, join, shares

# Settings are compared on small pilot forests. More rows or trees would rank them more surely, and take longer.
PILOT_ROWS = 5_000
PILOT_TREES = 24
# On a short table trees are cheap and their errors noisy, so a pilot has up to this many times as many.
MOST_PILOT_GROWTH = 3
# The settings that are tried: shares of the columns at a split, and least sizes of a leaf.
COLUMN_SHARES = (0.2, 0.4, 0.7)
LEAF_SIZES = (1, 3, 8, 20)
# Tuned leaves grow with the table, which bounds the size of a saved forest.
ROWS_PER_UNIT_OF_LEAF = 10_000
# A tuned forest's columns have this many bins at most, which is quicker on a long table.
TUNED_BINS = 1023
# In deciding on threads, growing one tree counts as this many array cells of work for each row.
ROW_COST = 200
# Threads are given trees on about this many rows in all at a time, so that Ctrl-C is heeded soon.
BATCH_ROWS = 2**21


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
    """A forest, and for each tree the packed bits of the training rows that it drew, and its columns' gains.

    `summaries` has each tree's nodes, if they were asked for.
    """

    forest: Forest
    in_bag: np.ndarray
    gains: np.ndarray
    summaries: tuple[Summaries | None, ...]

    def out_of_bag(self, X: Any) -> np.ndarray:
        """Each training row's prediction by the trees that did not draw it; NaN if every tree did."""
        votes = np.full(X.shape[0], len(self.in_bag))
        for bits in self.in_bag:
            votes -= np.unpackbits(bits, count=len(votes))
        return (self.forest.nodes.walk(X, self.in_bag)[0].T / np.where(votes, votes, np.nan)).T

    def followed_by(self, more: "ForestFit", same_rows: bool) -> "ForestFit":
        """These trees and then some `more`. Unless all grew on the same rows, `in_bag` is left empty."""
        gains = np.concatenate([self.gains, more.gains])
        nodes = self.forest.nodes.followed_by(more.forest.nodes)
        forest = Forest(nodes, shares(gains.sum(axis=0)), more.forest.min_leaf, more.forest.tries)
        in_bag = np.concatenate([self.in_bag, more.in_bag]) if same_rows else NO_SKIP
        return ForestFit(forest, in_bag, gains, self.summaries + more.summaries)


def _grow(
    bins: Bins,
    targets: Targets,
    limits: Limits,
    n_trees: int,
    draws: int | None,
    seed: int,
    first: int = 0,
    summarises: bool = False,
) -> ForestFit:
    """Each tree draws `draws` rows with replacement, or for None takes them all. They are numbered from `first`."""
    from regresso.trees.growing import Grower, Grown

    rows = np.flatnonzero(targets.weights)
    n_columns = len(bins.codes)
    # Columns always come in a random order, or the first would win every tie, and small nodes are full of ties.
    limits = replace(limits, tries=limits.tries or n_columns)

    def grow_one(grower: Grower, tree: int) -> tuple[Grown, np.ndarray, Summaries | None]:
        rng = np.random.default_rng([seed, first + tree])  # A stream for each tree, on whichever thread.
        weights = targets.weights
        if draws:
            weights = weights * np.bincount(rows[rng.integers(len(rows), size=draws)], minlength=len(weights))
        grown = grower.grow(targets.values, weights, int(rng.integers(2**63)), targets.centre, targets.scale)
        return grown, np.packbits(weights > 0), grower.summaries(targets) if summarises else None

    def grow_many(span: slice) -> list[tuple[Grown, np.ndarray, Summaries | None]]:
        grower = Grower(bins, limits, targets)
        return [grow_one(grower, tree) for tree in range(span.start, span.stop)]

    trees: list[tuple[Grown, np.ndarray, Summaries | None]] = []
    cost = ROW_COST * len(rows)
    batch = max(2 * len(spans(n_trees, cost)), BATCH_ROWS // len(rows))  # At least two trees for each thread.
    while len(trees) < n_trees:
        done = len(trees)
        parts = spans(min(batch, n_trees - done), cost)
        for part in parallel_map(grow_many, [slice(done + s.start, done + s.stop) for s in parts]):
            trees += part
    grown, in_bag, summaries = zip(*trees)
    gains = [tree.gains for tree in grown]
    nodes = join(n_columns, [tree.arrays for tree in grown], [tree.outputs for tree in grown])
    importances = shares(np.sum(gains, axis=0))
    forest = Forest(nodes, importances, limits.min_leaf, limits.tries or n_columns)
    return ForestFit(forest, np.array(in_bag), np.array(gains), summaries)


def _tuned(X: np.ndarray, bins: Bins, targets: Targets, seed: int) -> Limits:
    """The leaf size and number of tries with the least out-of-bag error, in small forests on some of the rows."""
    rows = some_rows(targets.weights, PILOT_ROWS, seed)
    X, bins = X[rows], bins.of_rows(rows)
    pilot = Targets(targets.values[rows], targets.weights[rows], 0.0, 1.0)
    n_trees = PILOT_TREES * int(np.clip(PILOT_ROWS // len(rows), 1, MOST_PILOT_GROWTH)) // 2

    @cache
    def error(limits: Limits) -> float:
        # A small forest's squared error includes its own randomness. That cancels in the product of the errors of
        # two independent halves, which so estimates the squared error of a forest of very many trees.
        fits = (_grow(bins, pilot, limits, n_trees, len(rows), seed + half) for half in (1, 2))
        one, other = (fit.out_of_bag(X) - pilot.values for fit in fits)
        return float(np.nansum(pilot.weights * one * other))

    tries = sorted({max(1, round(share * X.shape[1])) for share in COLUMN_SHARES} | {min(X.shape[1], 3)})
    best = min((Limits(min_leaf=3, tries=count) for count in tries), key=error)
    best = min((replace(best, min_leaf=size) for size in LEAF_SIZES), key=error)
    return replace(best, min_leaf=max(best.min_leaf, len(targets.values) // ROWS_PER_UNIT_OF_LEAF))


def grow_forest(
    X: Any,
    y: np.ndarray,
    weights: np.ndarray | None = None,
    seed: int = 0,
    *,
    categorical: np.ndarray | None = None,
    monotonic_cst: np.ndarray | None = None,
    kind: int = SQUARED,
    limits: Limits | None = None,
    n_trees: int = 100,
    first: int = 0,
    sample: float | None = 1.0,
    max_bins: int | None = None,
    summarises: bool = False,
) -> ForestFit:
    """Grow a forest. Each tree draws the share `sample` of the rows with replacement, or for None takes them all.

    Without `limits`, they are tuned for the squared error of one target. `monotonic_cst` and `kind` are as in
    `grow_tree`. With `first`, the trees are those that a larger forest of this seed has from that number on.
    """
    targets = Targets.of(X, y, weights, kind)
    bins = bin_columns(X, targets.weights, categorical, max_bins, monotonic_cst)
    limits = _tuned(X, bins, targets, seed) if limits is None else targets.rescaled(limits)
    draws = None if sample is None else max(1, round(sample * np.count_nonzero(targets.weights)))
    return _grow(bins, targets, limits, n_trees, draws, seed, first, summarises)


def fit_forest(
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None = None,
    seed: int = 0,
    *,
    categorical: np.ndarray | None = None,
    monotonic_cst: np.ndarray | None = None,
) -> Forest:
    """A tuned forest. `grow_forest` has the settings and the out-of-bag predictions."""
    return grow_forest(
        X, y, weights, seed, categorical=categorical, monotonic_cst=monotonic_cst, max_bins=TUNED_BINS
    ).forest
