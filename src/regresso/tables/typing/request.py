"""One column being read: what is wanted of it, and the errors for its bad cells."""

from collections.abc import Callable
from dataclasses import dataclass, field

from regresso.errors import DataError
from regresso.tables.options import ReadOptions
from regresso.tables.table import ColumnType, Kind
from regresso.tables.typing.labels import shown


@dataclass(frozen=True)
class Origin:
    """Where a column's cells come from.

    `label` and `locate(row)` name the table and a row in messages. `sample()` gives cells from all columns, which
    may show a decimal mark or an order of dates that this column does not. If the cells are only `part` of a
    column, notes give no counts or positions, which would be wrong for the whole.
    """

    label: str
    options: ReadOptions
    locate: Callable[[int], str]
    sample: Callable[[], list[str]]
    delimiter: str | None
    part: bool = False


@dataclass(frozen=True)
class Request:
    """What is wanted of one column. Typing it adds to `notes`.

    `kind` is None when the cells are to decide it. `known` is the column's type in training or, if `settled` is
    true, the type that was found for the whole column, of which these cells are a part. `declared` says that
    the source holds the column as categories.
    """

    name: str
    kind: Kind | None
    known: ColumnType | None
    origin: Origin
    settled: bool = False
    declared: bool = False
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

    def detection_limit(self, row: int, cell: object) -> DataError:
        return self.error(
            row,
            cell,
            "is not a number but a detection limit: the value is known only to lie beyond it. Put a number in its "
            "place, such as the limit or half of it. If the column holds classes, name it with --categorical.",
        )

    def infinite(self, row: int, cell: object) -> DataError:
        return self.error(
            row, cell, "is infinite. Correct the cell, or leave it empty to mark it as missing."
        )
