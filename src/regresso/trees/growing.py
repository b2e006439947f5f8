"""Growing one tree on binned columns: what trees, forests and boosting share."""

from dataclasses import dataclass

import numpy as np

from regresso.trees import grow_kernels as kernels
from regresso.trees.binning import Bins
from regresso.trees.limits import Limits
from regresso.trees.nodes import BY_LEVEL, LEAF, Arrays

MOST_HISTOGRAM_BYTES = 2**26


@dataclass(frozen=True)
class Grown:
    """A tree in the order that it grew, before pruning. The fields are those of `grow_kernels`."""

    nodes: np.ndarray
    facts: np.ndarray
    levels: np.ndarray
    categorical: np.ndarray
    rows: np.ndarray

    def means(self) -> np.ndarray:
        """The mean of the leaf that each of `rows` is in."""
        leaves = np.flatnonzero(self.nodes[:, kernels.LEFT] == 0)
        leaves = leaves[self.nodes[leaves, kernels.START].argsort()]
        sizes = self.nodes[leaves, kernels.STOP] - self.nodes[leaves, kernels.START]
        return np.repeat(self.facts[leaves, kernels.MEAN], sizes)

    def pruned(self, price: float = -1.0) -> tuple[np.ndarray, np.ndarray]:
        """The nodes that are left, breadth first, if each leaf costs `price`; and which of them are split."""
        worth, order = np.empty(len(self.nodes)), np.empty(len(self.nodes), dtype=np.int64)
        left, gains = self.nodes[:, kernels.LEFT].copy(), self.facts[:, kernels.GAIN].copy()
        order = order[: kernels.prune(left, gains, price, worth, order)]
        return order, worth[order] > 0

    def arrays(self, centre: float, scale: float, price: float = -1.0) -> Arrays:
        """The tree as `Nodes` stores it, with `centre + scale * mean` in each leaf."""
        order, is_split = self.pruned(price)
        nodes, facts = self.nodes.take(order, axis=0), self.facts.take(order, axis=0)
        by_level = is_split & self.categorical[nodes[:, kernels.COLUMN]]
        splits = 4 * nodes[:, kernels.COLUMN] + nodes[:, kernels.MISSING_RIGHT] + BY_LEVEL * by_level
        values = np.where(is_split, facts[:, kernels.THRESHOLD], centre + scale * facts[:, kernels.MEAN])
        levels = np.zeros(0, dtype=np.int32)
        if by_level.any():
            values[by_level], levels = self._level_lists(nodes[by_level])
        return np.where(is_split, splits, LEAF).astype(np.int32), values, levels

    def _level_lists(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts = nodes[:, kernels.LEVELS]
        owners = np.repeat(np.arange(len(nodes)), counts)
        found = self.levels[
            np.arange(len(owners)) + (nodes[:, kernels.CUT] - np.cumsum(counts) + counts)[owners]
        ]
        # Sorting by owner and bin puts a 0 first in each list, to be replaced by the count; a flag marks missing.
        keys = np.sort(np.concatenate([(owners << 16 | found)[found > 0], np.arange(len(nodes)) << 16]))
        levels = (keys & 0xFFFF).astype(np.int32) - 1
        places = np.flatnonzero(levels < 0)
        levels[places] = np.diff(places, append=len(levels)) - 1
        return places, levels

    def gains(self, price: float | None = None) -> np.ndarray:
        """The squared error that the splits on each column removed."""
        used = (
            np.flatnonzero(self.nodes[:, kernels.LEFT])
            if price is None
            else np.extract(*self.pruned(price)[::-1])
        )
        return np.bincount(
            self.nodes[used, kernels.COLUMN], self.facts[used, kernels.GAIN], len(self.categorical)
        )


class Grower:
    """The working memory for growing trees on one thread. Targets should be standardised."""

    def __init__(self, bins: Bins, limits: Limits) -> None:
        self.bins, self.limits = bins, limits
        n_columns, n_rows = bins.codes.shape
        self.columns = np.arange(n_columns)
        words = (int(np.diff(bins.offsets).max()) + 63) // 64
        leaves = max(1, min(limits.max_leaves or n_rows, n_rows // limits.min_leaf))
        self.work = (
            _aligned(n_rows),
            _aligned(64 * words),
            np.zeros(words, dtype=np.uint64),
            _aligned(64 * words + 1),
            np.empty(64 * words),
            np.empty(n_rows, dtype=np.uint16),
            np.zeros(1, dtype=np.uint64),
        )
        self.store: list[np.ndarray] = [
            np.empty((2 * leaves, 9), dtype=np.int32),
            np.empty((2 * leaves, 4)),
            np.empty(leaves + 1, dtype=np.int32),
            np.empty(n_rows if bins.categorical.any() else 0, dtype=np.uint16),
            np.zeros(64 * words, dtype=np.uint8),
            np.empty(n_rows + 1, dtype=np.uint32),
        ]
        # Subtracting histograms pays when every column is tried and leaves hold more rows than there are bins.
        cells = int(bins.offsets[-1])
        subtracts = limits.tries is None and 4 * n_rows * n_columns > leaves * cells
        slots = leaves if subtracts and 32 * leaves * cells < MOST_HISTOGRAM_BYTES else 0
        self.histograms = _aligned(slots * cells).reshape(slots, cells, 4)

    def grow(
        self, y: np.ndarray, weights: np.ndarray, seed: int = 0, columns: np.ndarray | None = None
    ) -> Grown:
        """A tree on the rows of positive weight."""
        bins, limits = self.bins, self.limits
        total = float(weights.sum())
        rules = (
            limits.max_depth or len(y),
            limits.max_leaves or len(y),
            float(limits.min_leaf),
            limits.min_weight_share * total,
            float(limits.min_split),
            limits.min_gain * total,
            limits.tries or len(self.columns),
            float(limits.level_prior),
        )
        while True:
            self.work[-1][0], rows = seed, np.flatnonzero(weights > 0).astype(np.uint32)
            count, used = kernels.grow(
                (bins.codes, bins.offsets, bins.ranges, bins.categorical),
                (self.columns if columns is None else columns).copy(),
                rows,
                y,
                weights,
                rules,
                self.work,
                tuple(self.store),
                self.histograms,
            )
            nodes, facts, _, levels, *_ = self.store
            if used >= 0:
                return Grown(
                    nodes[:count].copy(), facts[:count].copy(), levels[:used].copy(), bins.categorical, rows
                )
            self.store[3] = np.empty(4 * len(levels), dtype=np.uint16)


def _aligned(n_rows: int) -> np.ndarray:
    """Zeroed rows of four lanes, none of which straddles two cache lines."""
    cells = np.zeros(4 * n_rows + 4)
    start = -cells.ctypes.data % 32 // 8
    return cells[start : start + 4 * n_rows].reshape(n_rows, 4)
