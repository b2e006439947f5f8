"""Least squares and ridge."""

from functools import partial

import numpy as np
from sklearn import linear_model

import regresso
from benchmarks.harness import OURS, Race, correlated

ORDINARY = "scikit-learn LinearRegression"


def parameters(model):
    return np.append(model.coef_, model.intercept_)


def with_glum(X, y):
    from glum import GeneralizedLinearRegressor

    return parameters(GeneralizedLinearRegressor(family="normal", alpha=0).fit(X, y))


def least_squares(n, p, targets, rng, order="C", dtype=float, offset=0):
    X, y = correlated(rng, n, p)
    X = np.asarray(X + offset, dtype=dtype, order=order)
    contenders = {
        OURS: lambda: parameters(regresso.LinearRegression().fit(X, y)),
        ORDINARY: lambda: parameters(linear_model.LinearRegression().fit(X, y)),
        "scikit-learn Ridge by Cholesky": lambda: parameters(
            linear_model.Ridge(1e-12, solver="cholesky").fit(X, y)
        ),
        "glum": lambda: with_glum(X, y),
    }
    return Race(
        f"Least squares, {n:,} x {p:,}, {X.dtype}, order {order}, columns near {offset}",
        contenders,
        lambda found: np.mean((y - X @ found[:-1].astype(float) - found[-1]) ** 2),
        targets,
        {"X.T @ X": lambda: X.T @ X},
        # Four p x p matrices for each of a few threads grow with the columns alone.
        memory=(X.nbytes, 0.1 + 64 * p * p / X.nbytes) if X.nbytes > 1e8 else None,
    )


def ridge_cv(n, p, target, rng):
    X, y = correlated(rng, n, p)
    alphas = np.logspace(-3, 4, 50)
    contenders = {
        OURS: lambda: regresso.RidgeCV(alphas).fit(X, y),
        "scikit-learn": lambda: linear_model.RidgeCV(alphas).fit(X, y),
    }
    title = f"RidgeCV, {n:,} x {p:,}, 50 penalties, leave-one-out"
    memory = (X.nbytes, 0.1) if n > p else None
    return Race(title, contenders, lambda model: -model.best_score_, {"scikit-learn": target}, memory=memory)


RACES = {
    "ols-small": partial(least_squares, 1000, 10, {"fastest": 2}),
    "ols-long": partial(least_squares, 2_000_000, 10, {ORDINARY: 15, "fastest": 3}),
    "ols-large": partial(least_squares, 1_000_000, 100, {ORDINARY: 15, "fastest": 2}),
    "ols-broad": partial(least_squares, 50_000, 1000, {"X.T @ X": 1 / 1.15}),
    "ols-fortran": partial(least_squares, 700_000, 37, {"fastest": 2}, order="F", offset=100),
    "ridgecv-long": partial(ridge_cv, 200_000, 100, 15),
    "ridgecv-wide": partial(ridge_cv, 600, 20_000, 2),
}
