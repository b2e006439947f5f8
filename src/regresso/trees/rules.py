"""A tree as text."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from regresso.errors import RegressoError, printable
from regresso.trees.linear_leaves import Slopes
from regresso.trees.nodes import MultiOutputNodes, Nodes, leaf_numbers
from regresso.trees.splits import BY_LEVEL, LARGEST, MISSING_RIGHT

# A condition lists at most this many levels, so that it stays readable.
MOST_LEVELS = 12
# A threshold this large may be a timestamp, whose last digits matter, so it is shown in full.
LARGE_THRESHOLD = 1e6


def _in_full(threshold: float) -> str:
    return f"{threshold:.{15 if abs(threshold) >= LARGE_THRESHOLD else 7}g}"


def condition(
    nodes: Nodes,
    node: int,
    names: Sequence[str],
    labels: Mapping[int, Sequence[str]],
    show: Callable[[float], str] = _in_full,
    has_gaps: bool = True,
) -> str:
    """The condition under which a row goes left at a split. `show` writes its threshold.

    Unless the table `has_gaps`, nothing is said of missing values.
    """
    column, flags = divmod(int(nodes.splits[node]), 4)
    name = names[column]
    missing = "" if flags & MISSING_RIGHT or not has_gaps else " or missing"
    if not flags & BY_LEVEL:
        value = nodes.values[node]
        if value == LARGEST:
            return f"{name} is present"
        return f"{name} <= {show(value)}{missing}"
    codes = nodes.listed(node)
    known = labels.get(column, ())
    if not len(codes):
        return f"{name} is missing"
    shown = [str(known[code] if code < len(known) else code) for code in codes[:MOST_LEVELS]]
    rest = f" and {len(codes) - MOST_LEVELS:,} more" if len(codes) > MOST_LEVELS else ""
    return f"{name} in {{{', '.join(shown)}{rest}}}{missing}"


def formula(value: float, centres: np.ndarray, slopes: np.ndarray, names: Sequence[str]) -> str:
    terms = [
        f" {'-' if slope < 0 else '+'} {abs(slope):.6g} * {name}"
        for slope, name in zip(slopes, names)
        if slope
    ]
    return f"{value - centres @ slopes:.6g}{''.join(terms)}"


def rules(
    nodes: Nodes,
    slopes: Slopes | None,
    names: Sequence[str],
    labels: Mapping[int, Sequence[str]],
    target: str,
) -> str:
    if len(names) != nodes.n_columns:
        raise RegressoError(f"The tree has {nodes.n_columns} columns, but {len(names)} names were given.")
    leaves = leaf_numbers(nodes.splits)
    lines = []
    # Each entry is a node, its indentation, and "el" for a right child, which continues its parent's `if`.
    stack = [(0, 0, "")]
    while stack:
        node, depth, opening = stack.pop()
        is_leaf = nodes.splits[node] < 0
        value = nodes.values[node]
        if opening and is_leaf:
            lines.append("    " * depth + "else:")
            depth += 1
        if not is_leaf:
            text = f"{opening}if {condition(nodes, node, names, labels)}:"
            stack += [(nodes.links[node, 1] + 1, depth, "el"), (nodes.links[node, 1], depth + 1, "")]
        elif isinstance(nodes, MultiOutputNodes):
            text = f"{target} = [{', '.join(f'{each:.6g}' for each in nodes.outputs[node])}]"
        elif slopes is None:
            text = f"{target} = {value:.6g}"
        else:
            text = f"{target} = {formula(value, slopes.centres, slopes.slopes[leaves[node]], names)}"
        lines.append("    " * depth + text)
    return printable("\n".join(lines))
