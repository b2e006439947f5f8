"""Huber and quantile regression."""

from functools import partial

import numpy as np
from sklearn import linear_model

import regresso
from benchmarks.harness import OURS, Race, correlated, in_r
from benchmarks.least_squares import parameters


def heavy_tailed(rng, n, p):
    """The usual columns, with t(2) noise scaled to a third of the signal."""
    X, _ = correlated(rng, n, p)
    signal = X @ rng.standard_normal(p)
    return X, signal + rng.standard_t(2, n) * signal.std() / 3


def huber(n, p, rng):
    X, y = heavy_tailed(rng, n, p)

    def loss(model):
        sizes = np.abs(y - model.predict(X)) / model.scale_
        clipped = np.minimum(sizes, model.epsilon)
        penalty = model.alpha * model.coef_ @ model.coef_
        return model.scale_ * np.mean(1 + clipped * (2 * sizes - clipped)) + penalty / n

    contenders = {
        OURS: lambda: regresso.HuberRegressor().fit(X, y),
        "scikit-learn": lambda: linear_model.HuberRegressor().fit(X, y),
    }
    return Race(f"Huber, {n:,} x {p:,}, t(2) noise", contenders, loss, {"scikit-learn": 5})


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
    return Race(f"Quantile {share}, {n:,} x {p:,}, t(2) noise", contenders, loss, {"quantreg pfn": 2})


RACES = {
    "huber": partial(huber, 500_000, 20),
    "quantile-median": partial(quantile, 100_000, 20, 0.5),
    "quantile-upper": partial(quantile, 300_000, 8, 0.9),
}
