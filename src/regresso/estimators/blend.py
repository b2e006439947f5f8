"""`BlendRegressor`."""

from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone
from sklearn.model_selection import check_cv
from sklearn.utils import Bunch, _safe_indexing, check_random_state, get_tags, indexable
from sklearn.utils.validation import check_is_fitted, has_fit_parameter, validate_data

from regresso.checks import check_choice
from regresso.errors import DataError, RegressoError
from regresso.estimators.base import Regressor
from regresso.estimators.inputs.folds import fold_count
from regresso.estimators.inputs.seeds import seed_from
from regresso.estimators.linear.ridge_cv import RidgeCV
from regresso.estimators.trees.regressors import ForestRegressor
from regresso.linalg.dataset import check_weights
from regresso.linalg.designs.design import DenseDesign, as_design
from regresso.linear.blending import blend_weights
from regresso.validation.folds import consecutive_folds


def _is_named(item: Any) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], str)


class BlendRegressor(Regressor):
    """A weighted mean of regressors, given as a list or as `(name, regressor)` pairs; by default, ridge and a forest.

    `weights` is "equal", a number for each, or "cv": the non-negative weights, summing to 1, whose out-of-fold
    predictions have the least squared error. `cv` is a number of shuffled folds or a scikit-learn splitter.
    Fitted attributes: `estimators_`, `named_estimators_`, `weights_`, and after "cv" `cv_predictions_`.
    """

    def __init__(
        self, estimators: Any = None, *, weights: Any = "cv", cv: Any = 5, random_state: Any = 0
    ) -> None:
        self.estimators = estimators
        self.weights = weights
        self.cv = cv
        self.random_state = random_state

    def _named(self) -> dict[str, Any]:
        items = self.estimators if isinstance(self.estimators, list | tuple) else ()
        return dict(item for item in items if _is_named(item))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = super().get_params(deep=deep)
        for name, member in self._named().items() if deep else ():
            inner = member.get_params() if hasattr(member, "get_params") else {}
            params |= {name: member} | {f"{name}__{key}": value for key, value in inner.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        self.estimators = params.pop("estimators", self.estimators)
        if replaced := {name: params.pop(name) for name in self._named() if name in params}:
            self.estimators = [
                (item[0], replaced.get(*item)) if _is_named(item) else item for item in self.estimators
            ]
        return super().set_params(**params)

    def _members(self) -> dict[str, Any]:
        if self.estimators is None:
            forest = ForestRegressor(50, min_samples_leaf=3, random_state=self.random_state)
            return {"ridge": RidgeCV(), "forest": forest}
        items = self.estimators if isinstance(self.estimators, list | tuple) else ()
        members = dict(
            item if _is_named(item) else (f"{type(item).__name__.lower()}-{at}", item)
            for at, item in enumerate(items)
        )
        if not 0 < len(members) == len(items) or not all(
            hasattr(member, "fit") for member in members.values()
        ):
            raise RegressoError(
                "`estimators` must be a list of regressors, or of (name, regressor) with distinct names."
            )
        return members

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        try:
            inputs = [get_tags(member).input_tags for member in self._members().values()]
        except (RegressoError, AttributeError):  # `fit` reports it.
            return tags
        tags.input_tags.sparse = all(each.sparse for each in inputs)
        tags.input_tags.allow_nan = all(each.allow_nan for each in inputs)
        return tags

    def _table(self, X: Any, *, reset: bool) -> Any:
        """A frame goes to the members as it is, since they may pick its columns by name or encode them."""
        if hasattr(X, "columns"):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        if self.estimators is not None and not issparse(X) and np.asarray(X).dtype.kind in "OUS":
            return validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)
        X = self._features(X, reset=reset)
        if self.estimators is None:  # Ridge would refuse it, but is not asked if its weight is zero.
            as_design(X).require_finite()
        return indexable(X)[0]

    def _splits(self, X: Any, y: np.ndarray, weights: np.ndarray | None, groups: Any) -> Any:
        if not np.isscalar(self.cv) and self.cv is not None:
            return check_cv(self.cv).split(X, y, groups)
        count = fold_count(self.cv)
        if groups is not None:
            raise RegressoError("`groups` needs a splitter that uses them; pass `cv=GroupKFold()`.")
        rows = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
        if len(rows) < 3:
            raise DataError(f"Fitting a blend's weights needs 3 rows, and n_samples = {len(rows)}.")
        # This is the order in which scikit-learn's shuffled `KFold` takes the rows.
        order = check_random_state(seed_from(self.random_state)).permutation(len(rows))
        folds = consecutive_folds(len(rows), min(count, len(rows)), order)
        return ((rows[train], rows[test]) for train, test in folds)

    def _given_weights(self, count: int) -> np.ndarray:
        if isinstance(self.weights, str):
            check_choice("weights", self.weights, ("equal", "cv"))
        given = (
            np.ones(count)
            if self.weights is None or isinstance(self.weights, str)
            else np.asarray(self.weights, float)
        )
        if given.shape != (count,) or not (given.min() >= 0 < given.sum() < np.inf):
            raise RegressoError(
                f"`weights` must be {count} numbers, one per regressor, none negative and not all 0."
            )
        return given / given.sum()

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        members = self._members()
        shares, X = self._given_weights(len(members)), self._table(X, reset=True)
        y, weights = self._targets(y, X.shape[0]), check_weights(sample_weight, X.shape[0])
        DenseDesign(y[:, None]).require_finite("y")
        for name, member in members.items():
            if weights is not None and not has_fit_parameter(member, "sample_weight"):
                raise RegressoError(f"`{name}` takes no sample_weight; drop the weights or that regressor.")

        def fitted(rows: np.ndarray | None) -> list[Any]:
            chosen = slice(None) if rows is None else rows
            part = X if rows is None else _safe_indexing(X, rows)
            extra = {} if weights is None else {"sample_weight": weights[chosen]}
            return [clone(member).fit(part, y[chosen], **extra) for member in members.values()]

        self.estimators_ = fitted(None)
        self.named_estimators_ = Bunch(**dict(zip(members, self.estimators_)))
        if isinstance(self.weights, str) and self.weights == "cv":
            self.cv_predictions_ = np.full((len(y), len(members)), np.nan)
            tests, predictions = [], []
            for train, test in self._splits(X, y, weights, groups):
                part = _safe_indexing(X, test)
                tests.append(test)
                predictions.append(np.column_stack([member.predict(part) for member in fitted(train)]))
                self.cv_predictions_[test] = predictions[-1]
            rows = np.concatenate(tests)
            shares = blend_weights(
                np.vstack(predictions), y[rows], None if weights is None else weights[rows]
            )
        self.weights_ = shares
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = self._table(X, reset=False)
        used = np.flatnonzero(self.weights_)
        return np.column_stack([self.estimators_[at].predict(X) for at in used]) @ self.weights_[used]
