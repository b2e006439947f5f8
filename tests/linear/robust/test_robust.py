"""Huber and quantile regression, against linear programming, optimality conditions and simulation."""

import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from regresso import DataError, HuberRegressor, QuantileRegressor, RegressoError
from regresso.linalg.dataset import Dataset
from regresso.linear.robust.huber import huber
from regresso.linear.robust.quantile import quantile_regression
from regresso.linear.robust.quantile_wide import quantile_lasso
from tests.linear.lasso.problems import PlainDesign
from tests.shared import case_files, check_case

pytestmark = pytest.mark.filterwarnings("error")
each_model = pytest.mark.parametrize("model", [HuberRegressor(alpha=0), QuantileRegressor(alpha=0)], ids=str)
each_solver = pytest.mark.parametrize("solver", [huber, quantile_regression])


def problem(seed, n, p, freedom=2):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + rng.standard_normal((n, 1))
    return X, 1 + X[:, :4] @ rng.uniform(1, 2, min(p, 4)) + rng.standard_t(freedom, n), rng


def assert_huber_optimal(X, y, weights, coef, intercept, scale, ridge_slope, epsilon=1.35):
    psi = np.clip((y - X @ coef - intercept) / scale, -epsilon, epsilon)
    slopes = [*((weights * psi) @ X - ridge_slope), weights @ psi, weights @ (psi**2 - 1)]
    np.testing.assert_allclose(np.array(slopes) / weights.sum(), 0, atol=1e-7)


def assert_quantile_optimal(X, y, weights, quantile, fit, ridge_slope=0.0):
    """The multipliers are slopes of the loss at the residuals, and they balance."""
    residuals, slopes = y - X @ fit.solution.coef[:, 0] - fit.solution.intercept, fit.slopes / weights
    assert fit.solution.evidence.converged
    assert quantile - 1 - 1e-9 <= slopes.min() and slopes.max() <= quantile + 1e-9
    assert weights @ (residuals * (quantile - (residuals < 0) - slopes)) < 1e-9 * weights.sum()
    np.testing.assert_allclose(
        [*(fit.slopes @ X - ridge_slope), fit.slopes.sum()], 0, atol=1e-7 * weights.sum()
    )


@pytest.mark.parametrize("path", case_files("QuantileRegressor"))
def test_cases(path):
    check_case(path)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("n", "p", "alpha"), [(70, 4, 0), (70, 9, 0.04), (30, 50, 0.05), (30, 400, 0.08)])
def test_quantile_agrees_with_linear_programming(seed, n, p, alpha):
    X, y, rng = problem(seed, n, p)
    quantile, weights, intercept = rng.uniform(0.05, 0.95), rng.uniform(0.2, 3, n), seed % 4 > 0
    model = QuantileRegressor(quantile=quantile, alpha=alpha, fit_intercept=intercept)
    model.fit(sparse.csr_array(X) if seed % 3 else X, y, weights)
    ones, shares = np.full((n, 1), float(intercept)), weights / weights.sum()
    costs = np.concatenate([np.full(2 * p, alpha), [0, 0], quantile * shares, (1 - quantile) * shares])
    parts = optimize.linprog(costs, A_eq=np.hstack([X, -X, ones, -ones, np.eye(n), -np.eye(n)]), b_eq=y).x
    coef = parts[:p] - parts[p : 2 * p]
    np.testing.assert_allclose(model.coef_, coef, atol=1e-9)
    assert ((model.coef_ == 0) == (coef == 0)).all()
    assert model.intercept_ == pytest.approx(parts[2 * p] - parts[2 * p + 1], abs=1e-9)


