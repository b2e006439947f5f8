"""`TreeRegressor` and `ForestRegressor`, which also go by scikit-learn's names."""

import warnings
import zlib
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import r2_score
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from regresso.checks import check_choice, check_number
from regresso.errors import DataError, RegressoError, counted
from regresso.estimators.inputs.seeds import seed_from
from regresso.estimators.trees.inputs import INPUT_ATTRIBUTES, TreeInputs, has_gaps
from regresso.estimators.trees.structure import paths, structure
from regresso.linalg.dataset import check_weights
from regresso.trees.forest import ForestFit, grow_forest
from regresso.trees.nodes import shares
from regresso.trees.pruning import pruning_path
from regresso.trees.tree import Tree, grow_tree


class TreeRegressor(TreeInputs):
    """A regression tree with the mean, or for `leaf="linear"` a ridge fit with penalty `alpha`, in each leaf.

    The arguments are those of scikit-learn's `DecisionTreeRegressor`, and `ccp_alpha="cv"` prunes by
    cross-validation. NaN is a missing value. `categorical_features` gives names, positions or a mask; by
    default they are a frame's text and category columns. `monotonic_cst` gives 1 (rising), -1 (falling) or 0 for
    each column, as an array or as a dictionary by name. `rules()` prints the tree, and `plot_tree` draws it.

    y may have a column for each of several targets, which share the splits. Under `criterion="absolute_error"` a
    leaf holds the median. Splits are exact, unless `max_bins` groups each column's values, which is quicker.
    """

    def __init__(
        self,
        *,
        leaf: str = "mean",
        criterion: str = "squared_error",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: Any = 0.0,
        alpha: float = 1.0,
        monotonic_cst: Any = None,
        categorical_features: Any = "from_dtype",
        max_bins: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.leaf = leaf
        self.criterion = criterion
        self.splitter = splitter
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.ccp_alpha = ccp_alpha
        self.alpha = alpha
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features
        self.max_bins = max_bins
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        check_number("alpha", self.alpha)
        check_choice("splitter", self.splitter, ("best",))
        X = self._encoded(X, reset=True)
        y = self._outputs(y, X.shape[0])
        self.model_, self._summaries = grow_tree(
            X,
            y,
            sample_weight,
            seed_from(self.random_state),
            categorical=self._categorical(),
            monotonic_cst=self._signs(y),
            kind=self._kind(),
            leaf=self.leaf,
            limits=self._limits(X.shape[0], 0.0 if self.ccp_alpha == "cv" else self.ccp_alpha),
            tunes_price=self.ccp_alpha == "cv",
            alpha=self.alpha,
            max_bins=self.max_bins,
        )
        self.__dict__.pop("tree_", None)
        self.n_outputs_, self._has_gaps = y[0].size, has_gaps(X)
        self.feature_importances_, self.ccp_alpha_ = self.model_.importances, self.model_.ccp_alpha
        return self

    @cached_property
    def tree_(self) -> Bunch:
        check_is_fitted(self)
        return structure(self.model_, vars(self).get("_summaries"))

    def apply(self, X: Any) -> np.ndarray:
        """The number of the node where each row ends, counting breadth first."""
        X = self._encoded(X, reset=False)
        return self.model_.nodes.walk(X)[1].astype(np.int64)

    def decision_path(self, X: Any) -> Any:
        """A sparse matrix that marks the nodes which each row passes through."""
        ends = self.apply(X)
        return paths(self.model_.nodes, ends)

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """The `ccp_alphas` at which the tree loses a branch, and its mean losses, the `impurities`."""
        check_choice("leaf", self.leaf, ("mean",))
        whole = clone(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight)
        prices, errors = pruning_path(whole.model_.nodes.splits, whole._summaries)
        return Bunch(ccp_alphas=prices, impurities=errors)

    def get_depth(self) -> int:
        check_is_fitted(self)
        return self.model_.depth

    def get_n_leaves(self) -> int:
        check_is_fitted(self)
        return self.model_.n_leaves

    def rules(self, feature_names: Any = None, target: str = "y") -> str:
        """The tree as nested conditions."""
        check_is_fitted(self)
        names = self._feature_names() if feature_names is None else list(feature_names)
        return self.model_.rules(names, self.categories_, target)


class ForestRegressor(TreeInputs):
    """A random forest, with the arguments of scikit-learn's `RandomForestRegressor`.

    Targets, criteria, missing values, categories and `monotonic_cst` are as in `TreeRegressor`. With `oob_score`,
    the out-of-bag predictions are kept as `oob_prediction_`, their R² as `oob_score_` and their root mean squared
    error as `oob_error_`. `n_jobs` and `verbose` are accepted for scikit-learn's sake: all cores are used, with the
    same result.

    With `warm_start`, `fit` keeps the trees that it has and adds more, up to `n_estimators`.
    """

    _checksum: int | None

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: Any = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: Any = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        categorical_features: Any = "from_dtype",
        max_bins: int | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
    ) -> None:
        self.n_estimators = n_estimators
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.bootstrap = bootstrap
        self.oob_score = oob_score
        self.ccp_alpha = ccp_alpha
        self.max_samples = max_samples
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features
        self.max_bins = max_bins
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.warm_start = warm_start

    def _sample(self, n_rows: int) -> float | None:
        check_choice("bootstrap", self.bootstrap, (True, False))
        if not self.bootstrap:
            if self.oob_score or self.max_samples is not None:
                raise RegressoError("`oob_score` and `max_samples` need `bootstrap=True`.")
            return None
        if self.max_samples is None:
            return 1.0
        check_number("max_samples", self.max_samples, strict=True)
        return self.max_samples / (n_rows if isinstance(self.max_samples, Integral) else 1)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        check_number("n_estimators", self.n_estimators, 1, whole=True)
        check_choice("warm_start", self.warm_start, (True, False))
        earlier: ForestFit | None = vars(self).get("_fit") if self.warm_start else None
        X = self._encoded(X, reset=earlier is None, learns=True)
        y, weights = self._outputs(y, X.shape[0]), check_weights(sample_weight, X.shape[0])
        sample = self._sample(len(y) if weights is None else int(np.count_nonzero(weights)))
        # The trees' draws mean nothing on other rows, which a checksum of the targets tells apart.
        checksum: int | None = zlib.crc32(np.ascontiguousarray(y, dtype=np.float64).data)
        if earlier is None:
            self._seed = seed_from(self.random_state)
        else:
            checksum = checksum if checksum == self._checksum else None
            self._check_warm_start(len(earlier.gains), y, same_rows=checksum is not None)
        kept = 0 if earlier is None else len(earlier.gains)
        if kept < self.n_estimators:
            fit = grow_forest(
                X,
                y,
                weights,
                self._seed,
                categorical=self._categorical(),
                monotonic_cst=self._signs(y),
                kind=self._kind(),
                limits=self._limits(len(y), self.ccp_alpha),
                n_trees=self.n_estimators - kept,
                first=kept,
                sample=sample,
                max_bins=self.max_bins,
                summarises=True,
            )
            self._fit = fit if earlier is None else earlier.followed_by(fit, checksum is not None)
            self._checksum, self.n_outputs_ = checksum, y[0].size
            self._has_gaps = has_gaps(X) or (earlier is not None and self._has_gaps)
        self.model_, self.feature_importances_ = self._fit.forest, self._fit.forest.importances
        for stale in ("estimators_", "_trees", "oob_prediction_", "oob_score_", "oob_error_"):
            self.__dict__.pop(stale, None)
        if self.oob_score:
            self._score_out_of_bag(
                self._fit.out_of_bag(X), y, np.ones(len(y)) if weights is None else weights
            )
        return self

    def _check_warm_start(self, kept: int, y: np.ndarray, same_rows: bool) -> None:
        if self._is_edited():
            raise RegressoError("`warm_start` cannot add to a forest whose `estimators_` have been changed.")
        if self.n_estimators < kept:
            raise RegressoError(
                f"`n_estimators` is {self.n_estimators}, but `warm_start` keeps the {kept} trees that the forest has."
            )
        if y[0].size != self.n_outputs_:
            raise DataError(
                f"y has {counted(y[0].size, 'target')}, but the trees that `warm_start` keeps have {self.n_outputs_}."
            )
        if self.oob_score and not same_rows:
            raise DataError(
                "`oob_score` needs every tree to grow on the same rows, but `warm_start` keeps trees from others."
            )
        if self.n_estimators == kept:
            warnings.warn(
                "Warm-start fitting without increasing n_estimators does not fit new trees.", stacklevel=3
            )

    def _score_out_of_bag(self, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        self.oob_prediction_, self.oob_score_, self.oob_error_ = predictions, np.nan, np.nan
        is_unscored = np.isnan(predictions.reshape(len(y), -1)[:, 0])
        if unscored := int(is_unscored.sum()):
            message = f"Every tree drew {counted(unscored, 'row')}, which the out-of-bag score omits; grow more trees."
            warnings.warn(message, stacklevel=3)
        if (known := ~is_unscored & (weights > 0)).any():
            y, predictions, weights = y[known], predictions[known], weights[known]
            self.oob_error_ = float(np.sqrt(np.average((y - predictions) ** 2, 0, weights).mean()))
            is_custom = callable(self.oob_score)
            self.oob_score_ = (
                self.oob_score(y, predictions)
                if is_custom
                else r2_score(y, predictions, sample_weight=weights)
            )

    @cached_property
    def estimators_(self) -> list[TreeRegressor]:
        """The trees, made when first asked for. Change the list, as to merge two forests, and `predict` follows it."""
        return list(self._trees)

    def _is_edited(self) -> bool:
        return "estimators_" in vars(self) and self.estimators_ != self._trees

    @cached_property
    def _trees(self) -> list[TreeRegressor]:
        check_is_fitted(self)
        shared = self.get_params().keys() & TreeRegressor().get_params().keys() | set(INPUT_ATTRIBUTES)
        trees = [TreeRegressor() for _ in self._fit.gains]
        for number, (tree, gains) in enumerate(zip(trees, self._fit.gains)):
            tree.__dict__.update({name: value for name, value in vars(self).items() if name in shared})
            tree.model_, tree._summaries = (
                Tree(self.model_.nodes.tree(number), shares(gains)),
                self._fit.summaries[number],
            )
            tree.feature_importances_, tree.ccp_alpha_ = tree.model_.importances, self.ccp_alpha
        return trees

    def predict(self, X: Any) -> np.ndarray:
        if self._is_edited():
            return np.mean([tree.predict(X) for tree in self.estimators_], axis=0)
        return super().predict(X)

    def __len__(self) -> int:
        check_is_fitted(self)
        return len(vars(self).get("estimators_", self._fit.gains))

    def __getitem__(self, number: Any) -> Any:
        return self.estimators_[number]

    def __bool__(self) -> bool:
        return True  # Python would otherwise ask for the length, which only a fitted forest has.

    def apply(self, X: Any) -> np.ndarray:
        """For each row and tree, the number of the node where it ends."""
        X = self._encoded(X, reset=False)
        return np.column_stack([tree.model_.nodes.walk(X)[1] for tree in self.estimators_]).astype(np.int64)

    def decision_path(self, X: Any) -> tuple[Any, np.ndarray]:
        """The trees' `decision_path`s side by side, and the column at which each starts."""
        parts = [paths(tree.model_.nodes, ends) for ends, tree in zip(self.apply(X).T, self.estimators_)]
        return sparse.hstack(parts, "csr"), np.r_[0, np.cumsum([part.shape[1] for part in parts])]


# These are classes and not aliases, because `make_pipeline` names each step after its class.
class DecisionTreeRegressor(TreeRegressor):
    """`TreeRegressor` under scikit-learn's name."""


class RandomForestRegressor(ForestRegressor):
    """`ForestRegressor` under scikit-learn's name."""
