"""Polars' threads do not survive a fork, and work that is given to them then waits for ever."""

import os
import sys
import threading
from functools import cache

from regresso.errors import RegressoError

PATIENCE_SECONDS = 3
_inherited = threading.Event()


def _note_fork() -> None:
    if "polars" in sys.modules:
        _inherited.set()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


@cache
def _answers(process: int) -> bool:
    import polars as pl

    trial = threading.Thread(target=lambda: pl.scan_csv(b"x\n1\n").collect(), daemon=True)
    trial.start()
    trial.join(PATIENCE_SECONDS)
    return not trial.is_alive()


def require_polars() -> None:
    if _inherited.is_set() and not _answers(os.getpid()):
        raise RegressoError(
            "Reading files or tidying text needs Polars, which cannot work in a process that was forked after "
            "using it. Start processes with `spawn` or `forkserver`, or use joblib."
        )
