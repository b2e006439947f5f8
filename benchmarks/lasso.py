"""The lasso: cross-validation on tall data, and paths on wide and sparse data."""

import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn import linear_model

import regresso
from benchmarks.harness import OURS, Race, Timed, Unavailable, correlated, in_r

# adelie needs NumPy 1, so it runs under the interpreter that ADELIE_PYTHON names.
ADELIE = """
import os, time, adelie, numpy as np, scipy.sparse as sparse
X = sparse.load_npz("X.npz") if os.path.exists("X.npz") else np.load("X.npy")
y, alphas, times = np.load("y.npy"), np.load("alphas.npy"), []
for threads in [1, os.cpu_count()] * 2:
    start = time.perf_counter()
    matrix = (adelie.matrix.sparse if sparse.issparse(X) else adelie.matrix.dense)(X, n_threads=threads)
    fit = adelie.grpnet(
        matrix, adelie.glm.gaussian(y), lmda_path=alphas, early_exit=False, progress_bar=False,
        n_threads=threads,
    )
    times.append(time.perf_counter() - start)
np.savez("out", seconds=min(times), coefs=fit.betas.toarray().T)
"""


def with_adelie(X, y, alphas):
    if not (python := os.environ.get("ADELIE_PYTHON")):
        raise Unavailable
    with tempfile.TemporaryDirectory() as folder:
        if sparse.issparse(X):
            sparse.save_npz(Path(folder, "X"), sparse.csc_matrix(X), compressed=False)
        else:
            np.save(Path(folder, "X"), np.asfortranarray(X))
        np.save(Path(folder, "y"), y)
        np.save(Path(folder, "alphas"), alphas)
        subprocess.run([python, "-c", ADELIE], cwd=folder, check=True)
        with np.load(Path(folder, "out.npz")) as out:
            return Timed(float(out["seconds"]), out["coefs"])


def with_glmnet(X, y, alphas, thresh=1e-7):
    setup, arrays = "glmnet.control(fdev = 0, devmax = 1)", {"X": X}
    if sparse.issparse(X):
        X = X.tocsc()
        setup += f"; X <- sparseMatrix(i = i + 1, p = p, x = x, dims = c{X.shape})"
        arrays = {"i": X.indices, "p": X.indptr, "x": X.data}
    call = f"glmnet(X, y, lambda = alphas, standardize = FALSE, thresh = {thresh})"
    done = in_r("glmnet", call, "as.matrix(fit$beta)", setup, y=y, alphas=alphas, **arrays)
    return Timed(done.seconds, done.answer.reshape(len(alphas), -1).T)


def centring(X):
    return {"X_offset": np.ravel(X.mean(axis=0)), "X_scale": np.ones(X.shape[1])}


def with_celer(X, y, alphas):
    from celer import celer_path

    return celer_path(X, y - y.mean(), "lasso", alphas=alphas, **centring(X))[1]


def objective(X, y, alphas, coefs):
    """The mean over the penalties, each fit taking its best intercept."""
    used = np.flatnonzero(coefs.any(axis=1))
    residuals = y[:, None] - X[:, used] @ coefs[used]
    return np.mean(residuals.var(axis=0) / 2 + alphas * np.abs(coefs[used]).sum(axis=0))


def path_race(title, X, y, targets, celer=False):
    options = {"eps": 0.01, "fit_intercept": True}
    alphas = regresso.lasso_path(X, y, **options)[0]
    contenders = {
        OURS: lambda: regresso.lasso_path(X, y, **options)[1],
        "adelie": lambda: with_adelie(X, y, alphas),
        "glmnet": lambda: with_glmnet(X, y, alphas),
    }
    if celer:  # It takes minutes on paths that keep many columns.
        contenders["celer"] = lambda: with_celer(X, y, alphas)
    return Race(title, contenders, partial(objective, X, y, alphas), targets)


def wide_path(n, p, true, rng):
    return path_race(f"Lasso path, {n:,} x {p:,}", *correlated(rng, n, p, true), {"adelie": 2.5})


def sparse_path(n, p, fill, true, rng):
    X = sparse.csc_matrix(
        sparse.random_array((n, p), density=fill, rng=rng, data_sampler=rng.standard_normal)
    )
    signal = X[:, :true] @ rng.standard_normal(true)
    y = signal + rng.standard_normal(n) * signal.std() / 3
    return path_race(
        f"Sparse lasso path, {true:,} true",
        X,
        y,
        {"fastest": 2},
        celer=true <= 100,
    )


