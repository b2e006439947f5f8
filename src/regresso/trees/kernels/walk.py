"""The loop that takes rows down trees."""

from typing import Any

import numpy as np

from regresso.runtime.jit import U, kernel

# Rows that go down a tree together: enough for their loads to overlap, and few enough to stay in the cache.
BATCH = 256


@kernel(_nrt=False)
def _is_listed(levels: Any, at: int, code: float) -> bool:
    """Whether `code` is in the sorted list that follows its own length at `levels[at]`."""
    size = levels[at]
    at += 1
    while size > 1:
        half = size >> 1
        at += half * (levels[U(at + half)] <= code)
        size -= half
    return size == 1 and levels[U(at)] == code


@kernel
def walk(
    X: Any,
    links: Any,
    values: Any,
    roots: Any,
    levels: Any,
    skip: Any,
    is_plain: bool,
    total: Any,
    leaves: Any,
) -> None:
    """Add each tree's value to `total`, except in the rows that the tree's row of `skip` marks.

    `leaves` is left holding each row's leaf in the last tree.

    `links` holds each node's split, coded as in `Nodes`, and its left child. A batch of rows moves down a
    level at a time, with no branch on the side that a row takes, so that the processor overlaps their loads.
    `is_plain` promises that there is no split by level and no missing value, which spares two tests at each node.
    """
    active, places = np.empty(BATCH, np.uint32), np.empty(BATCH, np.uint32)
    goes_on = np.empty(BATCH, np.uint8)
    for tree in range(len(roots)):
        root, skips = roots[tree], len(skip) > 0
        for start in range(0, len(X), BATCH):
            count, stop = U(0), min(start + BATCH, len(X))
            for row in range(U(start), U(stop)):
                active[count], places[count], leaves[row] = row, root, root
                count += U(not (skips and skip[tree, row]))
            if links[root, 0] < 0:
                count = U(0)
            while count:
                for i in range(count):
                    row, node = active[i], places[i]
                    split = links[node, 0]
                    x = X[row, U(split >> 2)]
                    right = x > values[node]
                    if not is_plain:
                        if split & 2:
                            right = not _is_listed(levels, int(values[node]), x)
                        right = bool(split & 1) if x != x else right
                    child = np.uint32(links[node, 1] + right)
                    places[i], leaves[row], goes_on[i] = child, child, links[child, 0] >= 0
                # Drop the rows that have reached a leaf. This has a loop of its own, since a store whose address
                # waits for a slow load can hold up every later load.
                moving = U(0)
                for i in range(count):
                    row, node, step = active[i], places[i], U(goes_on[i])
                    active[moving], places[moving] = row, node
                    moving += step
                count = moving
            for row in range(U(start), U(stop)):
                total[row] += values[leaves[row]] * (not (skips and skip[tree, row]))
