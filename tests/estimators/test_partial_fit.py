"""Chunks give the fit of all their rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

from regresso import DataError, LinearRegression, RegressoError, Ridge
from tests.linear.exact import exact_fit
from tests.shared import NIST, correct_digits, nist

MODELS = [
    LinearRegression(),
    LinearRegression(fit_intercept=False),
    LinearRegression(positive=True),
    Ridge(2.0),
    Ridge([0.1, 30.0], fit_intercept=False),
    Ridge(2.0, positive=True),
]


def in_chunks(model, ends, *arrays):
    model = clone(model)
    for start, stop in zip([0, *ends], [*ends, None]):
        model.partial_fit(*(None if array is None else array[start:stop] for array in arrays))
    return model


def problem(n=3000, p=8):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p)) + np.linspace(0, 9, n)[:, None]
    X[: n // 2, 2] = 0
    return (
        X,
        X @ rng.normal(size=(p, 2)) + rng.normal(size=(n, 2)),
        rng.integers(0, 4, n) + (np.arange(n) < 2),
    )


@pytest.mark.parametrize("kind", ["plain", "weighted", "sparse", "collinear"])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_every_step_equals_a_fit(model, kind):
    X, Y, weights = problem()
    weights = weights if kind == "weighted" else None
    if kind == "collinear" and not model.positive:
        X[:, 5] = X[:, 0] - 2 * X[:, 1]
    chunked, start = clone(model), 0
    for stop in (1, 4, 40, 1400, 1402, 3000):
        chunk = sparse.csc_array(X[start:stop]) if kind == "sparse" else X[start:stop]
        chunked.partial_fit(chunk, Y[start:stop], None if weights is None else weights[start:stop])
        start = stop
        if stop > 8 or not model.positive:  # With fewer rows, several fits may be equally good.
            whole = clone(model).fit(X[:stop], Y[:stop], None if weights is None else weights[:stop])
            assert_allclose(chunked.coef_, whole.coef_, atol=1e-10)
            assert_allclose(chunked.intercept_, whole.intercept_, atol=1e-10)
            assert getattr(chunked, "rank_", 0) == getattr(whole, "rank_", 0)


@pytest.mark.parametrize("repeats", [1, 500])
@pytest.mark.parametrize("name", NIST)
def test_nist_in_chunks(name, repeats):
    X, y, certified = nist(name)
    X = X ** np.arange(1, certified["degree"] + 1) if certified["degree"] else X
    X, y = np.repeat(X, repeats, axis=0), np.repeat(y, repeats)
    ends = np.unique(np.linspace(1, len(y) - 1, 5).astype(int))
    model = in_chunks(LinearRegression(fit_intercept=certified["intercept"]), ends, X, y)
    found = np.append(model.intercept_, model.coef_) if certified["intercept"] else model.coef_
    assert correct_digits(found, certified["coef"]) >= (7 if name == "Filip" else 13 if repeats == 1 else 9)


@pytest.mark.parametrize("gap", [1e-4, 1e-7, 1e-10])
@pytest.mark.parametrize("alpha", [0.0, 1e-12])
def test_nearly_collinear_columns_keep_their_digits(gap, alpha):
    rng = np.random.default_rng(1)
    x, weights = rng.normal(size=(50, 3)), rng.uniform(0.5, 2, 50)
    X = np.column_stack([x[:, 0], x[:, 0] + gap * x[:, 1], 1.7e12 + 1e3 * x[:, 2]])
    y = x.sum(axis=1) + rng.normal(size=50)
    rows = np.arange(15_000) % 50
    model = in_chunks(Ridge(300 * alpha), [2, 7000], X[rows], y[rows], weights[rows])
    assert_allclose(model.coef_, exact_fit(X, y, weights, alpha)[0], rtol=1e-7 if gap < 1e-9 else 1e-10)


def test_good_chunks_that_are_ill_conditioned_together():
    X, Y, _ = problem(6000, 4)
    X[3000:] += 1e7 * np.array([1, 1, 0, 0])
    model = in_chunks(LinearRegression(), [3000, 4500], X, Y)
    assert_allclose(model.coef_, LinearRegression().fit(X, Y).coef_, rtol=1e-9)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_extreme_units(unit):
    X, Y, _ = problem()
    X[2000:, 0] = 0
    units = np.append(unit, np.ones(7))
    model = in_chunks(LinearRegression(), [1000, 2000], X * units, Y)
    assert_allclose(model.coef_ * units, LinearRegression().fit(X, Y).coef_, atol=1e-10)


@pytest.mark.parametrize("collinear", [False, True])
def test_the_state_does_not_grow(collinear):
    X, Y, _ = problem()
    X[:, 1] = X[:, 0 if collinear else 1]
    model = Ridge().partial_fit(X, Y).partial_fit(X, Y)
    size = len(pickle.dumps(model))
    for _ in range(5):
        model = pickle.loads(pickle.dumps(model)).partial_fit(X, Y)
    assert len(pickle.dumps(model)) < size + 200 < 6000
    assert_allclose(model.coef_, Ridge(1 / 7).fit(X, Y).coef_, atol=1e-10)


def test_a_failed_call_changes_nothing():
    X, Y, _ = problem()
    frame, model = pd.DataFrame(X, columns=list("abcdefgh")), Ridge()
    with pytest.raises(DataError, match="NaN"):
        model.partial_fit(frame * np.nan, Y)
    assert vars(model) == vars(Ridge())
    before = pickle.dumps(model.partial_fit(frame[:1000], Y[:1000]))
    for words, arguments in [
        ("infinity", (frame, Y + np.inf)),
        ("feature names", (frame[list("bacdefgh")], Y)),
        ("1 targets", (frame, Y[:, 0])),
        ("negative", (frame, Y, -1)),
    ]:
        with pytest.raises(ValueError, match=words):
            model.partial_fit(*arguments)
        assert pickle.dumps(model) == before
    assert pickle.dumps(model.partial_fit(frame, Y, np.zeros(3000))) == before
    assert_allclose(model.partial_fit(frame[1000:], Y[1000:]).coef_, Ridge().fit(X, Y).coef_)


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(1e-9)], ids=repr)
def test_after_fit_it_continues_or_refuses(model):
    X, Y, _ = problem()
    continued = clone(model).partial_fit(X, -Y).fit(X[:900], Y[:900]).partial_fit(X[900:], Y[900:])
    assert_allclose(continued.coef_, clone(model).fit(X, Y).coef_)
    X[:, 1] = X[:, 0] + 1e-5 * X[:, 1]
    for rows in (5, 900):
        with pytest.raises(RegressoError, match="every chunk"):
            clone(model).fit(X[:rows], Y[:rows]).partial_fit(X, Y)


def test_too_many_columns_are_refused():
    with pytest.raises(DataError, match="at most 5,000"):
        Ridge().partial_fit(sparse.eye_array(3, 10**6), np.ones(3))
