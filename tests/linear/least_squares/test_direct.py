import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse

from regresso import DataError, LinearRegression, RegressoError, Ridge, RidgeCV
from tests.linear.exact import exact_fit
from tests.shared import NIST, case_files, check_case, correct_digits, nist


@pytest.mark.parametrize("path", case_files("LinearRegression", "Ridge", "RidgeCV"))
@pytest.mark.filterwarnings("ignore:.*at the end of the grid")
def test_hard_cases(path):
    check_case(path)


@pytest.mark.parametrize("repeats", [1, 500])
@pytest.mark.parametrize("name", NIST)
def test_nist_on_explicit_powers(name, repeats):
    X, y, certified = nist(name)
    X = X ** np.arange(1, certified["degree"] + 1) if certified["degree"] else X
    model = LinearRegression(fit_intercept=certified["intercept"]).fit(
        np.tile(X, (repeats, 1)), np.tile(y, repeats)
    )
    found = np.append(model.intercept_, model.coef_) if certified["intercept"] else model.coef_
    assert correct_digits(found, certified["coef"]) >= (7 if name == "Filip" else 13 if repeats == 1 else 9)


def awkward(rng, n, p):
    """Columns on a binary grid, so that sums of them are exact, in wild units and at wild offsets."""
    X = np.round(rng.normal(size=(n, p)) * 64) / 64
    y = X @ rng.normal(size=p) + rng.normal(size=n)
    return X, y, 2.0 ** rng.integers(-30, 30, p), rng.choice([0, 1e3, 1e9], p)


@pytest.mark.parametrize("seed", range(40))
def test_equals_exact_arithmetic(seed):
    rng = np.random.default_rng(seed)
    n, p = [(30, 6), (9, 14), (12, 11), (300, 9)][seed % 4]
    X, y, units, offsets = awkward(rng, n, p)
    if seed % 3:
        X[:, 3], X[:, 5] = X[:, 0] - 3 * X[:, 1], X[:, 4]
    intercept = seed % 5 > 0
    X = (X + offsets * intercept) * units
    weights = rng.integers(0, 4, n) * 0.7 if seed % 2 else None
    for alpha in (0.0, 1e-9, 2.0):
        coef, constant = exact_fit(X, y, weights, alpha, intercept)
        for storage in (np.array, sparse.csc_array):
            model = Ridge(alpha, fit_intercept=intercept).fit(storage(X), y, weights)
            assert_allclose(model.coef_ * units, coef * units, atol=1e-9 * np.abs(coef * units).max())
            assert_allclose(model.coef_, coef, atol=1e-9 * np.abs(coef).max())
            assert_allclose(model.intercept_, constant, atol=1e-9 * (1 + np.abs(X[0] * coef).sum()))


@pytest.mark.parametrize("seed", range(10))
def test_wide_ridge_with_collinear_columns_in_wild_units(seed):
    X, y, units, offsets = awkward(np.random.default_rng(seed), 9, 11)
    X[:, 3], X[:, 5] = X[:, 0] - 3 * X[:, 1], X[:, 4]
    X = (X + offsets) * units
    coef = exact_fit(X, y, None, 2.0)[0]
    # Some of these problems are so ill-conditioned that the last bit of X moves the answer by a percent.
    nudged = X + np.spacing(X) * np.random.default_rng(0).choice([-1, 0, 1], X.shape)
    allowed = max(1e-9 * np.abs(coef).max(), np.abs(exact_fit(nudged, y, None, 2.0)[0] - coef).max() / 100)
    for model in (Ridge(2.0).fit(X, y), Ridge(2.0).partial_fit(X[:4], y[:4]).partial_fit(X[4:], y[4:])):
        assert_allclose(model.coef_, coef, rtol=0, atol=allowed)


