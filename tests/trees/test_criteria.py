"""Several targets, and the absolute and Poisson criteria, against scikit-learn and exhaustive searches."""

import pickle
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import xlogy
from sklearn import ensemble, tree

from regresso import DataError, DecisionTreeRegressor, RandomForestRegressor, RegressoError
from regresso.trees.criteria import CRITERIA
from regresso.trees.pruning import errors_by_price

KINDS = [("squared_error", 3), ("absolute_error", 1), ("absolute_error", 2), ("poisson", 1), ("poisson", 2)]
every_kind = pytest.mark.parametrize(("criterion", "n_targets"), KINDS)


def table(n_targets, n=300, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.integers(200, size=(n, 4)) / 64
    y = rng.gamma(4, np.exp(np.sin(X @ rng.normal(size=(4, n_targets))))) * (rng.random((n, n_targets)) < 0.9)
    return X, y[:, 0] if n_targets == 1 else y, 0.5 + rng.random(n)


def loss(criterion, y, predictions):
    if criterion == "poisson":
        return xlogy(y, y / predictions) - y + predictions
    return np.abs(y - predictions) ** (2 if criterion == "squared_error" else 1)


def assert_same_tree(ours, theirs, X):
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-10)
    assert ours.tree_.value.shape == theirs.tree_.value.shape
    for name in ("value", "impurity", "n_node_samples", "weighted_n_node_samples"):
        assert_allclose(
            *(np.sort(getattr(model.tree_, name).ravel()) for model in (ours, theirs)), atol=1e-10
        )


@every_kind
@pytest.mark.parametrize("missing", [0.0, 0.2])
@pytest.mark.parametrize(
    "settings",
    [
        {"max_depth": 3},
        {"max_leaf_nodes": 9},
        {"min_samples_leaf": 15},
        {"min_weight_fraction_leaf": 0.08},
        {"min_impurity_decrease": 0.02, "min_samples_leaf": 5},
        {"ccp_alpha": 0.03, "min_samples_leaf": 5},
    ],
    ids=str,
)
def test_matches_scikit_learn(criterion, n_targets, missing, settings):
    X, y, weights = table(n_targets)
    X[np.random.default_rng(1).random(X.shape) < missing] = np.nan
    weights[::17] = 0
    ours, theirs = (
        cls(criterion=criterion, random_state=0, **settings).fit(X, y, weights)
        for cls in (DecisionTreeRegressor, tree.DecisionTreeRegressor)
    )
    assert_same_tree(pickle.loads(pickle.dumps(ours)), theirs, X[weights > 0])
    assert ours.n_outputs_ == n_targets


@every_kind
@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix])
def test_sparse_input_matches_scikit_learn(criterion, n_targets, form):
    _, y, weights = table(n_targets)
    rng = np.random.default_rng(2)
    X = form(rng.integers(-9, 9, (300, 20)) * (rng.random((300, 20)) < 0.08) * 1.0)
    ours, theirs = (
        cls(criterion=criterion, min_samples_leaf=6).fit(X, y, weights)
        for cls in (DecisionTreeRegressor, tree.DecisionTreeRegressor)
    )
    assert_same_tree(ours, theirs, X)


@pytest.mark.parametrize("seed", range(20))
def test_tied_targets_and_weights_give_the_least_absolute_error_and_the_usual_median(seed):
    rng = np.random.default_rng(seed)
    x, y, times = rng.integers(6, size=14), rng.integers(5, size=14), rng.integers(1, 2 + 9 * (seed % 2), 14)
    model = DecisionTreeRegressor(criterion="absolute_error", max_depth=1).fit(x[:, None], y, times)
    x, y = x.repeat(times), y.repeat(times)

    def medians(left):
        return np.where(left, np.median(y[left]), np.median(y[~left]))

    assert_array_equal(model.predict(x[:, None]), medians(x <= model.tree_.threshold[0]))
    least = min(np.abs(y - medians(x <= cut)).sum() for cut in np.unique(x)[:-1])
    assert np.abs(y - model.predict(x[:, None])).sum() == least


@pytest.mark.parametrize("criterion", ["absolute_error", "poisson"])
def test_monotone_trees_match_scikit_learn_and_forests_keep_the_order(criterion):
    X, y, weights = table(1)
    y += 2 * X[:, 0] + 2 * (4 - X[:, 1])
    settings = {"criterion": criterion, "monotonic_cst": [1, -1, 0, 0], "min_samples_leaf": 8}
    ours, theirs = (
        cls(**settings).fit(X, y, weights) for cls in (DecisionTreeRegressor, tree.DecisionTreeRegressor)
    )
    assert_same_tree(ours, theirs, X)
    X[::7, 0] = X[::5, 2] = np.nan
    forest = RandomForestRegressor(5, **settings | {"min_samples_leaf": 1}, random_state=0).fit(X, y)
    steps = [forest.predict(np.c_[np.full(len(X), x), X[:, 1:]]) for x in np.linspace(-1, 4, 30)]
    assert (np.diff(steps, axis=0) >= 0).all() and (steps[-1] > steps[0]).all()


