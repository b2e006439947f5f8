"""Choosing the reader for a file or an object. Each reader is imported only when it is needed."""

import mmap
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from regresso.errors import DataError, suggest
from regresso.tables.memory import MemorySource
from regresso.tables.options import ReadOptions
from regresso.tables.source import Source, check_width

_GZIP, _PARQUET, _ZIP, _OLD_EXCEL = b"\x1f\x8b", b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_MAPPED_BYTES = 1 << 24


def _content(path: Path, label: str) -> bytes | mmap.mmap:
    try:
        with path.open("rb") as stream:
            if os.fstat(stream.fileno()).st_size < _MAPPED_BYTES:
                return stream.read()
            return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    except FileNotFoundError as error:
        beside = os.listdir(path.parent) if os.access(path.parent, os.R_OK) else []
        advice = suggest(path.name, beside)
        advice = advice if advice.startswith("Did") else "Check the path."
        raise DataError(f"Cannot read {label}: there is no such file. {advice}") from error
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot read {label}: {getattr(error, 'strerror', None) or error}.") from error


def _gunzip(content: bytes | mmap.mmap, label: str) -> bytes:
    import gzip
    import zlib

    try:
        return gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"Cannot read {label}: the gzip data are damaged or cut short.") from error


def _open_file(name: str, options: ReadOptions) -> Source:
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", name):
        raise DataError(f"Cannot read {name}: regresso reads only local files. Download it first.")
    path: Path | None = None
    if name == "-":
        label = "standard input"
        if sys.stdin is None or sys.stdin.isatty():
            raise DataError("Nothing is piped to standard input. Pipe a table in, or name a file.")
        content: bytes | mmap.mmap = sys.stdin.buffer.read()
    else:
        label, path = name, Path(os.path.expanduser(name)).absolute()
        content = _content(path, label)
    if content[:2] == _GZIP:
        content = _gunzip(content, label)
    # Polars maps a large file for itself. Anything else, a pipe included, is read only once.
    path = path if isinstance(content, mmap.mmap) else None

    if content[:4] in (_ZIP, _OLD_EXCEL):
        from regresso.tables.workbook import WorkbookSource

        return WorkbookSource(bytes(content), label, options)
    if content[:4] == _PARQUET and (content[-4:] == _PARQUET or name.lower().endswith(".parquet")):
        import polars as pl

        from regresso.tables.frames import FrameSource

        return FrameSource(pl.scan_parquet(path or bytes(content), glob=False), label, options)
    from regresso.tables.delimited import DelimitedSource

    return DelimitedSource(content, path, label, options)


def open_table(data: Any, options: ReadOptions = ReadOptions()) -> Source:  # noqa: B008 (it is frozen)
    """Open a local file (`-` is standard input), a frame, an Arrow table, a dictionary or an array."""
    if isinstance(data, str | os.PathLike):
        return _open_file(os.fsdecode(data), options)
    if isinstance(data, np.ndarray):
        return MemorySource.of_array(data, options)
    if isinstance(data, Mapping):
        return MemorySource(list(data.items()), options)
    if isinstance(data, list) and data and all(isinstance(record, Mapping) for record in data):
        names = dict.fromkeys(name for record in data for name in record)
        return MemorySource([(name, [record.get(name) for record in data]) for name in names], options)
    if hasattr(data, "iloc") and data.ndim == 2:
        check_width(data.shape[1], "the table")
        return MemorySource(list(data.items()), options)
    if hasattr(data, "column_names") and hasattr(data, "columns"):
        return MemorySource(list(zip(data.column_names, data.columns)), options)
    if hasattr(data, "collect_schema") or (hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema")):
        import polars as pl

        from regresso.tables.frames import FrameSource

        return FrameSource(
            data if isinstance(data, pl.LazyFrame) else pl.DataFrame(data), "the table", options
        )
    raise DataError(
        f"Cannot read a table from a {type(data).__name__}. Give a path, a Polars or pandas frame, "
        "an Arrow table, a dictionary of columns or a NumPy array."
    )
