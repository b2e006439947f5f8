"""A forest that grows in stages."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble

from regresso import DataError, RandomForestRegressor, RegressoError

RNG = np.random.default_rng(0)
X = RNG.integers(9, size=(90, 3)) * 1.0
Y = X[:, 0] + X[:, 1] % 3 + RNG.random(90)


@pytest.mark.parametrize(
    ("rows", "y", "settings"),
    [
        (sparse.csr_array(X), Y, {"max_features": 1}),
        (np.where(X == 4, np.nan, X), Y, {"monotonic_cst": [1, 0, 0], "categorical_features": [1]}),
        (X, np.c_[Y, X[:, 2]], {"criterion": "absolute_error", "categorical_features": [1]}),
    ],
)
@pytest.mark.parametrize("state", [int, np.random.RandomState])
def test_stages_give_the_forest_that_one_fit_does(rows, y, settings, state):
    weights = np.arange(90) % 3
    whole = RandomForestRegressor(30, oob_score=True, random_state=state(1), **settings).fit(rows, y, weights)
    staged = RandomForestRegressor(4, random_state=state(1), **settings).fit(rows, y, weights)
    assert len(staged.estimators_) == 4
    for count in (5, 30):
        staged = pickle.loads(pickle.dumps(staged))
        staged.set_params(n_estimators=count, warm_start=True, oob_score=count == 30).fit(rows, y, weights)
    assert len(staged) == len(staged.estimators_) == 30
    assert_array_equal(staged.predict(rows), whole.predict(rows))
    assert_array_equal(staged.oob_prediction_, whole.oob_prediction_)
    assert_allclose(staged.feature_importances_, whole.feature_importances_)


def test_later_trees_take_new_rows_and_settings_as_in_scikit_learn():
    ours, theirs = (
        cls(2, bootstrap=False, max_depth=1, warm_start=True).fit(X[:40], Y[:40])
        for cls in (RandomForestRegressor, ensemble.RandomForestRegressor)
    )
    for model in (ours, theirs):
        model.set_params(n_estimators=5, max_depth=2).fit(X[40:], Y[40:])
    assert_allclose(ours.predict(X), theirs.predict(X))


def test_new_levels_leave_the_codes_of_old_ones_alone():
    first, second = pd.DataFrame({"town": ["Hay", "Rye"]}), pd.DataFrame({"town": ["Ely", "Hay", "Rye"]})
    model = RandomForestRegressor(1, bootstrap=False, warm_start=True).fit(first, [1, 2])
    model.set_params(n_estimators=2).fit(second, [9, 3, 4])
    assert_allclose(model.predict(first), [2, 3])
    assert_allclose(model.estimators_[1].predict(second), [9, 3, 4])


def test_what_cannot_carry_on_is_refused_and_changes_nothing():
    model = RandomForestRegressor(25, warm_start=True, random_state=0).fit(X, Y)
    expected = model.predict(X)
    with pytest.warns(UserWarning, match="without increasing"):
        assert model.set_params(oob_score=True).fit(X, Y).oob_score_ > 0.5
    with pytest.raises(RegressoError, match="keeps the 25 trees"):
        model.set_params(n_estimators=3).fit(X, Y)
    model.set_params(n_estimators=26)
    with pytest.raises(DataError, match="same rows"):
        model.fit(X[::-1], Y[::-1])
    with pytest.raises(DataError, match="2 targets"):
        model.fit(X, np.c_[Y, Y])
    with pytest.raises(ValueError, match="features"):
        model.fit(X[:, :2], Y)
    assert_array_equal(model.predict(X), expected)
    assert model.set_params(warm_start=False, oob_score=False).fit(X[:, :2], Y).n_features_in_ == 2
