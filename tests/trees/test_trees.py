"""Single trees, against an exhaustive search, scikit-learn and ridge regression."""

from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor

from regresso import DataError, RegressoError, TreeRegressor
from regresso.trees.binning import bin_columns
from regresso.trees.pruning import errors_by_price
from regresso.trees.tree import fit_tree


@pytest.mark.parametrize("missing", [0.0, 0.2])
@pytest.mark.parametrize(
    "settings",
    [
        {"max_depth": 3},
        {"max_leaf_nodes": 4},
        {"max_leaf_nodes": 12},
        {"min_samples_leaf": 0.05},
        {"min_samples_split": 70},
        {"min_weight_fraction_leaf": 0.08},
        {"min_impurity_decrease": 0.05},
        {"ccp_alpha": 0.05},
    ],
    ids=str,
)
def test_matches_scikit_learn(settings, missing):
    rng = np.random.default_rng(0)
    X, weights = rng.integers(200, size=(400, 4)) / 64, 0.5 + rng.random(400)
    y = 3 * np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + rng.normal(size=400)
    X[rng.random(X.shape) < missing] = np.nan
    ours, theirs = (cls(**settings).fit(X, y, weights) for cls in (TreeRegressor, DecisionTreeRegressor))
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-10)
    assert (ours.get_n_leaves(), ours.get_depth()) == (theirs.get_n_leaves(), theirs.get_depth())
    assert (ours.decision_path(X).sum(axis=1) == theirs.decision_path(X).sum(axis=1)).all()
    for name in ("value", "impurity", "n_node_samples", "weighted_n_node_samples"):
        found, expected = (np.sort(getattr(model.tree_, name).ravel()) for model in (ours, theirs))
        np.testing.assert_allclose(found, expected, atol=1e-10)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_levels_are_divided_as_well_as_by_trying_every_subset(seed):
    rng = np.random.default_rng(seed)
    codes = rng.integers(7, size=120)
    y, X = rng.normal(size=7)[codes] + rng.normal(size=120), np.where(codes == 3, np.nan, 40 * codes)[:, None]
    sides = (np.array([False, *side])[codes] for side in product([False, True], repeat=6) if any(side))
    least = min(side.sum() * y[side].var() + (~side).sum() * y[~side].var() for side in sides)
    model = TreeRegressor(max_depth=1, categorical_features=[0]).fit(X, y)
    assert np.sum((model.predict(X) - y) ** 2) == pytest.approx(least)


def test_a_full_tree_recalls_thousands_of_levels_and_places_new_ones():
    rng = np.random.default_rng(1)
    X, effects = rng.integers(3000, size=(9000, 1)), rng.normal(size=3000)
    model = TreeRegressor(categorical_features=[True]).fit(X, effects[X[:, 0]])
    assert model.predict(X) == pytest.approx(effects[X[:, 0]])
    assert np.ptp(model.model_.predict(np.array([[-1.0], [1e12], [0.5]]))) == 0


def test_timestamps_and_extreme_scales_are_split_exactly():
    step = 1.0 * (np.arange(50) >= 20)
    for x, size in product([1.7e15 + np.arange(50), np.arange(50) * 1e-300], [1e-200, 1e200]):
        model = TreeRegressor().fit(x[:, None], step * size)
        assert model.get_n_leaves() == 2
        assert model.predict(x[:, None]) / size == pytest.approx(step)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_rules_name_columns_and_levels(frame):
    table = {"town": ["Ely", "Rye", "Hay", "Hay", "Hay", "Hay"], "area": [1.0, 1.0, 1.0, 1.0, 3.0, None]}
    model = TreeRegressor().fit(frame(table), [20, 20, 1, 1, 5, 5])
    assert model.rules(["town", "area"], "price").split("\n") == [
        "if town in {Ely, Rye}:",
        "    price = 20",
        "elif area <= 2:",
        "    price = 1",
        "else:",
        "    price = 5",
    ]
    assert model.predict(frame({"town": ["Rye", "York", None], "area": [9.0, 1.0, 9.0]})) == pytest.approx(
        [20, 1, 5]
    )


