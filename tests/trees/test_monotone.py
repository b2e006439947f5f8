"""`monotonic_cst` holds on dense grids, costs no accuracy beside scikit-learn, and is never ignored."""

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

from regresso import ForestRegressor, TreeRegressor
from regresso.errors import RegressoError
from regresso.trees.boosting import fit_boosting
from regresso.trees.forest import fit_forest
from regresso.trees.tree import fit_tree

SIGNS = np.array([1, -1, 0, 0])
IS_LEVELS = np.array([False, False, False, True])
BOTH = {"monotonic_cst": SIGNS, "categorical_features": IS_LEVELS, "random_state": 0}
PLAIN = {"monotonic_cst": SIGNS, "categorical": IS_LEVELS}
FITS = {
    "tree": lambda *data: TreeRegressor(**BOTH).fit(*data),
    "best first": lambda *data: TreeRegressor(max_leaf_nodes=25, max_bins=16, **BOTH).fit(*data),
    "pruned": lambda *data: TreeRegressor(ccp_alpha=0.003, **BOTH).fit(*data),
    "forest": lambda *data: ForestRegressor(8, max_features=2, **BOTH).fit(*data),
    "tuned tree": lambda *data: fit_tree(*data, **PLAIN),
    "tuned forest": lambda *data: fit_forest(*data, **PLAIN),
    "boosting": lambda *data: fit_boosting(*data, rounds=20, rate=0.2, **PLAIN),
}


def wavy(n, seed):
    """The truth breaks both constraints, and every column has gaps."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.uniform(-2, 2, (n, 3)), rng.integers(9, size=n)])
    y = X[:, 0] * (1 + X[:, 2]) + np.sin(4 * X[:, 0]) - X[:, 1] + np.cos(3 * X[:, 1]) * (X[:, 3] % 3)
    X[rng.random(X.shape) < 0.1] = np.nan
    return X, y + 3 * np.isnan(X[:, 0]) + rng.normal(size=n), rng.exponential(size=n) * (rng.random(n) < 0.9)


def steps(model, rows, column):
    """The changes in each row's prediction along a grid that runs far past the training range."""
    grid = np.r_[-1e300, np.linspace(-2.5, 2.5, 200), 1e300]
    varied = rows.repeat(len(grid), axis=0)
    varied[:, column] = np.tile(grid, len(rows))
    return np.diff(model.predict(varied).reshape(len(rows), -1))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", FITS)
def test_predictions_keep_their_order_everywhere(name, seed):
    model, rows = FITS[name](*wavy(400, seed)), wavy(60, 9)[0]
    rows[:5, 3], rows[5:10, 2] = 20, 50
    for column in (0, 1):
        moves = SIGNS[column] * steps(model, rows, column)
        assert moves.min() == 0 < moves.max()


def test_order_holds_for_a_sparse_table():
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (600, 20)) * (rng.random((600, 20)) < 0.08)
    y = X[:, 0] + 2 * np.sin(4 * X[:, 0]) + X[:, 1] + rng.normal(size=600)
    model = ForestRegressor(5, monotonic_cst=[1] + [0] * 19, random_state=0).fit(sparse.csr_matrix(X), y)
    assert steps(model, X[:40], 0).min() == 0


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("gap", [-9.0, 9.0])
def test_missing_values_are_free_of_the_order(sign, gap):
    X, y = np.array([[1.0], [2], [3], [np.nan]]), np.array([sign, 2 * sign, 3 * sign, gap])
    np.testing.assert_allclose(TreeRegressor(monotonic_cst=[sign]).fit(X, y).predict(X), y)


def test_pruning_path_gives_the_errors_of_the_bounded_trees():
    X, y, weights = wavy(200, 3)
    path = TreeRegressor(**BOTH).cost_complexity_pruning_path(X, y, weights)
    for price, impurity in list(zip(path.ccp_alphas, path.impurities))[::7]:
        tree = TreeRegressor(ccp_alpha=price, **BOTH).fit(X, y, weights)
        assert np.average((tree.predict(X) - y) ** 2, weights=weights) == pytest.approx(impurity)


def test_accuracy_matches_scikit_learn():
    rng = np.random.default_rng(0)
    X, new = rng.uniform(-2, 2, (2, 1000, 4))
    truth, wanted = (np.exp(Z[:, 0]) - Z[:, 1] * (2 + Z[:, 2]) + np.sin(2 * Z[:, 3]) for Z in (X, new))
    y, shared = (
        truth + rng.normal(size=1000),
        {"monotonic_cst": SIGNS, "min_samples_leaf": 5, "random_state": 0},
    )
    pairs = [
        (TreeRegressor(**shared).fit(X, y), DecisionTreeRegressor(**shared)),
        (ForestRegressor(15, **shared).fit(X, y), RandomForestRegressor(15, **shared)),
        (
            fit_boosting(X, y, monotonic_cst=SIGNS, rounds=40, rate=0.1, min_leaf=5),
            HistGradientBoostingRegressor(max_iter=40, **shared),
        ),
    ]
    for ours, theirs in pairs:
        assert np.std(ours.predict(new) - wanted) < 1.05 * np.std(theirs.fit(X, y).predict(new) - wanted)


def test_names_mean_positions_and_zeros_mean_nothing():
    X, y, _ = wavy(200, 0)
    frame = pl.DataFrame(X, schema=list("abcd"))

    def fitted(signs):
        return TreeRegressor(monotonic_cst=signs).fit(frame, y).predict(frame)

    np.testing.assert_array_equal(fitted({"b": -1, "a": 1}), fitted(SIGNS))
    np.testing.assert_array_equal(fitted([0, 0, 0, 0]), fitted(None))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"monotonic_cst": [1]}, "each of the 2 columns"),
        ({"monotonic_cst": [0.5, 0]}, "-1, 0 or 1"),
        ({"monotonic_cst": {"area": "up"}}, "-1, 0 or 1"),
        ({"monotonic_cst": {"aera": 1}}, "no column `aera`.*area"),
        ({"monotonic_cst": {"town": 1}}, "no order"),
        ({"monotonic_cst": [1, 0], "leaf": "linear"}, "Linear leaves"),
    ],
)
def test_a_constraint_that_cannot_be_kept_is_refused(settings, message):
    with pytest.raises(RegressoError, match=message):
        TreeRegressor(**settings).fit(pl.DataFrame({"area": [1.0, 2, 3], "town": list("aba")}), [1, 2, 3])