def word_counts(n, p, per_row, rng):
    """Standardised counts of words that follow Zipf's law. The path ends with most of the rows' worth of them."""
    words = (p ** rng.random(n * per_row) - 1).astype(np.int32)
    X = sparse.csc_array(
        (np.ones(len(words)), (np.arange(len(words), dtype=np.int32) // per_row, words)), shape=(n, p)
    )
    spread = np.sqrt(X.power(2).mean(axis=0) - X.mean(axis=0) ** 2)
    X = sparse.csc_array(X / np.where(spread > 0, spread, 1.0))
    signal = X[:, rng.choice(p // 10, 100, replace=False)] @ rng.standard_normal(100)
    y = signal + rng.standard_normal(n) * signal.std()
    path = partial(regresso.lasso_path, X, y, eps=0.01, fit_intercept=True)
    alphas = path(tol=1.0)[0]
    contenders = {OURS: lambda: path()[1], "glmnet, thresh=1e-10": lambda: with_glmnet(X, y, alphas, 1e-10)}
    floors = {
        "regresso, tol=1e-2": partial(path, tol=1e-2),
        "glmnet, thresh=1e-7": lambda: with_glmnet(X, y, alphas),
    }
    title = f"Lasso path on word counts, {n:,} x {p:,}"
    return Race(title, contenders, partial(objective, X, y, alphas), {"fastest": 2}, floors)


def several_targets(n, p, count, rng):
    X, _ = correlated(rng, n, p)
    signal = X[:, :15] @ rng.standard_normal((15, count))
    Y = signal + rng.standard_normal((n, count)) * signal.std() / 3
    alphas = regresso.lasso_path(X, Y, eps=0.01)[0]
    contenders = {
        name: lambda library=library: library.lasso_path(X, Y, eps=0.01)[1]
        for name, library in {OURS: regresso, "scikit-learn": linear_model}.items()
    }

    def loss(coefs):
        squares = np.square(Y.T[:, :, None] - X @ coefs).sum(axis=(0, 1))
        return np.mean(squares / (2 * n) + alphas * np.linalg.norm(coefs, axis=0).sum(axis=0))

    return Race(f"Lasso path, {count} targets, {n:,} x {p:,}", contenders, loss, {"fastest": 2})


def lasso_cv(n, p, rng):
    X, y = correlated(rng, n, p)
    ours = regresso.LassoCV(cv=10).fit(X, y)

    def fitted(model):
        return np.append(model.fit(X, y).alpha_, model.coef_)

    def with_cv_glmnet():
        return in_r(
            "glmnet",
            # The warm-up is left out: it is nothing beside the fit, which it would repeat.
            "if (exists('fit')) cv.glmnet(X, y, lambda = alphas, foldid = folds, standardize = FALSE)",
            "fit$lambda.min, as.vector(coef(fit, s = 'lambda.min'))[-1]",
            X=X, y=y, alphas=ours.alphas_, folds=np.arange(n) * 10 // n + 1,
        )  # fmt: skip

    contenders = {
        OURS: lambda: fitted(regresso.LassoCV(cv=10)),
        "scikit-learn": lambda: fitted(linear_model.LassoCV(cv=10, n_jobs=-1)),
        "cv.glmnet": with_cv_glmnet,
    }

    def loss(found):
        """The objective at our penalty, which a peer must choose too or its fit is of another problem."""
        return objective(X, y, ours.alpha_, found[1:, None])

    return Race(f"LassoCV, {n:,} x {p:,}", contenders, loss, {"fastest": 40})


def one_fit(n, p, rng):
    """At a twentieth of the penalty that empties the model."""
    X, y = correlated(rng, n, p, 10)
    alpha = regresso.lasso_path(X, y, alphas=1, fit_intercept=True)[0][0] / 20
    contenders = {
        name: lambda library=library: library.Lasso(alpha).fit(X, y).coef_[:, None]
        for name, library in {OURS: regresso, "scikit-learn": linear_model}.items()
    }
    return Race(f"Lasso, {n:,} x {p:,}", contenders, partial(objective, X, y, alpha), {"fastest": 2})


RACES = {
    "lasso-small": partial(one_fit, 100, 1000),
    "lasso-tall": partial(one_fit, 10_000, 1500),
    "lasso-cv": partial(lasso_cv, 500_000, 100),
    "lasso-wide": partial(wide_path, 1000, 20_000, 50),
    "lasso-wider": partial(wide_path, 400, 60_000, 15),
    "lasso-sparse": partial(sparse_path, 50_000, 100_000, 0.001, 50),
    "lasso-crowded": partial(sparse_path, 50_000, 100_000, 0.001, 2000),
    "lasso-words": partial(word_counts, 20_000, 50_000, 60),
    "lasso-targets": partial(several_targets, 200, 2000, 4),
}
