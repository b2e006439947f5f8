"""Lowess, nearest neighbours, smoothers and mixtures."""

from functools import cache, partial

import numpy as np
from scipy import sparse, stats
from sklearn import mixture, neighbors

import regresso
from benchmarks.harness import OURS, Race, in_r


def plain_lowess(x, y, frac, iterations):
    """The definition, one window at a time."""
    order = np.argsort(x)
    x, y, size, trust = x[order], y[order], int(frac * len(x)), np.ones(len(x))
    starts = np.searchsorted((x[:-size] + x[size:]) / 2, x)
    fitted = np.empty(len(x))
    for _ in range(iterations + 1):
        for at, start in enumerate(starts):
            rows = slice(start, start + size)
            offsets = x[rows] - x[at]
            near = np.abs(offsets) / max(-offsets[0], offsets[-1])
            near = 1 - near * near * near
            weights = near * near * near * trust[rows]
            mean = weights @ offsets / weights.sum()
            pulls = weights * (offsets - mean)
            fitted[at] = (weights / weights.sum() - mean * pulls / (pulls @ offsets)) @ y[rows]
        trust = (1 - np.minimum(np.abs(y - fitted) / (6 * np.median(np.abs(y - fitted))), 1) ** 2) ** 2
    return fitted[np.argsort(order)]


def lowess(n, frac, draw, rng):
    x = getattr(rng, draw)(size=n)
    y = np.sin(6 * x) + 0.3 * rng.standard_t(3, n)
    exact, ranks = plain_lowess(x, y, frac, 3), np.argsort(np.argsort(x))

    def with_statsmodels():
        from statsmodels.nonparametric.smoothers_lowess import lowess

        return lowess(y, x, frac=frac, it=3, return_sorted=False)

    def with_fastlowess():
        from fastlowess import Lowess

        settings = {"boundary_policy": "noboundary", "scaling_method": "mar", "delta": 0.0, "parallel": True}
        result = Lowess(fraction=frac, iterations=3, **settings).fit(x, y)
        return np.asarray(result.y)[np.argsort(result.x)][ranks]

    contenders = {
        OURS: lambda: regresso.lowess(x, y, frac=frac, iterations=3),
        "R": lambda: in_r("stats", f"lowess(x, y, {frac}, 3, 0)", "fit$y[rank(x)]", x=x, y=y),
        "fastlowess": with_fastlowess,
        "statsmodels": with_statsmodels,
    }
    if n < 1_000:  # R's clock counts whole milliseconds.
        del contenders["R"]
    title = f"Lowess, {n:,} {draw} points"
    return Race(
        title,
        contenders,
        lambda found: max(np.abs(found - exact).max(), 1e-9),
        {"fastest": 20 if n > 1_000 else 1},
    )


def neighbours(n, p, n_queries, rng, *, fill=None, power=2, predict_only=False):
    """Ten neighbours. The loss is the test error."""
    shape = n + n_queries, p
    X = (
        sparse.random_array(shape, density=fill, format="csr", rng=rng)
        if fill
        else rng.standard_normal(shape)
    )
    y = X @ rng.standard_normal(p) + rng.standard_normal(n + n_queries)
    X, queries, y, truth = X[:n], X[n:], y[:n], y[n:]

    def with_pykdtree():
        from pykdtree.kdtree import KDTree

        tree = KDTree(X)
        return lambda queries: y[tree.query(queries, 10)[1]].mean(axis=1)

    fits = {
        OURS: lambda: regresso.KNeighborsRegressor(10, p=power).fit(X, y).predict,
        "scikit-learn": lambda: (
            neighbors.KNeighborsRegressor(10, p=power, n_jobs=-1 if n > 1_000 else 1).fit(X, y).predict
        ),
    }
    targets = {"fastest": 2}
    if p <= 8 and n > 1_000:
        fits["pykdtree"], targets = with_pykdtree, {"pykdtree": 1, "scikit-learn": 4}
    contenders = {
        name: partial(_predict, cache(fit) if predict_only else fit, queries) for name, fit in fits.items()
    }
    notes = ", sparse" * bool(fill) + ", Manhattan" * (power == 1) + ", predicting" * predict_only
    title = f"Neighbours, {n:,} x {p:,}{notes}"
    return Race(title, contenders, lambda found: np.sqrt(np.mean((found - truth) ** 2)), targets)


def _predict(fit, queries):
    return fit()(queries)


def smoother(n, rng):
    """A local line with its bandwidth chosen by leave-one-out. The loss is the test error."""
    X = rng.random((2 * n, 1))
    y = np.sin(9 * X[:, 0]) + 0.3 * rng.standard_normal(2 * n)

    def with_statsmodels():
        from statsmodels.nonparametric.kernel_regression import KernelReg

        return KernelReg(y[:n], X[:n], "c").fit(X[n:])[0]

    contenders = {
        OURS: lambda: regresso.LocalRegressor().fit(X[:n], y[:n]).predict(X[n:]),
        "statsmodels": with_statsmodels,
    }
    title = f"Tuned local line, {n:,} points"
    return Race(title, contenders, lambda found: np.std(found - y[n:]), {"fastest": 2}, slack=0.02)


def _clusters(rng, n, p, count):
    labels = rng.integers(count, size=n)
    centres, shapes = 1.5 * rng.standard_normal((count, p)), rng.standard_normal((count, p, p)) / 2
    spread = np.einsum("nij,nj->ni", shapes[labels], rng.standard_normal((n, p)))
    return centres[labels] + spread + 0.3 * rng.standard_normal((n, p))


def _surprise(model, table):
    parts = zip(model.weights_, model.means_, model.covariances_)
    return -np.log(sum(share * stats.multivariate_normal(*part).pdf(table) for share, *part in parts)).mean()


def gaussians(n, p, count, rng):
    """The loss is the negative log-likelihood, over ten tables because each fit is only a local optimum."""
    tables = [_clusters(rng, n, p, count) for _ in range(10)]
    contenders = {
        OURS: lambda: [regresso.GaussianMixtureRegressor(count).fit(t[:, :-1], t[:, -1]) for t in tables],
        "scikit-learn": lambda: [mixture.GaussianMixture(count, random_state=0).fit(t) for t in tables],
    }
    title = f"Ten mixtures, {n:,} x {p}"
    return Race(
        title, contenders, lambda fits: np.mean([*map(_surprise, fits, tables)]), {"fastest": 2}, slack=0.01
    )


RACES = {
    "lowess-uniform": partial(lowess, 50_000, 0.1, "uniform"),
    "lowess-skewed": partial(lowess, 8_000, 0.3, "lognormal"),
    "lowess-small": partial(lowess, 100, 2 / 3, "uniform"),
    "neighbours-tree": partial(neighbours, 200_000, 6, 100_000),
    "neighbours-predict": partial(neighbours, 200_000, 6, 100_000, predict_only=True),
    "neighbours-small": partial(neighbours, 100, 6, 100),
    "neighbours-plane": partial(neighbours, 500_000, 2, 200_000),
    "neighbours-wide": partial(neighbours, 50_000, 50, 10_000),
    "neighbours-sparse": partial(neighbours, 20_000, 5_000, 4_000, fill=0.005),
    "neighbours-manhattan": partial(neighbours, 10_000, 30, 3_000, power=1),
    "neighbours-short-wide": partial(neighbours, 1_000, 30, 1_000),
    "smoother": partial(smoother, 500),
    "mixture": partial(gaussians, 20_000, 6, 8),
}
