"""A tree as text."""

from collections.abc import Mapping, Sequence

import numpy as np

from regresso.errors import RegressoError, printable
from regresso.trees.linear_leaves import Slopes
from regresso.trees.nodes import BY_LEVEL, LARGEST, MISSING_RIGHT, Nodes

MOST_LEVELS = 12


def _condition(nodes: Nodes, node: int, names: Sequence[str], labels: Mapping[int, Sequence[str]]) -> str:
    column, flags = divmod(int(nodes.splits[node]), 4)
    name, missing = names[column], "" if flags & MISSING_RIGHT else " or missing"
    if not flags & BY_LEVEL:
        value = nodes.values[node]
        if value == LARGEST:
            return f"{name} is present"
        return f"{name} <= {value:.15g}{missing}" if abs(value) >= 1e6 else f"{name} <= {value:.7g}{missing}"
    codes, known = nodes.listed(node), labels.get(column, ())
    if not len(codes):
        return f"{name} is missing"
    shown = [str(known[code] if code < len(known) else code) for code in codes[:MOST_LEVELS]]
    rest = f" and {len(codes) - MOST_LEVELS:,} more" if len(codes) > MOST_LEVELS else ""
    return f"{name} in {{{', '.join(shown)}{rest}}}{missing}"


def _formula(value: float, centres: np.ndarray, slopes: np.ndarray, names: Sequence[str]) -> str:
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
    leaves = np.cumsum(nodes.splits < 0) - 1
    lines, stack = [], [(0, 0, "")]
    while stack:
        node, depth, opening = stack.pop()
        is_leaf, value = nodes.splits[node] < 0, nodes.values[node]
        if opening and is_leaf:
            lines.append("    " * depth + "else:")
            depth += 1
        if not is_leaf:
            text = f"{opening}if {_condition(nodes, node, names, labels)}:"
            stack += [(nodes.links[node, 1] + 1, depth, "el"), (nodes.links[node, 1], depth + 1, "")]
        elif slopes is None:
            text = f"{target} = {value:.6g}"
        else:
            text = f"{target} = {_formula(value, slopes.centres, slopes.slopes[leaves[node]], names)}"
        lines.append("    " * depth + text)
    return printable("\n".join(lines))
