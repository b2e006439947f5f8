"""When a table's rows fall and which series they belong to, so that a model can make the rows that come next."""

from functools import cached_property
from typing import Literal

import numpy as np
from msgspec.structs import replace

from regresso.data.schema import ColumnSchema
from regresso.records import Record, require
from regresso.tables.zones import offsets_at
from regresso.terms.expression import CALENDAR, YEAR

SECONDS = 86_400


def month_numbers(days: np.ndarray) -> np.ndarray:
    """Months since January 1970."""
    return np.floor(days).astype(np.int64).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)


def _first_days(months: np.ndarray) -> np.ndarray:
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(np.float64)


def in_utc(days: np.ndarray, zone: str) -> tuple[np.ndarray, np.ndarray]:
    """The first and last moments at which the zone's clocks show these times. A time that they skip moves forward."""
    seconds = np.rint(days * SECONDS)
    before, after = (offsets_at(seconds + side * SECONDS, zone) for side in (-1, 1))
    is_before, is_after = (offsets_at(seconds - own, zone) == own for own in (before, after))
    first, last = np.where(is_after & ~is_before, after, before), np.where(is_after, after, before)
    return days - first / SECONDS, days - last / SECONDS


class Grid(Record, frozen=True):
    """Evenly spaced times, numbered from 0 at the `last`. They are a `step` apart, or else so many `months`.

    Monthly times fall so many `days_in` to their month, or on its last day if it is shorter, and on any `later_days`
    of it too. If the rows keep to some `weekdays`, `seconds` of the day or `open_months` of the year, those are
    listed. Monthly times `roll` to the next or the previous of those weekdays, where others are passed over. Rows
    are `binned` if they lie anywhere in a step.
    """

    last: float
    step: float
    months: int = 0
    days_in: float = 0.0
    weekdays: tuple[int, ...] = ()
    seconds: tuple[int, ...] = ()
    binned: bool = False
    open_months: tuple[int, ...] = ()
    later_days: tuple[float, ...] = ()
    roll: Literal["forward", "backward"] | None = None

    def __post_init__(self) -> None:
        require(self.step > 0 and self.months >= 0 and self.days_in >= 0, "the grid of times has no step")
        require(not self.roll or set(self.weekdays) & set(range(7)), "the grid of times has no weekday")

    @classmethod
    def monthly(cls, last: float, months: int, days_in: float, binned: bool = False) -> "Grid":
        return cls(last, months * YEAR / 12, months, days_in, binned=binned)

    @property
    def days(self) -> np.ndarray:
        """How far into a month each of its times falls."""
        return np.array([self.days_in, *self.later_days])

    @property
    def is_by_month(self) -> bool:
        """Is each step a month of the calendar, or several? A 1st that rolls back lies in the month before."""
        room = {"backward": self.days_in, "forward": 27 - self.days_in // 1, None: 7}[self.roll]
        return bool(self.months and not self.later_days and room >= 7 - len(self.weekdays))

    def in_months(self, months: np.ndarray, days_in: np.ndarray) -> np.ndarray:
        """The times that are due so far into these months."""
        days = np.minimum(_first_days(months) + days_in // 1, _first_days(months + 1) - 1)
        if self.roll:
            dates, mask = days.astype(np.int64).astype("datetime64[D]"), np.isin(range(7), self.weekdays)
            days = np.busday_offset(dates, 0, self.roll, mask.tolist()).astype(np.float64)
        return days + days_in % 1

    def _at(self, places: np.ndarray) -> np.ndarray:
        """Places are counted from the first time in the month of the `last`."""
        rounds, part = np.divmod(places, len(self.days))
        return self.in_months(self._last_month + self.months * rounds, self.days[part])

    @cached_property
    def _last_month(self) -> int:
        return int(month_numbers(np.array(self.last)))

    @cached_property
    def _last_place(self) -> int:
        return int(self._places(np.array(self.last)))

    def _places(self, times: np.ndarray) -> np.ndarray:
        rounds = (month_numbers(times) - self._last_month) // self.months
        if self.is_by_month or not rounds.size:
            return rounds
        places = np.arange(len(self.days) * (rounds.min() - 1), len(self.days) * (rounds.max() + 2))
        due = self._at(places)
        return places[np.searchsorted((due[1:] + due[:-1]) / 2, times)]

    def numbers(self, times: np.ndarray) -> np.ndarray:
        """The number of the step in which each time lies."""
        if self.months:
            return self._places(times) - self._last_place
        return np.floor((times - self.last) / self.step + (1e-6 if self.binned else 0.5)).astype(np.int64)

    def times(self, numbers: np.ndarray) -> np.ndarray:
        if self.months:
            return self._at(numbers + self._last_place)
        return self.last + self.step * numbers

    def steps_until(self, time: float) -> int:
        """How many come after the last, up to this time or just past it."""
        number = self.numbers(np.array([time]))
        return max(int(number[0]) - int(self.times(number)[0] > time + self.step / 10), 0)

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
    If the table ends in the hour that comes again when the clocks go back, it has `repeated` so many of its steps.
    """

    time: ColumnSchema
    grid: Grid
    columns: tuple[ColumnSchema, ...]
    keys: int
    series: tuple[tuple[float | None, ...], ...]
    repeated: int = 0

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
        return replace(self, columns=(column, *self.columns), keys=self.keys + 1, series=series)