@pytest.mark.parametrize("kind", ["plain", "sparse", "units", "twins", "ties", "constant", "tall"])
@pytest.mark.parametrize("alpha", [1e-6, 0.01, 0.1])
def test_a_lasso_on_many_columns_meets_its_optimality_conditions(kind, alpha):
    X, y, rng = problem(12, *((5100, 110) if kind == "tall" else (70, 240)))
    X = {
        "sparse": lambda: X * (rng.random(X.shape) < 0.04),
        "units": lambda: (X + 100) * np.geomspace(1e-3, 1e3, 240),
        "twins": lambda: np.hstack([X[:, :120], X[:, :119], np.ones((70, 1))]),
        "ties": X.round,
    }.get(kind, X.copy)()
    y = {"ties": y.round(), "constant": 0 * y + 2}.get(kind, y)
    weights = rng.integers(0, 4, len(y)).astype(float)
    l1, used = alpha * weights.sum(), weights > 0
    fit = quantile_lasso(Dataset(sparse.csr_array(X) if kind == "sparse" else X, y, weights), 0.3, l1)
    coef, pulls = fit.solution.coef[:, 0], fit.slopes @ (X - X.mean(axis=0))[used]
    assert np.abs(pulls).max() <= l1 * (1 + 1e-5)
    assert np.abs(coef) @ (l1 - np.sign(coef) * pulls) <= 1e-6 * l1 * np.abs(coef).sum()
    assert_quantile_optimal(X[used], y[used], weights[used], 0.3, fit, pulls)


@pytest.mark.parametrize("quantile", [0.5, 0.1, 0.99])
@pytest.mark.parametrize("kind", ["plain", "cauchy", "ties", "rare level", "censored"])
def test_quantile_is_exact_on_many_rows(quantile, kind):
    X, y, rng = problem(1, 20_000, 3, 1 if kind == "cauchy" else 3)
    if kind == "ties":
        X, y = X.round(), y.round()
    if kind == "rare level":
        X[:, 2] = np.arange(len(X)) % 7000 == 5
    y, weights = np.maximum(y, 2) if kind == "censored" else y, rng.uniform(0.2, 3, len(y))
    assert_quantile_optimal(X, y, weights, quantile, quantile_regression(Dataset(X, y, weights), quantile))


@pytest.mark.parametrize("n", [1, 2, 7, 10, 20_000])
def test_an_intercept_alone_is_the_median(n):
    y = np.random.default_rng(n).lognormal(size=n)
    fit = quantile_regression(Dataset(np.empty((n, 0)), y))
    assert fit.solution.intercept[0] == pytest.approx(np.median(y), rel=1e-13)


@pytest.mark.parametrize(("n", "p"), [(40, 3), (200, 30), (90_000, 15)])
@pytest.mark.parametrize(("epsilon", "alpha"), [(1.35, 1e-4), (1.1, 0), (3, 5)])
def test_huber_meets_its_optimality_conditions(n, p, epsilon, alpha):
    X, y, rng = problem(2, n, p)
    weights = rng.integers(0, 4, n).astype(float)
    model = HuberRegressor(epsilon=epsilon, alpha=alpha).fit(X, y, weights)
    assert_huber_optimal(
        X, y, weights, model.coef_, model.intercept_, model.scale_, alpha * model.coef_, epsilon
    )


@pytest.mark.parametrize("kind", ["plain", "weights", "levels", "far", "precise", "exact", "stiff", "wide"])
def test_huber_on_many_columns_agrees_with_newton_alone(kind, monkeypatch):
    X, y, rng = problem(13, 50 if kind == "wide" else 600, 80)
    if kind == "levels":
        X = np.hstack([X[:, :4], np.eye(90)[(90 ** rng.random(600)).astype(int)]])
    y = {
        "far": np.where(np.arange(len(y)) % 20, y, 1e15),
        "precise": y + 1e5 * X[:, 1],
        "exact": np.where(np.arange(len(y)) % 9, X[:, 0], y),
    }.get(kind, y)
    weights = rng.uniform(0.2, 3, len(y)) if kind == "weights" else None
    model = HuberRegressor(alpha=300 if kind == "stiff" else 1e-4).fit(X, y, weights)
    assert kind != "plain" or model.evidence_.solver == "lbfgs"
    monkeypatch.setattr("regresso.linear.robust.huber.FEW_COLUMNS", 1000)
    monkeypatch.setattr("regresso.linear.robust.coordinates.FAINT", 0.0)
    newton = clone(model).fit(X, y, weights)
    np.testing.assert_allclose(model.coef_, newton.coef_, atol=1e-6)
    np.testing.assert_allclose(model.stderr_, newton.stderr_, rtol=1e-3, atol=1e-9)


