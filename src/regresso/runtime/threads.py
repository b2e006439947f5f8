"""One thread pool for the whole package, with BLAS held to one thread while it works."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from itertools import pairwise
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

# Below this many array cells, waking a thread costs more than it saves.
CELLS_PER_THREAD = 200_000
# On a square matrix up to this order, BLAS's threads gain little, and on a busy machine lose a lot.
THREADED_ORDER = 1200
# Up to this order the work is too brief to be worth the calls that limit those threads.
TINY_ORDER = 64
# OpenBLAS wakes its threads for a product of vectors that are longer than this.
QUIET_LENGTH = 10_000
# The threads of a pass may together hold square buffers of this many cells: 256 MB.
HELD_CELLS = 2**25


class _State:
    """The pool, and the limit on BLAS: how many `holders` have it, and the `blas_threads` to restore after them."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.local = threading.local()
        self.pool = ThreadPoolExecutor(os.cpu_count(), "regresso", initializer=self.mark_worker)
        self.holders = 0
        self.blas_threads: list[tuple[Any, int]] = []

    def mark_worker(self) -> None:
        self.local.is_worker = True


_state = _State()


def _restart_in_child() -> None:
    """A forked child has none of its parent's threads, so it needs a new pool and a new lock."""
    global _state
    if _state.holders:
        _restore_blas()
    _state = _State()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_in_child)


@lru_cache(maxsize=1)
def _find_blas(with_scipy: bool) -> list[Any]:
    """SciPy brings a second BLAS, so look again once it is loaded."""
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _blas_threads() -> list[tuple[Any, int]]:
    """Each BLAS library, with the number of threads that it has when we do not limit it."""
    if _state.holders:
        return _state.blas_threads
    return [(blas, blas.num_threads) for blas in _find_blas("scipy.linalg" in sys.modules)]


def _restore_blas() -> None:
    for blas, count in _state.blas_threads:
        blas.set_num_threads(count)


def _asked_threads() -> int:
    """The limit in the environment, for a BLAS that threadpoolctl cannot see, such as Apple's Accelerate."""
    limits = (
        os.environ.get(name, "").split(",")[0].strip()
        for name in ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
    )
    return min([os.cpu_count() or 1, *(int(limit) for limit in limits if limit.isdecimal() and int(limit))])


def worker_count() -> int:
    """As many threads as BLAS may use, so that OMP_NUM_THREADS, threadpoolctl and joblib limit us too."""
    if getattr(_state.local, "is_worker", False):
        return 1
    with _state.lock:
        return min((count for _, count in _blas_threads()), default=0) or _asked_threads()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread. The limit is process-wide, so the last holder to leave lifts it."""
    with _state.lock:
        if not _state.holders:
            _state.blas_threads = _blas_threads()
            for blas, _ in _state.blas_threads:
                blas.set_num_threads(1)
        _state.holders += 1
    try:
        yield
    finally:
        with _state.lock:
            _state.holders -= 1
            if not _state.holders:
                _restore_blas()


def blas_for_order(order: int) -> AbstractContextManager[None]:
    """A context for work on a square matrix of this order, which holds BLAS to one thread where that is quicker."""
    return serial_blas() if TINY_ORDER < order <= THREADED_ORDER else nullcontext()


def blas_for_vectors(length: int) -> AbstractContextManager[None]:
    """A context for brief products with vectors of this length.

    Once woken, BLAS's threads spin for a tenth of a second. That can halve the speed of what follows, as our pool
    and SciPy's own BLAS need the same cores.
    """
    return serial_blas() if length > QUIET_LENGTH else nullcontext()


def parallel_map(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`[work(item) for item in items]` on the pool. A call from inside a worker runs serially."""
    tasks = list(items)
    if len(tasks) < 2 or (workers := worker_count()) == 1:
        return [work(task) for task in tasks]
    results: list[Any] = [None] * len(tasks)
    waiting = list(enumerate(tasks))[::-1]

    def drain() -> None:
        while True:
            try:
                position, task = waiting.pop()
            except IndexError:
                return
            try:
                results[position] = work(task)
            except BaseException:
                waiting.clear()
                raise

    with serial_blas():
        futures = [_state.pool.submit(drain) for _ in range(min(workers, len(tasks)))]
        try:
            wait(futures)
        finally:
            waiting.clear()  # On Ctrl-C, start nothing more.
    for future in futures:
        future.result()
    return results


def spans(length: int, cells_per_item: float, order: int = 0, dense: bool = True) -> list[slice]:
    """Split `range(length)` into one slice per thread that the work is worth.

    Give an `order` if each thread will hold two square matrices of it. When those would take too much memory,
    `dense` work gets a single slice, so that BLAS does the threading, and other work gets fewer slices.
    """
    worth = min(length, int(length * cells_per_item / CELLS_PER_THREAD))
    count = min(worth, worker_count()) if worth > 1 else 1
    if order and count > (room := HELD_CELLS // (2 * order**2)):
        count = 1 if dense else max(room, min(count, 2))
    return [slice(*ends) for ends in pairwise(length * i // count for i in range(count + 1))]


def pieces(span: slice, size: int) -> Iterator[slice]:
    """`span` in consecutive slices of at most `size`."""
    return (slice(start, min(start + size, span.stop)) for start in range(span.start, span.stop, size))


def map_pieces(
    work: Callable[[slice], Result], length: int, size: int, cells_per_item: float
) -> list[Result]:
    """`work` on every piece of `range(length)`, in order, threaded where that pays."""
    parts = parallel_map(
        lambda span: [work(piece) for piece in pieces(span, size)], spans(length, cells_per_item)
    )
    return [result for part in parts for result in part]


def map_columns(work: Callable[[Item], Result], columns: Iterable[Item], n_rows: int) -> list[Result]:
    """`work` on each column, threaded if they are long."""
    return parallel_map(work, columns) if n_rows > CELLS_PER_THREAD else [work(column) for column in columns]
