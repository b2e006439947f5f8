"""Poisson, gamma and Tweedie regression, and the Poisson lasso's path."""

import warnings
from functools import partial

import numpy as np
from scipy import sparse
from sklearn import linear_model
from sklearn.metrics import mean_tweedie_deviance

import regresso
from benchmarks.additive import CURVES
from benchmarks.harness import OURS, Race, Timed, correlated, in_r

NAMES = {1: "Poisson", 1.5: "Tweedie", 2: "Gamma"}


def amounts(rng, n, p, power=1, fill=1.0, true=None):
    """The usual columns, or sparse ones. The log of the mean has a deviation of 0.7."""
    X = (
        correlated(rng, n, p)[0]
        if fill == 1
        else sparse.random_array((n, p), density=fill, rng=rng, format="csr")
    )
    signal = X @ (rng.standard_normal(p) * (np.arange(p) < (true or p)))
    mean = np.exp(0.7 * (signal - signal.mean()) / signal.std())
    if power == 1.5:
        return X, rng.gamma(rng.poisson(2 * np.sqrt(mean)), np.sqrt(mean) / 2)
    return X, rng.poisson(mean) * 1.0 if power == 1 else rng.gamma(2, mean / 2)


def objective(X, y, power, alpha, l1_ratio, coef, intercept):
    penalty = l1_ratio * np.abs(coef).sum() + (1 - l1_ratio) / 2 * coef @ coef
    return mean_tweedie_deviance(y, np.exp(X @ coef + intercept), power=power) / 2 + alpha * penalty


def quietly(model, X, y):
    with warnings.catch_warnings(action="ignore"):
        return model.fit(X, y)


def one_fit(n, p, rng, power=1, alpha=0.0, l1_ratio=0.0, fill=1.0, target=2):
    X, y = amounts(rng, n, p, power, fill, 20 if l1_ratio else None)

    def with_glum():
        import glum

        family = glum.TweedieDistribution(power)
        return quietly(glum.GeneralizedLinearRegressor(family=family, alpha=alpha, l1_ratio=l1_ratio), X, y)

    def with_scikit_learn(solver):
        kind = getattr(linear_model, f"{NAMES[power]}Regressor")
        return quietly(kind(alpha=alpha, solver=solver, **({"power": power} if power % 1 else {})), X, y)

    ours = regresso.TweedieRegressor(power=power, alpha=alpha, l1_ratio=l1_ratio)
    contenders = {OURS: lambda: ours.fit(X, y)}
    if not l1_ratio:
        contenders["scikit-learn L-BFGS"] = partial(with_scikit_learn, "lbfgs")
    if not l1_ratio and p <= 1000:
        contenders["scikit-learn Newton"] = partial(with_scikit_learn, "newton-cholesky")
    if l1_ratio or p <= 1000:
        contenders["glum"] = with_glum
    return Race(
        f"{NAMES[power]}{' lasso' * bool(l1_ratio)}, {n:,} x {p:,}" + " sparse" * (fill < 1),
        contenders,
        lambda model: objective(X, y, power, alpha, l1_ratio, model.coef_, model.intercept_),
        {"fastest": target},
    )


