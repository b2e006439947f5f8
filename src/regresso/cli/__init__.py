"""The `regresso` command."""

import errno
import gc
import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from regresso.errors import RegressoError


class _ReaderLeft(Exception):
    """The reader of a pipe, such as `head`, has seen enough."""


class _Output(io.RawIOBase):
    """Standard output, whose failures are told from those of other files."""

    def __init__(self, stream: Any) -> None:
        self._stream = getattr(stream, "raw", stream)
        self._has_failed = False

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        try:
            return len(content) if self._has_failed else self._stream.write(content)
        except OSError as error:
            self._has_failed = True
            if error.errno == errno.EPIPE or (error.errno == errno.EINVAL and sys.platform == "win32"):
                raise _ReaderLeft from error
            raise RegressoError(f"Cannot write to standard output: {error.strerror or error}.") from error


@contextmanager
def _checked_output() -> Iterator[None]:
    """Unbuffered output may drop the end of a write without a word, and buffered output fails only at exit."""
    if sys.stdout.isatty():
        yield
        return
    buffer = io.BufferedWriter(_Output(sys.stdout.buffer))
    with io.TextIOWrapper(buffer, sys.stdout.encoding, sys.stdout.errors) as stream, redirect_stdout(stream):
        yield


def main() -> None:
    # Imports make many lasting objects, which at the usual threshold are searched again and again for garbage.
    gc.set_threshold(100_000)
    # OpenBLAS's idle threads spin for 2**28 cycles, on cores that our own threads need. This is about 2 ms.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "22")
    from regresso.cli.commands import app, notice

    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Leave as Ctrl-C does, taking any half-written file away.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with _checked_output():
            # On Windows, Typer would match the `*` of a formula or a pattern against the folder's files.
            app(prog_name="regresso", windows_expand_args=False)
    except RegressoError as error:
        notice(f"Error: {error}")
        sys.exit(2)
    except MemoryError:
        notice("Error: there is not enough memory. Use fewer rows or columns.")
        sys.exit(2)
    except _ReaderLeft:
        pass
    finally:
        gc.freeze()  # Collecting the libraries' objects on the way out takes a tenth of a second.
