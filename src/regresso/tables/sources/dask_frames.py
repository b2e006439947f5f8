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
    names = [str(name) for name in data.columns] if is_frame else [f"x{j}" for j in range(data.shape[1])]

    def parts(wanted: list[str]) -> list[Any]:
        if is_frame:
            labels = dict(zip(names, data.columns))  # A frame's labels need not be strings.
            partitions = data[[labels[name] for name in wanted]].to_delayed()
        else:
            partitions = data.rechunk({1: -1}).to_delayed().ravel()  # Each block must hold whole rows.
        return [
            dask.delayed(partial(_opener, at=at, options=options), pure=False)(partition)
            for at, partition in enumerate(partitions)
        ]

    return PartedSource("the table", names, options, parts)
