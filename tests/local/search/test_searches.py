"""Every search, and every way of choosing one, against sorting all the distances."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from regresso import DataError
from regresso.local.search import base, metrics, tree
from regresso.local.search.metrics import minkowski_search
from regresso.local.search.products import ProductSearch
from regresso.local.search.tree import CompiledTreeSearch, TreeSearch

TABLES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "ties": lambda rng, shape: 1.0 * rng.integers(3, size=shape),
    "constant": lambda rng, shape: np.zeros(shape),
    "every scale": lambda rng, shape: 10 ** rng.uniform(-140, 140, shape),
    "timestamps": lambda rng, shape: 1.7e15 + rng.integers(900, size=shape),
}


@pytest.mark.parametrize("draw", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize("power", [1, 2, np.inf])
def test_the_compiled_tree_finds_what_sorting_does(draw, power):
    rng = np.random.default_rng(4)
    for n, p in [(1, 1), (900, 1), (900, 2), (900, 5), (700, 30)]:
        X, queries = draw(rng, (n, p)), draw(rng, (12, p))
        search, every = CompiledTreeSearch(X, power), cdist(queries, X, "minkowski", p=power)
        for count in {1, min(n, 11), min(n, 200), n}:
            distances, rows = search.query(queries, count)
            np.testing.assert_allclose(distances, np.sort(every)[:, :count], rtol=1e-13)
            np.testing.assert_allclose(distances, np.take_along_axis(every, rows, 1), rtol=1e-13)
            assert np.diff(np.sort(rows)).all()
    with pytest.raises(DataError, match="overflows"):
        CompiledTreeSearch(X).query(queries + 1e200, 2)


def assert_exact(search, X, count=7):
    queries = X[:40] + 0.01
    np.testing.assert_array_equal(search.query(queries, count)[1], cdist(queries, X).argsort()[:, :count])


def rows_near_a_plane(n_rows, n_columns):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n_rows, 2)) @ rng.normal(size=(2, n_columns))


@pytest.mark.parametrize(
    ("shape", "threshold", "value", "usual", "other"),
    [
        ((300, 3), "COMPILED_CELLS", 900, TreeSearch, CompiledTreeSearch),
        ((300, 10), "TINY_CELLS", 3_000, TreeSearch, ProductSearch),
        ((900, 8), "MOST_TREE_COLUMNS", 7, TreeSearch, ProductSearch),
        ((4_000, 12), "MOST_ESTIMATED_COLUMNS", 11, CompiledTreeSearch, ProductSearch),
        ((4_000, 12), "LEAST_ESTIMATED_ROWS", 4_001, CompiledTreeSearch, ProductSearch),
        ((4_000, 12), "DIMENSIONS_PER_DOUBLING", 0.1, CompiledTreeSearch, ProductSearch),
    ],
)
def test_the_search_on_either_side_of_a_threshold_is_exact(
    monkeypatch, shape, threshold, value, usual, other
):
    X = rows_near_a_plane(*shape)
    before = minkowski_search(X)
    monkeypatch.setattr(metrics, threshold, value)
    after = minkowski_search(X)
    assert (type(before), type(after)) == (usual, other)
    assert_exact(before, X)
    assert_exact(after, X)


def test_rows_that_fill_many_dimensions_get_brute_force():
    assert type(minkowski_search(np.random.default_rng(0).normal(size=(4_000, 12)))) is ProductSearch


@pytest.mark.parametrize("least_sorted", [600, 601])
def test_a_tree_is_exact_with_its_rows_along_a_curve_or_not(monkeypatch, least_sorted):
    monkeypatch.setattr(tree, "LEAST_SORTED_ROWS", least_sorted)
    X = rows_near_a_plane(600, 4)
    search = TreeSearch(X)
    assert (search.rows == np.arange(600)).all() == (least_sorted > 600)
    assert_exact(search, X)


@pytest.mark.parametrize("count", [tree.MOST_RANKED, tree.MOST_RANKED + 1])
def test_neighbours_are_in_order_whether_the_kernel_or_numpy_sorts_them(count):
    X = rows_near_a_plane(600, 4)
    assert_exact(CompiledTreeSearch(X), X, count)


@pytest.mark.parametrize("n_rows", [base.TILE_ROWS, base.TILE_ROWS + 1])
@pytest.mark.parametrize("search", [base.NeighbourSearch, ProductSearch])
def test_brute_force_is_exact_in_one_tile_or_several(search, n_rows):
    X = rows_near_a_plane(n_rows, 4)[::-1].copy()
    assert_exact(search(X), X)
