"""Least squares and ridge."""

from functools import partial

import numpy as np
from sklearn import linear_model

import regresso
from benchmarks.harness import OURS, Race, correlated

ORDINARY = "scikit-learn LinearRegression"
CHOLESKY = "scikit-learn Ridge by Cholesky"


def parameters(model):
    return np.append(model.coef_, model.intercept_)


def with_glum(X, y):
    from glum import GeneralizedLinearRegressor

    return parameters(GeneralizedLinearRegressor(family="normal", alpha=0).fit(X, y))


def least_squares(title, n, p, targets, rng, stored=np.asarray):
    X, y = correlated(rng, n, p)
    given = stored(X)
    X = np.asarray(given)
    contenders = {
        OURS: lambda: parameters(regresso.LinearRegression().fit(given, y)),
        ORDINARY: lambda: parameters(linear_model.LinearRegression().fit(given, y)),
        CHOLESKY: lambda: parameters(linear_model.Ridge(1e-12, solver="cholesky").fit(given, y)),
        "glum": lambda: with_glum(given, y),
    }
    return Race(
        f"{title}, {n:,} x {p:,}",
        contenders,
        lambda found: np.mean((y - X @ found[:-1].astype(float) - found[-1]) ** 2),
        targets,
        {"X.T @ X": lambda: X.T @ X},
        # Four p x p matrices for each of a few threads grow with the columns alone.
        memory=(X.nbytes, 0.1 + 64 * p * p / X.nbytes) if X.nbytes > 1e8 else None,
    )


def offset_column_major(X):
    return np.asfortranarray(X + 100)


def mixed_frame(X):
    import pandas as pd

    return pd.DataFrame({f"x{j}": column.astype("f4" if j % 2 else "f8") for j, column in enumerate(X.T)})


def nearly_collinear(X):
    X[:, 1] = X[:, 0] + 1e-4 * X[:, 1]
    return X


def chunked(n, p, rows, rng):
    """No peer has an exact `partial_fit`, so the peer fits all rows at once."""
    X, y = correlated(rng, n, p)

    def ours():
        model = regresso.Ridge()
        for start in range(0, n, rows):
            model.partial_fit(X[start : start + rows], y[start : start + rows])
        return model

    return Race(
        f"partial_fit, {n:,} x {p:,}",
        {OURS: ours, "scikit-learn Ridge.fit": lambda: linear_model.Ridge().fit(X, y)},
        lambda model: np.sum((y - model.predict(X)) ** 2) + model.coef_ @ model.coef_,
        floors={"regresso Ridge.fit": lambda: regresso.Ridge().fit(X, y)},
    )


def ridge_cv(n, p, target, rng, genotypes=False):
    X, y = correlated(rng, n, p)
    X = np.digitize(X, [0, 1]).astype(np.int8) if genotypes else X
    alphas = np.logspace(-3, 4, 50)
    contenders = {
        OURS: lambda: regresso.RidgeCV(alphas).fit(X, y),
        "scikit-learn": lambda: linear_model.RidgeCV(alphas).fit(X.astype(float, copy=False), y),
    }
    title = f"RidgeCV{', int8' * genotypes}, {n:,} x {p:,}"
    memory = (X.nbytes, 0.1) if n > p else None
    floors = {"X @ X.T": lambda: X @ X.T} if n < p and not genotypes else {}
    return Race(
        title, contenders, lambda model: -model.best_score_, {"scikit-learn": target}, floors, memory=memory
    )


plain = partial(least_squares, "Least squares")
RACES = {
    "ols-tiny": partial(plain, 100, 10, {"fastest": 2}),
    "ols-small": partial(plain, 1000, 10, {"fastest": 2}),
    "ols-long": partial(plain, 2_000_000, 10, {ORDINARY: 15, "fastest": 3}),
    "ols-large": partial(plain, 1_000_000, 100, {ORDINARY: 15, "fastest": 2}),
    "ols-broad": partial(plain, 50_000, 1000, {"fastest": 2}),
    "ols-fortran": partial(
        least_squares, "Column-major", 700_000, 37, {"fastest": 2}, stored=offset_column_major
    ),
    "ols-frame": partial(least_squares, "Mixed frame", 500_000, 40, {"fastest": 2}, stored=mixed_frame),
    "ols-collinear": partial(
        least_squares, "Ill-conditioned", 500_000, 40, {ORDINARY: 2}, stored=nearly_collinear
    ),
    "ols-chunks": partial(chunked, 1_000_000, 50, 50_000),
    "ridgecv-long": partial(ridge_cv, 200_000, 100, 15),
    "ridgecv-wide": partial(ridge_cv, 600, 20_000, 2),
    "ridgecv-int8": partial(ridge_cv, 600, 50_000, 2, genotypes=True),
}
