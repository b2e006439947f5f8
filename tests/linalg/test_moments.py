import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from threadpoolctl import threadpool_info

from regresso.linalg.dataset import Dataset
from regresso.linalg.moments import complements, total
from regresso.runtime import threads


def problem(n=60_000):
    rng = np.random.default_rng(0)
    X = rng.integers(1, 50, (n, 40)) * (rng.random((n, 40)) < 0.02)
    return X.astype(float), rng.normal(size=n), rng.integers(0, 3, n) * 1.5, rng.integers(0, 4, n)


@pytest.mark.parametrize("storage", [np.array, np.asfortranarray, sparse.csr_array])
def test_folds_match_numpy_and_add_up(storage):
    X, y, weights, labels = problem()
    X[:, 0] = np.arange(len(X))
    columns = np.column_stack([X, y])
    X[:, 0] += 1.7e15
    folds = Dataset(storage(X), y, weights).fold_moments(labels, 4)
    for moments, chosen in [
        (folds[2], labels == 2),
        (complements(folds)[1], labels != 1),
        (total(folds), labels >= 0),
    ]:
        expected = np.cov(columns[chosen].T, aweights=weights[chosen], ddof=0) * weights[chosen].sum()
        lengths = np.sqrt(expected.diagonal())
        assert_allclose(
            moments.cross / np.outer(lengths, lengths), expected / np.outer(lengths, lengths), atol=1e-12
        )
        assert moments.count == np.count_nonzero(weights[chosen])


def test_a_misleading_pilot_costs_no_digits():
    rng = np.random.default_rng(1)
    x, weights = rng.normal(size=6400), np.full(6400, 1e-30)
    x[1:20] += 1e9
    weights[1:20] = 1
    moments = Dataset(x[:, None], x, weights).moments()
    assert_allclose(moments.xx[0, 0], 19 * np.var(x[1:20] - 1e9), rtol=1e-8)


def test_squared_error_matches_the_rows():
    X, y, weights, labels = problem(500)
    train, test = Dataset(X + 1e6, y, weights).fold_moments(labels % 2, 2)
    coef, odd = np.random.default_rng(2).normal(size=(40, 3)), labels % 2 == 1
    errors = y[:, None] - X @ coef
    errors -= np.average(errors[~odd], axis=0, weights=weights[~odd])
    assert_allclose(test.squared_error(coef, train), weights[odd] @ errors[odd] ** 2)


def test_many_cores_do_not_each_hold_a_large_matrix(monkeypatch):
    monkeypatch.setattr(threads, "worker_count", lambda: 64)
    counts = [
        len(threads.spans(10**6, p, p, dense)) for p, dense in [(100, True), (2000, True), (2000, False)]
    ]
    assert counts == [64, 1, 4]


def trace_of_moments(_=None):
    return Dataset(*problem()[:3]).moments().cross.trace()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_and_forks_agree_and_leave_blas_alone():
    before, expected = threadpool_info(), trace_of_moments()
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(trace_of_moments, range(6))) == [expected] * 6
    context = multiprocessing.get_context("fork")
    answers = context.Queue()
    child = context.Process(target=lambda: answers.put(trace_of_moments()))
    child.start()
    assert answers.get(timeout=60) == expected
    child.join()
    assert threadpool_info() == before
