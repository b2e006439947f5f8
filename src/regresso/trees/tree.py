"""A single regression tree, with the mean or a linear model in each leaf."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from regresso.checks import check_choice
from regresso.errors import RegressoError
from regresso.linalg.designs.design import densify
from regresso.records import Record, require
from regresso.runtime.threads import map_columns, map_pieces
from regresso.trees.binning import Bins, bin_columns
from regresso.trees.criteria import POISSON, SQUARED
from regresso.trees.limits import Limits, Targets
from regresso.trees.linear_leaves import Slopes, grow_linear
from regresso.trees.nodes import Nodes, Summaries, join, leaf_numbers, nodes_by_depth, shares
from regresso.trees.pruning import errors_by_price
from regresso.trees.rules import rules
from regresso.trees.splits import LARGEST

# Pruning tries this many prices of a leaf. They fall from the target's variance, which leaves only the root, to
# this share of one row's part in it, which prunes next to nothing.
PRICES = 30
LEAST_PRICE = 1e-3
# Linear leaves predict this many rows at a time, which bounds the copies of the rows and their slopes.
PIECE_ROWS = 4096
# A tuned tree's leaves need one more row for each so many in the table, up to a limit. Pruning does the rest.
ROWS_PER_UNIT_OF_LEAF = 50
MOST_MIN_LEAF = 5


class Tree(Record, frozen=True, tag="tree"):
    """One tree. `ccp_alpha` is what a leaf had to take off the mean loss to survive pruning."""

    nodes: Nodes
    importances: np.ndarray
    slopes: Slopes | None = None
    ccp_alpha: float = 0.0

    def __post_init__(self) -> None:
        require(len(self.nodes.sizes) == 1, "a tree has several roots")
        require(self.importances.shape == (self.nodes.n_columns,), "there is not one importance per column")
        if self.slopes is not None:
            require(self.slopes.centres.shape == (self.nodes.n_columns,), "the leaves have the wrong columns")
            require(len(self.slopes.slopes) == self.n_leaves, "there is not one model per leaf")

    @property
    def n_leaves(self) -> int:
        return (len(self.nodes.splits) + 1) // 2

    @property
    def depth(self) -> int:
        return len(nodes_by_depth(self.nodes.splits)) - 1

    @cached_property
    def _leaf_numbers(self) -> np.ndarray:
        return leaf_numbers(self.nodes.splits)

    def predict(self, X: Any) -> np.ndarray:
        total, ends = self.nodes.walk(X)
        if (slopes := self.slopes) is not None:

            def add(rows: slice) -> None:
                total[rows] += slopes.adjustment(densify(X[rows]), self._leaf_numbers[ends[rows]])

            map_pieces(add, len(total), PIECE_ROWS, X.shape[1])
        return total

    def rules(
        self,
        names: Sequence[str] | None = None,
        labels: Mapping[int, Sequence[str]] | None = None,
        target: str = "y",
    ) -> str:
        """The tree as nested conditions. `labels` maps a categorical column's position to its levels' names."""
        names = [f"x{j}" for j in range(self.nodes.n_columns)] if names is None else names
        return rules(self.nodes, self.slopes, names, labels or {}, target)


def _best_price(X: Any, bins: Bins, targets: Targets, limits: Limits, seed: int) -> float:
    """The price of a leaf, per unit of weight, with the least cross-validated error."""
    from regresso.trees.growing import GROWTH_COST, Grower

    n_rows = np.count_nonzero(targets.weights)
    if n_rows < 2:
        return 0.0
    prices = np.geomspace(1.0, LEAST_PRICE / n_rows, PRICES)

    def errors(held: np.ndarray) -> np.ndarray:
        training = targets.weights_without(held)
        if targets.kind == POISSON and not (training @ targets.values).all():
            return np.zeros(PRICES)  # With only zeros to learn from, every price has an infinite loss.
        grower = Grower(bins, limits, targets)
        nodes = join(X.shape[1], [grower.grow(targets.values, training, seed).arrays])
        tested = nodes.walk(X[held])[1], targets.values[held], targets.weights[held], targets.kind
        return errors_by_price(nodes.splits, grower.summaries(), prices * training.sum(), *tested)

    by_fold = map_columns(errors, targets.folds(seed), GROWTH_COST * bins.codes.size)
    return float(prices[np.sum(by_fold, axis=0).argmin()])


def grow_tree(
    X: Any,
    y: np.ndarray,
    weights: np.ndarray | None = None,
    seed: int = 0,
    *,
    categorical: np.ndarray | None = None,
    monotonic_cst: np.ndarray | None = None,
    leaf: str = "mean",
    kind: int = SQUARED,
    limits: Limits,
    tunes_price: bool = False,
    alpha: float = 1.0,
    max_bins: int | None = None,
) -> tuple[Tree, Summaries | None]:
    """Grow a tree and prune it to minimise `mean loss + leaf_price * leaves`, for a `kind` from `CRITERIA`.

    With `tunes_price`, cross-validation chooses that price. Linear leaves, whose ridge penalty is `alpha`, need
    no pruning: they are split only where that gains more than chance would. They have no summaries.
    `monotonic_cst` has 1 for each column with which predictions may only rise, -1 for only fall, and otherwise 0.
    """
    check_choice("leaf", leaf, ("mean", "linear"))
    targets = Targets.of(X, y, weights, kind)
    bins = bin_columns(X, targets.weights, categorical, max_bins, monotonic_cst)
    limits = targets.rescaled(limits)
    if leaf == "linear":
        if bins.signs is not None:
            raise RegressoError('Linear leaves cannot keep `monotonic_cst`; use `leaf="mean"`.')
        if not targets.is_plain:
            raise RegressoError('Linear leaves take one target and the squared error; use `leaf="mean"`.')
        nodes, slopes, gains = grow_linear(densify(X), bins, targets, limits, alpha, seed)
        return Tree(nodes, shares(gains), slopes), None

    from regresso.trees.growing import Grower

    if tunes_price:
        limits = replace(limits, leaf_price=_best_price(X, bins, targets, limits, seed))
    grower = Grower(bins, limits, targets)
    centre, scale = targets.centre, targets.scale
    grown = grower.grow(targets.values, targets.weights, seed, centre, scale)
    price = min(limits.leaf_price * scale * targets.loss_scale, LARGEST)
    tree = Tree(join(X.shape[1], [grown.arrays], [grown.outputs]), shares(grown.gains), ccp_alpha=price)
    return tree, grower.summaries(targets)


def fit_tree(
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None = None,
    seed: int = 0,
    *,
    categorical: np.ndarray | None = None,
    monotonic_cst: np.ndarray | None = None,
    leaf: str = "mean",
) -> Tree:
    """A tuned tree. `grow_tree` has the settings."""
    limits = Limits(min_leaf=min(MOST_MIN_LEAF, 1 + len(y) // ROWS_PER_UNIT_OF_LEAF))
    return grow_tree(
        X,
        y,
        weights,
        seed,
        categorical=categorical,
        monotonic_cst=monotonic_cst,
        leaf=leaf,
        limits=limits,
        tunes_price=True,
    )[0]
