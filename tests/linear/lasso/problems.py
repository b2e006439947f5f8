"""Random problems, and the optimality conditions that judge a fit to them."""

import numpy as np

from regresso.linalg.designs.design import Design


class PlainDesign(Design):
    """Offers only what every design must."""

    def __init__(self, array):
        self._array, self.shape = array, array.shape

    def block(self, rows, shift=None, scale=None):
        block = self._array[rows] - (0 if shift is None else shift)
        return block if scale is None else block * scale[:, None]


def problem(seed, n, p, fill=1.0, shared=0.7):
    rng = np.random.default_rng(seed)
    X = (rng.standard_normal((n, p)) + shared * rng.standard_normal((n, 1))) * (rng.random((n, p)) < fill)
    signal = X[:, :6] @ rng.uniform(1, 2, min(p, 6))
    return X, 3 + signal + rng.standard_normal(n) * signal.std() / 2, rng


def violation(X, y, coef, intercept, alpha, l1_ratio=1.0, factors=1.0, weights=None, positive=False):
    """The worst breach of the optimality conditions, as a share of the penalty."""
    shares = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
    slope = (shares * (y - X @ coef - intercept)) @ X - alpha * (1 - l1_ratio) * factors * coef
    bound = alpha * l1_ratio * factors
    at_zero = (slope if positive else np.abs(slope)) - bound
    return np.where(coef == 0, at_zero, np.abs(slope - bound * np.sign(coef))).max() / alpha
