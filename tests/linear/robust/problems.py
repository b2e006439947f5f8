"""Seeded problems for the robust fits, and the conditions that their minima meet."""

import numpy as np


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
