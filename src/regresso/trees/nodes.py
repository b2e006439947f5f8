"""Fitted trees as flat arrays, which is how they are stored and how they predict."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from regresso.errors import DataError
from regresso.linalg.designs.design import densify
from regresso.records import Record, require
from regresso.runtime.threads import map_pieces
from regresso.trees.binning import refuse_infinity
from regresso.trees.splits import BY_LEVEL, LEAF

NO_SKIP = np.zeros((0, 0), dtype=np.uint8)
# Rows go down the trees this many cells at a time, so that they stay in the cache from one tree to the next.
PIECE_CELLS = 131_072
# However wide the table, a piece fills one of the kernel's batches.
LEAST_PIECE_ROWS = 256
# In deciding on threads, one row's way down one tree counts as this many array cells of work.
WALK_COST = 20
# Splits and nodes are numbered in 32 bits, and a split gives two of them to its flags.
MOST_COLUMNS = 2**28
MOST_NODES = 2**31


def _are_whole(values: np.ndarray, least: float, below: float) -> bool:
    in_range = values.ndim == 1 and (not len(values) or (least <= values.min() and values.max() < below))
    return bool(in_range and (values.dtype.kind in "iu" or (values == np.floor(values)).all()))


def _is_by_level(splits: np.ndarray) -> np.ndarray:
    return (splits >= 0) & (splits & BY_LEVEL > 0)


def left_children(splits: np.ndarray) -> np.ndarray:
    """The left child of each node of one tree. The entry of a leaf means nothing."""
    return 2 * np.cumsum(splits >= 0, dtype=np.int32) - 1


def leaf_numbers(splits: np.ndarray) -> np.ndarray:
    """Each leaf's position among the leaves of one tree. The entry of a split means nothing."""
    return np.cumsum(splits < 0) - 1


