"""The transformers, fitted and applied. Each is judged by how well its columns fit a smooth target."""

from functools import partial

import numpy as np
from sklearn import kernel_approximation, preprocessing

import regresso
from benchmarks.harness import OURS, Race

JUDGED_ROWS = 5000


def race(title, X, ours, peers, slack=1e-6):
    y = np.sin(2 * X[:JUDGED_ROWS]).sum(axis=1)

    def loss(expanded):
        design = np.column_stack([np.ones(len(y)), expanded[:JUDGED_ROWS]])
        return np.std(y - design @ np.linalg.lstsq(design, y, rcond=1e-10)[0]) / y.std() + 0.01

    calls = {name: partial(step.fit_transform, X) for name, step in ({OURS: ours} | peers).items()}
    return Race(f"{title}, {len(X):,} x {X.shape[1]}", calls, loss, {"fastest": 2}, slack=slack)


def polynomial(n, p, degree, orthogonal, rng):
    peers = {
        f"PolynomialFeatures, order {order}": preprocessing.PolynomialFeatures(
            degree, include_bias=False, order=order
        )
        for order in "CF"
    }
    title = f"{'Orthogonal polynomials' if orthogonal else 'Powers'} to degree {degree}"
    return race(
        title, rng.normal(size=(n, p)), regresso.PolynomialBasis(degree, orthogonal=orthogonal), peers
    )


def spline(n, p, rng):
    peers = {
        f"SplineTransformer, {knots}": preprocessing.SplineTransformer(8, knots=knots)
        for knots in ("uniform", "quantile")
    }
    return race("Cubic splines", rng.normal(size=(n, p)), regresso.SplineBasis(10), peers, slack=0.1)


def fourier(n, p, rng):
    def waves(X):
        angles = (X[:, :, None] * (2 * np.pi / 7 * np.arange(1, 7))).reshape(len(X), -1)
        return np.hstack([np.sin(angles), np.cos(angles)])

    peers = {"NumPy's sin and cos": preprocessing.FunctionTransformer(waves)}
    return race("Six harmonics", rng.normal(size=(n, p)), regresso.FourierBasis(7, 6), peers)


def radial(n, p, rng):
    """The peers are given the width of kernel that ours chooses."""
    X, ours = rng.normal(size=(n, p)), regresso.RadialBasis(100)
    gamma = 0.5 / ours.fit(X).bases_[0].widths.mean() ** 2
    peers = {
        peer.__name__: peer(gamma=gamma, n_components=100, random_state=0)
        for peer in (kernel_approximation.RBFSampler, kernel_approximation.Nystroem)
    }
    return race("100 radial functions", X, ours, peers, slack=0.1)


RACES = {
    "bases-polynomial": partial(polynomial, 200_000, 8, 3, True),
    "bases-polynomial-narrow": partial(polynomial, 200_000, 4, 2, True),
    "bases-powers": partial(polynomial, 200_000, 8, 3, False),
    "bases-spline": partial(spline, 200_000, 8),
    "bases-fourier": partial(fourier, 200_000, 8),
    "bases-radial": partial(radial, 200_000, 8),
}
