"""Small effects of known regressors on each series, such as the number of Saturdays in a month."""

import numpy as np
from scipy.special import softmax

# The coefficients' prior variances that are tried, in units of the variance of a change from one time to the next.
VARIANCES = np.array([0.0, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 10.0, 1000.0])
# The chance that a series has such an effect: before it is seen, and at the least for the effect to be kept.
FIRST_BELIEF, LEAST_BELIEF = 0.4, 0.95


def regress_changes(z: np.ndarray, w: np.ndarray, X: np.ndarray) -> np.ndarray:
    """By series, the ridge coefficients of the columns of `X`. Changes are regressed, which leaves out the level."""
    weights, dX = np.minimum(w[:, 1:], w[:, :-1]), np.diff(X, axis=0)
    counts = np.maximum(np.count_nonzero(weights, axis=1), 1)[:, None]
    dz = np.diff(z)
    dz -= (weights * dz).sum(axis=1, keepdims=True) / (weights.sum(axis=1, keepdims=True) + 1e-300)
    grams = (weights @ (dX[:, :, None] * dX[:, None]).reshape(len(dX), -1)).reshape(len(z), *[X.shape[1]] * 2)
    sizes, axes = np.linalg.eigh(grams)
    scores = np.einsum("sij,si->sj", axes, (weights * dz) @ dX)[:, None]
    inflation = 1 + VARIANCES[:, None] * np.maximum(sizes, 0)[:, None]
    coef = scores * VARIANCES[:, None] / inflation
    left = np.maximum((weights * dz**2).sum(axis=1)[:, None] - (coef * scores).sum(axis=2), 1e-20)
    evidence = -(counts * np.log(left) + np.log(inflation).sum(axis=2)) / 2
    prior = np.append(1 - FIRST_BELIEF, FIRST_BELIEF * softmax(-np.log1p(VARIANCES[1:])))
    shares = softmax(evidence + np.log(prior), axis=1)
    coef = np.einsum("sij,svj,sv->si", axes, coef, shares)
    return coef * (shares[:, 0] < 1 - LEAST_BELIEF)[:, None]