@every_kind
def test_levels_are_divided_as_well_as_by_trying_every_subset(criterion, n_targets):
    rng = np.random.default_rng(3)
    codes = rng.integers(6, size=150)
    y = rng.uniform(1, 2, (150, n_targets))
    y[:, -1] += np.array([9, 0, 30, 1, 33, 4])[codes]
    centre = np.median if criterion == "absolute_error" else np.mean
    sides = (np.array([False, *side])[codes] for side in product([False, True], repeat=5) if any(side))
    least = min(
        sum(loss(criterion, y[s], centre(y[s], axis=0)).sum() for s in (side, ~side)) for side in sides
    )
    model = DecisionTreeRegressor(criterion=criterion, max_depth=1, categorical_features=[0])
    predictions = model.fit(codes[:, None], y).predict(codes[:, None]).reshape(y.shape)
    assert loss(criterion, y, predictions).sum() == pytest.approx(least)


@every_kind
def test_pruning_follows_the_criterion(criterion, n_targets):
    X, y, weights = table(n_targets)
    settings = {"criterion": criterion, "min_samples_leaf": 10}
    ours, theirs = (
        cls(**settings).cost_complexity_pruning_path(X, y, weights)
        for cls in (DecisionTreeRegressor, tree.DecisionTreeRegressor)
    )
    assert_allclose(ours.ccp_alphas, theirs.ccp_alphas, atol=1e-12)
    assert_allclose(ours.impurities, theirs.impurities)

    (new, truth, trust), prices = table(n_targets, 50, seed=1), np.geomspace(1, 1e-3, 6)
    whole = DecisionTreeRegressor(**settings).fit(X, y)
    tested = whole.apply(new), truth, trust, CRITERIA[criterion]
    found = errors_by_price(whole.model_.nodes.splits, whole._summaries, len(X) * prices, *tested)
    pruned = (DecisionTreeRegressor(**settings, ccp_alpha=price).fit(X, y) for price in prices)
    assert_allclose(found, [np.mean(trust @ loss(criterion, truth, model.predict(new))) for model in pruned])

    noise = np.random.default_rng(0).normal(size=y.shape)
    pruned = DecisionTreeRegressor(**settings, ccp_alpha="cv", random_state=0)
    assert pruned.fit(X, (noise.T + 10 + 5 * (X[:, 0] > 1.5)).T).get_n_leaves() == 2


@every_kind
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_a_full_tree_recalls_its_targets_in_any_units(criterion, n_targets, unit):
    X, y, _ = table(n_targets, 60)
    assert_allclose(
        DecisionTreeRegressor(criterion=criterion).fit(X, (y + 1) * unit).predict(X) / unit, y + 1
    )


@every_kind
def test_forests_are_the_mean_of_their_trees_and_as_good_as_scikit_learns(criterion, n_targets):
    X, y, weights = table(n_targets)
    ours, theirs = (
        cls(30, criterion=criterion, min_samples_leaf=5, oob_score=True, random_state=0).fit(X, y, weights)
        for cls in (RandomForestRegressor, ensemble.RandomForestRegressor)
    )
    each = np.array([one.predict(X) for one in ours.estimators_])
    assert_allclose(pickle.loads(pickle.dumps(ours)).predict(sparse.csr_array(X)), each.mean(axis=0))
    is_out = np.unpackbits(ours._fit.in_bag, axis=1, count=len(X)) == 0
    assert_allclose(ours.oob_prediction_.T, (each.T * is_out.T).sum(axis=-1) / is_out.sum(axis=0))
    errors = [np.abs(y - model.oob_prediction_).mean() for model in (ours, theirs)]
    assert errors[0] < 1.05 * errors[1]


def test_cuts_that_gain_nothing_are_even():
    x = np.arange(1000.0)[:, None]
    y = 1.0 * (np.arange(1000) % 100 == 50)
    model = DecisionTreeRegressor(criterion="absolute_error").fit(x, y)
    assert_array_equal(model.predict(x), y)
    assert model.get_depth() < 20


def test_a_poisson_leaf_is_never_zero():
    X, _, _ = table(1)
    y = 1.0 * (np.arange(len(X)) % 40 == 0)
    assert DecisionTreeRegressor(criterion="poisson").fit(X, y).predict(X).min() > 0
    one_count = np.arange(len(X)) == 0
    assert DecisionTreeRegressor(criterion="poisson", ccp_alpha="cv").fit(X, one_count).get_n_leaves() == 1
    assert (
        RandomForestRegressor(9, criterion="poisson", random_state=0).fit(X, one_count).predict(X).min() > 0
    )


def test_what_cannot_apply_is_refused():
    X, y, _ = table(2, 20)
    for bad in (y - 1, y * [1, 0]):
        with pytest.raises(DataError, match="poisson"):
            RandomForestRegressor(criterion="poisson").fit(X, bad)
    for settings, targets, message in [
        ({"monotonic_cst": [1, 0, 0, 0]}, y, "one target"),
        ({"leaf": "linear"}, y, "one target"),
        ({"leaf": "linear", "criterion": "poisson"}, y[:, 0], "squared error"),
        ({"criterion": "gini"}, y, "criterion"),
        ({"splitter": "random"}, y, "splitter"),
    ]:
        with pytest.raises(RegressoError, match=message):
            DecisionTreeRegressor(**settings).fit(X, targets)
    assert DecisionTreeRegressor().fit(X, y[:, :1]).predict(X).shape == (20,)
