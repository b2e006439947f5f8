"""`SGDRegressor` against exact solvers."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.datasets import load_diabetes

from regresso import DataError, LinearModel, RegressoError, Ridge, SGDRegressor


def raw_table(n=3000, seed=0):
    rng = np.random.default_rng(seed)
    unit = rng.standard_normal((n, 4)) + 2 * rng.standard_normal((n, 1))
    return unit * [1e7, 0.5, 5e4, 30] + [1.7e12, 0, 0, 2000], unit @ [
        3,
        -2,
        1,
        0,
    ] + 500 + rng.standard_normal(n)


def excess(model, X, y, weights=None):
    """How far the model's objective is above the least, as a share."""
    loss = model.loss + ":0.1" * (model.loss != "squared_error")
    exact = LinearModel(loss, model.penalty, alpha=model.alpha, l1_ratio=model.l1_ratio).fit(X, y, weights)
    least = exact.objective(X, y, weights)
    exact.coef_, exact.intercept_ = model.coef_, model.intercept_
    return exact.objective(X, y, weights) / least - 1


def test_a_raw_column_converges_at_default_settings():
    x = np.random.default_rng(0).uniform(40, 250, (200, 1))
    model = SGDRegressor(random_state=0).fit(x, 3 * x[:, 0] + 7)
    np.testing.assert_allclose([model.coef_[0], *model.intercept_], [3, 7], rtol=1e-5)


@pytest.mark.parametrize(
    "loss", ["squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive"]
)
@pytest.mark.parametrize("penalty", [None, "l2", "l1", "elasticnet"])
@pytest.mark.parametrize("table", [raw_table, lambda: load_diabetes(return_X_y=True, scaled=False)])
def test_every_loss_and_penalty_on_raw_columns(loss, penalty, table):
    X, y = table()
    for batch_size in (None, len(y) // 16):
        model = SGDRegressor(loss, penalty=penalty, batch_size=batch_size, random_state=0).fit(X, y)
        assert model.evidence_.converged and excess(model, X, y) < 1e-3


@pytest.mark.parametrize("intercept", [True, False])
def test_one_whole_step_solves_least_squares(intercept):
    rng = np.random.default_rng(1)
    X, y, weights = rng.random((90, 6)) + rng.random((90, 1)), rng.random(90), rng.integers(0, 4, 90)
    model = SGDRegressor(alpha=0.01, fit_intercept=intercept).fit(X, y, sample_weight=weights)
    exact = linear_model.Ridge(0.01 * weights.sum(), fit_intercept=intercept).fit(X, y, weights)
    assert model.n_iter_ == 1
    np.testing.assert_allclose(model.predict(X), exact.predict(X), rtol=1e-7)


@pytest.mark.parametrize("loss", ["squared_error", "huber", "squared_epsilon_insensitive"])
def test_the_objective_is_scikit_learns(loss):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((500, 3))
    y = X @ [0.5, -0.3, 0.1] + 0.2 * rng.standard_normal(500)
    shared = {"penalty": "elasticnet", "alpha": 0.03, "random_state": 0}
    theirs = linear_model.SGDRegressor(loss, tol=None, max_iter=500, power_t=0.35, **shared).fit(X, y)
    np.testing.assert_allclose(SGDRegressor(loss, **shared).fit(X, y).coef_, theirs.coef_, atol=3e-3)


def test_the_last_step_is_as_good_as_the_average():
    X, y = raw_table()
    assert excess(SGDRegressor(average=False, batch_size=100, random_state=0).fit(X, y), X, y) < 1e-4


def test_the_lasso_gives_exact_zeros():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 30))
    model = SGDRegressor(penalty="l1", alpha=0.2, random_state=0).fit(X, X[:, :3] @ [1, 2, 3] + X[::-1, 0])
    assert model.coef_.nonzero()[0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("p", [40, 400])
def test_sparse_weighted_rows_with_an_offset_column(p):
    rng = np.random.default_rng(0)
    X = sparse.random_array((3000, p), density=0.02, rng=rng)
    y, weights = X @ rng.standard_normal(p) + 0.3 * rng.standard_normal(3000), rng.integers(0, 4, 3000)
    X = sparse.hstack([X, sparse.csr_array(1e9 + 1e3 * rng.random((3000, 1)))], format="csr")
    assert excess(SGDRegressor(random_state=0).fit(X, y, sample_weight=weights), X, y, weights) < 1e-4


def test_many_sorted_rows():
    X, y = raw_table(120_001)
    order = np.argsort(y)
    model = SGDRegressor(max_iter=10, random_state=0).fit(np.asfortranarray(X[order]), y[order])
    assert model.n_iter_ <= 3 and excess(model, X, y) < 1e-4


@pytest.mark.parametrize(
    ("chunk", "n", "allowed"), [(1, 600, 0.1), (50, 10_000, 0.005), (2000, 10_000, 0.005)]
)
@pytest.mark.parametrize("loss", ["squared_error", "huber"])
def test_a_stream_of_raw_chunks(chunk, n, allowed, loss):
    X, y = raw_table(n)
    model = SGDRegressor(loss, random_state=0)
    for at in range(0, n, chunk):
        model.partial_fit(X[at : at + chunk], y[at : at + chunk])
    assert model.t_ == n + 1 and excess(model, X, y) < allowed


def test_a_stream_survives_pickling_and_bad_chunks():
    X, y = raw_table()
    model = SGDRegressor(random_state=0).fit(X[:1000], y[:1000])
    copy = pickle.loads(pickle.dumps(model))
    with pytest.raises(DataError, match="NaN"):
        model.partial_fit(X[:5] * np.nan, y[:5])
    with pytest.raises(ValueError, match="features"):
        model.partial_fit(X[:, :2], y)
    np.testing.assert_array_equal(
        model.partial_fit(X[1000:], y[1000:]).coef_, copy.partial_fit(X[1000:], y[1000:]).coef_
    )
    assert excess(model, X, y) < 0.01


def test_early_stopping_guards_against_overfitting():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1300, 280))
    y = X[:, 0] + 3 * rng.standard_normal(1300)
    model = SGDRegressor(early_stopping=True, random_state=0).fit(X[:300], y[:300])
    assert "validation" in model.evidence_.reason
    assert model.score(X[300:], y[300:]) > Ridge(0.03).fit(X[:300], y[:300]).score(X[300:], y[300:]) + 1


def test_starts_budgets_and_batches():
    X, y = raw_table(300)
    model = SGDRegressor(batch_size=18, random_state=0, warm_start=True).fit(X, y)
    cold = model.n_iter_
    assert model.fit(X, y).n_iter_ < cold
    assert SGDRegressor(tol=None, max_iter=7).fit(X, y).n_iter_ == 7
    for size in (1, 10_000):
        assert excess(SGDRegressor(batch_size=size, random_state=0).fit(X, y), X, y) < 1e-4
    assert SGDRegressor(fit_intercept=False).fit(X, y).intercept_.tolist() == [0]
    with pytest.raises(RegressoError, match="one per column"):
        model.fit(X, y, coef_init=[1, 2])
