"""What a model remembers of its columns, and reading new rows against that."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from regresso.data.extent import extent_of
from regresso.records import Record, require
from regresso.runtime.threads import map_columns
from regresso.tables import Column, ColumnType, Table, level_key

# Stands in `Inputs` for a level that the training rows did not have.
UNSEEN = -1.0


class ColumnSchema(Record, frozen=True):
    """A training column: the `levels` of text, or the `range` of numbers and dates; `gaps` if some were missing."""

    name: str
    type: ColumnType
    levels: tuple[str, ...] = ()
    range: tuple[float, float] | None = None
    gaps: bool = False

    def __post_init__(self) -> None:
        require(self.type.kind == "text" or not self.levels, "a column of numbers has levels")

    @classmethod
    def of(cls, column: Column, column_type: ColumnType, extent: np.ndarray) -> "ColumnSchema":
        """From the `extent` of the usable rows. Other levels come from rows that the model must not tell of."""
        if column.kind == "text":
            levels = tuple(column.levels[code] for code in extent[extent >= 0].tolist())
            return cls(column.name, column_type, levels, gaps=len(levels) < len(extent))
        ends = extent[~np.isnan(extent)].astype(np.float64).tolist()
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
    def _places(self) -> dict[str, float]:
        return {level_key(level): float(at) for at, level in enumerate(self.levels)}

    def lookup(self, column: Column) -> np.ndarray | None:
        """For text, from the column's codes to positions among the remembered levels, as `Inputs` holds them."""
        if column.kind != "text":
            return None
        if column.levels == self.levels:
            return np.append(np.arange(len(self.levels)), np.nan)
        return np.array([*(self._places.get(level_key(level), UNSEEN) for level in column.levels), np.nan])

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
        return f"{value:.15g}"


def schemas_of(table: Table) -> list[ColumnSchema]:
    def of(column: Column) -> ColumnSchema:
        return ColumnSchema.of(
            column, table.types[column.name], extent_of(column.values, column.kind == "text")
        )

    return map_columns(of, table.columns.values(), table.n_rows)


def inputs_of(schemas: Sequence[ColumnSchema], table: Table) -> dict[str, np.ndarray]:
    return {column.name: column.numbers(table.columns[column.name]) for column in schemas}