def test_huber_on_very_many_sparse_columns():
    rng = np.random.default_rng(3)
    X = sparse.random_array((9000, 3100), density=0.002, rng=rng, format="csr")
    y = X @ rng.standard_normal(3100) + rng.standard_t(3, 9000)
    model = HuberRegressor(alpha=1.0).fit(X, y)
    assert_huber_optimal(X, y, np.ones(9000), model.coef_, model.intercept_, model.scale_, model.coef_)


@pytest.mark.parametrize("seed", range(3))
def test_huber_is_least_absolute_error_when_most_rows_fit_exactly(seed):
    X, y, rng = problem(seed, 250, 2)
    data = Dataset(np.column_stack([X, np.eye(300)[rng.integers(0, 300, 250)]]), y)
    fit, least = huber(data, ridge=1e-4), quantile_regression(data, ridge=1e-4 / (4 * 1.35))
    assert fit.solution.evidence.converged
    # Absolute error is flat along many directions here, so the objective decides.
    ours, best = (2.7 * np.abs(f.residuals).sum() + 1e-4 * np.sum(f.solution.coef**2) for f in (fit, least))
    assert ours == pytest.approx(best, rel=1e-10)


def test_huber_on_very_wide_data():
    X, y, rng = problem(3, 40, 3100)
    weights = rng.integers(0, 4, 40).astype(float)
    model = HuberRegressor(alpha=1e5).fit(X + 5, y, weights)
    assert_huber_optimal(X + 5, y, weights, model.coef_, model.intercept_, model.scale_, 1e5 * model.coef_)
    np.testing.assert_allclose(HuberRegressor().fit(X, y).predict(X), y, atol=1e-8)


