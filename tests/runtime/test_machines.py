"""Other people's machines: a kernel cache that cannot be used, and a BLAS that cannot be seen."""

import errno
import os
import runpy

import pytest
from numba.core.caching import IndexDataCacheFile

from regresso.runtime import jit, threads


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Defines a kernel afresh, as a new process would. Its cache lies beside it."""
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    (tmp_path / "twice.py").write_text(
        "from regresso.runtime.jit import kernel\n@kernel\ndef twice(x): return 2 * x\n"
    )
    return lambda: runpy.run_path(str(tmp_path / "twice.py"), run_name="__main__")["twice"]


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_damaged_cache_is_replaced(tmp_path, load, pattern):
    load()(1)
    (damaged,) = tmp_path.rglob(pattern)
    damaged.write_bytes(damaged.read_bytes()[:40])
    assert load()(4) == 8
    again = load()
    assert again(5) == 10 and sum(again.stats.cache_hits.values()) == 1


def test_an_edit_to_any_file_in_a_kernels_folder_renews_the_cache(tmp_path, load):
    (folder := tmp_path / "kernels").mkdir()
    source = (tmp_path / "twice.py").rename(folder / "twice.py")
    for sibling, hits in (("a = 1", 0), ("a = 1", 1), ("a = 2", 0)):
        (folder / "sibling.py").write_text(sibling)
        jit._digest.cache_clear()
        twice = runpy.run_path(str(source), run_name="__main__")["twice"]
        assert twice(2) == 4 and sum(twice.stats.cache_hits.values()) == hits


def test_a_full_cache_is_passed_over(load, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", fail)
    assert load()(4) == 8


@pytest.mark.parametrize(("asked", "count"), [("1", 1), ("3,1", 3), ("", 8), ("99", 8)])
def test_the_environment_limits_threads_where_no_blas_is_seen(monkeypatch, asked, count):
    monkeypatch.setattr(threads, "_find_blas", lambda with_scipy: [])
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.delenv("VECLIB_MAXIMUM_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert threads.worker_count() == count
