"""Typed columns: what every reader produces and every model consumes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

Kind = Literal["number", "date", "text"]


@dataclass(frozen=True)
class Column:
    """Numbers, and dates as days since 1970, are numeric with NaN for a missing cell.

    Text is int32 positions in `levels`, with -1 for a missing cell. `values` may be a view of the
    caller's array, so it is never written to.
    """

    name: str
    kind: Kind
    values: np.ndarray
    levels: tuple[str, ...] = ()

    def missing(self) -> np.ndarray:
        return self.values < 0 if self.kind == "text" else np.isnan(self.values)

    def take(self, rows: np.ndarray | slice) -> "Column":
        return replace(self, values=self.values[rows])


def _row_number(row: int) -> str:
    return f"row {row + 1}"


@dataclass(frozen=True)
class Table:
    """`locate` words a row's position for a message; `notes` say what reading did to the data."""

    columns: dict[str, Column]
    n_rows: int
    source: str = "the table"
    notes: tuple[str, ...] = ()
    locate: Callable[[int], str] = _row_number

    def take(self, rows: np.ndarray) -> "Table":
        """The rows at the given positions."""
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return replace(self, columns=columns, n_rows=len(rows), locate=lambda row: self.locate(int(rows[row])))
