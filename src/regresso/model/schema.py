"""What a model remembers of its columns, and reading new rows against that."""

from collections.abc import Sequence

import numpy as np

from regresso.linalg.threads import map_columns
from regresso.records import Record, require
from regresso.tables import Column, ColumnType, Table, level_key

UNSEEN = -1.0


class Known(Record, frozen=True):
    """A training column: the `levels` of text, or the `range` of numbers and dates; `gaps` if some were missing."""

    name: str
    type: ColumnType
    levels: tuple[str, ...] = ()
    range: tuple[float, float] | None = None
    gaps: bool = False

    def __post_init__(self) -> None:
        require(self.type.kind == "text" or not self.levels, "a column of numbers has levels")

    @classmethod
    def of(cls, column: Column, column_type: ColumnType) -> "Known":
        """Only the levels that occur are kept: others came from rows that the model must not tell of."""
        if column.kind == "text":
            counts = np.bincount(column.values + 1, minlength=len(column.levels) + 1)
            levels = tuple(level for level, count in zip(column.levels, counts[1:]) if count)
            return cls(column.name, column_type, levels, gaps=bool(counts[0]))
        values = np.ascontiguousarray(column.values)
        low, high = float(values.min()), float(values.max())
        if gaps := low != low:
            low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
        return cls(column.name, column_type, range=(low, high) if low == low else None, gaps=gaps)

    def numbers(self, column: Column) -> np.ndarray:
        """The column as `Inputs` holds it. Text becomes positions among the remembered levels."""
        if column.kind != "text":
            return column.values
        places = {level_key(level): float(at) for at, level in enumerate(self.levels)}
        return np.array([*(places.get(level_key(level), UNSEEN) for level in column.levels), np.nan])[
            column.values
        ]

    def label(self, value: float) -> str:
        if value != value:
            return "(missing)"
        if self.type.kind == "text":
            return self.levels[int(value)]
        if self.type.kind == "date":
            return str(np.datetime64(round(value * 86400), "s")).removesuffix("T00:00:00")
        return f"{value:.15g}"


def known_columns(table: Table, names: list[str]) -> list[Known]:
    return map_columns(lambda name: Known.of(table.columns[name], table.types[name]), names, table.n_rows)


def inputs_of(known: Sequence[Known], table: Table) -> dict[str, np.ndarray]:
    return {column.name: column.numbers(table.columns[column.name]) for column in known}
