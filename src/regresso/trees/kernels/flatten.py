"""Pruning a grown tree, and writing it as `Nodes` stores it."""

from typing import Any

from regresso.runtime.jit import kernel
from regresso.trees.kernels.layout import COLUMN, CUT, GAIN, LEFT, LEVELS, MEAN, MISSING_RIGHT, THRESHOLD
from regresso.trees.splits import BY_LEVEL, LEAF

NO_PRUNING = -1.0  # A price at which even a split that gains nothing is kept.


@kernel(_nrt=False)
def flatten(
    nodes: Any,
    stats: Any,
    bins: Any,
    categorical: Any,
    scales: Any,
    worth: Any,
    order: Any,
    tree: Any,
    gains: Any,
) -> tuple[int, int]:
    """Write into `tree`, as `Nodes` stores it, the subtree with the least `squared error + price * leaves`.

    Returns the number of nodes and of levels written. `order` lists the nodes, and `gains` sums each column's.
    """
    centre, scale, price = scales
    splits, values, levels = tree
    # Children come after their parents, so going backwards finds what each branch gains beyond its price.
    for at in range(nodes.shape[0] - 1, -1, -1):
        left = nodes[at, LEFT]
        net = stats[at, GAIN] - price + worth[left] + worth[left + 1] if left else 0.0
        worth[at] = net if net > 0.0 else 0.0
    order[0] = 0
    count = 1
    used = at = 0
    while at < count:
        node, node_stats = nodes[order[at]], stats[order[at]]
        splits[at], values[at] = LEAF, centre + scale * node_stats[MEAN]
        if worth[order[at]]:
            column = node[COLUMN]
            splits[at], values[at] = 4 * column + node[MISSING_RIGHT], node_stats[THRESHOLD]
            order[count], order[count + 1] = node[LEFT], node[LEFT] + 1
            gains[column] += node_stats[GAIN]
            count += 2
            if categorical[column]:
                first, stop = node[CUT] + 1 - node[MISSING_RIGHT], node[CUT] + node[LEVELS]
                splits[at] += BY_LEVEL
                values[at], levels[used] = used, stop - first
                for i in range(first, stop):
                    levels[used + 1 + i - first] = bins[i] - 1
                used += 1 + stop - first
        at += 1
    return count, used