def noisy_steps(seed, n):
    rng = np.random.default_rng(seed)
    X = rng.integers(60, size=(n, 3)) / 4
    return X, X[:, 0] // 4 + rng.normal(size=n), 0.5 + 3 * rng.random(n)


def test_following_the_arrays_of_tree_gives_the_path_and_the_prediction():
    X, y, _ = noisy_steps(0, 80)
    X[::7, 0] = np.nan
    model = TreeRegressor().fit(X[:9], y[:9])
    assert model.tree_.n_node_samples[0] == 9
    tree = model.fit(X, y).tree_
    for x, marks, prediction in zip(X, model.decision_path(X).toarray(), model.predict(X)):
        path = [0]
        while tree.children_left[at := path[-1]] != -1:
            value = x[tree.feature[at]]
            goes_left = tree.missing_go_to_left[at] if np.isnan(value) else value <= tree.threshold[at]
            path.append((tree.children_left if goes_left else tree.children_right)[at])
        assert np.flatnonzero(marks).tolist() == path
        assert tree.value[at, 0, 0] == prediction


def test_the_pruning_path_is_scikit_learns_and_each_step_prunes():
    data = noisy_steps(1, 200)
    ours, theirs = (
        cls(min_samples_leaf=4).cost_complexity_pruning_path(*data)
        for cls in (TreeRegressor, DecisionTreeRegressor)
    )
    np.testing.assert_allclose(ours.ccp_alphas, theirs.ccp_alphas, atol=1e-12)
    np.testing.assert_allclose(ours.impurities, theirs.impurities)
    X, y, weights = data
    for price, impurity in zip(ours.ccp_alphas, ours.impurities):
        model = TreeRegressor(min_samples_leaf=4, ccp_alpha=price).fit(*data)
        assert np.average((model.predict(X) - y) ** 2, weights=weights) == pytest.approx(impurity)


def test_errors_at_every_price_are_those_of_pruning_at_each():
    (X, y, _), (new, truth, weights) = noisy_steps(2, 300), noisy_steps(3, 100)
    whole, prices = TreeRegressor().fit(X, y), np.geomspace(2, 1e-4, 12)
    found = errors_by_price(
        whole.model_.nodes.splits, whole._summaries, 300 * prices, whole.apply(new), truth, weights
    )
    expected = [
        weights @ (TreeRegressor(ccp_alpha=price).fit(X, y).predict(new) - truth) ** 2 for price in prices
    ]
    np.testing.assert_allclose(found + weights @ truth**2, expected)


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
@pytest.mark.parametrize("settings", [{}, {"ccp_alpha": "cv"}, {"leaf": "linear"}], ids=str)
def test_sparse_equals_dense(form, settings):
    X, y, weights = noisy_steps(4, 100)
    X[X < 8], weights[::9], model = 0, 0, TreeRegressor(random_state=0, **settings)
    assert model.fit(form(X), y, weights).predict(form(X)) == pytest.approx(
        model.fit(X, y, weights).predict(X)
    )


@pytest.mark.parametrize("settings", [{"min_samples_leaf": 6}, {"max_leaf_nodes": 9}], ids=str)
def test_mostly_constant_columns_match_scikit_learn(settings):
    rng = np.random.default_rng(6)
    X, weights = (
        rng.integers(-9, 9, (600, 30)) * (rng.random((600, 30)) < 0.07) + np.arange(30.0),
        rng.random(600),
    )
    y = np.abs(X - np.arange(30)) @ rng.normal(size=30) + rng.normal(size=600)
    X[::40, 3], weights[::13] = np.nan, 0.0
    assert bin_columns(X, weights, None, 100).entries
    ours, theirs = (cls(**settings).fit(X, y, weights) for cls in (TreeRegressor, DecisionTreeRegressor))
    np.testing.assert_allclose(ours.predict(X[weights > 0]), theirs.predict(X[weights > 0]), atol=1e-10)


