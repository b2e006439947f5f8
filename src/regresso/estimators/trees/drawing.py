"""A tree as a picture, as Graphviz's source or as an outline, with the arguments of scikit-learn's functions."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from regresso.checks import check_choice, check_number
from regresso.errors import RegressoError, printable
from regresso.estimators.trees.regressors import TreeRegressor
from regresso.files import replacing
from regresso.trees.nodes import leaf_numbers, nodes_by_depth, parents
from regresso.trees.rules import condition, formula

# The fill of the node with the greatest value. It fades to white at the least.
DEEPEST_FILL = np.array([110, 170, 225])
# Text shrinks until the boxes take this share of their room, but grows no larger than this many points.
BOX_SHARE, LARGEST_FONT = 0.8, 12.0
CUT_OFF = "(...)"


class _Labels:
    """What is shown of each node. The nodes one level below `max_depth` only mark that the tree goes on."""

    def __init__(
        self,
        estimator: Any,
        feature_names: Any,
        max_depth: int | None,
        precision: int,
        label: str = "all",
        impurity: bool = True,
        node_ids: bool = False,
        proportion: bool = False,
    ) -> None:
        if not isinstance(estimator, TreeRegressor):
            raise RegressoError(
                f"Only one of regresso's trees can be drawn, and this is a {type(estimator).__name__} from "
                f"{type(estimator).__module__.partition('.')[0]}. For a forest, give one of its `estimators_`."
            )
        check_is_fitted(estimator)
        check_choice("label", label, ("all", "root", "none"))
        check_number("precision", precision, whole=True)
        if max_depth is not None:
            check_number("max_depth", max_depth, whole=True)
        self.names = estimator._feature_names() if feature_names is None else list(map(str, feature_names))
        if len(self.names) != estimator.n_features_in_:
            raise RegressoError(
                f"The tree has {estimator.n_features_in_} columns, but `feature_names` has {len(self.names)}."
            )
        self.estimator, self.tree, self.precision = estimator, estimator.tree_, precision
        self.label, self.impurity, self.node_ids, self.proportion = label, impurity, node_ids, proportion
        splits = estimator.model_.nodes.splits
        levels = nodes_by_depth(splits)
        self.max_depth = len(levels) if max_depth is None else max_depth
        self.depths = np.concatenate([np.full(each.stop - each.start, at) for at, each in enumerate(levels)])
        self.parents, self._leaves = parents(splits), leaf_numbers(splits)

    def children(self, node: int) -> list[int]:
        left = int(self.tree.children_left[node])
        return [] if left < 0 or self.depths[node] > self.max_depth else [left, left + 1]

    def nodes(self) -> Iterator[int]:
        """Depth first, from the left."""
        stack = [0]
        while stack:
            yield (node := stack.pop())
            stack += reversed(self.children(node))

    def number(self, value: float) -> str:
        """To `precision` decimals, or to as many digits if those would show only zeros."""
        return str(round(float(value), self.precision) or float(f"{value:.{self.precision}g}"))

    def condition(self, node: int, show: Any = None) -> str:
        nodes, levels = self.estimator.model_.nodes, self.estimator.categories_
        # Every split has a side for missing values, which is worth a mention only if training met some.
        return condition(nodes, node, self.names, levels, show or self.number, self.estimator._has_gaps)

    def value(self, node: int, show: Any = None) -> str:
        """Empty at the splits of a tree with linear leaves."""
        model, is_leaf = self.estimator.model_, self.tree.children_left[node] < 0
        if (slopes := model.slopes) is not None:
            own = slopes.slopes[self._leaves[node]]
            return formula(model.nodes.values[node], slopes.centres, own, self.names) if is_leaf else ""
        values = self.tree.value[node, :, 0]
        return "" if np.isnan(values[0]) else ", ".join(map(show or self.number, values))

    def text(self, node: int) -> str:
        if self.depths[node] > self.max_depth:
            return CUT_OFF
        tree, facts = self.tree, {}
        if "impurity" in tree:
            count = tree.n_node_samples[node]
            if self.impurity:
                facts[self.estimator.criterion] = self.number(tree.impurity[node])
            facts["samples"] = f"{count / tree.n_node_samples[0]:.1%}" if self.proportion else str(count)
        if value := self.value(node):
            facts["value"] = f"[{value}]" if tree.n_outputs > 1 else value
        is_named = self.label == "all" or (self.label == "root" and not node)
        lines = [f"{'node ' * is_named}#{node}"] if self.node_ids else []
        lines += [self.condition(node)] if self.children(node) else []
        return printable("\n".join(lines + [f"{name} = " * is_named + fact for name, fact in facts.items()]))

    def fills(self) -> dict[int, str]:
        """Deeper for a greater value or, with several targets, a purer node."""
        tree, nodes = self.tree, list(self.nodes())
        measure = -tree.impurity if tree.n_outputs > 1 and "impurity" in tree else None
        if measure is None:
            measure = tree.value[:, 0, 0] if "value" in tree else np.full(tree.node_count, np.nan)
        measure = np.where(self.depths > self.max_depth, np.nan, measure)[nodes]
        least, most = np.fmin.reduce(measure), np.fmax.reduce(measure)
        shares = np.nan_to_num((measure - least) / (most - least or 1.0))
        colours = np.rint(255 + shares[:, None] * (DEEPEST_FILL - 255)).astype(np.uint8)
        return {node: "#" + bytes(colour).hex() for node, colour in zip(nodes, colours)}


def plot_tree(
    decision_tree: TreeRegressor,
    *,
    max_depth: int | None = None,
    feature_names: Any = None,
    class_names: Any = None,
    label: str = "all",
    filled: bool = False,
    impurity: bool = True,
    node_ids: bool = False,
    proportion: bool = False,
    rounded: bool = False,
    precision: int = 3,
    ax: Any = None,
    fontsize: float | None = None,
) -> list[Any]:
    """Draw a tree with Matplotlib, and return the annotations. Rows that meet a condition go left.

    Columns are named as in the frame that was fitted, unless `feature_names` are given. As in scikit-learn,
    `class_names` has no effect on a regression tree.
    """
    labels = _Labels(
        decision_tree, feature_names, max_depth, precision, label, impurity, node_ids, proportion
    )
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.gca()
    ax.clear()
    ax.set_axis_off()
    # Each leaf has a column of its own, and a split stands midway between its children.
    nodes = list(labels.nodes())
    across = {node: at + 0.5 for at, node in enumerate(node for node in nodes if not labels.children(node))}
    width, height = len(across), labels.depths[nodes].max() + 1
    for node in reversed(nodes):
        if children := labels.children(node):
            across[node] = (across[children[0]] + across[children[1]]) / 2
    places = {
        node: np.array([across[node] / width, 1 - (labels.depths[node] + 0.5) / height]) for node in nodes
    }

    fills = labels.fills() if filled else dict.fromkeys(nodes, ax.get_facecolor())
    style = {
        "xycoords": "axes fraction",
        "va": "center",
        "parse_math": False,
        "fontsize": fontsize or LARGEST_FONT,
    }
    boxes = []
    for node in nodes:
        box = {"boxstyle": "round" if rounded else "square", "facecolor": fills[node], "edgecolor": "0.4"}
        boxes.append(ax.annotate(labels.text(node), places[node], ha="center", bbox=box, **style))
    for node in nodes[1:]:
        ax.plot(
            *zip(places[labels.parents[node]], places[node]), color="0.4", linewidth=1, transform=ax.transAxes
        )
    sides = [
        ax.annotate(word, (places[0] + places[child]) / 2, ha=side, **style)
        for child, word, side in zip(labels.children(0), ("True  ", "  False"), ("right", "left"))
    ]
    if fontsize is None:
        room = ax.get_window_extent().size / (width, height)
        largest = np.max([box.get_window_extent().size for box in boxes], axis=0)
        for text in boxes + sides:
            text.set_fontsize(LARGEST_FONT * min(1.0, *(BOX_SHARE * room / largest)))
    return boxes + sides


def _quoted(text: str) -> str:
    return (
        '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;").replace("\n", "\\n") + '"'
    )


def export_graphviz(
    decision_tree: TreeRegressor,
    out_file: Any = None,
    *,
    max_depth: int | None = None,
    feature_names: Any = None,
    class_names: Any = None,
    label: str = "all",
    filled: bool = False,
    leaves_parallel: bool = False,
    impurity: bool = True,
    node_ids: bool = False,
    proportion: bool = False,
    rotate: bool = False,
    rounded: bool = False,
    special_characters: bool = False,
    precision: int = 3,
    fontname: str = "helvetica",
) -> str | None:
    """What `plot_tree` draws, in Graphviz's DOT language. It is returned, or written to a path or a text stream."""
    labels = _Labels(
        decision_tree, feature_names, max_depth, precision, label, impurity, node_ids, proportion
    )
    style = ",".join(["filled"] * filled + ["rounded"] * rounded)
    font, fills = f"fontname={_quoted(fontname)}", labels.fills()
    lines = ["digraph Tree {", f'node [shape=box, style="{style}", {font}] ;', f"edge [{font}] ;"]
    lines += ["rankdir=LR ;"] * rotate
    for node in labels.nodes():
        text = labels.text(node).replace(" <= ", " ≤ " if special_characters else " <= ")
        lines.append(f"{node} [label={_quoted(text)}" + f', fillcolor="{fills[node]}"' * filled + "] ;")
        for child, word in zip(labels.children(node), ("True", "False")):
            lines.append(f"{node} -> {child}" + f' [label="{word}"]' * (not node) + " ;")
    if leaves_parallel:
        leaves = (str(node) for node in labels.nodes() if not labels.children(node))
        lines.append(f"{{rank=same ; {' ; '.join(leaves)}}} ;")
    source = "\n".join([*lines, "}"])
    if out_file is None:
        return source
    if isinstance(out_file, str | os.PathLike):
        with replacing(out_file) as stream:
            stream.write(source.encode())
    else:
        out_file.write(source)
    return None


