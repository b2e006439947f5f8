"""Least squares in mixed precision, against exact arithmetic and the singular values of X."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from regresso import DataError, LinearRegression, Ridge
from regresso.linalg.dataset import Dataset
from regresso.linear.least_squares import mixed
from regresso.linear.least_squares.direct import least_squares


@pytest.fixture(autouse=True)
def on_few_columns(monkeypatch):
    monkeypatch.setattr(mixed, "FEWEST_COLUMNS", 1)


def table(seed=0, n=400, p=18):
    rng = np.random.default_rng(seed)
    X = (rng.standard_normal((n, p)) + rng.standard_normal((n, 1))) * np.geomspace(1e-6, 1e6, p)
    return X, (X / X.std(axis=0)) @ rng.uniform(1, 2, p) + rng.standard_normal(n), rng


@pytest.mark.parametrize("alpha", [0.0, 1e-9])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("order", "CF")
def test_it_has_the_digits_of_extended_precision(alpha, intercept, order):
    X, y, rng = table()
    X = np.asarray(X + 1e6 * X.std(axis=0) * intercept, order=order)
    weights = rng.integers(0, 3, len(y)) * 1.0 if order == "F" else None
    model = (Ridge(alpha) if alpha else LinearRegression()).set_params(fit_intercept=intercept)
    assert model.fit(X, y, weights).evidence_.solver == mixed.MIXED
    exact = least_squares(Dataset(X, y, weights), alpha, intercept=intercept)
    assert "refinement" in exact.evidence.solver
    assert_allclose(model.coef_, exact.coef[:, 0], rtol=2e-14)
    assert_allclose(model.intercept_, exact.intercept[0], rtol=2e-14)


@pytest.mark.parametrize("kind", ["copy", "near copy", "constant", "tiny", "huge", "dependent on many"])
def test_columns_that_float32_cannot_hold_apart_get_float64(kind):
    X, y, _ = table()
    X[:, 0] = {
        "copy": X[:, 5],
        "near copy": X[:, 5] + 1e-3 * X[::-1, 4],
        "constant": 3.0,
        "tiny": 1e-30 * X[:, 0],
        "huge": 1e30 * X[:, 0],
        "dependent on many": (X / X.std(axis=0))[:, 1:].sum(axis=1),
    }[kind]
    model = LinearRegression().fit(X, y)
    assert model.evidence_.solver != mixed.MIXED
    assert model.rank_ == 18 - (kind in ("copy", "constant", "dependent on many"))


def test_a_wild_or_missing_cell_outside_the_sample_is_seen():
    X, y, _ = table()
    X[1, 3] = 1e25
    assert LinearRegression().fit(X, y).evidence_.solver != mixed.MIXED
    X[1, 3] = np.nan
    with pytest.raises(DataError, match="NaN"):
        LinearRegression().fit(X, y)


def test_singular_values_keep_their_digits_and_a_saved_model_holds_no_rows():
    X, y, _ = table()
    X /= X.std(axis=0)
    model, later = LinearRegression().fit(X, y), LinearRegression().fit(X, y)
    saved = pickle.dumps(model)
    assert len(saved) < X.nbytes / 4
    assert_allclose(pickle.loads(saved).singular_, np.linalg.svd(X - X.mean(axis=0))[1], rtol=1e-13)
    X[7, 2] += 1
    with pytest.raises(AttributeError, match="before X is changed"):
        _ = later.singular_
