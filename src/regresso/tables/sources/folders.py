"""The files of a folder or a pattern, and the columns that folders such as `region=north` stand for."""

import glob
import os
import re
from pathlib import PurePath
from typing import TYPE_CHECKING
from urllib.parse import unquote

import numpy as np

from regresso.errors import DataError
from regresso.tables.sources.formats import NOT_DATA
from regresso.tables.sources.source import CellSource, Opener
from regresso.tables.typing.columns import Cells
from regresso.tables.typing.words import CodedText

if TYPE_CHECKING:
    import polars as pl

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def expand(name: str) -> list[str]:
    """The file of that name or else, in order of name, those in that folder or pattern that are not empty."""
    path = os.path.expanduser(name)
    if os.path.isdir(path):
        inside = glob.glob("**", root_dir=path, recursive=True)
        matches = [os.path.join(path, each) for each in inside if not NOT_DATA.search(each)]
        problem = "the folder holds no table"
    elif os.path.lexists(path) or not re.search(r"[*?\[]", name):
        return [name]
    else:
        matches = glob.glob(path, recursive=True)
        problem = "there is no such file, and none matches it as a pattern"
    if not (found := sorted(each for each in matches if os.path.isfile(each) and os.path.getsize(each))):
        raise DataError(f"Cannot read {name}: {problem}.")
    return found


def partition_of(name: str) -> dict[str, str]:
    """The columns that a file's path names, with their values."""
    pairs = (re.fullmatch(r"([^=]+)=(.*)", folder) for folder in PurePath(name).parts[:-1])
    return {unquote(pair[1]): unquote(pair[2]).replace(_NO_VALUE, "") for pair in pairs if pair}


class PartitionSource(CellSource):
    """One part of a file, followed by the columns of its `partition` that it does not hold itself."""

    def __init__(self, opener: Opener, partition: dict[str, str]) -> None:
        self._file = file = opener()
        self._added = {name: value for name, value in partition.items() if not file.find(name)}
        super().__init__(file.label, [*file.stored_names, *self._added], file.options)
        self.delimiter = file.delimiter

    def _cells(self, names: list[str], as_text: set[str]) -> tuple[list[Cells], int]:
        self._file._is_scoring = self._is_scoring
        own = [name for name in names if name not in self._added]
        columns, n_rows = self._file._cells(own, as_text)
        found = {
            name: Cells(CodedText([text], np.zeros(n_rows, np.intp))) for name, text in self._added.items()
        }
        found |= zip(own, columns)
        return [found[name] for name in names], n_rows

    def _output_frame(self) -> "pl.DataFrame":
        import polars as pl

        added = (pl.lit(text or None, pl.String).alias(name) for name, text in self._added.items())
        return self._file._output_frame().with_columns(added)

    def _locate(self, row: int) -> str:
        return self._file._locate(row)

    def _notes(self) -> list[str]:
        return self._file._notes()

    def _sample(self, columns: list[Cells]) -> list[str]:
        return self._file._sample(columns)