def lasso_path(n, p, rng, end=1e-3, count=100):
    """Both search the same penalties on the same folds. The loss is the objective at the chosen penalty."""
    X, y = amounts(rng, n, p, true=10)
    largest = np.abs((y - y.mean()) @ X).max() / n
    alphas = np.geomspace(largest, end * largest, count)

    def with_regresso():
        model = regresso.PoissonRegressorCV(alphas=alphas, cv=10).fit(X, y)
        return model.alpha_, model.coef_, model.intercept_

    def with_glum():
        """It is fastest with a fold to each core. Its threads within one fit can take ten times as long."""
        import glum

        options = {"family": "poisson", "l1_ratio": 1, "alphas": alphas, "cv": 10, "n_jobs": -1}
        model = quietly(glum.GeneralizedLinearRegressorCV(**options), X, y)
        return model.alpha_, model.coef_, model.intercept_

    def with_glmnet():
        call = "cv.glmnet(X, y, family = 'poisson', lambda = alphas, foldid = folds, standardize = FALSE)"
        answer = "fit$lambda.min, as.vector(coef(fit, s = 'lambda.min'))"
        found = in_r("glmnet", call, answer, X=X, y=y, alphas=alphas, folds=np.arange(n) * 10 // n + 1)
        return Timed(found.seconds, (found.answer[0], found.answer[2:], found.answer[1]))

    return Race(
        f"Poisson lasso path with 10 folds, {n:,} x {p:,}",
        {OURS: with_regresso, "glum": with_glum, "cv.glmnet": with_glmnet},
        lambda found: objective(X, y, 1, found[0], 1.0, *found[1:]),
        {"fastest": 5},
    )


def levels(n, rng):
    """A table of text columns, as a tariff has them. glum takes the frame with its columns as categories."""
    import pandas as pd

    codes = {f"c{at}": rng.zipf(1.3, n) % count for at, count in enumerate((2, 6, 11, 15, 22, 78))}
    y = rng.poisson(np.exp(sum(rng.normal(0, 0.3, 78)[own] for own in codes.values()) - 1))
    table = pd.DataFrame(
        {
            name: pd.Categorical.from_codes(own, [f"l{k}" for k in range(own.max() + 1)])
            for name, own in codes.items()
        }
    )
    whole = table.assign(y=y)

    def with_glum():
        import glum

        return quietly(glum.GeneralizedLinearRegressor(family="poisson", drop_first=True), table, y)

    return Race(
        f"Poisson, {n:,} rows with 134 levels, regresso.fit",
        {
            OURS: lambda: regresso.fit(whole, "y", model="linear", family="poisson", folds="none"),
            "glum": with_glum,
        },
        lambda model: mean_tweedie_deviance(y, model.predict(table), power=1),
        {"glum": 3},
    )


def smooths(n, rng):
    X, new = (rng.uniform(-3, 3, (rows, 8)) for rows in (n, 20_000))
    mean, truth = (np.exp(sum(curve(x) for curve, x in zip(CURVES, rows.T)) / 5 - 1) for rows in (X, new))
    y, fresh, names = rng.poisson(mean) * 1.0, rng.poisson(truth), [f"x{column}" for column in range(8)]
    formula = "y ~ " + " + ".join(f"s({name})" for name in names)

    def ours():
        return regresso.fit(
            {**dict(zip(names, X.T)), "y": y}, formula=formula, family="poisson", folds="none"
        )

    def bam():
        terms = " + ".join(f"s(X{column + 1}, k = 20, bs = 'cr')" for column in range(8))
        call = f"bam(y ~ {terms}, poisson, d, discrete = TRUE, nthreads = parallel::detectCores())"
        return in_r(
            "mgcv", call, "exp(predict(fit, data.frame(new)))", "d <- data.frame(X, y)", X=X, y=y, new=new
        )

    def loss(found):
        predicted = found if isinstance(found, np.ndarray) else found.predict(dict(zip(names, new.T)))
        return mean_tweedie_deviance(fresh, predicted, power=1)

    return Race(
        f"Poisson, {n:,} x 8 smooths", {OURS: ours, "mgcv bam": bam}, loss, {"mgcv bam": 10}, slack=1e-3
    )


RACES = {
    "poisson-levels": partial(levels, 700_000),
    "poisson-smooths": partial(smooths, 1_000_000),
    "poisson-tall": partial(one_fit, 1_000_000, 50, target=3),
    "poisson-small": partial(one_fit, 100, 5),
    "poisson-columns": partial(one_fit, 20_000, 500, alpha=1e-3),
    "poisson-wide": partial(one_fit, 300, 5000, alpha=1.0),
    "poisson-sparse": partial(one_fit, 100_000, 1000, alpha=1e-4, fill=0.01),
    "poisson-sparse-wide": partial(one_fit, 50_000, 10_000, alpha=1e-4, fill=0.002),
    "poisson-lasso": partial(one_fit, 500, 3000, alpha=0.05, l1_ratio=1.0),
    "gamma": partial(one_fit, 500_000, 20, power=2),
    "tweedie": partial(one_fit, 500_000, 20, power=1.5),
    "poisson-path-tall": partial(lasso_path, 20_000, 50),
    "poisson-path-small": partial(lasso_path, 500, 20),
    "poisson-path-wide": partial(lasso_path, 200, 500, end=0.05, count=30),
}
