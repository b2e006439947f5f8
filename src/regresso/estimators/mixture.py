"""`GaussianMixtureRegressor`."""

from typing import Any, Self

import numpy as np

from regresso.checks import check_number
from regresso.estimators.base import Regressor
from regresso.estimators.inputs.seeds import seed_from
from regresso.local.mixture_fitting import fit_mixture


class GaussianMixtureRegressor(Regressor):
    """Models `[X, y]` as a mixture of Gaussians, and predicts from the distribution of `y` given `X`.

    One component is least squares. `n_components="auto"` chooses the number on held-out rows.
    `weights_`, `means_` and `covariances_` describe the components, with the target last.
    """

    _accepts_sparse = False

    def __init__(
        self, n_components: Any = "auto", *, max_iter: int = 100, tol: float = 1e-3, random_state: Any = 0
    ) -> None:
        self.n_components = n_components
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X = self._features(X, reset=True)
        self.model_ = model = fit_mixture(
            X,
            self._targets(y, len(X)),
            sample_weight,
            seed_from(self.random_state),
            n_components=None if self.n_components == "auto" else self.n_components,
            max_iter=self.max_iter,
            tol=self.tol,
        )
        self.n_components_, self.weights_, self.n_iter_ = len(model.shares), model.shares, model.iterations
        self.means_ = model.centres + model.scales * model.means
        roots = model.scales[:, None] * np.linalg.inv(model.whiteners)
        self.covariances_ = np.einsum("kia,kja->kij", roots, roots)
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The conditional mean, and with `return_std` the conditional standard deviation."""
        X = self._features(X, reset=False)
        return (self.model_.predict(X), self.model_.spread(X)) if return_std else self.model_.predict(X)

    def predict_quantiles(self, X: Any, quantiles: Any = (0.05, 0.5, 0.95)) -> np.ndarray:
        """A column for each of `quantiles`, or a vector for a single number."""
        X = self._features(X, reset=False)
        columns = np.column_stack([self.model_.quantile(X, level) for level in np.ravel(quantiles)])
        return columns if np.ndim(quantiles) else columns[:, 0]

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The central interval that holds a new target with probability `level`."""
        check_number("level", level, 0.0, 1.0, strict=True)
        lower, upper = self.predict_quantiles(X, [(1 - level) / 2, (1 + level) / 2]).T
        return lower, upper
