"""Telling whoever listens how far long work has come."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, float | None], None]
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def report(step: str, share: float | None = None) -> None:
    """`share` of the step is done; None if that cannot be known."""
    if listener := _listener.get():
        listener(step, share)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
