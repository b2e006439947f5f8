"""One column being read: what is wanted of it, and how to speak of its cells."""

from collections.abc import Callable
from dataclasses import dataclass, field

from regresso.errors import DataError
from regresso.tables.options import ReadOptions
from regresso.tables.table import ColumnType, Kind
from regresso.tables.typing.labels import shown


@dataclass(frozen=True)
class Origin:
    """Where cells come from. `sample` gives text from all columns, which may settle one column's doubt.

    If they are only `part` of a column, a note neither counts nor places them.
    """

    label: str
    options: ReadOptions
    locate: Callable[[int], str]
    sample: Callable[[], list[str]]
    delimiter: str | None
    part: bool = False


@dataclass(frozen=True)
class Request:
    """`kind` is None when the cells are to decide it; `known` is the column's type in training.

    If it is `settled`, it is instead the type that the whole column has, of which these cells are a part.
    """

    name: str
    kind: Kind | None
    known: ColumnType | None
    origin: Origin
    settled: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def missing(self) -> tuple[str, ...]:
        """The user's own spellings of a missing cell, given now or in training."""
        remembered = self.known.missing if self.known else ()
        return tuple(sorted({text.strip().lower() for text in (*self.origin.options.missing, *remembered)}))

    def error(self, row: int, cell: object, problem: str) -> DataError:
        place = f"{self.origin.label}, {self.origin.locate(row)}, column {shown(self.name)}"
        return DataError(f"In {place}: {shown(cell)} {problem}")

    def bad_cell(self, row: int, cell: object, kind: Kind, detail: str = "") -> DataError:
        """The error for a cell that is not the number or date that its column needs."""
        remedy = "Correct the cell, or name it with --missing if it stands for no value."
        if self.known and not self.settled:
            problem = f"is not a {kind}{detail}, and the model was fitted on {kind}s here. {remedy}"
        elif self.kind == "number" and not self.settled:
            problem = f"is not a number{detail}, so the column is not numeric, as it must be. {remedy}"
        elif self.kind == "date":
            problem = f"is not a date{detail}. {remedy}"
        else:
            problem = f"is not a {kind}{detail}, unlike other cells of the column. {remedy}"
            problem += " If the column holds labels, name it with --categorical."
        return self.error(row, cell, problem)

    def infinite(self, row: int, cell: object) -> DataError:
        return self.error(
            row, cell, "is infinite. Correct the cell, or leave it empty to mark it as missing."
        )
