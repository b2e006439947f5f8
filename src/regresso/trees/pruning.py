"""What pruning would do to one tree at every price of a leaf (Breiman et al. 1984, chapter 3)."""

import heapq

import numpy as np

from regresso.trees.nodes import Summaries, tiers


def errors_by_price(
    splits: np.ndarray,
    summaries: Summaries,
    prices: np.ndarray,
    ends: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """The squared error at each price, but for a constant, of rows that the whole tree takes to the nodes `ends`."""
    sums = np.column_stack([np.bincount(ends, each, len(splits)) for each in (weights, weights * y)])
    worth = errors = np.zeros((0, len(prices)))
    for tier in reversed(tiers(splits)):
        inner, means = np.flatnonzero(splits[tier] >= 0), summaries.means[tier]
        below = sums[tier.stop : tier.stop + 2 * len(inner)]
        sums[tier][inner] = below[::2] + below[1::2]
        net, if_split = (
            summaries.gains[tier][inner, None] - prices + worth[::2] + worth[1::2],
            errors[::2] + errors[1::2],
        )
        errors = (means * (means * sums[tier, 0] - 2 * sums[tier, 1]))[:, None].repeat(len(prices), axis=1)
        worth = np.zeros(errors.shape)
        worth[inner], errors[inner] = np.maximum(net, 0.0), np.where(net > 0, if_split, errors[inner])
    return errors[0]


def pruning_path(splits: np.ndarray, summaries: Summaries) -> tuple[np.ndarray, np.ndarray]:
    """The prices from zero up at which the tree loses a branch, and its mean squared error from each one on."""
    lefts, gains = (2 * np.cumsum(splits >= 0) - 1).tolist(), summaries.gains.tolist()
    branches: dict[int, list[tuple[float, float, int]]] = {}  # Below each node, the dearest first.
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
    prices, losses, _ = np.array(
        [(0.0, summaries.squares[splits < 0].sum(), 0), *sorted(branches.get(0, []))[::-1]]
    ).T
    return np.abs(prices) / summaries.masses[0], losses.cumsum() / summaries.masses[0]