@pytest.mark.parametrize("max_bins", [2, 100, 9000])
def test_any_number_of_bins_holds_the_rows_that_its_thresholds_say(max_bins):
    rng = np.random.default_rng(5)
    X = rng.lognormal(size=(8000, 2))
    y = np.sin(X[:, 0]) + rng.normal(size=8000)
    X[::11, 1] = np.nan
    model = TreeRegressor(max_bins=max_bins).fit(X, y)
    is_leaf = model.tree_.children_left < 0
    assert (np.bincount(model.apply(X))[is_leaf] == model.tree_.n_node_samples[is_leaf]).all()
    assert model.get_n_leaves() <= max_bins * (max_bins + 1)
    assert (model.get_n_leaves() == 8000) == (max_bins == 9000)


def test_a_default_tree_grows_until_its_leaves_are_pure():
    X, y = np.random.default_rng(0).normal(size=(2, 5000, 1))
    np.testing.assert_allclose(TreeRegressor().fit(X, y[:, 0]).predict(X), y[:, 0], atol=1e-14)
    x = np.arange(100_000.0)
    tree = TreeRegressor().fit(x[:, None], x > 70_030).tree_
    assert (tree.node_count, tree.threshold[0]) == (3, 70_030.5)


@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error", "poisson"])
def test_columns_of_thousands_of_values_are_split_as_by_sorting(criterion):
    rng = np.random.default_rng(3)
    X, weights = rng.integers([40, 3000, 10**6], size=(5000, 3)) / 1.0, 0.5 + rng.random(5000)
    y = np.sin(X / X.std(axis=0)).sum(axis=1) + 3 + rng.exponential(size=5000)
    settings = {
        "criterion": criterion,
        "max_depth": 3 if criterion == "absolute_error" else None,
        "min_samples_leaf": 12,
    }
    ours, theirs = (cls(**settings).fit(X, y, weights) for cls in (TreeRegressor, DecisionTreeRegressor))
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-10)


def test_cross_validation_prunes_the_noise():
    rng = np.random.default_rng(2)
    X = rng.random((1500, 4))
    model = fit_tree(X, 2.0 * (X[:, 0] > 0.5) + (X[:, 1] > 0.3) + 0.5 * rng.normal(size=1500))
    assert 4 <= model.n_leaves <= 6


def test_one_linear_leaf_is_ridge_on_standardised_columns():
    rng = np.random.default_rng(3)
    X = rng.normal(size=(200, 3))
    y, standard = X @ [1, 2, 3] + rng.normal(size=200), (X - X.mean(axis=0)) / X.std(axis=0)
    model = TreeRegressor(leaf="linear", alpha=2.0).fit(X * [1e-6, 1, 1e6], y)
    assert model.get_n_leaves() == 1
    assert model.predict(X * [1e-6, 1, 1e6]) == pytest.approx(Ridge(2.0).fit(standard, y).predict(standard))


@pytest.mark.parametrize("kind", ["kink", "level", "missing"])
def test_linear_leaves_find_where_a_slope_changes(kind):
    rng = np.random.default_rng(4)
    X = rng.normal(size=(800, 8))
    if kind == "level":
        X[:, 5] = rng.integers(6, size=800)
    elif kind == "missing":
        X[::3, 5] = np.nan
    side = {"kink": X[:, 0] > 0.3, "level": X[:, 5] % 2 == 1, "missing": np.isnan(X[:, 5])}[kind]
    y = np.where(side, 2, -1) * (X[:, 0] - 0.3)
    model = TreeRegressor(leaf="linear", alpha=0.0, categorical_features=[5] * (kind == "level")).fit(X, y)
    assert model.get_n_leaves() == 2
    np.testing.assert_allclose(model.predict(X), y, atol=1e-6)
    assert "+ 2 * x0" in model.rules()


def test_bad_input_is_named():
    with pytest.raises(DataError, match="infinity"):
        TreeRegressor().fit([[1], [np.inf]], [1, 2])
    with pytest.raises(DataError, match="whole-number codes"):
        fit_tree(np.array([[0.5], [1e9]]), np.ones(2), categorical=np.array([True]))
    with pytest.raises(DataError, match="at most 2,000,000,000 cells"):
        TreeRegressor().fit(sparse.eye_array(50_000, format="csr"), np.ones(50_000))
    with pytest.raises(RegressoError, match="max_features"):
        TreeRegressor(max_features=1.5).fit([[1], [2]], [1, 2])
