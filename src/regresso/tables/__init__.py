"""Files and frames to typed columns. Importing this package does not import Polars."""

from regresso.tables.labels import level_key
from regresso.tables.opening import open_table
from regresso.tables.options import ReadOptions
from regresso.tables.scanning import Scan, scan
from regresso.tables.source import MAX_COLUMNS, CellSource, Source
from regresso.tables.table import Column, ColumnType, Kind, Table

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
    "open_table",
    "scan",
]
