"""Choosing the reader for a file or an object. Each reader is imported only when it is needed."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from regresso.errors import DataError
from regresso.runtime.parts import is_dask
from regresso.tables.options import ReadOptions
from regresso.tables.sources.memory import MemorySource
from regresso.tables.sources.paths import open_files
from regresso.tables.sources.source import Source, check_width


def file_names(data: Any) -> list[str] | None:
    """The paths and patterns that `data` is, or None if it is a table in itself."""
    given = data if isinstance(data, list | tuple) else [data]
    if given and all(isinstance(name, str | os.PathLike) for name in given):
        return [os.fsdecode(name) for name in given]
    return None


def for_workers(data: Any) -> Any:
    """`data` with its paths made absolute, since a worker may run in another folder."""
    if not (names := file_names(data)):
        return data
    if "-" in names:
        raise DataError("Workers cannot read standard input. Name a file that they can all reach.")
    return [name if "://" in name else os.path.abspath(os.path.expanduser(name)) for name in names]


def open_table(data: Any, options: ReadOptions = ReadOptions()) -> Source:  # noqa: B008 (it is frozen)
    """Open local files or folders (`-` is standard input), a frame, an Arrow table, a dictionary or an array."""
    if names := file_names(data):
        return open_files(names, options)
    options.refuse("a table in memory", "header", "skip")
    if isinstance(data, np.ndarray):
        return MemorySource.of_array(data, options)
    if isinstance(data, Mapping):
        return MemorySource(list(data.items()), options)
    if isinstance(data, list) and data and all(isinstance(record, Mapping) for record in data):
        return MemorySource.of_records(data, options)
    if is_dask(data):
        from regresso.tables.sources.dask_frames import open_collection

        return open_collection(data, options)
    # Frames are known by their attributes, so that no library is imported only to ask about a type.
    if hasattr(data, "iloc") and data.ndim == 2:  # pandas
        check_width(data.shape[1], "the table")
        return MemorySource(list(data.items()), options)
    if hasattr(data, "column_names") and hasattr(data, "columns"):  # Arrow
        return MemorySource(list(zip(data.column_names, data.columns)), options)
    if hasattr(data, "collect_schema") or (hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema")):
        import polars as pl

        from regresso.tables.sources.frames import FrameSource, open_lazy

        if isinstance(data, pl.LazyFrame):
            return open_lazy(data, options)
        return FrameSource(pl.DataFrame(data), "the table", options)
    raise DataError(
        f"Cannot read a table from a {type(data).__name__}. Give a path, a Polars, pandas or Dask frame, "
        "an Arrow table, a dictionary of columns or a NumPy array."
    )