class Nodes(Record, frozen=True):
    """Trees of `sizes` nodes each, listed breadth first: a tree's k-th split leads to its nodes 2k + 1 and 2k + 2.

    `splits` holds LEAF, or 4 times a column plus the flags. `values` holds a leaf's value, or the largest number
    that goes left, or a place in `levels`, where a count is followed by the sorted codes that go left.
    """

    n_columns: int
    sizes: np.ndarray
    splits: np.ndarray
    values: np.ndarray
    levels: np.ndarray

    def __post_init__(self) -> None:
        total = self.splits.size
        require(
            0 < self.n_columns < MOST_COLUMNS and 0 < total < MOST_NODES, "the trees have an impossible size"
        )
        require(_are_whole(self.splits, LEAF, 4 * self.n_columns), "a split names no column")
        require(self.values.shape == (total,), "the trees have the wrong number of values")
        require(
            _are_whole(self.sizes, 1, total + 1) and self.sizes.sum() == total, "the trees' sizes are wrong"
        )
        require(_are_whole(self.levels, 0, 2**31), "a level's code is not a whole number")
        is_split = self.splits >= 0
        require(
            (2 * np.add.reduceat(is_split, self.roots, dtype=np.int32) + 1 == self.sizes).all()
            and not (is_split & (self.links[:, 1] <= np.arange(total, dtype=np.int32))).any(),
            "the nodes do not form trees",
        )
        if len(places := self.values[self.by_level]):
            require(_are_whole(places, 0, len(self.levels)), "a split has no list of levels")
            stops = places + self.levels[places.astype(int)]
            require((stops < len(self.levels)).all(), "a list of levels is cut short")

    @cached_property
    def roots(self) -> np.ndarray:
        return (np.cumsum(self.sizes) - self.sizes).astype(np.int64)

    @cached_property
    def links(self) -> np.ndarray:
        """Each node's split and left child."""
        links = np.empty((len(self.splits), 2), dtype=np.int32)
        links[:, 0] = self.splits
        # Each earlier tree has one node, its root, that is no split's child.
        trees = np.repeat(np.arange(len(self.sizes), dtype=np.int32), self.sizes.astype(np.int64))
        links[:, 1] = left_children(self.splits) + trees
        return links

    @cached_property
    def by_level(self) -> np.ndarray:
        """The nodes that split by level."""
        return np.flatnonzero(_is_by_level(self.splits.astype(np.int32, copy=False)))

    @cached_property
    def codes(self) -> np.ndarray:
        """`levels` in the type that the kernel takes, whatever type the file gave them."""
        return self.levels.astype(np.int32)

    def listed(self, node: int) -> np.ndarray:
        """The codes that go left at a split by level."""
        at = int(self.values[node])
        return self.codes[at + 1 : at + 1 + self.codes[at]]

    def tree(self, number: int) -> "Nodes":
        own = slice(self.roots[number], self.roots[number] + int(self.sizes[number]))
        return Nodes(
            self.n_columns, self.sizes[number : number + 1], self.splits[own], self.values[own], self.levels
        )

    def walk(self, X: Any, in_bag: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The sum of the trees' values for each row, and its node in the last tree.

        `in_bag` has a row of packed bits for each tree, which marks the rows that it leaves out of the sum.
        """
        if X.ndim != 2 or X.shape[1] != self.n_columns:
            raise DataError(f"X has shape {X.shape}, but the trees were grown on {self.n_columns} columns.")
        total = self._zeros(X.shape[0])
        leaves = np.empty(X.shape[0], dtype=np.uint32)
        X = X if isinstance(X, np.ndarray) else X.tocsr()

        def fill(rows: slice) -> None:
            part = X[rows]
            block = np.require(densify(part), np.float64, ("C", "W"))
            is_finite = bool(np.isfinite(block if isinstance(part, np.ndarray) else part.data).all())
            if not is_finite:
                refuse_infinity(block)
            skip = NO_SKIP
            if in_bag is not None:
                bits = np.unpackbits(in_bag[:, rows.start // 8 : rows.stop // 8 + 1], axis=1)
                skip = np.ascontiguousarray(bits[:, rows.start % 8 :])
            self._add(block, skip, is_finite and not len(self.by_level), total[rows], leaves[rows])

        size = max(LEAST_PIECE_ROWS, PIECE_CELLS // self.n_columns)
        map_pieces(fill, len(total), size, WALK_COST * len(self.sizes))
        return total, leaves

    def _zeros(self, n_rows: int) -> np.ndarray:
        return np.zeros(n_rows)

    def _add(
        self, block: np.ndarray, skip: np.ndarray, is_plain: bool, total: np.ndarray, leaves: np.ndarray
    ) -> None:
        from regresso.trees.kernels.walk import walk

        walk(block, self.links, self.values, self.roots, self.codes, skip, is_plain, total, leaves)

    def followed_by(self, more: "Nodes") -> "Nodes":
        """These trees and then some `more`."""
        parts = [(each.splits, each.values, each.levels) for each in (self, more)]
        return join(self.n_columns, parts, sizes=np.r_[self.sizes, more.sizes])


class MultiOutputNodes(Nodes, frozen=True):
    """Trees of several targets, whose leaves' values are in `outputs`, a row for each node. No model file has them."""

    outputs: np.ndarray

    @classmethod
    def of(cls, nodes: Nodes, outputs: np.ndarray) -> "MultiOutputNodes":
        return cls(nodes.n_columns, nodes.sizes, nodes.splits, nodes.values, nodes.levels, outputs)

    def tree(self, number: int) -> Nodes:
        return self.of(super().tree(number), self.outputs[self.roots[number] :][: self.sizes[number]])

    def followed_by(self, more: Nodes) -> Nodes:
        assert isinstance(more, MultiOutputNodes)
        return self.of(super().followed_by(more), np.concatenate([self.outputs, more.outputs]))

    def _zeros(self, n_rows: int) -> np.ndarray:
        return np.zeros((n_rows, self.outputs.shape[1]))

    def _add(
        self, block: np.ndarray, skip: np.ndarray, is_plain: bool, total: np.ndarray, leaves: np.ndarray
    ) -> None:
        from regresso.trees.kernels.walk import walk

        unused = np.zeros(len(block))
        for tree in range(len(self.roots)):
            own = slice(tree, tree + 1)
            walk(
                block,
                self.links,
                self.values,
                self.roots[own],
                self.codes,
                skip[own],
                is_plain,
                unused,
                leaves,
            )
            found = self.outputs.take(leaves, axis=0)
            if len(skip):
                found[skip[tree, : len(block)] > 0] = 0.0
            total += found


TreeArrays = tuple[np.ndarray, np.ndarray, np.ndarray]  # The splits, values and levels of one tree.


class Summaries(NamedTuple):
    """For each node of a tree, its training rows' number, value, weight and loss, and its split's gain."""

    counts: np.ndarray
    means: np.ndarray
    masses: np.ndarray
    squares: np.ndarray
    gains: np.ndarray


def join(
    n_columns: int,
    trees: Sequence[TreeArrays],
    outputs: Sequence[Any] = (None,),
    sizes: np.ndarray | None = None,
) -> Nodes:
    """Several trees as one `Nodes`. Their places in `levels` are moved to point into the joined list.

    Trees of several targets each have `outputs`. Give the `sizes` if an entry of `trees` holds more than one.
    """
    splits, values, levels = (np.concatenate(part) for part in zip(*trees))
    counts = np.array([len(tree[0]) for tree in trees])
    if len(levels):
        lengths = np.array([len(tree[2]) for tree in trees])
        by_level = _is_by_level(splits)
        values[by_level] += np.repeat(np.cumsum(lengths) - lengths, counts)[by_level]
    nodes = Nodes(n_columns, counts if sizes is None else sizes, splits, values, levels)
    return nodes if outputs[0] is None else MultiOutputNodes.of(nodes, np.concatenate(outputs))


def parents(splits: np.ndarray) -> np.ndarray:
    """The parent of each node of one tree. The root is its own."""
    return np.r_[0, np.flatnonzero(splits >= 0).repeat(2)]


def paths_to(splits: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of a place in `ends` and a node on the way from the root to that end."""
    above = parents(splits)
    rows, steps = [np.arange(len(ends))], [ends]
    while (is_below := steps[-1] > 0).any():
        rows.append(rows[-1][is_below])
        steps.append(above[steps[-1][is_below]])
    return np.concatenate(rows), np.concatenate(steps)


def nodes_by_depth(splits: np.ndarray) -> list[slice]:
    """The nodes at each depth of one tree. Those at one depth are the children of the splits above, in pairs."""
    splits_so_far = np.cumsum(splits >= 0)
    found = [slice(0, 1)]
    while (stop := found[-1].stop) < len(splits):
        found.append(slice(stop, 2 * int(splits_so_far[stop - 1]) + 1))
    return found


def shares(gains: np.ndarray) -> np.ndarray:
    """Importances: each column's share of the loss that the splits removed."""
    return gains / (gains.sum() or 1.0)
