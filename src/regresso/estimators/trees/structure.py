"""A fitted tree in the forms in which scikit-learn shows its own."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import Bunch

from regresso.trees.nodes import MultiOutputNodes, Nodes, Summaries, paths_to
from regresso.trees.splits import MISSING_RIGHT
from regresso.trees.tree import Tree

NO_CHILD, UNDEFINED = -1, -2


def structure(tree: Tree, summaries: Summaries | None) -> Bunch:
    """The arrays of `tree_`. A split by category has the threshold NaN."""
    splits, left = tree.nodes.links.T.astype(np.intp)
    is_split, values = splits >= 0, tree.nodes.values
    outputs = tree.nodes.outputs if isinstance(tree.nodes, MultiOutputNodes) else None
    n_outputs = 1 if outputs is None else outputs.shape[1]
    arrays = Bunch(
        node_count=len(splits),
        max_depth=tree.depth,
        n_leaves=tree.n_leaves,
        n_features=tree.nodes.n_columns,
        n_outputs=n_outputs,
        n_classes=np.ones(n_outputs, dtype=np.intp),
        children_left=np.where(is_split, left, NO_CHILD),
        children_right=np.where(is_split, left + 1, NO_CHILD),
        feature=np.where(is_split, splits >> 2, UNDEFINED),
        threshold=np.where(is_split, values, UNDEFINED),
        missing_go_to_left=is_split & (splits & MISSING_RIGHT == 0),
    )
    arrays.threshold[tree.nodes.by_level] = np.nan
    if outputs is not None:
        arrays.value = outputs[:, :, None]
    elif tree.slopes is None:
        means = np.nan if summaries is None else summaries.means
        arrays.value = np.where(is_split, means, values)[:, None, None]
    if summaries is not None:
        arrays.n_node_samples, arrays.weighted_n_node_samples = summaries.counts, summaries.masses
        arrays.impurity = summaries.squares / summaries.masses
    return arrays


def paths(nodes: Nodes, ends: np.ndarray) -> Any:
    """A sparse row for each of `ends`, which marks the nodes from the root to it."""
    places = paths_to(nodes.splits, ends)
    return sparse.csr_matrix((np.ones(len(places[0]), dtype=np.intp), places), (len(ends), len(nodes.splits)))