def export_text(
    decision_tree: TreeRegressor,
    *,
    feature_names: Any = None,
    class_names: Any = None,
    max_depth: int | None = 10,
    spacing: int = 3,
    decimals: int = 2,
    show_weights: bool = False,
) -> str:
    """A tree as scikit-learn's outline. As there, `class_names` and `show_weights` are for classifiers only."""
    check_number("spacing", spacing, 1, whole=True)
    labels = _Labels(decision_tree, feature_names, max_depth, decimals)
    if feature_names is None and not hasattr(decision_tree, "feature_names_in_"):
        labels.names = [f"feature_{j}" for j in range(len(labels.names))]
    tree, show, lines = labels.tree, f"{{:.{decimals}f}}".format, []
    heights = np.ones(tree.node_count, dtype=int)
    for node in range(tree.node_count - 1, 0, -1):
        heights[labels.parents[node]] = max(heights[labels.parents[node]], heights[node] + 1)

    def add(depth: int, text: str) -> None:
        lines.append(("|" + " " * spacing) * depth + "|" + "-" * spacing + " " + text)

    for node in labels.nodes():
        depth, parent = labels.depths[node], labels.parents[node]
        if node:
            text = labels.condition(parent, show)
            name, number = labels.names[tree.feature[parent]], show(tree.threshold[parent])
            opposite = f"{name} >  {number}" if text == f"{name} <= {number}" else f"not ({text})"
            add(depth - 1, text if node == tree.children_left[parent] else opposite)
        if heights[node] == 1:
            add(depth, f"value: [{labels.value(node, show)}]")
        elif depth > labels.max_depth:
            add(depth, f"truncated branch of depth {heights[node]}")
    return printable("\n".join(lines) + "\n")
