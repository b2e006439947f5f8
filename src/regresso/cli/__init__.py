"""The `regresso` command."""

import gc
import os
import signal
import sys

from regresso.errors import RegressoError


def main() -> None:
    from regresso.cli.commands import app, notice

    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Leave as Ctrl-C does, taking any half-written file away.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="regresso")
    except RegressoError as error:
        notice(f"Error: {error}")
        sys.exit(2)
    except MemoryError:
        notice("Error: there is not enough memory. Use fewer rows or columns.")
        sys.exit(2)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    finally:
        gc.freeze()  # Collecting the libraries' objects on the way out takes a tenth of a second.
