"""What `TreeRegressor` and `ForestRegressor` share: scikit-learn's limits, and columns of labels."""

from itertools import repeat
from math import ceil
from numbers import Integral
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils.validation import validate_data

from regresso.checks import check_choice, check_number
from regresso.errors import DataError, RegressoError
from regresso.estimators.base import Regressor
from regresso.estimators.inputs.columns import positions_of, signs_by_position
from regresso.estimators.inputs.frames import is_numeric_frame
from regresso.trees.criteria import CRITERIA
from regresso.trees.limits import Limits

LABEL_TYPES = ("category", "object", "str", "enum", "dictionary")
INPUT_ATTRIBUTES = (
    "n_features_in_",
    "feature_names_in_",
    "n_outputs_",
    "categories_",
    "max_features_",
    "_has_gaps",
)


def _is_missing(cell: Any) -> bool:
    return cell is None or (cell != cell) is True or type(cell).__name__ in ("NAType", "NaTType")


def _numbers(column: Any, name: str) -> np.ndarray:
    values = np.asarray(column)
    if values.dtype.kind in "mM":
        return (values - np.zeros((), values.dtype)) / np.timedelta64(1, "s")
    if values.dtype.kind == "O":
        values = np.array([np.nan if _is_missing(cell) else cell for cell in values.tolist()], dtype=object)
    try:
        return values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"Column `{name}` is not numeric ({error}); list it in `categorical_features`."
        ) from error


def _cells(column: Any) -> list[Any]:
    return column.to_list() if hasattr(column, "to_list") else np.asarray(column).tolist()


def _holds_labels(column: Any) -> bool:
    kind = str(getattr(column, "dtype", getattr(column, "type", ""))).lower()
    if kind == "object":
        return any(isinstance(cell, str) for cell in _cells(column))
    return kind.startswith(LABEL_TYPES)


def has_gaps(X: Any) -> bool:
    return bool(np.isnan((X.data if issparse(X) else X).min(initial=0)))


def _new_levels(column: Any, known: list[Any]) -> list[Any]:
    levels = (cell for cell in set(_cells(column)).difference(known) if not _is_missing(cell))
    return sorted(levels, key=lambda cell: (isinstance(cell, str), cell))


def _codes(column: Any, levels: list[Any]) -> np.ndarray:
    cells, places = _cells(column), {level: code for code, level in enumerate(levels)}
    codes = np.fromiter(map(places.get, cells, repeat(-1)), np.float64, len(cells))
    codes[[row for row in np.flatnonzero(codes < 0).tolist() if _is_missing(cells[row])]] = np.nan
    return codes


def _count(name: str, value: Any, total: int, least: int) -> int:
    """A whole number as it is, or a share of `total`."""
    if isinstance(value, Integral):
        check_number(name, value, least, whole=True)
        return int(value)
    check_number(name, value, 1e-300, 1.0)
    return max(least, ceil(value * total))


