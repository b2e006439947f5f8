"""Growing one tree on binned columns: what trees, forests and boosting share."""

from dataclasses import dataclass

import numpy as np

from regresso.trees import grow_kernels as kernels
from regresso.trees.binning import Bins
from regresso.trees.limits import Limits
from regresso.trees.nodes import Arrays, Summaries

MOST_HISTOGRAM_BYTES = 2**26
NO_ENTRIES = np.zeros(0, dtype=np.uint64), np.zeros(0, dtype=np.uint32), np.zeros(0, dtype=np.int64)
FREE = -1.0  # A price at which even a split that gains nothing is kept.


@dataclass(frozen=True)
class Grown:
    """A tree as `Nodes` stores it, and the squared error that the splits on each column removed."""

    arrays: Arrays
    gains: np.ndarray


class Grower:
    """The working memory for growing trees on one thread. Targets should be standardised."""

    def __init__(self, bins: Bins, limits: Limits) -> None:
        self.bins, self.limits = bins, limits
        n_columns, n_rows = bins.codes.shape
        self.columns = np.arange(n_columns)
        size = int((bins.offsets[1:] - bins.offsets[:-1]).max())
        leaves = min(
            limits.max_leaves or n_rows, n_rows // limits.min_leaf, 2 ** min(limits.max_depth or 32, 32)
        )
        leaves = max(1, leaves)
        cells, tries, entries = int(bins.offsets[-1]), limits.tries or n_columns, bins.entries
        # Pooling visits a row's entries whichever columns are tried.
        is_pooled = entries is not None and len(entries[1]) < 2 * tries * n_rows
        self.entries = entries or NO_ENTRIES
        memory, stop = (
            _aligned(n_rows + 2 * size + 1 + is_pooled * (cells + n_columns + 1)),
            n_rows + 2 * size + 1,
        )
        lanes, scratch, found = memory[:n_rows], memory[n_rows : n_rows + size], memory[n_rows + size : stop]
        lanes[:, kernels.COUNT] = 1.0
        self.state = np.zeros(1, dtype=np.uint64)
        seen, pending = np.zeros(64 * (size // 4096 + 1), dtype=np.uint64), np.empty(n_rows, dtype=np.uint16)
        self.work = lanes, scratch, seen, found, np.empty(size), pending, self.state, memory[stop:]
        self.rows = np.zeros(n_rows + kernels.AHEAD, dtype=np.uint32)
        self.nodes, self.facts = np.empty((2 * leaves, 9), dtype=np.int32), np.empty((2 * leaves, 5))
        self.worth, self.order = np.empty(2 * leaves), np.empty(2 * leaves, dtype=np.uint32)
        self.frontier = np.empty(leaves + 1, dtype=np.uint32)
        self.levels = np.empty(n_rows if bins.categorical.any() else 0, dtype=np.uint16)
        self.partitioning = np.zeros(size, dtype=np.uint8), np.empty(n_rows + 1, dtype=np.uint32)
        # Subtracting histograms pays when every column is tried and leaves hold more rows than there are bins.
        subtracts = not is_pooled and tries >= n_columns and 4 * n_rows * n_columns > leaves * cells
        slots = leaves if subtracts and 32 * leaves * cells < MOST_HISTOGRAM_BYTES else 0
        self.histograms = _aligned(slots * cells).reshape(slots, cells, 4)

    def grow(
        self,
        y: np.ndarray,
        weights: np.ndarray,
        seed: int = 0,
        columns: np.ndarray | None = None,
        centre: float = 0.0,
        scale: float = 1.0,
    ) -> Grown:
        """A tree on the rows of positive weight, with `centre + scale * mean` in each leaf."""
        bins, limits, total = self.bins, self.limits, float(weights.sum())
        rules = (
            limits.max_depth or len(y),
            limits.max_leaves or len(y),
            float(limits.min_leaf),
            limits.min_weight_share * total,
            max(limits.min_split, 2 * limits.min_leaf),
            limits.min_gain * total,
            limits.tries or 0,
            float(limits.level_prior),
        )
        rows = (weights > 0).nonzero()[0]
        while True:
            self.state[0], self.rows[: len(rows)], self.nodes[0] = seed, rows, 0
            self.nodes[0, kernels.STOP] = len(rows)
            count, used = kernels.grow(
                (bins.codes, bins.offsets, bins.ranges, bins.categorical, self.entries),
                (self.columns if columns is None else columns).copy(),
                self.rows,
                y,
                weights,
                rules,
                self.work,
                (self.nodes, self.facts, self.frontier, self.levels, *self.partitioning),
                self.histograms,
            )
            if used >= 0:
                break
            self.levels = np.empty(4 * len(self.levels), dtype=np.uint16)
        splits, values, levels = np.empty(count, np.int32), np.empty(count), np.empty(2 * used, np.int32)
        gains = np.zeros(len(self.columns))
        self.count, used = kernels.flatten(
            self.nodes[:count],
            self.facts,
            self.levels,
            bins.categorical,
            (centre, scale, limits.leaf_price * total * (1 + kernels.TIE) or FREE),
            self.worth,
            self.order,
            (splits, values, levels),
            gains,
        )
        return Grown((splits[: self.count], values[: self.count], levels[:used]), gains)

    def summaries(self, centre: float = 0.0, scale: float = 1.0, heaviest: float = 1.0) -> Summaries:
        """Of the tree that was grown last, in the units that `Targets` took away."""
        order = self.order[: self.count]
        nodes, (means, masses, squares, gains, _) = (
            self.nodes.take(order, axis=0),
            self.facts.take(order, axis=0).T,
        )
        counts, unit = nodes[:, kernels.STOP] - nodes[:, kernels.START], min(heaviest * scale * scale, 1e290)
        return Summaries(
            counts, centre + scale * means, heaviest * masses, unit * squares.clip(0), unit * gains
        )

    def leaf_means(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows that the last tree grew on, and the mean of each one's leaf, if nothing was pruned."""
        leaves = np.flatnonzero(self.nodes[: self.count, kernels.LEFT] == 0)
        leaves = leaves[self.nodes[leaves, kernels.START].argsort()]
        sizes = self.nodes[leaves, kernels.STOP] - self.nodes[leaves, kernels.START]
        means = self.facts[leaves, kernels.MEAN].repeat(sizes)
        return self.rows[: len(means)].astype(np.intp), means


def _aligned(n_rows: int) -> np.ndarray:
    """Zeroed rows of four lanes, none of which straddles two cache lines."""
    cells = np.zeros(4 * n_rows + 4)
    start = -cells.ctypes.data % 32 // 8
    return cells[start : start + 4 * n_rows].reshape(n_rows, 4)
