"""Forests, boosting and blends."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.tree import DecisionTreeRegressor
from threadpoolctl import threadpool_limits

from benchmarks.trees import friedman
from regresso import BlendRegressor, ForestRegressor, KNeighborsRegressor, RegressoError, Ridge, TreeRegressor
from regresso.linear.blending import blend_weights
from regresso.trees import boosting
from regresso.trees.binning import bin_columns
from regresso.trees.boosting import fit_boosting
from regresso.trees.forest import fit_forest, grow_forest
from regresso.trees.limits import Limits
from regresso.trees.nodes import join
from regresso.trees.residual_trees import ResidualGrower, Table
from regresso.validation.folds import make_folds

RNG = np.random.default_rng(0)
(X, y), (NEW, TRUTH) = friedman(RNG, 2500, 8), friedman(RNG, 4000, 8)


def error(model, new=NEW):
    return np.sqrt(np.mean((model.predict(new) - TRUTH) ** 2))


def test_forest_is_as_accurate_as_scikit_learns_and_knows_its_error():
    settings = {"min_samples_leaf": 5, "max_features": 0.4, "random_state": 0, "oob_score": True}
    ours, theirs = (cls(**settings).fit(X, y) for cls in (ForestRegressor, RandomForestRegressor))
    assert error(ours) < 1.02 * error(theirs)
    assert ours.oob_error_ == pytest.approx(error(ours), rel=0.06)
    assert ours.oob_score_ == pytest.approx(theirs.oob_score_, abs=0.01)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=0.02)
    assert error(fit_forest(X, y)) < error(theirs)


def test_out_of_bag_predictions_come_from_the_trees_that_did_not_draw_the_row():
    one, two = (grow_forest(X, y, limits=Limits(min_leaf=3), n_trees=count) for count in (1, 2))
    trees = np.array([one.forest.predict(X), 2 * two.forest.predict(X) - one.forest.predict(X)])
    unseen = 1 - np.unpackbits(two.in_bag, axis=1, count=len(X))
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(two.out_of_bag(X), (trees * unseen).sum(axis=0) / unseen.sum(axis=0))
    assert unseen.mean() == pytest.approx(np.exp(-1), abs=0.02)


def test_no_column_is_favoured_for_coming_first():
    copies = np.tile(X[:200, 3:4], 3)
    forest = ForestRegressor(30, random_state=0).fit(copies, y[:200])
    used = np.concatenate([tree.tree_.feature for tree in forest.estimators_])
    assert np.bincount(used[used >= 0]) / np.sum(used >= 0) == pytest.approx(1 / 3, abs=0.03)


def test_a_forest_is_the_mean_of_its_estimators():
    labelled = np.column_stack([X[:300], 20 * X[:300, 3] // 1])
    forest = ForestRegressor(2, categorical_features=[8], max_depth=5, random_state=0).fit(labelled, y[:300])
    assert len(forest.estimators_) == 2
    trees = forest.set_params(n_estimators=5).fit(labelled, y[:300]).estimators_
    assert [tree.get_depth() for tree in trees] == [5] * 5
    assert np.mean([tree.predict(labelled) for tree in trees], axis=0) == pytest.approx(
        forest.predict(labelled)
    )
    marks, starts = forest.decision_path(labelled)
    assert np.take_along_axis(marks.toarray(), forest.apply(labelled) + starts[:-1], axis=1).all()
    assert np.ptp(forest.set_params(ccp_alpha=100.0).fit(labelled, y[:300]).predict(labelled)) == 0


def test_a_forests_trees_describe_their_nodes():
    forest = (
        ForestRegressor(1, max_depth=3, random_state=0, warm_start=True).fit(X, y).set_params(n_estimators=2)
    )
    assert list(forest.fit(X, y)) == forest.estimators_
    assert (forest[1].tree_.weighted_n_node_samples[0], forest[1].tree_.n_node_samples[0]) == pytest.approx(
        (len(y), (1 - np.exp(-1)) * len(y)), rel=0.03
    )
    tree = forest.set_params(bootstrap=False, warm_start=False).fit(X, y)[1]
    for node, rows in enumerate(tree.decision_path(X).toarray().T > 0):
        found = tree.tree_.n_node_samples[node], tree.tree_.value[node, 0, 0], tree.tree_.impurity[node]
        assert found == pytest.approx((rows.sum(), y[rows].mean(), y[rows].var()))


def test_forests_can_be_merged_through_their_estimators():
    one, other = (ForestRegressor(2, max_depth=3, warm_start=True).fit(X, target) for target in (y, -2 * y))
    expected = (one.predict(X) + other.predict(X)) / 2
    one.estimators_ += other.estimators_
    np.testing.assert_allclose(one.predict(X), expected, atol=1e-12)
    assert one.decision_path(X)[0].shape[1] == one.decision_path(X)[1][len(one)]
    with pytest.raises(RegressoError, match="have been changed"):
        one.set_params(n_estimators=5).fit(X, y)


def test_a_sparse_forest_equals_a_dense_one():
    dense, forest = X[:300] * (X[:300] > 0.6), ForestRegressor(30, oob_score=True, random_state=0)
    expected = forest.fit(dense, y[:300]).oob_prediction_
    np.testing.assert_array_equal(forest.fit(sparse.csc_array(dense), y[:300]).oob_prediction_, expected)


def test_results_do_not_depend_on_threads_or_storage(monkeypatch):
    monkeypatch.setattr("regresso.trees.residual_trees.CELL_COST", 100)

    def predictions(X):
        forest = ForestRegressor(9, max_features=3, random_state=5).fit(X, TRUTH)
        return forest.predict(NEW), fit_boosting(np.tile(X, 2), TRUTH, seed=5, rounds=9).predict(
            np.tile(NEW, 2)
        )

    with threadpool_limits(1):
        alone = predictions(np.asfortranarray(NEW))
    np.testing.assert_array_equal(predictions(NEW), alone)


def test_rows_of_weight_zero_are_as_if_deleted():
    kept = np.arange(len(y)) % 3 > 0
    model = ForestRegressor(5, random_state=0)
    weighted = model.fit(X, np.where(kept, y, 1e9), sample_weight=kept).predict(NEW)
    np.testing.assert_allclose(weighted, model.fit(X[kept], y[kept]).predict(NEW))


def test_a_useless_column_of_many_levels_does_little_harm():
    rng = np.random.default_rng(1)
    wide, new = (np.column_stack([part, rng.integers(1000, size=len(part))]) for part in (X, NEW))
    mask = np.arange(9) == 8
    forest = ForestRegressor(40, min_samples_leaf=3, random_state=0)
    plain = error(forest.fit(X, y))
    assert error(forest.set_params(categorical_features=mask).fit(wide, y), new) < 1.1 * plain
    assert error(fit_boosting(wide, y, categorical=mask), new) < 1.1 * error(fit_boosting(X, y))


def test_boosting_at_a_large_rate_is_trees_on_residuals():
    coarse, expected = (X * 50).round(), np.full(len(y), y.mean())
    for _ in range(4):
        tree = DecisionTreeRegressor(max_leaf_nodes=6, min_samples_leaf=10).fit(coarse, y - expected)
        expected += 0.5 * tree.predict(coarse)
    model = fit_boosting(coarse, y, rounds=4, rate=0.5, leaves=6, min_leaf=10, row_share=1, column_share=1)
    np.testing.assert_allclose(model.predict(coarse), expected)


def test_boosting_stops_early_and_is_accurate():
    assert error(fit_boosting(X, y)) < 1.02 * error(
        HistGradientBoostingRegressor(learning_rate=0.05, max_iter=250).fit(X, y)
    )
    noise = np.random.default_rng(2).normal(size=len(y))
    assert fit_boosting(X, noise, validation=np.arange(800)).rounds < 20
    assert fit_boosting(X, 0 * y + 3).predict(NEW[:2]) == pytest.approx(3)


@pytest.mark.parametrize("seed", range(5))
def test_blend_weights_meet_the_optimality_conditions(seed):
    rng = np.random.default_rng(seed)
    weights, errors = rng.random(len(y)), rng.normal(size=(len(y), 3)) @ (rng.normal(size=(3, 6)) + 1)
    errors += 0.3 * rng.normal(size=errors.shape)
    shares = blend_weights(y[:, None] + errors, y, weights)
    slopes = errors.T @ (weights * (errors @ shares))
    assert shares.min() >= 0 and shares.sum() == pytest.approx(1)
    assert slopes[shares > 0] == pytest.approx(slopes.min())
    assert blend_weights(np.column_stack([y + 1, y]), y).tolist() == [0, 1]


def test_blend_is_fitted_out_of_fold_and_beats_its_members():
    members = [("ridge", Ridge()), ("tree", TreeRegressor()), ("near", KNeighborsRegressor())]
    blend = BlendRegressor(members, cv=KFold(3)).set_params(near__n_neighbors=1).fit(X, y)
    expected = np.column_stack([cross_val_predict(member, X, y, cv=KFold(3)) for _, member in members])
    np.testing.assert_allclose(blend.cv_predictions_, expected)
    assert blend.named_estimators_.near.n_neighbors == 1
    assert error(blend) < 0.9 * min(map(error, blend.estimators_))
    equal = BlendRegressor([member for _, member in members], weights="equal").fit(X, y)
    assert equal.predict(NEW) == pytest.approx(
        np.mean([each.predict(NEW) for each in blend.estimators_], axis=0)
    )
    with pytest.raises(RegressoError, match="3 numbers"):
        BlendRegressor(members, weights=[1, -1, 1]).fit(X, y)


@pytest.mark.parametrize(("few", "n_folds"), [(301, 3), (300, 1)])
def test_boosting_takes_its_rounds_from_one_fold_or_the_median_of_three(monkeypatch, few, n_folds):
    monkeypatch.setattr(boosting, "FEW_TO_VALIDATE", few)
    settings = {"seed": 3, "rate": 0.3, "patience": 5}
    held = [rows for _, rows in make_folds(300, 5, seed=3)][:n_folds]
    rounds = [fit_boosting(X[:300], y[:300], validation=rows, **settings).rounds for rows in held]
    assert fit_boosting(X[:300], y[:300], **settings).rounds == np.median(rounds)


def test_boosting_on_too_few_rows_to_validate_gives_the_mean():
    x = np.arange(boosting.TOO_FEW_TO_VALIDATE, dtype=float)
    assert fit_boosting(x[:, None], x, row_share=1).rounds > 0
    assert fit_boosting(x[1:, None], x[1:], row_share=1).predict(x[:2, None]) == pytest.approx(x[1:].mean())


@pytest.mark.parametrize("rate", [boosting.MOST_PARALLEL_RATE, 0.26])
def test_two_trees_share_their_residuals_only_at_a_small_rate(rate):
    step = np.repeat([-1.0, 1.0], 20)
    model = fit_boosting(step[:, None], step, rounds=2, rate=rate, row_share=1)
    reached = 2 * rate if rate <= boosting.MOST_PARALLEL_RATE else 1 - (1 - rate) ** 2
    assert model.predict(step[:, None]) == pytest.approx(reached * step)


def test_boosting_on_some_columns_of_a_sparse_table_equals_the_dense_way(monkeypatch):
    rng = np.random.default_rng(0)
    X = (rng.random((400, 200)) < 0.03) * rng.random((400, 200))
    y = X[:, -20:].sum(axis=1) + rng.normal(0, 0.1, 400)
    found = fit_boosting(X, y, rounds=30, min_leaf=3).predict(X)
    monkeypatch.setattr("regresso.trees.binning.SPARSE_SHARE", 0)
    np.testing.assert_allclose(found, fit_boosting(X, y, rounds=30, min_leaf=3).predict(X), atol=1e-10)
    assert np.var(y - found) < 0.8 * np.var(y)


def mixed_table(n):
    """Columns of few values, with gaps, and one of levels."""
    rng = np.random.default_rng(4)
    table = np.column_stack([(40 * X[:n, :5]).round(), rng.integers(4, size=n)])
    target = y[:n] + 4 * (table[:, 5] % 2)
    table[rng.random(table.shape) < 0.1] = np.nan
    return table, target + 3 * np.isnan(table[:, 1]), rng.exponential(size=n) ** 3


@pytest.mark.parametrize("leaves", [12, 300])
def test_weighted_boosting_with_gaps_is_trees_on_residuals(leaves):
    table, target, weights = mixed_table(2000)
    expected = np.full(len(target), np.average(target, weights=weights))
    for _ in range(2):
        tree = DecisionTreeRegressor(max_leaf_nodes=leaves, min_samples_leaf=4)
        expected += 0.5 * tree.fit(table, target - expected, weights).predict(table)
    settings = {"rate": 0.5, "leaves": leaves, "min_leaf": 4, "row_share": 1, "column_share": 1}
    np.testing.assert_allclose(
        fit_boosting(table, target, weights, rounds=2, **settings).predict(table), expected, rtol=1e-5
    )


@pytest.mark.parametrize(("is_weighted", "max_bins"), [(False, 64), (True, 64), (False, 500)])
def test_rows_that_were_not_drawn_are_moved_as_the_tree_predicts(is_weighted, max_bins):
    table, target, weights = mixed_table(700)
    table[:, 0], drawn = X[:700, 0], np.arange(700) % 5 == 0
    weights = weights if is_weighted else np.ones(700)
    bins = bin_columns(table, weights, np.arange(6) == 5, max_bins, dtype=np.uint16)
    grower = ResidualGrower(Table.of(bins, weights), leaves=25, min_leaf=2)
    predicted, ends = join(6, [grower.grow(target, drawn, np.arange(6) != 2, 1.0)]).walk(table)
    residuals = target.copy()
    grower.take_step(residuals, 1.0)
    np.testing.assert_array_equal(residuals, target - predicted)
    assert len(np.unique(ends)) == 25
    np.testing.assert_allclose(np.bincount(ends, weights * drawn * residuals), 0, atol=1e-8)


@pytest.mark.parametrize("room", [0, 10_000])
def test_boosting_is_the_same_without_room_for_every_histogram(monkeypatch, room):
    table, target, weights = mixed_table(500)
    settings = {"categorical": np.arange(6) == 5, "rounds": 4}
    expected = fit_boosting(table, target, weights, **settings).predict(table)
    monkeypatch.setattr("regresso.trees.residual_trees.MOST_HISTOGRAM_BYTES", room)
    np.testing.assert_array_equal(fit_boosting(table, target, weights, **settings).predict(table), expected)


def test_boosting_sees_small_effects_beside_a_huge_one():
    table = np.column_stack([np.arange(400) < 4, np.arange(400) % 2])
    target = table @ [1e9, 1.0]
    model = fit_boosting(table, target, rounds=2, rate=1, min_leaf=1, row_share=1, column_share=1)
    np.testing.assert_allclose(model.predict(table), target, rtol=0, atol=1e-5)


def test_boosting_treats_rows_of_weight_zero_as_deleted():
    kept, settings = np.arange(len(y)) % 3 > 0, {"rate": 0.3, "patience": 3}
    weighted = fit_boosting(X, np.where(kept, y, 1e9), kept, **settings)
    np.testing.assert_allclose(weighted.predict(NEW), fit_boosting(X[kept], y[kept], **settings).predict(NEW))
