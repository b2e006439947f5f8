"""Arrays set aside in a temporary file that has no name, so that nothing is left however the process ends."""

import mmap
import pickle
import tempfile
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from regresso.errors import RegressoError

# Each array starts on a cache line, which also satisfies the alignment of every dtype.
ALIGNMENT = 64
# Each mapping keeps a file open, and macOS allows a process 256. While this many are in use, values are copied.
MOST_MAPPINGS = 32
_mappings: "weakref.WeakSet[mmap.mmap]" = weakref.WeakSet()


def _round_up(number: int, multiple: int) -> int:
    return number + -number % multiple


class Spool:
    """One temporary file, to which values are appended."""

    def __init__(self) -> None:
        try:
            self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (closed with the spool)
        except OSError as error:
            raise _cannot_write(error) from error
        weakref.finalize(self, self.file.close)

    def put(self, value: Any) -> "Spooled":
        """Set a value aside. Only its arrays' bytes go to the file. What describes them stays in memory."""
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        # A mapping can start only at a multiple of the system's granularity.
        start = _round_up(self.file.tell(), mmap.ALLOCATIONGRANULARITY)
        places = []
        end = 0
        try:
            for buffer in buffers:
                unwritten = buffer.raw()
                offset = _round_up(end, ALIGNMENT)
                end = offset + len(unwritten)
                places.append(slice(offset, end))
                self.file.seek(start + offset)
                while unwritten:  # An unbuffered write may take only some of the bytes.
                    unwritten = unwritten[self.file.write(unwritten) :]
            self.file.truncate(start + end + 1)  # One spare byte, since an empty range cannot be mapped.
            self.file.seek(0, 2)
        except OSError as error:
            raise _cannot_write(error) from error
        return Spooled(self, pickled, start, end + 1, places)


def _cannot_write(error: OSError) -> RegressoError:
    return RegressoError(
        f"Cannot keep the table's numbers in a temporary file: {error.strerror or error}. "
        "Set TMPDIR to a folder with room for 8 bytes a cell."
    )


@dataclass(frozen=True)
class Spooled:
    """A handle to a value in a spool: its pickle without the arrays, and their `places` after `start`."""

    spool: Spool
    pickled: bytes
    start: int
    length: int
    places: list[slice]

    def load(self) -> Any:
        """The arrays are mapped and read-only, so they take memory only where, and while, they are used."""
        number = self.spool.file.fileno()
        mapping = mmap.mmap(number, self.length, offset=self.start, access=mmap.ACCESS_READ)
        if len(_mappings) < MOST_MAPPINGS:
            _mappings.add(mapping)
            content = memoryview(mapping)
        else:
            with mapping:
                content = np.frombuffer(mapping, np.uint8).copy().data.toreadonly()
        return pickle.loads(self.pickled, buffers=[content[place] for place in self.places])
