"""The search that suits a metric and a table."""

from typing import Any

import numpy as np
from scipy import sparse

from regresso.checks import check_number
from regresso.errors import DataError, RegressoError
from regresso.linalg.designs.design import densify
from regresso.local.search.base import Found, Search, in_order
from regresso.local.search.products import ProductSearch
from regresso.local.search.tree import CompiledTreeSearch, TreeSearch

MOST_TREE_COLUMNS = 8  # Above this a tree may visit most rows, and brute force is tried against it.
COMPILED_CELLS = 20_000  # A smaller table is searched sooner than Numba loads.
POWERS = {
    "euclidean": 2,
    "l2": 2,
    "manhattan": 1,
    "cityblock": 1,
    "l1": 1,
    "chebyshev": np.inf,
    "infinity": np.inf,
}
NEEDED = {
    "seuclidean": "V",
    "mahalanobis": "VI",
}  # SciPy would estimate these afresh from each block of rows.
ABSENT = 1e300  # The distance to a row that a sparse graph does not list.


def minkowski_search(
    points: Any, power: float = 2.0, algorithm: str = "auto", compiled: bool | None = None
) -> Search:
    """The quickest exact search for `points`, as `as_rows` gives them."""
    if sparse.issparse(points):
        return ProductSearch(points, float(power))
    if power >= 1 and algorithm != "brute" and (algorithm != "auto" or power != 2 or _suits_a_tree(points)):
        if compiled is None:
            compiled = points.size >= COMPILED_CELLS and power in POWERS.values()
        return (CompiledTreeSearch if compiled else TreeSearch)(points, power)
    return ProductSearch(points) if power == 2 else Search(points, "minkowski", p=power)


def _suits_a_tree(points: np.ndarray) -> bool:
    """Whether the rows are too few to matter, or lie near a surface of few dimensions."""
    n_rows, n_columns = points.shape
    if n_columns <= MOST_TREE_COLUMNS or points.size < 5_000:
        return True
    if n_columns > 64 or n_rows < 4_000:
        return False
    # In d dimensions the 10th neighbour is (10 / j) ** (1 / d) times as far as the j-th (Levina and Bickel 2004).
    sample = points[:: n_rows // 2_000]
    from scipy.spatial.distance import cdist

    distances = np.sort(cdist(sample[:: len(sample) // 64], sample), axis=1)[:, 1:11]
    distances = distances[distances[:, 0] > 0]
    growth = np.log(distances[:, -1:] / distances[:, :-1]).mean() if len(distances) else 1.0
    return bool(growth * 0.45 * np.log2(n_rows) > 1)


def _on_sphere(angles: Any) -> np.ndarray:
    if angles.shape[1] != 2:
        raise DataError("The haversine metric needs two columns: latitude and longitude, in radians.")
    north, east = densify(angles).T
    return np.column_stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])


class _HaversineSearch(Search):
    """Arcs on a sphere are in the order of their chords."""

    piece = TreeSearch.piece

    def __init__(self, points: Any) -> None:
        self.chords = minkowski_search(_on_sphere(points))

    def order(self, queries: Any) -> np.ndarray:
        return self.chords.order(_on_sphere(queries))

    def _nearest(self, queries: Any, count: int) -> Found:
        chords, rows = self.chords.nearest(_on_sphere(queries), count)
        return 2 * np.arcsin(np.minimum(chords / 2, 1.0)), rows


class _PrecomputedSearch(Search):
    """A query is its distances to the training rows, or if sparse to some of them."""

    def distances(self, queries: Any, tile: slice) -> np.ndarray:
        return queries[:, tile]

    def _nearest(self, queries: Any, count: int) -> Found:
        if not sparse.issparse(queries):
            return super()._nearest(queries, count)
        sizes = np.diff(queries.indptr)
        is_listed = np.arange(max(count, sizes.max())) < sizes[:, None]
        distances, rows = np.full(is_listed.shape, ABSENT), np.zeros(is_listed.shape, dtype=np.int64)
        distances[is_listed], rows[is_listed] = queries.data, queries.indices
        distances, rows = in_order(distances, rows)
        return distances[:, :count], rows[:, :count]


def check_precomputed(X: Any, n_points: int, count: int) -> None:
    if X.shape[1] != n_points or X.min() < 0:
        raise DataError(
            f"Precomputed distances need a column per training row ({n_points:,}), and none negative."
        )
    if sparse.issparse(X) and (fewest := np.diff(X.indptr).min()) < count:
        raise DataError(
            f"{count} neighbors per sample are required, but a row of the graph lists only {fewest}."
        )


def search_for(points: Any, metric: Any, options: dict[str, Any], algorithm: str) -> Search:
    """`metric` and its `options` are as in scikit-learn."""
    if metric == "minkowski":
        if options["p"] != np.inf:
            check_number("p", options["p"], strict=True)
        if len(options) == 1:
            return minkowski_search(points, options["p"], algorithm)
    if metric in POWERS and not options:
        return minkowski_search(points, POWERS[metric], algorithm)
    if metric == "haversine":
        return _HaversineSearch(points)
    if metric == "precomputed":
        check_precomputed(points, points.shape[0], 0)
        return _PrecomputedSearch(points)
    if metric in NEEDED and NEEDED[metric] not in options:
        raise RegressoError(f"The metric {metric!r} needs `{NEEDED[metric]}` in `metric_params`.")
    search = Search(points, metric, **options)
    try:
        search.distances(points[:1], slice(0, 1))
    except (TypeError, ValueError) as error:
        raise RegressoError(
            f"`metric` must be a function or one of SciPy's `cdist` names: {error}."
        ) from error
    return search
