"""Huber and quantile regression."""

import warnings
from functools import partial

import numpy as np
from scipy import sparse
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning

import regresso
from benchmarks.harness import OURS, Race, correlated, in_r
from benchmarks.least_squares import parameters


def heavy_tailed(rng, n, p, fill=1.0):
    """The usual columns, or sparse ones, with t(2) noise scaled to a third of the signal."""
    X = (
        correlated(rng, n, p)[0]
        if fill == 1
        else sparse.random_array((n, p), density=fill, rng=rng, format="csr")
    )
    signal = X @ rng.standard_normal(p)
    return X, signal + rng.standard_t(2, n) * signal.std() / 3


def huber(n, p, rng, fill=1.0, target=2):
    X, y = heavy_tailed(rng, n, p, fill)

    def loss(model):
        sizes = np.abs(y - model.predict(X)) / model.scale_
        clipped = np.minimum(sizes, model.epsilon)
        penalty = model.alpha * model.coef_ @ model.coef_
        return model.scale_ * np.mean(1 + clipped * (2 * sizes - clipped)) + penalty / n

    def with_scikit_learn():
        with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
            return linear_model.HuberRegressor().fit(X, y)

    contenders = {OURS: lambda: regresso.HuberRegressor().fit(X, y), "scikit-learn": with_scikit_learn}
    return Race(f"Huber, {n:,} x {p:,}" + " sparse" * (fill < 1), contenders, loss, {"scikit-learn": target})


def quantile(n, p, share, rng):
    X, y = heavy_tailed(rng, n, p)

    def loss(found):
        residuals = y - X @ found[:-1] - found[-1]
        return np.mean(residuals * (share - (residuals < 0)))

    def with_statsmodels():
        from statsmodels.api import QuantReg

        return QuantReg(y, np.column_stack([X, np.ones(n)])).fit(share).params

    contenders = {
        OURS: lambda: parameters(regresso.QuantileRegressor(quantile=share, alpha=0).fit(X, y)),
        "quantreg pfn": lambda: in_r(
            "quantreg", f"rq.fit(X, y, {share}, 'pfn')", "coef(fit)", "X <- cbind(X, 1)", X=X, y=y
        ),
        "statsmodels": with_statsmodels,
    }
    return Race(f"Quantile {share}, {n:,} x {p:,}", contenders, loss, {"quantreg pfn": 2})


def quantile_lasso(n, p, alpha, rng):
    X = correlated(rng, n, p)[0]
    y = X[:, :20] @ rng.standard_normal(20) + rng.standard_t(2, n)
    contenders = {
        OURS: lambda: regresso.QuantileRegressor(alpha=alpha).fit(X, y),
        "scikit-learn": lambda: linear_model.QuantileRegressor(alpha=alpha).fit(X, y),
    }
    return Race(
        f"Median with L1, {n:,} x {p:,}",
        contenders,
        lambda model: np.abs(y - model.predict(X)).mean() / 2 + alpha * np.abs(model.coef_).sum(),
        {"fastest": 2},
    )


RACES = {
    "huber": partial(huber, 500_000, 20, target=5),
    "huber-small": partial(huber, 100, 5),
    "huber-columns": partial(huber, 10_000, 600),
    "huber-sparse": partial(huber, 20_000, 2000, fill=0.005),
    "huber-sparse-wide": partial(huber, 50_000, 10_000, fill=0.002),
    "quantile-lasso": partial(quantile_lasso, 300, 3000, 0.02),
    "quantile-median": partial(quantile, 100_000, 20, 0.5),
    "quantile-upper": partial(quantile, 300_000, 8, 0.9),
}
