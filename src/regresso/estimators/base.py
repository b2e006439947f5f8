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
from regresso.estimators.inputs.frames import column_design, refuse_lost_digits
from regresso.linalg.dataset import Data, Dataset, check_weights
from regresso.linalg.designs.design import Design, as_design
from regresso.linalg.designs.device import DeviceDesign
from regresso.linear.solution import Solution
from regresso.runtime.devices import HOST, detached, device_of, to_host
from regresso.runtime.parts import is_dask

# Any solver that makes only passes works from the moments if X is tall and no wider than this.
MOMENT_COLUMNS = 2000
ADVICE = "See `evidence_`; a larger penalty or budget may help."


def _is_plain(array: Any, dimensions: tuple[int, ...]) -> bool:
    return (
        type(array) in (np.ndarray, np.memmap)
        and array.ndim in dimensions
        and array.dtype.kind in "fiub"
        and array.size > 0
    )


def accept_plain_array(estimator: Any, X: Any, reset: bool) -> bool:
    """Whether X is an array of real numbers of the right width. If it is, that width is kept.

    Such an array needs nothing of `validate_data`, which would be a large part of a small fit or of one row's
    prediction, and would slow benchmarks such as `ols-tiny`, `sgd-stream` and `bases-polynomial-narrow`.
    """
    if not _is_plain(X, (2,)) or "feature_names_in_" in vars(estimator):
        return False
    if reset:
        estimator.n_features_in_ = X.shape[1]
    return bool(X.shape[1] == estimator.n_features_in_)


def _unmasked(array: Any) -> Any:
    """scikit-learn would read the values under a mask as data."""
    return array.astype(np.float64).filled(np.nan) if np.ma.is_masked(array) else array


def _is_dask(array: Any) -> bool:
    return is_dask(array) and hasattr(array, "_meta")


def _is_real_on_device(array: Any, dimensions: tuple[int, ...]) -> bool:
    """Anything else is brought to the host, where it is converted or refused with the usual message."""
    device = device_of(array)
    return (
        device is not HOST
        and device.has_float64
        and array.ndim in dimensions
        and 0 not in array.shape
        and not device.xp.isdtype(array.dtype, "complex floating")
    )


def _checked(X: Any, y: Any, sample_weight: Any) -> Dataset:
    data = Dataset(X, y, check_weights(sample_weight, X.shape[0]))
    if data.count < data.n_rows:  # No pass will read the rows of weight zero.
        data.require_finite()
    return data


def _linear(X: Any, coef: np.ndarray, intercept: Any) -> Any:
    if isinstance(X, DeviceDesign):
        prediction = X.local_matvec(coef) + X.device.put(np.asarray(intercept, dtype=float))
        if not math.isfinite(float(X.device.xp.sum(prediction))):
            X.require_finite()
        return prediction
    with np.errstate(invalid="ignore"):
        prediction = as_design(X).matvec(coef) if isinstance(X, np.ndarray | Design) else X @ coef
        prediction += intercept
        if not math.isfinite(prediction.sum()):
            as_design(X).require_finite()
    return prediction


