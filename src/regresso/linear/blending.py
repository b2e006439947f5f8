"""The weights with which to average several models."""

import numpy as np
from scipy.optimize import nnls

from regresso.linalg.designs.design import DenseDesign


def blend_weights(predictions: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Minimise `sum(w * (y - predictions @ shares)**2)` over shares that are not negative and sum to 1.

    `predictions` has a column for each model, made on rows that the model was not fitted to.
    """
    DenseDesign(predictions).require_finite("predictions")
    errors = np.subtract(predictions, y[:, None], dtype=np.float64)
    if weights is not None:
        errors *= np.sqrt(weights)[:, None]
    root = np.linalg.qr(errors / (np.abs(errors).max() or 1.0), mode="r")
    sizes = np.linalg.norm(root, axis=0)
    if not sizes.all():
        return (sizes == 0) / np.count_nonzero(sizes == 0)
    # The error is homogeneous in the shares, so a penalty on their sum sets their scale and nothing else.
    relative = sizes.min() / sizes
    system = np.vstack([root / sizes, relative])
    shares = nnls(system, np.r_[np.zeros(len(root)), 1.0], maxiter=100 * len(sizes))[0] * relative
    return shares / shares.sum()
