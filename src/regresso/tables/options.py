"""What a user can say about a file that the file does not say itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from regresso.errors import DataError, listing
from regresso.tables.table import DATE_ORDERS, DECIMAL_MARKS

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}


@dataclass(frozen=True)
class ReadOptions:
    """`categorical` and `dates` name columns; `missing` lists further spellings of a missing cell.

    `sheet` is a name, or a position counted from 1.
    """

    sheet: str | int | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    categorical: Sequence[str] = ()
    dates: Sequence[str] = ()
    missing: Sequence[str] = ()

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
