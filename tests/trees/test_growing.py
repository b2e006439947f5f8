"""Each way of filling a node's histograms grows the tree that scikit-learn does."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

from regresso.trees import binning, growing
from regresso.trees.limits import Limits, Targets
from regresso.trees.nodes import join

RNG = np.random.default_rng(0)
X = RNG.integers(1, 5, (500, 20)) * (RNG.random((500, 20)) < 0.05) * 1.0
y = X @ RNG.normal(size=20) + RNG.normal(size=500)
DENSE = (binning, "SPARSE_SHARE", 0.01)


@pytest.mark.parametrize(
    ("changes", "way"),
    [
        ([], "entries"),
        ([DENSE], "subtraction"),
        ([(binning, "LEAST_SPARSE_COLUMNS", 21)], "subtraction"),
        ([(growing, "MOST_ENTRIES_PER_TRY", 0.01)], "subtraction"),
        ([DENSE, (growing, "MOST_HISTOGRAM_BYTES", 1_000)], "rows"),
        ([DENSE, (growing, "LEAST_CELLS_PER_BIN", 1_000)], "rows"),
    ],
)
def test_every_way_to_a_histogram_gives_the_same_tree(monkeypatch, changes, way):
    for change in changes:
        monkeypatch.setattr(*change)
    weights = np.ones(len(y))
    grower = growing.Grower(binning.bin_columns(X, weights, None, 100), Limits(max_leaves=10))
    assert (grower.is_sparse, grower.subtracts) == (way == "entries", way == "subtraction")
    found = join(X.shape[1], [grower.grow(y, weights).arrays]).walk(X)[0]
    expected = DecisionTreeRegressor(max_leaf_nodes=10, random_state=0).fit(X, y).predict(X)
    np.testing.assert_allclose(found, expected, atol=1e-10)


@pytest.mark.parametrize("n_rows", [2, 4, 23])
def test_folds_hold_each_row_of_positive_weight_once(n_rows):
    weights = np.tile([0.0, 2.0], n_rows)
    folds = Targets.of(X[: 2 * n_rows], y[: 2 * n_rows], weights).folds(seed=1)
    assert len(folds) == min(n_rows, 5)
    assert sorted(np.concatenate(folds)) == np.flatnonzero(weights).tolist()
