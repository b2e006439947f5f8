"""The lasso on a memory-mapped array of far more columns than rows, solved on a pool of its columns."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from regresso import ConstrainedRegression, DataError, ElasticNet, ElasticNetCV, Lasso, lasso_path
from regresso.linear.lasso import columns as lasso_columns
from regresso.linear.lasso import pool as lasso_pool
from regresso.linear.lasso import pooled as lasso_pooled
from regresso.linear.lasso import working as lasso_working
from regresso.runtime import mapped
from tests.linear.lasso.problems import violation

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def passes(monkeypatch):
    """Let small arrays take the route of large ones, and list the passes over them."""
    monkeypatch.setattr(lasso_pooled, "LEAST_BYTES", 0)
    monkeypatch.setattr(lasso_columns, "MOST_MAPPED", 0)
    monkeypatch.setattr(lasso_working, "SHED_FROM", 0)
    monkeypatch.setattr(mapped, "LARGE_MAPPING", 0)
    sizes, refresh = [], lasso_pool.Pool.refresh

    def counted(pool, *arguments):
        sizes.append(len(pool.columns))
        refresh(pool, *arguments)

    monkeypatch.setattr(lasso_pool.Pool, "refresh", counted)
    return sizes


def genotypes(seed, n=50, p=3000):
    rng = np.random.default_rng(seed)
    X = rng.binomial(2, rng.uniform(0, 0.5, p), (n, p)).astype(np.int8)
    return X, X[:, -6:] @ rng.uniform(1, 2, 6) + rng.standard_normal(n), rng


def on_disk(folder, X):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


@pytest.mark.parametrize(("dtype", "order"), [("i1", "C"), ("i1", "F"), ("f4", "C"), ("f8", "F")])
def test_every_point_is_optimal_after_a_few_passes(passes, tmp_path, dtype, order):
    X, y, _ = genotypes(0, 60, 9000)
    given = on_disk(tmp_path, X.astype(dtype, order))
    alphas, coefs, _, intercepts = lasso_path(given, y, eps=0.01, alphas=50, fit_intercept=True)
    assert alphas[0] == pytest.approx(np.abs((y - y.mean()) @ X).max() / len(y), rel=1e-12)
    X = X.astype(float)
    assert max(violation(X, y, *fit) for fit in zip(coefs.T, intercepts, alphas)) < 1e-8
    assert len(passes) <= 6 and max(passes) < 1000


@pytest.mark.parametrize("seed", range(12))
def test_optimality_with_every_option(passes, seed):
    X, y, rng = genotypes(seed)
    X = [X, X > 0, X + np.int16(20_000), X * rng.lognormal(0, 1, 3000)][seed % 4]
    weights, factors = rng.integers(0, 4, len(y)).astype(float), rng.choice([0.5, 1, 3], 3000)
    factors[2000 : 2000 + seed % 3] = 0
    alpha, ratio, positive = 10 ** rng.uniform(-3, -1), [1, 1, 0.5, 0.02, 1][seed % 5], seed % 3 == 1
    model = ElasticNet(
        alpha, l1_ratio=ratio, penalty_factor=factors, positive=positive, fit_intercept=seed != 3
    ).fit(X, y, weights)
    assert "pool" in model.evidence_.solver
    least = X.min() * 1.0
    intercept = model.intercept_ + least * model.coef_.sum()
    assert violation(X - least, y, model.coef_, intercept, alpha, ratio, factors, weights, positive) < 1e-5
    assert_allclose(model.predict(X), X @ model.coef_ + model.intercept_, atol=1e-8)


def test_more_copies_of_a_column_than_the_pool_holds(passes):
    X, y, _ = genotypes(1)
    X[:, :2000] = X[:, -1:]
    model = Lasso(0.05).fit(X, y)
    assert violation(X, y, model.coef_, model.intercept_, 0.05) < 1e-8
    assert max(passes) == passes[0]


@pytest.mark.parametrize("seed", range(4))
def test_a_pool_grows_to_hold_the_fit(passes, seed):
    X, y, _ = genotypes(seed, 80, 400)
    alphas, coefs, _, intercepts = lasso_path(X, y, eps=0.01, alphas=30, fit_intercept=True)
    assert max(violation(X, y, *fit) for fit in zip(coefs.T, intercepts, alphas)) < 1e-8
    assert max(passes) > passes[0]


def test_constant_columns_and_targets_and_no_penalty(passes):
    X, y, _ = genotypes(2)
    X[:, :1000] = 2
    assert not Lasso(0.1).fit(X, np.full(len(y), 0.3)).coef_.any()
    assert not Lasso(0.1).fit(X[:, :1000], y).coef_.any()
    _, coefs, _, intercepts = lasso_path(X, y, alphas=[0.1, 0], fit_intercept=True)
    assert violation(X, y, coefs[:, 0], intercepts[0], 0.1) < 1e-8
    assert_allclose(X @ coefs[:, 1] + intercepts[1], y, atol=1e-8)


@pytest.mark.parametrize(
    "model", [ElasticNetCV(l1_ratio=[0.7, 1], alphas=12, eps=0.05, cv=3), ConstrainedRegression("l1", 3.0)]
)
def test_searches_equal_those_in_memory(request, tmp_path, model):
    X, y, _ = genotypes(3, 60)
    expected = dict(vars(model.fit(X, y)))
    passes = request.getfixturevalue("passes")
    model.fit(on_disk(tmp_path, X), y)
    assert_allclose(model.coef_, expected["coef_"], atol=1e-9)
    if expected["mse_path_"] is not None:
        assert_allclose(model.mse_path_, expected["mse_path_"], rtol=1e-8)
        assert len(passes) <= 14  # The folds share them.


@pytest.mark.parametrize("column", [3, 2500])
def test_a_missing_value_is_placed(passes, column):
    X, y, _ = genotypes(4)
    X = X.astype(np.float32)
    X[7, column] = np.nan
    with pytest.raises(DataError, match=f"row 7, column {column}"):
        Lasso().fit(X, y)


def test_the_array_is_not_converted_and_results_are_ordinary(passes, tmp_path):
    X, y, _ = genotypes(5, 200, 60_000)
    given = on_disk(tmp_path, X)
    lasso_path(given[:, :500], y, alphas=2)  # Loads the kernels.
    tracemalloc.start()
    alphas, coefs, _ = lasso_path(given, y, eps=0.2, alphas=20)
    Lasso(alphas[-1]).fit(given, y).predict(given)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * X.nbytes
    assert_array_equal(lasso_path(given, y, alphas=alphas, sparse_output=True)[1].toarray() != 0, coefs != 0)
    coefs += 1
    assert_array_equal(pickle.loads(pickle.dumps(coefs)), coefs)
