"""Gradient-boosted trees for the squared loss (Friedman 2002)."""

import numpy as np

from regresso.checks import check_number
from regresso.errors import DataError
from regresso.records import Record
from regresso.runtime.threads import parallel_map, spans
from regresso.trees.binning import bin_columns, refuse_infinity
from regresso.trees.limits import Limits, Targets
from regresso.trees.nodes import Arrays, Nodes, join

# Trees grown side by side on the same residuals. At a small rate two are as good as two in turn, and
# the number is fixed so that the result does not depend on the threads.
ABREAST = 2
MOST_TREES = 4_000
TOO_FEW_TO_VALIDATE = 10
FEW_TO_VALIDATE = 1_000  # Below this many rows one fifth is a noisy judge, so three are asked.


class Boosted(Record, frozen=True, tag="boosted"):
    """`base` plus the sum of trees."""

    base: float
    nodes: Nodes

    @property
    def rounds(self) -> int:
        """The number of trees: pass it back to `fit_boosting` to refit on all the rows."""
        return 0 if len(self.nodes.values) == 1 and not self.nodes.values[0] else len(self.nodes.sizes)

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.base + self.nodes.walk(X)[0]


def fit_boosting(
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None = None,
    seed: int = 0,
    *,
    categorical: np.ndarray | None = None,
    validation: np.ndarray | None = None,
    rounds: int | None = None,
    rate: float = 0.05,
    leaves: int = 31,
    min_leaf: int | None = None,
    row_share: float = 0.7,
    column_share: float = 0.8,
    patience: int = 50,
    max_bins: int = 255,
) -> Boosted:
    """Add `rounds` trees, each on a random share of the rows and columns, and shrunk by `rate`.

    The `validation` rows (indices or a mask) are not trained on: growth stops when `patience` trees have not
    lowered their error, and the best number is kept. With neither them nor `rounds`, a random fifth of the
    rows chooses the number, and all are then used.
    """
    from regresso.trees.growing import Grower
    from regresso.trees.walk_kernels import walk

    check_number("rate", rate, 0.0, 1.0)
    for name, share in (("row_share", row_share), ("column_share", column_share)):
        check_number(name, share, 0.01, 1.0)
    targets = Targets.of(X, y, weights)
    X = np.require(X, np.float64, ("C", "W"))
    refuse_infinity(X)
    count, n_columns = np.count_nonzero(targets.weights), X.shape[1]
    limits = Limits(
        max_leaves=leaves, min_leaf=min_leaf or int(np.clip(count // 40, 3, 10)), level_prior=10.0
    )
    is_plain = not np.isnan(X).any() and not (categorical is not None and np.any(categorical))
    abreast = ABREAST if rate <= 0.25 else 1  # Two long steps on the same residuals would overshoot.

    def boost(held: np.ndarray, most: int) -> Boosted:
        training, held_weights = targets.weights.copy(), targets.weights[held]
        training[held] = 0.0
        if not training.any():
            raise DataError("Every row is held out for validation; leave some to train on.")
        bins = bin_columns(X, training, categorical, max_bins)
        base = float(training @ targets.values / training.sum())
        residuals = targets.values - base
        growers = [Grower(bins, limits) for _ in range(abreast)]
        streams = [np.random.default_rng([seed, lane]) for lane in range(abreast)]
        root, ends = np.zeros(1, dtype=np.int64), np.empty((abreast, len(X)), dtype=np.uint32)

        def grow(lane: int) -> tuple[Arrays, np.ndarray]:
            rng = streams[lane]
            drawn = training * (rng.random(len(X), dtype=np.float32) < row_share)
            columns = np.sort(rng.permutation(n_columns)[: int(np.ceil(column_share * n_columns))])
            drawn = drawn if drawn.any() else training
            tree = growers[lane].grow(residuals, drawn, columns=columns, scale=rate * targets.scale).arrays
            splits, values, levels = tree
            links = np.column_stack([splits, 2 * np.cumsum(splits >= 0, dtype=np.int32) - 1])
            step = np.zeros(len(X))
            walk(X, links, values, root, levels, (drawn > 0).view(np.uint8)[None], is_plain, step, ends[lane])
            step /= targets.scale
            rows, means = growers[lane].leaf_means()  # The rows that it grew on need no walk.
            step[rows] = rate * means
            return tree, step

        trees: list[Arrays] = []
        least, best = np.sum(held_weights * residuals[held] ** 2), 0
        threaded = len(spans(abreast, 10 * X.size)) > 1
        while len(trees) < most and len(trees) - best < patience:
            lanes = range(min(abreast, most - len(trees)))
            for tree, step in parallel_map(grow, lanes) if threaded else list(map(grow, lanes)):
                trees.append(tree)
                residuals -= step
            error = np.sum(held_weights * residuals[held] ** 2)
            if error < least * (1 - 1e-6) or not len(held):
                least, best = error, len(trees)
        stump = np.array([-1], dtype=np.int32), np.zeros(1), np.zeros(0, dtype=np.int32)
        return Boosted(targets.centre + targets.scale * base, join(n_columns, trees[:best] or [stump]))

    nothing = np.zeros(0, dtype=np.int64)
    if validation is not None:
        return boost(np.arange(len(X))[validation], MOST_TREES if rounds is None else rounds)
    if rounds is None:
        rows = np.random.default_rng(seed).permutation(np.flatnonzero(targets.weights))
        folds = range(0 if count < TOO_FEW_TO_VALIDATE else 3 if count < FEW_TO_VALIDATE else 1)
        rounds = int(np.median([boost(rows[fold::5], MOST_TREES).rounds for fold in folds] or 0))
    return boost(nothing, rounds)
