"""Quantile regression in memory, against linear programming and its optimality conditions."""

import numpy as np
import pytest
from scipy import optimize, sparse, stats

from regresso import DataError, QuantileRegressor
from regresso.linalg.dataset import Dataset
from regresso.linear.robust import quantile_search, quantile_wide
from regresso.linear.robust.quantile import powell_window, quantile_regression
from regresso.linear.robust.quantile_wide import quantile_lasso
from tests.linear.robust.problems import assert_quantile_optimal, problem
from tests.shared import case_files, check_case

pytestmark = pytest.mark.filterwarnings("error")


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


def test_too_many_unpenalised_columns_are_refused():
    with pytest.raises(DataError, match="past the limit of 5,000"):
        QuantileRegressor(alpha=0).fit(sparse.eye_array(6000, format="csr"), np.arange(6000.0))


@pytest.mark.parametrize("l1", [0.0, 300.0])
def test_the_rows_near_the_fit_give_the_fit_of_all_rows(l1, monkeypatch):
    X, y, _ = problem(14, 12_000, 6)
    near = quantile_regression(Dataset(X, y), 0.4, l1)
    monkeypatch.setattr(quantile_search, "MANY_ROWS", len(y))
    whole = quantile_regression(Dataset(X, y), 0.4, l1)
    assert "near" in near.solution.evidence.solver and "near" not in whole.solution.evidence.solver
    np.testing.assert_allclose(near.solution.coef, whole.solution.coef, rtol=1e-12)
    np.testing.assert_allclose(near.slopes, whole.slopes, atol=1e-6)


def test_a_search_that_gives_up_solves_all_rows(monkeypatch):
    X, y, _ = problem(15, 8000, 2)
    monkeypatch.setattr(quantile_search, "MOST_ROUNDS_IN_MEMORY", 0)
    fit = quantile_regression(Dataset(X, y))
    assert fit.solution.evidence.solver == "interior point"
    assert_quantile_optimal(X, y, np.ones(len(y)), 0.5, fit)


@pytest.mark.parametrize(
    ("name", "value", "solvers"),
    [
        ("FEW_COLUMNS", 1000, ["working sets", "interior point"]),
        ("MANY_ROWS", 0, ["working sets", "working sets"]),
    ],
)
def test_working_sets_give_the_fit_of_all_columns(name, value, solvers, monkeypatch):
    X, y, _ = problem(16, 1300, 110)
    screens, screen = [], quantile_wide._screen
    monkeypatch.setattr(quantile_wide, "_screen", lambda *given: screens.append(1) or screen(*given))
    fits = [quantile_lasso(Dataset(X, y), 0.5, 80.0).solution]
    monkeypatch.setattr(quantile_wide, name, value)
    fits.append(quantile_lasso(Dataset(X, y), 0.5, 80.0).solution)
    assert len(screens) == 1 and [fit.evidence.solver.split(",")[0] for fit in fits] == solvers
    np.testing.assert_allclose(fits[0].coef, fits[1].coef, atol=1e-10)


def test_gross_outliers_at_regular_intervals_cost_no_digits():
    X, y, _ = problem(17, 9000, 2)
    is_bad = np.arange(len(y)) % 9 == 0
    fits = [quantile_regression(Dataset(X, np.where(is_bad, far, y))).solution.coef for far in (1e4, 1e15)]
    np.testing.assert_allclose(*fits, rtol=1e-10)


@pytest.mark.parametrize("quantile", [0.5, 0.85])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("step", [1, 4])
def test_powells_window_estimates_the_density_from_all_rows_or_a_sample(quantile, weighted, step):
    rng = np.random.default_rng(18)
    x, count = stats.norm.ppf(quantile), 400_000
    residuals = stats.norm.ppf(np.arange(0.5, count, step) / count) - x
    weights = rng.uniform(0.9, 1.1, len(residuals)) if weighted else None
    width, height = powell_window(residuals, weights, quantile, 3, count)
    assert height * np.mean(np.abs(residuals) <= width) == pytest.approx(stats.norm.pdf(x), rel=0.01)
    share = (1.5 * (1.96 * stats.norm.pdf(x)) ** 2 / (2 * x * x + 1) / count) ** (1 / 3)
    assert width == pytest.approx(share / stats.norm.pdf(x), rel=0.01)


@pytest.mark.parametrize("rounding", [0.0, 1e-16])
def test_ties_leave_no_window(rounding):
    rng = np.random.default_rng(19)
    residuals = rng.standard_normal(1000) * np.where(np.arange(1000) % 3, rounding, 1.0)
    assert powell_window(residuals, None, 0.5, 2, 1000) == (0.0, 0.0)
