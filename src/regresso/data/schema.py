"""What a model remembers of its columns, and reading new rows against that."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from regresso.data.extent import extent_of
from regresso.records import Record, require
from regresso.runtime.threads import map_columns
from regresso.tables import Column, ColumnType, Table
from regresso.tables.typing.labels import level_finder

# Stands in `Inputs` for a level that the training rows did not have.
UNSEEN = -1.0


class ColumnSchema(Record, frozen=True):
    """A training column: the `levels` of text, or the `range` of numbers and dates; `gaps` if some were missing.

    Letter case may tell levels apart if they are `cased`. `spellings` are the other ways in which the training
    table wrote them, for the exports.
    """

    name: str
    type: ColumnType
    levels: tuple[str, ...] = ()
    range: tuple[float, float] | None = None
    gaps: bool = False
    cased: bool = False
    spellings: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require(self.type.kind == "text" or not self.levels, "a column of numbers has levels")

    @classmethod
    def of(cls, column: Column, column_type: ColumnType, extent: np.ndarray) -> "ColumnSchema":
        """From the `extent` of the usable rows. Other levels come from rows that the model must not tell of."""
        if column.kind == "text":
            levels = tuple(column.levels[code] for code in extent[extent >= 0].tolist())
            find = level_finder(levels, cased=True)
            spellings = tuple(sorted(text for text in column.spellings if find(text) >= 0))
            return cls(column.name, column_type, levels, None, len(levels) < len(extent), True, spellings)
        ends = extent[~np.isnan(extent)].astype(np.float64).tolist()
        if ends and column.kind == "number" and max(map(abs, ends)) > 1:
            column_type = replace(column_type, exceeds_one=True)
        elif ends and column.kind == "date" and not column_type.first_year:
            middle = 1970 + (ends[0] + ends[-1]) / 2 / 365.25
            column_type = replace(column_type, first_year=int(np.clip(middle - 50, 1, 9900)))
        return cls(
            column.name,
            column_type,
            range=(ends[0], ends[-1]) if ends else None,
            gaps=len(ends) < len(extent),
        )

    def extent(self) -> np.ndarray:
        """What `extent_of` would give for the column as `Inputs` holds it."""
        return np.array([*(self.range or range(len(self.levels))), *[np.nan] * self.gaps], dtype=np.float64)

    @cached_property
    def find(self) -> Callable[[str], int]:
        """From a label to its position among the levels, or -1."""
        return level_finder(self.levels, self.cased)

    def lookup(self, column: Column) -> np.ndarray | None:
        """For text, from the column's codes to positions among the remembered levels, as `Inputs` holds them."""
        if column.kind != "text":
            return None
        if column.levels == self.levels:
            return np.append(np.arange(len(self.levels)), np.nan)
        return np.array([*map(self.find, column.levels), np.nan])

    def numbers(self, column: Column) -> np.ndarray:
        lookup = self.lookup(column)
        return column.values if lookup is None else lookup[column.values]

    def label(self, value: float) -> str:
        if value != value:
            return "(missing)"
        if self.type.kind == "text":
            return self.levels[int(value)]
        if self.type.kind == "date":
            return str(np.datetime64(round(value * 86400), "s")).removesuffix("T00:00:00")
        if self.type.zero or 1e15 <= abs(value) < 2**53:
            return str(self.type.zero + round(value))
        return f"{value:.15g}"


def schemas_of(table: Table) -> list[ColumnSchema]:
    def of(column: Column) -> ColumnSchema:
        return ColumnSchema.of(
            column, table.types[column.name], extent_of(column.values, column.kind == "text")
        )

    return map_columns(of, table.columns.values(), table.n_rows)


def inputs_of(schemas: Sequence[ColumnSchema], table: Table) -> dict[str, np.ndarray]:
    return {column.name: column.numbers(table.columns[column.name]) for column in schemas}
