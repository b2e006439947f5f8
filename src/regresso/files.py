"""Writing a file so that a failure leaves the earlier one whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from regresso.errors import RegressoError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a stream whose bytes take the place of `path` only once all are on disk."""
    given = Path(path).expanduser()
    target = Path(os.path.realpath(given))
    draft = target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}.tmp")
    try:
        if given.exists() and not given.is_file():  # A pipe or device must be written, not replaced.
            with given.open("wb") as stream:
                yield stream
            return
        with draft.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    except OSError as error:
        raise RegressoError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        if draft.exists():
            draft.unlink()
