"""Growing the trees of boosting: thousands of them on one table, each with few leaves."""

from dataclasses import dataclass

import numpy as np

from regresso.trees.binning import NO_ENTRIES, Bins
from regresso.trees.kernels.boost import EXTRA_COLUMNS, grow, take_step
from regresso.trees.kernels.cuts import listing_memory
from regresso.trees.kernels.fixed_point import EXACT_BITS, GROUP, LOOKAHEAD, STRIDE, WORD
from regresso.trees.kernels.layout import NODE_COLUMNS, STAT_COLUMNS
from regresso.trees.nodes import TreeArrays

# Leaves keep their histograms up to this size on each thread. Later leaves add up their rows again when needed.
MOST_HISTOGRAM_BYTES = 2**27
# In deciding on threads, a tree counts as this many array cells of work for each cell of the table, and for each bin.
CELL_COST = 0.5
BIN_COST = 30
# Levels are sorted as well, which costs this many times as much.
LEVEL_FACTOR = 10


def _padded(n_rows: int) -> int:
    return WORD * -(-n_rows // WORD)


@dataclass(frozen=True)
class Table:
    """The binned table as the kernels read it. `weights` are whole numbers, and all 1 if they were equal.

    `groups[k, i]` packs the bins of row i in the k-th `GROUP` of columns, so that one load fetches them.
    A sparse table is read through its `Entries` instead.
    """

    bins: Bins
    groups: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, bins: Bins, weights: np.ndarray) -> "Table":
        n_columns, n_rows = bins.codes.shape
        groups = np.zeros((0 if bins.entries else -(-n_columns // GROUP), _padded(n_rows)), dtype=np.uint64)
        for column, codes in enumerate(bins.codes[: GROUP * len(groups)]):
            groups.view(np.uint8)[column // GROUP, column % GROUP :: GROUP][:n_rows] = codes
        if weights.min() < weights.max():
            weights = np.ceil(weights * (2.0 ** (EXACT_BITS - 1) / weights.sum()))
        else:
            weights = np.ones(n_rows)
        return cls(bins, groups, weights)

    @property
    def cost(self) -> float:
        sizes = np.diff(self.bins.offsets) * np.where(self.bins.categorical, LEVEL_FACTOR, 1)
        return CELL_COST * self.bins.codes.size + BIN_COST * int(sizes.sum())


class ResidualGrower:
    """The working memory for growing trees on one thread. `kernels/boost.py` describes the arrays."""

    def __init__(self, table: Table, leaves: int, min_leaf: int) -> None:
        bins = table.bins
        n_columns, n_rows = bins.codes.shape
        leaves = max(1, min(leaves, n_rows // min_leaf))
        sizes = np.diff(bins.offsets)
        longest = int(sizes.max())
        planes = 1 if table.weights.max() == 1 else 2
        cells = len(bins.ranges)
        slots = min(leaves, MOST_HISTOGRAM_BYTES // (8 * planes * cells)) + 2
        # A split lists only levels that it met.
        most_listed = (leaves - 1) * int(min(n_rows, (sizes * bins.categorical).max()))

        self.limits = leaves, float(min_leaf)
        self.signs = bins.signs
        self.bins = bins.offsets, bins.ranges, bins.categorical
        self.table = bins.codes, table.groups, tuple(bins.entries or NO_ENTRIES), table.weights
        self.labels = np.zeros(_padded(n_rows), dtype=np.uint8 if leaves <= 256 else np.uint32)
        self.drawn = np.zeros(len(self.labels) // WORD, dtype=np.uint64)
        self.means = np.empty(leaves)
        self.work = (
            np.empty((slots, planes, cells), dtype=np.int64),
            (
                np.zeros(len(self.labels) + LOOKAHEAD, dtype=np.uint32),
                np.empty(n_rows, dtype=np.int64),
                np.zeros(max(cells + n_columns + 1, GROUP * STRIDE), dtype=np.int64),
            ),
            np.empty((leaves, n_columns)),
            listing_memory(longest, n_rows),
            np.zeros(longest, dtype=np.bool_),
        )
        self.store = (
            np.zeros((2 * leaves, NODE_COLUMNS), dtype=np.int32),
            np.empty((2 * leaves, STAT_COLUMNS)),
            np.empty((2 * leaves, 2), dtype=np.int64),
            np.empty((2 * leaves, EXTRA_COLUMNS)),
            np.empty(leaves, dtype=np.int64),
            np.empty(most_listed, dtype=np.uint16),
        )
        self.flattening = np.empty(2 * leaves), np.empty(2 * leaves, dtype=np.uint32), np.zeros(n_columns)
        self.tree = np.empty(2 * leaves, np.int32), np.empty(2 * leaves), np.empty(2 * most_listed, np.int32)

    def grow(self, residuals: np.ndarray, rows: np.ndarray, columns: np.ndarray, scale: float) -> TreeArrays:
        """A tree on the `rows` and `columns` that two masks mark, with `scale * mean` in each leaf."""
        bits = np.packbits(rows, bitorder="little")
        self.drawn.view(np.uint8)[: len(bits)] = bits
        count, used = grow(
            self.bins,
            self.table,
            self.signs,
            self.limits,
            (residuals, self.drawn, columns),
            self.work,
            self.store,
            (self.labels, self.means),
            (scale, self.tree, *self.flattening),
        )
        splits, values, levels = self.tree
        return splits[:count].copy(), values[:count].copy(), levels[:used].copy()

    def take_step(self, residuals: np.ndarray, rate: float) -> None:
        """Take `rate` times the last tree's means from the residuals of all rows, whether it grew on them or not."""
        take_step(residuals, self.labels, self.means, rate)