@pytest.mark.parametrize("n", [40, 30_000])
@pytest.mark.parametrize("unit", [1e-200, 1e-9, 1e12, 1e200])
def test_rank_and_fit_ignore_units(n, unit):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n, 4))
    X[:, 3] = 1.8 * X[:, 0] + 32
    y = X[:, :3] @ [1, 2, 3] + rng.normal(size=n)
    plain = LinearRegression().fit(X, y)
    for changed in (X * [1, unit, 1, 1], X * [unit, 1, 1, 1], X * unit):
        model = LinearRegression().fit(changed, y)
        assert (model.rank_, model.dependent_columns_) == (3, [["x0", "x3"]])
        assert_allclose(model.predict(changed), plain.predict(X), atol=1e-10)


@pytest.mark.parametrize("offset", [1e3, 1e6, 1e9, 1e12])
def test_a_copy_rounded_by_its_offset_is_still_a_copy(offset):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 500))
    assert LinearRegression().fit(np.column_stack([x, x + offset]), y).rank_ == 1


def test_nearly_collinear_columns_are_kept_and_right_on_many_rows():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(50, 3))
    for gap in (1e-4, 1e-7, 1e-10):
        X = np.column_stack([x[:, 0], x[:, 0] + gap * x[:, 1], x[:, 2]])
        y = x.sum(axis=1) + rng.normal(size=50)
        model = LinearRegression().fit(np.tile(X, (3000, 1)), np.tile(y, 3000))
        assert model.rank_ == 3
        assert_allclose(model.coef_[:2], exact_fit(X, y)[0][:2], rtol=1e-10)


@pytest.mark.parametrize("seed", range(12))
def test_correlated_columns_on_many_rows_meet_the_tolerance(seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(40, 4)), rng.uniform(0.1, 3, 40)
    X[:, 1] = X[:, 0] + 10 ** rng.uniform(-5, -3) * X[:, 1]
    X[:, 2] += 30 * (seed % 2)
    y, intercept, alpha = (
        X.sum(axis=1) + 10.0 ** -(seed % 4) * rng.normal(size=40),
        seed % 3 > 0,
        seed % 2 * 1e-9,
    )
    rows = np.arange(80_000) % 40
    model = Ridge(2000 * alpha, fit_intercept=intercept).fit(X[rows], y[rows], weights[rows])
    coef = exact_fit(X, y, weights, alpha, intercept)[0]
    assert_allclose(model.coef_, coef, rtol=0, atol=1e-10 * np.abs(coef).max())


def test_a_small_exact_fit_gives_round_numbers():
    X = np.random.default_rng(0).integers(-9, 9, (30, 3))
    model = LinearRegression().fit(X, X @ [2, -3, 0.5] + 7)
    assert [*model.coef_, model.intercept_] == [2, -3, 0.5, 7]


def test_dependent_columns_are_named():
    rng = np.random.default_rng(2)
    frame = pd.get_dummies(
        pd.DataFrame({"g": rng.choice(list("abc"), 60), "km": rng.random(60), "z": rng.random(60)})
    )
    model = LinearRegression().fit(frame.assign(miles=frame.km / 1.609344), rng.random(60))
    assert model.dependent_columns_ == [["km", "miles"], ["g_a", "g_b", "g_c"]]
    assert model.rank_ == 4


@pytest.mark.parametrize("shape", [(50_000, 12), (60, 9000)])
def test_storage_does_not_matter(shape):
    rng = np.random.default_rng(3)
    X = rng.integers(1, 100, shape) * (rng.random(shape) < 0.02)
    X[:, 0] = rng.integers(10_000, 10_100, shape[0])
    Y = rng.normal(size=(shape[0], 2))
    expected = np.linalg.lstsq(X - X.mean(axis=0), Y - Y.mean(axis=0), rcond=1e-10)[0].T
    spaced = np.repeat(X.astype(float), 2, axis=1)[:, ::2]
    for given in (
        X,
        X.astype("f4"),
        np.asfortranarray(X, float),
        spaced,
        sparse.csr_array(X),
        sparse.coo_matrix(X),
    ):
        model = LinearRegression().fit(given, Y)
        assert_allclose(model.coef_, expected, atol=1e-10 * np.abs(expected).max())
        assert_allclose(model.predict(given), (X - X.mean(axis=0)) @ expected.T + Y.mean(axis=0), atol=1e-9)
    singular = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)
    assert_allclose(model.singular_, singular, atol=1e-9 * singular[0])


