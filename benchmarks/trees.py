"""Forests, single trees and boosting. Every loss is the error on new rows."""

from functools import cache, partial

import numpy as np
from scipy import sparse
from sklearn import ensemble, tree

import regresso
from benchmarks.harness import OURS, Race, in_r
from regresso.trees.boosting import fit_boosting


def friedman(rng, n, p):
    """Friedman's first function of five uniform columns; the others are noise."""
    X = rng.random((n, p))
    a, b, c, d, e = X.T[:5]
    return X, 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e + rng.standard_normal(n)


def _tables(rng, n, p):
    """Training and new rows. The noise comes first, since a single tree gives a tied split to the first column."""
    return [
        (np.ascontiguousarray(X[:, ::-1]), y)
        for X, y in (friedman(rng, n, p), friedman(rng, max(n, 5_000), p))
    ]


def _race(title, fits, new, truth, predict_only, targets):
    def loss(found):
        return np.sqrt(
            np.mean(((found if isinstance(found, np.ndarray) else found.predict(new)) - truth) ** 2)
        )

    if predict_only:
        fits = {name: partial(lambda fit: fit().predict(new), cache(fit)) for name, fit in fits.items()}
        return Race(f"{title}, predicting", fits, loss, {"fastest": 2}, slack=0.02)
    return Race(title, fits, loss, targets, slack=0.02)


def forest(n, p, rng, *, leaf=5, share=1 / 3, predict_only=False):
    (X, y), (new, truth) = _tables(rng, n, p)
    settings = {
        "min_samples_leaf": leaf,
        "max_features": share,
        "n_jobs": -1 if n > 100 else 1,
        "random_state": 0,
    }
    fits = {
        OURS: lambda: regresso.ForestRegressor(**settings).fit(X, y),
        "scikit-learn": lambda: ensemble.RandomForestRegressor(**settings).fit(X, y),
    }
    if not predict_only and n > 1_000:
        # ranger limits the draws in a node that it splits, not the rows in a leaf; a row is drawn 1.6 times.
        size = round(2 * leaf * 1.6)
        call = (
            f"ranger(x=X, y=y, num.trees=100, mtry={int(share * p)}, min.node.size={size}, oob.error=FALSE)"
        )
        names = "colnames(X) <- colnames(Z) <- paste0('x', 1:ncol(X))"
        fits["ranger"] = lambda: in_r("ranger", call, "predict(fit, Z)$predictions", names, X=X, y=y, Z=new)
    title = f"{'Default forest' if leaf == 1 else 'Forest'}, {n:,} x {p}"
    return _race(title, fits, new, truth, predict_only, {"fastest": 5})


def single(n, p, rng):
    (X, y), (new, truth) = _tables(rng, n, p)
    fits = {
        OURS: lambda: regresso.TreeRegressor(min_samples_leaf=5).fit(X, y),
        "scikit-learn": lambda: tree.DecisionTreeRegressor(min_samples_leaf=5).fit(X, y),
    }
    return _race(f"One tree, {n:,} x {p}", fits, new, truth, False, {"fastest": 2})


def one_row(rng):
    (X, y), (new, truth) = _tables(rng, 2_000, 8)
    forests = {OURS: regresso.ForestRegressor, "scikit-learn": ensemble.RandomForestRegressor}
    models = {name: forest(random_state=0).fit(X, y) for name, forest in forests.items()}
    calls = {
        name: partial(lambda model: (model.predict(new[:1]), model)[1], model)
        for name, model in models.items()
    }
    return _race("Forest, predicting one row", calls, new, truth, False, {"fastest": 2})


def sparse_forest(n, p, fill, rng):
    X = sparse.random_array((2 * n, p), density=fill, format="csr", rng=rng)
    y = X @ (rng.standard_normal(p) * 10 / np.arange(1, p + 1)) + 0.1 * rng.standard_normal(2 * n)
    fits = {
        OURS: lambda: regresso.ForestRegressor(10, random_state=0).fit(X[:n], y[:n]),
        "scikit-learn": lambda: ensemble.RandomForestRegressor(10, n_jobs=-1, random_state=0).fit(
            X[:n], y[:n]
        ),
    }
    return _race(f"10 trees, sparse {n:,} x {p:,}", fits, X[n:], y[n:], False, {"fastest": 2})


def boosting(n, p, rng, *, predict_only=False):
    (X, y), (new, truth) = _tables(rng, n, p)

    def with_lightgbm():
        import lightgbm

        return lightgbm.train({"learning_rate": 0.05, "verbose": -1}, lightgbm.Dataset(X, y), 300)

    fits = {OURS: lambda: fit_boosting(X, y, rounds=300), "LightGBM": with_lightgbm}
    return _race(f"300 boosted trees, {n:,} x {p}", fits, new, truth, predict_only, {"fastest": 2})


RACES = {
    "forest-fit": partial(forest, 50_000, 20),
    "forest-predict": partial(forest, 50_000, 20, predict_only=True),
    "forest-defaults": partial(forest, 10_000, 8, leaf=1, share=1.0),
    "forest-small": partial(forest, 100, 8, leaf=1, share=1.0),
    "forest-one-row": one_row,
    "forest-sparse": partial(sparse_forest, 4_000, 1_000, 0.01),
    "tree": partial(single, 200_000, 20),
    "tree-small": partial(single, 100, 8),
    "boosting-fit": partial(boosting, 50_000, 20),
    "boosting-small": partial(boosting, 2_000, 10),
    "boosting-long": partial(boosting, 300_000, 50),
    "boosting-wide": partial(boosting, 10_000, 200),
    "boosting-predict": partial(boosting, 50_000, 20, predict_only=True),
}
