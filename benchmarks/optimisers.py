"""Stochastic gradient, `minimize`, and matrix-free ridge."""

from functools import partial

import numpy as np
from scipy import optimize, sparse, special
from sklearn import linear_model

import regresso
from benchmarks.harness import OURS, Race, correlated
from regresso.objectives import Huber, Squared
from regresso.optimize import minimize


def sgd(n, p, rng, order="C", loss="squared_error", batch_size=None, target=3, **steps):
    X, y = correlated(rng, n, p)
    X, costs = np.asarray(X, order=order), Squared() if loss == "squared_error" else Huber(0.1)
    # Five epochs are enough on many rows; on few, scikit-learn stops by its own rule.
    name, stop = (
        ("scikit-learn, 5 epochs", {"max_iter": 5, "tol": None}) if n > 10_000 else ("scikit-learn", {})
    )
    if steps:  # Both sides then take the same ones.
        stop = steps = steps | stop
    contenders = {
        OURS: lambda: regresso.SGDRegressor(loss, batch_size=batch_size, random_state=0, **steps).fit(X, y),
        name: lambda: linear_model.SGDRegressor(loss, random_state=0, **stop).fit(X, y),
    }
    notes = ", column-major" * (order == "F") + ", Huber" * (loss == "huber") + ", batches" * bool(batch_size)
    return Race(
        f"SGD, {n:,} x {p:,}{notes}" + ", steps given" * bool(steps),
        contenders,
        lambda model: costs.value(y - model.predict(X)).mean() + 1e-4 / 2 * model.coef_ @ model.coef_,
        {"fastest": target},
    )


def sgd_stream(n, p, chunk, rng):
    X, y = correlated(rng, n, p)

    def streamed(library):
        model = library.SGDRegressor(random_state=0)
        for at in range(0, n, chunk):
            model.partial_fit(X[at : at + chunk], y[at : at + chunk])
        return model

    return Race(
        f"SGD stream, chunks of {chunk:,} x {p:,}",
        {OURS: partial(streamed, regresso), "scikit-learn": partial(streamed, linear_model)},
        lambda model: np.mean((y - model.predict(X)) ** 2),
        {"fastest": 1},
    )


def sparse_ridge(n, p, per_row, rng, words=False):
    """With `words`, columns follow Zipf's law, as in text. Peers must reach our relative gradient."""
    columns = p ** rng.random(n * per_row) - 1 if words else rng.integers(p, size=n * per_row)
    starts = np.arange(n + 1, dtype=np.int32) * per_row
    X = sparse.csr_array((rng.random(n * per_row), columns.astype(np.int32), starts), shape=(n, p))
    X.sum_duplicates()
    signal = X @ rng.standard_normal(p)
    y = signal + rng.standard_normal(n) * signal.std() / 3

    def gradient(model):
        return np.linalg.norm(X.T @ (y - model.predict(X)) - model.coef_) / np.linalg.norm(
            X.T @ (y - y.mean())
        )

    contenders = {OURS: lambda: regresso.Ridge().fit(X, y)}
    reached = gradient(contenders[OURS]())
    for solver in ("sparse_cg",) if words else ("sparse_cg", "lsqr"):
        peer = linear_model.Ridge(solver=solver, tol=reached, max_iter=100_000)
        contenders[f"scikit-learn {solver}, tol {reached:.0e}"] = partial(peer.fit, X, y)
    floors = {"scikit-learn default, tol 1e-4": lambda: linear_model.Ridge().fit(X, y)}
    title = f"Sparse ridge, {n:,} x {p:,}" + ", words" * words
    return Race(title, contenders, lambda model: max(gradient(model), 1e-11), {"fastest": 2}, floors)


STARTS = 5  # One path can be lucky, so each contender runs from several.


def rosenbrock(n, rng):
    start = rng.uniform(0, 1, (STARTS, n))
    return optimize.rosen, optimize.rosen_der, optimize.rosen_hess, optimize.rosen_hess_prod, start


def logistic(n, p, rng):
    X, score = correlated(rng, n, p)
    X *= np.sign(score)[:, None]

    def bends(w):
        return special.expit(margins := X @ w) * special.expit(-margins) / n

    return (
        lambda w: np.logaddexp(0, -(X @ w)).mean() + 1e-3 / 2 * w @ w,
        lambda w: 1e-3 * w - special.expit(-(X @ w)) @ X / n,
        lambda w: (X.T * bends(w)) @ X + 1e-3 * np.eye(p),
        lambda w, v: (bends(w) * (X @ v)) @ X + 1e-3 * v,
        0.1 * rng.standard_normal((STARTS, p)),
    )


# SciPy's matching methods, each told to stop on the same gradient where it can be.
GRADIENT = 1e-7
MATCHES = {
    "cg": {"CG": {"gtol": GRADIENT, "maxiter": 100_000}},
    "lbfgs": {"L-BFGS-B": {"gtol": GRADIENT, "ftol": 0, "maxiter": 100_000, "maxfun": 100_000}},
    "newton": {"trust-exact": {"gtol": GRADIENT}},
    "hessian-free": {"Newton-CG": {"xtol": GRADIENT}, "trust-ncg": {"gtol": GRADIENT}},
}
FUNCTIONS = {
    "rosenbrock-2": partial(rosenbrock, 2),
    "rosenbrock-100": partial(rosenbrock, 100),
    "logistic-2000x200": partial(logistic, 2000, 200),
}


def minimising(method, function, rng):
    """The loss is the largest gradient, where that is above the tolerance."""
    fun, grad, hess, hessp, starts = FUNCTIONS[function](rng)
    second = {"newton": {"hess": hess}, "hessian-free": {"hessp": hessp}}.get(method, {})

    def from_each_start(solve, **options):
        return lambda: [solve(fun, start, **options, **second).x for start in starts]

    contenders = {OURS: from_each_start(minimize, grad=grad, method=method, tol=GRADIENT)}
    for name, options in MATCHES[method].items():
        contenders[f"SciPy {name}"] = from_each_start(
            optimize.minimize, jac=grad, method=name, options=options
        )
    return Race(
        f"{method}, {function}",
        contenders,
        lambda found: max(GRADIENT, *(np.abs(grad(x)).max() for x in found)),
        {"fastest": 1},
    )


RACES = {
    "sgd-long": partial(sgd, 1_000_000, 50),
    "sgd-fortran": partial(sgd, 400_000, 120, order="F"),
    "sgd-batches": partial(sgd, 1_000_000, 50, batch_size=1024),
    "sgd-batches-fortran": partial(sgd, 400_000, 120, order="F", batch_size=1024),
    "sgd-huber": partial(sgd, 500_000, 30, loss="huber"),
    "sgd-given": partial(sgd, 300_000, 30, target=2, eta0=0.01),
    "sgd-given-small": partial(sgd, 300, 5, target=1, eta0=0.01),
    "sgd-small": partial(sgd, 100, 5, target=1),
    "sgd-small-huber": partial(sgd, 300, 5, loss="huber", target=1),
    "sgd-stream": partial(sgd_stream, 20_000, 20, 100),
    "sparse-ridge-wide": partial(sparse_ridge, 200_000, 1_000_000, 25),
    "sparse-ridge-tall": partial(sparse_ridge, 500_000, 50_000, 10),
    "sparse-ridge-words": partial(sparse_ridge, 50_000, 200_000, 40, words=True),
    **{
        f"minimize-{method}-{function}": partial(minimising, method, function)
        for method in MATCHES
        for function in FUNCTIONS
    },
}
