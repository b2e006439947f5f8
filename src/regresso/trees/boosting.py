"""Gradient-boosted trees for the squared loss (Friedman 2002)."""

import numpy as np

from regresso.checks import check_number
from regresso.errors import DataError
from regresso.records import Record
from regresso.runtime.threads import parallel_map, spans
from regresso.trees.binning import bin_columns, refuse_infinity
from regresso.trees.limits import Limits, Targets
from regresso.trees.nodes import LEAF, Nodes, TreeArrays, join, left_children

# This many trees grow side by side, on the same residuals. At a small rate that is as good as one after the other,
# and the number is fixed so that the result does not depend on the threads.
PARALLEL_TREES = 2
# At a higher rate, two steps on the same residuals would overshoot, so trees grow one at a time.
MOST_PARALLEL_RATE = 0.25
# This bounds the time, and the saved model's size, where the held-out error never stops falling.
MOST_TREES = 4_000
# A smaller relative fall in the held-out error is not worth more trees.
LEAST_IMPROVEMENT = 1e-6
# With fewer rows than this no number of trees can be judged, so the model is the mean.
TOO_FEW_TO_VALIDATE = 10
# With fewer rows than this one fold is a noisy judge, so the median of several is taken.
FEW_TO_VALIDATE = 1_000
FOLDS_FOR_FEW_ROWS = 3
# By default a leaf needs one row for each so many in the table, within a range: small leaves fit noise.
ROWS_PER_UNIT_OF_LEAF = 40
MIN_LEAF_RANGE = (3, 10)
# Each level's mean residual is shrunk by this many rows of the node's, or rare levels would be ordered by noise.
LEVEL_PRIOR = 10.0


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
    monotonic_cst: np.ndarray | None = None,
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
    rows chooses the number, and all are then used. `monotonic_cst` is as in `grow_tree`.
    """
    from regresso.trees.growing import GROWTH_COST, Grower
    from regresso.trees.walk_kernels import walk

    check_number("rate", rate, 0.0, 1.0)
    for name, share in (("row_share", row_share), ("column_share", column_share)):
        check_number(name, share, 0.01, 1.0)
    targets = Targets.of(X, y, weights)
    X = np.require(X, np.float64, ("C", "W"))
    refuse_infinity(X)
    n_rows = np.count_nonzero(targets.weights)
    n_columns = X.shape[1]
    min_leaf = min_leaf or int(np.clip(n_rows // ROWS_PER_UNIT_OF_LEAF, *MIN_LEAF_RANGE))
    # Residuals are mostly noise, for which a monotone split's bound is best left midway.
    limits = Limits(max_leaves=leaves, min_leaf=min_leaf, level_prior=LEVEL_PRIOR, bound_steps=0)
    is_plain = not np.isnan(X).any() and not (categorical is not None and np.any(categorical))
    n_parallel = PARALLEL_TREES if rate <= MOST_PARALLEL_RATE else 1

    def boost(held: np.ndarray, most: int) -> Boosted:
        """Up to `most` trees, grown without the `held` rows, and cut back to the number that fits those best."""
        training = targets.weights_without(held)
        held_weights = targets.weights[held]
        if not training.any():
            raise DataError("Every row is held out for validation; leave some to train on.")
        bins = bin_columns(X, training, categorical, max_bins, monotonic_cst)
        base = float(training @ targets.values / training.sum())
        residuals = targets.values - base
        growers = [Grower(bins, limits) for _ in range(n_parallel)]
        streams = [np.random.default_rng([seed, turn]) for turn in range(n_parallel)]
        root = np.zeros(1, dtype=np.int64)
        ends = np.empty((n_parallel, len(X)), dtype=np.uint32)

        def grow(turn: int) -> tuple[TreeArrays, np.ndarray]:
            """One more tree, and what it adds to each row's standardised prediction."""
            rng = streams[turn]
            drawn = training * (rng.random(len(X), dtype=np.float32) < row_share)
            columns = np.sort(rng.permutation(n_columns)[: int(np.ceil(column_share * n_columns))])
            drawn = drawn if drawn.any() else training
            tree = growers[turn].grow(residuals, drawn, columns=columns, scale=rate * targets.scale).arrays
            splits, values, levels = tree
            links = np.column_stack([splits, left_children(splits)])
            step = np.zeros(len(X))
            # Only the rows that were not drawn walk down the tree, since growing it has already placed the others.
            walk(X, links, values, root, levels, (drawn > 0).view(np.uint8)[None], is_plain, step, ends[turn])
            step /= targets.scale
            rows, means = growers[turn].leaf_means()
            step[rows] = rate * means
            return tree, step

        trees: list[TreeArrays] = []
        least_error = np.sum(held_weights * residuals[held] ** 2)
        best = 0
        threaded = len(spans(n_parallel, GROWTH_COST * X.size)) > 1
        while len(trees) < most and len(trees) - best < patience:
            turns = range(min(n_parallel, most - len(trees)))
            for tree, step in parallel_map(grow, turns) if threaded else list(map(grow, turns)):
                trees.append(tree)
                residuals -= step
            error = np.sum(held_weights * residuals[held] ** 2)
            if error < least_error * (1 - LEAST_IMPROVEMENT) or not len(held):
                least_error, best = error, len(trees)
        # `Nodes` needs at least one tree.
        zero_tree = np.array([LEAF], dtype=np.int32), np.zeros(1), np.zeros(0, dtype=np.int32)
        return Boosted(targets.centre + targets.scale * base, join(n_columns, trees[:best] or [zero_tree]))

    if validation is not None:
        return boost(np.arange(len(X))[validation], MOST_TREES if rounds is None else rounds)
    if rounds is None and n_rows < TOO_FEW_TO_VALIDATE:
        rounds = 0
    elif rounds is None:
        folds = targets.folds(seed)[: FOLDS_FOR_FEW_ROWS if n_rows < FEW_TO_VALIDATE else 1]
        rounds = int(np.median([boost(held, MOST_TREES).rounds for held in folds]))
    return boost(np.zeros(0, dtype=np.int64), rounds)