class Regressor(RegressorMixin, BaseEstimator):
    """Arrays keep their type and order. NaN and infinity are left for the first pass over them to find."""

    n_features_in_: int
    _accepts_sparse = True
    _multi_output = False
    _keeps_digits = False  # Does it read integers past 2^53 exactly?
    _any_storage = False  # Does the solver read any design where it lies, even a wide one on a device?

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._accepts_sparse
        tags.target_tags.multi_output = self._multi_output
        return tags

    def _features(self, X: Any, *, reset: bool) -> Any:
        """An ndarray, or a CSR or CSC matrix. With `reset` its width and names are kept, and otherwise checked."""
        self._require_fitted(reset)
        X = to_host(X)
        if reset and not self._keeps_digits:
            refuse_lost_digits(X)
        if accept_plain_array(self, X, reset):
            return np.asarray(X)
        sparse = ["csr", "csc"] if self._accepts_sparse else False
        X = validate_data(self, _unmasked(X), reset=reset, accept_sparse=sparse, ensure_all_finite=False)
        if X.dtype.kind in "fiub":
            return X
        # By way of a list, None becomes NaN.
        return check_array(
            X.tolist() if X.dtype.kind == "O" else X, dtype=np.float64, ensure_all_finite=False
        )

    def _require_fitted(self, reset: bool = False) -> None:
        if not reset and "n_features_in_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call `fit` first.")

    def _check_columns(self, outline: Any, reset: bool) -> None:
        """Keep or check the width and the names of X, without reading it. `outline` need not have its rows."""
        validate_data(self, outline, reset=reset, skip_check_array=True)

    def _in_place(self, X: Any, *, reset: bool) -> Any:
        """`_features`, but an array on a device or a long frame becomes a design, and is not copied."""
        if type(X) is not np.ndarray:
            self._require_fitted(reset)
            if _is_real_on_device(X, (2,)):
                self._check_columns(np.broadcast_to(0.0, (1, X.shape[1])), reset)
                return DeviceDesign(X, device_of(X))
            if (columns := column_design(X)) is not None:
                if reset:
                    refuse_lost_digits(X)
                self._check_columns(X, reset)
                return columns
        return self._features(X, reset=reset)

    def _targets(self, y: Any, n_rows: int) -> np.ndarray:
        if y is None:
            raise DataError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        y = to_host(y)
        if _is_plain(y, (1, 2)):  # See `accept_plain_array` for why this is not left to scikit-learn.
            y = np.asarray(y)
        else:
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
        return _checked(X, y, sample_weight), y

    def _data(
        self, X: Any, y: Any, sample_weight: Any, *, reset: bool = True, in_parts: bool = True
    ) -> tuple[Data, Any]:
        """`_dataset`, for a solver that makes only passes, and so can leave X on its device or in its parts.

        `y` comes back on that device if the fitted attributes belong there.
        """
        if in_parts and _is_dask(X) and y is not None:
            return self._parted(X, y, sample_weight, reset)
        shape: Any = getattr(X, "shape", ())
        tall = len(shape) == 2 and not _is_dask(X) and shape[0] > shape[1] and shape[1] <= MOMENT_COLUMNS
        X = (self._in_place if tall or self._any_storage else self._features)(X, reset=reset)
        if not (self._any_storage and isinstance(X, DeviceDesign)):
            y = self._targets(y, X.shape[0])
        elif _is_real_on_device(y, (1, 2)) and device_of(y) == X.device and y.shape[0] == X.shape[0]:
            y = detached(y)
        else:
            y = X.device.put(self._targets(y, X.shape[0]))
        return _checked(X, y, sample_weight), y

    def _parted(self, X: Any, y: Any, sample_weight: Any, reset: bool) -> tuple[Data, Any]:
        from regresso.estimators.inputs.dask import outline, parted_data

        self._check_columns(outline(X), reset)
        data, y = parted_data(X, y, sample_weight)
        if y.ndim == 2 and not self._multi_output:
            column_or_1d(np.empty((1, y.shape[1])), warn=True)
            y = y[:, 0]
        return data, y

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions."""
        from sklearn.metrics import r2_score

        return r2_score(to_host(y), to_host(self.predict(X)), sample_weight=to_host(sample_weight))

    def _feature_names(self) -> list[str]:
        return list(vars(self).get("feature_names_in_", (f"x{i}" for i in range(self.n_features_in_))))


class LinearRegressor(Regressor):
    """A regressor that predicts `X @ coef_.T + intercept_`, in float64."""

    coef_: np.ndarray
    intercept_: Any

    def _keep(
        self, solution: Solution, y: Any, flat: bool = True, advice: str = ADVICE, stacklevel: int = 3
    ) -> None:
        """Set `coef_`, `intercept_` and `evidence_` in scikit-learn's shapes, on the device of `y`.

        Unless `flat`, a y of one column gives a `coef_` of one row.
        """
        put = device_of(y).put
        flat = y.ndim == 1 or (flat and solution.coef.shape[1] == 1)
        self.coef_ = put(solution.coef[:, 0] if flat else solution.coef.T)
        self.intercept_ = put(solution.intercept[0] if y.ndim == 1 else solution.intercept)
        self.evidence_ = evidence = solution.evidence
        if not evidence.converged:
            warnings.warn(
                f"{type(self).__name__} did not converge: {evidence.solver} stopped after "
                f"{evidence.iterations:,} iterations. {advice}",
                ConvergenceWarning,
                stacklevel=stacklevel,
            )

    def predict(self, X: Any) -> Any:
        """The predictions are on the device of X, and lazy if X is a Dask collection."""
        if "coef_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call `fit` first.")
        if "n_features_in_" not in vars(self):  # People set `coef_` by hand.
            self.n_features_in_ = np.shape(self.coef_)[-1]
        coef = np.asarray(to_host(self.coef_), dtype=np.float64).T
        intercept = to_host(self.intercept_)
        if not _is_dask(X):
            prediction = _linear(self._in_place(X, reset=False), coef, intercept)
            return device_of(X).put(prediction) if isinstance(prediction, np.ndarray) else prediction
        from regresso.estimators.inputs.dask import lazily, outline

        self._check_columns(outline(X), reset=False)
        return lazily(partial(_linear, coef=coef, intercept=intercept), X, coef.shape[1:])
