"""Arrays that are mapped from a file: a pass need not keep the pages that it has read."""

import mmap
from contextlib import suppress
from typing import Any

import numpy as np

# A smaller mapping is left resident, as mapping its pages again costs time.
LARGE_MAPPING = 2**28


def large_mapping(array: Any) -> mmap.mmap | None:
    """The large, shared mapping that holds `array`, if any. A copy-on-write one holds changes of its own."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return array.base if array.mode != "c" and len(array.base) > LARGE_MAPPING else None
        array = array.base
    return None


def release_pages(mapping: mmap.mmap | None) -> None:
    """Take a shared mapping's pages out of this process. The system's cache keeps them, changes included."""
    if mapping is not None and hasattr(mmap, "MADV_DONTNEED"):
        with suppress(OSError):  # Locked pages cannot be released.
            mapping.madvise(mmap.MADV_DONTNEED)
