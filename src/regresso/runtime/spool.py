"""Arrays set aside in a temporary file that has no name, so that nothing is left however the process ends."""

import mmap
import pickle
import tempfile
import weakref
from dataclasses import dataclass
from typing import Any

from regresso.errors import RegressoError

ALIGNMENT = 64


class Spool:
    def __init__(self) -> None:
        try:
            self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (closed with the spool)
        except OSError as error:
            raise _cannot_write(error) from error
        weakref.finalize(self, self.file.close)

    def put(self, value: Any) -> "Spooled":
        """Only the arrays' bytes go to the file. What describes them stays in memory."""
        buffers: list[pickle.PickleBuffer] = []
        outline = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        start = self.file.tell() + -self.file.tell() % mmap.ALLOCATIONGRANULARITY
        places, end = [], 0
        try:
            for buffer in buffers:
                left, end = buffer.raw(), end + -end % ALIGNMENT
                places.append(slice(end, end + len(left)))
                self.file.seek(start + end)
                end += len(left)
                while left:
                    left = left[self.file.write(left) :]
            self.file.truncate(start + end + 1)  # Nothing empty can be mapped.
            self.file.seek(0, 2)
        except OSError as error:
            raise _cannot_write(error) from error
        return Spooled(self, outline, start, end + 1, places)


def _cannot_write(error: OSError) -> RegressoError:
    return RegressoError(
        f"Cannot keep the table's numbers in a temporary file: {error.strerror or error}. "
        "Set TMPDIR to a folder with room for 8 bytes a cell."
    )


@dataclass(frozen=True)
class Spooled:
    spool: Spool
    outline: bytes
    start: int
    length: int
    places: list[slice]

    def load(self) -> Any:
        """The arrays are mapped and read-only, so they take memory only where, and while, they are used."""
        number = self.spool.file.fileno()
        mapped = memoryview(mmap.mmap(number, self.length, offset=self.start, access=mmap.ACCESS_READ))
        return pickle.loads(self.outline, buffers=[mapped[place] for place in self.places])
