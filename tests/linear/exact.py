"""Ridge and least squares in 150-digit arithmetic, as an independent reference."""

import mpmath
import numpy as np


def exact_fit(X, y, weights=None, alpha=0.0, intercept=True, new=None):
    """`(coef, intercept)`, or the predictions at `new`. A vanishing penalty gives the minimum-norm fit."""
    with mpmath.workdps(150):
        exact = np.vectorize(lambda value: mpmath.mpf(float(value)), otypes=[object])
        A, b = exact(X), exact(y)
        w = exact(np.ones(len(y)) if weights is None else weights)
        x_mean, y_mean = (w @ A) * (intercept / w.sum()), (w @ b) * (intercept / w.sum())
        A, b = A - x_mean, b - y_mean
        weighted = A.T * w
        gram = mpmath.matrix([[mpmath.fdot(row, column) for column in A.T] for row in weighted])
        gram += (mpmath.mpf(alpha) or mpmath.mpf(10) ** -70) * mpmath.eye(A.shape[1])
        coef = np.array(list(mpmath.lu_solve(gram, [mpmath.fdot(row, b) for row in weighted])), dtype=object)
        if new is not None:
            return ((exact(new) - x_mean) @ coef + y_mean).astype(float)
        return coef.astype(float), float(y_mean - x_mean @ coef)
