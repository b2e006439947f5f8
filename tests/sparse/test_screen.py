"""Checking columns in float32 must never change a path."""

import numpy as np
import pytest

from regresso import lasso_path
from regresso.linear import lasso_screen
from regresso.linear.lasso_screen import Screen
from tests.sparse.problems import problem, violation

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, np.float32, lambda X: np.float32(X)[::-1]])
@pytest.mark.parametrize("unit", [1e-100, 1.0, 1e100])
def test_the_bound_covers_the_error_in_any_units(layout, unit):
    X, _, rng = problem(0, 50, 400)
    X, vectors = layout((X + 5) * np.logspace(-60, 15, 400)), unit * rng.standard_normal((3, 50))
    found, errors = Screen(X).products(vectors)
    assert (np.abs(found - vectors @ X.astype(np.float64)) <= errors).all()
    assert errors[-1] < 1e-4 * np.linalg.norm(X[:, -1].astype(np.float64)) * unit


@pytest.mark.parametrize("change", ["none", "means", "huge", "tiny"])
@pytest.mark.parametrize("positive", [False, True])
def test_a_screened_path_is_optimal(monkeypatch, change, positive):
    monkeypatch.setattr(lasso_screen, "LEAST_CELLS", 0)
    X, y, rng = problem(1, 60, 2000)
    X = X * {"huge": 1e60, "tiny": 1e-60}.get(change, 1) + 1e3 * (change == "means")
    weights, factors = rng.integers(0, 3, 60), rng.uniform(0.5, 2, 2000)
    options = {"sample_weight": weights, "penalty_factor": factors, "positive": positive}
    alphas, coefs, _, intercepts = lasso_path(X, y, eps=0.02, alphas=30, fit_intercept=True, **options)
    means = X.mean(axis=0)
    for alpha, coef, intercept in zip(alphas, coefs.T, intercepts + means @ coefs):
        assert violation(X - means, y, coef, intercept, alpha, 1.0, factors, weights, positive) < 1e-8


def test_columns_that_rounding_hides_are_checked_again(monkeypatch):
    """The screen is as wrong as its bound allows, and no forecast brings a column in early."""
    X, y, _ = problem(2, 60, 2000)

    def understated(_, vectors):
        exact = vectors @ X
        error = 0.05 * np.abs(exact).max()
        return exact - np.clip(exact, -error, error), np.full(2000, error)

    monkeypatch.setattr(lasso_screen, "LEAST_CELLS", 0)
    monkeypatch.setattr(Screen, "products", understated)
    monkeypatch.setattr("regresso.linear.lasso_wide.NEAR", np.inf)
    monkeypatch.setattr("regresso.linear.lasso_wide.MOST_DOUBTFUL", 1.0)
    alphas, coefs, _ = lasso_path(X, y, eps=0.02, alphas=30)
    assert max(violation(X, y, coef, 0.0, alpha) for alpha, coef in zip(alphas, coefs.T)) < 1e-8
