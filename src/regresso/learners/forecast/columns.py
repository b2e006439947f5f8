"""The variables of the terms that all series share, and which of them may make a term together.

The search for those terms must not take a series' level for their effects. So it has stand-ins for the level and the
season, which give way to the real ones once the terms are chosen.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from regresso.data.training import Training
from regresso.learners.auto.plan import Group
from regresso.learners.auto.variables import Variable, variables_of
from regresso.learners.forecast.keys import combined, is_constant_within
from regresso.learners.forecast.panel import Panel
from regresso.learners.forecast.season import LEAST_CYCLES, part_of_month
from regresso.learners.task import Task
from regresso.terms.expression import CALENDAR, YEAR, Expression, column

# The column of each row's series. A table's cannot have this name, as theirs are stripped of outer spaces.
SERIES = " series "
# The days of a month are counted from both ends.
DAYS_OF_MONTH = ("day_of_month", "days_to_month_end")
# A column that follows the time this closely, or to within its own steps, is only another clock.
CLOCK_CORRELATION = 0.9999
# A variable may have a trend of its own if each of its levels is met in this share of the steps.
STEADY_SHARE = 0.3
# Fewer times of day cannot settle a curve over the hours, whose doubt would then widen every interval.
LEAST_CURVE_PHASES = 6
# Among many zeros, any column could single out fewer sales than this, and take all other rows to nothing.
LEAST_SALES = 12
# The parts of a date that a table may repeat as columns, with the days in their cycles.
DATE_PARTS = {"hour": 1, "weekday": 7, "day_of_month": 31, "month": YEAR}


def _is_clock(x: np.ndarray, times: np.ndarray) -> bool:
    """Such as a row number or the year, whose curve would be a second trend, and an undamped one."""
    values = np.unique(x)
    if len(values) < 3 or np.isnan(values[-1]) or not np.ptp(times):
        return False
    t, x = (times - times.mean()) / times.std(), (x - values[0]) / np.ptp(values)
    left = x - x.mean() - np.mean(t * x) * t
    is_stepped = np.abs(left).max() < np.diff(values).min() / np.ptp(values) and left.var() < 0.25 * x.var()
    return bool(is_stepped or left.var() < (1 - CLOCK_CORRELATION**2) * x.var())


def restates_calendar(x: np.ndarray, panel: Panel) -> bool:
    """Such as the month or the quarter. It would take the season's place, and a forecast would then need it.

    A column of two values, such as whether a shop is open, may yet depart from the calendar.
    """
    if len(np.unique(x)) < 3:
        return False
    parts = [panel.phases.phase] if panel.phases else []
    if panel.time.type.kind == "date":
        span = np.ptp(panel.times)
        parts += [
            CALENDAR[name](panel.times) for name, days in DATE_PARTS.items() if span >= LEAST_CYCLES * days
        ]
    return any(is_constant_within(x, combined([part], len(part))[panel.step]) for part in parts)


def _by_part_of_month(variables: list[Variable], panel: Panel) -> list[Variable]:
    """For rows that come several times a month. The very day on which one falls says nothing more."""
    time = panel.time.name
    days = [Expression(own, (column(time),)) for own in ("weekday", *DAYS_OF_MONTH)]
    found = [variable for variable in variables if variable.expression not in days]
    is_own_season = panel.season and panel.season.length == len(panel.grid.days)
    return found if is_own_season else [*found, Variable(part_of_month(time, panel.grid), "levels")]


@dataclass(frozen=True)
class Columns:
    """`variables` may stay in the model, and `stand_ins` are for the search alone."""

    panel: Panel
    variables: list[Variable]
    stand_ins: list[Variable]

    @classmethod
    def of(cls, task: Task, panel: Panel) -> "Columns":
        options, time, rows = task.options, panel.time.name, panel.rows
        assert rows.times is not None
        asked = time, *options.directions
        schemas = {
            name: schema
            for name, schema in task.schemas.items()
            if name in (*asked, *panel.keys)
            or (
                not restates_calendar(rows.inputs[name], panel)
                and (schema.levels or not _is_clock(rows.inputs[name], rows.times))
            )
        }
        found = []
        for variable in variables_of(schemas, Training(rows), time, options.group, options.directions):
            expression = variable.expression
            found.append(replace(variable, kind="levels") if expression.name in panel.keys else variable)
            if expression.operation == DAYS_OF_MONTH[0]:
                found.append(replace(variable, expression=Expression(DAYS_OF_MONTH[1], expression.arguments)))
        if np.count_nonzero(rows.target) < min(LEAST_SALES, rows.count / 2):
            found = [v for v in found if v.expression.name in (*asked, *panel.keys)]
        elif panel.grid.later_days:
            found = _by_part_of_month(found, panel)
        own = [column(name) for name in (time, *panel.fixed) if name not in options.directions]
        # A short season is each series' own. A long one has a smooth curve beneath it, which all share.
        if panel.season and panel.season.factor.basis.shape == "levels":
            own.append(Expression("day_of_year" if panel.grid.months else "weekday", (column(time),)))
        elif panel.season and panel.season.length < LEAST_CURVE_PHASES:
            own += panel.season.factor.arguments * (panel.time.type.kind == "date")
        stand_ins = [v for v in found if v.expression in own]
        stand_ins += [Variable(column(SERIES), "levels")] * (len(panel.keys) > 1)
        return cls(panel, [v for v in found if v not in stand_ins], stand_ins)

    @property
    def year(self) -> Variable | None:
        """The shared yearly cycle, if there is one."""
        cycle = Expression("day_of_year", (column(self.panel.time.name),))
        return next((v for v in self.variables if v.expression == cycle), None)

    def without(self, *variables: Variable) -> "Columns":
        return replace(self, variables=[v for v in self.variables if v not in variables])

    def with_stiff_trend(self) -> "Columns":
        """A trend that could turn within a year would compete with that cycle, and either could take any share."""
        knots = round(self.panel.shape[1] * self.panel.grid.step / YEAR) + 1
        return replace(
            self, stand_ins=[replace(v, most_knots=knots) if v.kind == "trend" else v for v in self.stand_ins]
        )

    def _is_steady(self, variable: Variable) -> bool:
        """A holiday is not: a trend through its few days would be chance."""
        panel = self.panel
        codes, count = variable.cells(Training(panel.rows), 4)
        met = np.bincount(np.unique(codes * panel.shape[1] + panel.step) // panel.shape[1], minlength=count)
        return bool(met[met > 0].min() >= STEADY_SHARE * len(np.unique(panel.step)))

    @cached_property
    def _drifting(self) -> set[Variable]:
        """Those whose effect may change with time. Only many rows at each time can tell that from the level."""
        return {v for v in self.variables if self._is_steady(v)} if self.panel.is_cross_section else set()

    def may_join(self, group: Group) -> bool:
        if len(group) == 1:
            return True
        # What stand-ins would do together, each series' own level and season do.
        if all(v in self.stand_ins for v in group) or any(v.expression.name == SERIES for v in group):
            return False
        if any(v.kind == "trend" for v in group):
            return any(v in self._drifting for v in group)
        # Each day of the month is too seldom seen to show how it goes with the weather.
        has_days = any(v.expression.operation in DAYS_OF_MONTH for v in group)
        return not has_days or any(v.expression.name in self.panel.fixed for v in group)

    def stays(self, group: Group) -> bool:
        return all(v in self.variables or (len(group) > 1 and v in self.stand_ins) for v in group)
