"""The sizes at which work moves to threads, or to another routine, change nothing but its speed."""

import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from regresso.runtime import devices, threads


@pytest.fixture
def four_workers(monkeypatch):
    monkeypatch.setattr(threads, "worker_count", lambda: 4)


@pytest.mark.usefixtures("four_workers")
@pytest.mark.parametrize("is_large", [False, True])
def test_only_large_work_goes_to_the_pool_and_comes_back_in_order(is_large):
    names = set()

    def noted(item):
        names.add(threading.current_thread().name)
        return item

    cells_per_item = threads.CELLS_PER_THREAD / (5 if is_large else 6)
    found = threads.map_pieces(noted, 10, 3, cells_per_item)
    assert [row for piece in found for row in range(10)[piece]] == list(range(10))
    assert threads.map_columns(noted, "abc", threads.CELLS_PER_THREAD + is_large) == ["a", "b", "c"]
    assert {name.startswith("regresso") for name in names} == {is_large}


@pytest.mark.usefixtures("four_workers")
@pytest.mark.parametrize(("held_cells", "dense", "count"), [(800, True, 4), (799, True, 1), (799, False, 3)])
def test_threads_are_fewer_where_their_matrices_would_not_fit(monkeypatch, held_cells, dense, count):
    monkeypatch.setattr(threads, "HELD_CELLS", held_cells)
    found = threads.spans(12, threads.CELLS_PER_THREAD, order=10, dense=dense)
    assert len(found) == count
    assert [row for span in found for row in range(12)[span]] == list(range(12))


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        (threads.TINY_ORDER, 2),
        (threads.TINY_ORDER + 1, 1),
        (threads.THREADED_ORDER, 1),
        (threads.THREADED_ORDER + 1, 2),
    ],
)
def test_blas_is_held_to_one_thread_only_for_middling_matrices(order, expected):
    with threadpool_limits(2, "blas"), threads.blas_for_order(order):
        counts = [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]
    if not counts:
        pytest.skip("this BLAS cannot be limited")
    assert min(counts) == expected


@pytest.mark.parametrize("n_rows", [devices.FEW_PRODUCT_ROWS, devices.FEW_PRODUCT_ROWS + 1])
@pytest.mark.parametrize("length", [devices.LARGE_BLOCK_CELLS // 8, devices.LARGE_BLOCK_CELLS // 8 + 1])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_product_is_the_same_by_rows_or_whole(n_rows, length, stride):
    rng = np.random.default_rng(0)
    left = rng.integers(9, size=(n_rows, length))
    right = rng.integers(9, size=(length, 8 * stride))
    found = devices.HOST.product(left * 1.0, (right * 1.0)[:, ::stride])
    np.testing.assert_array_equal(found, left @ right[:, ::stride])
