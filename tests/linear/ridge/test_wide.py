"""Ridge on far more columns than rows, from a memory-mapped file."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.model_selection import KFold

from regresso import DataError, LinearRegression, Ridge, RidgeCV
from regresso.linalg import dual, factor
from regresso.linalg.dataset import Dataset
from regresso.linalg.designs import design
from regresso.runtime import mapped
from tests.linear.exact import exact_fit

pytestmark = pytest.mark.filterwarnings("ignore:.*at the end of the grid")

ALPHAS = [1e-6, 30.0, 1e4]


@pytest.fixture
def large(monkeypatch):
    """Let small inputs take the routes of large ones."""
    monkeypatch.setattr(dual, "COPIED_CELLS", 0)
    monkeypatch.setattr(factor, "MAPPED_COPY", 0)
    monkeypatch.setattr(mapped, "LARGE_MAPPING", 0)
    monkeypatch.setattr(design, "PANEL_CELLS", 2**16)


def on_disk(folder, X, mode="r"):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode=mode)


def genotypes(n, p):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 3, (n, p), dtype=np.int8)
    return X, X[:, :20].sum(axis=1) + rng.normal(size=n), rng.uniform(0.5, 2, n)


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize("dtype, order", [("i1", "C"), ("i1", "F"), ("f4", "C"), ("f8", "F")])
@pytest.mark.parametrize("cv", [None, KFold(3)], ids=["leave-one-out", "folds"])
def test_a_mapped_matrix_gives_the_fit_of_its_values(tmp_path, dtype, order, cv):
    X, y, weights = genotypes(30, 9000)
    given = on_disk(tmp_path, np.asarray(X, dtype, order))
    ours = RidgeCV(ALPHAS[1:], cv=cv).fit(given, y, weights)
    theirs = linear_model.RidgeCV(ALPHAS[1:], cv=cv).fit(X.astype(float), y, weights)
    assert_allclose(ours.best_score_, theirs.best_score_, rtol=1e-9)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-13)
    assert_allclose(ours.predict(given), theirs.predict(X), rtol=1e-10)
    assert_allclose(Ridge(ours.alpha_).fit(given, y, weights).intercept_, theirs.intercept_, rtol=1e-9)


@pytest.mark.parametrize("dtype, most", [("?", 2), ("i1", 127), ("u1", 255), ("i2", 170), ("i2", 32767)])
def test_integer_products_are_exact(dtype, most):
    X = np.random.default_rng(1).integers(most - 2, most + 1, (6, 5001)).astype(dtype)
    found = dual.Dual(Dataset(X, np.zeros(6)), centred=False).gram
    assert_array_equal(found, X.astype(np.int64) @ X.astype(np.int64).T)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("model", [Ridge(), RidgeCV(), RidgeCV(cv=3)], ids=repr)
def test_memory_is_a_few_vectors(tmp_path, monkeypatch, model, order):
    monkeypatch.setattr(design, "PANEL_CELLS", 2**18)
    X, y, _ = genotypes(80, 200_000)
    X[1] = X[0]
    given = on_disk(tmp_path, np.asarray(X, order=order))
    tracemalloc.start()
    model.fit(given, y).predict(given)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * 8 * X.shape[1]  # A float64 copy would be 80 such vectors.


def twins(X):
    X[1] = X[0]


def huge_column(X):
    X[:, 3] *= 1e6


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize("spoil", [twins, huge_column])
@pytest.mark.parametrize("intercept", [True, False])
def test_ill_conditioned_rows_need_no_copy(tmp_path, spoil, intercept):
    rng = np.random.default_rng(2)
    X, y, weights = rng.normal(size=(7, 12)), rng.normal(size=7), rng.uniform(0.5, 2, 7)
    spoil(X)
    given = on_disk(tmp_path, X)
    found = RidgeCV(ALPHAS, fit_intercept=intercept, store_cv_results=True).fit(given, y, weights).cv_results_
    for row in (0, 5):
        rest = np.arange(7) != row
        refits = [exact_fit(X[rest], y[rest], weights[rest], a, intercept, X[[row]])[0] for a in ALPHAS]
        assert_allclose(found[row], weights[row] * (y[row] - refits) ** 2, rtol=1e-6)
    for alpha in (0.0, 1e-9, 3.0):
        model = Ridge(alpha, fit_intercept=intercept).fit(given, y, weights)
        assert_allclose(model.coef_, exact_fit(X, y, weights, alpha, intercept)[0], rtol=1e-7)


@pytest.mark.usefixtures("large")
def test_a_fit_that_would_copy_the_file_is_refused(tmp_path):
    X, y = np.random.default_rng(3).normal(size=(7, 12)), np.arange(7.0)
    X[1] = X[0]
    X[:, 5] = 1e-15 * y  # Only this column tells the twins apart.
    for model in (LinearRegression(), Ridge(positive=True)):
        with pytest.raises(DataError, match="copy of the memory-mapped"):
            model.fit(on_disk(tmp_path, X), y)
    assert_allclose(LinearRegression().fit(X, y).predict(X), y, atol=1e-9)


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize("mode", ["c", "r+"])
def test_unsaved_changes_survive(tmp_path, mode):
    X, y, _ = genotypes(10, 9000)
    given = on_disk(tmp_path, X, mode)
    given[2] = X[2] = 1
    assert_allclose(Ridge().fit(given, y).coef_, Ridge().fit(X, y).coef_)
    assert_array_equal(given, X)
