"""Matrix-free least squares against factorisations, and against optimality conditions where none fits."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator
from sklearn.exceptions import ConvergenceWarning

import regresso
from regresso.linalg.dataset import Dataset
from regresso.linalg.designs import sparse_products
from regresso.linear.centred import OperatorDesign
from regresso.linear.least_squares import direct, iterative
from regresso.linear.least_squares.iterative import iterative_least_squares


def scattered(rng, n, p, per_row=8):
    entries = (
        rng.random(n * per_row) + 0.5,
        (np.repeat(np.arange(n), per_row), rng.integers(p, size=n * per_row)),
    )
    return sparse.csr_array(entries, shape=(n, p))


def one_hot(rng, n, levels):
    chosen = np.minimum(rng.zipf(1.3, n), levels) - 1
    return sparse.csr_array((np.ones(n), (np.arange(n), chosen)), shape=(n, levels))


def with_raw_columns(rng, X):
    n = X.shape[0]
    raw = [1.7e12 + 1e6 * rng.random(n), 5e4 * rng.lognormal(size=n), 1e-6 * rng.random(n), np.full(n, 0.1)]
    return sparse.hstack([X, sparse.csr_array(np.array(raw).T)], format="csr")


DESIGNS = {
    "tall": lambda rng: scattered(rng, 900, 150),
    "wide": lambda rng: scattered(rng, 150, 900),
    "tall, wild units": lambda rng: (
        scattered(rng, 900, 150) @ sparse.diags_array(10 ** rng.uniform(-6, 6, 150))
    ),
    "tall, raw columns": lambda rng: with_raw_columns(rng, scattered(rng, 900, 150)),
    "wide, raw columns": lambda rng: with_raw_columns(rng, scattered(rng, 150, 900)),
    "levels": lambda rng: with_raw_columns(
        rng, sparse.hstack([one_hot(rng, 900, 80), one_hot(rng, 900, 60)])
    ),
    "wide, repeated rows": lambda rng: scattered(rng, 150, 900)[rng.integers(150, size=200)],
}


def problem(name, seed=0):
    rng = np.random.default_rng(seed)
    X = DESIGNS[name](rng)
    dense = X.toarray()
    dense -= dense[0]
    y = dense / np.maximum(np.abs(dense).max(axis=0), 1e-300) @ rng.standard_normal((X.shape[1], 2))
    return X, y + rng.standard_normal(y.shape) + 100, rng.integers(0, 5, X.shape[0]).astype(float)


def assert_same(found, expected, X, rtol=1e-8):
    assert found.evidence.converged
    lengths = X.toarray().std(axis=0)[:, None]
    size = np.abs(expected.coef * lengths).max()
    np.testing.assert_allclose(found.coef * lengths, expected.coef * lengths, rtol=0, atol=rtol * size)


@pytest.mark.parametrize("name", DESIGNS)
@pytest.mark.parametrize("alpha", [0.0, 1e-3, 1.0, 1e3])
@pytest.mark.parametrize("weighted", [False, True])
def test_equals_the_factorised_solution(name, alpha, weighted):
    X, y, weights = problem(name)
    data = Dataset(X, y, weights if weighted else None)
    found, expected = iterative_least_squares(data, alpha), direct.least_squares(data, alpha)
    assert_same(found, expected, X)
    np.testing.assert_allclose(
        X @ found.coef + found.intercept, X @ expected.coef + expected.intercept, atol=1e-5
    )


@pytest.mark.parametrize("name", ["tall", "wide", "wide, repeated rows"])
@pytest.mark.parametrize("storage", [sparse.csr_array, sparse.csr_array.toarray, "operator"])
def test_without_an_intercept_it_is_the_pseudoinverse(name, storage):
    X, y, _ = problem(name)
    stored = OperatorDesign(aslinearoperator(X)) if storage == "operator" else storage(X)
    found = iterative_least_squares(Dataset(stored, y), intercept=False)
    assert found.evidence.converged
    np.testing.assert_allclose(found.coef, np.linalg.pinv(X.toarray(), rcond=1e-10) @ y, atol=1e-8)
    assert not found.intercept.any()


def test_an_operator_keeps_its_offset_column():
    X, y, weights = problem("tall, raw columns")
    found = iterative_least_squares(Dataset(OperatorDesign(aslinearoperator(X)), y, weights), 1.0)
    np.testing.assert_allclose(found.coef, direct.least_squares(Dataset(X, y, weights), 1.0).coef, atol=1e-6)
    assert found.coef[-4].all() and not found.coef[-1].any()


def test_many_collinear_columns_share_by_minimum_norm(monkeypatch):
    monkeypatch.setattr(iterative, "MOST_FACTORISED", 0)
    X, y, weights = problem("levels")
    data = Dataset(X, y, weights)
    assert_same(iterative_least_squares(data), direct.least_squares(data), X)


@pytest.mark.parametrize("name", ["tall, raw columns", "wide, raw columns"])
def test_compiled_threaded_products_agree(name, monkeypatch):
    monkeypatch.setattr(sparse_products, "COMPILED_FROM", 0)
    monkeypatch.setattr("regresso.runtime.threads.CELLS_PER_THREAD", 100)
    X, y, weights = problem(name)
    data = Dataset(X, y, weights)
    assert_same(iterative_least_squares(data, 0.5), direct.least_squares(data, 0.5), X)


@pytest.mark.parametrize("shape", [(21_000, 100_000), (100_000, 21_000), (3000, 9000)])
@pytest.mark.parametrize("alpha", [0.0, 2.0])
def test_estimators_serve_large_sparse_input(shape, alpha):
    rng = np.random.default_rng(1)
    X, y = scattered(rng, *shape), rng.standard_normal(shape[0])
    before = X.copy()
    model = (regresso.Ridge(alpha) if alpha else regresso.LinearRegression()).fit(X, y)
    assert model.evidence_.solver.startswith("conjugate gradients") and model.evidence_.converged
    residuals = y - model.predict(X)
    np.testing.assert_allclose(X.T @ residuals, alpha * model.coef_, atol=1e-9)
    assert abs(residuals.mean()) < 1e-12
    assert (before != X).nnz == 0


def test_a_run_that_is_cut_short_says_so(monkeypatch):
    X, y, _ = problem("tall")
    assert not iterative_least_squares(Dataset(X, y), max_iter=3).evidence.converged
    monkeypatch.setattr(direct, "ALWAYS_FACTOR", 0)
    monkeypatch.setattr(direct, "LARGEST_FACTOR", 0)
    monkeypatch.setitem(iterative_least_squares.__kwdefaults__, "max_iter", 3)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        regresso.Ridge().fit(X, y)


def test_a_hard_problem_falls_back_to_a_factor(monkeypatch):
    monkeypatch.setattr(direct, "ALWAYS_FACTOR", 0)
    monkeypatch.setattr(iterative, "iterations_worth_trying", lambda data: 3)
    X, y, _ = problem("tall")
    assert regresso.Ridge().fit(X, y).solver_.startswith("cholesky")


def test_degenerate_input():
    X, y, _ = problem("wide")
    flat = iterative_least_squares(Dataset(X, np.full(len(y), 7.0)))
    assert flat.evidence.converged and not flat.coef.any() and flat.intercept[0] == 7
    empty = iterative_least_squares(Dataset(X * 0, y), 1.0)
    np.testing.assert_allclose(empty.intercept, y.mean(axis=0))
    X.data[5] = np.nan
    with pytest.raises(regresso.DataError, match="NaN"):
        iterative_least_squares(Dataset(X, y))
