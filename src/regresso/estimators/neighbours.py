"""`KNeighborsRegressor`."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from regresso.checks import check_choice, check_number
from regresso.errors import DataError
from regresso.estimators.base import Regressor
from regresso.linalg.arrays import targets_and_weights
from regresso.local.neighbours import COUNTS, WEIGHTINGS, Averager, checked_queries
from regresso.local.search.base import NeighbourSearch
from regresso.local.search.metrics import check_precomputed, search_for


class KNeighborsRegressor(Regressor):
    """The mean of the nearest rows' targets. Rows that tie for the last place share it equally.

    `n_neighbors="auto"` and `weights="auto"` are chosen by leave-one-out, and kept as `n_neighbors_` and
    `weights_`. `predict(None)` gives each training row's prediction from the others. `leaf_size` and
    `n_jobs` are accepted for scikit-learn's sake.
    """

    _multi_output = True
    n_neighbors_: int
    weights_: Any

    def __init__(
        self,
        n_neighbors: int | str = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        return tags

    def _search(self, points: Any) -> NeighbourSearch:
        options = ({"p": self.p} if self.metric == "minkowski" else {}) | (self.metric_params or {})
        return search_for(points, self.metric, options, self.algorithm)

    def fit(self, X: Any, y: Any) -> Self:
        if self.n_neighbors != "auto":
            check_number("n_neighbors", self.n_neighbors, 1, whole=True)
        if not callable(self.weights):
            check_choice("weights", self.weights, (*WEIGHTINGS, "auto", None))
        check_choice("algorithm", self.algorithm, ("auto", "kd_tree", "ball_tree", "brute"))
        X = self._features(X, reset=True)
        y, ones = targets_and_weights(X, self._targets(y, X.shape[0]), None)
        X, merges = checked_queries(X, X.shape[1]), self.metric != "precomputed"
        self._averager = Averager(X, y.reshape(len(y), -1).copy(), ones, self._search, merges)
        self._target_shape, self.n_samples_fit_ = y.shape[1:], len(y)
        power = (self.metric_params or {}).get("p", self.p)
        names = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"} if self.metric == "minkowski" else {}
        self.effective_metric_ = names.get(power, self.metric)
        self.effective_metric_params_ = dict(self.metric_params or {})
        counts: Any = COUNTS if self.n_neighbors == "auto" else [self.n_neighbors]
        weightings: Any = WEIGHTINGS if self.weights == "auto" else [self.weights or "uniform"]
        is_tuned = len(counts) * len(weightings) > 1
        self.n_neighbors_, self.weights_ = (
            self._averager.tuned(counts, weightings, 0) if is_tuned else (counts[0], weightings[0])
        )
        return self

    def _queries(self, X: Any, count: int) -> Any:
        if X is not None:
            X = checked_queries(self._features(X, reset=False), self.n_features_in_)
        if count + (X is None) > self.n_samples_fit_:
            raise DataError(
                f"n_neighbors = {count} needs more training rows than n_samples_fit = {self.n_samples_fit_}; lower it."
            )
        if self.metric == "precomputed":
            check_precomputed(self._averager.X if X is None else X, self.n_samples_fit_, count + (X is None))
        return X

    def predict(self, X: Any) -> np.ndarray:
        if "n_neighbors_" not in vars(self):  # scikit-learn's check takes a third of one row's time.
            check_is_fitted(self)
        queries, k = self._queries(X, self.n_neighbors_), self.n_neighbors_
        if X is None:
            return self._averager.leave_one_out(k, self.weights_).reshape(-1, *self._target_shape)
        return self._averager.averages(queries, [(k, self.weights_)]).reshape(-1, *self._target_shape)

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """The distances to the nearest training rows and their numbers; for None, each training row's others."""
        check_is_fitted(self)
        count = self.n_neighbors_ if n_neighbors is None else n_neighbors
        check_number("n_neighbors", count, 1, whole=True)
        queries, averager = self._queries(X, count), self._averager
        search = averager.search if len(averager.points) == self.n_samples_fit_ else self._search(averager.X)
        if X is None:
            distances, rows = search.query(averager.X, count + 1)
            others = rows != np.arange(len(rows))[:, None]
            others[others.all(axis=1), -1] = False  # A row can be crowded out by its own copies.
            distances, rows = distances[others].reshape(-1, count), rows[others].reshape(-1, count)
        else:
            distances, rows = search.query(queries, count)
        return (distances, rows) if return_distance else rows

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        check_choice("mode", mode, ("connectivity", "distance"))
        distances, rows = self.kneighbors(X, n_neighbors)
        values = distances.ravel() if mode == "distance" else np.ones(rows.size)
        starts = np.arange(len(rows) + 1) * rows.shape[1]
        return sparse.csr_matrix((values, rows.ravel(), starts), shape=(len(rows), self.n_samples_fit_))
