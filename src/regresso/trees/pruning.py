"""What pruning would do to one tree at every price of a leaf (Breiman et al. 1984, chapter 3)."""

import heapq

import numpy as np

from regresso.trees.criteria import SQUARED, losses
from regresso.trees.nodes import Summaries, left_children, nodes_by_depth, paths_to


def _errors_as_leaves(
    splits: np.ndarray, means: np.ndarray, ends: np.ndarray, y: np.ndarray, weights: np.ndarray, kind: int
) -> np.ndarray:
    """The loss, less a constant for each row, of the rows that reach each node if it were a leaf."""
    if kind != SQUARED or y.ndim > 1:
        rows, nodes = paths_to(splits, ends)
        each = losses(kind, y.reshape(len(y), -1)[rows], means.reshape(len(means), -1)[nodes])
        return np.bincount(nodes, weights[rows] * each, len(splits))
    # Squares need only two sums, which add up the tree.
    sums = np.column_stack([np.bincount(ends, each, len(splits)) for each in (weights, weights * y)])
    for depth in reversed(nodes_by_depth(splits)):
        inner = np.flatnonzero(splits[depth] >= 0)
        children = sums[depth.stop : depth.stop + 2 * len(inner)]
        sums[depth][inner] = children[::2] + children[1::2]
    return means * (means * sums[:, 0] - 2 * sums[:, 1])


def errors_by_price(
    splits: np.ndarray,
    summaries: Summaries,
    prices: np.ndarray,
    ends: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    kind: int = SQUARED,
) -> np.ndarray:
    """The loss of some new rows, less a constant, when the tree is pruned at each price.

    `ends` are the leaves to which the unpruned tree takes those rows. The work goes up the tree a depth at a time,
    and keeps for each node and price its branch's error, and its `worth`: what its splits gain beyond their price.
    """
    if_leaf = _errors_as_leaves(splits, summaries.means, ends, y, weights, kind)
    worth = errors = np.zeros((0, len(prices)))
    for nodes in reversed(nodes_by_depth(splits)):
        inner = np.flatnonzero(splits[nodes] >= 0)
        net_gain = summaries.gains[nodes][inner, None] - prices + worth[::2] + worth[1::2]
        if_split = errors[::2] + errors[1::2]
        errors = if_leaf[nodes, None].repeat(len(prices), axis=1)
        errors[inner] = np.where(net_gain > 0, if_split, errors[inner])
        worth = np.zeros(errors.shape)
        worth[inner] = np.maximum(net_gain, 0.0)
    return errors[0]


def pruning_path(splits: np.ndarray, summaries: Summaries) -> tuple[np.ndarray, np.ndarray]:
    """The prices from zero up at which the tree loses a branch, and its mean loss from each one on."""
    lefts = left_children(splits).tolist()
    gains = summaries.gains.tolist()
    # For each node, a heap of the branches at or below it, with the last to be pruned first. An entry holds minus
    # the price at which the branch goes, its gain, and its number of splits.
    branches: dict[int, list[tuple[float, float, int]]] = {}
    for node in np.flatnonzero(splits >= 0)[::-1].tolist():
        fewer, heap = sorted((branches.pop(lefts[node] + side, []) for side in (0, 1)), key=len)
        for branch in fewer:
            heapq.heappush(heap, branch)
        gain, count = gains[node], 1
        while heap and -heap[0][0] >= gain / count:  # A branch that would outlast this node goes with it.
            _, more, added = heapq.heappop(heap)
            gain, count = gain + more, count + added
        heapq.heappush(heap, (-gain / count, gain, count))
        branches[node] = heap
    unpruned = 0.0, summaries.squares[splits < 0].sum(), 0
    prices, rises, _ = np.array([unpruned, *sorted(branches.get(0, []), reverse=True)]).T
    return np.abs(prices) / summaries.masses[0], rises.cumsum() / summaries.masses[0]
