"""Huber regression, against its optimality conditions and scikit-learn."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone

from regresso import HuberRegressor
from regresso.linalg.dataset import Dataset
from regresso.linear.robust.huber import huber
from regresso.linear.robust.quantile import quantile_regression
from tests.linear.robust.problems import assert_huber_optimal, problem

pytestmark = pytest.mark.filterwarnings("error")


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
    monkeypatch.setattr("regresso.linear.reweighting.linear.LEAST_CHEAP_STEPS", 0)
    monkeypatch.setattr("regresso.linear.reweighting.linear.COLUMNS_PER_CHEAP_STEP", 10**9)
    monkeypatch.setattr("regresso.linear.reweighting.coordinates.FAINT", 0.0)
    newton = clone(model).fit(X, y, weights)
    np.testing.assert_allclose(model.coef_, newton.coef_, atol=1e-6)
    np.testing.assert_allclose(model.stderr_, newton.stderr_, rtol=1e-3, atol=1e-9)


@pytest.mark.parametrize(
    ("limit", "value", "solver"),
    [
        ("TINY_HESSIAN", 0, "lbfgs"),
        ("TINY_HESSIAN", 10**9, "newton"),
        ("PILOT_ROWS", 100, "lbfgs"),
        ("FEW_COLUMNS", 0, "lbfgs"),
        ("MOST_FACTORED", 3, None),
    ],
)
def test_huber_has_one_minimum_on_either_side_of_a_limit(limit, value, solver, monkeypatch):
    X, y, _ = problem(5, 9_000, 8)
    monkeypatch.setattr(f"regresso.linear.reweighting.linear.{limit}", value)
    model = HuberRegressor(alpha=0).fit(X, y)
    assert model.evidence_.solver == solver if solver else model.covariance_ is None
    assert_huber_optimal(X, y, np.ones(len(y)), model.coef_, model.intercept_, model.scale_, 0, 1.35)


@pytest.mark.parametrize("seed", range(3))
def test_huber_fits_a_rare_level_that_its_pilot_missed(seed):
    x = np.random.default_rng(seed).normal(size=100_000)
    model = HuberRegressor(alpha=0).fit(np.c_[x, np.arange(len(x)) == len(x) - 1], 2 * x + 1)
    np.testing.assert_allclose(model.coef_, [2, 0], atol=1e-9)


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
