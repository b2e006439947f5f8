"""Estimators give the same fit from a Dask collection as from the array that it stands for."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import KFold, TimeSeriesSplit

import regresso

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")

MODELS = [
    regresso.LinearRegression(),
    regresso.LinearRegression(positive=True),
    regresso.LinearRegression(fit_intercept=False),
    regresso.Ridge(3.0),
    regresso.RidgeCV(),
    regresso.RidgeCV(cv="gcv"),
    regresso.RidgeCV(cv=KFold(3, shuffle=True, random_state=0)),
    regresso.RidgeCV([0.1, 10], scoring="neg_mean_absolute_error"),
    regresso.Lasso(0.05),
    regresso.LassoCV(alphas=20),
    regresso.ElasticNetCV(alphas=20, cv=TimeSeriesSplit(3)),
    regresso.HuberRegressor(),
]


def problem(n=900):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 5)) + np.linspace(0, 30, n)[:, None] * [1, 0, 0, 0, 0]
    X[:, 4] = np.arange(n) == 700  # A row of leverage 1.
    return X, X @ [1, -2, 0.5, 0, 3] + rng.normal(size=n)


@pytest.mark.filterwarnings("ignore:.*at the end of the grid")
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_parts_give_the_fit_of_the_whole(model, weighted):
    X, y = problem()
    weights = np.where(np.arange(900) // 100 == 4, 0, 1 + np.arange(900) % 3) if weighted else None
    whole = clone(model).fit(X, y, weights)
    parts = clone(model).fit(da.from_array(X, ((400, 0, 100, 400), 2)), da.from_array(y, 250), weights)
    np.testing.assert_allclose(parts.coef_, whole.coef_, rtol=1e-9, atol=1e-11)
    np.testing.assert_allclose(getattr(parts, "best_score_", 0), getattr(whole, "best_score_", 0), rtol=1e-9)
    lazy = parts.predict(da.from_array(X, (300, 2)))
    assert isinstance(lazy, da.Array)
    np.testing.assert_allclose(lazy.compute(), whole.predict(X), atol=1e-9)


def test_an_ill_conditioned_fit_keeps_its_digits():
    x = np.arange(21.0)
    X = np.tile(x[:, None] ** np.arange(1, 6), (50, 1))
    model = regresso.LinearRegression().fit(da.from_array(X, (333, 5)), 1 + X.sum(axis=1))
    np.testing.assert_allclose([model.intercept_, *model.coef_], 1, rtol=1e-12)


def test_collinear_columns_and_several_targets():
    X, y = problem()
    X, y = np.column_stack([X, X[:, 0] - X[:, 1]]), np.column_stack([y, y**2])
    model = regresso.LinearRegression().fit(da.from_array(X, (200, 6)), da.from_array(y, (200, 1)))
    expected = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(axis=0))[0]
    np.testing.assert_allclose(model.coef_.T, expected, rtol=1e-8)
    assert model.predict(da.from_array(X, (200, 6))).compute().shape == (900, 2)


def test_a_frame_keeps_its_names():
    X, y = problem()
    frame = dd.from_pandas(pd.DataFrame(X, columns=list("abcde")).assign(y=y), npartitions=4)
    model = regresso.Ridge().fit(frame[list("abcde")], frame.y)
    assert list(model.feature_names_in_) == list("abcde")
    np.testing.assert_allclose(
        model.predict(frame[list("abcde")]).compute(), regresso.Ridge().fit(X, y).predict(X)
    )
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[list("bacde")])


def test_faults_are_named_by_their_row_in_the_whole():
    X, y = problem()
    X[650, 2] = np.nan
    with pytest.raises(regresso.DataError, match="row 650, column 2"):
        regresso.Ridge().fit(da.from_array(X, (200, 5)), y)
    with pytest.raises(regresso.DataError, match="inconsistent"):
        regresso.Ridge().fit(da.from_array(X, (200, 5)), y[1:])
