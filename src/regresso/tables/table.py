"""Typed columns: what every reader produces and every model consumes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from regresso.errors import DataError

Kind = Literal["number", "date", "text"]
# Excel holds a date as a serial number of days. This is the serial of 1970-01-01.
EXCEL_1970 = 25_569
# The serials of 1927 to 2119. A number in this range cannot be mistaken for a year.
LIKELY_SERIALS = (10_000, 80_000)
# A column's levels are all held in memory, however long the table, so their number is bounded.
MOST_LEVELS = 1_000_000
# Codes are padded to `digits`, so a damaged model file must not be able to ask for a huge width.
_MOST_DIGITS = 99
DECIMAL_MARKS = (".", ",")
DATE_ORDERS = ("dmy", "mdy", "ymd")
# The units of durations, which are all held as days. The last two say how a cell such as `25:30` is meant.
CLOCK_UNITS = CLOCK, HOURS_MINUTES, MINUTES_SECONDS = "h:mm:ss", "h:mm", "m:ss"
# Two-digit years start here for a model that does not remember their century, as in POSIX.
POSIX_FIRST_YEAR = 1969
# A float64 holds every whole number below this.
EXACT_INTEGERS = 2**53


@dataclass(frozen=True)
class ColumnType:
    """What a model remembers of a column, so that a file of one row reads as the training file did.

    `ColumnType(**json.loads(json.dumps(asdict(column_type))))` gives it back. `decimal` and `date_order`
    count only where a new file cannot tell, and `dotted` dates are those like 31.01.2024. `digits` is the
    width of zero-padded codes; `keeps_na` says that `NA` is a level, as it is among country codes;
    `serials` marks numbers that could all be Excel dates; `missing` holds the user's own spellings
    of a missing cell.

    Dates are on the clocks of their `zone`, and two-digit years fall in the century from `first_year`. Numbers are
    counted from `zero`; `thousands` says that they were written with a mark for those, and `exceeds_one` that they
    are too large to be shares.
    """

    kind: Kind
    decimal: str | None = None
    date_order: str | None = None
    dotted: bool = False
    unit: str = ""
    digits: int = 0
    keeps_na: bool = False
    serials: bool = False
    missing: tuple[str, ...] = ()
    zone: str = ""
    first_year: int | None = None
    zero: int = 0
    thousands: bool = False
    exceeds_one: bool = False

    def __post_init__(self) -> None:
        if not (
            self.kind in ("number", "date", "text")
            and self.decimal in (None, *DECIMAL_MARKS)
            and self.date_order in (None, *DATE_ORDERS)
            and type(self.digits) is int
            and 0 <= self.digits <= _MOST_DIGITS
            and all(isinstance(flag, bool) for flag in (self.dotted, self.keeps_na, self.serials))
            and type(self.zero) is int
            and abs(self.zero) < (2**127 if self.kind == "number" else 1)
            and (self.first_year is None or self.first_year in range(10_000))
            and isinstance(self.missing, list | tuple)
            and all(isinstance(text, str) for text in (self.unit, self.zone, *self.missing))
        ):
            raise DataError("A column's type holds a value that regresso does not know.")
        object.__setattr__(self, "missing", tuple(self.missing))


@dataclass(frozen=True)
class Column:
    """Numbers, and dates as days since 1970 on local clocks, are numeric with NaN for a missing cell.

    Text is int32 positions in `levels`, with -1 for a missing cell. `values` may be a view of the
    caller's array, so it is never written to. If the source declares `categories`, they are given in their order,
    or are empty if they have none. `spellings` are the other ways in which cells wrote the levels.
    """

    name: str
    kind: Kind
    values: np.ndarray
    levels: tuple[str, ...] = ()
    categories: tuple[str, ...] | None = None
    spellings: frozenset[str] = frozenset()

    def missing(self) -> np.ndarray:
        return self.values < 0 if self.kind == "text" else np.isnan(self.values)

    def take(self, rows: np.ndarray | slice) -> "Column":
        return replace(self, values=self.values[rows])


def require_few_levels(name: str, count: float) -> None:
    if count > MOST_LEVELS:
        raise DataError(f"`{name}` has more levels than the limit, {MOST_LEVELS:,}. Drop it or merge levels.")


def row_number(row: int) -> str:
    return f"row {row + 1}"


@dataclass(frozen=True)
class Table:
    """Typed columns of one length, by name.

    `source` is what messages call the table, and `locate(row)` is what they call a row, such as `line 7`.
    `notes` tell the user what reading skipped or assumed.
    """

    columns: dict[str, Column]
    n_rows: int
    source: str = "the table"
    notes: tuple[str, ...] = ()
    locate: Callable[[int], str] = row_number
    types: dict[str, ColumnType] = field(default_factory=dict)

    def take(self, rows: np.ndarray) -> "Table":
        """The rows at the given positions."""
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return replace(
            self, columns=columns, n_rows=len(rows), locate=lambda row: self.locate(int(rows[row]))
        )