def test_one_row_and_constant_inputs():
    for model in (LinearRegression(), Ridge(), RidgeCV(), LinearRegression(positive=True)):
        assert_allclose(model.fit([[1.0, 2.0]], [3.0]).predict([[5.0, 5.0]]), [3.0])
        assert_allclose(model.fit(np.full((5, 2), 0.1), np.arange(5)).predict([[5.0, 5.0]]), [2.0])
        assert_allclose(model.fit(np.eye(5, 2), np.full(5, 0.1)).predict([[5.0, 5.0]]), [0.1])


@pytest.mark.parametrize("seed", range(8))
def test_positive_reaches_the_constrained_optimum(seed):
    rng = np.random.default_rng(seed)
    n, p, alpha = (60, 8, 0.0) if seed % 2 else (10, 25, 0.5)
    X, Y = rng.normal(size=(n, p)) + 5, rng.normal(size=(n, 2))
    model = Ridge(alpha, positive=True).fit(X, Y)
    stacked = np.vstack([X - X.mean(axis=0), alpha**0.5 * np.eye(p)])
    for coef, y in zip(model.coef_, Y.T):
        found = optimize.lsq_linear(stacked, np.append(y - y.mean(), np.zeros(p)), (0, np.inf), method="bvls")
        assert_allclose(coef, found.x, atol=1e-10)
    assert_allclose(model.predict(X).mean(axis=0), Y.mean(axis=0))


def test_a_penalty_per_target():
    rng = np.random.default_rng(4)
    X, Y = rng.normal(size=(20, 3)), rng.normal(size=(20, 2))
    assert_allclose(
        Ridge([0.1, 9]).fit(X, Y).coef_, [exact_fit(X, y, None, a)[0] for y, a in zip(Y.T, [0.1, 9])]
    )


@pytest.mark.parametrize("dtype, order", [("f8", "C"), ("f4", "F"), ("i4", "C")])
def test_large_fits_neither_copy_nor_change_the_input(dtype, order):
    rng = np.random.default_rng(5)
    X = np.array(rng.integers(1000, 2000, (500_000, 40), dtype="i4"), dtype=dtype, order=order)
    y = rng.normal(size=len(X))
    X.flags.writeable = y.flags.writeable = False
    model = Ridge().fit(X, y)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * X.nbytes


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(), RidgeCV()], ids=str)
@pytest.mark.parametrize("shape", [(9, 3), (9, 30)])
def test_bad_input_is_named(model, shape):
    X, y = np.random.default_rng(6).random(shape), np.arange(9.0)
    for value, word in [(np.nan, "NaN"), (-np.inf, "infinity")]:
        bad = X.copy()
        bad[4, 2] = value
        for given in (bad, sparse.csr_array(bad)):
            with pytest.raises(DataError, match=f"X contains {word}.*row 4, column 2"):
                model.fit(given, y)
        with pytest.raises(DataError, match=f"y contains {word}.*row 4"):
            model.fit(X, bad[:, 2])
        with pytest.raises(DataError, match=f"X contains {word}"):
            model.fit(X, y).predict(bad)
    with pytest.raises(DataError, match="NaN"):
        model.fit(np.ma.masked_greater(X, 0.5), y)
    for weights, words in [(y - 1, "negative"), (y * 0, "zero"), (y[:3], "shape"), (y * np.nan, "NaN")]:
        with pytest.raises(DataError, match=words):
            model.fit(X, y, weights)
    with pytest.raises(ValueError, match="0 sample"):
        model.fit(X[:0], y[:0])


def test_a_negative_penalty_is_refused():
    for model in (Ridge(-1), RidgeCV([1, -1]), Ridge(np.nan)):
        with pytest.raises(RegressoError, match="alpha"):
            model.fit(np.eye(3), [1, 2, 3])
