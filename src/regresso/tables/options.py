"""What a user can say about a file that the file does not say itself."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from regresso.errors import DataError, listing
from regresso.tables.table import DATE_ORDERS, DECIMAL_MARKS

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}


def _is_row(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0


@dataclass(frozen=True)
class ReadOptions:
    """`categorical` and `dates` name columns; `missing` lists further spellings of a missing cell.

    `sheet` is a name, or a position counted from 1. `header` is the row of the names, counted likewise, or "none".
    `skip` is a number of rows at the top, or a list of rows.
    """

    sheet: str | int | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    categorical: Sequence[str] = ()
    dates: Sequence[str] = ()
    missing: Sequence[str] = ()
    header: int | str | None = None
    skip: int | Sequence[int] = 0

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "ReadOptions":
        """The options in a function's spare keywords. Any other keyword is a mistake, and is refused."""
        for name in keywords:
            if name not in cls.__dataclass_fields__:
                raise TypeError(
                    f"There is no option `{name}`. Those for reading are {listing(cls.__dataclass_fields__)}."
                )
        return cls(**keywords)

    def __post_init__(self) -> None:
        for name in ("categorical", "dates", "missing"):
            given = getattr(self, name)
            if isinstance(given, str | int | float):
                given = [given]
            object.__setattr__(self, name, () if given is None else tuple(map(str, given)))
        if self.delimiter is not None:
            delimiter = _DELIMITER_NAMES.get(self.delimiter, self.delimiter)
            if len(delimiter.encode()) != 1 or delimiter in '"\r\n':
                raise DataError(f"--delimiter takes one ASCII character or `tab`, not `{delimiter}`.")
            object.__setattr__(self, "delimiter", delimiter)
        for flag, value, choices in (
            ("--decimal", self.decimal, DECIMAL_MARKS),
            ("--date-order", self.date_order, DATE_ORDERS),
        ):
            if value not in (None, *choices):
                raise DataError(f"{flag} takes one of {listing(choices)}, not `{value}`.")
        if both := sorted(set(self.categorical) & set(self.dates)):
            raise DataError(f"Both --categorical and --dates name {listing(both)}. Choose one.")
        self._check_layout()

    def _check_layout(self) -> None:
        if self.header is False or str(self.header).lower() == "none":
            object.__setattr__(self, "header", None if self.header is None else "none")
        elif not _is_row(self.header):
            raise DataError(f"--header takes a row, counted from 1, or `none`; not `{self.header}`.")
        rows = tuple(self.skip) if isinstance(self.skip, Iterable) else None
        if not all(map(_is_row, filter(None, [self.skip]) if rows is None else rows)):
            raise DataError(
                f"--skip takes a number of rows, or a list of rows counted from 1; not `{self.skip}`."
            )
        if self.header_row and self.skips(self.header_row):
            raise DataError(
                f"Row {self.header} is both the header and skipped. --header counts skipped rows too."
            )

    @property
    def header_row(self) -> int:
        """The row that the user named as the header, or 0."""
        return int(self.header) if isinstance(self.header, Integral) else 0

    def unskipped(self, rows: np.ndarray, first: int) -> np.ndarray:
        """For a single column, where an empty row is a missing value. `first` is the number of its row 0."""
        return rows[[not self.skips(first + row) for row in rows]] if self.skip else rows

    def skips(self, row: int) -> bool:
        """Whether the user asked to leave out this row, counted from 1."""
        return row in self.skip if isinstance(self.skip, Iterable) else row <= (self.skip or 0)

    @property
    def last_skipped(self) -> int:
        return max(self.skip, default=0) if isinstance(self.skip, Iterable) else self.skip or 0

    def refuse(self, label: str, *names: str) -> None:
        """For options that the table's format has no use for."""
        for name in names:
            if getattr(self, name):
                raise DataError(f"--{name} does not apply to {label}, whose format has no need of it.")
