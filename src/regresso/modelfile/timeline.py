"""When a table's rows fall and which series they belong to, so that a model can make the rows that come next."""

import numpy as np

from regresso.data.schema import ColumnSchema
from regresso.records import Record, require
from regresso.terms.expression import CALENDAR, YEAR

SECONDS = 86_400


def month_numbers(days: np.ndarray) -> np.ndarray:
    """Months since January 1970."""
    return np.floor(days).astype(np.int64).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)


def _first_days(months: np.ndarray) -> np.ndarray:
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(np.float64)


class Grid(Record, frozen=True):
    """Evenly spaced times, numbered from 0 at the `last`. They are a `step` apart, or else so many `months`.

    Monthly times fall so many `days_in` to their month, or on its last day if it is shorter. If the rows keep to some
    `weekdays`, `seconds` of the day or `open_months` of the year, those are listed. Rows are `binned` if they lie
    anywhere in a step.
    """

    last: float
    step: float
    months: int = 0
    days_in: float = 0.0
    weekdays: tuple[int, ...] = ()
    seconds: tuple[int, ...] = ()
    binned: bool = False
    open_months: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        require(self.step > 0 and self.months >= 0 and self.days_in >= 0, "the grid of times has no step")

    @classmethod
    def monthly(cls, last: float, months: int, days_in: float, binned: bool = False) -> "Grid":
        return cls(last, months * YEAR / 12, months, days_in, binned=binned)

    def numbers(self, times: np.ndarray) -> np.ndarray:
        """The number of the step in which each time lies."""
        if self.months:
            return (month_numbers(times) - month_numbers(np.array(self.last))) // self.months
        return np.floor((times - self.last) / self.step + (1e-6 if self.binned else 0.5)).astype(np.int64)

    def times(self, numbers: np.ndarray) -> np.ndarray:
        if not self.months:
            return self.last + self.step * numbers
        months = month_numbers(np.array(self.last)) + self.months * numbers
        return np.minimum(_first_days(months) + self.days_in, _first_days(months + 1) - 1 + self.days_in % 1)

    def is_open(self, days: np.ndarray) -> np.ndarray:
        """Which of these times fall on the listed weekdays, seconds and months."""
        seconds, found = np.rint(days * SECONDS), np.ones(len(days), dtype=bool)
        if self.open_months:
            found &= np.isin(month_numbers(days) % 12, self.open_months)
        if self.weekdays:
            found &= np.isin(CALENDAR["weekday"](seconds / SECONDS), self.weekdays)
        return found & np.isin(seconds % SECONDS, self.seconds) if self.seconds else found


class Timeline(Record, frozen=True):
    """For each of the `columns`, `series` has every series' value as `Inputs` holds it, or None if it is missing.

    The first so many columns are the `keys`, which tell the series apart. The others never change within one.
    """

    time: ColumnSchema
    grid: Grid
    columns: tuple[ColumnSchema, ...]
    keys: int
    series: tuple[tuple[float | None, ...], ...]

    def __post_init__(self) -> None:
        is_whole = len(self.series) == len(self.columns) and len(set(map(len, self.series))) <= 1
        require(is_whole and 0 <= self.keys <= len(self.columns), "the table of series is ragged")
        for column, values in zip(self.columns, self.values().values()):
            is_known = np.isin(values, np.arange(len(column.levels))) | np.isnan(values)
            require(not column.levels or is_known.all(), "a series has no label")

    def values(self) -> dict[str, np.ndarray]:
        return {
            column.name: np.array(own, dtype=np.float64) for column, own in zip(self.columns, self.series)
        }

    @property
    def count(self) -> int:
        """Of the series."""
        return len(self.series[0]) if self.series else 1

    def with_key(self, column: ColumnSchema, value: float) -> "Timeline":
        """With a new first key, which has this one value."""
        series = (value,) * self.count, *self.series
        return Timeline(self.time, self.grid, (column, *self.columns), self.keys + 1, series)
