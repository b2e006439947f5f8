"""Turning a hang into an error: Polars' threads do not survive a fork, and work given to them waits for ever."""

import os
import sys
import threading
from functools import cache

from regresso.errors import RegressoError

# A working Polars reads one cell far sooner than this, even on a busy machine.
PATIENCE_SECONDS = 3
# Set in a child process whose parent had loaded Polars.
_inherited = threading.Event()


def _note_fork() -> None:
    if "polars" in sys.modules:
        _inherited.set()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


@cache
def _polars_responds(process: int) -> bool:
    """Whether Polars can still read a tiny file. The `process` id makes a later fork ask again."""
    import polars as pl

    trial = threading.Thread(target=lambda: pl.scan_csv(b"x\n1\n").collect(), daemon=True)
    trial.start()
    trial.join(PATIENCE_SECONDS)
    return not trial.is_alive()


def require_polars() -> None:
    """Call this before using Polars. It costs nothing unless the process was forked with Polars loaded."""
    if _inherited.is_set() and not _polars_responds(os.getpid()):
        raise RegressoError(
            "Reading files or tidying text needs Polars, which cannot work in a process that was forked after "
            "using it. Start processes with `spawn` or `forkserver`, or use joblib."
        )
