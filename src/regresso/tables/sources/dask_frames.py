"""Dask frames and arrays, whose partitions are opened wherever Dask computes them."""

from functools import partial
from typing import Any

import dask

from regresso.errors import DataError
from regresso.tables.options import ReadOptions
from regresso.tables.sources.memory import MemorySource
from regresso.tables.sources.parted import PartedSource
from regresso.tables.sources.source import Opener


def _opener(partition: Any, at: int, options: ReadOptions) -> Opener:
    if hasattr(partition, "iloc"):
        source = MemorySource(list(partition.items()), options)
    else:
        source = MemorySource.of_array(partition, options)
    source.label = f"partition {at} of the table"
    return lambda: source


def open_collection(data: Any, options: ReadOptions) -> PartedSource:
    if data.ndim != 2:
        raise DataError(
            "A table needs rows and columns, but this Dask collection has one dimension or over two."
        )
    is_frame = hasattr(data, "columns")
    labels = (
        {str(name): name for name in data.columns} if is_frame else {f"x{i}": i for i in range(data.shape[1])}
    )

    def parts(names: list[str]) -> list[Any]:
        blocks = (
            data[[labels[n] for n in names]].to_delayed()
            if is_frame
            else data.rechunk({1: -1}).to_delayed().ravel()
        )
        return [
            dask.delayed(partial(_opener, at=at, options=options), pure=False)(b)
            for at, b in enumerate(blocks)
        ]

    return PartedSource(
        "the table", [str(name) for name in data.columns] if is_frame else list(labels), options, parts
    )
