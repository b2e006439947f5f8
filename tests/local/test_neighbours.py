"""Neighbours, against the definition and against scikit-learn."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors
from sklearn.model_selection import cross_val_predict

from regresso import DataError, KNeighborsRegressor, RegressoError
from regresso.local.neighbours import COUNTS, fit_neighbours
from tests.shared import case_files, check_case


def plain(X, y, query, k, weighting, weights=1.0):
    distances = np.sqrt(((X - query) ** 2).sum(axis=1))
    last = np.sort(distances)[k - 1]
    shares = (distances < last) + (distances == last) * (k - np.sum(distances < last)) / np.sum(
        distances == last
    )
    if weighting == "distance":
        shares = shares / distances if distances.all() else shares * (distances == 0)
    return np.average(y, weights=shares * weights)


@pytest.mark.parametrize("path", case_files("KNeighborsRegressor"))
def test_cases(path):
    check_case(path)


@pytest.mark.parametrize("weighting", ["uniform", "distance"])
@pytest.mark.parametrize("storage", ["kd_tree", "brute", "sparse"])
@pytest.mark.parametrize("values", [2, 4, 30])
def test_ties_share_the_last_place_in_any_row_order(weighting, storage, values):
    rng = np.random.default_rng(values)
    X, y, queries = (
        rng.integers(values, size=(90, 3)),
        rng.normal(size=90),
        rng.integers(values + 1, size=(40, 3)),
    )
    form = sparse.csr_array if storage == "sparse" else np.asarray
    for k in (1, 7, 89):
        order = rng.permutation(90)
        model = KNeighborsRegressor(k, weights=weighting, algorithm=storage.replace("sparse", "auto"))
        model.fit(form(X[order]), y[order])
        assert model.predict(form(queries)) == pytest.approx([plain(X, y, q, k, weighting) for q in queries])
        others = [plain(np.delete(X, i, 0), np.delete(y, i), X[i], k, weighting) for i in order]
        assert model.predict(None) == pytest.approx(others)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_brute_force_is_exact_beside_a_timestamp_of_wide_range(form):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 30))
    X[:, 0] = 1.7e12 + rng.integers(3, size=1500) * 1e10
    y, queries = rng.normal(size=1500), X[:20] + rng.normal(size=(20, 30))
    found = KNeighborsRegressor(4, weights="distance").fit(form(X), y).predict(form(queries))
    assert found == pytest.approx([plain(X, y, q, 4, "distance") for q in queries], rel=1e-12)


@pytest.mark.parametrize("shape", [(3000, 3), (1200, 20), (7000, 3)])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"p": 1},
        {"p": 3},
        {"metric": "chebyshev"},
        {"metric": "cosine"},
        {"weights": lambda d: np.exp(-d)},
    ],
)
def test_matches_scikit_learn(shape, settings):
    rng = np.random.default_rng(1)
    X, y, queries = rng.normal(size=shape), rng.normal(size=(shape[0], 2)), rng.normal(size=(50, shape[1]))
    ours, theirs = (
        cls(6, **settings).fit(X, y) for cls in (KNeighborsRegressor, neighbors.KNeighborsRegressor)
    )
    np.testing.assert_allclose(ours.predict(queries), theirs.predict(queries), atol=1e-10)
    np.testing.assert_allclose(ours.kneighbors(queries), theirs.kneighbors(queries), atol=1e-10)
    assert not (ours.kneighbors_graph(queries, 2) != theirs.kneighbors_graph(queries, 2)).nnz
    if not settings:
        np.testing.assert_allclose(ours.kneighbors(), theirs.kneighbors(), atol=1e-10)


@pytest.mark.parametrize("power", [1, 2, np.inf])
def test_sparse_equals_dense(power):
    rng = np.random.default_rng(2)
    X, y = sparse.random_array((300, 40), density=0.3, rng=rng).tocsc(), rng.normal(size=300)
    model = KNeighborsRegressor(p=power)
    assert model.fit(X, y).predict(X.toarray()) == pytest.approx(model.fit(X.toarray(), y).predict(X))


def test_haversine_matches_scikit_learn():
    rng = np.random.default_rng(5)
    X, y = rng.uniform(-1, 1, (400, 2)) * [np.pi / 2, np.pi], rng.normal(size=300)
    ours, theirs = (
        cls(metric="haversine").fit(X[:300], y)
        for cls in (KNeighborsRegressor, neighbors.KNeighborsRegressor)
    )
    np.testing.assert_allclose(ours.kneighbors(X[300:]), theirs.kneighbors(X[300:]), atol=1e-12)


def test_precomputed_distances_equal_computed_ones():
    rng = np.random.default_rng(6)
    X, y = rng.normal(size=(80, 3)), rng.normal(size=80)
    direct, given = (
        KNeighborsRegressor(weights="distance", metric=metric) for metric in ("l2", "precomputed")
    )
    assert cross_val_predict(given, cdist(X, X), y) == pytest.approx(cross_val_predict(direct, X, y))
    graphs = neighbors.KNeighborsTransformer(n_neighbors=5)
    direct.fit(X[:60], y[:60])
    given.fit(graphs.fit_transform(X[:60]), y[:60])
    assert given.predict(graphs.transform(X[60:])) == pytest.approx(direct.predict(X[60:]))
    assert given.predict(None) == pytest.approx(direct.predict(None))
    with pytest.raises(DataError, match="lists only 6"):
        given.kneighbors(graphs.transform(X), 7)
    with pytest.raises(DataError, match="a column per training row"):
        given.fit(X, y)


def test_tuning_finds_the_least_leave_one_out_error():
    rng = np.random.default_rng(3)
    X, weights = rng.random((60, 2)), rng.random(60)
    y = np.sin(5 * X[:, 0]) + 0.3 * rng.normal(size=60)

    def left_out(k, weighting):
        return [
            plain(*(np.delete(a, i, 0) for a in (X, y)), X[i], k, weighting, np.delete(weights, i))
            for i in range(60)
        ]

    settings = [(k, weighting) for k in COUNTS if k < 60 for weighting in ("uniform", "distance")]
    best = min(settings, key=lambda setting: weights @ (y - left_out(*setting)) ** 2)
    model = fit_neighbours(X, y, weights)
    assert (model.k, model.weighting) == best
    assert model.leave_one_out() == pytest.approx(left_out(*best))
    assert 1 < KNeighborsRegressor("auto").fit(X, y).n_neighbors_ < 20


def test_bad_input_is_named():
    X, y = np.eye(3), np.arange(3)
    with pytest.raises(DataError, match="n_neighbors = 5"):
        KNeighborsRegressor().fit(X, y).predict(X)
    with pytest.raises(DataError, match="overflows"):
        KNeighborsRegressor(1).fit(X, y).predict(X * 1e200)
    with pytest.raises(RegressoError, match="metric"):
        KNeighborsRegressor(metric="nearish").fit(X, y)
