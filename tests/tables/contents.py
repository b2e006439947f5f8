"""Tables as plain Python values, to compare."""

from datetime import datetime
from pathlib import Path

from regresso.tables import Scan, merge_spellings, open_table

MESSY = Path(__file__).parent / "messy"
CLEAN = (MESSY / "clean.csv").read_text(encoding="utf-8")
HEADER, BODY = CLEAN.split("\n", 1)


def read_path(path):
    source = open_table(path)
    return source.read(source.names)


def merged(table, target):
    """The table as a fit sees it, with each word's spellings as one level."""
    return merge_spellings(Scan.of(table), target).table()


def cells(column):
    if column.kind == "text":
        return [column.levels[code] if code >= 0 else None for code in column.values]
    return [None if value != value else value for value in column.values.tolist()]


def contents(table):
    return {name: (column.kind, column.levels, cells(column)) for name, column in table.columns.items()}


def days(moment):
    return (datetime.fromisoformat(moment) - datetime(1970, 1, 1)).total_seconds() / 86_400


def one_column(texts, delimiter=","):
    """A file whose column `x` holds the texts."""
    return f"x{delimiter}row\n" + "".join(f'"{text}"{delimiter}{row}\n' for row, text in enumerate(texts))
