"""Gradient-boosted trees for the squared loss (Friedman 2002)."""

import numpy as np

from regresso.checks import check_number
from regresso.errors import DataError
from regresso.records import Record
from regresso.runtime.threads import parallel_map, spans
from regresso.trees.binning import bin_columns
from regresso.trees.limits import Targets
from regresso.trees.nodes import Nodes, TreeArrays, join
from regresso.trees.splits import LEAF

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


def _chosen(rng: np.random.Generator, count: int, share: float) -> np.ndarray:
    """A random mask. Each entry takes only 16 random bits, since making them is a fair part of a tree's time."""
    return rng.bit_generator.random_raw(count // 4 + 1).view(np.uint16)[:count] <= np.uint16(share * 0xFFFF)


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
    from regresso.trees.residual_trees import ResidualGrower, Table

    check_number("rate", rate, 0.0, 1.0)
    for name, share in (("row_share", row_share), ("column_share", column_share)):
        check_number(name, share, 0.01, 1.0)
    for name, count in (("leaves", leaves), ("min_leaf", min_leaf or 1), ("patience", patience)):
        check_number(name, count, 1, whole=True)
    targets = Targets.of(X, y, weights)
    # Bins are made without the target, so one table serves every fold.
    kept = np.flatnonzero(targets.weights)
    bins = bin_columns(np.asarray(X), targets.weights, categorical, max_bins, monotonic_cst, np.uint16)
    table = Table.of(bins.of_rows(kept) if len(kept) < len(X) else bins, targets.weights[kept])
    n_rows, n_columns = len(kept), X.shape[1]
    min_leaf = min_leaf or int(np.clip(n_rows // ROWS_PER_UNIT_OF_LEAF, *MIN_LEAF_RANGE))
    n_parallel = PARALLEL_TREES if rate <= MOST_PARALLEL_RATE else 1
    growers = [ResidualGrower(table, leaves, min_leaf) for _ in range(n_parallel)]
    threaded = len(spans(n_parallel, table.cost)) > 1

    def boost(held: np.ndarray, most: int) -> Boosted:
        """Up to `most` trees, grown without the `held` rows, and cut back to the number that fits those best."""
        weights = targets.weights_without(held)[kept]
        if not weights.any():
            raise DataError("Every row is held out for validation; leave some to train on.")
        base = float(np.average(targets.values[kept], weights=weights))
        residuals = targets.values[kept] - base
        training, tested = weights > 0, np.flatnonzero(weights == 0)
        held_weights = targets.weights[kept[tested]]
        streams = [np.random.default_rng([seed, turn]) for turn in range(n_parallel)]

        def grow(turn: int) -> TreeArrays:
            rng = streams[turn]
            drawn = training & _chosen(rng, n_rows, row_share)
            columns = rng.permutation(n_columns) < column_share * n_columns
            return growers[turn].grow(
                residuals, drawn if drawn.any() else training, columns, rate * targets.scale
            )

        trees: list[TreeArrays] = []
        least_error = np.sum(held_weights * residuals[tested] ** 2)
        best = 0
        while len(trees) < most and len(trees) - best < patience:
            turns = range(min(n_parallel, most - len(trees)))
            trees += parallel_map(grow, turns) if threaded else map(grow, turns)
            for turn in turns:
                growers[turn].take_step(residuals, rate)
            if not len(held):
                best = len(trees)
            elif (error := np.sum(held_weights * residuals[tested] ** 2)) < least_error * (
                1 - LEAST_IMPROVEMENT
            ):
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
