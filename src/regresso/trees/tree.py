"""A single regression tree, with the mean or a linear model in each leaf."""

from collections.abc import Mapping, Sequence

import numpy as np

from regresso.checks import check_choice
from regresso.linalg.threads import map_pieces, parallel_map
from regresso.records import Record, require
from regresso.trees.binning import MAX_BINS, Bins, bin_columns
from regresso.trees.limits import Limits, Targets
from regresso.trees.linear_leaves import Slopes, grow_linear
from regresso.trees.nodes import LARGEST, Nodes, join, shares
from regresso.trees.rules import rules

FOLDS, PRICES = 5, 30


class Tree(Record, frozen=True, tag="tree"):
    """`ccp_alpha` is what a leaf had to take off the mean squared error to survive pruning."""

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
        splits_before = np.cumsum(self.nodes.splits >= 0)
        depth, last = 0, 0
        while last + 1 < len(splits_before):
            depth, last = depth + 1, 2 * splits_before[last]
        return depth

    def predict(self, X: np.ndarray) -> np.ndarray:
        total, ends = self.nodes.walk(X)
        if (slopes := self.slopes) is not None:
            leaves = (np.cumsum(self.nodes.splits < 0) - 1)[ends]

            def add(rows: slice) -> None:
                total[rows] += slopes.extra(X[rows], leaves[rows])

            map_pieces(add, len(X), 4096, X.shape[1])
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


def _best_price(X: np.ndarray, bins: Bins, targets: Targets, limits: Limits, seed: int) -> float:
    """The price of a leaf, per unit of weight, with the least cross-validated error."""
    from regresso.trees.growing import Grower

    rows = np.random.default_rng(seed).permutation(np.flatnonzero(targets.weights))
    prices = np.geomspace(1.0, 1e-3 / len(rows), PRICES)

    def errors(fold: int) -> list[float]:
        held, training = np.sort(rows[fold::FOLDS]), targets.weights.copy()
        training[held] = 0.0
        grown = Grower(bins, limits).grow(targets.values, training, seed)
        features, y, weights = X[held], targets.values[held], targets.weights[held]
        trees = (join(X.shape[1], [grown.arrays(0.0, 1.0, price * training.sum())]) for price in prices)
        return [weights @ (tree.walk(features)[0] - y) ** 2 for tree in trees]

    if len(rows) < 2:
        return 0.0
    return float(prices[np.sum(parallel_map(errors, range(min(FOLDS, len(rows)))), axis=0).argmin()])


def fit_tree(
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None = None,
    seed: int = 0,
    *,
    categorical: np.ndarray | None = None,
    leaf: str = "mean",
    limits: Limits | None = None,
    ccp_alpha: float | None = None,
    alpha: float = 1.0,
    max_bins: int = MAX_BINS,
) -> Tree:
    """Grow a tree and prune it to minimise `mean squared error + ccp_alpha * leaves`.

    Without `ccp_alpha`, cross-validation chooses it. Linear leaves, whose ridge penalty is `alpha`, need
    no pruning: they are split only where that gains more than chance would.
    """
    check_choice("leaf", leaf, ("mean", "linear"))
    targets = Targets.of(X, y, weights)
    bins = bin_columns(X, targets.weights, categorical, max_bins)
    price = None if ccp_alpha is None else ccp_alpha / targets.scale / targets.scale
    limits = Limits(min_leaf=min(5, 1 + len(y) // 50)) if limits is None else targets.rescaled(limits)
    if leaf == "linear":
        nodes, slopes, gains = grow_linear(X, bins, targets, limits, price or 0.0, alpha, seed)
        return Tree(nodes, shares(gains), slopes)

    from regresso.trees.growing import Grower

    price = _best_price(X, bins, targets, limits, seed) if price is None else price
    grown = Grower(bins, limits).grow(targets.values, targets.weights, seed)
    cost = price * targets.weights.sum() or -1.0  # A split that gains nothing is kept if leaves are free.
    nodes = join(X.shape[1], [grown.arrays(targets.centre, targets.scale, cost)])
    return Tree(
        nodes, shares(grown.gains(cost)), ccp_alpha=min(price * targets.scale * targets.scale, LARGEST)
    )
