"""`KernelRegressor` and `LocalRegressor`."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from regresso.estimators.base import Regressor
from regresso.linalg.dataset import check_weights
from regresso.local.smoother import fit_smoother


class _SmoothingRegressor(Regressor):
    _accepts_sparse = False
    bandwidth: Any

    def _fit(self, X: Any, y: Any, sample_weight: Any, degree: int, iterations: int) -> Self:
        X = self._features(X, reset=True)
        y, weights = self._targets(y, len(X)), check_weights(sample_weight, len(X))
        bandwidth = None if isinstance(self.bandwidth, str) and self.bandwidth == "auto" else self.bandwidth
        self.model_ = fit_smoother(X, y, weights, degree=degree, bandwidth=bandwidth, iterations=iterations)
        self.bandwidth_ = self.model_.kernel.bandwidths
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The fitted values, and with `return_std` their standard errors, which leave out the smoother's bias."""
        X = self._features(X, reset=False)
        return self.model_.predict_with_errors(X) if return_std else self.model_.predict(X)

    def leave_one_out(self) -> np.ndarray:
        """For each training row of positive weight, the prediction from all the others."""
        check_is_fitted(self)
        return self.model_.leave_one_out()


class KernelRegressor(_SmoothingRegressor):
    """Nadaraya-Watson: the mean of `y` weighted by `w * exp(-sum(((x - query) / bandwidth)**2) / 2)`.

    `bandwidth` is a number or one per column, in the columns' own units, or "auto" to choose one per column by
    leave-one-out. It is kept as `bandwidth_`.
    """

    def __init__(self, bandwidth: Any = "auto") -> None:
        self.bandwidth = bandwidth

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._fit(X, y, sample_weight, 0, 0)


class LocalRegressor(_SmoothingRegressor):
    """At each query, the weighted least-squares polynomial of `degree` 1 or 2, weighted as in `KernelRegressor`.

    `iterations` robust rounds discount outliers; `robust_weights_` holds what they multiplied each row's weight by.
    """

    def __init__(self, bandwidth: Any = "auto", *, degree: int = 1, iterations: int = 0) -> None:
        self.bandwidth = bandwidth
        self.degree = degree
        self.iterations = iterations

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._fit(X, y, sample_weight, self.degree, self.iterations)
        self.robust_weights_ = np.ones(len(self.model_.y)) if self.model_.trust is None else self.model_.trust
        return self