class TreeInputs(Regressor):
    _multi_output = True
    model_: Any
    n_outputs_: int
    _has_gaps: bool
    criterion: str
    max_depth: int | None
    min_samples_split: float
    min_samples_leaf: float
    min_weight_fraction_leaf: float
    max_features: Any
    max_leaf_nodes: int | None
    min_impurity_decrease: float
    monotonic_cst: Any
    categorical_features: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.positive_only = self.criterion == "poisson"
        return tags

    def _chosen_columns(self, columns: list[Any], is_frame: bool) -> list[int]:
        chosen = self.categorical_features
        if isinstance(chosen, str) or chosen is None:
            check_choice("categorical_features", chosen, ("from_dtype", None))
            return [j for j, column in enumerate(columns) if chosen and is_frame and _holds_labels(column)]
        chosen = np.asarray(chosen)
        if chosen.dtype.kind in "OU":
            return positions_of("categorical_features", chosen.tolist(), self._feature_names())
        try:
            return np.arange(len(columns))[chosen].tolist() if chosen.size else []
        except IndexError as error:
            raise RegressoError(
                f"`categorical_features` must be names, positions or a mask: {error}."
            ) from error

    def _encoded(self, X: Any, *, reset: bool, learns: bool = False) -> Any:
        """Numbers, with each label replaced by its place in `categories_`. A new one is -1, unless it `learns`."""
        self._require_fitted(reset)
        if reset:
            self.categories_: dict[int, list[Any]] = {}
        is_frame = hasattr(X, "columns")
        is_listed = not isinstance(self.categorical_features, str | None)
        if not (is_listed or self.categories_) and (not is_frame or is_numeric_frame(X)):
            return self._features(X, reset=reset)
        if issparse(X):
            raise DataError("`categorical_features` needs a dense X; pass the labels in an array or a frame.")
        if is_frame:
            self._check_columns(X, reset)
            columns = [
                X.iloc[:, j] if hasattr(X, "iloc") else X[:, j] if hasattr(X, "to_series") else X.column(j)
                for j in range(X.shape[1])
            ]
        else:
            X = np.array(X, dtype=object) if isinstance(X, list) else X
            columns = list(validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False).T)
        if reset or learns:
            known = {j: [] for j in self._chosen_columns(columns, is_frame)} if reset else self.categories_
            self.categories_ = {j: levels + _new_levels(columns[j], levels) for j, levels in known.items()}
        encoded = np.empty((X.shape[0], len(columns)), order="F")
        for j, (column, name) in enumerate(zip(columns, self._feature_names())):
            encoded[:, j] = (
                _codes(column, self.categories_[j]) if j in self.categories_ else _numbers(column, name)
            )
        return encoded

    def predict(self, X: Any) -> np.ndarray:
        X = self._encoded(X, reset=False)
        return self.model_.predict(X)

    def _outputs(self, y: Any, n_rows: int) -> np.ndarray:
        """The targets. As in scikit-learn, a single column is one flat target."""
        y = self._targets(y, n_rows)
        return y[:, 0] if y.shape[1:] == (1,) else y

    def _kind(self) -> int:
        check_choice("criterion", self.criterion, CRITERIA)
        return CRITERIA[self.criterion]

    def _categorical(self) -> np.ndarray:
        mask = np.zeros(self.n_features_in_, dtype=bool)
        mask[list(self.categories_)] = True
        return mask

    def _signs(self, y: np.ndarray) -> Any:
        """`monotonic_cst` by position."""
        if y.ndim > 1 and self.monotonic_cst is not None:
            raise RegressoError("`monotonic_cst` takes one target; fit a model to each column of y.")
        return signs_by_position(self.monotonic_cst, self._feature_names())

    def _limits(self, n_rows: int, ccp_alpha: float) -> Limits:
        check_number("ccp_alpha", ccp_alpha)
        for name, least in (("max_depth", 1), ("max_leaf_nodes", 2)):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), least, whole=True)
        check_number("min_weight_fraction_leaf", self.min_weight_fraction_leaf, 0.0, 0.5)
        check_number("min_impurity_decrease", self.min_impurity_decrease)
        n_columns, tries = self.n_features_in_, self.max_features
        if isinstance(tries, str) or tries is None:
            check_choice("max_features", tries, ("sqrt", "log2", None))
            tries = {"sqrt": n_columns**0.5, "log2": np.log2(n_columns), None: n_columns}[tries]
        else:
            _count("max_features", tries, n_columns, 1)
            tries = tries if isinstance(tries, Integral) else tries * n_columns
        self.max_features_ = min(max(1, int(tries)), n_columns)
        return Limits(
            max_depth=self.max_depth and int(self.max_depth),
            max_leaves=self.max_leaf_nodes and int(self.max_leaf_nodes),
            min_leaf=_count("min_samples_leaf", self.min_samples_leaf, n_rows, 1),
            min_split=_count("min_samples_split", self.min_samples_split, n_rows, 2),
            min_weight_share=float(self.min_weight_fraction_leaf),
            min_gain=float(self.min_impurity_decrease),
            leaf_price=float(ccp_alpha),
            tries=self.max_features_ if self.max_features_ < n_columns else None,
        )
