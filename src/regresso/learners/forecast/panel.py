"""A table's rows as series on one grid of times."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from regresso.data.rows import Rows
from regresso.data.schema import ColumnSchema
from regresso.data.training import Training
from regresso.learners.forecast.grid import grid_of
from regresso.learners.forecast.keys import combined, is_constant_within, keys_of
from regresso.learners.forecast.season import Season, season_of
from regresso.linear.states.phases import Phases
from regresso.modelfile.timeline import SECONDS, Grid, Timeline, in_utc

# Series are modelled in memory: from up to so many rows and cells of a long table, the latest.
MOST_ROWS, MOST_CELLS = 1_500_000, 12_000_000
# The grid of all series and times has up to so many places. Earlier rows are left out.
MOST_PLACES = 2_500_000
# Series share their seasons within the groups of up to so many columns.
MOST_GROUPINGS = 6
# A stretch whose average is under this share of the series' says nothing of the season, nor of the noise about it.
DORMANT = 0.05


def _since(start: float, rows: Rows) -> list[Rows]:
    assert rows.times is not None
    return [rows.take(rows.times >= start)]


def _without_repeated_hour(rows: Rows) -> Rows:
    """When the clocks go back an hour has twice its rows, which in a short table would hide the keys."""
    assert rows.times is not None
    hours, members, counts = np.unique(np.rint(rows.times * SECONDS) // 3600, False, True, True)
    is_hourly = len(hours) > 3 and np.median(np.diff(hours)) == 1
    return rows.take(members != counts.argmax()) if is_hourly and counts.max() > np.median(counts) else rows


def keys_in(rows: Rows, time: str, schemas: Mapping[str, ColumnSchema], group: str | None) -> list[str]:
    if time in schemas and schemas[time].type.kind == "date":
        rows = _without_repeated_hour(rows)
    assert rows.times is not None
    are_text = {
        name: schema.type.kind == "text"
        for name, schema in schemas.items()
        if name != time and schema.type.kind != "date"
    }
    return keys_of(rows.inputs, rows.times, are_text, group)


@dataclass(frozen=True)
class Panel:
    """Each of the `rows` belongs to one of the `series`, and to a `step` of the grid, counted from the first."""

    time: ColumnSchema
    rows: Rows
    grid: Grid
    keys: list[str]
    series: np.ndarray
    step: np.ndarray

    @classmethod
    def of(
        cls, training: Training, time: ColumnSchema, schemas: Mapping[str, ColumnSchema], group: str | None
    ) -> "Panel":
        """A long table gives its latest rows or, if those have few times and are no series, its sample."""
        rows = training.sample
        assert rows.times is not None
        share = min(MOST_ROWS, MOST_CELLS / (1 + len(rows.inputs))) / training.count
        if training.is_streamed:
            start = np.quantile(rows.times, 1 - share) if share < 1 else -np.inf
            # Where the latest time alone has too many rows, only the sample will fit.
            if np.mean(rows.times >= start) <= 2 * share:
                rows = Rows.joined(training.reduce(partial(_since, start)))
        assert rows.times is not None
        keys = keys_in(rows, time.name, schemas, group)
        if rows.count < training.count and not keys and 2 * len(np.unique(rows.times)) < rows.count:
            rows = training.sample
        assert rows.times is not None
        series = combined((rows.inputs[name] for name in keys), rows.count)
        grid = grid_of(rows.times, time.type.kind == "date", series)
        step = grid.numbers(rows.times)
        found = cls(time, Training.in_memory(rows).sample, grid, keys, series, step - step.min())
        is_recent = step > -MOST_PLACES // (series.max() + 1)
        return found if is_recent.all() else found.take(is_recent)

    def take(self, chosen: np.ndarray) -> "Panel":
        """The grid still ends where it did."""
        rows = self.rows.take(chosen).with_unit_weight()
        assert rows.times is not None
        step = self.grid.numbers(rows.times)
        return Panel(
            self.time,
            rows,
            self.grid,
            self.keys,
            combined([self.series[chosen]], rows.count),
            step - step.min(),
        )

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The numbers of series and of steps."""
        assert self.rows.times is not None
        return int(self.series.max()) + 1, 1 - int(self.grid.numbers(self.rows.times.min()))

    @cached_property
    def times(self) -> np.ndarray:
        return self.grid.times(np.arange(1 - self.shape[1], 1))

    @cached_property
    def firsts(self) -> np.ndarray:
        """A row of each series."""
        return np.unique(self.series, return_index=True)[1]

    @cached_property
    def _places(self) -> np.ndarray:
        return self.series * self.shape[1] + self.step

    def sums(self, values: np.ndarray) -> np.ndarray:
        """From a value for each row to their sums by series and step."""
        return np.bincount(self._places, values, self.shape[0] * self.shape[1]).reshape(self.shape)

    def at_rows(self, values: np.ndarray) -> np.ndarray:
        return values.take(self._places)

    @cached_property
    def weights(self) -> np.ndarray:
        return np.ones(self.rows.count) if self.rows.weights is None else self.rows.weights

    def means(self, values: np.ndarray) -> np.ndarray:
        """By series and step, with NaN where there are no rows."""
        with np.errstate(invalid="ignore"):
            return self.sums(values * self.weights) / self.sums(self.weights)

    def by_series(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Each series' weighted mean of a value for each row, or zero if it has no weight."""
        return np.bincount(self.series, values * weights) / (np.bincount(self.series, weights) + 1e-300)

    @cached_property
    def season(self) -> Season | None:
        return season_of(
            self.time.name, self.time.type.kind == "date", self.grid, self.means(self.rows.target)
        )

    @cached_property
    def phases(self) -> Phases | None:
        return self.season.phases(self.times) if self.season else None

    @cached_property
    def fixed(self) -> list[str]:
        """The keys, and then the other columns that never change within a series."""
        others = (name for name in self.rows.inputs if name not in self.keys and name != self.time.name)
        return [*self.keys, *(n for n in others if is_constant_within(self.rows.inputs[n], self.series))]

    @cached_property
    def groupings(self) -> dict[str, np.ndarray]:
        """The fixed columns whose values several series share, such as a region, with each series' group."""
        found = {name: combined([self.rows.inputs[name][self.firsts]], self.shape[0]) for name in self.fixed}
        shared = [name for name, groups in found.items() if 0 < groups.max() < self.shape[0] // 2]
        return {name: found[name] for name in shared[:MOST_GROUPINGS]}

    @property
    def is_cross_section(self) -> bool:
        """Do many rows share a series and a step, as single sales do?"""
        return bool(self.rows.count > 2 * np.count_nonzero(self.sums(self.weights)))

    def _repeated_steps(self) -> int:
        """If the table ends as the clocks go back: how many of that hour's steps already have twice their rows."""
        if not self.time.type.zone or self.grid.step * 24 > 1.5:
            return 0
        recent = np.arange(self.shape[1])[-round(1 / (12 * self.grid.step)) :]
        first, last = in_utc(self.times[recent], self.time.type.zone)
        counts = np.bincount(self.step, minlength=self.shape[1])
        is_twice = counts[recent[last > first]] > 1.5 * np.median(counts[counts > 0])
        return int(is_twice.nonzero()[0][-1]) + 1 if last[-1] > first[-1] and is_twice.any() else 0

    def timeline(self, schemas: Mapping[str, ColumnSchema], needed: set[str]) -> Timeline:
        """With the keys, and those of the fixed columns that are `needed`."""
        names = [name for name in self.fixed if name in self.keys or name in needed]
        values = (self.rows.inputs[name][self.firsts].tolist() for name in names)
        series = tuple(tuple(float(x) if x == x else None for x in own) for own in values)
        columns = tuple(schemas[name] for name in names)
        return Timeline(self.time, self.grid, columns, len(self.keys), series, self._repeated_steps())
