import gc
import os
import sys
import tempfile
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path

import pytest
from threadpoolctl import threadpool_limits

# Idle OpenBLAS threads spin, and so take the core of the other test worker. It reads this as it loads.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

# The workers already fill the cores, so only these tests use threads: the solvers', and some of whole fits.
THREADED = (
    "bases/", "estimators/", "linalg/", "linear/", "local/", "runtime/", "tables/", "trees/", "validation/",
    "learners/structured/", "learners/test_wide.py", "learners/forecast/test_many_series.py",
    "model/test_by_group.py", "model/test_streaming.py",
)  # fmt: skip


def pytest_configure(config):
    """Where packages have no bytecode and none may be put beside them, the tests' processes share a scratch copy."""
    if sys.dont_write_bytecode and not Path(find_spec("sklearn").cached).exists():
        folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = folder.name


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the imports make lives to the end, so the garbage collector need never look through it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="module", autouse=True)
def _threads(request):
    import scipy.linalg  # noqa: F401  (Its BLAS can be limited only once it is loaded.)

    is_threaded = request.path.relative_to(Path(__file__).parent).as_posix().startswith(THREADED)
    with nullcontext() if is_threaded else threadpool_limits(1, "blas"):
        yield


@pytest.fixture
def rough_profiles(monkeypatch):
    """For tests that an ensemble can be drawn, whatever the picture shows: a tenth of the predictions."""
    monkeypatch.setattr("regresso.present.profiles.averaging.ROWS_WITHOUT_TERMS", 25)


@pytest.fixture
def small_limits(monkeypatch):
    from tests.long_tables import SMALL_LIMITS  # It loads NumPy, which must come after the setting above.

    for module, name, value in SMALL_LIMITS:
        monkeypatch.setattr(module, name, value)
