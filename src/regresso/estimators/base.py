"""What the estimators share: checking arguments and arrays without copying them, and linear prediction."""

import math
import warnings
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from regresso.errors import DataError
from regresso.linalg.data import Data
from regresso.linalg.dataset import Dataset, check_weights
from regresso.linalg.design import DenseDesign, as_design
from regresso.linear.solution import Solution


def _is_plain(array: Any, dimensions: tuple[int, ...]) -> bool:
    return (
        type(array) is np.ndarray
        and array.ndim in dimensions
        and array.dtype.kind in "fiub"
        and array.size > 0
    )


def _unmasked(array: Any) -> Any:
    """scikit-learn would read the values under a mask as data."""
    return array.astype(np.float64).filled(np.nan) if np.ma.is_masked(array) else array


def _is_dask(array: Any) -> bool:
    return hasattr(type(array), "__dask_graph__") and hasattr(array, "_meta")


def _linear(X: Any, coef: np.ndarray, intercept: Any) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        prediction = DenseDesign(X).matvec(coef) if isinstance(X, np.ndarray) else X @ coef
        prediction += intercept
        if not math.isfinite(prediction.sum()):
            as_design(X).require_finite()
    return prediction


class Regressor(RegressorMixin, BaseEstimator):
    """Arrays keep their type and order. NaN and infinity are left for the first pass over them to find."""

    _accepts_sparse = True
    _multi_output = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._accepts_sparse
        tags.target_tags.multi_output = self._multi_output
        return tags

    def _features(self, X: Any, *, reset: bool) -> Any:
        """An ndarray, or a CSR or CSC matrix. With `reset` its width and names are kept, and otherwise checked."""
        if not reset and "n_features_in_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call `fit` first.")
        # scikit-learn's validation takes longer than a small fit, and a plain array needs none of it.
        if (
            _is_plain(X, (2,))
            and "feature_names_in_" not in vars(self)
            and (reset or X.shape[1] == self.n_features_in_)
        ):
            self.n_features_in_: int = X.shape[1]
            return X
        sparse = ["csr", "csc"] if self._accepts_sparse else False
        X = validate_data(self, _unmasked(X), reset=reset, accept_sparse=sparse, ensure_all_finite=False)
        return (
            X
            if X.dtype.kind in "fiub"
            else check_array(
                X.tolist() if X.dtype.kind == "O" else X, dtype=np.float64, ensure_all_finite=False
            )
        )

    def _targets(self, y: Any, n_rows: int) -> np.ndarray:
        if y is None:
            raise DataError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        if not _is_plain(y, (1, 2)):
            y = check_array(
                _unmasked(y), ensure_2d=False, dtype=np.float64, ensure_all_finite=False, input_name="y"
            )
        if y.ndim == 2 and not self._multi_output:
            y = column_or_1d(y, warn=True)
        if len(y) != n_rows:
            raise DataError(f"X and y have inconsistent numbers of samples: {n_rows:,} and {len(y):,}.")
        return y

    def _dataset(self, X: Any, y: Any, sample_weight: Any) -> tuple[Dataset, np.ndarray]:
        """The training data, and `y` as an array in the shape that it came in."""
        X = self._features(X, reset=True)
        y = self._targets(y, X.shape[0])
        data = Dataset(X, y, check_weights(sample_weight, X.shape[0]))
        if data.count < data.n_rows:  # No pass will read the rows of weight zero.
            data.require_finite()
        return data, y

    def _data(self, X: Any, y: Any, sample_weight: Any) -> tuple[Data, Any]:
        """`_dataset`, for a solver that makes only passes, and so can leave a Dask collection in its parts."""
        if not _is_dask(X) or y is None:
            return self._dataset(X, y, sample_weight)
        from regresso.estimators.dask_inputs import outline, parted_data

        validate_data(self, outline(X), skip_check_array=True)
        data, y = parted_data(X, y, sample_weight)
        if y.ndim == 2 and not self._multi_output:
            column_or_1d(np.empty((1, y.shape[1])), warn=True)
            y = y[:, 0]
        return data, y

    def _feature_names(self) -> list[str]:
        return list(vars(self).get("feature_names_in_", (f"x{i}" for i in range(self.n_features_in_))))


class LinearRegressor(Regressor):
    """A regressor that predicts `X @ coef_.T + intercept_`, in float64."""

    coef_: np.ndarray
    intercept_: Any

    def _keep(self, solution: Solution, y: np.ndarray) -> None:
        """Set `coef_`, `intercept_` and `evidence_` in scikit-learn's shapes."""
        self.coef_ = solution.coef[:, 0] if solution.coef.shape[1] == 1 else solution.coef.T
        self.intercept_ = solution.intercept[0] if y.ndim == 1 else solution.intercept
        self.evidence_ = evidence = solution.evidence
        if not evidence.converged:
            warnings.warn(
                f"{type(self).__name__} did not converge: {evidence.solver} stopped after "
                f"{evidence.iterations:,} iterations. See `evidence_`; a larger penalty or budget may help.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def predict(self, X: Any) -> np.ndarray:
        if "coef_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call `fit` first.")
        if "n_features_in_" not in vars(self):  # People set `coef_` by hand.
            self.n_features_in_ = np.shape(self.coef_)[-1]
        coef = np.asarray(self.coef_, dtype=np.float64).T
        if not _is_dask(X):
            return _linear(self._features(X, reset=False), coef, self.intercept_)
        from regresso.estimators.dask_inputs import lazily, outline

        validate_data(self, outline(X), reset=False, skip_check_array=True)
        return lazily(partial(_linear, coef=coef, intercept=self.intercept_), X, coef.shape[1:])
