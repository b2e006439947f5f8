"""Growing one tree on binned columns: what single trees and forests share."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from regresso.trees.binning import NO_ENTRIES, Bins
from regresso.trees.criteria import Criterion
from regresso.trees.kernels.cuts import listing_memory
from regresso.trees.kernels.flatten import NO_PRUNING, flatten
from regresso.trees.kernels.grow import AHEAD, grow
from regresso.trees.kernels.layout import (
    COUNT,
    GAIN,
    MASS,
    MEAN,
    NODE_COLUMNS,
    SQUARES,
    START,
    STAT_COLUMNS,
    STOP,
    TIE,
    aligned_lanes,
)
from regresso.trees.kernels.listing import placing_memory
from regresso.trees.limits import Limits, Targets
from regresso.trees.nodes import Summaries, TreeArrays

# In deciding on threads, growing a tree counts as this many array cells of work for each cell of the table.
GROWTH_COST = 10
# Subtraction keeps a histogram for every leaf, on every thread, so it is given up past this size.
MOST_HISTOGRAM_BYTES = 2**26
# Subtraction visits every bin, so it pays only if a leaf has at least this many of the table's cells to a bin.
LEAST_CELLS_PER_BIN = 0.25
# A sparse table's entries are visited whichever columns are tried, so a row may have only so many for each try.
MOST_ENTRIES_PER_TRY = 2
# Squared errors are multiplied by at most this, so that reporting them does not overflow.
LARGEST_UNIT = 1e290


@dataclass(frozen=True)
class Grown:
    """A tree as `Nodes` stores it, and the loss that the splits on each column removed.

    With several targets, `outputs` has each node's values.
    """

    arrays: TreeArrays
    gains: np.ndarray
    outputs: np.ndarray | None = None


class Grower:
    """The working memory for growing trees on one thread, since the kernels allocate none.

    Targets should be standardised. A node's histograms come in one of three ways, which is chosen here:

    - from the entries of its rows, for all columns at once, if the table is sparse;
    - by subtracting its sibling's from its parent's, if every column is tried and leaves are large;
    - otherwise from its rows, a column at a time.

    The loss is the squared error of one target, unless the `targets` that it will be given say otherwise.
    """

    def __init__(self, bins: Bins, limits: Limits, targets: Targets | None = None) -> None:
        self.targets = None if targets is None or targets.is_plain else targets
        self.bins = bins
        self.limits = limits
        n_columns, n_rows = bins.codes.shape
        self.columns = np.arange(n_columns)
        n_bins = int(bins.offsets[-1])
        longest = int((bins.offsets[1:] - bins.offsets[:-1]).max())
        most_by_depth = 2 ** min(limits.max_depth or 32, 32)
        leaves = max(1, min(limits.max_leaves or n_rows, n_rows // limits.min_leaf, most_by_depth))

        tries = limits.tries or n_columns
        entries = bins.entries
        self.entries = tuple(entries or NO_ENTRIES)
        self.is_sparse = entries is not None and len(entries.cells) < MOST_ENTRIES_PER_TRY * tries * n_rows
        self.subtracts = (
            not (self.is_sparse or self.targets)
            and tries >= n_columns
            and n_rows * n_columns > LEAST_CELLS_PER_BIN * leaves * n_bins
            and 32 * leaves * n_bins < MOST_HISTOGRAM_BYTES
        )
        slots = leaves if self.subtracts else 0
        self.histograms = aligned_lanes(slots * n_bins).reshape(slots, n_bins, 4)

        # `kernels/grow.py` describes these arrays. Those of four lanes share one allocation.
        stop = n_rows + longest
        memory = aligned_lanes(stop + (n_bins + n_columns + 1 if self.is_sparse else 0))
        lanes = memory[:n_rows]
        lanes[:, COUNT] = 1.0
        scratch = memory[n_rows:stop]
        pool = memory[stop:]
        placing = placing_memory(longest, n_rows)
        self.random_state = np.zeros(1, dtype=np.uint64)
        self.work = lanes, scratch, placing, listing_memory(longest, n_rows), self.random_state, pool

        self.rows = np.zeros(n_rows + AHEAD, dtype=np.uint32)
        self.nodes = np.empty((2 * leaves, NODE_COLUMNS), dtype=np.int32)
        self.stats = np.empty((2 * leaves, STAT_COLUMNS))
        self.signs, self.criterion = bins.signs, None
        if self.targets:
            self.signs = np.zeros(n_columns, dtype=np.int64) if bins.signs is None else bins.signs
            self.criterion = Criterion.of(
                self.targets.kind, self.targets.values, len(self.rows), longest, 2 * leaves
            )
        self.bounds = None if self.signs is None else np.tile([-np.inf, np.inf], (2 * leaves, 1))
        self.frontier = np.empty(leaves + 1, dtype=np.uint32)
        self.levels = np.empty(n_rows if bins.categorical.any() else 0, dtype=np.uint16)
        self.partitioning = np.zeros(longest, dtype=np.uint8), np.empty(n_rows + 1, dtype=np.uint32)
        self.worth = np.empty(2 * leaves)
        self.order = np.empty(2 * leaves, dtype=np.uint32)

    def grow(
        self,
        y: np.ndarray,
        weights: np.ndarray,
        seed: int = 0,
        centre: Any = 0.0,
        scale: float = 1.0,
    ) -> Grown:
        """A tree on the rows of positive weight, with `centre + scale * mean` in each leaf."""
        bins, limits = self.bins, self.limits
        total = float(weights.sum())
        kernel_limits = (
            limits.max_depth or len(y),
            limits.max_leaves or len(y),
            float(limits.min_leaf),
            limits.min_weight_share * total,
            max(limits.min_split, 2 * limits.min_leaf),
            limits.min_gain * total,
            limits.tries or 0,
        )
        rows = (weights > 0).nonzero()[0]
        several = y.ndim > 1
        y = y[:, 0].copy() if several else y
        while True:
            if self.targets and self.criterion and len(self.criterion.ranked):
                for kept, ranked in zip(self.criterion.ranked, self.targets.ranked):
                    kept[: len(rows)] = ranked[weights[ranked] > 0]
            self.random_state[0] = seed
            self.rows[: len(rows)] = rows
            self.nodes[0] = 0
            self.nodes[0, STOP] = len(rows)
            count, used = grow(
                (bins.codes, bins.offsets, bins.ranges, bins.categorical, self.entries),
                self.columns.copy(),
                self.rows,
                y,
                weights,
                kernel_limits,
                self.work,
                (self.nodes, self.stats, self.frontier, self.levels, *self.partitioning),
                self.histograms,
                self.signs,
                self.bounds,
                self.criterion,
            )
            if used >= 0:
                break
            # The lists of levels ran out of room, so grow the same tree again with more.
            self.levels = np.empty(4 * len(self.levels), dtype=np.uint16)
        splits, values, levels = np.empty(count, np.int32), np.empty(count), np.empty(2 * used, np.int32)
        gains = np.zeros(len(self.columns))
        self.count, used = flatten(
            self.nodes[:count],
            self.stats,
            self.levels,
            bins.categorical,
            (0.0 if several else centre, scale, limits.leaf_price * total * (1 + TIE) or NO_PRUNING),
            self.worth,
            self.order,
            (splits, values, levels),
            gains,
        )
        outputs = centre + scale * self._outputs() if several else None
        return Grown((splits[: self.count], values[: self.count], levels[:used]), gains, outputs)

    def _outputs(self) -> np.ndarray:
        assert self.criterion
        return self.criterion.values.take(self.order[: self.count], axis=0)

    def summaries(self, targets: Targets | None = None) -> Summaries:
        """The nodes of the tree that was grown last. Given its `targets`, their scaling is undone."""
        order = self.order[: self.count].astype(np.intp)
        means, masses, squares, gains = (self.stats[order, each] for each in (MEAN, MASS, SQUARES, GAIN))
        counts = self.nodes[order, STOP] - self.nodes[order, START]
        if self.targets and self.targets.values.ndim > 1:
            means = self._outputs()
        unit = 1.0
        if targets:
            means, masses = targets.centre + targets.scale * means, targets.heaviest * masses
            unit = min(targets.heaviest * targets.scale * targets.loss_scale, LARGEST_UNIT)
        return Summaries(counts, means, masses, unit * np.maximum(squares, 0.0), unit * gains)