@pytest.mark.parametrize("intercept", [True, False])
def test_huber_matches_scikit_learn_on_tame_data(intercept):
    X, y, _ = problem(4, 150, 4)
    ours = HuberRegressor(fit_intercept=intercept).fit(X, y)
    theirs = linear_model.HuberRegressor(fit_intercept=intercept, tol=1e-9).fit(X, y)
    for name in ("coef_", "intercept_", "scale_", "outliers_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-3)


@pytest.mark.parametrize("n", [60, 12_000])
def test_a_penalty_matrix_on_collinear_columns_of_any_design(n):
    X, y, rng = problem(5, n, 4)
    X, weights = np.column_stack([X, X[:, 0] - X[:, 1]]), rng.uniform(0.5, 2, n)
    differences = np.diff(np.eye(5), 2, axis=0)
    ridge, data = n / 20 * differences.T @ differences, Dataset(PlainDesign(X), y, weights)
    fit = huber(data, ridge=ridge)
    coef = fit.solution.coef[:, 0]
    assert_huber_optimal(X, y, weights, coef, fit.solution.intercept, fit.huber_scale, ridge @ coef)
    fit = quantile_regression(data, 0.3, ridge=ridge)
    assert_quantile_optimal(X, y, weights, 0.3, fit, 2 * ridge @ fit.solution.coef[:, 0])


@each_model
@pytest.mark.parametrize("size", [1e-9, 1e12])
def test_timestamps_and_tiny_targets(model, size):
    X, y, _ = problem(6, 101, 3)
    X[:, 0] = np.round(X[:, 0] * 1024) / 1024
    model.fit(X, y)
    coef, stderr, rows, units = model.coef_, model.stderr_, model.outlier_rows_, np.array([1024, 1e-8, 1e7])
    model.fit(X * units + [1.7e12, 0, 0], y * size)
    np.testing.assert_allclose(model.coef_ * units / size, coef, rtol=1e-8)
    np.testing.assert_allclose(model.stderr_ * units / size, stderr, rtol=1e-6)
    np.testing.assert_array_equal(model.outlier_rows_, rows)


@each_model
def test_how_far_out_an_outlier_lies_does_not_matter(model):
    X, y, _ = problem(7, 61, 2)
    fits = [model.fit(X, np.where(np.arange(61) % 20 == 3, far, y)).coef_ for far in (1e3, 1e15)]
    np.testing.assert_allclose(*fits, rtol=1e-8)


@each_model
@pytest.mark.parametrize("noise", [0.05, 0])
def test_a_calibration_line_names_its_three_bad_readings(model, noise):
    x = np.linspace(0, 10, 24)[:, None]
    y = 0.4 + 2.1 * x[:, 0] + noise * np.random.default_rng(0).standard_normal(24)
    y[[3, 11, 20]] += [4, -2.5, 6]
    model.fit(x, y)
    assert model.outlier_rows_.tolist() == [3, 11, 20]
    assert abs(model.coef_[0] - 2.1) <= 3 * model.stderr_[0] + 1e-10
    assert model.noise_scale_ == pytest.approx(noise, rel=0.3, abs=1e-10)
    assert model.stderr_[0] == pytest.approx(noise / np.sqrt(21 * x.var()), rel=1, abs=1e-10)


@each_solver
@pytest.mark.parametrize("weighted", [False, True])
def test_standard_errors_match_the_spread_over_samples(solver, weighted):
    X, _, rng = problem(8, 300, 2)
    weights = rng.uniform(0.2, 3, 300) if weighted else None
    fits = [solver(Dataset(X + 5, rng.standard_t(4, 300), weights)) for _ in range(250)]
    spread = np.std([np.append(fit.solution.intercept, fit.solution.coef) for fit in fits], axis=0)
    np.testing.assert_allclose(np.mean([fit.stderr for fit in fits], axis=0), spread, rtol=0.2)


@each_solver
def test_gaussian_noise_rarely_has_an_outlier(solver):
    X, _, rng = problem(9, 80, 2)
    assert sum(len(solver(Dataset(X, rng.standard_normal(80))).outliers) > 0 for _ in range(100)) <= 5


@each_model
def test_weights_repeats_constants_and_duplicates(model):
    X, y, rng = problem(10, 41, 3)
    times = rng.integers(0, 4, 41)
    repeated = model.fit(X.repeat(times, axis=0), y.repeat(times)).coef_
    np.testing.assert_allclose(model.fit(X, np.where(times, y, 1e30), times).coef_, repeated, rtol=1e-9)
    single = model.fit(X[:, :1], y).coef_[0]
    model.fit(np.column_stack([X[:, 0], X[:, 0], np.full(41, 0.1)]), y)
    np.testing.assert_allclose(model.coef_, [single / 2, single / 2, 0], rtol=1e-9)
    model.fit(X, np.full(41, 0.3))
    assert not model.coef_.any() and model.intercept_ == 0.3 and not len(model.outlier_rows_)


@pytest.mark.parametrize(
    "model", [HuberRegressor(max_iter=1), QuantileRegressor(alpha=0, max_iter=2)], ids=str
)
def test_a_spent_budget_is_said(model):
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        model.fit(*problem(11, 50, 3)[:2])


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (QuantileRegressor(quantile=1), "`quantile` must be a number above 0 and below 1"),
        (QuantileRegressor(alpha=-1), "`alpha`"),
        (QuantileRegressor(solver_options=3), "`solver_options`"),
        (HuberRegressor(alpha=-1), "`alpha`"),
        (HuberRegressor(epsilon=0.5), "`epsilon`"),
    ],
)
def test_bad_arguments_are_named(model, words):
    with pytest.raises(RegressoError, match=words):
        model.fit(*problem(0, 10, 3)[:2])


def test_too_many_unpenalised_columns_are_refused():
    with pytest.raises(DataError, match="past the limit of 5,000"):
        QuantileRegressor(alpha=0).fit(sparse.eye_array(6000, format="csr"), np.arange(6000.0))
