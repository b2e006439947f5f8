"""The search that suits a metric and a table."""

from typing import Any

import numpy as np
from scipy import sparse

from regresso.checks import check_number
from regresso.errors import DataError, RegressoError
from regresso.linalg.designs.design import densify
from regresso.local.search.base import Found, NeighbourSearch, nearest_first
from regresso.local.search.products import ProductSearch
from regresso.local.search.tree import CompiledTreeSearch, TreeSearch

# With more columns a tree may visit most rows, so it is used only if they lie near a surface of few dimensions.
MOST_TREE_COLUMNS = 8
# A table with fewer cells is quick to search in any way, and a tree needs no Numba.
TINY_CELLS = 5_000
# Outside these limits brute force is taken without estimating the dimension, which would seldom repay its cost.
MOST_ESTIMATED_COLUMNS = 64
LEAST_ESTIMATED_ROWS = 4_000
# The dimension is estimated from the nearest neighbours of a few queries among a sample, which keeps it cheap.
DIMENSION_ROWS = 2_000
DIMENSION_QUERIES = 64
DIMENSION_NEIGHBOURS = 10
# A tree's work grows like 2 ** dimension, so it is chosen up to this share of log2(rows) dimensions.
DIMENSIONS_PER_DOUBLING = 0.45
# A smaller table is searched by SciPy's tree sooner than Numba loads.
COMPILED_CELLS = 20_000
# The metrics that are Minkowski's under another name.
POWERS = {
    "euclidean": 2,
    "l2": 2,
    "manhattan": 1,
    "cityblock": 1,
    "l1": 1,
    "chebyshev": np.inf,
    "infinity": np.inf,
}
# Without these options, SciPy would estimate the metric afresh from each block of rows.
REQUIRED_OPTIONS = {"seuclidean": "V", "mahalanobis": "VI"}
ABSENT = 1e300  # The distance to a row that a sparse graph does not list.


def minkowski_search(
    points: Any, power: float = 2.0, algorithm: str = "auto", compiled: bool | None = None
) -> NeighbourSearch:
    """The quickest exact search for `points`, as `as_rows` gives them.

    `algorithm` is as in scikit-learn. `compiled` chooses between our k-d tree and SciPy's; by default, size does.
    """
    if sparse.issparse(points):
        return ProductSearch(points, float(power))
    if power >= 1 and algorithm != "brute" and (algorithm != "auto" or power != 2 or _suits_a_tree(points)):
        if compiled is None:
            compiled = points.size >= COMPILED_CELLS and power in POWERS.values()
        return (CompiledTreeSearch if compiled else TreeSearch)(points, power)
    return ProductSearch(points) if power == 2 else NeighbourSearch(points, "minkowski", p=power)


def _suits_a_tree(points: np.ndarray) -> bool:
    """Whether the rows are too few to matter, or lie near a surface of few dimensions."""
    n_rows, n_columns = points.shape
    if n_columns <= MOST_TREE_COLUMNS or points.size < TINY_CELLS:
        return True
    if n_columns > MOST_ESTIMATED_COLUMNS or n_rows < LEAST_ESTIMATED_ROWS:
        return False
    from scipy.spatial.distance import cdist

    sample = points[:: n_rows // DIMENSION_ROWS]
    queries = sample[:: len(sample) // DIMENSION_QUERIES]
    distances = np.sort(cdist(queries, sample), axis=1)[:, 1 : DIMENSION_NEIGHBOURS + 1]
    distances = distances[distances[:, 0] > 0]
    # In d dimensions the k-th neighbour is (k / j) ** (1 / d) times as far as the j-th (Levina and Bickel 2004).
    inverse_dimension = np.log(distances[:, -1:] / distances[:, :-1]).mean() if len(distances) else 1.0
    return bool(inverse_dimension * DIMENSIONS_PER_DOUBLING * np.log2(n_rows) > 1)


def _on_sphere(angles: Any) -> np.ndarray:
    """Latitudes and longitudes as points on the unit sphere."""
    if angles.shape[1] != 2:
        raise DataError("The haversine metric needs two columns: latitude and longitude, in radians.")
    north, east = densify(angles).T
    return np.column_stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])


class _HaversineSearch(NeighbourSearch):
    """Great-circle distance. A longer arc has a longer chord, so a Euclidean search finds the same neighbours."""

    queries_at_once = TreeSearch.queries_at_once

    def __init__(self, points: Any) -> None:
        self.chords = minkowski_search(_on_sphere(points))

    def order(self, queries: Any) -> np.ndarray:
        return self.chords.order(_on_sphere(queries))

    def _nearest(self, queries: Any, count: int) -> Found:
        chords, rows = self.chords.nearest(_on_sphere(queries), count)
        return 2 * np.arcsin(np.minimum(chords / 2, 1.0)), rows


class _PrecomputedSearch(NeighbourSearch):
    """A query is its distances to the training rows, or if sparse to some of them."""

    def distances(self, queries: Any, tile: slice) -> np.ndarray:
        return queries[:, tile]

    def _nearest(self, queries: Any, count: int) -> Found:
        if not sparse.issparse(queries):
            return super()._nearest(queries, count)
        sizes = np.diff(queries.indptr)
        is_listed = np.arange(max(count, sizes.max())) < sizes[:, None]
        distances = np.full(is_listed.shape, ABSENT)
        distances[is_listed] = queries.data
        rows = np.zeros(is_listed.shape, dtype=np.int64)
        rows[is_listed] = queries.indices
        distances, rows = nearest_first(distances, rows)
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


def search_for(points: Any, metric: Any, options: dict[str, Any], algorithm: str) -> NeighbourSearch:
    """The search for `points` under any metric. `metric` and its `options` are as in scikit-learn."""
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
    if metric in REQUIRED_OPTIONS and REQUIRED_OPTIONS[metric] not in options:
        raise RegressoError(f"The metric {metric!r} needs `{REQUIRED_OPTIONS[metric]}` in `metric_params`.")
    search = NeighbourSearch(points, metric, **options)
    try:
        search.distances(points[:1], slice(0, 1))
    except (TypeError, ValueError) as error:
        raise RegressoError(
            f"`metric` must be a function or one of SciPy's `cdist` names: {error}."
        ) from error
    return search
