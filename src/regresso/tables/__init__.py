"""Files and frames to typed columns. Importing this package does not import Polars."""

from regresso.tables.options import ReadOptions
from regresso.tables.sources.opening import open_table
from regresso.tables.sources.scanning import scan
from regresso.tables.sources.source import MAX_COLUMNS, CellSource, Source
from regresso.tables.spellings import merge_spellings
from regresso.tables.table import Column, ColumnType, Kind, Table
from regresso.tables.typed_parts import Scan
from regresso.tables.typing.labels import level_key

__all__ = [
    "MAX_COLUMNS",
    "CellSource",
    "Column",
    "ColumnType",
    "Kind",
    "ReadOptions",
    "Scan",
    "Source",
    "Table",
    "level_key",
    "merge_spellings",
    "open_table",
    "scan",
]
